"""From a click on a part to its box, framed as the person's other boxes are."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import inside, overlapping, pixel_bounds
from labelfactory.core.recipe import Region
from labelfactory.labeling.sources.dense.decoding import MIN_SCORE
from labelfactory.models.sam import SIDE, Sam
from labelfactory.review.editor.tightening import OUTWARDS, margins_of, with_margin
from labelfactory.run.verdicts.resolve import SAME_BOX_IOU

# A click lands about this far from its part's centre, as a share of the part's sides.
_AIM = 0.25
# An outline whose sides differ from every known part's by more than this, in logarithms, is of something else.
_MAX_SIZE_GAP = 0.5
# The person's latest boxes say how much room they leave round a part. Each costs a pass of the decoder.
_FRAMED_BY = 3


def box_from_fit(cells: Boxes, point: Array, taken: Array) -> Boxes:
    """The fit's likeliest box round the point that is none of the `taken`, or none if it sees nothing there."""
    near = cells.take(((cells.xyxy[:, :2] < point) & (point < cells.xyxy[:, 2:])).all(axis=1))
    near = near.take(~overlapping(near.xyxy, taken, SAME_BOX_IOU))
    aim = np.exp(-(((near.centres - point) / (_AIM * near.sizes)) ** 2).sum(axis=1) / 2)
    best = np.argsort(-near["score"] * aim)[:1]
    return near.take(best[(near["score"] * aim)[best] >= MIN_SCORE / 2])


class Outliner:
    """SAM on the part of a frame that is in sight. It needs no example, so it serves before there is a fit."""

    def __init__(self, sam: Sam, picture: Image.Image, region: Region) -> None:
        self._sam, self.region = sam, pixel_bounds(np.array(region))
        self._embedded = sam.embed(
            [picture.resize((SIDE, SIDE), Image.Resampling.BICUBIC, self.region, reducing_gap=3)]
        )
        self._origin = np.tile(self.region[:2], 2)
        self._scale = np.tile(np.subtract(self.region[2:], self.region[:2]) / SIDE, 2)
        self._margins: dict[Region, float] = {}

    def shows(self, point: Array) -> bool:
        return bool(inside(point[None], np.array([self.region]), 1.001)[0])

    def in_view(self, boxes: Sequence[Region]) -> list[Region]:
        return [box for box, centre in zip(boxes, Boxes(boxes).centres, strict=True) if self.shows(centre)]

    def box_at(self, point: Array, drawn: Sequence[Region], sizes: Array) -> Boxes:
        """`drawn` are the person's boxes on this frame, and `sizes` the sides of their parts on any."""
        if (outline := self.outline_at(point, self.margin_of(drawn), sizes))["gap"][0] <= _MAX_SIZE_GAP:
            return outline
        # A flaw has no outline of its own.
        return Boxes([np.tile(point, 2) + np.tile(np.median(sizes, axis=0), 2) * OUTWARDS / 2])

    def outline_at(self, point: Array, margin: float, sizes: Array) -> Boxes:
        """SAM's best reading of the point, with its `score`, and the `gap` from its sides to the nearest `sizes`."""
        own = (point - self._origin[:2]) / self._scale[:2]
        readings, scores = self._sam.logits_at(self._embedded, own)
        outlines = Boxes([self._bounds(logits, own) for logits in readings], score=scores, gap=np.zeros(len(scores)))
        framed = outlines.with_xyxy(with_margin(outlines.xyxy, margin))
        if len(sizes):
            framed["gap"][:] = np.abs(np.log(np.maximum(framed.sizes, 1)[:, None] / sizes)).mean(axis=2).min(axis=1)
        return framed.take(np.argsort(framed["gap"] - scores)[:1])

    def outlines_in(self, xyxy: Array) -> Array:
        """The bounds of whatever each box frames."""
        prompts = Boxes((xyxy - self._origin) / self._scale)
        logits = (self._sam.logits_in(self._embedded, own[None, None])[0, 0, 0] for own in prompts.xyxy)
        return Boxes([*map(self._bounds, logits, prompts.centres)]).xyxy

    def margin_of(self, drawn: Sequence[Region]) -> float:
        return float(np.median([self._margin(box) for box in self.in_view(drawn)[-_FRAMED_BY:]] or [0]))

    def _margin(self, box: Region) -> float:
        """The room between a box and its part's outline, as a share of the outline's sides."""
        if box not in self._margins:
            xyxy = np.array([box])
            self._margins[box] = float(np.median(margins_of(xyxy, self.outlines_in(xyxy))).clip(-0.25, 1))
        return self._margins[box]

    def _bounds(self, logits: Array, point: Array) -> Array:
        """Of the mask's piece under the point, or else of its largest, in the frame's pixels."""
        mask = (cv2.resize(logits, (SIDE, SIDE)) > 0).astype(np.uint8)
        count, pieces, statistics, _ = cv2.connectedComponentsWithStats(mask)
        if count == 1:
            return np.asarray(np.tile(point, 2) * self._scale + self._origin)
        column, row = point.astype(int).clip(0, SIDE - 1)
        piece = int(pieces[row, column]) or 1 + int(statistics[1:, cv2.CC_STAT_AREA].argmax())
        left, top, width, height, _ = statistics[piece]
        return np.asarray(np.array([left, top, left + width, top + height]) * self._scale + self._origin)
