"""A frame becomes boxes: resize, tile, run the network, and keep one box an object."""

from collections.abc import Callable
from itertools import pairwise, product

import cv2
import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import Overlaps, nms, vote
from labelfactory.detector.framing import Framing, padded

# Takes (1, 3, height, width) from 0 to 1, and gives (1, 4 + classes, cells).
Infer = Callable[[Array], Array]

PAD_LEVEL = 114
SAME_OBJECT_IOU = 0.5
_AGREEING_IOU = 0.75
_MAX_CANDIDATES_A_TILE = 3000


def find_boxes(picture: Image.Image, infer: Infer, framing: Framing, floor: float) -> Boxes:
    """Return boxes in the picture's pixels, best first, with the columns `score` and `class_id`."""
    width, height = framing.resized(picture.size)
    pixels = framing.pixels_of(picture)
    parts = []
    for (left, right, x_own), (top, bottom, y_own) in product(_owned(framing, width), _owned(framing, height)):
        boxes = _candidates(infer(_as_input(pixels[top:bottom, left:right]))[0], floor).moved(shift=(left, top))
        x, y = boxes.xyxy.reshape(-1, 2, 2).mean(axis=1).T
        parts.append(boxes.take((x_own[0] <= x) & (x < x_own[1]) & (y_own[0] <= y) & (y < y_own[1])))
    boxes = Boxes.join(parts).moved(scale=(picture.width / width, picture.height / height)).clipped(*picture.size)
    best = boxes.take(nms(boxes.xyxy, boxes["score"], SAME_OBJECT_IOU))
    # Several cells box each part, and the mean of those that agree is steadier than any one.
    pairs = Overlaps(best.xyxy, boxes.xyxy)
    return best.with_xyxy(vote(pairs, pairs.iou > _AGREEING_IOU, boxes.xyxy, boxes["score"].astype(float)))


def _owned(framing: Framing, length: int) -> list[tuple[int, int, tuple[float, float]]]:
    """Each tile's span, and the box centres that it answers for: up to about the middle of each overlap."""
    spans = framing.spans(length)
    seams = [(before[1] + after[0]) / 2 for before, after in pairwise(spans)]
    # Both tiles answer near a seam, or a part that each sees on the other's side would be lost.
    slack = framing.part_side / 8
    limits = zip([-np.inf, *seams], [*seams, np.inf], strict=True)
    return [(*span, (low - slack, high + slack)) for span, (low, high) in zip(spans, limits, strict=True)]


def _as_input(tile: Array) -> Array:
    height, width = tile.shape[:2]
    whole = cv2.copyMakeBorder(
        tile, 0, padded(height) - height, 0, padded(width) - width, cv2.BORDER_CONSTANT, value=(PAD_LEVEL,) * 3
    )
    return np.asarray(np.multiply(np.stack(cv2.split(whole))[None], np.float32(1 / 255)))


def _candidates(cells: Array, floor: float) -> Boxes:
    scores = cells[4:].max(axis=0)
    rows = np.flatnonzero(scores >= floor)
    rows = rows[np.argsort(-scores[rows], kind="stable")[:_MAX_CANDIDATES_A_TILE]]
    centres, sizes = cells[:2, rows].T, cells[2:4, rows].T
    corners = np.hstack([centres - sizes / 2, centres + sizes / 2])
    return Boxes(corners, score=scores[rows], class_id=cells[4:, rows].argmax(axis=0))
