"""Where nobody is working."""

from collections.abc import Mapping

import numpy as np
from scipy import ndimage

from labelfactory.core.arrays import Array
from labelfactory.procedure.watching import BLOCKS, FPS, joined

IDLE_TICKS = 3 * FPS
# As a share of the expert's finer work, which is taken to be this percentile.
_CALM, _FINE_WORK = 0.4, 15


class Stillness:
    """Fine work shows in the motion alone, and a video that repeats its frames in the look alone, so both count."""

    def __init__(self, expert: Mapping[str, Array]) -> None:
        self._is_motion = np.concatenate([np.full(expert[name].shape[1], name == "motion") for name in BLOCKS])
        self._least = _CALM * np.percentile(self._changes(joined(expert)), _FINE_WORK, axis=0)

    def at_each(self, values: Array) -> Array:
        """For successive ticks' joined features."""
        return np.asarray((self._changes(values) <= self._least).all(axis=1))

    def lasting(self, values: Array) -> Array:
        calm = ndimage.binary_opening(self.at_each(values), np.ones(IDLE_TICKS - FPS))
        return np.asarray(ndimage.binary_dilation(calm, np.ones(FPS)))

    def _changes(self, values: Array) -> Array:
        """Of the look over a second, and of the picture's busiest part."""
        before, after = ((np.arange(len(values)) + by).clip(0, len(values) - 1) for by in (-(FPS // 2), FPS // 2))
        look = np.linalg.norm(values[after] - values[before], axis=1)
        return np.column_stack([look, values[:, self._is_motion].max(axis=1) ** 2])
