"""`cycles`: recordings in, and a row for each cycle of the work out."""

from collections.abc import Iterable
from dataclasses import replace

from labelfactory.core.files import StrPath, paths_of
from labelfactory.core.progress import SILENT, Progress
from labelfactory.segmentation.card import RecordingKind
from labelfactory.segmentation.features.recordings import kind_of_recording
from labelfactory.segmentation.naming import Naming
from labelfactory.segmentation.segmenting import named_recordings
from labelfactory.station.repeats import Cycles, cycles_in
from labelfactory.station.signals import read_signals


def find_cycles(
    files: StrPath | Iterable[StrPath],
    fps: float | None = None,
    device: str = "auto",
    progress: Progress = SILENT,
    naming: Naming | None = None,
) -> Cycles:
    """A folder stands for its videos. A file may also hold landmarks, or features whose rate is `fps`."""
    given = paths_of(files)
    kind: RecordingKind = next((kind_of_recording(path) for path in given if path.is_file()), "videos")
    names, naming = named_recordings(given, kind), naming or Naming()
    naming.require_fit(names.values(), progress)
    signals, problems = read_signals(names, fps, device, progress)
    progress.say("Looking for what repeats.")
    found = cycles_in(signals)
    return replace(found, steps=naming.given_to(found.steps), problems=problems)
