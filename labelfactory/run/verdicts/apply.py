"""Laying people's verdicts, and a trained detector's second opinion, over the decisions whenever they are read."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import NESTED_SHARE, Overlaps, assign, iou_of_pair, overlapping, paired_iou
from labelfactory.run.frames import Frame
from labelfactory.run.outcomes import Reason, State, reviewed, states
from labelfactory.run.verdicts.resolve import REDRAWN_IOU, SAME_BOX_IOU, ResolvedVerdict, ResolvedVerdicts
from labelfactory.run.verdicts.suspects import with_suspects

_STILL_BAD_IOU = 0.8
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
    if along := list(verdicts.along_tracks(digest, frame.index)):
        places, class_ids = zip(*along, strict=True)
        for row, class_id in zip(_nearest_rows(boxes, places, _ALONG_TRACK_IOU).tolist(), class_ids, strict=True):
            if row >= 0:
                _set_verdict(boxes, row, class_id)
    if left_out := verdicts.left_out.get((digest, frame.index)):
        rows = _nearest_rows(boxes, left_out, SAME_BOX_IOU)
        boxes["reason"][rows[rows >= 0]] = Reason.LEFT_OUT_OF_TRACK
    if complete:
        unmarked = np.isin(boxes["class_id"], list(complete[1].classes)) & (states(boxes) != State.REJECTED)
        boxes["reason"][unmarked] = Reason.NOT_ON_COMPLETE_FRAME
    boxes, apart = _with_verdicts(boxes, frame.boxes, own) if own else (boxes, [])
    _drop_rivals(boxes, apart)
    frame = replace(frame, boxes=boxes)
    if not complete and (detected := verdicts.second_opinion.get((digest, frame.index))) is not None:
        frame = with_second_opinion(frame, detected, _corners(own))
    suspects = verdicts.suspects.get((digest, frame.index))
    return frame if suspects is None else frame.with_boxes(with_suspects(frame.boxes, suspects))


def matching_rows(xyxy: Array, verdicts: Sequence[ResolvedVerdict]) -> Array:
    """The candidate that each resolved verdict is about, or -1."""
    return _Cover(xyxy, verdicts).matching_rows()


class _Cover:
    """The candidates that each of a frame's verdicts could be about."""

    def __init__(self, xyxy: Array, verdicts: Sequence[ResolvedVerdict]) -> None:
        self._verdicts, corners = verdicts, _corners(verdicts)
        self._pairs = pairs = Overlaps(corners, xyxy)
        self._covers = pairs.iou > SAME_BOX_IOU
        # For each verdict, the candidates that are more like a box which was shown across its box than like that box.
        self.neighbours: list[set[int]] = [set() for _ in verdicts]
        if beside := [(at, box) for at, resolved in enumerate(verdicts) for box in resolved.beside]:
            owners, shown = (np.array(column) for column in zip(*beside, strict=True))
            across = Overlaps(shown, xyxy)
            owners, rows = owners[across.own], across.other
            nearer = across.iou > paired_iou(corners[owners], xyxy[rows])
            for at, row in zip(owners[nearer].tolist(), rows[nearer].tolist(), strict=True):
                self.neighbours[at].add(row)
            self._covers &= ~np.isin(pairs.own * len(xyxy) + pairs.other, (owners * len(xyxy) + rows)[nearer])

    def matching_rows(self) -> Array:
        # A part has first claim to a candidate that a rejection also covers.
        is_part = np.array([resolved.class_id is not None for resolved in self._verdicts], bool)
        return assign(self._pairs, self._covers * (self._pairs.iou + is_part[self._pairs.own]))

    def rejected_rows(self) -> Array:
        """Another model may put two candidates where a rejected box was."""
        rejects = np.array([own.class_id is None and not (own.disputed or own.is_bad_box) for own in self._verdicts])
        return np.asarray(self._pairs.other[self._covers & rejects[self._pairs.own]])


def _corners(verdicts: Sequence[ResolvedVerdict]) -> Array:
    return np.reshape([resolved.corners for resolved in verdicts], (-1, 4))


def _nearest_rows(boxes: Boxes, places: ArrayLike, min_iou: float) -> Array:
    """The box that overlaps each place most, or -1."""
    pairs = Overlaps(np.asarray(places), boxes.xyxy)
    return pairs.best(pairs.iou, pairs.iou > min_iou)


def _with_verdicts(boxes: Boxes, machine: Boxes, verdicts: Sequence[ResolvedVerdict]) -> tuple[Boxes, list[int]]:
    """Also return the rows that were shown as other parts than those which were judged."""
    cover, corners, apart = _Cover(boxes.xyxy, verdicts), _corners(verdicts), list[int]()
    rows, rejected = cover.matching_rows(), cover.rejected_rows()
    boxes["reason"][rejected[~np.isin(rejected, rows)]] = Reason.REVIEWER_REJECTED
    has_box = np.array([resolved.class_id is not None or resolved.disputed for resolved in verdicts])
    if new := np.flatnonzero(has_box & (rows < 0)).tolist():
        class_ids = [min(own.known) if own.class_id is None else own.class_id for own in (verdicts[at] for at in new)]
        rows[new] = len(boxes) + np.arange(len(new))
        boxes = Boxes.join([boxes, boxes.blanks_at(corners[new], class_id=class_ids, track=-1)])
    for resolved, row, neighbours in zip(verdicts, rows.tolist(), cover.neighbours, strict=True):
        if row >= 0:
            _apply(boxes, row, resolved)
            apart += _other_parts(machine, row, resolved, neighbours)
    xyxy = boxes.xyxy.copy()
    xyxy[rows[has_box]] = corners[has_box]
    return boxes.with_xyxy(xyxy), apart


def _other_parts(machine: Boxes, row: int, resolved: ResolvedVerdict, neighbours: set[int]) -> list[int]:
    """Whoever accepts a box that the machine rejected for a neighbour of its class has chosen between the two."""
    was_rejected = row < len(machine) and Reason(machine["reason"][row]).state == State.REJECTED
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
    elif boxes["class_id"][row] not in resolved.known and Reason(boxes["reason"][row]).state == State.ACCEPTED:
        boxes["reason"][row] = Reason.REJECTED_BEFORE_CLASS
    else:
        _set_verdict(boxes, row, None)


def _set_verdict(boxes: Boxes, row: int, class_id: int | None) -> None:
    if class_id is None:
        boxes["reason"][row] = Reason.REVIEWER_REJECTED
    else:
        boxes["reason"][row], boxes["class_id"][row], boxes["score"][row] = Reason.REVIEWER_ACCEPTED, class_id, 1


def _drop_rivals(boxes: Boxes, apart: list[int]) -> None:
    """A person's box replaces the machine's on the same object, and settles doubt about pieces of it."""
    theirs = boxes.take(boxes["reason"] == Reason.REVIEWER_ACCEPTED)
    pairs = Overlaps(boxes.xyxy, theirs.xyxy)
    same = pairs.any(pairs.iou > SAME_BOX_IOU) & ~np.isin(np.arange(len(boxes)), apart)
    # A box of another class may be a part of its own, as a cap on a bottle is.
    alike = boxes["class_id"][pairs.own] == theirs["class_id"][pairs.other]
    piece = pairs.any(alike & (pairs.inside > NESTED_SHARE)) & (boxes["reason"] == Reason.BETWEEN_CUTS)
    piece |= pairs.any(pairs.inside > NESTED_SHARE) & (boxes["reason"] == Reason.UNUSUAL)  # Its class is a guess.
    open_rows = (
        ~reviewed(boxes)
        & (states(boxes) != State.REJECTED)
        & ~np.isin(boxes["reason"], [Reason.REVIEWERS_DISAGREE, Reason.ACCEPTED_BEFORE_SPLIT])
    )
    redrawn = (boxes["reason"] == Reason.BAD_BOX) & pairs.any(pairs.iou > REDRAWN_IOU)
    boxes["reason"][(same | piece) & open_rows | redrawn] = Reason.OVERLAPS_REVIEWED


def with_second_opinion(frame: Frame, detected: Boxes, judged: Array) -> Frame:
    """Add the column `contested`, from 0 to 1, and a rejected row for each detection that has no candidate.

    `judged` are the corners of the frame's verdicts, which no detection reopens.
    """
    boxes, pairs = frame.boxes, Overlaps(frame.boxes.xyxy, detected.xyxy)
    accepted, near, same = states(boxes) == State.ACCEPTED, pairs.iou > _APART_IOU, pairs.iou > _MATCH_IOU
    explained = overlapping(detected.xyxy, judged, _APART_IOU)
    explained[pairs.other[near & accepted[pairs.own]]] = True
    other_class = boxes["class_id"][pairs.own] != detected["class_id"][pairs.other]
    against = same & np.where(accepted[pairs.own], other_class, ~explained[pairs.other])
    unseen = accepted & ~pairs.any(near)
    contested = np.maximum(pairs.greatest(against * detected["score"][pairs.other]), _UNSEEN_STRENGTH * unseen)
    new = detected.take(~explained & ~np.isin(np.arange(len(detected)), pairs.other[same]))
    added = boxes.blanks_at(new.xyxy, **new.columns, reason=Reason.ONLY_DETECTED, track=-1)
    parts = [boxes.with_columns(contested=contested * ~reviewed(boxes)), added.with_columns(contested=new["score"])]
    return replace(frame, boxes=Boxes.join(parts))
