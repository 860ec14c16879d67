"""Joining candidates into tracks, by place and by appearance. A track shares its class, so it ends at any doubt."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from labelfactory.core.arrays import Array
from labelfactory.core.geometry import iou

# A track may go unseen for this many frames, and for no longer than this.
_MAX_MISSED_FRAMES = 2
_MAX_GAP_S = 3
_MIN_IOU = 0.3
# Without overlap, a box must look much the same and lie within this many of its own lengths.
_MIN_COSINE_APART = 0.85
_MIN_COSINE_OVERLAPPING = 0.6
_REACH = 2
_MAX_SIZE_RATIO = 1.5


class _Tracks(NamedTuple):
    """A row for each open track, as it was last seen. `Boxes` would cost a third of the time here."""

    xyxy: Array
    appearance: Array
    velocity: Array
    time: Array
    # The call that it was seen in.
    step: Array
    number: Array


class AppearanceTracker:
    """Takes one video's frames in time order. Track numbers count up from `first_track`."""

    def __init__(self, first_track: int = 0) -> None:
        self.next_track = first_track
        self._open: _Tracks | None = None
        self._step = 0

    def link(self, time: float | Fraction, xyxy: Array, appearance: Array) -> Array:
        """Return each box's track number. `appearance` holds a unit vector a box, or else its class id."""
        now, count, earlier = float(time), len(xyxy), self._open
        self._step += 1
        numbers, velocity = np.full(count, -1), np.zeros((count, 4), np.float32)
        seen = _Tracks(xyxy, appearance, velocity, np.full(count, now), np.full(count, self._step), numbers)
        if earlier is not None:
            waiting = (self._step - earlier.step <= _MAX_MISSED_FRAMES + 1) & (now - earlier.time <= _MAX_GAP_S)
            fit = _fit(earlier, now, xyxy, appearance) * waiting[:, None]
            rows, columns = linear_sum_assignment(fit, maximize=True)
            linked = fit[rows, columns] > 0
            rows, columns = rows[linked], columns[linked]
            numbers[columns], waiting[rows] = earlier.number[rows], False
            moved = _centres(xyxy[columns] - earlier.xyxy[rows]) / (now - earlier.time[rows, None])
            velocity[columns, :2] = velocity[columns, 2:] = moved
        if len(new := np.flatnonzero(numbers < 0)):
            numbers[new] = self.next_track + np.arange(len(new))
            self.next_track += len(new)
        if earlier is not None and waiting.any():
            seen = _Tracks(*(np.concatenate([old[waiting], own]) for old, own in zip(earlier, seen, strict=True)))
        self._open = seen
        return numbers


def _fit(tracks: _Tracks, now: float, xyxy: Array, appearance: Array) -> Array:
    """How well each box (columns) continues each track (rows); 0 where it cannot."""
    expected = tracks.xyxy + tracks.velocity * (now - tracks.time[:, None])
    overlaps = iou(np.concatenate([expected, tracks.xyxy]), xyxy)
    overlap = np.maximum(overlaps[: len(expected)], overlaps[len(expected) :])
    cosine = tracks.appearance @ appearance.T if appearance.ndim > 1 else tracks.appearance[:, None] == appearance
    length, step = _lengths(tracks.xyxy)[:, None], _centres(expected)[:, None] - _centres(xyxy)
    distance, growth = np.hypot(step[..., 0], step[..., 1]) / length, _lengths(xyxy) / length
    same_size = (growth <= _MAX_SIZE_RATIO) & (growth >= 1 / _MAX_SIZE_RATIO)
    overlapping = (overlap >= _MIN_IOU) & (cosine >= _MIN_COSINE_OVERLAPPING)
    nearby = (distance <= _REACH) & (cosine >= _MIN_COSINE_APART)
    return np.asarray(
        (same_size & (overlapping | nearby)) * (cosine + overlap + 0.2 * np.maximum(_REACH - distance, 0))
    )


def _centres(xyxy: Array) -> Array:
    return np.asarray((xyxy[:, :2] + xyxy[:, 2:]) / 2)


def _lengths(xyxy: Array) -> Array:
    return np.asarray(np.maximum(xyxy[:, 2] - xyxy[:, 0], xyxy[:, 3] - xyxy[:, 1]))
