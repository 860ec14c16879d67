"""Choosing keyframes from the pixels alone, while a video is decoded."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from fractions import Fraction

import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array
from labelfactory.core.errors import UnreadableError
from labelfactory.labeling.extraction.candidates import Candidates
from labelfactory.media.cameras import region_in_pixels
from labelfactory.media.looks import SIDE, look_of
from labelfactory.media.video import RawFrame
from labelfactory.run.footage import Footage
from labelfactory.run.job import Source
from labelfactory.run.shards import Shard
from labelfactory.tracking.previews import Preview, preview_scale

# While anything moves, keyframes are no further apart than this.
_MAX_GAP_S, _MAX_GAP_FRAMES = Fraction(6, 5), 36
# Across a longer step, flow could take one part for the next one like it.
MAX_STEP_S = Fraction(1, 4)
# Any frame may yet become a keyframe, so it is held at full size.
_MAX_HELD_PIXELS, _MAX_HELD_FRAMES = 250_000_000, 64
_LOOKED_SIDE = 1.4 * SIDE


class Role(Enum):
    KEY = auto()
    # Nothing has changed since the last keyframe.
    STILL = auto()
    BETWEEN = auto()


@dataclass
class PendingFrame:
    source: Source
    index: int
    time: Fraction
    preview: Preview
    look: Array
    # Dropped once it is known that the models will not need it.
    raw_frame: RawFrame | None
    role: Role = Role.BETWEEN
    candidates: Candidates | None = None
    # For a still frame, the keyframe whose boxes it has.
    copied_from: Preview | None = None

    @property
    def result(self) -> Candidates:
        assert self.candidates
        return self.candidates


@dataclass(frozen=True)
class BrokenFrame:
    """A frame that cannot be decoded."""

    index: int
    time: Fraction
    problem: str


def batches_of(
    shard: Shard, footage: Footage, part_side: float, keyframes: int
) -> Generator[list[PendingFrame] | BrokenFrame, None, None]:
    """Yield the frames in order. A batch has up to so many keyframes, and never ends between two."""
    batch: list[PendingFrame] = []
    for frame in _with_roles(_with_previews(shard, footage, part_side)):
        if isinstance(frame, BrokenFrame):
            if batch:
                yield batch
            yield frame
            batch = []
            continue
        batch.append(frame)
        if frame.role != Role.BETWEEN and _is_full(batch, keyframes):
            yield batch
            batch = []
    if batch:
        yield batch


def _is_full(batch: list[PendingFrame], keyframes: int) -> bool:
    held = sum(frame.raw_frame.size[0] * frame.raw_frame.size[1] for frame in batch if frame.raw_frame)
    keys = sum(frame.role == Role.KEY for frame in batch)
    return keys >= keyframes or held >= _MAX_HELD_PIXELS or len(batch) >= _MAX_HELD_FRAMES


def _with_previews(shard: Shard, footage: Footage, part_side: float) -> Iterator[PendingFrame | BrokenFrame]:
    for source, index in shard:
        time = footage.timeline(source).time(index)
        try:
            raw_frame = footage.raw_frame(source, index)
        except UnreadableError as error:
            yield BrokenFrame(index, time, str(error))
            continue
        reduced = raw_frame.reduced(preview_scale(raw_frame.size, part_side))
        region = region_in_pixels(source.roi, raw_frame.size)
        preview = Preview(reduced, raw_frame.size, region, part_side)
        yield PendingFrame(source, index, time, preview, _look_of(raw_frame, reduced, region), raw_frame)


def _look_of(raw_frame: RawFrame, reduced: Image.Image, region: tuple[int, int, int, int]) -> Array:
    """A region that is small in the reduced picture would look blurred, beside the same frame at full size."""
    scale = min(1, _LOOKED_SIDE / min(region[2] - region[0], region[3] - region[1]))
    picture = reduced if reduced.width >= round(scale * raw_frame.size[0]) else raw_frame.reduced(scale)
    left, top, right, bottom = np.multiply(region, picture.size * 2) / (raw_frame.size * 2)
    return look_of(picture, (left, top, right, bottom))


def _with_roles(frames: Iterator[PendingFrame | BrokenFrame]) -> Iterator[PendingFrame | BrokenFrame]:
    """Frames wait from the first change until the gap is full. The last of them is then a keyframe."""
    keyframe: PendingFrame | None = None
    waiting: list[PendingFrame] = []
    since = Fraction(0)
    for frame in frames:
        continues = (
            isinstance(frame, PendingFrame) and keyframe is not None and frame.preview.size == keyframe.preview.size
        )
        if waiting and not (continues and _may_wait(frame.time, waiting, since)):
            keyframe, since = waiting[-1], waiting[-1].time
            yield from _closed(waiting)
            waiting = []
        if isinstance(frame, BrokenFrame):
            keyframe = None
        elif keyframe is None or not continues:
            keyframe, frame.role = frame, Role.KEY
        elif waiting or frame.preview.differs_from(keyframe.preview):
            waiting.append(frame)
            continue
        else:
            frame.role = Role.STILL
        since = frame.time
        yield frame
    yield from _closed(waiting)


def _may_wait(time: Fraction, waiting: list[PendingFrame], since: Fraction) -> bool:
    return time - waiting[-1].time <= MAX_STEP_S and time - since <= _MAX_GAP_S and len(waiting) < _MAX_GAP_FRAMES


def _closed(waiting: list[PendingFrame]) -> list[PendingFrame]:
    if waiting:
        waiting[-1].role = Role.KEY
    return waiting
