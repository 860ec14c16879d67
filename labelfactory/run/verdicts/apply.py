"""Laying people's verdicts, and a trained detector's second opinion, over the decisions whenever they are read."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import intersection_over_area, iou, iou_of_pair
from labelfactory.run.frames import Frame
from labelfactory.run.outcomes import Reason, State, reviewed, states
from labelfactory.run.verdicts.resolve import REDRAWN_IOU, SAME_BOX_IOU, ResolvedVerdict, ResolvedVerdicts

_NESTED_SHARE, _STILL_BAD_IOU = 0.85, 0.8
# Between a track's judged boxes its place is only a guess.
_ALONG_TRACK_IOU = 0.3

# Boxes that overlap by less are on different things. Between this and a match, neither side is contested.
_APART_IOU, _MATCH_IOU = 0.3, 0.5
_UNSEEN_STRENGTH = 0.5


def apply_verdicts(frame: Frame, digest: str, verdicts: ResolvedVerdicts) -> Frame:
    """The machine's rows keep their order. Boxes that it never proposed are added after them."""
    if frame.problem or not verdicts.touches(digest, frame.index):
        return frame
    own, complete = verdicts.by_frame.get((digest, frame.index), []), verdicts.complete.get((digest, frame.index))
    boxes = frame.boxes.take(np.arange(len(frame.boxes)))
    for corners, class_id in verdicts.along_tracks(digest, frame.index) if len(boxes) else []:
        overlap = iou(corners[None], boxes.xyxy)[0]
        if overlap.max() > _ALONG_TRACK_IOU:
            _set_verdict(boxes, int(overlap.argmax()), class_id)
    for overlap in iou(np.reshape(verdicts.left_out.get((digest, frame.index), []), (-1, 4)), boxes.xyxy):
        if overlap.max(initial=0) > SAME_BOX_IOU:
            boxes["reason"][overlap.argmax()] = Reason.LEFT_OUT_OF_TRACK
    if complete:
        unmarked = np.isin(boxes["class_id"], list(complete[1].classes)) & (states(boxes) != State.REJECTED)
        boxes["reason"][unmarked] = Reason.NOT_ON_COMPLETE_FRAME
    rows, apart = matching_rows(boxes.xyxy, own), list[int]()
    for resolved in own:
        if resolved.class_id is None and not (resolved.disputed or resolved.is_bad_box):
            _reject_around(boxes, resolved, spared=rows)
    for resolved, row in zip(own, rows.tolist(), strict=True):
        if row < 0 and (resolved.class_id is not None or resolved.disputed):
            added = boxes.blanks_at(
                [resolved.corners],
                class_id=min(resolved.known) if resolved.class_id is None else resolved.class_id,
                track=-1,
            )
            boxes, row = Boxes.join([boxes, added]), len(boxes)
        if row >= 0:
            _apply(boxes, row, resolved)
            apart += _other_parts(frame.boxes, row, resolved)
            if resolved.disputed or resolved.class_id is not None:
                boxes = boxes.with_xyxy(np.where((np.arange(len(boxes)) == row)[:, None], resolved.corners, boxes.xyxy))
    _drop_rivals(boxes, apart)
    frame = replace(frame, boxes=boxes)
    if complete or (detected := verdicts.second_opinion.get((digest, frame.index))) is None:
        return frame
    return with_second_opinion(frame, detected, np.reshape([resolved.corners for resolved in own], (-1, 4)))


def matching_rows(xyxy: Array, verdicts: Sequence[ResolvedVerdict]) -> Array:
    """The candidate that each resolved verdict is about, or -1."""
    overlap = iou(np.array([resolved.corners for resolved in verdicts]).reshape(-1, 4), xyxy)
    for at, resolved in enumerate(verdicts):
        overlap[at, _neighbours(xyxy, resolved)] = 0
    # A part has first claim to a candidate that a rejection also covers.
    is_part = np.array([resolved.class_id is not None for resolved in verdicts], bool)
    worth = np.where(overlap > SAME_BOX_IOU, overlap + is_part[:, None], 0)
    positions, rows = linear_sum_assignment(worth, maximize=True)
    matched = np.full(len(verdicts), -1)
    matched[positions] = np.where(worth[positions, rows] > 0, rows, -1)
    return matched


def _neighbours(xyxy: Array, resolved: ResolvedVerdict) -> list[int]:
    """The candidates that are more like a box which was shown across the verdict's box than like that box itself."""
    if not resolved.beside:
        return []
    nearest = iou(xyxy, np.array([resolved.corners, *resolved.beside])).argmax(axis=1)
    return np.flatnonzero(nearest).tolist()


def _other_parts(machine: Boxes, row: int, resolved: ResolvedVerdict) -> list[int]:
    """Whoever accepts a box that the machine rejected for a neighbour of its class has chosen between the two."""
    was_rejected = row < len(machine) and Reason(machine["reason"][row]).state == State.REJECTED
    neighbours = _neighbours(machine.xyxy, resolved)
    return [own for own in neighbours if not (was_rejected and machine["class_id"][own] == resolved.class_id)]


def _apply(boxes: Boxes, row: int, resolved: ResolvedVerdict) -> None:
    if resolved.disputed:
        boxes["reason"][row] = Reason.REVIEWERS_DISAGREE
    elif resolved.is_bad_box:
        # A later fit may have put a better box on the part.
        if iou_of_pair(resolved.corners, boxes.xyxy[row].tolist()) > _STILL_BAD_IOU:
            boxes["reason"][row] = Reason.BAD_BOX
    elif resolved.outdated:
        boxes["reason"][row] = Reason.ACCEPTED_BEFORE_SPLIT
    elif resolved.class_id is not None:
        _set_verdict(boxes, row, resolved.class_id)
    elif boxes["class_id"][row] not in resolved.known and states(boxes)[row] == State.ACCEPTED:
        boxes["reason"][row] = Reason.REJECTED_BEFORE_CLASS
    else:
        _set_verdict(boxes, row, None)


def _set_verdict(boxes: Boxes, row: int, class_id: int | None) -> None:
    if class_id is None:
        boxes["reason"][row] = Reason.REVIEWER_REJECTED
    else:
        boxes["reason"][row], boxes["class_id"][row], boxes["score"][row] = Reason.REVIEWER_ACCEPTED, class_id, 1


def _reject_around(boxes: Boxes, resolved: ResolvedVerdict, spared: Array) -> None:
    """Another model may put two candidates where the rejected box was."""
    covered = iou(np.array([resolved.corners]), boxes.xyxy)[0] > SAME_BOX_IOU
    covered[[*spared[spared >= 0], *_neighbours(boxes.xyxy, resolved)]] = False
    boxes["reason"][covered] = Reason.REVIEWER_REJECTED


def _drop_rivals(boxes: Boxes, apart: list[int]) -> None:
    """A person's box replaces the machine's on the same object, and settles doubt about pieces of it."""
    theirs = boxes.xyxy[boxes["reason"] == Reason.REVIEWER_ACCEPTED]
    same = (iou(boxes.xyxy, theirs) > SAME_BOX_IOU).any(axis=1) & ~np.isin(np.arange(len(boxes)), apart)
    piece = (intersection_over_area(boxes.xyxy, theirs) > _NESTED_SHARE).any(axis=1) & (
        boxes["reason"] == Reason.BETWEEN_CUTS
    )
    open_rows = (
        ~reviewed(boxes)
        & (states(boxes) != State.REJECTED)
        & ~np.isin(boxes["reason"], [Reason.REVIEWERS_DISAGREE, Reason.ACCEPTED_BEFORE_SPLIT])
    )
    redrawn = (boxes["reason"] == Reason.BAD_BOX) & (iou(boxes.xyxy, theirs) > REDRAWN_IOU).any(axis=1)
    boxes["reason"][(same | piece) & open_rows | redrawn] = Reason.OVERLAPS_REVIEWED


def with_second_opinion(frame: Frame, detected: Boxes, judged: Array) -> Frame:
    """Add the column `contested`, from 0 to 1, and a rejected row for each detection that has no candidate.

    `judged` are the corners of the frame's verdicts, which no detection reopens.
    """
    boxes, overlap = frame.boxes, iou(frame.boxes.xyxy, detected.xyxy)
    accepted = states(boxes) == State.ACCEPTED
    settled = (iou(detected.xyxy, judged) > _APART_IOU).any(axis=1)
    explained = settled | (overlap[accepted] > _APART_IOU).any(axis=0)
    other_class = boxes["class_id"][:, None] != detected["class_id"]
    against = (overlap > _MATCH_IOU) & np.where(accepted[:, None], other_class, ~explained)
    unseen = accepted & ~(overlap > _APART_IOU).any(axis=1)
    contested = np.maximum((against * detected["score"]).max(axis=1, initial=0), _UNSEEN_STRENGTH * unseen)
    new = detected.take(~explained & ~(overlap > _MATCH_IOU).any(axis=0))
    added = boxes.blanks_at(new.xyxy, **new.columns, reason=Reason.ONLY_DETECTED, track=-1)
    parts = [boxes.with_columns(contested=contested * ~reviewed(boxes)), added.with_columns(contested=new["score"])]
    return replace(frame, boxes=Boxes.join(parts))
