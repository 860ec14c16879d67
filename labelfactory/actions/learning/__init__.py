"""The action models, and how they are trained."""
