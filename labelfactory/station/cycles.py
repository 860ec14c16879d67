"""`cycles`: recordings in, and a row for each cycle of the work out."""

from collections.abc import Iterable
from dataclasses import replace

from labelfactory.core.files import StrPath, paths_of
from labelfactory.core.progress import SILENT, Progress
from labelfactory.segmentation.card import RecordingKind
from labelfactory.segmentation.features.recordings import kind_of_recording
from labelfactory.segmentation.segmenting import named_recordings
from labelfactory.station.repeats import Cycles, cycles_in
from labelfactory.station.signals import read_signals


def find_cycles(
    files: StrPath | Iterable[StrPath], fps: float | None = None, device: str = "auto", progress: Progress = SILENT
) -> Cycles:
    """A folder stands for its videos. A file may also hold landmarks, or features whose rate is `fps`."""
    given = paths_of(files)
    kind: RecordingKind = next((kind_of_recording(path) for path in given if path.is_file()), "videos")
    signals, problems = read_signals(named_recordings(given, kind), fps, device, progress)
    progress.say("Looking for what repeats.")
    return replace(cycles_in(signals), problems=problems)
