"""Finding the cycles in signals, with no labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
from scipy import ndimage

from labelfactory.core.arrays import Array, unit
from labelfactory.core.steps import CYCLE, Step
from labelfactory.station.looks import (
    learnt_fits,
    likeness_of,
    nearby_fits,
    pooled,
    running_mean,
    steadied,
    with_other_work,
)
from labelfactory.station.period import MIN_FRAMES, WHOLE, Trial, best_trial
from labelfactory.station.ring import OFF, Ring, laps_of, states_of
from labelfactory.station.signals import Signal

# Frames are pooled to so many a cycle, and a state lasts so many of those. A ring has at least so many states.
_CYCLE_FRAMES, _STATE_FRAMES, _MIN_STATES = 150, 3, 12
# The last rounds also learn from the cycles nearby.
_ROUNDS, _NEARBY_ROUNDS = 4, 3
# In cycles: how exactly a pause shows the start, and how near to the ring's end a recording's must come to cut nothing.
_BLUR, _NEAR = 0.02, 0.06
# So many cycles between two pauses may have a start of their own, if they begin this share of a cycle from the usual.
_OWN_START_CYCLES, _OWN_START_SHARE = 3, 0.25
# A hand goes and stops twice in a pick and place. Where it goes tells the two apart, and so counts this many times.
_PLACES = 3
# The moments of a cycle look at least this much like those of the others. A motion that recurs within one does not.
_MIN_LIKENESS = 0.175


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


def cycles_in(signals: Sequence[Signal]) -> Cycles:
    working = [_with_clear_places(own) for own in signals if (~own.is_still).sum() >= MIN_FRAMES]
    values = [own.values[~own.is_still] for own in working]
    if not working or not (trial := best_trial(np.concatenate(values), working[0].rate)):
        return Cycles()
    pool = max(1, trial.period / _CYCLE_FRAMES)
    views, period = [_View(own, pool) for own in working], trial.period / pool
    ring = Ring.even(round(min(period, max(_MIN_STATES, period / _STATE_FRAMES))), period, working[0].rate / pool)
    looks, likeness = _aligned(views, ring, trial)
    if likeness < _MIN_LIKENESS:
        return Cycles()
    first = _first_state(looks, views)
    found = [own.cycles(ring.count, first) for own in views]
    steps, partial_s = [step for own, _ in found for step in own], sum(seconds for _, seconds in found)
    if len(steps) < 2:
        return Cycles()
    seconds = np.array([step.end_s - step.start_s for step in steps])
    oddness = np.abs(np.log(seconds / np.median(seconds))) - [step.confidence or 0 for step in steps]
    idle_s = sum(len(own.values) / own.rate for own in signals) - seconds.sum() - partial_s
    return Cycles(steps, steps[oddness.argmin()], max(0, float(idle_s)), partial_s)


def _with_clear_places(signal: Signal) -> Signal:
    if not signal.place_channels:
        return signal
    values = signal.values.copy()
    values[:, -signal.place_channels :] *= _PLACES
    return replace(signal, values=values)


def _aligned(views: Sequence["_View"], ring: Ring, trial: Trial) -> tuple[Array, float]:
    """Give each view its states and fits. Return the states' looks, and how alike the cycles are."""
    cuts = np.cumsum([len(own.values) for own in views])[:-1]

    def followed(fits: Array) -> Array:
        return np.concatenate([ring.follow(own) for own in np.split(fits, cuts)])

    vectors = np.concatenate([unit(own.values - running_mean(own.values, ring.period)) for own in views])
    fits = with_other_work(vectors @ trial.looks[np.arange(ring.count) * len(trial.looks) // ring.count].T, None)
    probabilities = followed(fits)
    for left in reversed(range(_ROUNDS)):
        is_work, shares = np.split(probabilities[:, OFF] < 0.5, cuts), probabilities[:, :OFF]
        vectors = steadied([own.values for own in views], is_work, ring.period, ring.rate)
        fits = learnt_fits(vectors, shares, ring.period)
        if left < _NEARBY_ROUNDS:
            fits = (fits + nearby_fits(vectors, shares, ring.period)) / 2
        probabilities = followed(fits := with_other_work(fits, probabilities))
    for view, own, theirs in zip(views, np.split(probabilities, cuts), np.split(fits, cuts), strict=True):
        view.states, view.fits = states_of(own), np.einsum("ij,ij->i", own, theirs)
    shares = probabilities[:, :OFF]
    return unit(shares.T @ vectors), likeness_of(vectors, shares, ring.period)


class _View:
    """A signal without its still frames."""

    states: Array
    fits: Array

    def __init__(self, signal: Signal, pool: float) -> None:
        self._signal, frames = signal, np.flatnonzero(~signal.is_still)
        self.values, firsts = pooled(signal.values[frames], pool)
        self._starts, self._ends = frames[firsts], frames[np.append(firsts[1:], len(frames)) - 1] + 1
        self.is_after_pause = np.diff(self._ends - np.append(firsts[1:], len(frames)), prepend=self._starts[0]) > 0
        self.is_after_pause[0] = self._starts[0] > 0

    def _laps(self, count: int, first: int) -> tuple[Array, list[Array]]:
        """The states from the cycle's start, and the frames of each turn.

        Landmarks show no bench, so once the bins have been moved, fetching may look as putting away did. A stretch of
        work between two pauses then starts its cycles where it was taken up.
        """
        states, edges = np.where(self.states == OFF, OFF, (self.states - first) % count), [0, len(self.states)]
        pauses = np.flatnonzero(self.is_after_pause & bool(self._signal.place_channels))
        for start, end in pairwise([*pauses, len(states)]):
            own = states[start:end]
            if len(laps_of(own, count)) > _OWN_START_CYCLES:
                edges += [start, end]
                if abs((entry := own[own != OFF][0]) / count - 0.5) < 0.5 - _OWN_START_SHARE:
                    own[own != OFF] = (own[own != OFF] - entry) % count
        return states, [
            start + lap for start, end in pairwise(np.unique(edges)) for lap in laps_of(states[start:end], count)
        ]

    def cycles(self, count: int, first: int) -> tuple[list[Step], float]:
        """The whole ones, and the seconds of the others."""
        (states, laps), rate, fits = self._laps(count, first), self._signal.rate, self.fits
        steps, partial_s = [], 0.0
        for lap in laps:
            own = states[lap]
            is_cut = (lap[0] == 0 and own[0] > _NEAR * count + 1) or (
                lap[-1] == len(states) - 1 and own[-1] < (1 - _NEAR) * count - 2
            )
            passed = np.diff(own)[np.diff(lap) == 1].sum() + 1
            start, end = self._span(lap)
            if is_cut or passed < WHOLE * count:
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


def _first_state(looks: Array, views: Sequence[_View]) -> int:
    """A cycle begins where the work is most often taken up again, and where its look changes most, as a unit leaves."""
    count = len(looks)
    reach = max(1, count // 10)
    before, after = (
        unit(np.sum([np.roll(looks, by, axis=0) for by in own], axis=0))
        for own in (range(1, reach + 1), range(1 - reach, 1))
    )
    votes = np.zeros(count)
    for view in views:
        path = view.states
        is_resumed = view.is_after_pause | (np.roll(path, 1) == OFF)
        np.add.at(votes, path[is_resumed & (path != OFF)], 1)
        # Recordings are often, but not always, cut between two cycles.
        np.add.at(votes, np.append(path[path != OFF][:1], (path[path != OFF][-1:] + 1) % count), 0.5)
    votes = ndimage.gaussian_filter1d(votes, _BLUR * count, mode="wrap") * 2.5 * _BLUR * count
    return int((0.5 * votes - (before * after).sum(axis=1)).argmax())
