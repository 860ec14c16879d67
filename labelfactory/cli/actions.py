"""`hands`, `train actions`, `pretrain`, `classify` and `recognize`."""

import shlex
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from labelfactory.cli.options import (
    SOURCES_SKIPPED,
    CameraSize,
    Device,
    Iterations,
    ModelOut,
    Networks,
    Seed,
    TableOut,
    needs,
    size_of,
)
from labelfactory.cli.stopping import resumable, stop_on_signals
from labelfactory.core.wording import counted

if TYPE_CHECKING:
    from labelfactory.actions.hands.finder import HandSettings

Recordings = Annotated[Path, typer.Argument(metavar="DIR", help="A folder of landmark files, or of videos.")]
ActionModel = Annotated[Path, typer.Argument(metavar="MODEL", help="The --out of train actions.")]
HandDetector = Annotated[
    Path | None, typer.Option("--detector", metavar="MODEL", help="Find hands with this trained detector.")
]
HandClasses = Annotated[
    list[str] | None,
    typer.Option("--class", metavar="NAME", help="The detector's class for a hand, if it has several."),
]
CoTracker = Annotated[
    Path | None,
    typer.Option(
        "--cotracker", metavar="FILE", help="Track joints with this CoTracker checkpoint. Non-commercial use only."
    ),
]
Every = Annotated[
    int, typer.Option(min=1, max=10, metavar="N", help="Find landmarks on every Nth frame, and track between.")
]
Window = Annotated[
    int | None,
    typer.Option(min=0, max=512, metavar="N", help="Frames in a window, or 0 for none.  [default: 16]"),
]
Joints = Annotated[Literal["all", "thumb-index"] | None, typer.Option(help="The joints to use.  [default: all]")]


def _hands(
    detector: Path | None,
    classes: list[str] | None,
    networks: Path | None,
    cotracker: Path | None = None,
    every: int = 1,
) -> "HandSettings":
    from labelfactory.actions.hands.finder import HandSettings
    from labelfactory.cli.console import say
    from labelfactory.tracking.points import COTRACKER_LICENCE

    if cotracker:
        say(COTRACKER_LICENCE)
    return HandSettings(detector, tuple(classes or ()), networks, cotracker, every)


@needs("actions")
def hands(
    media: Annotated[list[Path], typer.Argument(metavar="MEDIA", help="Videos, and folders of them.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the landmark files.")],
    detector: HandDetector = None,
    classes: HandClasses = None,
    video: Annotated[bool, typer.Option("--video", help="Also write each video with its landmarks drawn.")] = False,
    every: Every = 1,
    cotracker: CoTracker = None,
    networks: Networks = None,
) -> None:
    """Find the 21 landmarks of each hand in every frame of videos.

    Example: labelfactory hands station4/ --out landmarks/ --video
    """
    from labelfactory.actions.hands.extracting import DRAWN_FOLDER, find_hands
    from labelfactory.cli.console import TerminalProgress, show, show_table

    with resumable():
        found = find_hands(media, out, _hands(detector, classes, networks, cotracker, every), video, TerminalProgress())
    rows = [(own.name, own.frames, *(f"{share:.0%}" for share in own.shares)) for own in found]
    show_table(("video", "frames", "with a left hand", "with a right hand"), rows)
    show(f"\nLandmarks: {out}" + f"\nVideos:    {out / DRAWN_FOLDER}" * video)
    for own in found:
        if own.problem:
            show(f"Not read in full: {own.name}: {own.problem}.")
        elif not any(own.shares):
            show(f"Note: no hands were found in {own.name}. If it shows some, try --detector.")
    command = ["labelfactory", "train", "actions", str(out), "--steps", "TABLE", "--out", "MODEL"]
    show(f"\nNext: label some spans in a step table, and then:\n  {shlex.join(command)}")
    if any(own.problem for own in found):
        raise typer.Exit(SOURCES_SKIPPED)


@needs("actions")
def actions(
    folder: Recordings,
    table: Annotated[Path, typer.Option("--steps", metavar="TABLE", help="A CSV of video,start_s,end_s,label.")],
    out: ModelOut,
    model: Annotated[
        Literal["lstm", "convgtn"] | None, typer.Option(case_sensitive=False, help="[default: lstm]")
    ] = None,
    pretrained: Annotated[Path | None, typer.Option(metavar="MODEL", help="Start from the --out of pretrain.")] = None,
    window: Window = None,
    step: Annotated[int, typer.Option("--window-step", min=1, metavar="N", help="Frames between windows.")] = 1,
    joints: Joints = None,
    drift: Annotated[
        Literal["adwin", "page-hinkley"] | None,
        typer.Option(help="Put aside batches in which this method finds drift."),
    ] = None,
    iterations: Iterations = None,
    seed: Seed = 0,
    device: Device = "auto",
    detector: HandDetector = None,
    classes: HandClasses = None,
    networks: Networks = None,
) -> None:
    """Train a model that names what the hands do, from labelled spans.

    Example: labelfactory train actions landmarks/ --steps steps.csv --out models/station4
    """
    from labelfactory.actions.settings import ActionSettings
    from labelfactory.actions.training import train_actions
    from labelfactory.cli.console import TerminalProgress, show, show_table
    from labelfactory.training.model_folder import REPORT_NAME

    settings = ActionSettings(
        model=model,
        pretrained=pretrained,
        window=window,
        step=step,
        joints=joints,
        drift=drift,
        steps=iterations,
        seed=seed,
        device=device,
    )
    progress = TerminalProgress()
    with resumable("All but the last minute"):
        card = train_actions(folder, table, out, settings, _hands(detector, classes, networks), progress)
    if checked := card.validation:
        tallies = {**checked.by_subject, "(all)": checked.overall}
        show_table(
            ("held out", "accuracy", "spans"), [(name, own.accuracy, own.spans) for name, own in tallies.items()]
        )
    show(
        f"\n{checked.held_out if checked else 'There are too few spans to hold any out, so its accuracy is not known.'}"
    )
    show(f"Model:  {out}\nReport: {out / REPORT_NAME}")
    show(f"\nNext:\n  {shlex.join(['labelfactory', 'recognize', str(out), 'VIDEO'])}")
    progress.exit_if_damaged()


@needs("actions")
def pretrain(
    folder: Recordings,
    out: ModelOut,
    table: Annotated[
        Path | None, typer.Option("--steps", metavar="TABLE", help="Read only the files it lists.")
    ] = None,
    window: Window = None,
    joints: Joints = None,
    iterations: Iterations = None,
    seed: Seed = 0,
    device: Device = "auto",
    detector: HandDetector = None,
    classes: HandClasses = None,
    networks: Networks = None,
) -> None:
    """Learn how hands move from unlabelled recordings, so that fewer labels are needed.

    Example: labelfactory pretrain landmarks/ --out models/base
    """
    from labelfactory.actions import training
    from labelfactory.actions.settings import ActionSettings
    from labelfactory.cli.console import TerminalProgress, show
    from labelfactory.training.model_folder import REPORT_NAME

    settings = ActionSettings(window=window, joints=joints, steps=iterations, seed=seed, device=device)
    progress = TerminalProgress()
    with resumable("All but the last minute"):
        card = training.pretrain(folder, out, table, settings, _hands(detector, classes, networks), progress)
    error = card.reconstruction
    assert error
    show(f"Reconstruction of held-out masked values: MSE {error.mse:.3f}, RMSE {error.rmse:.3f}, R² {error.r2:.3f}.")
    show(f"Model:  {out}\nReport: {out / REPORT_NAME}")
    command = ["labelfactory", "train", "actions", str(folder), "--steps", "TABLE", "--pretrained", str(out)]
    show(f"\nNext:\n  {shlex.join(command)} --out MODEL")
    progress.exit_if_damaged()


@needs("actions")
def classify(
    model: ActionModel,
    folder: Recordings,
    table: Annotated[Path, typer.Option("--steps", metavar="TABLE", help="The spans. Any labels are ignored.")],
    out: TableOut,
    alone: Annotated[bool, typer.Option("--alone", help="Ignore the actions' usual lengths and order.")] = False,
    device: Device = "auto",
    detector: HandDetector = None,
    classes: HandClasses = None,
    networks: Networks = None,
) -> None:
    """Label the spans of a step table, each with a confidence.

    Example: labelfactory classify models/station4 landmarks/ --steps spans.csv --out labelled.csv
    """
    from labelfactory.actions import classifying
    from labelfactory.cli.console import TerminalProgress
    from labelfactory.cli.step_tables import show_labels, show_written_table
    from labelfactory.core.replacing import require_unedited
    from labelfactory.core.steps import write_predictions

    require_unedited(out)
    progress = TerminalProgress()
    steps = classifying.classify(model, folder, table, _hands(detector, classes, networks), progress, alone, device)
    write_predictions(out, steps)
    show_labels(steps)
    show_written_table(out)
    progress.exit_if_damaged()


@needs("actions")
def recognize(
    model: ActionModel,
    source: Annotated[
        str, typer.Argument(metavar="VIDEO", help="A video, a camera's number or device, or an RTSP address.")
    ],
    out: Annotated[Path | None, typer.Option(metavar="TABLE", help="Also write the step table here.")] = None,
    detector: HandDetector = None,
    trigger: Annotated[
        list[str] | None,
        typer.Option(
            "--trigger", "--class", metavar="CLASS", help="Track a hand only from where the detector finds this."
        ),
    ] = None,
    every: Every = 1,
    cotracker: CoTracker = None,
    networks: Networks = None,
    camera_size: CameraSize = None,
) -> None:
    """Print the hands' actions in a video or from a camera as they happen, as a step table.

    Example: labelfactory recognize models/station4 tuesday.mp4 --out tuesday.csv
    """
    import time

    from labelfactory.actions.recognizing import Recognizer
    from labelfactory.cli.console import TerminalProgress, say
    from labelfactory.core.replacing import require_unedited
    from labelfactory.core.steps import step_lines, written_as_they_come
    from labelfactory.media.streams import open_stream

    if out:
        require_unedited(out)
    progress, stopped = TerminalProgress(), threading.Event()
    name, stream, damage = open_stream(source, progress, stopped.is_set, size_of(camera_size))
    recognizer = Recognizer(model, _hands(detector, trigger, networks, cotracker, every), progress)
    if damage:
        progress.damaged(f"{name}: {damage}.")
    started = time.monotonic()
    stop_on_signals(stopped.set)
    steps = recognizer.actions(stream, name)
    for line in written_as_they_come(steps, out, Path(source).is_file()) if out else step_lines(steps):
        print(line, end="", flush=True)
    say(f"{counted(recognizer.frames, 'frame')}, at {recognizer.frames / (time.monotonic() - started):.0f} a second.")
    if not recognizer.frames_with_hands:
        say(f"No hands were found in {name}{' in the detected boxes' * bool(detector)}, so it has no actions.")
    progress.exit_if_damaged()
