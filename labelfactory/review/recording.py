"""A box as it is put before a reviewer, and putting their verdicts in the log."""

import getpass
import unicodedata
from collections.abc import Container, Iterable, Sequence

import numpy as np

from labelfactory.core.errors import InputError
from labelfactory.core.geometry import Overlaps
from labelfactory.run.decisions import DecisionsIndex
from labelfactory.run.folder import Run
from labelfactory.run.frames import Frame, box_ids
from labelfactory.run.job import Source
from labelfactory.run.outcomes import State, reopened, reviewed, states
from labelfactory.run.verdicts.log import FrameMark, Place, Purpose, ShownBox, Verdict, VerdictBatch
from labelfactory.run.verdicts.queues import QueuedBox, audited_ids
from labelfactory.run.verdicts.resolve import SAME_BOX_IOU, FrameKey, frozen_marks

_MAX_NAME_LENGTH = 100


def shown_boxes(source: Source, frame: Frame) -> list[QueuedBox]:
    boxes = frame.boxes
    by_machine = (states(boxes) == State.ACCEPTED) & ~reviewed(boxes)
    pairs = Overlaps(boxes.xyxy)
    is_across = (pairs.iou > SAME_BOX_IOU) & (states(boxes)[pairs.other] != State.REJECTED)
    across = boxes.take(pairs.other[is_across]).only().split(np.bincount(pairs.own[is_across], minlength=len(boxes)))
    columns = (boxes.xyxy, boxes["class_id"], reopened(boxes), boxes["track"], by_machine)
    place = Place(digest=source.digest, index=frame.index, time_s=frame.time_s)
    return [
        QueuedBox(
            **dict(place),
            box_id=box_id,
            shown=corners,
            machine_class_id=class_id if accepted else None,
            reopened=again,
            beside=others.xyxy.tolist(),
            group=str(track) if track >= 0 else place.moment if source.is_video else box_id,
        )
        for box_id, others, corners, class_id, again, track, accepted in zip(
            box_ids(source, frame, boxes), across, *(column.tolist() for column in columns), strict=True
        )
    ]


def reviewer_name(given: str | None) -> str:
    """One person is one reviewer, in whatever letter case the name is typed."""
    try:
        name = unicodedata.normalize("NFC", getpass.getuser() if given is None else given).strip().casefold()
    except (KeyError, OSError):  # A container's user often has no name.
        return "reviewer"
    if not name or len(name) > _MAX_NAME_LENGTH or not name.isprintable():
        raise InputError(f"--reviewer needs a printable name of up to {_MAX_NAME_LENGTH} characters.")
    return name


def record(
    run: Run,
    seen: DecisionsIndex,
    reviewer: str,
    verdicts: Sequence[Verdict] = (),
    marks: Sequence[FrameMark] = (),
    sources: Iterable[Source] = (),
    session: str = "",
    origin: str = "",
    imported: Sequence[str] = (),
    left_out: Sequence[ShownBox] = (),
) -> str:
    """Log one action, and return its batch's name, or nothing if it has no content.

    `seen` are the decisions that the reviewer had before them. `sources` are any that its job no longer has.
    """
    if not verdicts and not marks:
        return ""
    job = seen.job
    audited = audited_ids(run.queues.read(), seen.labels_key)

    def purpose_of(verdict: Verdict, test: Container[FrameKey]) -> Purpose:
        if verdict.frame_key in test:
            return "test"
        return "audit" if verdict.box_id in audited else verdict.purpose

    used = {place.digest for place in (*verdicts, *marks)}
    batch = VerdictBatch(
        run_id=job.run_id,
        reviewer=reviewer,
        labels_key=seen.labels_key,
        classes=job.present_classes,
        crops={class_id: job.classes[class_id].crops for class_id in job.present_classes},
        sources=list({s.digest: s for s in (*sources, *reversed(job.sources)) if s.digest in used}.values()),
        session=session,
        marks=list(marks),
        left_out=list(left_out),
        origin=origin,
        imported=list(imported),
    )
    with run.log.locked():
        test = {*frozen_marks(run.log.read().values()), *(mark.frame_key for mark in marks if mark.state == "test")}
        batch.verdicts = [verdict.model_copy(update={"purpose": purpose_of(verdict, test)}) for verdict in verdicts]
        # The App logs at every key, so a run under review would never have a dataset.
        if not session:
            run.withhold_dataset()
        return run.log.append(batch)
