"""Hand landmarks as a signal. Speed and grip mean the same wherever the bins stand, so they count for most."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from labelfactory.core.arrays import Array

_THUMB, _INDEX, _MIDDLE = 3, 7, 11
# In seconds: the blur of a value, and of its rate of change.
_BRIEFLY, _SLOWLY = 0.06, 0.12
_WEIGHTS = {
    "speed": 1.3,
    "acceleration": 0.7,
    "grip": 0.7,
    "closing": 0.5,
    "shape": 1,
    "reshaping": 0.3,
    "busy": 0.5,
    "height": 0.4,
    "place": 0.3,
    "direction": 0.3,
}


def split_hands(described: Array) -> tuple[Array, Array]:
    """From `pose_features` to the hands' shapes, and for each hand its place, size and grip."""
    from labelfactory.actions.learning.features import places_and_shapes  # It imports torch.

    places, shapes = places_and_shapes(described)
    joints = shapes[..., : 20 * 3].reshape(*shapes.shape[:2], 20, 3)
    gaps = np.linalg.norm(joints[:, :, [_INDEX, _MIDDLE]] - joints[:, :, [_THUMB]], axis=3)
    reaches = np.linalg.norm(joints[:, :, [_THUMB, _INDEX, _MIDDLE]], axis=3)
    return shapes.reshape(len(shapes), -1), np.concatenate([places, np.log(gaps + 0.1), reaches], axis=2)


def with_motion(recordings: Sequence[tuple[Array, Array]], rate: float) -> tuple[list[Array], int]:
    """Each is the main directions of its shapes, and the second part of `split_hands`.

    Also return how many of the last channels depend on where the bins stand.
    """
    described = [_described(shapes, _bridged(hands), rate) for shapes, hands in recordings]
    for name, weight in _WEIGHTS.items():
        everything = np.concatenate([own[name] for own in described])
        mean, deviations = everything.mean(axis=0), everything.std(axis=0)
        if name in ("shape", "reshaping"):
            scale = np.linalg.norm(deviations)
        else:
            scale = deviations * np.count_nonzero(deviations > 1e-6) ** 0.5
        for own in described:
            own[name] = weight * (own[name] - mean) / np.where(scale > 1e-6, scale, np.inf)
    places = sum(described[0][name].shape[1] for name in ("place", "direction"))
    return [np.hstack([own[name] for name in _WEIGHTS], dtype=np.float32) for own in described], places


def _described(shapes: Array, hands: Array, rate: float) -> dict[str, Array]:
    def blurred(values: Array, seconds: float, order: int = 0) -> Array:
        return np.asarray(ndimage.gaussian_filter1d(values, max(0.5, seconds * rate), axis=0, order=order))

    def compressed(speeds: Array) -> Array:
        return np.asarray(np.log(speeds + 0.5 * np.median(speeds, axis=0) + 1e-6))

    places, sizes, grips = hands[..., :2], hands[..., 2], hands[..., 3:]
    speeds = compressed(np.linalg.norm(blurred(places, _BRIEFLY, 1), axis=2) / np.exp(sizes))
    blocks = {
        "speed": speeds,
        "acceleration": blurred(speeds, _SLOWLY, 1),
        "grip": blurred(grips, _BRIEFLY),
        "closing": blurred(grips, _SLOWLY, 1),
        "shape": shapes,
        "reshaping": blurred(shapes[:, :8], _SLOWLY, 1),
        "busy": blurred(compressed(np.linalg.norm(blurred(shapes, _BRIEFLY, 1), axis=1)), _BRIEFLY),
        "height": np.hstack([sizes, blurred(sizes, _SLOWLY, 1)]),
        "place": places,
        "direction": blurred(places, _SLOWLY, 1),
    }
    return {name: own.reshape(len(own), -1) for name, own in blocks.items()}


def _bridged(hands: Array) -> Array:
    """A hand that is lost goes straight to where it is next seen."""
    columns, frames = hands.reshape(len(hands), -1).T, np.arange(len(hands))
    bridged = [
        np.interp(frames, frames[seen], own[seen]) if (seen := np.isfinite(own)).any() else 0 * frames
        for own in columns
    ]
    return np.transpose(bridged).reshape(hands.shape).astype(np.float32)
