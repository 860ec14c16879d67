"""Very long pictures, such as a line-scan camera's. No trainer takes them whole, and the longest fit no JPEG."""

# A picture is one if it is so many times as long as it is broad, and longer than this.
_ASPECT, _LONGER_THAN = 3, 4096
# A tile is about this long, or so many times the picture's breadth if that is more.
_TILE_LENGTH, _TILE_ASPECT = 1024, 1.5


def is_line_scan(size: tuple[float, float]) -> bool:
    return max(size) > max(_ASPECT * min(size), _LONGER_THAN)


def tile_length(size: tuple[float, float], at_most: float = _TILE_LENGTH) -> float:
    return max(_TILE_ASPECT * min(size), min(at_most, _TILE_LENGTH))
