"""A shard's frames as pictures, for whatever looks at them."""

from collections.abc import Generator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import UnreadableError
from labelfactory.media.cameras import region_in_pixels
from labelfactory.run.footage import Footage
from labelfactory.run.frames import THUMBNAIL_SIDE, Frame, Shortcut
from labelfactory.run.job import Source
from labelfactory.run.shards import Shard


@dataclass(frozen=True)
class Decoded:
    source: Source
    index: int
    time: Fraction | None
    # None where it cannot be read, and `problem` says why.
    picture: Image.Image | None
    problem: str = ""

    def as_frame(self, boxes: Boxes, passed_over: int = 0, shortcut: Shortcut = Shortcut.NONE) -> Frame:
        key = self.source.look_key, self.index, self.time
        if self.picture is None:
            return Frame.unreadable(*key, self.problem)
        thumbnail = thumbnail_of(self.picture, region_in_pixels(self.source.roi, self.picture.size))
        return Frame(*key, self.picture.size, thumbnail, boxes, passed_over=passed_over, shortcut=shortcut)


def thumbnail_of(picture: Image.Image, region: tuple[int, int, int, int] | None = None) -> Array:
    return np.asarray(picture.resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BOX, region).convert("L"))


def decoded_frames(shard: Shard, footage: Footage) -> Generator[Decoded, None, None]:
    for source, index in shard:
        time = footage.timeline(source).time(index) if source.is_video else None
        try:
            yield Decoded(source, index, time, footage.picture(source, index))
        except UnreadableError as error:
            yield Decoded(source, index, time, None, str(error))
