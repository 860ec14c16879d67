"""How a file stores its picture, where that is not how it is shown. Some labelling tools show the stored pixels."""

from contextlib import closing
from functools import lru_cache
from typing import NamedTuple

from PIL import Image

from labelfactory.core.errors import InputError
from labelfactory.core.remote import Location
from labelfactory.media.photos import photo_size, photo_turn
from labelfactory.media.timeline import decode, open_video
from labelfactory.media.video import turn_of

# For each turn to upright: whether x and y change places, and then whether each is reversed.
_STEPS: dict[Image.Transpose | None, tuple[bool, bool, bool]] = {
    None: (False, False, False),
    Image.Transpose.FLIP_LEFT_RIGHT: (False, True, False),
    Image.Transpose.FLIP_TOP_BOTTOM: (False, False, True),
    Image.Transpose.ROTATE_180: (False, True, True),
    Image.Transpose.TRANSPOSE: (True, False, False),
    Image.Transpose.ROTATE_270: (True, True, False),
    Image.Transpose.ROTATE_90: (True, False, True),
    Image.Transpose.TRANSVERSE: (True, True, True),
}


class StoredPixels(NamedTuple):
    # Of the stored picture, before its pixels are made square and it is turned.
    size: tuple[int, int]
    is_on_its_side: bool
    is_reversed: tuple[bool, bool]


def stored_pixels(path: Location, is_video: bool) -> StoredPixels | None:
    """None for a file that cannot be read."""
    try:
        return _stored_pixels(path, is_video, path.stat().st_mtime_ns)
    except (InputError, OSError, StopIteration):
        return None


@lru_cache(maxsize=16)
def _stored_pixels(path: Location, is_video: bool, _: int) -> StoredPixels:
    if is_video:
        container, stream = open_video(path)
        with closing(container):
            frame = next(decode(container, stream))
            size, (is_on_its_side, *is_reversed) = (frame.width, frame.height), _STEPS[turn_of(frame)]
    else:
        (width, height), (is_on_its_side, *is_reversed) = photo_size(path), _STEPS[photo_turn(path)]
        size = (height, width) if is_on_its_side else (width, height)
    return StoredPixels(size, is_on_its_side, (is_reversed[0], is_reversed[1]))
