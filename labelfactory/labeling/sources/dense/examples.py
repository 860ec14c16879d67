"""A frame, and what is known about it."""

import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import inside
from labelfactory.labeling.known import IGNORED_SHARE, KnownFrame
from labelfactory.media.cameras import region_in_pixels


@dataclass(frozen=True)
class Example:
    picture: Array  # uint8 RGB
    boxes: Boxes  # Known parts, with a `label` column, which is a position among the head's classes.
    complete: bool  # Whether everything outside those boxes is background.
    rejected: Boxes  # Known not to be parts.
    guessed: Boxes  # Probably parts, with a `label` column.
    ignored: Boxes  # May be parts, so their middles are not taught as background.

    @classmethod
    def of(cls, frame: KnownFrame, picture: Array, class_ids: list[int]) -> Self:
        height, width = picture.shape[:2]
        roi = region_in_pixels(frame.source.roi, (width, height))
        left, top, right, bottom = max(roi[0], frame.span[0]), roi[1], min(roi[2], frame.span[1]), roi[3]
        unseen = Boxes(
            [(0, 0, left, height), (right, 0, width, height), (0, 0, width, top), (0, bottom, width, height)]
        )
        xyxy = unseen.clipped(width, height).xyxy
        grown = Boxes(xyxy + (xyxy - np.roll(xyxy, 2, axis=1)) * (1 / IGNORED_SHARE - 1) / 2)
        parts, guessed = (
            Boxes([box for box, _ in pairs], label=np.searchsorted(class_ids, [own for _, own in pairs]))
            for pairs in (frame.parts, [pair for pair in frame.guessed if pair[1] in class_ids])
        )
        return cls(
            picture, parts, frame.complete, Boxes(frame.rejected), guessed, Boxes.join([Boxes(frame.unsettled), grown])
        )

    @property
    def parts(self) -> Boxes:
        return Boxes.join([self.boxes.only("label"), self.guessed.only("label")])

    @property
    def seed(self) -> int:
        """For all that is drawn at random from this frame."""
        return zlib.crc32(self.picture[::8, ::8].tobytes())

    def is_ignored(self, boxes: Boxes) -> Array:
        return inside(boxes.centres, self.ignored.xyxy, IGNORED_SHARE)

    @property
    def side(self) -> float:
        """The side of a square of the same area."""
        return float(np.sqrt(self.picture.shape[0] * self.picture.shape[1]))
