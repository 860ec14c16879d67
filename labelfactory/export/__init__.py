"""Decisions become datasets."""
