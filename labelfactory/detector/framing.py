"""How large a detector sees a frame, and in which tiles. The sizes of the boxes decide."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field

from labelfactory.core.arrays import Array
from labelfactory.detector.examples import Example
from labelfactory.media.line_scans import is_line_scan

# Every network here takes sides that are multiples of this.
STRIDE = 32
# In the network's pixels: the smaller parts are brought to this size, though never enlarged for it.
_WANTED_SIDE = 26
_SHORTEST_LONG_SIDE = 384
_TILE_SIDE, _MAX_SIDE = 1280, 16384


class Framing(BaseModel):
    # A frame is resized until its longer side is this.
    long_side: int = Field(ge=STRIDE, le=_MAX_SIDE)
    # If it is then larger than `tile_side`, it is cut into tiles that overlap by `part_side`.
    tile_side: int = Field(ge=2 * STRIDE)
    # The longer side of the larger parts, after resizing.
    part_side: int = Field(ge=1)
    # Line scans come in any length, so one is resized until its breadth is this. `long_side` is then a tile's.
    short_side: int | None = Field(default=None, ge=1, le=_MAX_SIDE)

    def scale(self, size: tuple[int, int]) -> float:
        return self.short_side / min(size) if self.short_side else self.long_side / max(size)

    def resized(self, size: tuple[int, int]) -> tuple[int, int]:
        scale = self.scale(size)
        return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))

    def pixels_of(self, picture: Image.Image) -> Array:
        return np.asarray(picture.resize(self.resized(picture.size), Image.Resampling.BILINEAR))

    def spans(self, length: int) -> list[tuple[int, int]]:
        """Equal tiles along one side of the resized frame."""
        if length <= self.tile_side:
            return [(0, length)]
        overlap = min(self.part_side + STRIDE, self.tile_side // 2)
        count = math.ceil((length - overlap) / (self.tile_side - overlap))
        side = math.ceil((length - overlap) / count) + overlap
        return [(start, start + side) for start in np.linspace(0, length - side, count).round().astype(int).tolist()]


def framing_for(examples: Sequence[Example], frame_size: tuple[int, int] | None = None) -> Framing:
    """`frame_size` is that of the footage, of which the examples may be tiles."""
    side_of = min if (is_scan := bool(frame_size and is_line_scan(frame_size))) else max
    shares = np.concatenate([example.boxes.sizes / side_of(example.size) for example in examples])
    native = float(np.median([side_of(example.size) for example in examples]))
    wanted = _WANTED_SIDE / float(np.quantile(np.sqrt(shares.prod(axis=1)), 0.1))
    side = min(padded(max(min(wanted, native), _SHORTEST_LONG_SIDE / (4 if is_scan else 1))), _MAX_SIDE)
    part_side = math.ceil(np.quantile(shares.max(axis=1), 0.95) * side)
    if not is_scan:
        return Framing(long_side=side, tile_side=_TILE_SIDE, part_side=part_side)
    aspect = float(np.median([max(example.size) / min(example.size) for example in examples]))
    long_side = min(padded(side * aspect), max(side, _TILE_SIDE))
    return Framing(long_side=long_side, tile_side=_TILE_SIDE, part_side=part_side, short_side=side)


def padded(length: float) -> int:
    return STRIDE * math.ceil(length / STRIDE)
