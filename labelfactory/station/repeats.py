"""Finding the cycles in signals, with no labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage

from labelfactory.core.arrays import Array, spread, unit
from labelfactory.core.steps import CYCLE, Step
from labelfactory.station.ring import OFF, Ring, centred, laps_of, mean_looks, pooled
from labelfactory.station.signals import Signal

_SHORTEST_S, _MIN_FRAMES, _MIN_CYCLES = 1.5, 8, 2.7
# Periods are tried at this ratio. Each is a ring of so many states, on so many stretches of so many cycles.
_RATIO, _TRIAL_STATES, _STRETCHES, _CYCLES_A_STRETCH = 1.25, 24, 6, 6
_SEEDS, _ROUNDS = 5, 3
# A ring fits anything somewhat. A period's gain is over rings for frames that cannot repeat: the same ones shuffled in
# so many parts a cycle, and with other signs in each cycle. It is weighted by the fit, so a tremor is no cycle.
_PARTS, _MIN_GAIN, _NEARLY_BEST = 6, 0.028, 0.75
# In cycles: the blur of the final ring, and the stretch whose mean is taken from each frame.
_MAX_STATES, _BLUR, _WINDOW = 96, 0.02, 2
# A whole cycle passes through this share of the ring. One at a recording's end comes this near to the ring's.
_WHOLE, _NEAR = 0.7, 0.04


@dataclass(frozen=True)
class Cycles:
    # A row labelled `cycle` for each whole one, and none if the work does not repeat.
    steps: list[Step] = field(default_factory=list)
    # The one to mark.
    typical: Step | None = None
    # Outside the rows: the time with no work or other work, and that in cycles of which only a part was seen.
    idle_s: float = 0
    partial_s: float = 0
    # A sentence for each file that could not be read in full.
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Trial:
    gain: float
    # In frames of the signals.
    period: float
    ring: Ring


def cycles_in(signals: Sequence[Signal]) -> Cycles:
    working = [own for own in signals if (~own.is_still).sum() >= _MIN_FRAMES]
    trial = (
        _best_trial(np.concatenate([own.values[~own.is_still] for own in working]), working[0].rate)
        if working
        else None
    )
    if not trial:
        return Cycles()
    count = min(_MAX_STATES, round(trial.period))
    views = [_View(own, trial.period, count) for own in working]
    ring = Ring(trial.ring.looks[np.arange(count) * len(trial.ring.looks) // count])
    for _ in range(_ROUNDS):
        paths = [ring.follow(own.vectors) for own in views]
        everything = np.concatenate([own.vectors for own in views]), np.concatenate(paths)
        ring = Ring(mean_looks(*everything, count, _BLUR * count))
    first = _first_state(ring, views, paths)
    ring = Ring(np.roll(ring.looks, -first, axis=0))
    found = [
        own.cycles(ring, np.where(path == OFF, OFF, (path - first) % count))
        for own, path in zip(views, paths, strict=True)
    ]
    steps, partial_s = [step for own, _ in found for step in own], sum(seconds for _, seconds in found)
    if len(steps) < 2:
        return Cycles()
    seconds = np.array([step.end_s - step.start_s for step in steps])
    oddness = np.abs(np.log(seconds / np.median(seconds))) - [step.confidence or 0 for step in steps]
    idle_s = sum(len(own.values) / own.rate for own in signals) - seconds.sum() - partial_s
    return Cycles(steps, steps[oddness.argmin()], max(0, float(idle_s)), partial_s)


class _View:
    """A signal without its still frames, at one frame for each state of a usual cycle."""

    def __init__(self, signal: Signal, period: float, count: int) -> None:
        self._signal, frames = signal, np.flatnonzero(~signal.is_still)
        values, firsts = pooled(signal.values[frames], period / count)
        self.vectors = centred(values, _WINDOW * count)
        self._starts, self._ends = frames[firsts], frames[np.append(firsts[1:], len(frames)) - 1] + 1
        self.is_after_pause = np.diff(self._ends - np.append(firsts[1:], len(frames)), prepend=self._starts[0]) > 0

    def cycles(self, ring: Ring, states: Array) -> tuple[list[Step], float]:
        """The whole ones, and the seconds of the others."""
        count, rate, fits = len(ring.looks), self._signal.rate, ring.fit_of(self.vectors, states)
        steps, partial_s = [], 0.0
        for lap in laps_of(states, count):
            own = states[lap]
            is_cut = (lap[0] == 0 and own[0] > _NEAR * count + 1) or (
                lap[-1] == len(states) - 1 and own[-1] < (1 - _NEAR) * count - 2
            )
            passed = np.diff(own)[np.diff(lap) == 1].sum() + 1
            start, end = self._span(lap)
            if is_cut or passed < _WHOLE * count:
                partial_s += (self._ends[lap] - self._starts[lap]).sum() / rate
            else:
                confidence = round(float(fits[lap].mean().clip(0, 1)), 3)
                steps.append(Step(self._signal.name, start / rate, end / rate, CYCLE, confidence=confidence))
        return steps, float(partial_s)

    def _span(self, lap: Array) -> tuple[int, int]:
        """A pause close to either end lies between two cycles."""
        frames = np.arange(self._starts[lap[0]], self._ends[lap[-1]])
        is_on = np.isin(np.searchsorted(self._starts, frames, "right") - 1, lap)
        frames = frames[is_on & ~self._signal.is_still[frames]]
        breaks, near = np.flatnonzero(np.diff(frames) > 1) + 1, 0.15 * len(frames)
        first, last = breaks[breaks < near].max(initial=0), breaks[breaks > len(frames) - near].min(initial=len(frames))
        return int(frames[first]), int(frames[last - 1]) + 1


def _first_state(ring: Ring, views: Sequence[_View], paths: Sequence[Array]) -> int:
    """A cycle begins where the work is most often taken up again, and where its look changes most, as a unit leaves."""
    count = len(ring.looks)
    reach = max(1, count // 10)
    before, after = (
        unit(np.sum([np.roll(ring.looks, by, axis=0) for by in own], axis=0))
        for own in (range(1, reach + 1), range(1 - reach, 1))
    )
    votes = np.zeros(count)
    for view, path in zip(views, paths, strict=True):
        is_resumed = view.is_after_pause | (np.roll(path, 1) == OFF)
        np.add.at(votes, path[is_resumed & (path != OFF)], 1)
        # Recordings are often, but not always, cut between two cycles.
        np.add.at(votes, np.append(path[path != OFF][:1], path[path != OFF][-1:]), 0.5)
    votes = ndimage.gaussian_filter1d(votes, _BLUR * count, mode="wrap") * 2.5 * _BLUR * count
    return int((0.5 * votes - (before * after).sum(axis=1)).argmax())


def _best_trial(values: Array, rate: float) -> _Trial | None:
    shortest, longest = max(_MIN_FRAMES, _SHORTEST_S * rate), len(values) / _MIN_CYCLES
    periods = np.exp(np.arange(np.log(shortest), np.log(longest), np.log(_RATIO)))
    trials = [_tried(values, period) for period in periods]
    least = max(_MIN_GAIN, _NEARLY_BEST * max((own.gain for own in trials), default=0))
    # Two cycles in a row repeat as well as one does.
    good = sorted((own for own in trials if own.gain >= least), key=lambda own: own.period)
    return max((own for own in good if own.period < 1.4 * good[0].period), key=lambda own: own.gain, default=None)


def _tried(values: Array, period: float) -> _Trial:
    count, length = min(_TRIAL_STATES, round(period)), round(_CYCLES_A_STRETCH * period)
    if len(values) > _STRETCHES * length:
        stretches = [values[at : at + length] for at in spread(len(values) - length, _STRETCHES)]
    else:
        stretches = [values]
    vectors = np.concatenate([centred(pooled(own, period / count)[0], count) for own in stretches])
    fit, ring, states = _fitted(vectors, count)
    lengths = [len(lap) for lap in laps_of(states, count)[1:-1] if np.ptp(states[lap]) >= _WHOLE * count]
    if not lengths:
        return _Trial(0, period, ring)
    random, parts = np.random.default_rng(0), np.array_split(vectors, len(vectors) // max(2, count // _PARTS))
    shuffled = np.concatenate([parts[at] for at in random.permutation(len(parts))])
    signs = random.choice(np.array([-1, 1], np.float32), (len(vectors) // count + 1, vectors.shape[1]))
    by_chance = np.mean(
        [_fitted(own, count)[0] for own in (shuffled, vectors * signs.repeat(count, 0)[: len(vectors)])]
    )
    return _Trial(float(fit**2 * (fit - by_chance)), float(np.median(lengths)) * period / count, ring)


def _fitted(vectors: Array, count: int) -> tuple[float, Ring, Array]:
    """Start from the stretch that the rest is most like. Return the mean fit, the ring and the frames' states."""

    def followed(looks: Array) -> tuple[float, Ring, Array]:
        states = (ring := Ring(looks)).follow(vectors)
        return float(ring.fit_of(vectors, states).mean()), ring, states

    seeds = (vectors[at : at + count] for at in spread(len(vectors) - count, _SEEDS))
    found = max((followed(mean_looks(own, np.arange(count), count, 1)) for own in seeds), key=lambda own: own[0])
    for _ in range(_ROUNDS):
        found = followed(mean_looks(vectors, found[2], count, 1))
    return found
