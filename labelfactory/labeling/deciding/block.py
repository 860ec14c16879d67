"""The candidates of many frames as one set of arrays, since a frame's few boxes are too little work for one call."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import ArrayLike

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.labeling.deciding.folds import folds_of
from labelfactory.labeling.deciding.overlaps import Overlaps
from labelfactory.run.frames import Frame

# Few enough to stay in the processor's cache.
_BOXES, _FRAMES = 1024, 512


class Block:
    def __init__(self, frames: Sequence[Frame]) -> None:
        self.frames, self._counts = frames, np.array([len(frame.boxes) for frame in frames], int)
        # Each frame's rows among the boxes.
        self.rows = [slice(*ends) for ends in pairwise(accumulate(self._counts.tolist(), initial=0))]
        self.boxes = Boxes.join([frame.boxes for frame in frames if len(frame.boxes)] or [Boxes([])])
        if len(self.boxes):
            self.boxes.columns |= {name: self.boxes[name].astype(np.float32) for name in ("embedding", "feature")}
        self.folds = np.array([fold for frame in frames for fold in folds_of(frame)], int)

    def each_box(self, by_frame: ArrayLike) -> Array:
        return np.repeat(by_frame, self._counts)

    @cached_property
    def overlaps(self) -> Overlaps:
        return Overlaps(self.boxes.xyxy, self._counts)


def blocks_of(frames: Iterable[Frame]) -> Iterator[Block]:
    held: list[Frame] = []
    boxes = 0
    for frame in frames:
        held.append(frame)
        boxes += len(frame.boxes)
        if boxes >= _BOXES or len(held) >= _FRAMES:
            yield Block(held)
            held, boxes = [], 0
    if held:
        yield Block(held)
