"""Boxes to masks. Each part is seen close up, and a frame's close views are laid side by side to share one pass."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import cv2
import numpy as np
from PIL import Image
from scipy.ndimage import binary_dilation, binary_fill_holes

from labelfactory.core.arrays import Array
from labelfactory.core.shapes import Bounds, Mask, enclosing_pixels
from labelfactory.models.sam import SIDE, STRIDE, Sam

_MAX_VIEWS_ACROSS = 4
# A view's sides against its box's. It shows enough round a part for the model to tell where the part ends.
_CONTEXT = 1.4
_BACKGROUND = (124, 116, 104)
# Pieces under this share of the largest, and holes under this share of the part, are noise.
_MIN_PIECE_SHARE, _MIN_HOLE_SHARE = 0.1, 0.01
_AROUND_CELLS = 3


@dataclass(frozen=True)
class _Sheet:
    picture: Image.Image
    # The boxes on the sheet.
    xyxy: Array
    # For each box: what its view shows of the frame, and where the view lies on the sheet.
    views: list[tuple[Bounds, Bounds]]


def masks_of(frames: Iterable[tuple[Image.Image, Array]], sam: Sam) -> Iterator[list[Mask]]:
    """Yield the masks of each picture's boxes. Pictures are read only as far ahead as one batch."""
    sheets = (list(_sheets(picture, xyxy)) for picture, xyxy in frames)
    while batch := list(islice(sheets, sam.batcher.size)):
        logits = iter(sam.logits([(sheet.picture, sheet.xyxy) for own in batch for sheet in own]))
        for own in batch:
            yield [_mask(sheet.picture, *pair) for sheet in own for pair in zip(next(logits), sheet.views, strict=True)]


def _sheets(picture: Image.Image, xyxy: Array) -> Iterator[_Sheet]:
    for boxes in np.array_split(xyxy, math.ceil(len(xyxy) / _MAX_VIEWS_ACROSS**2)) if len(xyxy) else ():
        across = max(2, math.ceil(math.sqrt(len(boxes))))
        side = SIDE // across // STRIDE * STRIDE
        sheet, placed, views = Image.new("RGB", (SIDE, SIDE), _BACKGROUND), [], []
        for number, box in enumerate(boxes):
            view, left, top = _view_of(box, picture.size), number % across * side, number // across * side
            sheet.paste(picture.resize((side, side), Image.Resampling.BICUBIC, view, reducing_gap=3), (left, top))
            scale = side / np.subtract(view[2:], view[:2])
            placed.append((box - view[:2] * 2) * np.tile(scale, 2) + (left, top) * 2)
            views.append((view, (left, top, left + side, top + side)))
        yield _Sheet(sheet, np.array(placed), views)


def _view_of(box: Array, size: tuple[int, int]) -> Bounds:
    """A long box's view is halfway to square, so a thin part is widened and still looks like itself."""
    centre, sides = (box[:2] + box[2:]) / 2, np.maximum(box[2:] - box[:2], 1)
    half = _CONTEXT * np.sqrt(sides * sides.max()) / 2
    left, top, right, bottom = enclosing_pixels(np.concatenate([centre - half, centre + half]), size).tolist()
    return min(left, size[0] - 1), min(top, size[1] - 1), max(right, 1), max(bottom, 1)


def _mask(sheet: Image.Image, readings: Array, view: tuple[Bounds, Bounds]) -> Mask:
    (left, top, right, bottom), (x1, y1, x2, y2) = view[0], (edge // STRIDE for edge in view[1])
    logits = _with_holes(readings[:, y1:y2, x1:x2], np.asarray(sheet.crop(view[1]).reduce(STRIDE), np.float32))
    pixels = cv2.resize(logits, (right - left, bottom - top), interpolation=cv2.INTER_CUBIC) > 0
    pieces, areas = _pieces(pixels)
    pixels = _where(pieces, areas >= _MIN_PIECE_SHARE * areas.max(initial=0))
    gaps, areas = _pieces(~pixels)
    return Mask.trimmed(pixels | _where(gaps, areas < _MIN_HOLE_SHARE * pixels.sum()), left, top)


def _with_holes(readings: Array, colours: Array) -> Array:
    """The model's answer tends to fill a washer. Another reading's hole counts if the surroundings show through it."""
    logits, part = readings[0].copy(), readings[0] > 0
    around = binary_dilation(part, iterations=_AROUND_CELLS) & ~binary_fill_holes(part)
    for other in readings[1:] if around.any() else ():
        gaps, areas = _pieces(binary_fill_holes(other > 0) & (other <= 0))
        for hole in (gaps == number for number in np.flatnonzero(areas >= _MIN_HOLE_SHARE * part.sum()) + 1):
            if not (solid := part & (other > 0)).any():
                continue
            seen, behind, own = (np.median(colours[cells], axis=0) for cells in (hole, around, solid))
            if np.linalg.norm(seen - behind) < np.linalg.norm(seen - own):
                logits = np.where(binary_dilation(hole), np.minimum(logits, other), logits)
    return np.asarray(logits)


def _pieces(pixels: Array) -> tuple[Array, Array]:
    """Number the connected pieces from 1, and give their areas."""
    _, numbers, statistics, _ = cv2.connectedComponentsWithStats(pixels.astype(np.uint8))
    return numbers, statistics[1:, cv2.CC_STAT_AREA]


def _where(numbers: Array, chosen: Sequence[bool] | Array) -> Array:
    return np.asarray(np.concatenate([[False], chosen])[numbers])
