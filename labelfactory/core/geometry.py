"""Overlap between xyxy arrays."""

from collections.abc import Sequence

import numpy as np

from labelfactory.core.arrays import Array

# The largest picture that is read, and so the largest mask.
MAX_MEGAPIXELS = 200


def areas(xyxy: Array) -> Array:
    result: Array = (xyxy[:, 2] - xyxy[:, 0]) * (xyxy[:, 3] - xyxy[:, 1])
    return result


def intersections(first: Array, second: Array) -> Array:
    width = np.minimum(first[:, None, 2], second[:, 2]) - np.maximum(first[:, None, 0], second[:, 0])
    height = np.minimum(first[:, None, 3], second[:, 3]) - np.maximum(first[:, None, 1], second[:, 1])
    result: Array = np.maximum(width, 0) * np.maximum(height, 0)
    return result


def iou(first: Array, second: Array) -> Array:
    """Intersection over union of each of `first` (rows) with each of `second` (columns)."""
    shared = intersections(first, second)
    result: Array = shared / np.maximum(areas(first)[:, None] + areas(second) - shared, 1e-9)
    return result


def iou_of_pair(first: Sequence[float], second: Sequence[float]) -> float:
    """For two boxes, where making arrays would be most of the work."""
    width = min(first[2], second[2]) - max(first[0], second[0])
    height = min(first[3], second[3]) - max(first[1], second[1])
    if width <= 0 or height <= 0:
        return 0
    both = sum((right - left) * (bottom - top) for left, top, right, bottom in (first, second))
    return width * height / (both - width * height)


def intersection_over_area(first: Array, second: Array) -> Array:
    """The share of each of `first` (rows) that lies inside each of `second` (columns)."""
    result: Array = intersections(first, second) / np.maximum(areas(first)[:, None], 1e-9)
    return result


def nms(xyxy: Array, scores: Array, max_iou: float) -> Array:
    """Return positions, best first, of the boxes that overlap no better one by more than `max_iou`."""
    waiting = np.argsort(-scores, kind="stable")
    kept = []
    while len(waiting):
        kept.append(waiting[0])
        waiting = waiting[1:][iou(xyxy[waiting[:1]], xyxy[waiting[1:]])[0] <= max_iou]
    return np.array(kept, dtype=np.intp)


def pixel_bounds(box: Array) -> tuple[int, int, int, int]:
    """Round a box to whole pixels, keeping at least one each way."""
    left, top, right, bottom = (round(float(edge)) for edge in box)
    return left, top, max(right, left + 1), max(bottom, top + 1)
