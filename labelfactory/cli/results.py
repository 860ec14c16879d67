"""`status`, `export` and `eval`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from labelfactory.cli.options import AsJson, MaxImages, MaxSize, MediaRoot, RunFolder
from labelfactory.core.errors import InputError


def status(run: RunFolder, as_json: AsJson = False, media_root: MediaRoot = None) -> None:
    """Say how far a run has come, and what it found.

    Example: labelfactory status runs/line3
    """
    from labelfactory.cli.tables import show_summary
    from labelfactory.pipeline.summary import summarise
    from labelfactory.run.folder import Run

    summary = summarise(Run.open(run, media_root))
    if as_json:
        print(json.dumps(summary.model_dump(), indent=1, default=str))
    else:
        show_summary(summary)


def export(
    run: RunFolder,
    layout: Annotated[Literal["yolo", "coco", "voc", "boxes"], typer.Option("--format", case_sensitive=False)],
    out: Annotated[Path, typer.Option(metavar="PATH", help="A folder, or a .json file for boxes.")],
    max_images: MaxImages = None,
    max_size: MaxSize = None,
    media_root: MediaRoot = None,
) -> None:
    """Write a run's labels as a YOLO, COCO or VOC dataset, or as one boxes file.

    Example: labelfactory export runs/line3 --format coco --out line3-coco --max-images 2000
    """
    from labelfactory.cli.console import TerminalProgress, show
    from labelfactory.cli.tables import show_dataset
    from labelfactory.pipeline.export import export_run
    from labelfactory.run.folder import Run

    counts = export_run(Run.open(run, media_root), layout, out, max_images, max_size, TerminalProgress())
    if counts is None:
        show(f"Boxes file: {out}")
    else:
        show_dataset(str(out), counts)


def evaluate(
    run: RunFolder,
    truth: Annotated[Path | None, typer.Option(metavar="FILE", help="True boxes, as a COCO file.")] = None,
    test_set: Annotated[
        Path | None, typer.Option(metavar="RUN", help="The run whose test set to score on.  [default: RUN's own]")
    ] = None,
    as_json: AsJson = False,
    media_root: MediaRoot = None,
) -> None:
    """Score a run's accepted boxes against true ones, or on a test set from `review freeze`.

    Example: labelfactory eval runs/line4 --test-set runs/line3

    Example: labelfactory eval runs/line3 --truth checked.json
    """
    from labelfactory.cli.console import TerminalProgress
    from labelfactory.cli.tables import show_evaluation
    from labelfactory.pipeline.export import latest_decisions
    from labelfactory.quality import evaluation
    from labelfactory.run.folder import Run

    opened = Run.open(run, media_root)
    if truth is None:
        from labelfactory.pipeline.held_out import evaluate_on_test_set

        result = evaluate_on_test_set(opened, Run.open(test_set or run, media_root), TerminalProgress())
    elif test_set is None:
        result = evaluation.evaluate(latest_decisions(opened, TerminalProgress()), truth)
    else:
        raise InputError("Give --truth or --test-set, not both.")
    if as_json:
        details = asdict(result)
        print(json.dumps(details.pop("overall") | details, indent=1))
    else:
        show_evaluation(result)
