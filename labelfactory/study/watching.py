"""The parts of a study's page that lead to the videos: the run chart, and each step at its fastest and slowest."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import quote

from labelfactory.core.errors import InputError
from labelfactory.core.progress import Progress
from labelfactory.core.steps import Step
from labelfactory.core.wording import counted
from labelfactory.media.catalogue import Catalogue, by_recording, recording_name
from labelfactory.media.sources import walk
from labelfactory.media.video import VIDEO_SUFFIXES
from labelfactory.report.charts import Axis
from labelfactory.report.timelines import colours_of
from labelfactory.study.cycles import Cycle

# A browser loads only so many videos on one page.
_MAX_COMPARED = 20


def video_addresses(
    steps: Sequence[Step], table: Path, folder: Path | None, out: Path, progress: Progress
) -> dict[str, str]:
    """Each recording's video, as seen from `out`. It is sought in the folder, and then beside the table."""
    paths, problems = dict[str, Path](), list[InputError]()
    catalogue = Catalogue(folder, walk(folder, VIDEO_SUFFIXES), "videos") if folder else None
    for name, (first, *_) in by_recording(steps, table).items():
        try:
            if path := catalogue.file_of(first, table) if catalogue else _beside(table, first.video):
                paths[name] = path
        except InputError as error:
            if path := _beside(table, first.video):
                paths[name] = path
            else:
                problems.append(error)
    if problems and not paths:
        raise problems[0]
    if problems:
        progress.say(f"The report cannot play {counted(len(problems), 'recording')}. {problems[0]}")
    return {name: quote(os.fsencode(os.path.relpath(path.resolve(), out.resolve()))) for name, path in paths.items()}


def _beside(table: Path, video: str) -> Path | None:
    suffixes = (own for suffix in sorted(VIDEO_SUFFIXES) for own in (suffix, suffix.upper()))
    paths = (table.parent / own for own in (video, *(recording_name(video) + suffix for suffix in suffixes)))
    # `Path.is_file` raises if a name is too long.
    return next(filter(os.path.isfile, (path for path in paths if path.suffix.lower() in VIDEO_SUFFIXES)), None)


@dataclass(frozen=True)
class Moment:
    cycle: Cycle
    start_s: float
    seconds: float
    # Empty where the video was not found.
    address: str

    @classmethod
    def of(cls, cycle: Cycle, rows: Sequence[Step], seconds: float, addresses: Mapping[str, str]) -> Self:
        video, start_s = addresses.get(cycle.recording), rows[0].start_s
        return cls(cycle, start_s, seconds, f"{video}#t={start_s:.2f},{rows[-1].end_s:.2f}" if video else "")


@dataclass(frozen=True)
class RunChart:
    """The cycles in their order."""

    points: list[Moment]
    axis: Axis
    # By subject.
    colours: dict[str, str]

    @classmethod
    def of(cls, cycles: Sequence[Cycle], takt_s: float | None, addresses: Mapping[str, str]) -> Self:
        points = [Moment.of(cycle, cycle.rows, cycle.seconds, addresses) for cycle in cycles]
        axis = Axis.reaching(max(takt_s or 0, *(cycle.seconds for cycle in cycles)))
        return cls(points, axis, colours_of(sorted({cycle.subject for cycle in cycles})))


def fastest_and_slowest(
    cycles: Sequence[Cycle], labels: Sequence[str], addresses: Mapping[str, str]
) -> dict[str, tuple[Moment, Moment]]:
    """Products differ by design, so the two are of one product: that in which the step's times lie furthest apart."""
    pairs = {}
    for label in labels:
        by_product = defaultdict(list)
        for cycle in (cycle for cycle in cycles if label in cycle.measured_seconds):
            rows = [row for row in cycle.rows if row.label == label]
            by_product[cycle.product].append(Moment.of(cycle, rows, cycle.measured_seconds[label], addresses))
        ordered = [sorted(own, key=lambda moment: moment.seconds) for own in by_product.values()]
        widest = max(ordered, key=lambda own: own[-1].seconds - own[0].seconds, default=None)
        if widest and widest[-1].seconds > widest[0].seconds:
            pairs[label] = widest[0], widest[-1]
    return dict(list(pairs.items())[:_MAX_COMPARED])
