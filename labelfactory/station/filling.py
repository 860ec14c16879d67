"""The steps of every cycle, from one that a person has marked and from their corrections."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from labelfactory.core.arrays import Array, unit
from labelfactory.core.errors import InputError
from labelfactory.core.steps import BACKGROUND, NOT_SURE, Step
from labelfactory.segmentation.decoding import segments_of
from labelfactory.station.looks import learnt_fits, pooled, steadied, with_other_work
from labelfactory.station.ring import OFF, Ring, laps_of, states_of
from labelfactory.station.signals import Signal

# Frames are pooled while a cycle keeps this many, and its shorter steps this many.
_CYCLE_FRAMES, _STEP_FRAMES = 200, 8
# A step has so many states for the root of its frames, and a cycle at least so many.
_STATES_PER_ROOT, _MIN_STATES = 1.7, 24
# After the marked cycle alone, so many rounds learn warily from all, and so many more in full.
_WARY_ROUNDS, _FULL_ROUNDS = 2, 2
# A step is not there if it got under this share of its usual length.
_PASSING = 0.15
# The first alignment trusts the marked cycle only so far. A vague start is mended later, and a wrong one is not.
_AT_FIRST = 0.7
# And it takes the mean of a cycle as short as this. That of a slow one would reach into another person's frames.
_QUICKEST = 0.65
_FORBIDDEN = -100


def fill_in(signals: Sequence[Signal], cycle: Sequence[Step], marked: Sequence[Step]) -> list[Step]:
    """Return the steps of all the signals' time. `cycle` is one cycle's rows, and `marked` all that a person gave.

    Where time is marked, the steps that are returned agree with it to within a frame.
    """
    cycle = [step for step in cycle if step.label.casefold() != BACKGROUND]
    home = next((own for own in signals if cycle and own.name == cycle[0].video), None)
    if home is None:
        raise InputError("Mark the steps of one whole cycle first, in a video that can be read.")
    frames = np.array([(step.end_s - step.start_s) * home.rate for step in cycle])
    pool = int(max(1, min(frames.sum() // _CYCLE_FRAMES, np.percentile(frames, 10) // _STEP_FRAMES)))
    # A step may be a wait, as for a machine.
    waits = (home.is_still[round(step.start_s * home.rate) : round(step.end_s * home.rate)].sum() for step in cycle)
    labels, longest_wait = [step.label for step in cycle], 2 * max(waits)
    names = list(dict.fromkeys([*labels, *(step.label for step in marked)]))
    views = [_View(own, names, [s for s in marked if s.video == own.name], pool, longest_wait) for own in signals]
    views = [own for own in views if len(own.values)]
    steps = [own.steps_in(cycle if own.signal is home else []) for own in views]
    if not any((own != OFF).any() for own in steps):
        raise InputError("The marked cycle is shorter than a frame, or lies past the end of its video.")
    model = _Model(views, labels, names, np.maximum(frames / pool, 1), np.concatenate(steps))
    for stage in ("marked", *["wary"] * _WARY_ROUNDS, *["full"] * _FULL_ROUNDS):
        model.align(stage)
    return [step for view, own in zip(views, model.parts, strict=True) for step in view.rows(model, own)]


class _Model:
    """A ring of the marked cycle's steps, and all the views' frames on it, end to end."""

    # (frames, states + 1)
    probabilities: Array
    # How well each frame fits where it is.
    fits: Array
    # Each frame's position in the cycle's steps. Other work that was marked somewhere is numbered on from those.
    steps: Array

    def __init__(
        self, views: Sequence["_View"], labels: list[str], names: list[str], frames: Array, steps: Array
    ) -> None:
        sizes = np.sqrt(frames) * max(_STATES_PER_ROOT, _MIN_STATES / np.sqrt(frames).sum())
        self.ring = Ring(np.rint(np.minimum(sizes, frames)).clip(1).astype(int), frames, views[0].rate)
        self._views, self._marked_frames, ends = views, frames, np.cumsum([len(own.values) for own in views])
        self.parts = [slice(end - len(own.values), end) for own, end in zip(views, ends, strict=True)]
        self.labels, self._cycle_steps = [*labels, *names[len(set(labels)) :]], len(labels)
        self._names = np.concatenate([own.names for own in views])
        self._name_of = np.array([names.index(label) for label in self.labels])
        self._forbidden = self._forbidden_states()
        self.probabilities = np.zeros((len(steps), self.ring.count + 1), np.float32)
        for step, start, end in (own for own in segments_of(steps) if own[0] != OFF):
            within = (np.arange(end - start) + 0.5) / (end - start) * self.ring.sizes[step]
            self.probabilities[np.arange(start, end), self.ring.firsts[step] + within.astype(int)] = 1
        self.probabilities[self._names > self._name_of[: len(labels)].max(), OFF] = 1

    def _forbidden_states(self) -> Array:
        """A marked frame is in its own step. That is over where a person ended it, unless the next has its name."""
        of_steps, names = self._name_of[: self._cycle_steps], self._names
        of_states = np.append(of_steps[self.ring.owners[:-1]], len(self.labels))
        forbidden = (names[:, None] != OFF) & (
            np.where(names > of_steps.max(), len(self.labels), names)[:, None] != of_states
        )
        single = np.setdiff1d(of_steps, of_steps[of_steps == np.roll(of_steps, 1)])
        for part in self.parts:
            own = np.pad(names[part], 1, constant_values=OFF)
            for beside in (own[:-2], own[2:]):
                frames = np.flatnonzero((own[1:-1] == OFF) & np.isin(beside, single))
                forbidden[part.start + frames] |= beside[frames, None] == of_states
        return np.asarray(forbidden)

    def align(self, stage: str) -> None:
        ring, shares, is_work = self.ring, self.probabilities[:, :OFF], self.probabilities[:, OFF] < 0.5
        period = ring.period * (_QUICKEST if stage == "marked" else 1)
        vectors = steadied([own.values for own in self._views], [is_work[own] for own in self.parts], period, ring.rate)
        is_marked = self._names != OFF
        known = unit(shares[is_marked].T @ vectors[is_marked])
        if stage == "marked":
            vectors *= _AT_FIRST
            fits = vectors @ known.T
        else:
            fits = learnt_fits(vectors, shares, ring.period, known, wary=stage == "wary")
        fits = with_other_work(fits, self.probabilities if stage == "full" else None)
        others = [unit(vectors[self._names == name].sum(axis=0)) for name in self._name_of[self._cycle_steps :]]
        by_other = np.column_stack([fits[:, OFF], *(vectors @ own for own in others)])
        fits[:, OFF] = by_other.max(axis=1)
        allowed = fits + np.float32(_FORBIDDEN) * self._forbidden
        self.probabilities = np.concatenate([ring.follow(allowed[own]) for own in self.parts])
        self.fits = np.einsum("ij,ij->i", fits, self.probabilities)
        by_step = np.add.reduceat(self.probabilities, [*ring.firsts, ring.count], axis=1)
        self.sureness, self.steps = (
            by_step.max(axis=1),
            np.append(range(self._cycle_steps), OFF)[by_step.argmax(axis=1)],
        )
        runs = np.array(segments_of(self.steps))
        for _, start, end in runs[runs[:, 0] == OFF]:
            if other := by_other[start:end].sum(axis=0).argmax():
                self.steps[start:end] = self._cycle_steps + other - 1
        for step in range(self._cycle_steps, len(self.labels)):
            self.steps[self._names == self._name_of[step]] = step
        if self._cycle_steps > 1:
            lengths = [np.diff(runs[runs[:, 0] == at, 1:]).ravel() for at in range(self._cycle_steps)]
            usual = [np.median([marked, *own]) for marked, own in zip(self._marked_frames, lengths, strict=True)]
            self.ring = replace(ring, frames=np.maximum(usual, 0.7 * ring.sizes))


class _View:
    """A signal without its pauses, and what is known of each of its frames."""

    def __init__(self, signal: Signal, names: list[str], marked: Sequence[Step], pool: int, longest_wait: int) -> None:
        self.signal, self._pool, self.rate = signal, pool, signal.rate / pool
        values, self._firsts = pooled(signal.values, pool)
        is_pause = ndimage.binary_opening(signal.is_still, np.ones(longest_wait + 1))[self._firsts]
        named, is_idle = np.full(len(values), OFF), np.ones(len(values), bool)
        for step in marked:
            named[self._within(step)], is_idle[self._within(step)] = (
                names.index(step.label),
                step.label.casefold() == BACKGROUND,
            )
        self._shown = np.flatnonzero(~(is_pause & is_idle))
        # Each frame's marked label, by its position in `names`, or `OFF`.
        self.values, self.names = values[self._shown], named[self._shown]

    def _within(self, step: Step) -> slice:
        return slice(*(round(time * self.rate) for time in (step.start_s, step.end_s)))

    def steps_in(self, cycle: Sequence[Step]) -> Array:
        steps = np.full(len(self._firsts), OFF)
        for at, step in enumerate(cycle):
            steps[self._within(step)] = at
        return steps[self._shown]

    def rows(self, model: _Model, part: slice) -> list[Step]:
        ring, steps, count = model.ring, model.steps[part].copy(), len(model.labels)
        if len(ring.sizes) == 1:
            # Only the turn of the ring parts two rows.
            for lap in laps_of(states_of(model.probabilities[part]), ring.count)[1::2]:
                steps[lap] += count * (steps[lap] == 0)
        everything, fits, rows = np.full(len(self._firsts), OFF), np.zeros(len(self._firsts)), list[Step]()
        everything[self._shown], fits[self._shown] = steps, model.fits[part].clip(0, 1) ** 0.5 * model.sureness[part]
        times, last = np.append(self._firsts, len(self.signal.values)) / self.signal.rate, OFF
        for number, start, end in segments_of(everything):
            if number == OFF or (label := model.labels[at := number % count]).casefold() == BACKGROUND:
                continue
            share = (end - start) / ring.frames[at] if at < len(ring.frames) else 1
            follows = bool(rows) and rows[-1].end_s == times[start]
            if share < _PASSING or (follows and number == last):
                if follows:
                    rows[-1] = replace(rows[-1], end_s=float(times[end]))
                continue
            confidence = round(float(fits[start:end].mean() * min(share, 1 / share) ** 0.25), 3)
            doubt, last = NOT_SURE * bool((start == 0 or end == len(everything)) and share < 0.7), number
            rows.append(
                Step(
                    self.signal.name, float(times[start]), float(times[end]), label, confidence=confidence, doubt=doubt
                )
            )
        return rows
