"""What a time study finds, including its error against true times. It is also summary.json."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, Field

from labelfactory.core.stored import KeepsKeys, stored_as
from labelfactory.report.pages import render
from labelfactory.study.causes import Variance
from labelfactory.study.cycles import Cycle
from labelfactory.study.standards import Standard
from labelfactory.study.statistics import GroupStatistics, PrecisionTarget, TimeStatistics


class ErrorStatistics(BaseModel):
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
    cycle: ErrorStatistics | None
    steps: dict[str, ErrorStatistics]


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
    errors = {label: ErrorStatistics.of(own) for label, own in steps.items()}
    return TimingError(true_cycles=len(truth), cycle=ErrorStatistics.of(pairs) if pairs else None, steps=errors)


def _holds_middle(cycle: Cycle, other: Cycle) -> bool:
    return 0 <= other.start_s + other.seconds / 2 - cycle.start_s <= cycle.seconds


class FlaggedCycle(BaseModel):
    recording: str
    start_s: float
    seconds: float
    subject: str
    product: str
    note: str
    missing: list[str]
    extra: list[str]
    reordered: list[str]


class StudySummary(KeepsKeys):
    format: Literal[1, 2] = 2
    kind: Literal["time study"] = "time study"
    cycles: int
    median_cycle_s: float
    order: list[str]
    overall: GroupStatistics
    by_subject: list[GroupStatistics]
    by_product: list[GroupStatistics]
    by_subject_and_product: list[GroupStatistics]
    # The share of the cycles' time that no step covers.
    idle_share: float
    between_cycles: TimeStatistics | None
    target: PrecisionTarget = stored_as("aim")
    rating: float | None
    allowance: float | None
    unusual: list[FlaggedCycle]
    irregular: list[FlaggedCycle]
    left_out: list[FlaggedCycle]
    timing_error: TimingError | None
    # Format 1 has none of these. There is a standard for each product that has a complete cycle.
    standards: list[Standard] = Field(default_factory=list)
    variance: Variance | None = None
    takt_s: float | None = None

    def _repr_html_(self) -> str:
        return render("study_summary.html", study=self).decode()
