"""A step table becomes a time study."""
