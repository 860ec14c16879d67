"""`status`, `export` and `eval`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from labelfactory.cli.options import AsJson, Engine, MaxImages, MaxSize, MediaRoot, RunFolder
from labelfactory.cli.stopping import resumable


def status(run: RunFolder, as_json: AsJson = False, media_root: MediaRoot = None) -> None:
    """Say how far a run has come, and what it found.

    Example: labelfactory status runs/line3
    """
    from labelfactory.cli.tables import show_summary
    from labelfactory.pipeline.summary import summarise
    from labelfactory.pipeline.versions import open_run

    summary = summarise(open_run(run, media_root))
    if as_json:
        print(json.dumps(summary.model_dump(), indent=1, default=str))
    else:
        show_summary(summary)


def export(
    run: RunFolder,
    layout: Annotated[
        Literal["yolo", "yolo-seg", "yolo-obb", "coco", "voc", "boxes"], typer.Option("--format", case_sensitive=False)
    ],
    out: Annotated[Path, typer.Option(metavar="PATH", help="A folder, or a .json file for boxes.")],
    shapes: Annotated[
        bool, typer.Option("--shapes", help="Give each box a mask and an oriented box, and tighten it.")
    ] = False,
    max_images: MaxImages = None,
    max_size: MaxSize = None,
    media_root: MediaRoot = None,
    engine: Engine = "local",
) -> None:
    """Write a run's labels as a YOLO, COCO or VOC dataset, or as one boxes file.

    Example: labelfactory export runs/line3 --format coco --out line3-coco --max-images 2000
    """
    from labelfactory.cli.console import TerminalProgress, show
    from labelfactory.cli.tables import show_dataset
    from labelfactory.pipeline.export import export_dataset, has_shapes
    from labelfactory.pipeline.versions import open_run

    opened = open_run(run, media_root)
    with resumable():
        counts = export_dataset(opened, layout, out, max_images, max_size, TerminalProgress(), engine, shapes)
    if counts is None:
        show(f"Boxes file: {out}")
    else:
        show_dataset(str(out), counts)
    if has_shapes(layout, shapes) and (made := opened.shapes(decisions := opened.decisions())):
        show("\n".join(made.index.statements(decisions.job.class_names)))


def evaluate(
    scored: Annotated[
        list[Path],
        typer.Argument(metavar="RUN|MODEL|LABELS", help="A run, a model or predictions. Give more to compare."),
    ],
    truth: Annotated[
        Path | None, typer.Option(metavar="LABELS", help="True boxes, in any format that is read.")
    ] = None,
    test_set: Annotated[
        Path | None, typer.Option(metavar="RUN", help="The run whose test set to score on.  [default: the first run's]")
    ] = None,
    as_json: AsJson = False,
    media_root: MediaRoot = None,
) -> None:
    """Score runs, detectors or any tool's predictions against true boxes, or on a test set from `review freeze`.

    Example: labelfactory eval runs/line3 --truth checked.json

    Example: labelfactory eval models/old models/new --test-set runs/line3
    """
    from labelfactory.cli.console import TerminalProgress
    from labelfactory.cli.tables import show_comparison, show_evaluation
    from labelfactory.pipeline.evaluate import score_all

    results = score_all(scored, truth, test_set, media_root, TerminalProgress())
    if as_json:
        details = {str(path): (entry := asdict(result)).pop("overall") | entry for path, result in results.items()}
        print(json.dumps(details if len(scored) > 1 else details[str(scored[0])], indent=1))
    elif len(scored) > 1:
        show_comparison({str(path): result for path, result in results.items()})
    else:
        show_evaluation(results[scored[0]])
