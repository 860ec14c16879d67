"""What an attempt did, beside what the procedure asks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, model_validator

from labelfactory.core.arrays import Array
from labelfactory.core.wording import counted
from labelfactory.procedure.alignment import NO_MATCH, Alignment
from labelfactory.procedure.document import NumberedStep, Procedure
from labelfactory.procedure.observations import FPS
from labelfactory.segmentation.decoding import Segment, segments_of
from labelfactory.study.cycles import cycle_boundaries, departures

# A step is slow past this many times its usual length, and so many seconds more.
_SLOW, _SLOW_BY_S = 1.5, 1
# Hands hide things, so an object is missing only if it is in view for less of the step than this.
_MIN_IN_VIEW = 0.2
# A step may have been done unseen, if the bench was out of view for this share of its usual length.
_UNSEEN = 0.3


class StepResult(BaseModel):
    number: str
    label: str
    # Done needs evidence from the picture. A step that has only its place in the order is not sure.
    result: Literal["done", "missed", "not sure"]
    usual_s: float
    # These two are empty for a step to which no frames were matched.
    start_s: float | None
    seconds: float | None
    out_of_order: bool
    repeated: bool
    slow: bool
    objects_missing: list[str]

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, stored: Any) -> Any:
        return (
            {"result": "done" if stored.get("seconds") else "missed"} | stored if isinstance(stored, dict) else stored
        )

    @property
    def deviations(self) -> list[str]:
        flags = {self.result: self.result != "done", "out of order": self.out_of_order, "repeated": self.repeated}
        flags |= {"slow": self.slow, f"without the {' and '.join(self.objects_missing)}": bool(self.objects_missing)}
        return [deviation for deviation, holds in flags.items() if holds]


class Attempt(BaseModel):
    steps: list[StepResult]
    # Empty where the procedure has no such condition, or nothing in it can be seen.
    start_met: bool | None
    stop_met: bool | None
    # Checks that are older than folders of videos have none.
    video: str = ""

    @property
    def findings(self) -> list[str]:
        """A sentence for each way in which it differs from the procedure."""
        numbers, sentences = defaultdict(list), []
        for step in self.steps:
            for deviation in step.deviations if step.result == "done" else [step.result]:
                numbers[deviation].append(step.number)
        for deviation, (*others, last) in numbers.items():
            subject, verb = (f"Steps {', '.join(others)} and {last}", "were") if others else (f"Step {last}", "was")
            said = {"not sure": "could not be confirmed"} | {
                own: f"{verb} {own}" for own in ("missed", "repeated", "slow")
            }
            sentences.append(f"{subject} {said.get(deviation, f'{verb} done {deviation}')}.")
        conditions = {"START": self.start_met, "STOP": self.stop_met}
        return sentences + [f"The {name} condition was not met." for name, met in conditions.items() if met is False]

    @property
    def has_faults(self) -> bool:
        """A step that is not sure is no fault."""
        is_faulty = any(step.deviations for step in self.steps if step.result != "not sure")
        return is_faulty or False in (self.start_met, self.stop_met)

    @property
    def headline(self) -> str:
        usual = sum(not step.deviations for step in self.steps)
        return f"{usual} of {counted(len(self.steps), 'step')} done as instructed."

    @property
    def summary(self) -> str:
        return " ".join([self.headline, *self.findings])


class ProcedureCheck(BaseModel):
    format: Literal[1, 2] = 2
    kind: Literal["procedure check"] = "procedure check"
    title: str
    video: str
    seconds: float
    no_match_s: float
    # One for each time that the job was begun, and none for footage of something else.
    attempts: list[Attempt]
    # Steps with no reference frames, and objects that the model does not know.
    unchecked_steps: list[str]
    unchecked_objects: list[str]
    damage: str
    # Where `video` is a folder: those of its videos that have no attempt.
    unmatched_videos: list[str] = []

    @classmethod
    def of_folder(cls, name: str, checks: Sequence["ProcedureCheck"], problems: Sequence[str]) -> "ProcedureCheck":
        together = {
            "video": name,
            "seconds": sum(own.seconds for own in checks),
            "no_match_s": sum(own.no_match_s for own in checks),
            "attempts": [attempt for own in checks for attempt in own.attempts],
            "damage": "; ".join([*problems, *(f"{own.video}: {own.damage}" for own in checks if own.damage)]),
            "unmatched_videos": [own.video for own in checks if not own.attempts],
        }
        return checks[0].model_copy(update=together)

    @property
    def notes(self) -> list[str]:
        if not self.attempts:
            return [f"No match: {self.video} does not show this procedure as the expert's camera saw it."]
        notes = {
            f"No match for {self.no_match_s:.0f} s, which show something else.": self.no_match_s >= 1,
            f"No match at all: {', '.join(self.unmatched_videos)}.": self.unmatched_videos,
            f"Not checked, having no reference frames: {', '.join(self.unchecked_steps)}.": self.unchecked_steps,
            f"Not checked, as no model knows them: {', '.join(self.unchecked_objects)}.": self.unchecked_objects,
            f"Not read in full: {self.damage}.": self.damage,
        }
        return [note for note, holds in notes.items() if holds]


@dataclass(frozen=True)
class ObjectPresence:
    classes: Sequence[str]
    # (ticks, classes)
    in_view: Array

    def of(self, names: Sequence[str]) -> dict[str, Array]:
        """For those of the names that the model knows."""
        columns = {name.casefold(): column for name, column in zip(self.classes, self.in_view.T, strict=True)}
        return {name: columns[name.casefold()] for name in names if name.casefold() in columns}

    def together(self, names: Sequence[str]) -> Array | None:
        return np.all([*own.values()], axis=0) if (own := self.of(names)) else None


def attempts_of(
    procedure: Procedure, steps: Sequence[NumberedStep], aligned: Alignment, seen: ObjectPresence, is_whole: bool = True
) -> list[Attempt]:
    """The labels are positions in `steps`. A recording that is not whole may have gone on, unread."""
    done = [own for own in segments_of(aligned.labels) if own[0] >= 0]
    visits = [list(own) for _, own in groupby(done, key=lambda segment: segment[0])]
    numbers, order = tuple(steps[own[0][0]].number for own in visits), tuple(step.number for step in steps)
    boundaries = cycle_boundaries(numbers, [0] * len(visits), order)
    parts = [[segment for own in visits[first:last] for segment in own] for first, last in pairwise(boundaries)]
    start, stop = seen.together(procedure.start), seen.together(procedure.stop)
    # START is looked for up to the end of an attempt's first step, and STOP from the start of its last.
    earliest, latest = [0, *(own[-1][2] for own in parts[:-1])], [*(own[0][1] for own in parts[1:]), None]
    unseen = np.append(aligned.labels == NO_MATCH, 0 if is_whole else np.inf)
    return [
        Attempt(
            steps=_with_doubts(_step_results(steps, own, aligned.is_evident, seen), unseen, earliest[at], latest[at]),
            start_met=None if start is None else any(start[earliest[at] : own[0][2]]),
            stop_met=None if stop is None else any(stop[own[-1][1] : latest[at]]),
        )
        for at, own in enumerate(parts)
    ]


def _step_results(
    steps: Sequence[NumberedStep], done: Sequence[Segment], is_evident: Array, seen: ObjectPresence
) -> list[StepResult]:
    order = [at for at, _ in groupby(segment[0] for segment in done)]
    firsts = list(dict.fromkeys(order))
    moved = departures([step.number for step in steps], [steps[at].number for at in firsts])[2]
    # Of two that changed places, neither is more to blame.
    moved += [
        steps[a].number for a, b in zip(firsts, sorted(firsts), strict=True) if a != b and _are_swapped(firsts, a, b)
    ]
    results = []
    for at, step in enumerate(steps):
        ticks = [tick for own, start, end in done if own == at for tick in range(start, end)]
        seconds, objects = len(ticks) / FPS, seen.of(step.objects) if ticks else {}
        each = seconds / max(1, order.count(at))
        results.append(
            StepResult(
                number=step.number,
                label=step.label,
                result="done" if is_evident[ticks].any() else "not sure" if ticks else "missed",
                usual_s=step.usual_s,
                start_s=ticks[0] / FPS if ticks else None,
                seconds=seconds or None,
                out_of_order=step.number in moved,
                repeated=order.count(at) > 1,
                slow=0 < step.usual_s < min(each / _SLOW, each - _SLOW_BY_S),
                objects_missing=[name for name, own in objects.items() if own[ticks].mean() < _MIN_IN_VIEW],
            )
        )
    return results


def _with_doubts(results: list[StepResult], unseen: Array, first: int, last: int | None) -> list[StepResult]:
    """A step is missed only if the steps on either side of it are sure, and the bench was in view between them."""
    found = [(at, own, round(own.start_s * FPS)) for at, own in enumerate(results) if own.start_s is not None]
    for at, result in ((at, own) for at, own in enumerate(results) if own.result == "missed"):
        before, after = [own for own in found if own[0] < at][-1:], [own for own in found if own[0] > at][:1]
        between = unseen[before[0][2] if before else first : after[0][2] if after else last]
        if between.sum() > _UNSEEN * result.usual_s * FPS or any(own.result != "done" for _, own, _ in before + after):
            result.result = "not sure"
    return results


def _are_swapped(order: list[int], first: int, second: int) -> bool:
    return order[sorted(order).index(first)] == second
