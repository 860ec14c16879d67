"""Embedding a track only when its looks have changed."""

import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import iou
from labelfactory.labeling.looking.sights import Sight

_SAME_FRAMING_IOU = 0.8
# Parts of two classes may differ in one small mark, so no cell of the crop may have changed by more than this.
_CELLS, _SAME_CELL = 12, 20


def recall(sight: Sight, xyxy: Array) -> Array:
    """For each box, the row of the sight's memory whose embedding still serves, or -1."""
    known, rows = sight.memory.embedded, np.full(len(xyxy), -1)
    if not len(known):
        return rows
    overlap = iou(xyxy, known.xyxy)
    near = np.flatnonzero(overlap.max(axis=1) >= _SAME_FRAMING_IOU)
    nearest = overlap[near].argmax(axis=1)
    change = np.abs(_cells(sight.picture, known.xyxy[nearest]).astype(int) - known["cells"][nearest])
    rows[near] = np.where(change.max(axis=1) <= _SAME_CELL, nearest, -1)
    return rows


def remember(sight: Sight, xyxy: Array, recalled: Array, fresh: Array) -> Boxes:
    """Return where each box's embedding was taken, in order. `fresh` has those that `recall` did not find."""
    new = Boxes(xyxy[recalled < 0], embedding=fresh)
    if sight.glance is None:
        return new
    new = new.with_columns(
        cells=_cells(sight.picture, new.xyxy), embedded_on=np.full(len(new), sight.index + 1, np.int32)
    )
    order = np.argsort(np.argsort(recalled >= 0, kind="stable"))
    return Boxes.join([new, sight.memory.embedded.take(recalled[recalled >= 0])]).take(order)


def _cells(picture: Image.Image, xyxy: Array) -> Array:
    inside = xyxy.clip(0, picture.size * 2).tolist()
    crops = [np.asarray(picture.resize((_CELLS, _CELLS), Image.Resampling.BILINEAR, box)) for box in inside]
    return np.array(crops, np.uint8).reshape(len(xyxy), 3 * _CELLS**2)
