"""The recordings in a folder, as landmarks, and the spans of them that a step table names."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from labelfactory.actions.hands.extracting import stored_landmarks
from labelfactory.actions.hands.finder import HandFinder, HandSettings
from labelfactory.actions.landmarks import Landmarks, load_landmarks
from labelfactory.core.errors import InputError, UnreadableError
from labelfactory.core.files import OUTPUT_MARKER, file_digest, write_atomically
from labelfactory.core.progress import Progress
from labelfactory.core.steps import Step
from labelfactory.media.catalogue import Catalogue, require_within
from labelfactory.media.sources import walk
from labelfactory.media.video import VIDEO_SUFFIXES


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
        self._catalogue = Catalogue(folder, walk(folder, VIDEO_SUFFIXES | {".npz"}), "landmark files (.npz) or videos")
        self._finder, self._cache, self._progress = HandFinder(hands), cache, progress

    def everything(self) -> list[Landmarks]:
        return [self._load(path) for path in self._catalogue.files]

    def spans(self, steps: Sequence[Step], table: Path) -> tuple[list[Landmarks], list[Span]]:
        """Read only the recordings that the steps name. The spans are in the steps' order."""
        grouped = self._catalogue.grouped(steps, table)
        numbers = {step.video: number for number, own in enumerate(grouped.values()) for step in own}
        recordings = [self._load(path) for path in grouped]
        return recordings, [_span(step, numbers[step.video], recordings, table) for step in steps]

    def _load(self, path: Path) -> Landmarks:
        if path.suffix.lower() == ".npz":
            return load_landmarks(path)
        try:
            write_atomically(self._cache / OUTPUT_MARKER, "")
            stored = self._cache / f"{file_digest(path, sampled=True)}.npz"
            return stored_landmarks(path, stored, self._finder, self._progress)
        except UnreadableError as error:
            raise InputError(f"{path} cannot be read: {error}.") from None


def _span(step: Step, number: int, recordings: Sequence[Landmarks], table: Path) -> Span:
    recording = recordings[number]
    require_within(step, recording.seconds, table)
    start = min(round(step.start_s * recording.fps), len(recording.points) - 1)
    return Span(step, number, start, min(max(round(step.end_s * recording.fps), start + 1), len(recording.points)))
