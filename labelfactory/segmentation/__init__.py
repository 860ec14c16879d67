"""Recordings to timed steps: frame features, temporal networks, decoding, search and metrics."""
