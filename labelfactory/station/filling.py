"""The steps of every cycle, from one that a person has marked and from their corrections."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from labelfactory.core.arrays import Array, unit
from labelfactory.core.errors import InputError
from labelfactory.core.steps import BACKGROUND, NOT_SURE, Step
from labelfactory.segmentation.decoding import segments_of
from labelfactory.station.ring import OFF, Ring, centred, laps_of, mean_looks, pooled
from labelfactory.station.signals import Signal

# Frames are pooled while a cycle keeps this many, and its shorter steps this many.
_CYCLE_FRAMES, _STEP_FRAMES = 200, 8
_ROUNDS, _BLUR = 3, 1.0
# The share of each state's look that comes from marked frames. The rest is from the cycles as last aligned.
_OF_MARKED = 0.5
# A step is not there if it got under this share of its usual length.
_PASSING = 0.15
_UNMARKED, _NO_STEP = -1, -2


def fill_in(signals: Sequence[Signal], cycle: Sequence[Step], marked: Sequence[Step]) -> list[Step]:
    """Return the steps of all the signals' time. `cycle` is one cycle's rows, and `marked` all that a person gave.

    Where time is marked, the steps that are returned agree with it to within a frame.
    """
    cycle = [step for step in cycle if step.label.casefold() != BACKGROUND]
    home = next((own for own in signals if cycle and own.name == cycle[0].video), None)
    if home is None:
        raise InputError("Mark the steps of one whole cycle first, in a video that can be read.")
    labels, frames = [step.label for step in cycle], np.array([(s.end_s - s.start_s) * home.rate for s in cycle])
    pool = max(1, min(frames.sum() // _CYCLE_FRAMES, np.percentile(frames, 10) // _STEP_FRAMES))
    # A step may be a wait, as for a machine.
    waits = (home.is_still[round(step.start_s * home.rate) : round(step.end_s * home.rate)].sum() for step in cycle)
    longest_wait = 2 * max(waits)
    views = [_View(own, labels, [s for s in marked if s.video == own.name], pool, longest_wait) for own in signals]
    views = [own for own in views if len(own.values)]
    if not any((own.steps_in(cycle) != OFF).any() for own in views if own.signal is home):
        raise InputError("The marked cycle is shorter than a frame, or lies past the end of its video.")
    model = _Model(labels, frames / pool)
    for view in views:
        view.vectors = centred(view.values, model.count)
        view.steps = view.steps_in(cycle if view.signal is home else [])
    for _ in range(_ROUNDS):
        model.learn(views)
        for view in views:
            view.align(model)
    return [step for view in views for step in view.rows(model)]


class _Model:
    """A ring with a state for each frame of each step's usual length."""

    def __init__(self, labels: list[str], frames: Array) -> None:
        self.labels = labels
        self._resize(frames)

    def _resize(self, frames: Array) -> None:
        self.sizes = np.maximum(np.rint(frames), 1).astype(int)
        self.count, self.firsts = int(self.sizes.sum()), self.sizes.cumsum() - self.sizes
        # Each state's step. The last is for `OFF`.
        self.owners = np.append(np.repeat(np.arange(len(frames)), self.sizes), OFF)

    def learn(self, views: Sequence["_View"]) -> None:
        runs = [own for view in views for own in segments_of(view.steps)]
        lengths = [[end - start for step, start, end in runs if step == at] for at in range(len(self.labels))]
        earlier = self.sizes, self.firsts
        self._resize(np.array([np.median(own or size) for own, size in zip(lengths, self.sizes, strict=True)]))
        states = np.concatenate([self._states(view, *earlier) for view in views])
        vectors, is_marked = (
            np.concatenate([own.vectors for own in views]),
            np.concatenate([own.is_marked for own in views]),
        )
        looks = [mean_looks(vectors, own, self.count, _BLUR) for own in (np.where(is_marked, states, OFF), states)]
        self.ring = Ring(unit(_OF_MARKED * looks[0] + (1 - _OF_MARKED) * looks[1]), self.firsts.tolist())

    def _states(self, view: "_View", sizes: Array, firsts: Array) -> Array:
        """Each frame's state in the ring as it is sized now."""
        shares = np.zeros(len(view.steps))
        if view.states is None:
            for _, start, end in segments_of(view.steps):
                shares[start:end] = (np.arange(end - start) + 0.5) / (end - start)
        else:
            shares = (view.states - firsts[view.steps] + 0.5) / sizes[view.steps]
        return np.where(view.steps == OFF, OFF, self.firsts[view.steps] + (shares * self.sizes[view.steps]).astype(int))

    @property
    def allowed(self) -> Array:
        """For `Ring.follow`: rows for frames within a marked step, next to one, within other work, and unmarked."""
        alike = np.array([[own == label for own in self.labels] + [False] for label in self.labels])
        return np.vstack(
            [alike[:, self.owners], ~alike[:, self.owners], self.owners == OFF, np.ones(self.count + 1, bool)]
        )


class _View:
    """A signal without its pauses, and what is known of each of its frames."""

    vectors: Array
    # Each frame's position in the cycle's steps, or `OFF`.
    steps: Array
    states: Array | None = None

    def __init__(self, signal: Signal, labels: list[str], marked: Sequence[Step], pool: int, longest_wait: int) -> None:
        self.signal, self._pool = signal, int(pool)
        values, self._firsts = pooled(signal.values, pool)
        is_pause = ndimage.binary_opening(signal.is_still, np.ones(longest_wait + 1))[self._firsts]
        kinds = np.full(len(values), _UNMARKED)
        # A step is over where a person ended it, unless the next has the same name.
        doubled = {label for label, before in zip(labels, np.roll(labels, 1), strict=True) if label == before}
        for step in (step for step in marked if step.label in labels and step.label not in doubled):
            within = self._within(step)
            kinds[max(0, within.start - 1) : within.stop + 1] = len(labels) + labels.index(step.label)
        for step in marked:
            kinds[self._within(step)] = labels.index(step.label) if step.label in labels else _NO_STEP
        is_marked = (kinds >= 0) & (kinds < len(labels))
        self._shown = np.flatnonzero(is_marked | ((kinds != _NO_STEP) & ~is_pause))
        self.values, self.kinds, self.is_marked = values[self._shown], kinds[self._shown], is_marked[self._shown]

    def _within(self, step: Step) -> slice:
        return slice(*(round(time * self.signal.rate / self._pool) for time in (step.start_s, step.end_s)))

    def steps_in(self, cycle: Sequence[Step]) -> Array:
        steps = np.full(len(self._firsts), OFF)
        for at, step in enumerate(cycle):
            steps[self._within(step)] = at
        return steps[self._shown]

    def align(self, model: _Model) -> None:
        self.states = model.ring.follow(self.vectors, self.kinds, model.allowed)
        self.steps, self._fits = model.owners[self.states], model.ring.fit_of(self.vectors, self.states)
        # People change between cycles, so a whole cycle's own mean is a truer zero than that of the frames round it.
        self.vectors = centred(self.values, model.count)
        for lap in laps_of(self.states, model.count):
            if np.ptp(self.states[lap]) > 0.8 * model.count:
                self.vectors[lap] = unit(self.values[lap] - self.values[lap].mean(axis=0))

    def rows(self, model: _Model) -> list[Step]:
        assert self.states is not None
        everything = np.full(len(self._firsts), OFF)
        # With one step to a cycle, only the turn of the ring parts two rows.
        turns = np.cumsum(np.diff(self.states, prepend=0) < 0) % 2
        everything[self._shown] = np.where(self.steps == OFF, OFF, self.steps + len(model.labels) * turns)
        fits, rows = np.zeros(len(everything)), list[Step]()
        fits[self._shown] = self._fits
        times = np.append(self._firsts, len(self.signal.values)) / self.signal.rate
        for number, start, end in segments_of(everything):
            if number == OFF:
                continue
            size = model.sizes[at := number % len(model.labels)]
            if end - start < _PASSING * size:
                if rows and rows[-1].end_s == times[start]:
                    rows[-1] = replace(rows[-1], end_s=float(times[end]))
                continue
            confidence = (
                fits[start:end].mean().clip(0, 1) ** 0.5 * min((end - start) / size, size / (end - start)) ** 0.25
            )
            is_cut = (start == 0 or end == len(everything)) and end - start < 0.7 * size
            span = float(times[start]), float(times[end])
            rows.append(
                Step(
                    self.signal.name,
                    *span,
                    model.labels[at],
                    confidence=round(float(confidence), 3),
                    doubt=NOT_SURE * bool(is_cut),
                )
            )
        return rows
