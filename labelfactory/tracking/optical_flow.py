"""Following boxes from preview to preview by optical flow."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.geometry import areas, intersection_over_area, paired_intersections
from labelfactory.tracking.previews import grey, sampled

# Points are taken from the middle of a box, since its corners are often background.
_POINTS_A_SIDE, _POINT_REACH = 4, 0.3
_WINDOW, _PYRAMID_LEVELS = (9, 9), 3
# A patch takes in a little around its box, so that a plain part still has edges.
_PATCH_SIDE, _PATCH_REACH = 16, 0.55
# The variance of sensor noise, under which two plain patches count as alike.
_NOISE_VARIANCE = 30
# A box is lost once it is this unlike its start, or the frame before, or is mostly out of the picture.
_MIN_LIKE_START, _MIN_LIKE_LAST, _MIN_INSIDE = 0.3, 0.5, 0.5
_WHOLE = 0.9


@dataclass(frozen=True)
class Trails:
    # (previews, boxes, 4).
    xyxy: Array
    # (previews, boxes): how like its start each box is, up to 1. It is 0 from where the box is lost.
    similarity: Array
    # (boxes, 4): where each box was lost, if that was across the picture's edge, and otherwise NaN.
    exits: Array

    def reversed(self) -> "Trails":
        return Trails(self.xyxy[::-1], self.similarity[::-1], self.exits)


def follow(previews: Sequence[Array], xyxy: Array) -> Trails:
    """`xyxy` are on the first preview. A box moves as the median of its points does, and keeps its size."""
    places, similarity = np.tile(xyxy, (len(previews), 1, 1)), np.ones((len(previews), len(xyxy)), np.float32)
    exits = np.full_like(xyxy, np.nan)
    if not len(xyxy):
        return Trails(places, similarity, exits)
    whole = np.array([[0, 0, *previews[0].shape[1::-1]]], np.float32)
    start = last = _patches(previews[0], xyxy)
    for step, (before, after) in enumerate(pairwise(map(grey, previews)), 1):
        points = _grid(places[step - 1], _POINTS_A_SIDE, _POINT_REACH)
        moved = cv2.calcOpticalFlowPyrLK(
            before,
            after,
            points.reshape(-1, 1, 2),
            points.reshape(-1, 1, 2).copy(),
            None,
            None,
            _WINDOW,
            _PYRAMID_LEVELS,
        )[0].reshape(points.shape)
        places[step] = places[step - 1] + np.tile(np.median(moved - points, axis=1), 2)
        now = _patches(previews[step], places[step])
        like_start = _similarity(start, now)
        held = (like_start >= _MIN_LIKE_START) & (_similarity(last, now) >= _MIN_LIKE_LAST) & (similarity[step - 1] > 0)
        inside = intersection_over_area(places[step], whole)[:, 0]
        similarity[step], last = like_start * (held & (inside >= _MIN_INSIDE)), now
        # Where a part simply vanishes, its points fly anywhere, the edge included.
        is_near = paired_intersections(places[step], places[step - 1]) > 0.5 * areas(places[step])
        leaving = (similarity[step - 1] > 0) & (similarity[step] == 0) & (inside < _WHOLE) & is_near
        exits[leaving] = places[step, leaving]
    return Trails(places, similarity, exits)


def _grid(xyxy: Array, count: int, reach: float) -> Array:
    """Return (boxes, count * count, 2) points, as far as `reach` of each box's size from its centre."""
    steps = np.linspace(-reach, reach, count)
    offsets = np.stack(np.meshgrid(steps, steps), axis=2).reshape(-1, 2)
    # OpenCV counts from a pixel's centre.
    centres, sizes = (xyxy[:, :2] + xyxy[:, 2:]) / 2 - 0.5, xyxy[:, 2:] - xyxy[:, :2]
    return np.asarray(centres[:, None] + offsets * sizes[:, None], np.float32)


def _patches(preview: Array, xyxy: Array) -> Array:
    return sampled(preview, _grid(xyxy, _PATCH_SIDE, _PATCH_REACH)).astype(np.float32)


def _similarity(first: Array, second: Array) -> Array:
    """1 for equal patches, about 0 for unrelated ones, and less for ones of another colour."""
    variance = (first.var(axis=1) + second.var(axis=1)).mean(axis=1) + _NOISE_VARIANCE
    return np.asarray(1 - ((first - second) ** 2).mean(axis=(1, 2)) / variance)
