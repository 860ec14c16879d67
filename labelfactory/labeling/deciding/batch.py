"""The candidates of many frames as one set of arrays, with how they overlap and which fold each is in."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import ArrayLike

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import Overlaps
from labelfactory.run.evidence import Evidence
from labelfactory.run.footage import Selection, count_frames, thinned
from labelfactory.run.frames import Frame
from labelfactory.run.verdicts.resolve import ResolvedVerdicts

FOLDS = 4

_SAMPLE_FRAMES, _SAMPLE_BOXES = 2000, 12_000
# Few enough to stay in the processor's cache.
_BOXES, _FRAMES = 1024, 512


def folds_of(frame: Frame) -> list[int]:
    """A box is in the fold of the frame that it was embedded on. `embedded_on` is 1 more than its index, if known."""
    indices = [after - 1 if after else frame.index for after in frame.boxes.get("embedded_on").tolist()]
    folds = {index: zlib.crc32(f"{frame.origin} {index}".encode()) % FOLDS for index in set(indices)}
    return [folds[index] for index in indices]


class CandidateBatch:
    def __init__(self, frames: Sequence[Frame]) -> None:
        self.frames, self._counts = frames, np.array([len(frame.boxes) for frame in frames], int)
        # Each frame's rows among the boxes.
        self.rows = [slice(*ends) for ends in pairwise(accumulate(self._counts.tolist(), initial=0))]
        self.boxes = Boxes.join([frame.boxes for frame in frames if len(frame.boxes)] or [Boxes([])])
        if len(self.boxes):
            # Not every source's candidates have a feature.
            vectors = {name: self.boxes.get(name, np.zeros((0, 0))) for name in ("embedding", "feature")}
            self.boxes.columns |= {name: column.astype(np.float32) for name, column in vectors.items()}

    @cached_property
    def folds(self) -> Array:
        return np.array([fold for frame in self.frames for fold in folds_of(frame)], int)

    def each_box(self, by_frame: ArrayLike) -> Array:
        return np.repeat(by_frame, self._counts)

    @cached_property
    def overlaps(self) -> Overlaps:
        return Overlaps(self.boxes.xyxy, frames=self.each_box(np.arange(len(self.frames))))


def batches_of(frames: Iterable[Frame]) -> Iterator[CandidateBatch]:
    held: list[Frame] = []
    boxes = 0
    for frame in frames:
        held.append(frame)
        boxes += len(frame.boxes)
        if boxes >= _BOXES or len(held) >= _FRAMES:
            yield CandidateBatch(held)
            held, boxes = [], 0
    if held:
        yield CandidateBatch(held)


def sample_of(evidence: Evidence, selection: Selection, verdicts: ResolvedVerdicts) -> list[Frame]:
    """Frames with boxes, spread over the run. Content sets the order, so file names and copies change nothing."""
    distinct = {source.content_key: (source, indices) for source, indices in selection}
    ordered = [distinct[key] for key in sorted(distinct)]
    # A carried box only repeats its keyframe's evidence.
    seen = evidence.by_teacher(ordered)
    frames = (
        frame
        for source, indices in thinned(seen if count_frames(seen) else ordered, _SAMPLE_FRAMES)
        for frame in evidence.read(source, indices)
        if not verdicts.is_held_out(source.digest, frame.time_s)
    )
    kept: list[Frame] = []
    step, boxes = 1, 0
    for number, frame in enumerate(frame for frame in frames if len(frame.boxes)):
        if number % step == 0:
            kept.append(frame.detached())
            boxes += len(frame.boxes)
        if boxes > _SAMPLE_BOXES and len(kept) > 1:
            kept, step = kept[::2], 2 * step
            boxes = sum(len(frame.boxes) for frame in kept)
    return kept
