"""Where nothing moves in a recording's features."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel
from scipy import ndimage

from labelfactory.core.arrays import Array

# A frame is still if half a second changes it by under this share of what brisk work does, for so many seconds.
_STILL, _BRISK_PERCENTILE, _STILL_S = 0.2, 90, 2
_FLICKER_S, _FRAMES_AT_ONCE = 0.6, 8192


def changes_of(values: Array, rate: float) -> Array:
    """From each frame to the next, once the noise has been averaged out."""
    size, changes = max(1, round(rate / 2)), np.zeros(len(values))
    for start in range(0, len(values) - 1, _FRAMES_AT_ONCE):
        first, count = max(0, start - size), min(_FRAMES_AT_ONCE, len(values) - 1 - start)
        own = ndimage.uniform_filter1d(values[first : start + count + size + 1].astype(np.float32), size, axis=0)
        changes[start : start + count] = np.linalg.norm(np.diff(own, axis=0), axis=1)[start - first :][:count]
    changes[-1] = changes[-min(2, len(changes))]
    # A compressed picture flickers at its keyframes.
    return np.asarray(ndimage.median_filter(changes, 2 * round(_FLICKER_S * rate) + 1))


def least_change(changes: Array) -> float:
    return _STILL * float(np.percentile(changes, _BRISK_PERCENTILE))


def lasting(is_calm: Array, rate: float) -> Array:
    lasts = ndimage.binary_opening(is_calm, np.ones(max(2, round(_STILL_S * rate))))
    # Averaging has spread the movement on either side into it.
    return np.asarray(ndimage.binary_dilation(lasts, np.ones(2 * max(1, round(rate / 4)) + 1)))


class Stillness(BaseModel):
    """What a segmenter knows of pauses, even if it has seen none."""

    # A frame changes by more than this while work goes on.
    least_change: float
    # A step may be a wait, as for a machine. This is the most frames for which one was still.
    longest_wait: int

    @classmethod
    def of(cls, recordings: Sequence[tuple[Array, Array]], rate: float) -> Self:
        """Each is its values and its labels."""
        changes, in_steps = [changes_of(own, rate) for own, _ in recordings], [own > 0 for _, own in recordings]
        least = least_change(np.concatenate(changes)[np.concatenate(in_steps) | (not any(map(np.any, in_steps)))])
        waits = (
            ndimage.label(lasting(own <= least, rate) & its)[0] for own, its in zip(changes, in_steps, strict=True)
        )
        return cls(least_change=least, longest_wait=max(np.bincount(own)[1:].max(initial=0) for own in waits))

    def pauses(self, values: Array, rate: float) -> Array:
        """The frames that are still for twice as long as any step was."""
        runs = ndimage.label(lasting(changes_of(values, rate) <= self.least_change, rate))[0]
        return np.asarray((runs > 0) & (np.bincount(runs)[runs] > 2 * self.longest_wait))
