"""Counting the parts that cross lines and pass through zones in a run's videos."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from labelfactory.core.errors import InputError
from labelfactory.core.files import StrPath
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.replacing import require_unedited, with_receipt
from labelfactory.core.table import table_line
from labelfactory.core.wording import counted
from labelfactory.pipeline.learning import Need, decisions_of
from labelfactory.pipeline.versions import open_run
from labelfactory.report.videos import write_videos
from labelfactory.run.counted import counted_frames
from labelfactory.run.decisions import Decisions
from labelfactory.run.folder import Run
from labelfactory.run.track_check import TrackCheck
from labelfactory.tracking.counting import COLUMNS, Event, Totals
from labelfactory.tracking.places import Place, Typed, places_of
from labelfactory.tracking.tracker import MAX_HIDDEN_S


@dataclass(frozen=True)
class Counted:
    places: list[Place]
    # Video by video, in time order.
    events: list[Event]
    totals: Totals
    # What is wrong with each source that is not counted in full.
    problems: dict[str, str]
    # A sentence, if the run covers only part of the footage.
    pilot: str


def count(
    run: Run | StrPath,
    lines: Sequence[Typed] = (),
    zones: Sequence[Typed] = (),
    out: StrPath | None = None,
    video: bool = False,
    progress: Progress = SILENT,
) -> Counted:
    """Count the accepted boxes of a run of `detect` or `expand`, and write the events to the table `out`.

    A line is `(x1, y1, x2, y2)` in pixels, and a zone is its corners. With `video`, the run's videos are drawn too.
    """
    run, places = open_run(run), places_of(lines, zones)
    if not places:
        raise InputError("Say where to count, with --line X1,Y1,X2,Y2 or --zone X1,Y1,X2,Y2,X3,Y3.")
    if out is not None:
        require_unedited(Path(out))
    decisions = decisions_of(run, Need.LEARNT, progress)
    _require_countable(run, decisions, places, progress)
    by_video: dict[str, list[Event]] = {}
    check, sequence_totals = TrackCheck(), list[Totals]()
    with run.footage() as footage:
        with progress.stage("Counting", decisions.counts.total.frames, "frames") as advance:
            for own in check.watching(counted_frames(decisions, places, footage)):
                if not sequence_totals or own.totals is not sequence_totals[-1]:
                    sequence_totals.append(own.totals)
                by_video.setdefault(own.source.name, [])
                for event in own.events:
                    by_video[event.video].append(event)
                advance(1)
        check.require_sound(footage, progress)
    if joined := len(by_video) - len(sequence_totals):
        progress.say(
            f"Tracks go on from one file into the next at {counted(joined, 'cut')} between {len(by_video):,} videos."
        )
    events = [event for own in by_video.values() for event in sorted(own, key=lambda event: event.time_s)]
    result = Counted(places, events, Totals(), dict(decisions.counts.problems), decisions.job.pilot_notice)
    for totals in sequence_totals:
        result.totals.events.update(totals.events)
        for key, seconds in totals.seconds.items():
            result.totals.seconds[key] += seconds
    if out is not None:
        _write_events(Path(out), result)
    if video:
        with run.footage() as footage:
            write_videos(decisions, places, footage, run.videos, progress)
    return result


def _write_events(path: Path, result: Counted) -> None:
    header, notice = (["pilot"], [result.pilot]) if result.pilot else ([], [])
    lines = [table_line([*COLUMNS, *header])]
    lines += (table_line([*event[:5], str(event.track_id), *notice]) for event in result.events)
    with with_receipt(path) as partial:
        partial.write_bytes("".join(lines).encode(errors="replace"))


def _require_countable(run: Run, decisions: Decisions, places: Sequence[Place], progress: Progress) -> None:
    job, seen = decisions.job, set[str]()
    if job.sampling.sample:
        raise InputError(f"{run.folder} is a pilot on scattered frames, which cannot be tracked. Run it in full first.")
    for source, frame in decisions.machine_frames(lambda source, _: source.is_video and source.name not in seen):
        seen.add(source.name)
        for place in places:
            place.require_in_view(frame.size, source.name)
    if not seen:
        raise InputError(f"{run.folder} holds no video, and nothing crosses a line in a photo.")
    if job.sampling.fps and job.sampling.fps * MAX_HIDDEN_S < 1:
        raise InputError(
            f"{run.folder} has over {MAX_HIDDEN_S:g} s between its frames, and parts move too far in that time to be "
            "followed. Make it again with --every-frame."
        )
    for name, problem in decisions.counts.problems.items():
        progress.damaged(f"{name} is not counted in full: {problem}.")
    if job.pilot_notice:
        progress.say(job.pilot_notice)
