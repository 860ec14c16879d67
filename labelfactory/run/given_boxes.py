"""Another tool's boxes as a run keeps them, so that it needs their file only once."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from labelfactory.core.arrays import load_arrays, save_arrays
from labelfactory.core.boxes import Boxes
from labelfactory.core.files import fingerprint
from labelfactory.run.verdicts.resolve import FrameKey

GIVEN_NAME = "given.safetensors"


@dataclass(frozen=True)
class GivenBoxes:
    classes: list[str]
    # In the frames' pixels, with the columns `score` and `class_id`, which is a position in `classes`.
    frames: dict[FrameKey, Boxes]
    # False where the tool writes nothing about a frame on which it found nothing.
    lists_empty_frames: bool

    def on(self, key: FrameKey) -> Boxes | None:
        """None where they say nothing of the frame."""
        return self.frames.get(key, None if self.lists_empty_frames else _nothing())

    @property
    def digest(self) -> str:
        rows = [[*key, own.xyxy.tolist(), own["class_id"].tolist(), own["score"].tolist()] for key, own in self._sorted]
        return fingerprint([self.classes, self.lists_empty_frames, [fingerprint(row) for row in rows]])

    def save(self, path: Path) -> None:
        boxes = Boxes.join([*(own for _, own in self._sorted), _nothing()])
        header = {"classes": self.classes, "lists_empty_frames": self.lists_empty_frames}
        frames = [[*key, len(own)] for key, own in self._sorted]
        save_arrays(path, header | {"frames": frames}, boxes.columns | {"xyxy": boxes.xyxy})

    @classmethod
    def load(cls, path: Path) -> Self:
        header, arrays = load_arrays(path)
        parts = Boxes(**arrays).split(count for *_, count in header["frames"])
        frames = {(digest, index): own for (digest, index, _), own in zip(header["frames"], parts, strict=True)}
        return cls(header["classes"], frames, header["lists_empty_frames"])

    @property
    def _sorted(self) -> Sequence[tuple[FrameKey, Boxes]]:
        return sorted(self.frames.items(), key=lambda item: item[0])


def _nothing() -> Boxes:
    return Boxes([], score=np.zeros(0, np.float32), class_id=np.zeros(0, np.int32))
