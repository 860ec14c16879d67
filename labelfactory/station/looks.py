"""What each state of a ring looks like, learnt from the frames as they were last aligned."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from labelfactory.core.arrays import Array, spread, unit

# The mean that is taken from each frame is that of one cycle, or of as many as fill these seconds.
_WINDOW_S = 12
# In cycles: how far a frame is blended with its neighbours.
_SMOOTHING = 0.003
# How hard a direction is played down for drifting from cycle to cycle, as clothes, light and clutter do.
_AGAINST_DRIFT = 5
# Directions in which a state's frames differ by less than this share of a usual one's are not trusted further.
_SHRINKAGE = 0.2
# The share of each look that comes from marked frames.
_OF_MARKED = 0.3
# In cycles: how far away the frames lie that show how the work is done at present.
_NEARBY = 4
# Other work fits this share as well as the cycle usually does, and at most this well. A new person fits better.
_OFF_SHARE, _MAX_OFF = 0.5, 0.3
_SAMPLE_FRAMES, _FOLDS = 6000, 4


def steadied(values: Sequence[Array], is_work: Sequence[Array], period: float, rate: float) -> Array:
    """Some recordings' frames end to end, as unit vectors from the mean of the work round each."""
    window = period * max(1, round(_WINDOW_S * rate / period))
    means = np.concatenate([_mean_of_work(*own, window) for own in zip(values, is_work, strict=True)])
    centred, frames = np.concatenate(values) - means, np.flatnonzero(np.concatenate(is_work))
    if len(frames := frames[spread(len(frames), _SAMPLE_FRAMES)]) > 1:
        drifts, directions = np.linalg.eigh(np.atleast_2d(np.cov(means[frames], rowvar=False)))
        within = np.square(centred[frames] @ directions).mean(axis=0) + 1e-9
        centred = centred @ (directions / np.sqrt(1 + _AGAINST_DRIFT * drifts.clip(0) / within)).astype(np.float32)
    return unit(ndimage.gaussian_filter1d(centred, _SMOOTHING * period, axis=0))


def _mean_of_work(values: Array, is_work: Array, frames: float) -> Array:
    is_work = is_work if is_work.any() else ~is_work
    return np.asarray(running_mean(values[is_work], frames)[(is_work.cumsum() - 1).clip(0)])


def running_mean(values: Array, frames: float) -> Array:
    size = int(np.clip(round(frames), 1, len(values)))
    # Near an end, the mean is still that of so many frames.
    middles = np.arange(len(values)).clip(size // 2, len(values) - (size + 1) // 2)
    return np.asarray(ndimage.uniform_filter1d(values, size, axis=0)[middles])


def pooled(values: Array, size: float) -> tuple[Array, Array]:
    """The mean of each `size` frames, and the frame at which each begins. The size need not be whole."""
    firsts = np.arange(0, len(values), max(size, 1)).astype(int)
    return np.add.reduceat(values, firsts) / np.diff([*firsts, len(values)])[:, None].astype(np.float32), firsts


def learnt_fits(vectors: Array, shares: Array, period: float, marked: Array | None = None, wary: bool = False) -> Array:
    """Each frame's cosine with each state's look. `shares` say how far each frame is thought to be in each state.

    A frame's own cycle has no part in the looks that it is compared with, or a mistake would confirm itself. If `wary`,
    it has none in how they are compared either, which is less exact and mends more. `marked` is looks that are known.
    """
    frames, shares, _, others = _by_half_cycle(vectors, shares, period)
    folds = np.arange(len(frames)) // 2 % (_FOLDS if wary else 1)
    return _fits(frames, shares, others, marked, folds)[: len(vectors)]


def nearby_fits(vectors: Array, shares: Array, period: float) -> Array:
    """The same, with the looks of only the cycles round each frame, which were done in one way."""
    frames, shares, sums, _ = _by_half_cycle(vectors, shares, period)
    away = np.abs(np.arange(-4 * _NEARBY, 4 * _NEARBY + 1)) / 2
    near = ndimage.convolve1d(sums, np.exp(-away / _NEARBY) * (away >= 1), axis=0, mode="constant")
    return _fits(frames, shares, near, None, np.zeros(len(frames), int))[: len(vectors)]


def likeness_of(vectors: Array, shares: Array, period: float) -> float:
    """The mean cosine of a frame of work with the same moment of the other cycles."""
    frames, shares, _, others = _by_half_cycle(vectors, shares, period)
    return float((frames @ unit(others[..., :-1]).mT * shares).sum() / max(shares.sum(), 1))


def _by_half_cycle(vectors: Array, shares: Array, period: float) -> tuple[Array, Array, Array, Array]:
    """Those two in blocks. Then for each block and state, the sum of its frames, and of those of all far blocks.

    The last column of a sum is its number of frames.
    """
    size = max(1, round(period / 2))
    frames, shares = (
        np.pad(own, ((0, -len(own) % size), (0, 0))).reshape(-1, size, own.shape[1]) for own in (vectors, shares)
    )
    sums = np.concatenate([shares.mT @ frames, shares.sum(axis=1)[..., None]], axis=2)
    return frames, shares, sums, sums.sum(axis=0) - ndimage.convolve1d(sums, np.ones(3), axis=0, mode="constant")


def _fits(frames: Array, shares: Array, sums: Array, marked: Array | None, folds: Array) -> Array:
    looks, fits = sums[..., :-1] / (sums[..., -1:].clip(0) + 0.1), np.empty_like(shares)
    for fold in np.unique(folds):
        own, rest = folds == fold, np.flatnonzero((folds != fold) | ~folds.any())
        rest = rest[spread(len(rest), max(1, _SAMPLE_FRAMES // frames.shape[1]))]
        whitening = _whitening(frames[rest] * shares[rest].sum(axis=2, keepdims=True) - shares[rest] @ looks[rest])
        theirs = unit(looks[own] @ whitening)
        if marked is not None:
            theirs = unit((1 - _OF_MARKED) * theirs + _OF_MARKED * unit(marked @ whitening))
        fits[own] = unit(frames[own] @ whitening) @ theirs.mT
    return np.asarray(fits.reshape(-1, fits.shape[2]))


def _whitening(residuals: Array) -> Array:
    """As in linear discriminant analysis, what differs between the frames of one state counts for little."""
    residuals = residuals.reshape(-1, residuals.shape[-1])
    variances, directions = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    usual = np.square(variances).sum() / max(variances.sum(), 1e-9)
    return np.asarray(directions / np.sqrt(variances.clip(0) + _SHRINKAGE * usual + 1e-9))


def with_other_work(fits: Array, probabilities: Array | None) -> Array:
    """Add the column for `OFF`. With no probabilities it is low, since another person's work fits poorly too."""
    level = 0.0
    if probabilities is not None and (is_work := probabilities[:, -1] < 0.5).any():
        level = min(_MAX_OFF, _OFF_SHARE * np.median(np.einsum("ij,ij->i", fits, probabilities[:, :-1])[is_work]))
    return np.pad(fits, ((0, 0), (0, 1)), constant_values=level)
