"""Joining the boxes of successive frames into tracks, by place and by looks."""

from fractions import Fraction

import numpy as np
from scipy.optimize import linear_sum_assignment

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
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


class Linker:
    """Takes one video's frames in time order. Track numbers count up from `first_track`."""

    def __init__(self, first_track: int = 0) -> None:
        self.next_track = first_track
        self._open: Boxes | None = None

    def link(self, time: Fraction, xyxy: Array, looks: Array) -> Array:
        """Return each box's track number. `looks` holds a unit vector a box."""
        now, count = float(time), len(xyxy)
        tracks, velocity = np.full(count, -1), np.zeros((count, 4), np.float32)
        earlier = self._open
        if earlier is not None:
            earlier = earlier.take((earlier["missed"] <= _MAX_MISSED_FRAMES) & (now - earlier["time"] <= _MAX_GAP_S))
            fit = _fit(earlier, now, xyxy, looks)
            rows, columns = linear_sum_assignment(fit, maximize=True)
            rows, columns = rows[fit[rows, columns] > 0], columns[fit[rows, columns] > 0]
            tracks[columns] = earlier["track"][rows]
            moved = (_centres(xyxy[columns]) - _centres(earlier.xyxy[rows])) / (now - earlier["time"][rows, None])
            velocity[columns] = np.tile(moved, 2)
            earlier = earlier.with_columns(missed=earlier["missed"] + 1).take(~np.isin(earlier["track"], tracks))
        new = np.flatnonzero(tracks < 0)
        tracks[new] = self.next_track + np.arange(len(new))
        self.next_track += len(new)
        seen = Boxes(
            xyxy, track=tracks, looks=looks, velocity=velocity, time=np.full(count, now), missed=np.zeros(count, int)
        )
        self._open = seen if earlier is None else Boxes.join([earlier, seen])
        return tracks


def _fit(tracks: Boxes, now: float, xyxy: Array, looks: Array) -> Array:
    """How well each box (columns) continues each track (rows); 0 where it cannot."""
    expected = tracks.xyxy + tracks["velocity"] * (now - tracks["time"][:, None])
    overlap = np.maximum(iou(expected, xyxy), iou(tracks.xyxy, xyxy))
    cosine = tracks["looks"] @ looks.T
    length, new_length = tracks.sizes.max(axis=1)[:, None], (xyxy[:, 2:] - xyxy[:, :2]).max(axis=1)
    distance = np.linalg.norm(_centres(expected)[:, None] - _centres(xyxy), axis=2) / length
    same_size = np.abs(np.log(new_length / length)) <= np.log(_MAX_SIZE_RATIO)
    overlapping = (overlap >= _MIN_IOU) & (cosine >= _MIN_COSINE_OVERLAPPING)
    nearby = (distance <= _REACH) & (cosine >= _MIN_COSINE_APART)
    return np.where(same_size & (overlapping | nearby), cosine + overlap + 0.2 * (_REACH - distance).clip(0), 0)


def _centres(xyxy: Array) -> Array:
    return np.asarray((xyxy[:, :2] + xyxy[:, 2:]) / 2)
