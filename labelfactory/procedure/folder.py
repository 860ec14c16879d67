"""A procedure's folder: the YAML, what was seen in the expert's video, a copy of that video, and the object model."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from labelfactory.core.arrays import Array, load_arrays, save_arrays
from labelfactory.core.errors import InputError
from labelfactory.procedure.document import Procedure, read_procedure
from labelfactory.procedure.objects.finder import ObjectFinder

YAML_NAME, REFERENCE_NAME = "procedure.yaml", "expert/reference.safetensors"


@dataclass(frozen=True)
class Reference:
    # Of the expert's video, the backbone and the object model, which is empty if there is none.
    video_digest: str
    backbone_digest: str
    objects_digest: str
    seconds: float
    # (ticks, dimensions) of each block.
    features: dict[str, Array]
    # Where in the frame the work goes on.
    activity: Array

    def save(self, folder: Path) -> None:
        header = {name: value for name, value in vars(self).items() if isinstance(value, str | float)}
        save_arrays(folder / REFERENCE_NAME, header, self.features | {"activity": self.activity})

    @classmethod
    def load(cls, folder: Path) -> Self:
        if not (folder / REFERENCE_NAME).is_file():
            raise InputError(f"{folder} is not a procedure. Give the --out of `labelfactory procedure build`.")
        header, arrays = load_arrays(folder / REFERENCE_NAME)
        return cls(**header, activity=arrays.pop("activity"), features=arrays)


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
        return read_procedure(self.path / YAML_NAME, self.reference.seconds, self.known_objects)
