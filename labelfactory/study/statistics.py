"""The figures of a time study."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel
from scipy import stats

from labelfactory.study.cycles import Cycle

NOT_GIVEN = "(not given)"
# A cycle is unusual this many robust deviations from the median of its subject and product, given enough of those.
_UNUSUAL, _MIN_CYCLES = 3.5, 5
# Where nearly all cycles are equal, a deviation is still this share of the median.
_MIN_DEVIATION = 0.02


class PrecisionTarget(BaseModel):
    """The mean is to be within `precision` of the truth, with this confidence. Both are shares."""

    confidence: float = 0.95
    precision: float = 0.05


class TimeStatistics(BaseModel):
    count: int
    median_s: float
    q1_s: float
    q3_s: float
    iqr_s: float
    mean_s: float
    min_s: float
    max_s: float
    # How many would meet the target. One time says nothing of that.
    needed: int | None

    @classmethod
    def of(cls, seconds: Sequence[float], target: PrecisionTarget) -> Self:
        low, q1, median, q3, high = np.percentile(seconds, [0, 25, 50, 75, 100]).round(3).tolist()
        return cls(
            count=len(seconds),
            median_s=median,
            q1_s=q1,
            q3_s=q3,
            iqr_s=round(q3 - q1, 3),
            mean_s=round(float(np.mean(seconds)), 3),
            min_s=low,
            max_s=high,
            needed=cycles_needed(seconds, target),
        )


def cycles_needed(seconds: Sequence[float], target: PrecisionTarget) -> int | None:
    if len(seconds) < 2 or not np.mean(seconds):
        return None
    t = stats.t.ppf((1 + target.confidence) / 2, len(seconds) - 1)
    return max(2, math.ceil((t * np.std(seconds, ddof=1) / (target.precision * np.mean(seconds))) ** 2))


class GroupStatistics(BaseModel):
    """An empty subject or product stands for all of them."""

    subject: str = ""
    product: str = ""
    cycle: TimeStatistics
    # Within a cycle, between its steps.
    idle: TimeStatistics
    steps: dict[str, TimeStatistics]
    # The step that takes most of a usual cycle.
    bottleneck: str
    standard_time_s: float | None = None

    @classmethod
    def of(
        cls,
        cycles: Sequence[Cycle],
        labels: Sequence[str],
        target: PrecisionTarget,
        subject: str = "",
        product: str = "",
    ) -> Self:
        seconds = {
            label: [cycle.step_seconds.get(label, 0) for cycle in cycles if label not in cycle.unmeasured]
            for label in labels
        }
        return cls(
            subject=subject,
            product=product,
            cycle=TimeStatistics.of([cycle.seconds for cycle in cycles], target),
            idle=TimeStatistics.of([cycle.idle_s for cycle in cycles], target),
            steps={
                label: TimeStatistics.of([*filter(None, own)], target) for label, own in seconds.items() if any(own)
            },
            bottleneck=max(labels, key=lambda label: np.median(seconds[label] or 0)),
        )


def grouped(cycles: Sequence[Cycle], *columns: str) -> dict[tuple[str, ...], list[Cycle]]:
    groups = defaultdict(list)
    for cycle in cycles:
        groups[tuple(getattr(cycle, column) or NOT_GIVEN for column in columns)].append(cycle)
    return dict(sorted(groups.items()))


def unusual_cycles(cycles: Sequence[Cycle]) -> dict[tuple[str, float], str]:
    """By recording and start: a sentence that says how each is unusual."""
    found = {}
    for own in grouped(cycles, "subject", "product").values():
        seconds = np.array([sum(cycle.regular_seconds.values()) + cycle.idle_s for cycle in own])
        median = np.median(seconds)
        deviation = max(stats.median_abs_deviation(seconds, scale="normal"), _MIN_DEVIATION * median)
        parts = [{**cycle.regular_seconds, "idle time": cycle.idle_s} for cycle in own]
        usual = {name: np.median([part.get(name, 0) for part in parts]) for name in sorted(set().union(*parts))}
        for at in np.flatnonzero(abs(seconds - median) > _UNUSUAL * deviation) if len(own) >= _MIN_CYCLES else ():
            excess = {name: parts[at].get(name, 0) - value for name, value in usual.items()}
            cause = (max if seconds[at] > median else min)(excess, key=excess.__getitem__)
            found[own[at].recording, own[at].start_s] = (
                f"{seconds[at] - median:+.1f} s from the median of its kind, with {excess[cause]:+.1f} s in {cause}."
            )
    return found
