"""A sampled frame with its boxes, and the file that holds a batch of them. Evidence and decisions both use it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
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


def load_frames(path: Path) -> list[Frame]:
    header, arrays = load_arrays(path)
    counts, thumbnails = arrays.pop("counts"), arrays.pop("thumbnails")
    boxes = Boxes(arrays.pop("xyxy"), **arrays)
    frames = []
    for row, own, thumbnail in zip(header["frames"], boxes.split(counts.tolist()), thumbnails, strict=True):
        origin, index, time, width, height, *rest = row
        frames.append(Frame(origin, index, time and Fraction(time), (width, height), thumbnail, own, *rest))
    return frames


def list_frames(path: Path) -> list[tuple[str, int]]:
    """The origin and index of each frame in a file, from its header alone."""
    return [(origin, index) for origin, index, *_ in load_arrays(path, ())[0]["frames"]]
