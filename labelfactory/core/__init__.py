"""The types, errors and file handling that every other package uses."""
