"""Standard times: the times that were seen, rated, with occasional work spread over the units and an allowance."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel
from scipy import stats

from labelfactory.core.errors import InputError, suggest
from labelfactory.core.steps import Step, as_typed
from labelfactory.core.table import read_table
from labelfactory.core.times import share_of_percent
from labelfactory.core.wording import Spellings
from labelfactory.study.cycles import Cycle
from labelfactory.study.statistics import PrecisionTarget, cycles_needed

BETWEEN_STEPS = "(between steps)"
MIN_RATING, MAX_RATING = 30, 200


@dataclass(frozen=True)
class Ratings:
    """Paces, as shares of the normal one."""

    usual: float = 1
    # By subject and step. An empty name stands for all.
    given: Mapping[tuple[str, str], float] = field(default_factory=dict)

    def of(self, subject: str, step: str) -> float:
        keys = (subject, step), ("", step), (subject, ""), ("", "")
        return next((self.given[key] for key in keys if key in self.given), self.usual)


def read_ratings(path: Path, steps: Sequence[Step]) -> dict[tuple[str, str], float]:
    """A name that the steps lack is refused, since its rating would silently be lost."""
    names = {"subject": {step.subject for step in steps} - {""}, "step": {step.label for step in steps}}
    spellings, given = {key: Spellings(own) for key, own in names.items()}, {}
    for number, cells in read_table(path, ["rating"], optional=list(names), strict=True):
        where, typed = f"{path}, row {number}", {key: as_typed(cells[key]) for key in names}
        for key, name in typed.items():
            if name and name not in spellings[key]:
                raise InputError(f"{where}: the step table has no {key} '{name}'. {suggest(name, names[key])}")
        subject, step = (spellings[key].of(name) for key, name in typed.items())
        if (subject, step) in given:
            raise InputError(
                f"{where} rates the same work as a row above it. The columns are subject, step and rating."
            )
        given[subject, step] = share_of_percent(f"{where}: a rating", cells["rating"], MIN_RATING, MAX_RATING)
    if not given:
        raise InputError(f"{path} has no rows under its header.")
    return given


class Observed(BaseModel):
    """One subject's time at one element of the work."""

    subject: str
    rating: float
    count: int
    seconds: float
    # From rows that had an even share of some time. It counts for the unit, and not for the step.
    shared_s: float


class Estimate(BaseModel):
    # For one unit.
    standard_s: float
    # The interval of the mean, and how many more cycles would meet the target. One cycle says nothing of those.
    low_s: float | None
    high_s: float | None
    still_needed: int | None


class Element(Estimate):
    step: str
    kind: Literal["regular", "occasional", "idle"]
    # None where no step was classed.
    adds_value: bool | None
    observed: list[Observed]
    # What its measured time is divided by, and what all of its time is for the unit's standard.
    times: int
    units: int


class Standard(Estimate):
    # Empty where the table names none.
    product: str
    # Those that are complete and not unusual.
    cycles: int
    elements: list[Element]

    @property
    def occasional_s(self) -> float:
        return sum(own.standard_s for own in self.elements if own.kind == "occasional")

    @property
    def value_share(self) -> float:
        return sum(own.standard_s for own in self.elements if own.adds_value) / max(self.standard_s, 1e-3)


@dataclass(frozen=True)
class Rules:
    ratings: Ratings
    allowance: float
    target: PrecisionTarget
    value_adding: Collection[str] = ()

    def standard(self, found: Sequence[Cycle], fair: Sequence[Cycle], labels: Sequence[str], product: str) -> Standard:
        """Regular work is timed in the `fair` cycles. Occasional work is spread over all that are counted."""
        regular = [{**cycle.regular_seconds, BETWEEN_STEPS: cycle.idle_s} for cycle in fair]
        elements = [
            self._element(label, "idle" if label == BETWEEN_STEPS else "regular", fair, regular, len(fair))
            for label in (*labels, BETWEEN_STEPS)
            if any(own.get(label) for own in regular)
        ]
        # Occasional work beside a cycle that is not counted was still done.
        counted = [cycle for cycle in found if not cycle.left_out]
        occasional = [cycle.occasional_seconds for cycle in found]
        elements += [
            self._element(label, "occasional", found, occasional, len(counted))
            for label in dict.fromkeys(label for own in occasional for label in own)
        ]
        each_s = sum(own.standard_s for own in elements if own.kind == "occasional")
        totals = [
            each_s + sum(self._standard_s(cycle, label, seconds) for label, seconds in own.items())
            for cycle, own in zip(fair, regular, strict=True)
        ]
        return Standard(product=product, cycles=len(fair), elements=elements, **dict(self._estimate(totals)))

    def _standard_s(self, cycle: Cycle, label: str, seconds: float) -> float:
        return seconds * self.ratings.of(cycle.subject_at(label), label) * (1 + self.allowance)

    def _element(
        self,
        label: str,
        kind: Literal["regular", "occasional", "idle"],
        cycles: Sequence[Cycle],
        seconds: Sequence[Mapping[str, float]],
        units: int,
    ) -> Element:
        measured, shared, each = defaultdict(list), defaultdict[str, float](float), []
        for cycle, own in zip(cycles, seconds, strict=True):
            if kind == "regular" and label in cycle.unmeasured:
                shared[cycle.subject_at(label)] += own.get(label, 0)
            elif label in own:
                measured[cycle.subject_at(label)].append(own[label])
                each.append(self._standard_s(cycle, label, own[label]))
        observed = [
            Observed(
                subject=name,
                rating=self.ratings.of(name, label),
                count=len(measured[name]),
                seconds=round(sum(measured[name]), 6),
                shared_s=round(shared[name], 6),
            )
            for name in sorted({*measured, *shared})
        ]
        # How often occasional work comes is taken as seen, so its interval is that of its length alone.
        estimate = self._estimate(np.multiply(each, len(each) / units if kind == "occasional" else 1).tolist())
        return Element(
            step=label,
            kind=kind,
            adds_value=label in self.value_adding if self.value_adding else None,
            observed=observed,
            times=units if kind == "occasional" else len(each),
            units=units,
            **dict(estimate),
        )

    def _estimate(self, seconds: Sequence[float]) -> Estimate:
        mean = float(np.mean(seconds or 0))
        if (needed := cycles_needed(seconds, self.target)) is None:
            return Estimate(standard_s=round(mean, 3), low_s=None, high_s=None, still_needed=None)
        reach = float(stats.t.ppf((1 + self.target.confidence) / 2, len(seconds) - 1) * stats.sem(seconds))
        low, high = round(max(0, mean - reach), 3), round(mean + reach, 3)
        return Estimate(standard_s=round(mean, 3), low_s=low, high_s=high, still_needed=max(0, needed - len(seconds)))
