"""A detector against its validation labels: its quality, its threshold, and what it confuses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import Overlaps, match
from labelfactory.detector.examples import Example
from labelfactory.media.photos import read_photo
from labelfactory.quality.evaluation import Score
from labelfactory.quality.matching import MATCH_IOU, average_precision, right_boxes

# The lowest score that validation looks at.
FLOOR = 0.05
THRESHOLDS = np.linspace(FLOOR, 0.9, 86).round(2)
# A small validation set cannot tell apart thresholds whose F1 is this near, so the middle one of them is taken.
_AS_GOOD = 0.015


@dataclass(frozen=True)
class Validation:
    examples: Sequence[Example]
    # With the further column `right`.
    found: list[Boxes]

    @classmethod
    def run(cls, find: Callable[[Image.Image], Boxes], examples: Sequence[Example]) -> "Validation":
        found = []
        for example in examples:
            boxes = find(read_photo(example.path))
            boxes = boxes.with_columns(right=right_boxes(boxes, example.boxes))
            ignored = Overlaps(boxes.xyxy, example.ignored)
            unknown = ignored.any(ignored.inside > 0.5) | ~np.isin(boxes["class_id"], example.class_ids)
            found.append(boxes.take(boxes["right"] | ~unknown))
        return cls(examples, found)

    @property
    def average_precision(self) -> float:
        boxes = Boxes.join(self.found)
        return average_precision(boxes["score"], boxes["right"], sum(len(example.boxes) for example in self.examples))

    def score(self, threshold: float, class_id: int | None = None) -> Score:
        boxes, true = Boxes.join(self.found), np.concatenate([example.boxes["class_id"] for example in self.examples])
        boxes = boxes.take((boxes["score"] >= threshold) & ((boxes["class_id"] == class_id) | (class_id is None)))
        marks = list(zip(boxes["score"].tolist(), boxes["right"].tolist(), strict=True))
        return Score.of(marks, len(true) if class_id is None else int((true == class_id).sum()))

    def best_threshold(self) -> float:
        f1 = np.array([self.score(threshold).f1 for threshold in THRESHOLDS])
        return float(np.median(THRESHOLDS[f1 >= f1.max() - _AS_GOOD]).round(2)) if f1.any() else 0.5

    def confusion(self, threshold: float, classes: int) -> Array:
        """Rows are labels and columns detections. The last of each is for no box."""
        table = np.zeros((classes + 1, classes + 1), int)
        for example, boxes in zip(self.examples, self.found, strict=True):
            boxes, true = boxes.take(boxes["score"] >= threshold), example.boxes["class_id"]
            pairs = Overlaps(boxes.xyxy, example.boxes.xyxy)
            partners = match(pairs, pairs.iou >= MATCH_IOU, boxes["score"])
            np.add.at(table, (np.append(true, classes)[partners], boxes["class_id"]), 1)
            np.add.at(table[:, classes], np.delete(true, partners[partners >= 0]), 1)
        return table
