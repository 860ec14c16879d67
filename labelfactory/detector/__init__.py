"""Training, compiling and running the small detector."""
