"""What the review screen shows. The App and the offline sheet both use it, with report/review_screen.html."""

from collections.abc import Sequence
from typing import Any

from labelfactory.report.run_report import template_pictures
from labelfactory.review.ranking import RankedBox
from labelfactory.run.folder import Run
from labelfactory.run.job import Job, Source
from labelfactory.run.outcomes import Reason
from labelfactory.run.verdicts.suspects import Problem

TEMPLATE = "review_screen.html"
CROP_SIDE = 448
_TEMPLATES_SHOWN = 6


def classes_of(run: Run, job: Job) -> list[dict[str, Any]]:
    """A run of `detect` has no templates."""
    pictures = template_pictures(run.stored_templates(job))
    return [
        {"id": key, "name": name, "templates": [url for url, used in pictures.get(key, []) if used][:_TEMPLATES_SHOWN]}
        for key, name in job.present_classes.items()
    ]


def place_in_words(source: Source, time_s: float | None) -> str:
    return source.name.encode(errors="replace").decode() + ("" if time_s is None else f" at {time_s:.1f} s")


def items_of(picks: Sequence[RankedBox], images: Sequence[str]) -> list[dict[str, Any]]:
    return [
        {
            "id": pick.box.box_id,
            "image": image,
            "classId": int(pick.boxes["class_id"][0]),
            "state": (reason := Reason(pick.boxes["reason"][0])).state.name.lower(),
            "reason": Problem(problem).text if (problem := pick.boxes.get("problem")[0]) else reason.text,
            "place": place_in_words(pick.source, pick.frame.time_s),
            "hasTrack": bool(pick.boxes["track"][0] >= 0),
        }
        for pick, image in zip(picks, images, strict=True)
    ]
