"""A sampled frame with its boxes, and the file that holds a batch of them. Evidence and decisions both use it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntFlag
from fractions import Fraction
from itertools import accumulate
from pathlib import Path

import numpy as np

from labelfactory.core.arrays import Array, load_arrays, save_arrays
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import DamagedFileError
from labelfactory.run.job import Job, Source

THUMBNAIL_SIDE, LOOK_SHAPE = 16, (64, 10)
# Format 1 has no shortcuts, and stores each row of the shared columns in full. Formats 1 and 2 have no looks.
_FORMAT = 3
# A carried box repeats these, so each distinct row is stored once.
_SHARED = ("embedding", "feature")
# A stored column keeps its name, whatever the code calls it.
_STORED_NAMES = {"proposal_score": "cue", "part_probability": "part_chance", "class_probability": "class_chance"}
_NAMES_IN_CODE = {stored: name for name, stored in _STORED_NAMES.items()}
# The columns that say how a box came about. `handed_as` is 1 more than the class id that the small detector gave it.
PROVENANCE = ("carried", "handed_as")


class Shortcut(IntFlag):
    """What a frame's boxes owe to something cheaper than a fresh pass of the foundation models."""

    NONE = 0
    # The models ran on it, but some tiles or embeddings come from an earlier frame.
    REUSED = 1
    CARRIED = 2
    HANDED_OVER = 4

    @classmethod
    def allowed_in(cls, job: Job) -> "Shortcut":
        return cls((cls.REUSED | cls.CARRIED) * job.carry | cls.HANDED_OVER * job.recipe.hands_over)


@dataclass(frozen=True)
class Frame:
    # What the frame was cut from: a `content_key` in evidence, a source's name in decisions.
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
    shortcut: int = Shortcut.NONE
    # See `media.looks`. Its region of interest alone is looked at.
    look: Array | None = None

    @classmethod
    def unreadable(cls, origin: str, index: int, time: Fraction | None, problem: str) -> "Frame":
        return cls(origin, index, time, (0, 0), np.zeros((THUMBNAIL_SIDE,) * 2, np.uint8), Boxes([]), problem)

    @property
    def time_s(self) -> float | None:
        return None if self.time is None else float(self.time)

    def with_boxes(self, boxes: Boxes, origin: str | None = None) -> "Frame":
        """`dataclasses.replace`, at a third of its cost."""
        own = (self.index, self.time, self.size, self.thumbnail, boxes, self.problem, self.passed_over, self.shortcut)
        return Frame(origin or self.origin, *own, self.look)

    def detached(self) -> "Frame":
        """A copy to keep. A frame that was read from a file holds views into it, and would keep it all in memory."""
        boxes, look = self.boxes.take(np.arange(len(self.boxes))), None if self.look is None else self.look.copy()
        return replace(self, boxes=boxes, thumbnail=self.thumbnail.copy(), look=look)


def box_ids(source: Source, frame: Frame, boxes: Boxes) -> list[str]:
    """Name boxes by content and position, so that an id survives renaming, moving and deciding again."""
    corners = np.rint(boxes.xyxy).astype(int).tolist()
    return [f"b{source.digest[:12]}{source.copy_tag}-{frame.index}-{'-'.join(map(str, box))}" for box in corners]


def save_frames(path: Path, frames: Sequence[Frame]) -> None:
    boxes = Boxes.join([frame.boxes for frame in frames if not frame.problem] or [Boxes([])])
    rows = [
        [f.origin, f.index, None if f.time is None else str(f.time), *f.size, f.problem, f.passed_over, int(f.shortcut)]
        for f in frames
    ]
    arrays = {
        "counts": np.array([len(frame.boxes) for frame in frames], np.int32),
        "thumbnails": np.stack([frame.thumbnail for frame in frames]),
        "xyxy": boxes.xyxy,
    }
    if looks := [frame.look for frame in frames if frame.look is not None]:
        arrays["looks"] = np.stack([0 * looks[0] if frame.look is None else frame.look for frame in frames])
    arrays |= {_STORED_NAMES.get(name, name): column for name, column in boxes.columns.items()}
    for name in (name for name in _SHARED if name in arrays):
        arrays[f"distinct {name}"], arrays[name] = _distinct_rows(arrays[name])
    has_looks = all(frame.problem or frame.look is not None for frame in frames)
    save_arrays(path, {"frames": rows, "has_looks": has_looks}, arrays, _FORMAT)


def _distinct_rows(column: Array) -> tuple[Array, Array]:
    """Return the distinct rows, and the position of each row among them."""
    numbers: dict[bytes, int] = {}
    positions = np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in column], np.int32)
    return column[np.unique(positions, return_index=True)[1]], positions


class FrameFile:
    """All of a file's boxes at once. Cutting them into frames is the slow part, so it is done on request."""

    def __init__(self, path: Path) -> None:
        header, arrays = load_arrays(path, version=_FORMAT)
        self._distinct = {name: arrays.pop(key) for name in _SHARED if (key := f"distinct {name}") in arrays}
        self.counts, self.thumbnails, self._rows = arrays.pop("counts"), arrays.pop("thumbnails"), header["frames"]
        # A frame that has no look has zeros, which no picture gives.
        self.looks: Array = arrays.pop("looks", np.zeros((len(self.counts), *LOOK_SHAPE), np.uint8))
        self.has_look: Array = self.looks[:, 0].max(axis=1) > 0
        self.boxes = Boxes(arrays.pop("xyxy"), **{_NAMES_IN_CODE.get(name, name): own for name, own in arrays.items()})
        # A file from before checksums can still be checked in part: no model gives an embedding of zeros.
        embeddings = self._distinct.get("embedding", arrays.get("embedding"))
        if embeddings is not None and not embeddings.view(np.uint8).any(axis=-1).all():
            raise DamagedFileError(f"{path} is damaged. Run the command that made it again.")
        self.starts: list[int] = list(accumulate(self.counts.tolist(), initial=0))
        # The origin and index of each frame.
        self.keys: list[tuple[str, int]] = [(row[0], row[1]) for row in self._rows]

    def times_s(self) -> list[float]:
        """Each frame's time, and 0 for a photo."""
        return [float(Fraction(row[2] or 0)) for row in self._rows]

    def longer_sides(self) -> Array:
        return np.array([max(row[3:5]) for row in self._rows])

    def frame(self, at: int) -> Frame:
        origin, index, time, width, height, problem, passed_over, *shortcut = self._rows[at]
        boxes = self.boxes.take(slice(self.starts[at], self.starts[at + 1]))
        boxes.columns |= {name: distinct[boxes[name]] for name, distinct in self._distinct.items()}
        seen = self.thumbnails[at], boxes, problem, passed_over, shortcut[0] if shortcut else Shortcut.NONE
        look = self.looks[at] if self.has_look[at] else None
        return Frame(origin, index, time and Fraction(time), (width, height), *seen, look)


def is_sound(path: Path) -> bool:
    try:
        FrameFile(path)
    except DamagedFileError:
        return False
    return True


def load_frames(path: Path) -> list[Frame]:
    file = FrameFile(path)
    return [file.frame(at) for at in range(len(file.keys))]


def lacks_looks(path: Path) -> bool:
    return not load_arrays(path, _FORMAT, header_only=True)[0].get("has_looks")


def list_frames(path: Path) -> list[tuple[str, int, int]]:
    """The origin, index and shortcut of each frame in a file, from its header alone."""
    rows = load_arrays(path, _FORMAT, header_only=True)[0]["frames"]
    return [(row[0], row[1], row[7] if len(row) > 7 else 0) for row in rows]
