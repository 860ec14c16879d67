"""The recordings in a folder, as landmarks, and the spans of them that a step table names."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from labelfactory.actions.hands.extracting import stored_landmarks
from labelfactory.actions.hands.finder import HandFinder, HandSettings
from labelfactory.actions.landmarks import Landmarks, load_landmarks
from labelfactory.core.errors import InputError, UnreadableError, suggest
from labelfactory.core.files import OUTPUT_MARKER, file_digest, write_atomically
from labelfactory.core.progress import Progress
from labelfactory.core.steps import Step, require_no_overlap
from labelfactory.media.sources import walk
from labelfactory.media.video import VIDEO_SUFFIXES

_SUFFIXES = VIDEO_SUFFIXES | {".npz"}
# A step may run this far past the end of its recording.
_OVERRUN_S = 1


@dataclass(frozen=True)
class Span:
    step: Step
    # Its recording's position, and its frames there: `start` is included and `end` is not.
    recording: int
    start: int
    end: int


class Shelf:
    """Landmark files, or else videos, whose landmarks are then found and kept in `cache`."""

    def __init__(self, folder: Path, hands: HandSettings, cache: Path, progress: Progress) -> None:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Give one that holds landmark files or videos.")
        self._folder, self._finder, self._cache, self._progress = folder, HandFinder(hands), cache, progress
        by_name = defaultdict(list)
        for path in walk(folder, _SUFFIXES):
            by_name[path.relative_to(folder).with_suffix("").as_posix()].append(path)
        if not by_name:
            raise InputError(f"{folder} holds no landmark files (.npz) and no videos.")
        self._files = {name: [p for p in own if p.suffix.lower() == ".npz"] or own for name, own in by_name.items()}

    def everything(self) -> list[Landmarks]:
        return [self._load(paths[0]) for paths in self._files.values()]

    def spans(self, steps: Sequence[Step], table: Path) -> tuple[list[Landmarks], list[Span]]:
        """Read only the recordings that the steps name. The spans are in the steps' order."""
        paths = {video: self._file_of(step, table) for video, step in {s.video: s for s in reversed(steps)}.items()}
        by_path = defaultdict(list)
        for step in steps:
            by_path[paths[step.video]].append(step)
        for own in by_path.values():
            require_no_overlap(own, table)
        numbers = {path: number for number, path in enumerate(sorted(by_path))}
        recordings = [self._load(path) for path in numbers]
        return recordings, [_span(step, numbers[paths[step.video]], recordings, table) for step in steps]

    def _file_of(self, step: Step, table: Path) -> Path:
        """By its path in the folder, or else its name alone, or else either in another letter case."""
        typed = PurePosixPath(step.video.replace("\\", "/"))
        wanted = (typed.with_suffix("") if typed.suffix.lower() in _SUFFIXES | {".npy"} else typed).as_posix()
        for fold in (str, str.casefold):
            named = [name for name in self._files if f"/{fold(name)}".endswith(f"/{fold(wanted)}")]
            paths = [path for name in ([wanted] if wanted in self._files else named) for path in self._files[name]]
            if len(paths) == 1:
                return paths[0]
            if paths:
                raise InputError(f"{table}, row {step.row}: '{step.video}' could be {paths[0]} or {paths[1]}.")
        raise InputError(
            f"{table}, row {step.row}: there is no '{step.video}' in {self._folder}. {suggest(wanted, self._files)}"
        )

    def _load(self, path: Path) -> Landmarks:
        if path.suffix.lower() == ".npz":
            return load_landmarks(path)
        try:
            write_atomically(self._cache / OUTPUT_MARKER, "")
            return stored_landmarks(
                path, self._cache / f"{file_digest(path, sampled=True)}.npz", self._finder, self._progress
            )
        except UnreadableError as error:
            raise InputError(f"{path} cannot be read: {error}.") from None


def _span(step: Step, number: int, recordings: Sequence[Landmarks], table: Path) -> Span:
    recording = recordings[number]
    if step.start_s >= recording.seconds or step.end_s > recording.seconds + _OVERRUN_S:
        raise InputError(
            f"{table}, row {step.row} runs to {step.end_s:g} s, and {step.video} is {recording.seconds:.1f} s long. "
            "Times are in seconds, not frames."
        )
    start = min(round(step.start_s * recording.fps), len(recording.points) - 1)
    return Span(step, number, start, min(max(round(step.end_s * recording.fps), start + 1), len(recording.points)))
