"""The list of a run's versions: a file for each, written once, that holds what changed since the one before it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel

from labelfactory.core.arrays import load_arrays, save_arrays
from labelfactory.core.errors import DamagedFileError, InputError
from labelfactory.core.files import sole_writer
from labelfactory.run.versions.snapshot import Snapshot

# Reading a version goes through every one that it builds on, so after so many the labels are stored whole again.
_MAX_CHAIN = 32
_FOR_EVER = -1
_FILES = "[0-9]" * 6 + "-*.safetensors"


class Version(BaseModel):
    """A dataset that a run has published. Labels that come back, as after an undo, have the same `version` again."""

    version: str
    at: datetime
    cause: str
    # The dataset's images and boxes, its doubtful boxes, and the frames that it leaves out, by the reason.
    train: int
    val: int
    boxes: int
    masked_boxes: int
    left_out: dict[str, int]
    test_frames: int
    grades: dict[str, str]


class VersionStore:
    """Reading needs no lock: a version appears whole or not at all."""

    def __init__(self, run_folder: Path) -> None:
        self._run_folder, self.folder = run_folder, run_folder / "versions"

    def read(self) -> list[Version]:
        """Oldest first, without any that is damaged past reading."""
        return [version for path in self._paths() if (version := _version_in(path))]

    def damaged(self) -> list[Path]:
        return [path for path in self._paths() if not _version_in(path)]

    def __bool__(self) -> bool:
        return bool(self._paths())

    def open(self, name: str) -> tuple[Version, Snapshot]:
        """`name` may be just the beginning of a version."""
        paths = [path for path in self._paths() if name and _name_of(path).startswith(name.lower())]
        if len(names := sorted(set(map(_name_of, paths)))) != 1:
            fault = f"has several versions that begin with '{name}'" if names else f"has no version '{name}'"
            raise InputError(f"{self._run_folder} {fault}. `labelfactory versions` lists them.")
        for path in paths[:-1]:
            with suppress(DamagedFileError):
                return self._load(path)[:2]
        return self._load(paths[-1])[:2]

    @contextmanager
    def adding(self) -> Iterator["Successor"]:
        with sole_writer(self.folder, _FOR_EVER):
            paths, latest = self._paths(), None
            with suppress(DamagedFileError):
                latest = self._load(paths[-1]) if paths else None
            yield Successor(self.folder, paths[-1] if paths else None, *(latest or (None, Snapshot(), 0)))

    def _paths(self) -> list[Path]:
        return sorted(self.folder.glob(_FILES))

    def _load(self, path: Path) -> tuple[Version, Snapshot, int]:
        """Also return the number of files that it took."""
        chain, link, snapshot = [], path.name, Snapshot()
        while link:
            try:
                chain.append(load_arrays(self.folder / link))
            except DamagedFileError:
                raise DamagedFileError(
                    f"{self.folder / link} is damaged or missing, so version {_name_of(path)} cannot be read. "
                    "Restore the file from a copy."
                ) from None
            link = chain[-1][0]["builds_on"]
        for _, deltas in reversed(chain):
            snapshot = snapshot.after(deltas)
        return Version.model_validate(chain[0][0]), snapshot, len(chain)


class Successor:
    """The place after a run's last version. `last` is None where there is none, or it is damaged."""

    def __init__(self, folder: Path, path: Path | None, last: Version | None, labels: Snapshot, chain: int) -> None:
        self._folder, self._path, self.last, self.last_labels, self._chain = folder, path, last, labels, chain

    def write(self, version: Version, labels: Snapshot) -> None:
        builds_on = self._path.name if self._path and 0 < self._chain < _MAX_CHAIN else ""
        number = int(self._path.name.partition("-")[0]) + 1 if self._path else 1
        save_arrays(
            self._folder / f"{number:06d}-{version.version}.safetensors",
            version.model_dump(mode="json") | {"builds_on": builds_on},
            labels.delta_from(self.last_labels if builds_on else Snapshot()),
        )


def _name_of(path: Path) -> str:
    return path.stem.partition("-")[2]


def _version_in(path: Path) -> Version | None:
    with suppress(DamagedFileError, ValueError):
        return Version.model_validate(load_arrays(path, header_only=True)[0])
    return None
