"""How the boxes of each frame lie on one another, and which of them stands for an object."""

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.geometry import areas

_SAME_OBJECT_IOU = 0.45
_NESTED_SHARE = 0.85
# A box this good is a part of its own even inside another's box, as a washer is beside a slanting bolt.
_STANDS_ALONE = 0.9


class Overlaps:
    """A row for each box, `own`, and each `other` box of its frame that touches it."""

    def __init__(self, xyxy: Array, counts: Array) -> None:
        """`counts` says how many of the boxes each frame has."""
        self._count = len(xyxy)
        neighbours, first = np.repeat(counts, counts), np.repeat(counts.cumsum() - counts, counts)
        own = np.repeat(np.arange(len(xyxy)), neighbours)
        other = np.arange(len(own)) + np.repeat(first - (neighbours.cumsum() - neighbours), neighbours)
        shared = np.ones(len(own), xyxy.dtype)
        for low, high in ((xyxy[:, 0], xyxy[:, 2]), (xyxy[:, 1], xyxy[:, 3])):
            length = np.minimum(high[own], high[other]) - np.maximum(low[own], low[other])
            touching = (length > 0) & (own != other)
            own, other, shared = own[touching], other[touching], (shared * length)[touching]
        area = areas(xyxy)
        self.own, self.other = own, other
        self.iou: Array = shared / (area[own] + area[other] - shared)
        # The share of the own box that lies inside the other, and the share of the other that it holds.
        self.inside: Array = shared / area[own]
        self.around: Array = shared / area[other]

    def greatest(self, values: Array) -> Array:
        """For each box, the greatest of its rows' values, and at least 0."""
        result = np.zeros(self._count, values.dtype)
        np.maximum.at(result, self.own, values)
        return result

    def outdone(self, scores: Array) -> Array:
        """Mark the boxes that lie on, inside or around a better one. IoU alone misses pieces and groups."""
        is_piece = (self.inside > _NESTED_SHARE) & (scores[self.own] < _STANDS_ALONE)
        rank = np.argsort(np.argsort(-scores, kind="stable"))
        beaten = (self.iou > _SAME_OBJECT_IOU) | (self.around > _NESTED_SHARE) | is_piece
        beaten &= rank[self.other] < rank[self.own]
        own, other, lost = self.own[beaten], self.other[beaten], np.zeros(self._count, bool)
        # A box that is outdone itself beats no other. Each round settles one more link of such a chain.
        while not np.array_equal(now := np.bincount(own[~lost[other]], minlength=self._count) > 0, lost):
            lost = now
        return lost
