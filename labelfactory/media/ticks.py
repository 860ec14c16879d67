"""A video at an even rate: a frame for each tick, whatever its own timestamps are."""

from collections.abc import Generator, Iterable
from contextlib import closing
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from labelfactory.core.errors import UnreadableError
from labelfactory.core.files import file_digest
from labelfactory.media.timeline import read_timeline
from labelfactory.media.video import VideoReader, fitted

MAX_HOURS = 48


class Ticks:
    def __init__(self, path: Path, fps: float, offset_s: float = 0) -> None:
        """Tick 0 is at `offset_s`. A tick outside the video gets the frame at that end."""
        try:
            self.timeline = read_timeline(path)
        except UnreadableError as error:
            raise UnreadableError(f"{path} cannot be read: {error}.") from None
        self.path, self.fps, self.offset_s = path, fps, offset_s
        self._times = (self.timeline.stamps - self.timeline.stamps[0]) * float(self.timeline.time_base)
        self.seconds = len(self.timeline) / self.timeline.at_even_rate()[0]
        if self.seconds > MAX_HOURS * 3600:
            raise UnreadableError(f"{path} is over the limit of {MAX_HOURS} hours, or its clock jumps. Split it.")
        self.count = max(1, round(self.seconds * fps))

    @cached_property
    def digest(self) -> str:
        return file_digest(self.path, sampled=True)

    def pictures(self, ticks: Iterable[float], side: int | None = None) -> Generator[Image.Image, None, None]:
        """A tick may be a fraction. A frame that cannot be decoded is stood in for by the one before.

        All have the size of the video's first frame, or are shrunk until its shorter side is `side`, which is quicker.
        """
        indices = [*map(self._index_at, ticks)]
        with closing(VideoReader(self.path, self.timeline, indices)) as reader:
            picture, first = None, reader.raw_frame(0)
            scale = min(1, side / min(first.size)) if side and first else 1

            def read(index: int) -> Image.Image | None:
                if (frame := reader.raw_frame(index)) is None:
                    return None
                return frame.reduced(scale) if scale < 1 else frame.picture()

            for index in indices:
                if not (picture := read(index) or picture or read(0)):
                    raise UnreadableError(f"{self.path} cannot be read: its first frame is broken.")
                width, height = (max(1, round(own * scale)) for own in first.size) if first else picture.size
                yield fitted(picture, (width, height))

    def _index_at(self, tick: float) -> int:
        """The next frame, unless that belongs to a later tick: cameras that record only motion leave long gaps."""
        time = tick / self.fps + self.offset_s - 1e-3
        index = min(int(np.searchsorted(self._times, time)), len(self._times) - 1)
        return index - 1 if index and self._times[index] >= time + 1 / self.fps else index
