"""A person's verdict beats the machine's. It is laid over the stored decisions whenever they are read."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import iou, share_inside
from labelfactory.run.cases import SAME_BOX_IOU, Ruling
from labelfactory.run.frames import Frame
from labelfactory.run.outcomes import Reason, State, reviewed, states
from labelfactory.run.rulings import Rulings
from labelfactory.run.second_opinion import with_second_opinion

_NESTED_SHARE = 0.85
# Between a track's judged boxes its place is only a guess.
_ALONG_TRACK_IOU = 0.3


def overrule(frame: Frame, digest: str, rulings: Rulings) -> Frame:
    """The machine's rows keep their order. Boxes that it never proposed are added after them."""
    if frame.problem or not rulings.touches(digest, frame.index):
        return frame
    own, complete = rulings.by_frame.get((digest, frame.index), []), rulings.complete.get((digest, frame.index))
    boxes = frame.boxes.take(np.arange(len(frame.boxes)))
    for corners, class_id in rulings.along_tracks(digest, frame.index) if len(boxes) else []:
        overlap = iou(corners[None], boxes.xyxy)[0]
        if overlap.max() > _ALONG_TRACK_IOU:
            _rule(boxes, int(overlap.argmax()), class_id)
    if complete:
        unmarked = np.isin(boxes["class_id"], list(complete[1].classes)) & (states(boxes) != State.REJECTED)
        boxes["reason"][unmarked] = Reason.NOT_ON_COMPLETE_FRAME
    rows = matching_rows(boxes.xyxy, own)
    for ruling in own:
        if ruling.class_id is None and not ruling.disputed:
            _reject_around(boxes, ruling, spared=rows)
    for ruling, row in zip(own, rows.tolist(), strict=True):
        if row < 0 and (ruling.class_id is not None or ruling.disputed):
            added = boxes.blanks_at([ruling.corners], class_id=min(ruling.known), track=-1)
            boxes, row = Boxes.join([boxes, added]), len(boxes)
        if row >= 0:
            _apply(boxes, row, ruling)
    _drop_rivals(boxes)
    frame = replace(frame, boxes=boxes)
    if complete or (detected := rulings.second_opinion.get((digest, frame.index))) is None:
        return frame
    return with_second_opinion(frame, detected, np.reshape([ruling.corners for ruling in own], (-1, 4)))


def matching_rows(xyxy: Array, rulings: Sequence[Ruling]) -> Array:
    """The candidate that each ruling is about, or -1."""
    overlap = iou(np.array([ruling.corners for ruling in rulings]).reshape(-1, 4), xyxy)
    # A part has first claim to a candidate that a rejection also covers.
    is_part = np.array([ruling.class_id is not None for ruling in rulings], bool)
    worth = np.where(overlap > SAME_BOX_IOU, overlap + is_part[:, None], 0)
    positions, rows = linear_sum_assignment(worth, maximize=True)
    matched = np.full(len(rulings), -1)
    matched[positions] = np.where(worth[positions, rows] > 0, rows, -1)
    return matched


def _apply(boxes: Boxes, row: int, ruling: Ruling) -> None:
    if ruling.disputed:
        boxes.xyxy[row], boxes["reason"][row] = ruling.corners, Reason.REVIEWERS_DISAGREE
    elif ruling.class_id is not None:
        boxes.xyxy[row] = ruling.corners
        _rule(boxes, row, ruling.class_id)
    elif boxes["class_id"][row] not in ruling.known and states(boxes)[row] == State.ACCEPTED:
        boxes["reason"][row] = Reason.REJECTED_BEFORE_CLASS
    else:
        _rule(boxes, row, None)


def _rule(boxes: Boxes, row: int, class_id: int | None) -> None:
    if class_id is None:
        boxes["reason"][row] = Reason.REVIEWER_REJECTED
    else:
        boxes["reason"][row], boxes["class_id"][row], boxes["score"][row] = Reason.REVIEWER_ACCEPTED, class_id, 1


def _reject_around(boxes: Boxes, ruling: Ruling, spared: Array) -> None:
    """Another model may put two candidates where the rejected box was."""
    covered = iou(np.array([ruling.corners]), boxes.xyxy)[0] > SAME_BOX_IOU
    covered[spared[spared >= 0]] = False
    boxes["reason"][covered] = Reason.REVIEWER_REJECTED


def _drop_rivals(boxes: Boxes) -> None:
    """A person's box replaces the machine's on the same object, and settles doubt about pieces of it."""
    theirs = boxes.xyxy[boxes["reason"] == Reason.REVIEWER_ACCEPTED]
    same = (iou(boxes.xyxy, theirs) > SAME_BOX_IOU).any(axis=1)
    piece = (share_inside(boxes.xyxy, theirs) > _NESTED_SHARE).any(axis=1) & (boxes["reason"] == Reason.BETWEEN_CUTS)
    open_rows = ~reviewed(boxes) & (states(boxes) != State.REJECTED) & (boxes["reason"] != Reason.REVIEWERS_DISAGREE)
    boxes["reason"][(same | piece) & open_rows] = Reason.OVERLAPS_REVIEWED
