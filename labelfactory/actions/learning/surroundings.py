"""What pretraining asks beside the masked values: how the hand moves before and after the frames that are shown.

Masked values are mostly restored from a person's pose. Telling what comes next needs the phase of the work.
"""

from itertools import pairwise

import numpy as np
from scipy import ndimage

from labelfactory.actions.windows import WindowDataset
from labelfactory.core.arrays import Array

# In windows, from each frame.
_OFFSETS = np.array([-1.5, -1, -0.6, -0.3, 0, 0.3, 0.6, 1, 1.5])
_PALM = [0, 5, 9, 13, 17]
# The thumb's tip to two fingertips, and the wrist to two.
_OPENINGS = np.array([[4, 4, 0, 0], [8, 12, 8, 16]])
_SMOOTHING_FRAMES, _MAX_DEVIATIONS = 1.5, 3
# As standard deviations: radians, log of the path's length, and shares of the frame's height.
_TURN, _STRETCH, _SHIFT = 2, 0.3, 0.1


class Surroundings:
    def __init__(self, dataset: WindowDataset) -> None:
        self._dataset = dataset
        recordings = (dataset.points[start:end] for start, end in pairwise(dataset.starts))
        self._values = np.concatenate([np.hstack([*map(_described, own.swapaxes(0, 1))]) for own in recordings])
        self.channels = len(_OFFSETS) * self._values.shape[1]

    def at(self, rows: Array) -> Array:
        """Return (..., channels) for the dataset's rows. It is NaN where a hand is absent, or the recording is over."""
        starts, own = self._dataset.starts, np.searchsorted(self._dataset.starts, rows[..., None], side="right") - 1
        around = rows[..., None] + np.rint(_OFFSETS * self._dataset.windowing.frames * self._dataset.strides[own])
        values = np.take(self._values, around.astype(int), axis=0, mode="clip")
        values[(around < starts[own]) | (around >= starts[own + 1])] = np.nan
        return np.asarray(values.reshape(*rows.shape, -1))


def _described(points: Array) -> Array:
    """One hand's speed, its openings, and its distance from its usual place, each on that recording's own scale."""
    present, frames = np.isfinite(points[:, 0, 0]), np.arange(len(points))
    described = np.full((len(points), 2 + _OPENINGS.shape[1]), np.nan, np.float32)
    if present.sum() < 2:
        return described
    palm = points[present][:, _PALM]
    size = np.linalg.norm(palm[:, 1:] - palm[:, :1], axis=2).mean(axis=1, keepdims=True).clip(min=1e-6)
    openings = np.linalg.norm(points[:, _OPENINGS[0]] - points[:, _OPENINGS[1]], axis=2)[present] / size
    filled = [np.interp(frames, frames[present], own) for own in np.hstack([palm[..., :2].mean(axis=1), openings]).T]
    place, openings = np.split(ndimage.gaussian_filter1d(np.transpose(filled), _SMOOTHING_FRAMES, axis=0), [2], axis=1)
    speed = np.arcsinh(20 * np.linalg.norm(np.gradient(place, axis=0), axis=1) / np.median(size))
    values = np.column_stack([speed, openings, np.linalg.norm(place - np.median(place, axis=0), axis=1)])[present]
    described[present] = (values - values.mean(axis=0)) / values.std(axis=0).clip(min=1e-3)
    return described.clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)


def on_other_paths(windows: Array, random: np.random.Generator) -> Array:
    """As if the bins stood elsewhere. Labels may name a direction, so this is for pretraining alone."""
    count, wrists = len(windows), windows[..., :1, 0] + 1j * windows[..., :1, 1]
    middles = np.nansum(wrists, axis=1, keepdims=True) / np.isfinite(wrists).sum(axis=1, keepdims=True).clip(min=1)
    turn, stretch, across, down = random.standard_normal((4, count, 1, 1, 1))
    moves = (wrists - middles) * (np.exp(_STRETCH * stretch + 1j * _TURN * turn) - 1) + _SHIFT * (across + 1j * down)
    return np.asarray(windows + np.stack([moves.real, moves.imag, 0 * moves.real], axis=-1), np.float32)
