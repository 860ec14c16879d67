"""The versions of a run's dataset: how they are stored, and how each is read as the run that it was."""
