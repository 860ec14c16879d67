"""How one set of boxes differs from another. Against the truth, the same four kinds of change are a model's errors."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import Overlaps, assign, paired_iou
from labelfactory.run.verdicts.resolve import REDRAWN_IOU, SAME_BOX_IOU

# A format that holds whole pixels moves a side by up to this much.
_ROUNDING_PX = 1.001
# Where a box could have been moved or reclassed, it more often keeps its class.
_SAME_CLASS_WORTH = 0.25


class Change(IntEnum):
    ADDED = 0
    REMOVED = 1
    MOVED = 2
    RECLASSED = 3


def changes_between(before: Boxes, after: Boxes, least_iou: float = REDRAWN_IOU) -> Boxes:
    """Compare some frames, as `side_by_side` joins them. A box has moved if it overlaps its old place by `least_iou`.

    There is a row for each change, at its new corners, with the columns `change`, `frame`, `class_id`, `score`, and
    `old_xyxy` and `old_class_id`. A box that was added or removed has the same in both.
    """
    stride = 1 + max(float(np.ptp(np.vstack([before.xyxy, after.xyxy, np.zeros((1, 4))]))), 0)
    pairs = Overlaps(*(own.xyxy + own["frame"][:, None] * np.array([stride, 0, stride, 0]) for own in (after, before)))
    alike = after["class_id"][pairs.own] == before["class_id"][pairs.other]
    is_still = alike & (np.abs(after.xyxy[pairs.own] - before.xyxy[pairs.other]).max(axis=1) <= _ROUNDING_PX)
    same = assign(pairs, pairs.iou * is_still)
    is_free = (same[pairs.own] < 0) & _untaken(same, len(before))[pairs.other]
    may_pair = is_free & (pairs.iou > np.where(alike, least_iou, SAME_BOX_IOU))
    partners = assign(pairs, may_pair * (pairs.iou + _SAME_CLASS_WORTH * alike))
    now, was = after.take(partners >= 0), before.take(partners[partners >= 0])
    added, removed = (
        after.take((same < 0) & (partners < 0)),
        before.take(_untaken(np.maximum(same, partners), len(before))),
    )
    kinds = np.where(now["class_id"] == was["class_id"], Change.MOVED, Change.RECLASSED)
    return Boxes.join(
        [_rows(added, added, Change.ADDED), _rows(removed, removed, Change.REMOVED), _rows(now, was, kinds)]
    )


def counts_of(changes: Boxes) -> dict[str, int]:
    counts = np.bincount(changes["change"], minlength=len(Change)).tolist()
    return {change.name.lower(): counts[change] for change in Change}


def overlaps_of(changes: Boxes) -> Array:
    return paired_iou(changes.xyxy, changes["old_xyxy"])


def side_by_side(frames: Sequence[Boxes], *columns: str) -> Boxes:
    """Join the boxes of several frames, with those columns, a `score`, and each one's `frame`."""
    joined = Boxes.join([own.only(*columns) for own in frames])
    frame_of = np.repeat(np.arange(len(frames)), [len(own) for own in frames])
    return joined.with_columns(frame=frame_of, score=joined.get("score", np.zeros(0)))


def _untaken(partners: Array, count: int) -> Array:
    return np.asarray(np.bincount(partners[partners >= 0], minlength=count) == 0)


def _rows(now: Boxes, was: Boxes, change: Change | Array) -> Boxes:
    return now.with_columns(change=np.full(len(now), change), old_xyxy=was.xyxy, old_class_id=was["class_id"])
