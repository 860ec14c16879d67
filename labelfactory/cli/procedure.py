"""`procedure`, and `train classifier`."""

import json
import shlex
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from labelfactory.cli.options import (
    SOURCES_SKIPPED,
    CameraSize,
    Device,
    ModelOut,
    Names,
    Product,
    RecipeName,
    Subject,
    TableOut,
    needs,
    size_of,
)
from labelfactory.cli.stopping import resumable, stop_on_signals
from labelfactory.core.wording import counted

if TYPE_CHECKING:
    from labelfactory.procedure.following import Alert, StepChange

app = typer.Typer(
    help="Write work instructions from an expert's video, and check later attempts.", no_args_is_help=True
)
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The --out of procedure build.")]


@needs("steps")
def classifier(
    source: Annotated[Path, typer.Argument(metavar="DIR", help="A templates folder, or a run for its accepted boxes.")],
    out: ModelOut,
    head: Annotated[Literal["svm", "softmax"], typer.Option(case_sensitive=False)] = "svm",
    recipe: RecipeName = "default",
    device: Device = "auto",
) -> None:
    """Train, in under a minute, a model that names the objects in a procedure.

    Example: labelfactory train classifier crops/ --out models/tools
    """
    from labelfactory.cli.console import TerminalProgress, show, show_table
    from labelfactory.pipeline.learning import Need, decisions_of
    from labelfactory.procedure.objects.training import train_classifier
    from labelfactory.run.folder import Run

    if Run(source).has_job:
        decisions_of(Run(source), Need.LEARNT, TerminalProgress())
    card = train_classifier(source, out, head, recipe, device, TerminalProgress())
    if card.accuracy:
        show_table(
            ("head", "accuracy on held-out crops"), [(name, f"{own:.0%}") for name, own in card.accuracy.items()]
        )
    show(f"\nLearnt {', '.join(card.classes)} from {counted(card.crops, 'crop')}.\nModel: {out}")
    show(f"\nNext:\n  labelfactory procedure build VIDEO --detector {shlex.quote(str(out))} --out procedure")


@app.command()
@needs("steps")
def build(
    videos: Annotated[
        list[Path],
        typer.Argument(metavar="VIDEO...", help="An expert doing the job once, and then other people doing it."),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The procedure's folder. Your edits in it are kept.")],
    table: Annotated[
        Path | None, typer.Option("--steps", metavar="TABLE", help="Their steps.  [default: found from changes]")
    ] = None,
    detector: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="A trained detector or classifier, to find the objects.")
    ] = None,
    library: Annotated[Path | None, typer.Option(metavar="DIR", help="Instruction pictures to choose from.")] = None,
    title: Annotated[str, typer.Option(metavar="TEXT", help="The job's name.  [default: the first video's]")] = "",
    device: Device = "auto",
) -> None:
    """Draft a procedure and its illustrated instructions. Videos of several people make later checks surer.

    Example: labelfactory procedure build expert.mp4 --detector models/tools --out procedures/pump
    """
    from labelfactory.cli.console import TerminalProgress, show
    from labelfactory.cli.procedure_tables import show_instructions
    from labelfactory.procedure import building
    from labelfactory.procedure.folder import YAML_NAME

    progress = TerminalProgress()
    with resumable():
        built = building.build(videos, out, table, detector, library, device, progress, title)
    show_instructions(built.instructions)
    if built.draft.name != YAML_NAME:
        show(f"Your edited {YAML_NAME} is kept, and is the one in use. The new draft is {built.draft}.")
    quoted = shlex.quote(str(out))
    show(f"\nNext: put the steps in your own words in {out / YAML_NAME}, and then:")
    show(f"  labelfactory procedure render {quoted}\n  labelfactory procedure follow {quoted} VIDEO --out attempt.csv")
    progress.exit_if_damaged()


@app.command()
@needs("steps")
def render(folder: Folder, device: Device = "auto") -> None:
    """Make the instructions again, after an edit of procedure.yaml.

    Example: labelfactory procedure render procedures/pump
    """
    from labelfactory.cli.procedure_tables import show_instructions
    from labelfactory.procedure.instructions import render_procedure

    show_instructions(render_procedure(folder, device))


@app.command()
@needs("steps")
def follow(
    folder: Folder,
    source: Annotated[
        str,
        typer.Argument(
            metavar="VIDEO", help="A video or a folder of them, a camera's number or device, or an RTSP address."
        ),
    ],
    out: TableOut,
    live: Annotated[
        bool, typer.Option("--live", help="Use only past frames, and print each step and each fault as it comes.")
    ] = False,
    device: Device = "auto",
    camera_size: CameraSize = None,
    subject: Subject = "",
    product: Product = "",
    names: Names = None,
) -> None:
    """Check an attempt: which steps were done, missed, not sure, out of order or slow, and which objects were missing.

    Example: labelfactory procedure follow procedures/pump trainee.mp4 --out trainee.csv
    """
    from labelfactory.cli.console import TerminalProgress, show
    from labelfactory.cli.procedure_tables import show_check
    from labelfactory.media.live import is_live
    from labelfactory.media.streams import open_stream
    from labelfactory.procedure.following import Follower, report_paths
    from labelfactory.segmentation.naming import Naming

    size, naming, progress = size_of(camera_size), Naming.of(subject, product, names), TerminalProgress()
    follower = Follower(folder, out, device, naming)
    if live or is_live(source):
        stopped = threading.Event()
        name, stream, damage = open_stream(source, progress, stopped.is_set, size)
        naming.require_fit([name], progress)
        stop_on_signals(stopped.set)
        check = follower.follow_live(stream, name, _tell, damage, _alert)
        show()
    else:
        with resumable():
            check = follower.follow(Path(source), progress)
    show_check(check)
    show(f"\nTable:  {out}\nReport: {report_paths(out)[0]}")
    if check.damage:
        raise typer.Exit(SOURCES_SKIPPED)
    progress.exit_if_damaged()


def _alert(alert: "Alert") -> None:
    from labelfactory.cli.console import show

    step = alert.step
    show(json.dumps({"time_s": alert.time_s, "alert": alert.fault, "step": step.number, "label": step.label}))


def _tell(change: "StepChange") -> None:
    from labelfactory.cli.console import show

    current, upcoming = change.current, change.upcoming
    now = f"step {current.number}, {current.label}" if current else "waiting" if change.is_match else "no match"
    then = f"Next: {' '.join(upcoming.entry.text.split()) or upcoming.label}" if upcoming else "No step comes after."
    show(f"{change.time_s:7.1f} s  Now: {now}." + f" {then}" * change.is_match)
