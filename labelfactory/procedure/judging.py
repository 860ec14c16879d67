"""How likely each step is live, and whether it came out of turn. It learns how this person does the work."""

from collections import deque
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from scipy import stats

from labelfactory.core.arrays import Array, spread, unit
from labelfactory.core.steps import Step
from labelfactory.procedure.alerts import Belief
from labelfactory.procedure.observations import BLOCKS, FPS
from labelfactory.station.filling import fill_in
from labelfactory.station.looks import running_mean
from labelfactory.station.projection import Projection
from labelfactory.station.signals import Signal

# A step has so many states for the root of its ticks. In one tick the work moves on by fewer than this.
_STATES_PER_ROOT, _MOVES = 2.2, 3
# Logs of factors of the usual pace, their spread, and how often in a cycle the pace may change.
_PACES, _PACE_SPREAD, _PACE_CHANGES = np.linspace(-0.55, 0.55, 5), 0.3, 0.1
# Probabilities at the end of a step: of leaving out the next, and of going to any other. At any tick, of being lost.
_SKIP, _JUMP, _LOST = 0.1, 0.005, 1e-9
# A frame's log likelihood is its cosine with a state's look, times this and the root of the takes, up to so many.
# The person's own cycles count as this many takes.
_SHARPNESS, _MAX_TAKES, _OWN_TAKES = 1.75, 1.6, 5
# The weights of the frame before, and of the objects in view.
_OF_EARLIER, _OF_OBJECTS = 0.6, 2
# In cycles: the frames whose mean is taken for the person's look, those that are learnt from, and how often that is.
_MEMORY, _KEPT, _LEARNING = 1, 5, 0.5
# The share of each look that comes from the person.
_OF_PERSON = 0.9
# Steps often begin alike, as with a reach into one bin. They differ by this share of their length.
_WELL_IN = 0.3
_SAMPLE_FRAMES = 2000
# A recording's features, and each step's ticks.
_Take = tuple[Mapping[str, Array], Sequence[Array]]
# A recording's frames, and for each step the ticks of each time that it was done.
_Shown = tuple[Array, list[list[Array]]]


class Judge:
    """A forward filter over the pace and over how far the job has come.

    Clothes, light and clutter add an offset to every frame, so a frame's difference from those before it is compared
    with a state's from the states before it. Which those were depends on what was left out, so each state has its own.
    """

    def __init__(self, takes: Sequence[_Take], usual_ticks: Array) -> None:
        """The first take has every step."""
        takes = [own for own in takes if sum(map(len, own[1]))]
        self._projections = {name: _projection_of(name, takes) for name in BLOCKS}
        self._takes = [self._in_order(self._projected(own), steps) for own, steps in takes]
        self._sizes = np.rint(np.minimum(_STATES_PER_ROOT * usual_ticks**0.5, 0.7 * usual_ticks)).clip(1).astype(int)
        self._firsts, self._owners = self._sizes.cumsum() - self._sizes, np.repeat(range(len(usual_ticks)), self._sizes)
        self._looks = self._experts = self._looks_of([(own - own.mean(axis=0), steps) for own, steps in self._takes])
        self._is_well_in = np.concatenate([np.arange(own) >= int(_WELL_IN * own) for own in self._sizes])
        self._set_lengths(usual_ticks)
        self._pace_odds = stats.norm.pdf(_PACES, 0, _PACE_SPREAD).astype(np.float32)[:, None, None]
        self._pace_odds /= self._pace_odds.sum()
        # (paces, 1, states), and the part of it that came to its step from any but the one before.
        start = np.eye(1, len(self._owners), len(self._owners) - 1, np.float32) * self._pace_odds
        self._out_of_turn = start @ self._leaps
        self._belief = start @ (self._in_turn * (self._owners == 0)) + self._out_of_turn + _LOST
        self._frames, self._ticks = deque[Array](maxlen=round(_KEPT * self._cycle)), 0
        self._sharpness = _SHARPNESS * min(len(self._takes), _MAX_TAKES) ** 0.5
        self._mean, self._means = np.zeros_like(self._looks[0]), np.zeros_like(self._looks)
        self._learns_at = self._cycle
        self.belief = Belief(*np.zeros((4, len(usual_ticks))))

    def update(self, features: Mapping[str, Array], by_objects: Array) -> None:
        """Take in one frame of work, and each step's log likelihood by the objects in view."""
        self._frames.append(self._projected(features)[0])
        self._ticks += 1
        frame = _blended(np.array([self._frames[-min(2, len(self._frames))], self._frames[-1]]))[-1]
        share = 1 / min(self._ticks, max(2, _MEMORY * self._cycle))
        self._mean += share * (frame - self._mean)
        self._means += share * (self._looks - self._means)
        fits = unit(self._looks - self._means) @ unit(frame - self._mean) + _OF_OBJECTS * by_objects[self._owners]
        likelihood = np.exp(self._sharpness * (fits - fits.max()))
        likelihood /= (self._belief * likelihood).sum()
        belief, out_of_turn = self._belief * likelihood, self._out_of_turn * likelihood
        likely, well_in, unusual = (
            np.add.reduceat(own.sum(axis=(0, 1)), self._firsts)
            for own in (belief, belief * self._is_well_in, out_of_turn)
        )
        best = np.maximum.reduceat(fits, self._firsts)
        self.belief = Belief(likely, well_in, unusual, best, is_learnt=self._looks is not self._experts)
        sources = belief.sum(axis=(0, 1)) * self._ways_in
        self._means = sources @ self._means / sources.sum(axis=1, keepdims=True)
        belief, out_of_turn = (
            own + self._pace_odds * own.sum(axis=0) * _PACE_CHANGES / self._cycle for own in (belief, out_of_turn)
        )
        leaps = belief @ self._leaps
        self._belief, self._out_of_turn = belief @ self._in_turn + leaps + _LOST, out_of_turn @ self._within + leaps
        if self._ticks >= self._learns_at:
            self._learn()
            self._learns_at = self._ticks + _LEARNING * self._cycle

    def _projected(self, features: Mapping[str, Array]) -> Array:
        return np.hstack([own.of(features[name]) for name, own in self._projections.items()])

    @staticmethod
    def _in_order(values: Array, steps: Sequence[Array]) -> _Shown:
        edges = np.cumsum([0, *map(len, steps)])
        return values[np.concatenate(steps)], [[np.arange(*own)] * bool(own[1] > own[0]) for own in pairwise(edges)]

    def _looks_of(self, recordings: Sequence[_Shown]) -> Array:
        looks, blended = [], [(_blended(values), steps) for values, steps in recordings]
        for step, size in enumerate(self._sizes):
            doings = [values[ticks] for values, steps in blended for ticks in steps[step]]
            looks.append(np.mean([_spread_over(own, size) for own in doings], axis=0))
        return np.concatenate(looks, dtype=np.float32)

    def _set_lengths(self, ticks: Array) -> None:
        count, owners, firsts, steps = len(self._owners), self._owners, self._firsts, len(ticks)
        self._cycle = float(ticks.sum())
        moves = stats.poisson.pmf(
            np.arange(_MOVES)[:, None, None], np.exp(_PACES)[:, None] * (self._sizes / ticks)[owners]
        )
        onward, each = np.zeros((len(_PACES), count, count), np.float32), np.arange(count)
        for by, own in enumerate(moves / moves.sum(axis=0)):
            onward[:, each, (each + by) % count] += own
        # Each is (paces, from, to).
        self._within, self._leaps = onward * (owners[:, None] == owners), np.zeros_like(onward)
        ending = (onward - self._within).sum(axis=2)
        self._in_turn = self._within + (1 - _SKIP - _JUMP) * (onward - self._within)
        self._leaps[:, each, firsts[(owners + 2) % steps]] = _SKIP * ending
        self._leaps[:, :, firsts] += _JUMP / steps * ending[..., None]
        self._ways_in = (self._in_turn + self._leaps).mean(axis=0).T + np.float32(_LOST)

    def _learn(self) -> None:
        """With hindsight, the latest cycles are aligned far better than they could be as they came."""
        frames, done = np.array(self._frames), [list[Array]() for _ in self._sizes]
        named = {str(at): own for at, (own, _) in enumerate(self._takes)} | {"live": frames}
        signals = [Signal(name, FPS, own, np.zeros(len(own), bool)) for name, own in named.items()]
        marked = [
            Step(str(at), own[0] / FPS, (own[-1] + 1) / FPS, str(step))
            for at, (_, steps) in enumerate(self._takes)
            for step, doings in enumerate(steps)
            for own in doings
        ]
        for row in fill_in(signals, marked[: len(done)], marked):
            start, end = round(row.start_s * FPS), round(row.end_s * FPS)
            # The first and the last may be cut short.
            if row.video == "live" and end < len(frames) and (start or len(frames) == self._ticks):
                done[int(row.label)].append(np.arange(start, end))
        # A step with only the experts' look would seem to be left out.
        if all(done):
            self._set_lengths(np.maximum([np.median([*map(len, own)]) for own in done], self._sizes / 0.7))
            own = self._looks_of([(frames - running_mean(frames, self._cycle), done)])
            self._looks, self._sharpness = (
                _OF_PERSON * own + (1 - _OF_PERSON) * self._experts,
                _SHARPNESS * _OWN_TAKES**0.5,
            )


def _projection_of(block: str, takes: Sequence[_Take]) -> Projection:
    """Along the ways in which the frames of one take differ."""
    samples = []
    for features, steps in takes:
        ticks = np.concatenate(steps)
        own = features[block][ticks[spread(len(ticks), _SAMPLE_FRAMES // len(takes))]].astype(np.float32)
        samples.append(own - own.mean(axis=0))
    return Projection(block, samples)


def _blended(values: Array) -> Array:
    return np.asarray((values + _OF_EARLIER * np.vstack([values[:1], values[:-1]])) / (1 + _OF_EARLIER))


def _spread_over(frames: Array, states: int) -> Array:
    apart = (np.arange(len(frames)) + 0.5) / len(frames) * states - np.arange(states)[:, None] - 0.5
    weights = np.exp(-((apart / 0.6) ** 2) / 2) + 1e-9
    return np.asarray(weights @ frames / weights.sum(axis=1, keepdims=True))
