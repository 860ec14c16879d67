"""What is said while work is followed live: each step once it has been seen, and each fault once it is sure."""

from collections import deque
from dataclasses import dataclass
from typing import Literal

import numpy as np

from labelfactory.core.arrays import Array

Fault = Literal["skipped", "repeated", "misplaced"]
# Each of these must hold for so many ticks.
_TICKS = 2
# The work has come to a step once that is this likely.
_LIKELY = 0.8
# It is announced once it is this likely to be well under way, with no more than this doubt that another came out of
# turn, and no other step fits the picture this much better.
_SURE, _DOUBT, _BEHIND = 0.7, 0.01, 0.02
# A step that was learnt with a misplaced boundary fits some of its neighbour's frames well, so less doubt is let by.
_DOUBT_ONCE_LEARNT = 0.002
# A short step that was this likely for a moment was done.
_GLIMPSED = 0.4
# A fault is sure once the work is this likely to have come to its step out of turn.
_OUT_OF_TURN = 0.5


@dataclass(frozen=True)
class Belief:
    """For each step, at one tick."""

    probabilities: Array
    # That it is under way, and past its beginning.
    well_in: Array
    # That it is under way, and did not follow the step before it.
    out_of_turn: Array
    # How well its best part fits the picture. The order has no say in it.
    fits: Array
    # Whether the steps are known as this person does them.
    is_learnt: bool = False


class Announcer:
    """Steps are given by their positions."""

    def __init__(self, steps: int) -> None:
        self._count, self._lately = steps, deque[Belief](maxlen=_TICKS)
        # The latest step that the picture itself has borne out.
        self.announced: int | None = None
        # The step that the work has come to, and all that it has in this cycle.
        self._current: int | None = None
        self._done, self._saw_start = set[int](), True
        # How likely each step has been, since the work came to the current one.
        self._peaks = np.zeros(steps)
        # What the current step would be a fault of, until that has been said.
        self._suspected: list[tuple[Fault, int]] = []

    def lose_sight(self) -> None:
        """Steps may be done while the bench is out of view, so the next that is seen is no fault."""
        self.announced, self._current, self._done, self._saw_start = None, None, set(), False
        self._lately.clear()

    def step(self, belief: Belief) -> list[tuple[Fault, int]]:
        """Return the faults that have just become sure."""
        self._lately.append(belief)
        self._peaks = np.maximum(self._peaks, belief.probabilities)
        step, lately = int(belief.probabilities.argmax()), self._lately
        if len(lately) < _TICKS:
            return []
        if step != self._current and min(own.probabilities[step] for own in lately) >= _LIKELY:
            self._move_to(step)
        fits = np.mean([own.fits for own in lately], axis=0)
        doubt = max(own.out_of_turn.sum() - own.out_of_turn[step] for own in lately)
        is_sure = doubt <= (_DOUBT_ONCE_LEARNT if belief.is_learnt else _DOUBT)
        if min(own.well_in[step] for own in lately) >= _SURE and is_sure and fits.max() - fits[step] <= _BEHIND:
            self.announced = step
        if step != self._current or min(own.out_of_turn[step] for own in lately) < _OUT_OF_TURN:
            return []
        faults, self._suspected = self._suspected, []
        return faults

    def _move_to(self, step: int) -> None:
        last = -1 if self._current is None else self._current
        ahead = [at % self._count for at in range(last + 1, step + self._count * (step <= last))]
        is_new_cycle = step <= last and len(ahead) <= self._count // 3
        if step <= last and not is_new_cycle:
            self._suspected = [("repeated" if step in self._done else "misplaced", step)]
        elif self._current is None and (len(ahead) > 1 or not self._saw_start):
            # Watching began within a cycle.
            self._suspected = []
        elif ahead:
            self._suspected = [
                ("skipped", at)
                for at in ahead
                if (at not in self._done or (is_new_cycle and at < step))
                and (at == ahead[-1] or self._peaks[at] < _GLIMPSED)
            ]
        else:
            # If it came out of turn, the step that seemed to be under way was its own beginning.
            self._suspected = [("skipped", last)] * (last >= 0)
        if is_new_cycle:
            self._done = set()
        self._done.add(step)
        self._peaks = np.zeros(self._count)
        self._current = step
