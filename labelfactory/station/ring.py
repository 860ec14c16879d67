"""Aligning frames with a ring of states, each of which is one moment of the cycle."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from labelfactory.core.arrays import Array, unit

# The state of a frame that shows something other than the cycle.
OFF = -1
# All scores are in cosines. These are the costs of moving on by 0, 1, 2 and 3 states in one frame.
_MOVES = (0.08, 0, 0.08, 0.3)
# A frame that is off the ring scores this, and leaving the ring or joining it costs this for each of its states.
_OFF_SCORE, _LEAVING = 0.08, 0.03
# Leaving out a step costs this for each state of the ring.
_SKIP = 0.025
_FRAMES_AT_ONCE = 4096
_FORBIDDEN = -1e3


@dataclass(frozen=True)
class Ring:
    # (states, channels): unit vectors.
    looks: Array
    # The first state of each step, where the steps are known. Any one of those may be left out.
    firsts: Sequence[int] = ()

    def follow(self, vectors: Array, kinds: Array | None = None, allowed: Array | None = None) -> Array:
        """Return each frame's state or `OFF`, by Viterbi. It may begin and end anywhere.

        A frame may only take the states in the row of `allowed` that its kind names. The last column is for `OFF`.
        """
        count, each = len(self.looks), np.arange(len(self.looks))
        sources, costs = self._ways_in()
        leaving, scores = _LEAVING * count, np.append(np.zeros(count), -_LEAVING * count)
        ways, left_from = np.zeros((len(vectors), count), np.int8), np.zeros(len(vectors), int)
        for start in range(0, len(vectors), _FRAMES_AT_ONCE):
            rows = slice(start, start + _FRAMES_AT_ONCE)
            fits = np.pad(vectors[rows] @ self.looks.T, ((0, 0), (0, 1)), constant_values=_OFF_SCORE)
            if kinds is not None and allowed is not None:
                fits += _FORBIDDEN * ~allowed[kinds[rows]]
            for frame, own in enumerate(fits, start):
                options, best = scores[sources] - costs, scores.argmax()
                ways[frame] = way = options.argmax(axis=0)
                left_from[frame] = count if scores[count] >= scores[best] - leaving else best
                scores[count] = max(scores[count], scores[best] - leaving)
                scores[:count] = options[way, each]
                scores += own
        states, state = np.zeros(len(vectors), int), int(scores.argmax())
        for frame in reversed(range(len(vectors))):
            states[frame] = OFF if state == count else state
            state = left_from[frame] if state == count else sources[ways[frame, state], state]
        return states

    def _ways_in(self) -> tuple[Array, Array]:
        """(ways, states): where each comes from, and what it costs. `OFF` is the state after the last."""
        count, firsts = len(self.looks), np.array(self.firsts, int)
        sources = np.vstack([(np.arange(count) - np.arange(len(_MOVES))[:, None]) % count, np.full((2, count), count)])
        costs = np.repeat([[*_MOVES, _LEAVING * count, _LEAVING * count]], count, axis=0).T
        if len(firsts) > 2:
            sources[-1, firsts], costs[-1, firsts] = (np.roll(firsts, 1) - 1) % count, _SKIP * count
        return sources, costs

    def fit_of(self, vectors: Array, states: Array) -> Array:
        """Each frame's cosine with its state."""
        return np.where(states == OFF, _OFF_SCORE, np.einsum("ij,ij->i", vectors, self.looks[states]))


def mean_looks(vectors: Array, states: Array, count: int, blur: float) -> Array:
    """Each state's mean frame, blurred over so many states, as a unit vector."""
    sums = np.zeros((count + 1, vectors.shape[1]), np.float32)
    np.add.at(sums, states, vectors)
    return unit(ndimage.gaussian_filter1d(sums[:-1], blur, axis=0, mode="wrap"))


def centred(values: Array, frames: float) -> Array:
    """As unit vectors from the mean of so many frames round each, which takes away clothes, light and clutter."""
    size = int(np.clip(round(frames), 1, len(values)))
    # Near an end, the mean is still that of a whole cycle.
    middles = np.arange(len(values)).clip(size // 2, len(values) - (size + 1) // 2)
    return unit(values - ndimage.uniform_filter1d(values, size, axis=0)[middles])


def pooled(values: Array, size: float) -> tuple[Array, Array]:
    """The mean of each `size` frames, and the frame at which each begins. The size need not be whole."""
    firsts = np.arange(0, len(values), max(size, 1)).astype(int)
    return np.add.reduceat(values, firsts) / np.diff([*firsts, len(values)])[:, None].astype(np.float32), firsts


def laps_of(states: Array, count: int) -> list[Array]:
    """The frames of each turn of the ring. A pause does not end one, unless the work then starts again further back."""
    frames = np.flatnonzero(states != OFF)
    return np.split(frames, np.flatnonzero(np.diff(states[frames]) < -count / 4) + 1) if len(frames) else []
