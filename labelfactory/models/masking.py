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
from labelfactory.core.geometry import pixel_bounds
from labelfactory.core.shapes import Bounds, Mask, enclosing_pixels
from labelfactory.models.sam import SIDE, STRIDE, Sam

_MAX_VIEWS_ACROSS = 4
# A view's sides against its box's. It shows enough round a part for the model to tell where the part ends.
_CONTEXT = 1.4
_BACKGROUND = (124, 116, 104)
# Pieces under this share of the largest, and holes under this share of the part, are noise.
_MIN_PIECE_SHARE, _MIN_HOLE_SHARE = 0.1, 0.004
# A hole's colour is at most this share as far from the ground's as from the part's, and its logit this share as high.
_GROUND_DISTANCE_SHARE, _DOUBTED_SHARE = 0.6, 0.6
# A mask is the ground if it covers this share of a line just inside its box, and its edge is vague.
_RIM_SHARE, _GROUND_ON_RIM, _MIN_STABILITY = 0.9, 0.6, 0.9
# A real edge has this many times the contrast of the ground beyond it.
_EDGE_CONTRAST = 1.5
# The box is then tried again, smaller.
_SHRINKS = (1, 0.7, 0.5)


@dataclass(frozen=True)
class _Sheet:
    picture: Image.Image
    # The boxes on the sheet.
    xyxy: Array
    # For each box: what its view shows of the frame, and where the view lies on the sheet.
    views: list[tuple[Bounds, Bounds]]


def masks_of(frames: Iterable[tuple[Image.Image, Array]], sam: Sam) -> Iterator[list[Mask]]:
    """Yield the masks of each picture's boxes. Pictures are read only as far ahead as one batch.

    A box that seems to hold nothing but ground gets an empty mask.
    """
    remaining = iter(frames)
    while batch := list(islice(remaining, sam.batcher.size)):
        found: list[dict[int, Mask]] = [{} for _ in batch]
        for shrink in _SHRINKS:
            rows = [
                [row for row in range(len(xyxy)) if row not in own] for (_, xyxy), own in zip(batch, found, strict=True)
            ]
            sheets = [
                list(_sheets(picture, _shrunk(xyxy[own], shrink)))
                for (picture, xyxy), own in zip(batch, rows, strict=True)
            ]
            logits = iter(sam.logits([(sheet.picture, sheet.xyxy) for own in sheets for sheet in own]))
            for own, waiting, on_sheets in zip(found, rows, sheets, strict=True):
                masks = [_mask(sheet, at, readings) for sheet in on_sheets for at, readings in enumerate(next(logits))]
                own |= {row: mask for row, mask in zip(waiting, masks, strict=True) if mask}
        for (_, xyxy), own in zip(batch, found, strict=True):
            yield [own.get(row, Mask.filling((0, 0, 0, 0))) for row in range(len(xyxy))]


def _shrunk(xyxy: Array, share: float) -> Array:
    centres = np.tile(xyxy[:, :2] + xyxy[:, 2:], 2) / 2
    return np.asarray(centres + share * (xyxy - centres))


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


def _mask(sheet: _Sheet, at: int, readings: Array) -> Mask | None:
    """None where the model has taken the ground for the part."""
    (left, top, right, bottom), place = sheet.views[at]
    (x1, y1, x2, y2), side = (edge // STRIDE for edge in place), place[2] - place[0]
    answer, *others = (cv2.resize(own[y1:y2, x1:x2], (side, side), interpolation=cv2.INTER_CUBIC) for own in readings)
    colours = np.asarray(sheet.picture.crop(place), np.float32)
    if _is_ground(answer, sheet.xyxy[at] - place[:2] * 2, colours):
        return None
    holes = _holes(answer > 0, others, colours)
    logits = np.where(holes, -np.abs(answer), answer)
    pixels = cv2.resize(logits, (right - left, bottom - top), interpolation=cv2.INTER_LINEAR) > 0
    pieces, areas = _pieces(pixels)
    pixels = _where(pieces, areas >= _MIN_PIECE_SHARE * areas.max(initial=0))
    gaps, areas = _pieces(~pixels)
    return Mask.trimmed(pixels | _where(gaps, areas < _MIN_HOLE_SHARE * pixels.sum()), left, top)


def _is_ground(logits: Array, box: Array, colours: Array) -> bool:
    """Given a loose box, the model may fill it with what lies round the part. Such a mask ends on no real edge."""
    left, top, right, bottom = pixel_bounds(_shrunk(box[None], _RIM_SHARE)[0].clip(0, len(logits) - 1))
    inside = logits[top:bottom, left:right] > 0
    rim = np.concatenate([inside[0], inside[-1], inside[:, 0], inside[:, -1]])
    if rim.mean() <= _GROUND_ON_RIM or (logits > 1).sum() >= _MIN_STABILITY * (logits > -1).sum():
        return False
    solid, reach = binary_fill_holes(logits > 0), np.ones((2 * STRIDE + 1,) * 2, np.uint8)
    contrast = cv2.morphologyEx(colours, cv2.MORPH_GRADIENT, reach).sum(axis=2)
    edge, beyond = binary_dilation(solid) & ~solid, ~binary_dilation(solid, iterations=2 * STRIDE)
    return not beyond.any() or bool(np.median(contrast[edge]) <= _EDGE_CONTRAST * np.median(contrast[beyond]))


def _holes(part: Array, others: Sequence[Array], colours: Array) -> Array:
    """The model tends to fill a washer. A hole looks like the ground, and another reading doubts that it is the part.

    So can print on a part, and holes are therefore added only where one of them is a bore, at the part's centre.
    """
    solid = binary_fill_holes(part)
    around = binary_dilation(solid, iterations=3 * STRIDE) & ~binary_dilation(solid, iterations=STRIDE)
    alike = [own for own in others if 2 * ((own > 0) ^ solid).sum() < solid.sum()]
    if not (around.any() and alike):
        return np.zeros_like(part)
    to_ground, to_part = (np.linalg.norm(colours - np.median(colours[own], axis=0), axis=2) for own in (around, part))
    patches, areas = _pieces(to_ground < _GROUND_DISTANCE_SHARE * to_part)
    doubted = np.any([own < _DOUBTED_SHARE * np.median(own[part]) for own in alike], axis=0)
    outside, unsure = (np.bincount(patches[own], minlength=len(areas) + 1)[1:] for own in (~solid, doubted))
    holes = _where(patches, (outside == 0) & (2 * unsure > areas))
    return np.asarray(holes & holes[tuple(np.argwhere(solid).mean(axis=0).astype(int))])


def _pieces(pixels: Array) -> tuple[Array, Array]:
    """Number the connected pieces from 1, and give their areas."""
    _, numbers, statistics, _ = cv2.connectedComponentsWithStats(pixels.astype(np.uint8))
    return numbers, statistics[1:, cv2.CC_STAT_AREA]


def _where(numbers: Array, chosen: Sequence[bool] | Array) -> Array:
    return np.asarray(np.concatenate([[False], chosen])[numbers])
