"""What a reviewer did in the App: how its boxes now differ from those loaded, less what is logged already."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from bson import ObjectId
from pydantic import BaseModel

from labelfactory.core.errors import InputError
from labelfactory.review.app.documents import (
    COMPLETE,
    FIELD,
    REJECTED_FIELD,
    Document,
    boxes_in,
    corners_of,
    has_changed,
    in_shares,
    is_unmoved,
    new_box,
)
from labelfactory.review.recording import record
from labelfactory.review.verdict_table import BAD_BOX, REJECT, class_id_of, verdict_on
from labelfactory.run.decisions import DecisionsIndex
from labelfactory.run.folder import Run
from labelfactory.run.outcomes import Reason, State
from labelfactory.run.verdicts.log import FrameMark, Place, Purpose, ShownBox, Verdict
from labelfactory.run.verdicts.resolve import FrameKey

Said = Literal["accept", "reject", "bad box"]
ACCEPT: Said = "accept"
# A box's corners and class before FiftyOne's own editor touched it. Only the stored session of an App that had that
# editor holds this, or a box that was drawn or moved, or a frame that was completed.
BEFORE_EDIT = "before_edit"


class LoadedBox(BaseModel):
    box: ShownBox
    class_id: int
    state: State


class LoadedFrame(Place):
    size: tuple[int, int]
    complete: bool
    # By label id, in the order of the frame's rows.
    boxes: dict[str, LoadedBox]


class ReviewSession(BaseModel):
    """What one round in the App was given."""

    format: Literal[1] = 1
    id: str
    reviewer: str
    on_users_server: bool
    database: str
    dataset: str
    collection: str
    seen: DecisionsIndex
    # By sample id.
    frames: dict[str, LoadedFrame]
    # The batches that were undone, and whose verdicts the App no longer shows.
    restored: list[str] = []


@dataclass
class Edits:
    verdicts: list[Verdict] = field(default_factory=list)
    marks: list[FrameMark] = field(default_factory=list)
    problems: set[str] = field(default_factory=set)
    # The name that they were logged under.
    batch: str = ""

    def __len__(self) -> int:
        return len(self.verdicts) + len(self.marks)


def hand_in(
    run: Run,
    session: ReviewSession,
    documents: Iterable[Document],
    unloaded: Sequence[Verdict] = (),
    left_out: Sequence[ShownBox] = (),
) -> Edits:
    """Log what is new on these frames, with any verdicts on boxes that the App does not hold."""
    edits = _new_edits(session, documents, *logged_in(run, session))
    edits.verdicts += unloaded
    edits.batch = record(
        run, session.seen, session.reviewer, edits.verdicts, edits.marks, session=session.id, left_out=left_out
    )
    return edits


def logged_in(run: Run, session: ReviewSession) -> tuple[dict[FrameKey, dict[str, Verdict]], dict[FrameKey, bool]]:
    """By frame: the session's last verdict on each box, and whether it last marked the frame complete.

    What was undone from elsewhere still counts until the App has dropped it, or it would be logged again.
    """
    logged: dict[FrameKey, dict[str, Verdict]] = {}
    marked: dict[FrameKey, bool] = {}
    for name, batch in run.log.entries().items():
        is_restored_undo = bool(batch.undoes) and set(batch.undoes) <= set(session.restored)
        if is_restored_undo or (batch.session == session.id and name not in session.restored):
            for verdict in batch.verdicts:
                logged.setdefault(verdict.frame_key, {})[verdict.box_id] = verdict
            marked |= {mark.frame_key: mark.state == "complete" for mark in batch.marks}
    return logged, marked


def _new_edits(
    session: ReviewSession,
    documents: Iterable[Document],
    logged: Mapping[FrameKey, Mapping[str, Verdict]],
    marked: Mapping[FrameKey, bool],
) -> Edits:
    """It keeps no state of its own, so it is safe to repeat after a kill at any point."""
    edits = Edits()
    for document in documents:
        # A field that was dropped whole says nothing about its boxes.
        if (frame := session.frames.get(str(document["_id"]))) is None or not (
            document.get(FIELD) and document.get(REJECTED_FIELD)
        ):
            continue
        earlier = logged.get(frame.frame_key, {})
        now = {v.box_id: v for v in _verdicts(frame, document, session.seen.job.present_classes, edits.problems)}
        edits.verdicts += [verdict for box_id, verdict in now.items() if not _same(verdict, earlier.get(box_id))]
        undone = [verdict for box_id, verdict in earlier.items() if box_id not in now and not verdict.withdrawn]
        edits.verdicts += [verdict.model_copy(update={"withdrawn": True}) for verdict in undone]
        if (complete := bool(document.get(COMPLETE))) != marked.get(frame.frame_key, frame.complete):
            state: Literal["complete", "incomplete"] = "complete" if complete else "incomplete"
            edits.marks.append(FrameMark(digest=frame.digest, index=frame.index, time_s=frame.time_s, state=state))
    return edits


def said_about(box: Document, size: tuple[int, int]) -> str | None:
    """The verdict from a button or from FiftyOne's own label tags. An edit since then accepts the box."""
    if box.get(BEFORE_EDIT) and has_changed(box, box[BEFORE_EDIT], size):
        return ACCEPT
    words = [box.get("verdict"), *(str(tag).strip().lower() for tag in box.get("tags") or [])]
    return next((word for word in reversed(words) if word in (ACCEPT, REJECT, BAD_BOX)), None)


def is_bad_box(box: Document, loaded: LoadedBox | None, size: tuple[int, int]) -> bool:
    """It was marked so, in this round or an earlier one, and has been neither redrawn nor judged again."""
    said = said_about(box, size) or (BAD_BOX if box.get("reason") == Reason.BAD_BOX.text else None)
    return said == BAD_BOX and loaded is not None and is_unmoved(corners_of(box, size), loaded.box.shown)


def as_logged(
    original: Document, frame: LoadedFrame, verdicts: Mapping[str, Verdict], classes: Mapping[int, str]
) -> list[Document]:
    """The reverse of handing in: a frame's boxes as they were loaded, with just these verdicts laid over them."""
    standing = {box_id: verdict for box_id, verdict in verdicts.items() if not verdict.withdrawn}
    boxes = {frame.boxes[str(box["_id"])].box.box_id: box for box in boxes_in(original)}
    for box_id, verdict in standing.items():
        box = boxes.get(box_id) or new_box(ObjectId(box_id.removeprefix("d")))
        said = BAD_BOX if verdict.bad_box else REJECT if verdict.class_id is None else ACCEPT
        name = None if verdict.class_id is None else classes[verdict.class_id]
        place = {"bounding_box": in_shares(verdict.corners, frame.size), "whole_track": verdict.track or None}
        boxes[box_id] = box | judged(said, name, verdict.purpose) | place
    return list(boxes.values())


def judged(said: str, class_name: str | None, purpose: Purpose) -> Document:
    """What a verdict changes in its box."""
    state = {ACCEPT: "accepted", REJECT: "rejected", BAD_BOX: "doubtful"}[said]
    change = {"verdict": said, "state": state, "purpose": purpose, "whole_track": None}
    return change | ({"label": class_name} if class_name else {})


def _verdicts(
    frame: LoadedFrame, document: Document, classes: Mapping[int, str], problems: set[str]
) -> Iterator[Verdict]:
    present = {str(box["_id"]): box for box in boxes_in(document)}
    for label_id, loaded in frame.boxes.items():
        if label_id not in present:
            yield verdict_on(loaded.box, None)
    for label_id, box in present.items():
        was, said, corners = frame.boxes.get(label_id), said_about(box, frame.size), corners_of(box, frame.size)
        is_bad = is_bad_box(box, was, frame.size)
        said = ACCEPT if said == BAD_BOX and not is_bad else said
        try:
            class_id = (
                None if said in (REJECT, BAD_BOX) or not corners else class_id_of(box.get("label") or "", classes)
            )
        except InputError as error:
            problems.add(f"A box in the App has no verdict yet: {error}")
            continue
        if was is None:
            if class_id is not None:
                drawn = ShownBox(
                    digest=frame.digest, index=frame.index, time_s=frame.time_s, box_id=f"d{label_id}", shown=None
                )
                yield verdict_on(drawn, class_id, corners=corners)
            continue
        moved = class_id is not None and not is_unmoved(corners, was.box.shown)
        if said or moved or class_id != was.class_id or (_vouched_for(frame, document, was) and not is_bad):
            details = {"track": box.get("whole_track") or "", "purpose": box.get("purpose") or "learning"}
            yield verdict_on(
                was.box, class_id, corners=corners if moved else was.box.shown, bad_box=said == BAD_BOX, **details
            )


def _vouched_for(frame: LoadedFrame, document: Document, loaded: LoadedBox) -> bool:
    """Marking a frame complete accepts every box that it shows."""
    newly_complete = bool(document.get(COMPLETE)) and not frame.complete
    return newly_complete and loaded.state != State.REJECTED


def _same(new: Verdict, old: Verdict | None) -> bool:
    return old is not None and all(
        getattr(new, name) == getattr(old, name) for name in ("class_id", "corners", "track", "withdrawn", "bad_box")
    )
