"""A cycle as a ring of states, each of which is one moment of the work, and how likely each is at each frame."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import stats

from labelfactory.core.arrays import Array

# The state, or the step, of a frame that shows something other than the cycle. It comes after the last.
OFF = -1
# A frame's log likelihood is its cosine with a state's look, times this. Above that rate, a frame adds less.
_SHARPNESS, _AT_RATE = 2.5, 5
# In one frame the work moves on by fewer states than this.
_MOVES = 5
# A slow person is slow at every step. These are factors of the usual pace, and how often in a cycle it may change.
_PACES, _PACE_CHANGES = (0.6, 1, 1.65), 0.2
# Probabilities: of leaving out a step, of turning to other work after a cycle, and of doing so anywhere within one.
_SKIP, _LEAVE_AFTER, _LEAVE_WITHIN = 0.01, 0.02, 1e-3
# In cycles: the stretches that are worked through side by side, and how far each sees beyond its ends.
_STRETCH, _MARGIN = 10, 3
_VALUES_AT_ONCE = 2_000_000
# No frame's evidence outweighs this, so that float32 never runs out of range.
_LEAST_LIKELIHOOD = 1e-12


@dataclass(frozen=True)
class Ring:
    """A hidden Markov model."""

    # For each step: its number of states, and its usual frames.
    sizes: Array
    frames: Array
    # Frames a second.
    rate: float
    # Whether the first state is known to be the start of the cycle.
    has_start: bool = True

    @classmethod
    def even(cls, states: int, frames: float, rate: float) -> Self:
        return cls(np.array([states]), np.array([frames]), rate, has_start=False)

    @property
    def count(self) -> int:
        return int(self.sizes.sum())

    @property
    def period(self) -> float:
        return float(self.frames.sum())

    @property
    def firsts(self) -> Array:
        return np.asarray(self.sizes.cumsum() - self.sizes)

    @cached_property
    def owners(self) -> Array:
        """Each state's step."""
        return np.append(np.repeat(np.arange(len(self.sizes)), self.sizes), OFF)

    def _transitions(self, pace: float) -> Array:
        """From each state (row) to each (column)."""
        count, each, firsts = self.count, np.arange(self.count), self.firsts
        moves = stats.poisson.pmf(np.arange(_MOVES)[:, None], pace * (self.sizes / self.frames)[self.owners[:-1]])
        table, passing = np.zeros((count + 1, count + 1)), 1 - moves[0]
        for by, own in enumerate(moves):
            table[each, (each + by) % count] += own
        if len(firsts) > 2:
            table[(firsts - 1) % count, np.roll(firsts, -1)] += _SKIP * passing[firsts - 1]
        table[:count, OFF], table[OFF, :count] = _LEAVE_WITHIN / self.period, 1 / self.period / count
        table[OFF, OFF] = 1
        if self.has_start:
            table[count - 1, OFF] += _LEAVE_AFTER * passing[-1]
            table[OFF, 0] += 1 / self.period
        return np.asarray(table / table.sum(axis=1, keepdims=True), np.float32)

    def follow(self, fits: Array) -> Array:
        """From each frame's cosine with each state to its probability of being in it. The last column is `OFF`."""
        length, margin = round(_STRETCH * self.period), round(_MARGIN * self.period)
        if len(fits) <= length + 2 * margin:
            return np.asarray(self._followed(fits[:, None], np.ones((len(fits), 1), bool))[:, 0])
        probabilities, starts = np.empty_like(fits), np.arange(0, len(fits), length)
        for own in np.array_split(starts, min(len(starts), -(-fits.size // _VALUES_AT_ONCE))):
            frames = own + np.arange(-margin, length + margin)[:, None]
            is_real = (frames >= 0) & (frames < len(fits))
            found = self._followed(fits[frames.clip(0, len(fits) - 1)], is_real)
            is_real[:margin] = is_real[-margin:] = False
            probabilities[frames[is_real]] = found[is_real]
        return probabilities

    def _followed(self, fits: Array, is_real: Array) -> Array:
        """The forward-backward algorithm, for (frames, stretches, states). A stretch may begin and end anywhere."""
        sharpness = _SHARPNESS * min(1, _AT_RATE / self.rate) ** 0.5
        likelihoods = np.maximum(np.exp(sharpness * (fits - fits.max(axis=2, keepdims=True))), _LEAST_LIKELIHOOD)
        transitions, change = np.array([*map(self._transitions, _PACES)]), np.float32(_PACE_CHANGES / self.period)
        # Each is (paces, stretches, states).
        expected, backward = np.ones((2, len(_PACES), *fits.shape[1:]), np.float32)
        forward = np.empty((len(fits), *expected.shape), np.float32)
        for frame, own in enumerate(likelihoods):
            forward[frame] = _normalised(expected * own)
            expected = forward[frame] @ transitions
            expected += change * expected.mean(axis=0)
            expected[:, ~is_real[frame]] = 1
        for frame in reversed(range(len(likelihoods))):
            forward[frame] *= backward
            backward = _normalised(backward * likelihoods[frame])
            backward = (backward + change * backward.mean(axis=0)) @ transitions.mT
            backward[:, ~is_real[frame]] = 1
        probabilities = forward.sum(axis=1)
        return np.asarray(probabilities / probabilities.sum(axis=2, keepdims=True))


def _normalised(values: Array) -> Array:
    # The floor keeps out subnormal numbers, which are very slow.
    return np.asarray(np.maximum(values / values.sum(axis=(0, 2), keepdims=True), _LEAST_LIKELIHOOD * 1e-3))


def states_of(probabilities: Array) -> Array:
    return np.where(probabilities[:, OFF] > 0.5, OFF, probabilities[:, :OFF].argmax(axis=1))


def laps_of(states: Array, count: int) -> list[Array]:
    """The frames of each turn of the ring. A pause does not end one, unless the work then starts again further back."""
    frames = np.flatnonzero(states != OFF)
    return np.split(frames, np.flatnonzero(np.diff(states[frames]) < -count / 4) + 1) if len(frames) else []
