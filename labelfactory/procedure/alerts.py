"""What is said while work is followed live: each step once it has been seen, and each fault once it is sure."""

from collections import deque
from dataclasses import dataclass
from typing import Literal

import numpy as np

from labelfactory.core.arrays import Array

Fault = Literal["skipped", "repeated", "misplaced"]
# A step is seen once it has been this likely for so many ticks, in which no other fitted the picture this much better.
_SURE, _TICKS, _BEHIND = 0.8, 3, 0.02
# A fault is sure once the work is this likely to have come to its step out of turn, for so many ticks.
_OUT_OF_TURN, _FAULT_TICKS = 0.5, 2


@dataclass(frozen=True)
class Belief:
    """For each step, at one tick."""

    probabilities: Array
    # That it is under way, and did not follow the step before it.
    out_of_turn: Array
    # How well its best part fits the picture. The order has no say in it.
    fits: Array


class Announcer:
    """Steps are given by their positions."""

    def __init__(self, steps: int) -> None:
        self._count, self._lately = steps, deque[Belief](maxlen=max(_TICKS, _FAULT_TICKS))
        # The step that was seen last, and all that were in this cycle.
        self.current: int | None = None
        self._done, self._saw_start = set[int](), True
        # What the current step would be a fault of, until that has been said.
        self._suspected: list[tuple[Fault, int]] = []

    def lose_sight(self) -> None:
        """Steps may be done while the bench is out of view, so the next that is seen is no fault."""
        self.current, self._done, self._saw_start = None, set(), False
        self._lately.clear()

    def step(self, belief: Belief) -> list[tuple[Fault, int]]:
        """Return the faults that have just become sure."""
        self._lately.append(belief)
        step, lately = int(belief.probabilities.argmax()), list(self._lately)
        if len(lately) < _TICKS:
            return []
        is_out_of_turn = min(own.out_of_turn[step] for own in lately[-_FAULT_TICKS:]) >= _OUT_OF_TURN
        fits = np.mean([own.fits for own in lately[-_TICKS:]], axis=0)
        is_sure = min(own.probabilities[step] for own in lately[-_TICKS:]) >= _SURE
        if step != self.current and is_sure and fits.max() - fits[step] <= _BEHIND:
            self._move_to(step)
        if step != self.current or not is_out_of_turn:
            return []
        faults, self._suspected = self._suspected, []
        return faults

    def _move_to(self, step: int) -> None:
        last = -1 if self.current is None else self.current
        ahead = [at % self._count for at in range(last + 1, step + self._count * (step <= last))]
        is_new_cycle = step <= last and len(ahead) <= self._count // 3
        if step <= last and not is_new_cycle:
            self._suspected = [("repeated" if step in self._done else "misplaced", step)]
        elif self.current is None and (len(ahead) > 1 or not self._saw_start):
            # Watching began within a cycle.
            self._suspected = []
        elif ahead:
            self._suspected = [("skipped", at) for at in ahead if at not in self._done or (is_new_cycle and at < step)]
        else:
            # If it came out of turn, the step that seemed to be under way was its own beginning.
            self._suspected = [("skipped", last)] * (last >= 0)
        if is_new_cycle:
            self._done = set()
        self._done.add(step)
        self.current = step
