"""Whether the picture itself shows a step where the alignment put it. The usual order and lengths have no say here."""

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.segmentation.decoding import over_neighbours, segments_of, total_of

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
        fits = total_of(own[start:end]) / (end - start)
        is_needed = over_neighbours(own, segments, at)[0] > _OVER_NEIGHBOURS * spread
        evident[working[start:end]] = is_needed and fits.max() - fits[step] < _BEHIND_OTHERS * spread
    return evident
