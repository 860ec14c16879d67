"""The page of a procedure's check: its findings, its timeline, and pictures of the steps that someone should watch."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from labelfactory.core.steps import Step
from labelfactory.media.ticks import Ticks
from labelfactory.procedure.checking import ProcedureCheck, StepResult
from labelfactory.procedure.document import NumberedStep
from labelfactory.procedure.folder import ProcedureFolder
from labelfactory.procedure.observations import FPS
from labelfactory.report.pages import render
from labelfactory.report.timelines import Timelines
from labelfactory.run.pictures import shrunk

_MAX_COMPARED, _PICTURE_SIDE = 12, 560


@dataclass(frozen=True)
class _Comparison:
    attempt: int
    video: str
    step: StepResult
    # Pictures as data URLs. A step that was not found has only the expert's.
    experts: str
    attempts: str | None
    time_s: float | None


def check_page(
    check: ProcedureCheck,
    found: Sequence[Step],
    steps: Sequence[NumberedStep],
    folder: ProcedureFolder,
    videos: Mapping[str, Ticks],
) -> bytes:
    """`steps` are those that were checked. A live check has no `videos` to take pictures from."""
    ends = np.cumsum([step.usual_s or folder.reference.seconds / len(steps) for step in steps])
    usual = [Step("", start, end, step.label) for step, start, end in zip(steps, [0, *ends], ends, strict=False)]
    by_video = {name: list(own) for name, own in groupby(found, key=lambda step: step.video)}
    rows = [
        ("as instructed", usual),
        *((name if len(videos) > 1 else "as found", own) for name, own in by_video.items()),
    ]
    drawn = Timelines.of(rows, list(dict.fromkeys(step.label for step in steps)))
    compared = (
        _comparisons(check, found, steps, Ticks(folder.video, FPS), videos) if videos and folder.video.is_file() else []
    )
    return render("procedure_check.html", check=check, drawn=drawn, compared=compared)


def _comparisons(
    check: ProcedureCheck,
    found: Sequence[Step],
    steps: Sequence[NumberedStep],
    expert: Ticks,
    videos: Mapping[str, Ticks],
) -> list[_Comparison]:
    middles = {(row.video, row.start_s): (row.start_s + row.end_s) / 2 for row in found}
    flagged = [
        (number, attempt.video, result, step)
        for number, attempt in enumerate(check.attempts, 1)
        for result, step in zip(attempt.steps, steps, strict=True)
        if result.deviations
    ]
    compared = []
    for number, name, result, step in flagged[:_MAX_COMPARED]:
        time = None if result.start_s is None else middles[name, result.start_s]
        experts = _picture(expert, sum(step.entry.frames[0]) / 2)
        compared.append(
            _Comparison(number, name, result, experts, None if time is None else _picture(videos[name], time), time)
        )
    return compared


def _picture(video: Ticks, time_s: float) -> str:
    (picture,), stored = video.pictures([int(time_s * FPS)]), io.BytesIO()
    shrunk(picture, _PICTURE_SIDE).save(stored, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(stored.getvalue()).decode()}"
