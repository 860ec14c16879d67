"""Which file in a folder a step table means."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path, PurePosixPath

from labelfactory.core.errors import InputError, suggest
from labelfactory.core.steps import Step, require_no_overlap
from labelfactory.media.names import NameFinder
from labelfactory.media.video import VIDEO_SUFFIXES

RECORDING_SUFFIXES = VIDEO_SUFFIXES | {".npz", ".npy"}
# A step may run this far past the end of its recording.
_OVERRUN_S = 1


def recording_name(typed: str) -> str:
    """Without its extension, so that one table serves a video, its landmarks and its features."""
    path = PurePosixPath(typed.replace("\\", "/"))
    return (path.with_suffix("") if path.suffix.lower() in RECORDING_SUFFIXES else path).as_posix()


def by_recording(steps: Iterable[Step], table: Path) -> dict[str, list[Step]]:
    """Each recording's steps, in order of time."""
    grouped = defaultdict(list)
    for step in steps:
        grouped[recording_name(step.video)].append(step)
    for own in grouped.values():
        own.sort(key=lambda step: step.start_s)
        require_no_overlap(own, table)
    return dict(grouped)


def name_for(path: Path, names: Collection[str]) -> str | None:
    """The one of a table's recordings that the file's path ends with, or else that shares its name."""
    finder, spelt = NameFinder(names), _spelt_as_in_tables(path.absolute())
    return finder.find(spelt) or finder.find(PurePosixPath(spelt).name)


def paired(true: Collection[str], found: Collection[str], truth: Path, table: Path) -> dict[str, str]:
    """For each recording of `truth` that `table` has too, its name there."""
    finder = NameFinder(found)
    pairs = {name: own for name in true if (own := finder.find(name))}
    # A name that is spelt exactly has the first claim.
    pairs = {name: own for name, own in pairs.items() if name == own or own not in true}
    if not pairs:
        raise InputError(f"{truth} and {table} have no recording in common.")
    if len(set(pairs.values())) < len(pairs):
        raise InputError(f"A name in {table} fits several recordings of {truth}. Give each with its folder.")
    return pairs


def require_within(step: Step, seconds: float, table: Path, damage: str = "", hint: str | None = None) -> None:
    if step.start_s >= seconds or step.end_s > seconds + _OVERRUN_S:
        cause = f"It was not read in full: {damage}." if damage else hint or "Times are in seconds, not frames."
        raise InputError(
            f"{table}, row {step.row} runs to {step.end_s:g} s, and {step.video} is {seconds:.1f} s long. {cause}"
        )


class Catalogue:
    """Of files with one name, features come before landmarks, and those before a video."""

    def __init__(self, folder: Path, files: Iterable[Path], kinds: str) -> None:
        """`kinds` says in words what the folder should hold."""
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Give one that holds {kinds}.")
        self._folder, by_name = folder, defaultdict(list)
        for path in files:
            by_name[_spelt_as_in_tables(path.relative_to(folder))].append(path)
        if not by_name:
            raise InputError(f"{folder} holds no {kinds}.")
        self._files = {name: _preferred(own) for name, own in by_name.items()}
        self._by_last_part = defaultdict(list)
        for name in self._files:
            self._by_last_part[_last_part(name)].append(name)

    @property
    def files(self) -> list[Path]:
        return [paths[0] for paths in self._files.values()]

    def grouped(self, steps: Sequence[Step], table: Path) -> dict[Path, list[Step]]:
        paths: dict[str, Path] = {}
        by_path = defaultdict(list)
        for step in steps:
            if step.video not in paths:
                paths[step.video] = self.file_of(step, table)
            by_path[paths[step.video]].append(step)
        for own in by_path.values():
            require_no_overlap(own, table)
        return dict(sorted(by_path.items()))

    def file_of(self, step: Step, table: Path) -> Path:
        """By its path in the folder, or else its name alone, or else either in another letter case.

        Unlike `NameFinder`, it drops no folder from the table's name, or two cameras' rows could go to one file.
        """
        wanted = recording_name(step.video)
        alike = self._by_last_part.get(_last_part(wanted), [])
        for fold in (str, str.casefold):
            named = [name for name in alike if f"/{fold(name)}".endswith(f"/{fold(wanted)}")]
            paths = [path for name in ([wanted] if wanted in self._files else named) for path in self._files[name]]
            if len(paths) == 1:
                return paths[0]
            if paths:
                raise InputError(f"{table}, row {step.row}: '{step.video}' could be {paths[0]} or {paths[1]}.")
        raise InputError(
            f"{table}, row {step.row}: there is no '{step.video}' in {self._folder}. {suggest(wanted, self._files)}"
        )


def _spelt_as_in_tables(path: Path) -> str:
    return unicodedata.normalize("NFC", path.with_suffix("").as_posix())


def _last_part(name: str) -> str:
    return name.rpartition("/")[2].casefold()


def _preferred(paths: list[Path]) -> list[Path]:
    stored = ([path for path in paths if path.suffix.lower() == suffix] for suffix in (".npy", ".npz"))
    return next(filter(None, stored), paths)
