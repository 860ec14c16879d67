"""Linking boxes across frames."""
