"""Moving the quick fit's boxes towards SAM's outlines, as far as that would have helped on the completed frames."""

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import Overlaps, assign, paired_iou

OUTWARDS = np.array([-1, -1, 1, 1])
_SHARES, _LATEST_FRAMES, _MIN_PARTS, _MIN_GAIN = (0, 0.5, 1), 5, 5, 0.01
_SAME_PART_IOU = 0.4


class Tightener:
    """Boxes may have the column `outline`, which is NaN where SAM gave none."""

    def __init__(self) -> None:
        self._tried: list[Boxes] = []
        self._margin, self._share = 0.0, 0.0

    def learn(self, fitted: Boxes, parts: Boxes) -> None:
        if "outline" not in fitted.columns:
            return
        pairs = Overlaps(fitted.xyxy, parts.xyxy)
        rows = assign(pairs, pairs.iou * (pairs.iou > _SAME_PART_IOU))
        usable = (rows >= 0) & np.isfinite(fitted["outline"]).all(axis=1)
        self._tried.append(fitted.only("outline").take(usable).with_columns(part=parts.xyxy[rows[usable]]))
        if len(tried := Boxes.join(self._tried[-_LATEST_FRAMES:])) >= _MIN_PARTS:
            self._margin = float(np.median(margins_of(tried["part"], tried["outline"])))
            worth = [paired_iou(self._moved(tried, own), tried["part"]).mean() - _MIN_GAIN * own for own in _SHARES]
            self._share = _SHARES[int(np.argmax(worth))]

    def tightened(self, fitted: Boxes) -> Boxes:
        return fitted.with_xyxy(self._moved(fitted, self._share)) if "outline" in fitted.columns else fitted

    def _moved(self, boxes: Boxes, share: float) -> Array:
        return np.asarray(boxes.xyxy + share * np.nan_to_num(with_margin(boxes["outline"], self._margin) - boxes.xyxy))


def margins_of(xyxy: Array, outlines: Array) -> Array:
    """The room that each edge of a box leaves round its part's outline, as a share of the outline's side."""
    return np.asarray((xyxy - outlines) * OUTWARDS / np.tile(np.maximum(outlines[:, 2:] - outlines[:, :2], 1), 2))


def with_margin(outlines: Array, margin: float) -> Array:
    return np.asarray(outlines + margin * np.tile(outlines[:, 2:] - outlines[:, :2], 2) * OUTWARDS)
