"""Whether the picture itself shows a step where the alignment put it. The usual order and lengths have no say here."""

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.segmentation.decoding import segments_of

# Margins are mean log likelihoods, in units of the spread between steps at a frame, which is taken to be at least this.
_MIN_SPREAD = 0.1
# A step must fit its frames this much better than its neighbours would, if they were stretched over them.
_OVER_NEIGHBOURS = 0.5
# No other step may fit them this much better. It is not 0, because two steps of a job may look the same.
_BEHIND_OTHERS = 0.1


def is_evident(log_likelihood: Array, labels: Array) -> Array:
    """For each frame, whether its step is shown. `log_likelihood` is (frames, steps, parts). Pauses are negative."""
    evident, working = np.zeros(len(labels), bool), np.flatnonzero(labels >= 0)
    if not len(working):
        return evident
    own, segments = log_likelihood[working].astype(np.float32), segments_of(labels[working])
    spread = max(_MIN_SPREAD, float(own.mean(axis=2).std(axis=1).mean()))
    for at, (step, start, end) in enumerate(segments):
        unit, fits = spread * (end - start), _fit(own[start:end])
        before, after = segments[at - 1] if at else None, segments[at + 1] if at + 1 < len(segments) else None
        neighbours = [other for other in (before, after) if other]
        with_it = fits[step] + sum(_fit(own[first:last, other]) for other, first, last in neighbours)
        if before and after:
            middles = np.unique(np.linspace(start, end, 12).round().astype(int))
            without = max(
                _fit(own[before[1] : mid, before[0]]) + _fit(own[mid : after[2], after[0]]) for mid in middles
            )
        elif neighbours:
            ((other, first, last),) = neighbours
            without = _fit(own[min(first, start) : max(last, end), other])
        else:
            without = np.array(-np.inf)
        is_needed, is_likest = (
            with_it - without > _OVER_NEIGHBOURS * unit,
            fits.max() - fits[step] < _BEHIND_OTHERS * unit,
        )
        evident[working[start:end]] = is_needed and is_likest
    return evident


def _fit(log_likelihood: Array) -> Array:
    """The total of (frames, ..., parts), if the frames go evenly through the parts."""
    frames, parts = len(log_likelihood), log_likelihood.shape[-1]
    rows = np.arange(frames)
    return np.asarray(log_likelihood[rows, ..., ((rows + 0.5) / frames * parts).astype(int)].sum(axis=0))
