"""A part's whole size, when its box may be cut short by an arm, a guard or the picture's edge."""

from typing import NamedTuple

import numpy as np

from labelfactory.core.arrays import Array

# The standard deviation of the logarithm of a box's width or height. Beyond it, how likely a side is to be cut short,
# and to grow because its part is sliding into view.
_RESIZE, _CUT, _EMERGING = 0.2, 0.05, 0.4
# A part may be sliding into view until it has been seen so often.
_EMERGES_FOR = 6
# Boxes tremble by less than this share of a side.
_TREMBLE = 0.12
# A box reaches the picture's edge if it comes within this share of its side.
_AT_THE_EDGE = 0.06
# The share of each new box in a part's size. A box that is smaller in only one way may be cut, and has the second
# share for each of its own sizes that it moves.
_GAIN, _CUT_GAIN = 0.3, 0.2


class SizeMatch(NamedTuple):
    """A row for each pair of a track and a box, with x and y."""

    # Where the box puts the centre of a part of the track's size. It may also lie `slack` to either side of that.
    centre: Array
    slack: Array
    # The box's side is all that there is to see of the part, however much smaller it was.
    emerges: Array
    likelihood: Array


def inwards(xyxy: Array, picture: tuple[float, float]) -> Array:
    """For x and y: 1 where a box reaches the picture's first edge, -1 where it reaches the other, and otherwise 0."""
    near = _AT_THE_EDGE * (xyxy[:, 2:] - xyxy[:, :2])
    return np.asarray(1 * (np.abs(xyxy[:, :2]) <= near) - (np.abs(xyxy[:, 2:] - picture) <= near))


def compared(tracks: Array, seen: Array) -> SizeMatch:
    size, growth, is_at_edge = tracks["size"], seen["size"] - tracks["size"], seen["inwards"] != 0
    differs = np.abs(growth) > _TREMBLE * size
    emerges = (growth > 0) & (is_at_edge | differs & (tracks["sightings"] < _EMERGES_FOR)[:, None])
    # It moves as its own edge does. The other is the picture's, or that of whatever it comes from behind.
    own_edge = np.where(is_at_edge, seen["inwards"], emerges * np.sign(seen["centre"] - tracks["centre"]))
    at_least = np.where(is_at_edge | emerges & (differs.sum(axis=1, keepdims=True) == 1), _EMERGING, _CUT)
    likelihood = np.maximum(np.exp(-((np.log(seen["size"] / size) / _RESIZE) ** 2) / 2), at_least).prod(axis=1)
    slack = np.abs(growth) / 2 * (differs & (own_edge == 0))
    return SizeMatch(seen["centre"] + own_edge * growth / 2, slack, emerges, likelihood)


def growth_of(size: Array, new_size: Array, emerges: Array, moved: Array) -> Array:
    """A part that comes nearer or recedes changes in both ways. One that slides behind something keeps its size."""
    shared = np.minimum((new_size / size).max(axis=1, keepdims=True), 1)
    shrinking = _GAIN * (shared - 1) * size + _CUT_GAIN * np.minimum(moved, 1)[:, None] * (new_size - shared * size)
    return np.asarray(np.where(new_size > size, np.where(emerges, 1, _GAIN) * (new_size - size), shrinking))
