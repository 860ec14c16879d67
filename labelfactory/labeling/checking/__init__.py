"""Finding the likely errors in labels, from what fits that did not see a frame make of it."""
