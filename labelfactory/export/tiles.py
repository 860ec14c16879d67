"""Where a very long picture is cut into tiles, and what each tile gets of its labels."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.shapes import Bounds, Shape, shapes_of, with_shapes
from labelfactory.media.line_scans import is_line_scan, tile_length

# A cut moves by up to this share of a tile to find a gap between the parts.
_LEEWAY = 1 / 6
# It keeps so many pixels from a box if it can.
_CLEARANCE = 16


def tiles_of(size: tuple[int, int], xyxy: Array, max_size: int | None) -> list[Bounds]:
    """None for an ordinary picture. They do not overlap, and cut as few of the boxes as they can."""
    if not is_line_scan(size):
        return []
    axis, wanted = int(size[1] > size[0]), tile_length(size, (max_size or np.inf) / (1 + 3 * _LEEWAY))
    length, cuts = size[axis] / (count := int(size[axis] // wanted)), [0]
    starts, ends = np.sort(xyxy[:, axis]), np.sort(xyxy[:, axis + 2])
    for middle in np.arange(1, count) * length:
        places = np.arange(np.ceil(middle - _LEEWAY * length), np.floor(middle + _LEEWAY * length) + 1)
        through, near = (
            np.searchsorted(starts, places + margin) - np.searchsorted(ends, places - margin, "right")
            for margin in (0, _CLEARANCE)
        )
        cuts.append(int(places[np.lexsort((np.abs(places - middle), near, through))[0]]))
    spans = pairwise([*cuts, size[axis]])
    return [(0, low, size[0], high) if axis else (low, 0, high, size[1]) for low, high in spans]


def in_tile(boxes: Boxes, tile: Bounds, size: tuple[int, int]) -> Boxes:
    """In the tile's pixels. A part that is cut has its piece in each tile."""
    inside = boxes.with_columns(is_cut=((boxes.xyxy[:, :2] < tile[:2]) | (boxes.xyxy[:, 2:] > tile[2:])).any(axis=1))
    inside = inside.within(tile)
    shapes = [
        _piece(shape, tile, size) if is_cut else shape
        for shape, is_cut in zip(shapes_of(inside), inside["is_cut"], strict=True)
    ]
    inside = inside.take(np.array([shape is not None for shape in shapes], bool)).moved(shift=(-tile[0], -tile[1]))
    return with_shapes(inside, [shape.moved(-tile[0], -tile[1]) for shape in shapes if shape is not None])


def _piece(shape: Shape, tile: Bounds, size: tuple[int, int]) -> Shape | None:
    if not shape.has_outline:
        return shape
    mask = shape.pixels(size).within(tile)
    piece = replace(shape, mask=mask, polygons=(), oriented=None)
    return None if not mask.area else piece if shape.oriented is None else piece.with_oriented()
