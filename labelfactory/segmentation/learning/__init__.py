"""The segmenter's networks, and how they are trained."""
