"""`detect` and `count`."""

import json
import shlex
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from labelfactory.cli.options import (
    SOURCES_SKIPPED,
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
)
from labelfactory.cli.stopping import resumable
from labelfactory.core.errors import InputError

if TYPE_CHECKING:
    from labelfactory.detector.runtimes import RuntimeName
    from labelfactory.media.sampling import Sampling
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
_EVENTS_TABLE, _EVENTS_LOG = "events.csv", "events.jsonl"


def detect(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model folder, the --out of train detector.")],
    media: Annotated[
        list[str],
        typer.Argument(metavar="MEDIA", help="Videos, photos, folders and URLs, or one camera number or RTSP address."),
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="RUN", help="The run folder. The same command resumes it. Live, it is optional."),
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
) -> None:
    """Run a trained detector on videos, photos or a live camera, and track and count what it finds.

    Example: labelfactory detect models/line3 tuesday.mp4 --out runs/tuesday --every-frame --video
    """
    from labelfactory.cli.console import TerminalProgress, show
    from labelfactory.cli.tables import show_share, show_summary
    from labelfactory.core.recipe import load_recipe
    from labelfactory.media.live import is_live
    from labelfactory.pipeline import detect as pipeline
    from labelfactory.run.folder import Run
    from labelfactory.tracking.places import places_of

    places = places_of(lines or [], zones or [])
    # A part must be followed from frame to frame to be counted.
    sampling = sampling_of(fps, every_frame or (bool(places) and fps is None), start, end, sample)
    if len(media) == 1 and is_live(media[0]):
        if video or sample or shard or sampling.start or engine != "local" or recipe != "default":
            raise InputError("A live source takes none of --video, --sample, --start, --shard, --engine and --recipe.")
        return _watch(model, media[0], lines or [], zones or [], runtime, out, sampling, fps is not None)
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
    (show_share if share else show_summary)(summary)
    out = summary.run
    if places and not share:
        show()
        count(out, out / _EVENTS_TABLE, lines, zones, video)
    elif video and not share:
        show(f"Videos:  {Run(out).videos}" if Run(out).videos.exists() else "The media holds no video to draw on.")
    if not share:
        command = ["labelfactory", "export", str(out), "--format", "boxes", "--out", f"{out.absolute().name}.json"]
        show(f"\nNext: look at the report. For the boxes and their tracks:\n  {shlex.join(command)}")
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


def _watch(
    model: Path,
    source: str,
    lines: list[str],
    zones: list[str],
    runtime: "RuntimeName",
    out: Path | None,
    sampling: "Sampling",
    is_limited: bool,
) -> None:
    """Standard output has the events alone."""
    from labelfactory.cli.console import TerminalProgress, say
    from labelfactory.pipeline.count import COLUMNS
    from labelfactory.pipeline.live import Watcher

    watcher = Watcher(model, source, lines, zones, runtime, TerminalProgress())
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: watcher.stop())
    if out:
        out.mkdir(parents=True, exist_ok=True)
    for at, event in watcher.events(float(sampling.end or 0), float(sampling.fps or 0) * is_limited):
        line = json.dumps({"time": at.isoformat(timespec="milliseconds"), **dict(zip(COLUMNS, event, strict=True))})
        if out:
            with (out / _EVENTS_LOG).open("a") as log:
                print(line, file=log)
        print(line, flush=True)
    say(f"Processed {watcher.processed:,} of the {watcher.source.received:,} frames that came.")
    with redirect_stdout(sys.stderr):
        _show_totals(watcher.places, watcher.totals)


def _show_totals(places: Sequence["Place"], totals: "Totals") -> None:
    from labelfactory.cli.console import show, show_table

    crossings: list[tuple[object, ...]] = []
    visits: list[tuple[object, ...]] = []
    for place in places:
        events = place.event(True), place.event(False)
        for name in sorted({name for where, _, name in totals.events if where == place.name}) or ["(none)"]:
            there, back = (totals.events[place.name, event, name] for event in events)
            if place.is_line:
                ways = (event.removeprefix("cross ") for event in events)
                crossings.append((place.name, name, there + back, "{2:,} {0}, {3:,} {1}".format(*ways, there, back)))
            else:
                seconds = totals.seconds.get((place.name, name), 0)
                visits.append((place.name, name, there, back, f"{seconds:.1f}", f"{seconds / max(there, 1):.1f}"))
    for header, rows in (
        (("line", "class", "crossings", "by direction"), crossings),
        (("zone", "class", "entries", "exits", "seconds inside", "seconds a visit"), visits),
    ):
        if rows:
            show_table(header, rows)
            show()
