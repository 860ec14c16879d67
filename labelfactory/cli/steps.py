"""`cycles`, `study`, and `steps`: what is done with a step table."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from labelfactory.cli.options import (
    NO_CYCLES,
    SOURCES_SKIPPED,
    AsJson,
    Device,
    Names,
    NoBrowser,
    Port,
    Product,
    Subject,
    TableOut,
    needs,
)
from labelfactory.cli.stopping import resumable
from labelfactory.core.errors import InputError
from labelfactory.core.times import parse_rate, parse_time, share_of_percent
from labelfactory.core.wording import counted

_FEW_CYCLES = 5
app = typer.Typer(help="Edit, import and score step tables.", no_args_is_help=True)
Table = Annotated[Path, typer.Argument(metavar="TABLE", help="A CSV of video,start_s,end_s,label.")]


@needs("steps")
def cycles(
    files: Annotated[
        list[Path], typer.Argument(metavar="VIDEO...", help="Videos or folders of them, or landmark or feature files.")
    ],
    out: TableOut,
    fps: Annotated[
        str | None, typer.Option(metavar="N", help="The rate of feature files, or to sample videos.  [videos: 5]")
    ] = None,
    subject: Subject = "",
    product: Product = "",
    names: Names = None,
    device: Device = "auto",
) -> None:
    """Find the cycles of repeated work and the idle time between them, with no labels.

    Example: labelfactory cycles tuesday/ --out cycles.csv
    """
    from statistics import median

    from labelfactory.cli.console import TerminalProgress, show
    from labelfactory.core.replacing import require_unedited
    from labelfactory.core.steps import write_predictions
    from labelfactory.segmentation.features.recordings import kind_of_recording
    from labelfactory.segmentation.naming import Naming
    from labelfactory.station.cycles import find_cycles

    require_unedited(out)
    naming = Naming.of(subject, product, names)
    with resumable():
        found = find_cycles(files, float(parse_rate(fps)) if fps else None, device, TerminalProgress(), naming)
    write_predictions(out, found.steps)
    for problem in found.problems:
        show(f"Not read in full: {problem}")
    if not (typical := found.typical):
        show("No cycles were found: the work does not repeat, or is seen fewer than three times from one place.")
        raise typer.Exit(NO_CYCLES)
    seconds = median(step.end_s - step.start_s for step in found.steps)
    show(f"{counted(len(found.steps), 'cycle')}, with a median of {seconds:.1f} s.")
    show(f"Outside them: {found.idle_s:.0f} s idle or at other work, and {found.partial_s:.0f} s in incomplete cycles.")
    show(f"The most typical is in {typical.video}, from {typical.start_s:.1f} s to {typical.end_s:.1f} s.")
    if len(found.steps) < _FEW_CYCLES:
        show("So few may be a movement that repeats within one cycle. Watch the typical one before you rely on them.")
    show(f"\nTable: {out}")
    if files[0].is_dir() or kind_of_recording(files[0]) == "videos":
        videos = shlex.quote(str(files[0] if len(files) == 1 else files[0].parent))
        show(f"\nNext, mark that cycle's steps:\n  labelfactory steps open steps.csv {videos}")
    if found.problems:
        raise typer.Exit(SOURCES_SKIPPED)


@needs("steps")
def study(
    table: Table,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the report, spreadsheet and summary.")],
    rating: Annotated[str | None, typer.Option(metavar="PERCENT", help="The pace that was seen, such as 110.")] = None,
    allowance: Annotated[str | None, typer.Option(metavar="PERCENT", help="Time added for rest, such as 12.")] = None,
    confidence: Annotated[str, typer.Option(metavar="PERCENT", help="The confidence for --precision.")] = "95",
    precision: Annotated[str, typer.Option(metavar="PERCENT", help="How close the mean must be to the truth.")] = "5",
    truth: Annotated[Path | None, typer.Option(metavar="TABLE", help="True steps, for the timing error.")] = None,
    first: Annotated[str | None, typer.Option(metavar="LABEL", help="The step that begins a cycle.")] = None,
    idle: Annotated[list[str] | None, typer.Option(metavar="LABEL", help="A label that means idle time.")] = None,
    pseudonymise: Annotated[
        bool, typer.Option("--pseudonymise", "--pseudonymize", help="Replace subjects' and recordings' names.")
    ] = False,
    ratings: Annotated[Path | None, typer.Option(metavar="TABLE", help="A CSV of subject,step,rating.")] = None,
    occasional: Annotated[
        list[str] | None, typer.Option(metavar="LABEL", help="Work that is spread over the units, such as a refill.")
    ] = None,
    value_adding: Annotated[list[str] | None, typer.Option(metavar="LABEL", help="A step that adds value.")] = None,
    takt: Annotated[str | None, typer.Option(metavar="TIME", help="The time that demand leaves for a unit.")] = None,
    videos: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The videos, for the report to play.  [default: beside the table]"),
    ] = None,
    regular: Annotated[
        str | None, typer.Option(metavar="LABEL", help="A step of every cycle that was taken for occasional work.")
    ] = None,
) -> None:
    """Turn a step table into a time study: cycles, standard times, idle time and why the times vary.

    Example: labelfactory study tuesday.csv --out study --rating 105 --allowance 12
    """
    from labelfactory.cli.console import TerminalProgress, show, show_table
    from labelfactory.study import studying
    from labelfactory.study.standards import MAX_RATING, MIN_RATING
    from labelfactory.study.statistics import PrecisionTarget

    if takt is not None and not parse_time(takt):
        raise InputError("--takt must be longer than 0 s.")
    settings = studying.StudySettings(
        first,
        idle or (),
        PrecisionTarget(
            confidence=share_of_percent("--confidence", confidence, 50, 99.99),
            precision=share_of_percent("--precision", precision, 1, 50),
        ),
        None if rating is None else share_of_percent("--rating", rating, MIN_RATING, MAX_RATING),
        None if allowance is None else share_of_percent("--allowance", allowance, 0, 100),
        truth,
        pseudonymise,
        ratings,
        occasional or (),
        value_adding or (),
        None if takt is None else float(parse_time(takt)),
        videos,
        regular,
    )
    found = studying.study(table, out, settings, TerminalProgress())
    overall, target = found.overall, found.target
    times = [*overall.steps.items(), ("(idle)", overall.idle), ("(cycle)", overall.cycle)]
    show_table(
        ("step", "count", "median, s", "IQR, s"),
        [(n, t.count, f"{t.median_s:.1f}", f"{t.iqr_s:.1f}") for n, t in times],
    )
    show(f"\n{counted(found.cycles, 'cycle')}, with a median of {found.median_cycle_s:.1f} s.")
    show(f"The bottleneck is {overall.bottleneck}.")
    if needed := overall.cycle.needed:
        show(
            f"To know the mean within {100 * target.precision:g}% at {100 * target.confidence:g}% confidence, "
            f"{needed:,} cycles are needed."
        )
    for own in found.standards if overall.standard_time_s else ():
        of = (f" of {own.product}" if own.product else " with no product given") * (len(found.standards) > 1)
        spread = f" That includes {own.occasional_s:.1f} s a unit of occasional work." * bool(own.occasional_s)
        show(f"Standard time{of}: {own.standard_s:.1f} s.{spread}")
    if found.variance:
        step, factors = found.variance.steps[0], found.variance.factors
        shares = [f"{step.step} {step.share:.0%}", *(f"the {own.name} {own.share:.0%}" for own in factors)]
        show(f"Shares of the variance: {', '.join(shares)}.")
    show(
        f"Unusual cycles: {len(found.unusual):,}. "
        f"With missing, extra, reordered or unmeasured steps: {len(found.irregular):,}. "
        f"Incomplete, and not counted: {len(found.left_out):,}."
    )
    if error := found.timing_error:
        off = f", with a mean error of {error.cycle.mean_absolute_s:.2f} s" if error.cycle else ""
        matched = error.cycle.count if error.cycle else 0
        show(f"Found {matched:,} of {counted(error.true_cycles, 'true cycle')}{off}.")
    show(f"\nReport:      {out / studying.REPORT_NAME}\nSpreadsheet: {out / studying.SPREADSHEET_NAME}")


@app.command("import")
@needs("steps")
def import_steps(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE", help="ELAN .eaf, Label Studio .json or MS-TCN .bundle.")
    ],
    out: Annotated[Path, typer.Option(metavar="TABLE", help="The step table to write.")],
    tier: Annotated[str | None, typer.Option(metavar="NAME", help="The tier or control, if there are several.")] = None,
    fps: Annotated[str | None, typer.Option(metavar="N", help="The rate, where the file counts frames.")] = None,
) -> None:
    """Make a step table from an annotation tool's files.

    Example: labelfactory steps import monday/*.eaf --out steps.csv
    """
    from labelfactory.cli.console import TerminalProgress, show
    from labelfactory.cli.step_tables import show_labels
    from labelfactory.segmentation import importing

    steps = importing.import_steps(files, out, tier, float(parse_rate(fps)) if fps else None, TerminalProgress())
    show_labels(steps)
    if namesakes := sorted({step.video for step in steps if "/" in step.video}):
        show(f"Note: these share a name, and are taken for different videos: {', '.join(namesakes)}.")
        show("If they are one, or your folders have other names, change the table's first column.")
    show(f"\nTable: {out}\n\nNext:\n  labelfactory train segmenter VIDEOS --steps {shlex.quote(str(out))} --out MODEL")


@app.command("open")
@needs("review")
def open_editor(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="[TABLE] VIDEOS", help="A step table, which may be new, and a video or a folder of them."
        ),
    ],
    port: Port = None,
    no_browser: NoBrowser = False,
    device: Device = "auto",
) -> None:
    """Mark one cycle's steps in the browser, have the others filled in, and correct them. TABLE defaults to steps.csv.

    Example: labelfactory steps open tuesday.csv tuesday/
    """
    from labelfactory.cli.announcing import announcer
    from labelfactory.cli.console import TerminalProgress, show
    from labelfactory.station.editor.server import edit_steps

    if len(paths) > 2 or paths[-1].suffix.lower() == ".csv":
        raise InputError("Give a step table, and after it one video or one folder of videos.")
    table, media = paths if len(paths) == 2 else (Path("steps.csv"), paths[0])
    announce = announcer(not no_browser, f"Every edit is saved to {table}.")
    edited = edit_steps(table, media, announce, port, device, TerminalProgress())
    marked, filled = len(edited.marked()), sum(len(edited.filled(name)) for name in edited.videos)
    show(f"{counted(marked, 'step')} marked, and {filled:,} filled in.")
    if table.exists():
        words = ["study", str(table), "--out", "study", "--videos", os.path.relpath(edited.folder)]
        show(f"Table: {table}\n\nNext:\n  labelfactory {shlex.join(words)}")


@app.command()
@needs("steps")
def score(
    table: Table,
    truth: Annotated[Path, typer.Option(metavar="TABLE", help="The true steps.")],
    fps: Annotated[str, typer.Option(metavar="N", help="The rate at which frames are counted.")] = "5",
    background: Annotated[
        str, typer.Option("--idle", "--background", metavar="LABEL", help="The label that means idle time.")
    ] = "background",
    as_json: AsJson = False,
) -> None:
    """Score a step table: frame accuracy, edit score and segmental F1.

    Example: labelfactory steps score tuesday.csv --truth checked.csv
    """
    from labelfactory.cli.console import say, show
    from labelfactory.cli.step_tables import show_step_scores
    from labelfactory.core.steps import read_steps
    from labelfactory.media.catalogue import by_recording, paired
    from labelfactory.segmentation.metrics import score_steps

    true, found = (by_recording(read_steps(path), path) for path in (truth, table))
    pairs = paired(true, found, truth, table)
    for name in sorted(true.keys() - pairs.keys()):
        say(f"{table} has no rows of {name}, so its steps count as missed.")
    scores = score_steps(true, {name: found[own] for name, own in pairs.items()}, float(parse_rate(fps)), background)
    if as_json:
        show(scores.model_dump_json(indent=1))
    else:
        show_step_scores("table", {table.name: scores})
