"""A block of features, cut to its main directions."""

from collections.abc import Sequence

import numpy as np

from labelfactory.core.arrays import Array

_CHANNELS = 48
# Each direction is divided by this power of its variance. At 0.5, the faintest would count as much as the strongest.
_WHITENING = 0.25
_MAX_DEVIATIONS = 5
# Where things move depends less on the person than how they look.
_WEIGHT_OF_MOTION = 1.5


class Projection:
    """One block's main directions, at a scale that does not depend on its size."""

    def __init__(self, name: str, sample: Sequence[Array]) -> None:
        from sklearn.utils.extmath import randomized_svd

        values = np.ma.masked_invalid(np.concatenate(sample).astype(np.float32))
        deviations = values.std(axis=0).filled(0)
        # A picture's channels are of one kind, and its quiet ones would be only noise if amplified.
        is_picture = name.startswith(("frozen", "motion"))
        self._mean = values.mean(axis=0).filled(0)
        self._scale = np.maximum(deviations.max() if is_picture else deviations, 1e-6)
        scaled = self._scaled(values.data)
        _, sizes, directions = randomized_svd(scaled, min(_CHANNELS, *scaled.shape), random_state=0)
        directions = directions.T / (sizes + 0.01 * sizes[0] + 1e-6) ** (2 * _WHITENING)
        self._directions = directions / max(np.sqrt(np.square(scaled @ directions).sum(axis=1).mean()), 1e-6)
        self._directions *= _WEIGHT_OF_MOTION if name.startswith("motion") else 1

    def _scaled(self, values: Array) -> Array:
        return np.asarray(np.nan_to_num((values - self._mean) / self._scale).clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS))

    def of(self, values: Array) -> Array:
        return np.asarray(self._scaled(values) @ self._directions, np.float32)
