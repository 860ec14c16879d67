"""A shard's frames as pictures, for whatever looks at them."""

from collections.abc import Generator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from PIL import Image

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import UnreadableError
from labelfactory.media.cameras import region_in_pixels
from labelfactory.run.evidence import Shard
from labelfactory.run.footage import Footage
from labelfactory.run.frames import THUMBNAIL_SIDE, Frame
from labelfactory.run.job import Source


@dataclass(frozen=True)
class Decoded:
    source: Source
    index: int
    time: Fraction | None
    # None where it cannot be read, and `problem` says why.
    picture: Image.Image | None
    problem: str = ""

    def as_frame(self, boxes: Boxes, passed_over: int = 0) -> Frame:
        key, sides = (self.source.look_key, self.index, self.time), (THUMBNAIL_SIDE,) * 2
        if self.picture is None:
            return Frame(*key, (0, 0), np.zeros(sides, np.uint8), boxes, self.problem)
        region = region_in_pixels(self.source.roi, self.picture.size)
        thumbnail = self.picture.resize(sides, Image.Resampling.BOX, region).convert("L")
        return Frame(*key, self.picture.size, np.asarray(thumbnail), boxes, passed_over=passed_over)


def decoded_frames(shard: Shard, footage: Footage) -> Generator[Decoded, None, None]:
    for source, index in shard.frames:
        time = footage.timeline(source).time(index) if source.is_video else None
        try:
            yield Decoded(source, index, time, footage.picture(source, index))
        except UnreadableError as error:
            yield Decoded(source, index, time, None, str(error))
