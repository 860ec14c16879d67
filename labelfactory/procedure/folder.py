"""A procedure's folder: the YAML, what was seen in the experts' videos, a copy of the first, and the object model."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from labelfactory.core.arrays import Array, load_arrays, save_arrays
from labelfactory.core.errors import InputError
from labelfactory.procedure.document import Procedure, StepEntry, read_procedure
from labelfactory.procedure.objects.finder import ObjectFinder
from labelfactory.procedure.observations import BLOCKS
from labelfactory.procedure.takes import Take, usual_seconds
from labelfactory.segmentation.features.motion import Point, busiest_point

YAML_NAME, REFERENCE_NAME = "procedure.yaml", "expert/reference.safetensors"
_FORMAT = 2


@dataclass(frozen=True)
class Reference:
    # Of the expert's video, the backbone and the object model, which is empty if there is none.
    video_digest: str
    backbone_digest: str
    objects_digest: str
    seconds: float
    # The first is the expert's video, to which the times in the YAML refer.
    takes: list[Take]
    # Where in the frame the work goes on, and the middle of the part that is looked at closely.
    activity: Array
    work_area: Point

    def save(self, folder: Path) -> None:
        header = {name: value for name, value in vars(self).items() if isinstance(value, str | float | tuple)}
        arrays = self.takes[0].features | {"activity": self.activity}
        for at, take in enumerate(self.takes[1:], 1):
            arrays |= {f"{at}/{name}": own for name, own in (take.features | {"ticks": take.expert_ticks}).items()}
        save_arrays(folder / REFERENCE_NAME, header | {"takes": len(self.takes)}, arrays, _FORMAT)

    @classmethod
    def load(cls, folder: Path) -> Self:
        if not (folder / REFERENCE_NAME).is_file():
            raise InputError(f"{folder} is not a procedure. Give the --out of `labelfactory procedure build`.")
        header, arrays = load_arrays(folder / REFERENCE_NAME, _FORMAT)
        # Format 1 has one take, whose work area lay round its busiest point.
        x, y = header.pop("work_area", busiest_point(arrays["activity"]).tolist())
        takes = [Take({name: arrays[name] for name in BLOCKS}, np.arange(len(arrays["motion"])))]
        for at in range(1, header.pop("takes", 1)):
            takes.append(Take({name: arrays[f"{at}/{name}"] for name in BLOCKS}, arrays[f"{at}/ticks"]))
        return cls(**header, takes=takes, activity=arrays["activity"], work_area=(x, y))


def video_copy(folder: Path, digest: str) -> Path:
    return folder / "expert" / f"video-{digest}.mp4"


def other_video_copies(folder: Path, digest: str) -> set[Path]:
    any_copy = video_copy(Path(), "[0-9a-f]" * len(digest))
    return set(folder.glob(any_copy.as_posix())) - {video_copy(folder, digest)}


def objects_copy(folder: Path, digest: str) -> Path:
    return folder / "expert" / f"objects-{digest}"


class ProcedureFolder:
    def __init__(self, path: Path, device: str = "auto") -> None:
        self.path, self.reference = path, Reference.load(path)
        digest = self.reference.objects_digest
        self.finder = ObjectFinder(objects_copy(path, digest), device) if digest else None
        self.video = video_copy(path, self.reference.video_digest)

    @property
    def known_objects(self) -> list[str]:
        return self.finder.classes if self.finder else []

    @cached_property
    def procedure(self) -> Procedure:
        procedure = read_procedure(self.path / YAML_NAME, self.reference.seconds, self.known_objects)
        if len(self.reference.takes) == 1:
            return procedure
        return procedure.model_copy(update={"steps": [*map(self._timed, procedure.steps)]})

    def _timed(self, entry: StepEntry) -> StepEntry:
        seconds = entry.seconds or usual_seconds(entry, self.reference.takes)
        return entry.model_copy(update={"seconds": seconds, "steps": [*map(self._timed, entry.steps)]})
