"""Recordings to blocks of frame features."""
