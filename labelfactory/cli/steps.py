"""`study`, and `steps`: what is done with a step table."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from labelfactory.cli.options import AsJson, NoBrowser, Port, needs, share_of_percent
from labelfactory.core.times import parse_rate
from labelfactory.core.wording import counted

app = typer.Typer(help="Import, watch and score step tables.", no_args_is_help=True)
Table = Annotated[Path, typer.Argument(metavar="TABLE", help="A CSV of video,start_s,end_s,label.")]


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
) -> None:
    """Turn a step table into a time study: cycles, step times, idle time and what was unusual.

    Example: labelfactory study tuesday.csv --out study --rating 105 --allowance 12
    """
    from labelfactory.cli.console import show, show_table
    from labelfactory.study import studying
    from labelfactory.study.statistics import PrecisionTarget

    settings = studying.StudySettings(
        first,
        idle or (),
        PrecisionTarget(
            confidence=share_of_percent("--confidence", confidence, 50, 99.99),
            precision=share_of_percent("--precision", precision, 1, 50),
        ),
        None if rating is None else share_of_percent("--rating", rating, 30, 200),
        None if allowance is None else share_of_percent("--allowance", allowance, 0, 100),
        truth,
        pseudonymise,
    )
    found = studying.study(table, out, settings)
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
    if overall.standard_time_s:
        show(f"Standard time: {overall.standard_time_s:.1f} s.")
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
def open_app(
    table: Table,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder of the table's videos.")],
    port: Port = None,
    no_browser: NoBrowser = False,
) -> None:
    """Watch the videos with their steps in the FiftyOne App.

    Example: labelfactory steps open tuesday.csv tuesday/
    """
    from labelfactory.cli.announcing import announcer
    from labelfactory.cli.console import TerminalProgress
    from labelfactory.pipeline.app import view_steps

    hint = "This view is read-only. To correct a step, edit the table."
    view_steps(table, folder, announcer(not no_browser, hint), port, TerminalProgress())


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
