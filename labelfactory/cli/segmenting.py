"""`train segmenter` and `segment`."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import typer

from labelfactory.cli.options import (
    SOURCES_SKIPPED,
    Device,
    Iterations,
    ModelOut,
    Names,
    Networks,
    Product,
    Seed,
    Subject,
    TableOut,
    needs,
)
from labelfactory.cli.stopping import resumable
from labelfactory.core.errors import InputError, suggest
from labelfactory.core.times import parse_rate

Backbone = Annotated[
    str | None, typer.Option(metavar="NAME|DIR", help="Any timm model.  [default: timm/resnet18.a1_in1k]")
]
Cameras = Annotated[
    list[str] | None,
    typer.Option(
        "--camera", metavar="NAME[=S]", help="Each camera, and the time in its video at which the first's begins."
    ),
]
BoxDetector = Annotated[
    Path | None, typer.Option(metavar="MODEL", help="A trained detector, for the features `boxes`.")
]


@needs("steps")
def segmenter(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Videos, landmarks, features, or an MS-TCN dataset.")],
    out: ModelOut,
    table: Annotated[
        Path | None, typer.Option("--steps", metavar="TABLE", help="A CSV of video,start_s,end_s,label.")
    ] = None,
    model: Annotated[Literal["tcn", "bilstm", "transformer"], typer.Option(case_sensitive=False)] = "tcn",
    fps: Annotated[
        str | None, typer.Option(metavar="N", help="The rate of feature files, or to sample videos.  [videos: 5]")
    ] = None,
    features: Annotated[
        str | None,
        typer.Option(
            metavar="LIST", help="Any of frozen, tuned, scratch, motion, boxes, landmarks.  [default: frozen,motion]"
        ),
    ] = None,
    views: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="Any of overview, work-area, hands.  [default: overview,work-area]"),
    ] = None,
    backbone: Backbone = None,
    cameras: Cameras = None,
    detector: BoxDetector = None,
    networks: Networks = None,
    leave_out: Annotated[str | None, typer.Option(metavar="SUBJECT", help="Validate on this subject.")] = None,
    split: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Which split of an MS-TCN dataset.  [default: 1]")
    ] = None,
    trials: Annotated[int, typer.Option(min=0, metavar="N", help="Also try N random sizes of network.")] = 0,
    recipe: Annotated[
        str | None,
        typer.Option(
            metavar="paper|FILE",
            help="Train and rank a grid of features, views and models. `paper` is that of Gudlin et al.",
        ),
    ] = None,
    iterations: Iterations = None,
    seed: Seed = 0,
    device: Device = "auto",
) -> None:
    """Train a model that divides recordings into timed steps.

    Example: labelfactory train segmenter videos/ --steps steps.csv --out models/grille
    """
    from labelfactory.cli.console import TerminalProgress, show, show_table
    from labelfactory.cli.step_tables import show_step_scores
    from labelfactory.segmentation.grid import load_grid, run_grid
    from labelfactory.segmentation.settings import FeatureKind, FeatureSettings, SegmenterSettings, View
    from labelfactory.segmentation.training import train_segmenter
    from labelfactory.training.model_folder import REPORT_NAME

    changes = _changes(backbone, cameras, detector, networks)
    if features or detector:
        changes["kinds"] = _listed(
            "--features", features or ",".join([*FeatureSettings().kinds, "boxes"]), get_args(FeatureKind)
        )
    if views:
        changes["views"] = _listed("--views", views, get_args(View))
    settings = SegmenterSettings(
        model=model,
        features=FeatureSettings(**changes) if changes else None,
        fps=float(parse_rate(fps)) if fps else None,
        leave_out=leave_out,
        trials=trials,
        steps=iterations,
        seed=seed,
        device=device,
    )
    progress = TerminalProgress()
    if recipe:
        if not table or features or views or backbone:
            raise InputError("--recipe needs --steps, and sets the features, views and backbone itself.")
        with resumable():
            cells, how = run_grid(folder, table, out, load_grid(recipe), settings, progress)
        rows = [
            (c.model, c.features, c.views, c.parameters, *(f"{v:.1f}" for v in c.scores.named.values())) for c in cells
        ]
        show_table(("model", "features", "views", "parameters", *cells[0].scores.named), rows)
        show(f"\n{how} No model was trained on the held-out recordings. The first row is the best.")
        out = cells[0].folder
    else:
        with resumable("All but the last minute"):
            card = train_segmenter(folder, table, out, settings, split, progress)
        if checked := card.validation:
            show_step_scores("held out", {**checked.by_subject, "(all)": checked.overall})
        show(f"\n{checked.held_out if checked else 'No recording could be held out, so its accuracy is not known.'}")
    show(f"Model:  {out}\nReport: {out / REPORT_NAME}")
    show(f"\nNext:\n  labelfactory segment {shlex.quote(str(out))} FILES --out found.csv")
    progress.exit_if_damaged()


@needs("steps")
def segment(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="The --out of train segmenter.")],
    files: Annotated[list[Path], typer.Argument(metavar="FILE", help="Files of the kind it learnt from, or folders.")],
    out: TableOut,
    fps: Annotated[
        str | None, typer.Option(metavar="N", help="The rate of feature files.  [default: as trained]")
    ] = None,
    subject: Subject = "",
    product: Product = "",
    names: Names = None,
    cameras: Cameras = None,
    backbone: Annotated[str | None, typer.Option(metavar="DIR", help="Where the backbone is, if it has moved.")] = None,
    detector: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Where the detector is, if it has moved.")
    ] = None,
    networks: Networks = None,
    device: Device = "auto",
) -> None:
    """Divide recordings into timed steps, each with a confidence.

    Example: labelfactory segment models/grille tuesday/ --out tuesday.csv
    """
    from labelfactory.cli.console import TerminalProgress, show
    from labelfactory.cli.step_tables import show_labels, show_written_table
    from labelfactory.core.replacing import require_unedited
    from labelfactory.core.steps import write_predictions
    from labelfactory.segmentation import segmenting
    from labelfactory.segmentation.naming import Naming

    require_unedited(out)
    naming = Naming.of(subject, product, names)
    rate, changes = float(parse_rate(fps)) if fps else None, _changes(backbone, cameras, detector, networks)
    with resumable():
        found = segmenting.segment(model, files, rate, changes, device, TerminalProgress(), naming)
    write_predictions(out, found.steps)
    show_labels(found.steps)
    for problem in found.problems:
        show(f"Not read in full: {problem}")
    show_written_table(out)
    if found.problems:
        raise typer.Exit(SOURCES_SKIPPED)


def _changes(
    backbone: str | None, cameras: list[str] | None, detector: Path | None, networks: Path | None
) -> dict[str, Any]:
    """Paths are made absolute, since the model's card keeps them."""
    from labelfactory.segmentation.features.cameras import parse_cameras

    given = {
        "backbone": str(Path(backbone).absolute()) if backbone and Path(backbone).is_dir() else backbone,
        "cameras": parse_cameras(cameras or []),
        "detector": detector and detector.absolute(),
        "networks": networks and networks.absolute(),
    }
    return {name: value for name, value in given.items() if value}


def _listed(option: str, typed: str, choices: Sequence[str]) -> list[str]:
    words = list(dict.fromkeys(typed.lower().replace(",", " ").replace("+", " ").split())) or [typed]
    for word in (word for word in words if word not in choices):
        raise InputError(f"{option} takes {', '.join(choices)}, and not '{word}'. {suggest(word, choices)}")
    return words
