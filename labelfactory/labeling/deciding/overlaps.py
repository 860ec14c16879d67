"""One box an object."""

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.geometry import iou, share_inside

_SAME_OBJECT_IOU = 0.45
_NESTED_SHARE = 0.85
# A box this good is a part of its own even inside another's box, as a washer is beside a slanting bolt.
_STANDS_ALONE = 0.9


def outdone(xyxy: Array, scores: Array) -> Array:
    """Mark the boxes that lie on, inside or around a better one. IoU alone misses pieces and groups."""
    inside = share_inside(xyxy, xyxy) > _NESTED_SHARE
    clashes = (iou(xyxy, xyxy) > _SAME_OBJECT_IOU) | inside.T | (inside & (scores < _STANDS_ALONE)[:, None])
    kept = np.zeros(len(scores), bool)
    for row in np.argsort(-scores, kind="stable"):
        kept[row] = not (clashes[row] & kept).any()
    return ~kept
