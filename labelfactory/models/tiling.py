"""Cutting a frame into views in which the smallest parts are large enough to be proposed."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from labelfactory.core.boxes import Boxes

# In the proposer's pixels.
_WANTED_PART_SIDE = 26
_OVERLAP_RANGE = (64, 192)
_EDGE = 3

_MAX_ENLARGEMENT = 2
# Beside tiles, the whole frame is needed only for what is too large to fit in their overlap.
_OVERVIEW_SHARE = 0.6


@dataclass(frozen=True)
class View:
    bounds: tuple[int, int, int, int]
    # The proposer's pixels to one of the frame's.
    scale: float
    # Which of its left, top, right and bottom edges run through the frame.
    seams: tuple[bool, bool, bool, bool] = (False, False, False, False)
    # Smaller boxes, by their longer side in the frame's pixels, are left to other views.
    min_side: float = 0

    @property
    def size(self) -> tuple[int, int]:
        left, top, right, bottom = self.bounds
        return max(1, round((right - left) * self.scale)), max(1, round((bottom - top) * self.scale))

    def cut_from(self, frame: Image.Image) -> Image.Image:
        return frame.resize(self.size, Image.Resampling.BICUBIC, box=self.bounds, reducing_gap=3)

    def to_frame(self, boxes: Boxes) -> Boxes:
        """Map boxes to the frame, leaving out those that a seam cuts: a neighbouring view holds them whole."""
        left, top, right, bottom = self.bounds
        width, height = self.size
        at_edge = np.abs(boxes.xyxy - [0, 0, width, height]) < _EDGE
        whole = boxes.take(~(at_edge & self.seams).any(axis=1))
        placed = whole.moved(((right - left) / width, (bottom - top) / height), (left, top))
        return placed.take(placed.sizes.max(axis=1, initial=0) >= self.min_side)


def views_of(
    region: tuple[int, int, int, int], input_sides: tuple[int, int], part_sides: tuple[float, float], tile: bool
) -> list[View]:
    """Return one view of the region where that shows the parts well enough, or else tiles and then an overview."""
    left, top, right, bottom = region
    width, height = right - left, bottom - top
    whole = min(input_sides[0] / max(width, height), input_sides[1] / min(width, height))
    wanted = min(_WANTED_PART_SIDE / part_sides[0], _MAX_ENLARGEMENT)
    if not tile or whole >= wanted:
        return [View(region, whole)]

    side = input_sides[1]
    overlap = min(float(np.clip(1.2 * part_sides[1] * wanted, *_OVERLAP_RANGE)), side / 4)
    counts = [max(1, math.ceil((length * wanted - overlap) / (side - overlap))) for length in (width, height)]
    # The tiles are paid for, so enlarge until they are full one way.
    scale = min(
        (count * (side - overlap) + overlap) / length for count, length in zip(counts, (width, height), strict=True)
    )
    tiles = [
        View((x0, y0, x1, y1), scale, (x0 > left, y0 > top, x1 < right, y1 < bottom))
        for y0, y1 in _spans(top, bottom, counts[1], overlap / scale)
        for x0, x1 in _spans(left, right, counts[0], overlap / scale)
    ]
    return [*tiles, View(region, whole * _OVERVIEW_SHARE, min_side=0.8 * overlap / scale)]


def _spans(start: int, end: int, count: int, overlap: float) -> list[tuple[int, int]]:
    """All of one length, so that tiles can be batched."""
    length = min(end - start, round((end - start - overlap) / count + overlap))
    return [(first, first + length) for first in np.linspace(start, end - length, count).round().astype(int).tolist()]
