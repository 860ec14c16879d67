"""Where the picture changes: from frame to frame, and over a whole recording."""

from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np
from PIL import Image
from scipy import ndimage

from labelfactory.core.arrays import Array

_THUMBNAIL, _MAP = (80, 48), (20, 12)
# A change of this many levels counts in full.
_FULL_CHANGE = 25
# The work area's share of the frame's width, and of its height.
_WORK_AREA = 0.4
# As shares of the width and height.
Point = tuple[float, float]


def thumbnail(picture: Image.Image) -> Array:
    return np.asarray(picture.resize(_THUMBNAIL, Image.Resampling.BOX))


def changes(thumbnails: Sequence[Array]) -> Array:
    """For each thumbnail but the outer two: the lesser of its changes from its neighbours, to ignore scene changes."""
    between = np.array([cv2.absdiff(*pair).mean(axis=2) for pair in pairwise(thumbnails)])
    return np.asarray((np.minimum(between[:-1], between[1:]) / _FULL_CHANGE).clip(0, 1), np.float32)


def motion_map(change: Array) -> Array:
    return np.asarray(ndimage.gaussian_filter(cv2.resize(change, _MAP, interpolation=cv2.INTER_AREA), 1).ravel() ** 0.5)


def activity_of(own: Array) -> Array:
    """A map that sums to 1, from a recording's `changes`."""
    squared = own.mean(axis=0) ** 2 + 1e-9
    return np.asarray(squared / squared.sum(), np.float32)


def busiest_point(activity: Array) -> Array:
    """As shares of the width and height. Half of the activity is on each side of it."""
    return np.array(
        [np.interp(0.5, [0, *own.cumsum()], np.linspace(0, 1, len(own) + 1)) for own in _profiles(activity)]
    )


def work_area_of(activities: Sequence[Array]) -> Point:
    """The middle of one work area for several recordings. Reaches into bins pull it aside less than `busiest_point`."""
    activity = np.mean(activities, axis=0)
    near = ndimage.gaussian_filter(activity, np.multiply(activity.shape, _WORK_AREA / 3), mode="constant")
    row, column = np.unravel_index(near.argmax(), near.shape)
    return (int(column) + 0.5) / near.shape[1], (int(row) + 0.5) / near.shape[0]


def is_within(point: Array, work_area: Point) -> bool:
    return bool((np.abs(point - work_area) <= _WORK_AREA / 2).all())


def _profiles(activity: Array) -> tuple[Array, Array]:
    return activity.sum(axis=0), activity.sum(axis=1)


def area_around(picture: Image.Image, point: Array) -> Image.Image:
    corner = (point - _WORK_AREA / 2).clip(0, 1 - _WORK_AREA)
    left, top, right, bottom = np.rint(np.concatenate([corner, corner + _WORK_AREA]) * (picture.size * 2)).tolist()
    return picture.crop((left, top, max(right, left + 1), max(bottom, top + 1)))
