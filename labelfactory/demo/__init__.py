"""A rendered conveyor, for trying labelfactory with no data."""
