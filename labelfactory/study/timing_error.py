"""How far a table's times are from the true ones."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel

from labelfactory.study.cycles import Cycle


class Error(BaseModel):
    count: int
    # Above 0 where the table's times are too long.
    bias_s: float
    mean_absolute_s: float
    mean_absolute_share: float

    @classmethod
    def of(cls, pairs: Sequence[tuple[float, float]]) -> Self:
        true, found = np.transpose(pairs)
        means = (own.mean().round(4) for own in (found - true, abs(found - true), abs(found - true) / true))
        return cls(count=len(pairs), bias_s=next(means), mean_absolute_s=next(means), mean_absolute_share=next(means))


class TimingError(BaseModel):
    true_cycles: int
    # Of the true cycles that were found. A step that was not found in one counts as 0 s.
    cycle: Error | None
    steps: dict[str, Error]


def timing_error(truth: Sequence[Cycle], found: Sequence[Cycle]) -> TimingError:
    """Two cycles are the same if each holds the other's middle."""
    by_recording, pairs, steps = defaultdict(list), [], defaultdict(list)
    for cycle in found:
        by_recording[cycle.recording].append(cycle)
    for true in truth:
        own = by_recording[true.recording]
        at = bisect(own, true.start_s + true.seconds / 2, key=lambda cycle: cycle.start_s) - 1
        if at >= 0 and _holds_middle(own[at], true) and _holds_middle(true, own[at]):
            pairs.append((true.seconds, own[at].seconds))
            for label, seconds in true.step_seconds.items():
                steps[label].append((seconds, own[at].step_seconds.get(label, 0)))
    errors = {label: Error.of(own) for label, own in steps.items()}
    return TimingError(true_cycles=len(truth), cycle=Error.of(pairs) if pairs else None, steps=errors)


def _holds_middle(cycle: Cycle, other: Cycle) -> bool:
    return 0 <= other.start_s + other.seconds / 2 - cycle.start_s <= cycle.seconds
