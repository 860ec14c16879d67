"""A fit of the dense source as it is stored. Like a plan, it is made once and never changed."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from labelfactory.core.arrays import Array, is_intact, load_arrays, save_arrays
from labelfactory.core.boxes import Boxes
from labelfactory.run.verdicts.resolve import FrameKey

FIT_NAME = "head.safetensors"
# Format 1 has no held-out boxes, and formats 1 and 2 have nothing that a refit could go on from.
# Before format 4, the head's boxes were taken as they came.
_FORMAT = 4
_COLUMNS = ("class_id", "score", "accepted")


@dataclass(frozen=True)
class Fit:
    # The run's class id for each of the head's outputs.
    class_ids: list[int]
    # In the footage's pixels, the typical side of the smaller parts. In patches, the usual longer side of a part.
    part_side: float
    part_patches: float
    # The weights of the head and of the folds' heads, and the thresholds.
    arrays: dict[str, Array]
    # Its boxes in the trial, on frames that it had not been fitted on.
    held_out: dict[FrameKey, Boxes]
    # What the fit took, and what the backbone takes for a frame, in seconds.
    fit_s: float = 0
    frame_s: float = 0
    # For each frame that it was fitted on: its digest, its index, its fold and a fingerprint of its known boxes.
    taught: list[tuple[str, int, int, str]] = field(default_factory=list)
    half_f1: float | None = None
    # As in `Fitted`.
    guessed_on: list[tuple[str, float | None]] = field(default_factory=list)

    def save(self, path: Path) -> None:
        header = {name: value for name, value in vars(self).items() if name not in ("arrays", "held_out")}
        header["frames"] = [[*key, len(boxes)] for key, boxes in self.held_out.items()]
        boxes = Boxes.join(list(self.held_out.values()))
        held_out = {f"held_out.{name}": column for name, column in (boxes.columns | {"xyxy": boxes.xyxy}).items()}
        save_arrays(path, header, self.arrays | held_out, _FORMAT)

    @classmethod
    def load(cls, path: Path) -> Self:
        header, arrays = load_arrays(path, _FORMAT)
        header.pop("choice", None)
        held_out = {}
        if frames := header.pop("frames", None):
            boxes = Boxes(**{name: arrays.pop(f"held_out.{name}") for name in ("xyxy", *_COLUMNS)})
            keys, counts = [(digest, index) for digest, index, _ in frames], [count for *_, count in frames]
            held_out = dict(zip(keys, boxes.split(counts), strict=True))
        return cls(arrays=arrays, held_out=held_out, **header)

    @staticmethod
    def is_stored(path: Path) -> bool:
        return is_intact(path, _FORMAT)
