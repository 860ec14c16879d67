"""A sampled frame with its boxes, and the file that holds a batch of them. Evidence and decisions both use it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import accumulate
from pathlib import Path

import numpy as np

from labelfactory.core.arrays import Array, load_arrays, save_arrays
from labelfactory.core.boxes import Boxes
from labelfactory.run.job import Source

THUMBNAIL_SIDE = 16


@dataclass(frozen=True)
class Frame:
    # What the frame was cut from: a `look_key` in evidence, a source's name in decisions.
    origin: str
    index: int
    time: Fraction | None
    size: tuple[int, int]
    thumbnail: Array
    boxes: Boxes
    # Why the frame could not be read. It then has no size and no boxes.
    problem: str = ""
    # Proposals that were too weak to store, or repeated a stored one.
    passed_over: int = 0

    @property
    def time_s(self) -> float | None:
        return None if self.time is None else float(self.time)

    def detached(self) -> "Frame":
        """A copy to keep. A frame that was read from a file holds views into it, and would keep it all in memory."""
        return replace(self, boxes=self.boxes.take(np.arange(len(self.boxes))), thumbnail=self.thumbnail.copy())


def box_ids(source: Source, frame: Frame, boxes: Boxes) -> list[str]:
    """Name boxes by content and position, so that an id survives renaming, moving and deciding again."""
    corners = np.rint(boxes.xyxy).astype(int).tolist()
    return [f"b{source.digest[:12]}{source.copy_tag}-{frame.index}-{'-'.join(map(str, box))}" for box in corners]


def save_frames(path: Path, frames: Sequence[Frame]) -> None:
    boxes = Boxes.join([frame.boxes for frame in frames if not frame.problem] or [Boxes([])])
    rows = [
        [f.origin, f.index, None if f.time is None else str(f.time), *f.size, f.problem, f.passed_over] for f in frames
    ]
    arrays = {
        "counts": np.array([len(frame.boxes) for frame in frames], np.int32),
        "thumbnails": np.stack([frame.thumbnail for frame in frames]),
        "xyxy": boxes.xyxy,
    }
    save_arrays(path, {"frames": rows}, arrays | boxes.columns)


class FrameFile:
    """All of a file's boxes at once. Cutting them into frames is the slow part, so it is done on request."""

    def __init__(self, path: Path) -> None:
        header, arrays = load_arrays(path)
        self.counts, self._thumbnails, self._rows = arrays.pop("counts"), arrays.pop("thumbnails"), header["frames"]
        self.boxes = Boxes(arrays.pop("xyxy"), **arrays)
        self.starts: list[int] = list(accumulate(self.counts.tolist(), initial=0))
        # The origin and index of each frame.
        self.keys: list[tuple[str, int]] = [(row[0], row[1]) for row in self._rows]

    def frame(self, at: int) -> Frame:
        origin, index, time, width, height, *rest = self._rows[at]
        boxes = self.boxes.take(slice(self.starts[at], self.starts[at + 1]))
        return Frame(origin, index, time and Fraction(time), (width, height), self._thumbnails[at], boxes, *rest)


def load_frames(path: Path) -> list[Frame]:
    file = FrameFile(path)
    return [file.frame(at) for at in range(len(file.keys))]


def list_frames(path: Path) -> list[tuple[str, int]]:
    """The origin and index of each frame in a file, from its header alone."""
    return [(origin, index) for origin, index, *_ in load_arrays(path, ())[0]["frames"]]
