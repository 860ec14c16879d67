"""Whether a frame's parts are of a size that is known. A nearer view of varied footage can look like any other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes

# One or two boxes may be parts that the frame's edge cuts.
_MIN_BOXES, _MIN_KNOWN, _MIN_TOGETHER = 3, 3, 8
# As for looks, the limit is so many times the usual distance of a left-out frame, and has a floor. It is a quarter.
_TIMES_USUAL, _FLOOR = 4, 0.22
# Many frames together are unfamiliar if their usual scale is one that hardly any known frames come near.
_NEARLY, _FEW_FRAMES, _FEW_SHARE = 0.75, 4, 0.1


@dataclass(frozen=True)
class PartSizes:
    """Sizes are logarithms of shares of the frame. A frame's scale is its usual box's size over its class's."""

    # NaN for a class with no known part.
    by_class: Array
    # Those of the known frames, in order.
    scales: Array

    @classmethod
    def of(cls, frames: Sequence[tuple[Boxes, float]], classes: int) -> Self:
        """Each frame is its true boxes and its longer side."""
        sizes = [(_sizes(boxes, side), boxes["class_id"]) for boxes, side in frames if len(boxes)]
        by_class = np.full(classes, np.nan)
        for class_id in {class_id for _, class_ids in sizes for class_id in class_ids.tolist()}:
            by_class[class_id] = np.median(np.concatenate([own[class_ids == class_id] for own, class_ids in sizes]))
        return cls(by_class, np.sort([np.median(own - by_class[class_ids]) for own, class_ids in sizes]))

    def scales_of(self, boxes: Boxes, frame_of: Array, sides: Array) -> Array:
        """For each of the frames that have these longer sides. It is NaN where too few boxes say anything."""
        shifts = _sizes(boxes, sides[frame_of]) - self.by_class[boxes["class_id"]]
        shifts, frame_of = shifts[~np.isnan(shifts)], frame_of[~np.isnan(shifts)]
        counts, ranked = np.bincount(frame_of, minlength=len(sides)), shifts[np.lexsort((shifts, frame_of))]
        scales, has_enough = np.full(len(sides), np.nan), counts >= _MIN_BOXES
        starts, counts = (np.cumsum(counts) - counts)[has_enough], counts[has_enough]
        scales[has_enough] = (ranked[starts + (counts - 1) // 2] + ranked[starts + counts // 2]) / 2
        return scales

    def novelty(self, scales: Array) -> Array:
        """Of frames that belong together, such as a video's: each by itself, and all by their usual scale."""
        if len(self.scales) < _MIN_KNOWN:
            return np.zeros(len(scales))
        beyond = np.maximum(self.scales[0] - scales, scales - self.scales[-1])
        novelty = np.nan_to_num(beyond).clip(0) / max(_FLOOR, _TIMES_USUAL * float(np.median(np.diff(self.scales))))
        if len(sized := scales[~np.isnan(scales)]) >= _MIN_TOGETHER:
            usual = float(np.median(sized))
            if (self.scales * usual >= _NEARLY * usual**2).sum() < min(_FEW_FRAMES, _FEW_SHARE * len(self.scales)):
                novelty = novelty.clip(abs(usual) / _FLOOR)
        return np.asarray(novelty)


def _sizes(boxes: Boxes, sides: Array | float) -> Array:
    return np.asarray(np.log(np.sqrt(boxes.sizes.prod(axis=1)).clip(1) / sides))
