"""A queue for use without the App: a file in the form of the boxes file, and a sheet of crops with a table to fill."""

import csv
import io
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError, UnreadableError
from labelfactory.core.files import write_atomically
from labelfactory.export.boxes_file import Entry, annotations_of, frame_entry, write_coco_form
from labelfactory.formats import coco
from labelfactory.report.pages import render
from labelfactory.review.ranking import RankedBox
from labelfactory.review.screen import CROP_SIDE, TEMPLATE, classes_of, items_of
from labelfactory.run.decisions import Decisions
from labelfactory.run.folder import Run
from labelfactory.run.job import Job
from labelfactory.run.outcomes import Reason
from labelfactory.run.pictures import data_url, in_context, within_roi
from labelfactory.run.verdicts.suspects import Problem

KIND = "review queue"
SHEET_NAME, TABLE_NAME = "sheet.html", "verdicts.csv"


def write_queue_file(picks: Sequence[RankedBox], job: Job, out: Path) -> None:
    """Annotations are in the order to review them."""
    frames = {(pick.source.name, pick.frame.index): pick for pick in picks}
    image_ids = {key: number for number, key in enumerate(frames, 1)}
    images = ({"id": image_ids[key], **frame_entry(pick.source, pick.frame)} for key, pick in frames.items())
    annotations = (
        entry | {"state": _reason(pick).state.name.lower()} | _suspicion_of(pick)
        for pick in picks
        for entry in annotations_of(pick.source, pick.frame, pick.boxes, image_ids[pick.source.name, pick.frame.index])
    )
    write_coco_form(out, KIND, job, images, annotations)


def write_suspects_file(decisions: Decisions, out: Path) -> Boxes:
    """A queue of all the suspects that are open, with the likeliest error first. Return their boxes."""
    suspects = decisions.verdicts.suspects
    frames = decisions.frames(
        lambda source, at: (source.digest, at) in suspects and source.name in decisions.distinct_sources
    )
    picks = [
        RankedBox(source, frame, row, float(frame.boxes["contested"][row]))
        for source, frame in ((source, frame.detached()) for source, frame in frames)
        for row in np.flatnonzero(frame.boxes["problem"]).tolist()
    ]
    write_queue_file(picks := sorted(picks, key=lambda pick: -pick.rank), decisions.job, out)
    return Boxes.join(
        [*(pick.boxes.only("problem", "contested") for pick in picks), Boxes([], problem=[], contested=[])]
    )


def _suspicion_of(pick: RankedBox) -> Entry:
    boxes = pick.boxes
    if not (problem := boxes.get("problem")[0]):
        return {}
    likely = coco.annotation(0, 0, int(boxes["likely_class_id"][0]), boxes["likely_xyxy"][0].tolist())
    entry = {"problem": Problem(problem).name.lower(), "suspicion": round(float(boxes["contested"][0]), 4)}
    key = {Problem.CLASS: "category_id", Problem.BOX: "bbox"}.get(problem)
    return entry | ({f"likely_{key}": likely[key]} if key else {})


def require_free_sheet(folder: Path) -> None:
    for name in (SHEET_NAME, TABLE_NAME):
        if (folder / name).exists():
            raise InputError(f"{folder / name} exists, and may hold someone's work. Choose another --sheet.")


def write_sheet(picks: Sequence[RankedBox], run: Run, job: Job, is_audit: bool, folder: Path) -> None:
    images = {}
    with run.footage() as footage:
        for pick in sorted(picks, key=lambda pick: (pick.source.name, pick.frame.index)):
            with suppress(UnreadableError):
                picture = within_roi(footage.picture(pick.source, pick.frame.index), pick.source, pick.frame.boxes)
                images[pick.box.box_id] = data_url(in_context(picture, pick.boxes.xyxy[0], CROP_SIDE))
    items = items_of(picks, [images.get(pick.box.box_id, "") for pick in picks])
    sheet = {
        "id": uuid.uuid4().hex,
        "classes": classes_of(run, job),
        "queues": {"audit" if is_audit else "queue": items},
    }
    write_atomically(folder / SHEET_NAME, render(TEMPLATE, sheet=sheet))
    # The table holds none of the user's text, so a spreadsheet finds no formula in it.
    table = io.StringIO()
    rows = [(number, pick.box.box_id, "") for number, pick in enumerate(picks, 1)]
    csv.writer(table).writerows([("crop", "box_id", "verdict"), *rows])
    write_atomically(folder / TABLE_NAME, table.getvalue())


def _reason(pick: RankedBox) -> Reason:
    return Reason(pick.boxes["reason"][0])
