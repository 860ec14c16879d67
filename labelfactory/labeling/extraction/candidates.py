"""What passes to and from a source of candidates for one frame."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple, Protocol

import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError, UnreadableError
from labelfactory.core.geometry import intersection_over_area
from labelfactory.media.cameras import region_in_pixels
from labelfactory.media.looks import look_of, miniature
from labelfactory.models.tiling import View
from labelfactory.run.footage import Footage
from labelfactory.run.frames import THUMBNAIL_SIDE, Frame, Shortcut
from labelfactory.run.job import Source
from labelfactory.run.shards import Shard
from labelfactory.tracking.previews import Preview


class Proposed(NamedTuple):
    """What the proposer said of one view, and of which frame."""

    strong: Boxes
    proposals: int
    preview: Preview | None


@dataclass(frozen=True)
class KeyframeCache:
    """What a keyframe leaves for the next."""

    views: Mapping[View, Proposed] = field(default_factory=dict)
    # Where its embeddings were taken, with the columns `embedding`, `embedded_on` and `cells`.
    embedded: Boxes = field(default_factory=lambda: Boxes([]))


@dataclass(frozen=True)
class FrameInput:
    source: Source
    picture: Image.Image
    # Only a keyframe has these.
    index: int = 0
    preview: Preview | None = None
    cache: KeyframeCache = field(default_factory=KeyframeCache)


@dataclass(frozen=True)
class Candidates:
    # With the column `proposal_score`. Stored ones also have `embedding`, and whatever their source's scorer needs.
    boxes: Boxes
    passed_over: int
    shortcut: Shortcut
    cache: KeyframeCache = field(default_factory=KeyframeCache)


class Finder(Protocol):
    def find(self, inputs: Sequence[FrameInput]) -> list[Candidates]:
        """Return each frame's candidates."""


@dataclass(frozen=True)
class DecodedFrame:
    source: Source
    index: int
    time: Fraction | None
    # None where it cannot be read, and `problem` says why.
    picture: Image.Image | None
    problem: str = ""

    def as_frame(self, boxes: Boxes, passed_over: int = 0, shortcut: Shortcut = Shortcut.NONE) -> Frame:
        key = self.source.content_key, self.index, self.time
        if self.picture is None:
            return Frame.unreadable(*key, self.problem)
        small = miniature(self.picture, region_in_pixels(self.source.roi, self.picture.size))
        return Frame(*key, self.picture.size, thumbnail_of(small), boxes, "", passed_over, shortcut, look_of(small))


def in_region(found: Boxes, source: Source, size: tuple[int, int]) -> Boxes:
    """The boxes that lie mostly within the camera's region of interest, clipped to it."""
    region = region_in_pixels(source.roi, size)
    return found.take(intersection_over_area(found.xyxy, np.array([region]))[:, 0] > 0.5).within(region)


def thumbnail_of(picture: Image.Image) -> Array:
    return np.asarray(picture.resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BOX).convert("L"))


def look_at(footage: Footage, source: Source, index: int) -> Array | None:
    """For a frame whose look was not stored. None where it cannot be read."""
    with suppress(InputError, OSError):
        picture = footage.picture(source, index)
        return look_of(picture, region_in_pixels(source.roi, picture.size))
    return None


def decoded_frames(shard: Shard, footage: Footage) -> Generator[DecodedFrame, None, None]:
    for source, index in shard:
        time = footage.timeline(source).time(index) if source.is_video else None
        try:
            yield DecodedFrame(source, index, time, footage.picture(source, index))
        except UnreadableError as error:
            yield DecodedFrame(source, index, time, None, str(error))
