"""The tiers of steps in annotation tools' files."""
