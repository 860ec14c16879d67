"""A frame, and what is known about it."""

from dataclasses import dataclass, field

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes

# Only the middle of an ignored box is let off, so that two neighbours are not taken for one part.
IGNORED_SHARE = 0.7


def no_boxes() -> Boxes:
    return Boxes([], label=np.zeros(0, np.int64), score=np.zeros(0, np.float32))


@dataclass(frozen=True)
class Example:
    picture: Array  # uint8 RGB
    boxes: Boxes  # Known parts, with a `label` column.
    complete: bool = True  # Whether everything outside those boxes is background.
    rejected: Boxes = field(default_factory=no_boxes)  # Known not to be parts.
    guessed: Boxes = field(default_factory=no_boxes)  # Probably parts, with a `label` column.
    ignored: Boxes = field(default_factory=no_boxes)  # May be parts, so they are not taught as background.

    @property
    def parts(self) -> Boxes:
        return Boxes.join([self.boxes.only("label"), self.guessed.only("label")])

    def is_ignored(self, boxes: Boxes) -> Array:
        return inside((boxes.xyxy[:, :2] + boxes.xyxy[:, 2:]) / 2, self.ignored.xyxy, IGNORED_SHARE)

    @property
    def side(self) -> float:
        """The side of a square of the same area."""
        return float(np.sqrt(self.picture.shape[0] * self.picture.shape[1]))


def wholly_ignored(xyxy: Array) -> Boxes:
    """Regions that are grown so that their middles, which are what is ignored, are the regions given."""
    return Boxes(xyxy + (xyxy - np.roll(xyxy, 2, axis=1)) * (1 / IGNORED_SHARE - 1) / 2)


def inside(points: Array, xyxy: Array, share: float = 1) -> Array:
    """Which points lie in the middle `share` of any box."""
    offsets = np.abs(2 * points[:, None] - xyxy[:, :2] - xyxy[:, 2:])
    within: Array = (offsets < share * (xyxy[:, 2:] - xyxy[:, :2])).all(axis=2).any(axis=1)
    return within
