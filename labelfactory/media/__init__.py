"""Finding, sampling and decoding videos and photos."""
