"""A ridge regression from smoothed features to steps. With a few examples of each step it beats a network."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, ndimage

from labelfactory.core.arrays import Array
from labelfactory.segmentation.decoding import segments_of

# In steps: how far each frame is blended with its neighbours.
_SMOOTHING = 0.055
# The penalty, as a share of a frame's squared length, and the factor that gives log probabilities.
_PENALTY, _SHARPNESS = 0.1, 8
# In parts: how far the target of one part of a step reaches.
_BLUR = 0.75
_FRAMES_AT_ONCE = 8192


def smoothed(values: Array, step_frames: float) -> Array:
    return np.asarray(ndimage.gaussian_filter1d(values.astype(np.float32), _SMOOTHING * step_frames, axis=0))


def fit_linear(recordings: Sequence[tuple[Array, Array]], classes: int, parts: int, step_frames: float) -> Array:
    """Each recording is its values and labels. Return (channels + 1, classes * parts) weights, the last row a constant.

    Each part of a step has its own target. Steps that look alike often differ in how they begin or end.
    """
    channels, frames = recordings[0][0].shape[1], sum(len(labels) for _, labels in recordings)
    squares, crossed = np.zeros((channels + 1, channels + 1)), np.zeros((channels + 1, classes * parts))
    powers = np.zeros(classes * parts)
    for values, labels in recordings:
        shares = np.concatenate(
            [(np.arange(end - start) + 0.5) / (end - start) for _, start, end in segments_of(labels)]
        )
        for rows in _batches(len(values)):
            own = np.pad(smoothed(values[rows], step_frames), ((0, 0), (0, 1)), constant_values=1)
            nearness = np.exp(-(((shares[rows, None] - (np.arange(parts) + 0.5) / parts) * parts / _BLUR) ** 2) / 2)
            targets = (np.eye(classes)[labels[rows], :, None] * nearness[:, None]).reshape(len(own), -1)
            squares, crossed, powers = (
                squares + own.T @ own,
                crossed + own.T @ targets,
                powers + (targets**2).sum(axis=0),
            )
    # Each target has a mean of 0 and a variance of 1, so a short step counts as much as a long one.
    means = crossed[-1] / frames
    crossed = (crossed[:-1] - np.outer(squares[:-1, -1], means)) / np.sqrt(np.maximum(powers / frames - means**2, 1e-9))
    penalty = _PENALTY * channels * frames * np.eye(channels)
    weights = _SHARPNESS * linalg.solve(squares[:-1, :-1] + penalty, crossed, assume_a="pos")
    return np.vstack([weights, np.where(means, 0, -100)]).astype(np.float32)


def linear_logits(values: Array, weights: Array, parts: int, step_frames: float) -> Array:
    """Return (frames, classes, parts)."""
    scores = np.concatenate([values[rows].astype(np.float32) @ weights[:-1] for rows in _batches(len(values))])
    return np.asarray(smoothed(scores, step_frames) + weights[-1]).reshape(len(values), -1, parts)


def _batches(frames: int) -> list[slice]:
    return [slice(start, start + _FRAMES_AT_ONCE) for start in range(0, frames, _FRAMES_AT_ONCE)]
