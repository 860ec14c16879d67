"""The example crops that say what to find."""
