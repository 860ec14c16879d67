"""The one training loop, and the model folder."""
