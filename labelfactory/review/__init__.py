"""People's review: what to show them, and reading what they say."""
