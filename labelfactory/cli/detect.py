"""`detect` and `count`."""

import shlex
import sys
from collections.abc import Sequence
from contextlib import closing, redirect_stdout
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from labelfactory.cli.options import (
    SOURCES_SKIPPED,
    UNFAMILIAR_FOOTAGE,
    CameraSize,
    End,
    Engine,
    EveryFrame,
    Fps,
    MediaRoot,
    RecipeName,
    RunFolder,
    Sample,
    Shard,
    Shrink,
    Start,
    sampling_of,
    share_of,
    size_of,
)
from labelfactory.cli.stopping import resumable, stop_on_signals
from labelfactory.core.errors import InputError

if TYPE_CHECKING:
    from labelfactory.pipeline.live import Watcher
    from labelfactory.tracking.counting import Totals
    from labelfactory.tracking.places import Place

Lines = Annotated[
    list[str] | None,
    typer.Option("--line", metavar="X1,Y1,X2,Y2", help="Count crossings of this line, in pixels. NAME= may go first."),
]
Zones = Annotated[
    list[str] | None,
    typer.Option("--zone", metavar="X1,Y1,X2,Y2,X3,Y3...", help="Count entries to this polygon, and exits from it."),
]
Video = Annotated[bool, typer.Option("--video", help="Also write each video with its tracks and counts drawn.")]
_EVENTS_TABLE = "events.csv"


def detect(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model folder, the --out of train detector.")],
    media: Annotated[
        list[str],
        typer.Argument(metavar="MEDIA", help="Videos, photos, folders and URLs, or one camera or RTSP address."),
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="RUN", help="The run folder. The same command resumes it. Live, it keeps the totals."),
    ] = None,
    fps: Fps = None,
    every_frame: EveryFrame = False,
    start: Start = "0",
    end: End = None,
    sample: Sample = None,
    lines: Lines = None,
    zones: Zones = None,
    video: Video = False,
    runtime: Annotated[Literal["auto", "onnxruntime", "openvino"], typer.Option(help="What runs the model.")] = "auto",
    recipe: RecipeName = "default",
    engine: Engine = "local",
    shard: Shard = None,
    shrink: Shrink = False,
    camera_size: CameraSize = None,
) -> None:
    """Run a trained detector on videos, photos or a live camera, and track and count what it finds.

    Example: labelfactory detect models/line3 tuesday.mp4 --out runs/tuesday --every-frame --video
    """
    from labelfactory.cli.console import TerminalProgress, show
    from labelfactory.cli.scene_tables import show_next_frames
    from labelfactory.cli.tables import show_share, show_summary
    from labelfactory.core.recipe import load_recipe
    from labelfactory.media.live import is_live
    from labelfactory.pipeline import detect as pipeline
    from labelfactory.pipeline.live import Watcher
    from labelfactory.run.folder import Run
    from labelfactory.tracking.places import places_of

    places = places_of(lines or [], zones or [])
    # A part must be followed from frame to frame to be counted.
    sampling = sampling_of(fps, every_frame or (bool(places) and fps is None), start, end, sample)
    if len(media) == 1 and is_live(media[0]):
        if video or sample or shard or sampling.start or engine != "local" or recipe != "default":
            raise InputError("A live source takes none of --video, --sample, --start, --shard, --engine and --recipe.")
        size, progress = size_of(camera_size), TerminalProgress()
        watcher = Watcher(model, media[0], lines or [], zones or [], runtime, progress, out=out, camera_size=size)
        return _watch(watcher, float(sampling.end or 0), float(sampling.fps or 0) * (fps is not None))
    if out is None:
        raise InputError("Say where the run goes, with --out.")
    share, settings, progress = share_of(shard), load_recipe(recipe), TerminalProgress()
    with resumable():
        summary = pipeline.detect(
            model,
            media,
            out,
            sampling,
            settings,
            runtime,
            video and not places,
            progress,
            shrink=shrink,
            engine=engine,
            share=share,
        )
    if share:
        show_share(summary)
    else:
        show_summary(summary, asks_for_frames=False)
    out = summary.run
    if places and not share:
        show()
        count(out, out / _EVENTS_TABLE, lines, zones, video)
    elif video and not share:
        show(f"Videos:  {Run(out).videos}" if Run(out).videos.exists() else "The media holds no video to draw on.")
    if not share:
        command = ["labelfactory", "export", str(out), "--format", "boxes", "--out", f"{out.absolute().name}.json"]
        show(f"\nNext: look at the report. For the boxes and their tracks:\n  {shlex.join(command)}")
        show_next_frames(summary)
    if summary.has_unfamiliar_footage and not share:
        raise typer.Exit(UNFAMILIAR_FOOTAGE)
    if summary.problems:
        raise typer.Exit(SOURCES_SKIPPED)


def count(
    run: RunFolder,
    out: Annotated[Path, typer.Option(metavar="TABLE", help="The CSV file of events to write.")],
    lines: Lines = None,
    zones: Zones = None,
    video: Video = False,
    media_root: MediaRoot = None,
) -> None:
    """Count the parts that cross lines and pass through zones in a run's videos.

    Example: labelfactory count runs/tuesday --line 320,0,320,360 --out events.csv
    """
    from labelfactory.cli.console import TerminalProgress, show
    from labelfactory.pipeline import count as pipeline
    from labelfactory.pipeline.versions import open_run

    opened, progress = open_run(run, media_root), TerminalProgress()
    counted = pipeline.count(opened, lines or [], zones or [], out, video, progress)
    _show_totals(counted.places, counted.totals)
    show(f"Events:  {out}" + f"\nVideos:  {opened.videos}" * video)
    progress.exit_if_damaged()


def totals(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The --out of detect on a live source.")],
    shifts: Annotated[
        list[str] | None,
        typer.Option(
            "--shift", metavar="NAME=START[-END]", help="By these shifts, such as early=06:00, and not by hour."
        ),
    ] = None,
    time_zone: Annotated[
        str | None, typer.Option(metavar="NAME", help="Such as Europe/Berlin.  [default: this machine's]")
    ] = None,
    first_day: Annotated[
        datetime | None, typer.Option("--from", formats=["%Y-%m-%d"], metavar="DAY", help="Begin on this day.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="TABLE", help="Also write the totals to this CSV file.")] = None,
) -> None:
    """Give a live count's totals by hour or by shift, with the time that was not watched.

    Example: labelfactory totals counts/line3 --shift early=06:00 --shift late=14:00 --shift night=22:00
    """
    from labelfactory.cli.console import TerminalProgress, show_table
    from labelfactory.pipeline.totals import live_totals, table_of

    progress = TerminalProgress()
    header, *rows = table_of(
        live_totals(folder, shifts or [], time_zone, first_day and first_day.date(), out, progress)
    )
    show_table(list(map(str, header)), [[round(own) if isinstance(own, float) else own for own in row] for row in rows])
    progress.exit_if_damaged()


def _watch(watcher: "Watcher", seconds: float, fps: float) -> None:
    """Standard output has the events alone."""
    from labelfactory.cli.console import say
    from labelfactory.run.live_log import line_of

    stop_on_signals(watcher.stop)
    with closing(watcher.events(seconds, fps)) as events:
        for at, event in events:
            print(line_of(at, event), flush=True)
    say(f"Processed {watcher.processed:,} of the {watcher.source.received:,} frames that came.")
    if watcher.since:
        watched, unwatched = (f"{own:,.1f} s" for own in (watcher.totals.watched_s, watcher.totals.unwatched_s))
        say(f"Since {watcher.since:%Y-%m-%d %H:%M:%S}, {watched} were watched and {unwatched} were not watched.")
    with redirect_stdout(sys.stderr):
        _show_totals(watcher.places, watcher.totals)
    if watcher.unfamiliar_stretches:
        say("For some of that time, the view was unlike what the detector was trained on.")
        raise typer.Exit(UNFAMILIAR_FOOTAGE)
    if watcher.outages:
        raise typer.Exit(SOURCES_SKIPPED)


def _show_totals(places: Sequence["Place"], counts: "Totals") -> None:
    from labelfactory.cli.console import show, show_table

    crossings: list[tuple[object, ...]] = []
    visits: list[tuple[object, ...]] = []
    for place in places:
        events = place.event(True), place.event(False)
        for name in sorted({name for where, _, name in counts.events if where == place.name}) or ["(none)"]:
            there, back = (counts.events[place.name, event, name] for event in events)
            if place.is_line:
                ways = (event.removeprefix("cross ") for event in events)
                crossings.append((place.name, name, there + back, "{2:,} {0}, {3:,} {1}".format(*ways, there, back)))
            else:
                seconds = counts.seconds.get((place.name, name), 0)
                visits.append((place.name, name, there, back, f"{seconds:.1f}", f"{seconds / max(there, 1):.1f}"))
    for header, rows in (
        (("line", "class", "crossings", "by direction"), crossings),
        (("zone", "class", "entries", "exits", "seconds inside", "seconds a visit"), visits),
    ):
        if rows:
            show_table(header, rows)
            show()
