"""`status`, `export` and `eval`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from labelfactory.cli.options import (
    CLASS_FAILED,
    SOURCES_SKIPPED,
    AsJson,
    Engine,
    MaxImages,
    MaxSize,
    MediaRoot,
    RunFolder,
)
from labelfactory.cli.stopping import resumable
from labelfactory.core.errors import InputError

if TYPE_CHECKING:
    from labelfactory.quality.comparing import Comparison
    from labelfactory.quality.evaluation import Evaluation

Page = Annotated[
    Path | None, typer.Option(metavar="FILE.html", help="The page of pictures.  [default: in or beside what is given]")
]


def status(
    run: RunFolder,
    as_json: AsJson = False,
    frames: Annotated[bool, typer.Option("--frames", help="List each frame's scene and novelty instead.")] = False,
    media_root: MediaRoot = None,
) -> None:
    """Say how far a run has come, and what it found.

    Example: labelfactory status runs/line3
    """
    from labelfactory.cli.scene_tables import show_frames
    from labelfactory.cli.tables import show_summary
    from labelfactory.pipeline.summary import summarise
    from labelfactory.pipeline.versions import open_run

    if frames:
        return show_frames(open_run(run, media_root).decisions(), as_json)
    summary = summarise(open_run(run, media_root))
    if as_json:
        print(json.dumps(summary.model_dump(), indent=1, default=str))
    else:
        show_summary(summary)


def export(
    run: RunFolder,
    layout: Annotated[
        Literal["yolo", "yolo-seg", "yolo-obb", "coco", "voc", "boxes", "given"],
        typer.Option("--format", case_sensitive=False, help="`given` mends the label files that `check` was given."),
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
    from labelfactory.pipeline.mended import MendedCounts
    from labelfactory.pipeline.versions import open_run

    opened = open_run(run, media_root)
    with resumable():
        counts = export_dataset(opened, layout, out, max_images, max_size, TerminalProgress(), engine, shapes)
    if counts is None:
        show(f"Boxes file: {out}")
    elif isinstance(counts, MendedCounts):
        show(f"Mended labels: {out} ({counts.added:,} added, {counts.removed:,} removed, {counts.changed:,} changed)")
        if counts.unsettled:
            show(
                f"Labels that stay as they were, since they are in dispute or await a better box: {counts.unsettled:,}."
            )
        if counts.not_found:
            show(f"Changes that were not made, since the files have no one entry for the box: {counts.not_found:,}.")
            raise typer.Exit(SOURCES_SKIPPED)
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
    baseline: Annotated[
        Path | None, typer.Option(metavar="RUN|MODEL|LABELS", help="Exit with 4 if what is scored is worse than this.")
    ] = None,
    page: Page = None,
    as_json: AsJson = False,
    media_root: MediaRoot = None,
) -> None:
    """Score runs, detectors or any tool's predictions against true boxes, or on a test set from `review freeze`.

    Example: labelfactory eval runs/line3 --truth checked.json

    Example: labelfactory eval models/new --baseline models/old --test-set runs/line3
    """
    from labelfactory.cli.console import TerminalProgress, show, show_table
    from labelfactory.cli.tables import show_comparison, show_evaluation
    from labelfactory.pipeline.evaluate import comparison_of, scorings_of
    from labelfactory.pipeline.pages import comparison_tables, errors_page, write_page
    from labelfactory.report.changes import require_free

    if len(scored) > 1 and (baseline or page):
        raise InputError(
            f"{'--baseline' if baseline else '--page'} is for one run, model or file of predictions at a time."
        )
    if page:
        require_free(page)
    progress, paths = TerminalProgress(), [*scored, *filter(None, [baseline])]
    with scorings_of(paths, truth, test_set, media_root, progress) as scorings:
        comparison = comparison_of(*scorings) if baseline else None
        results = {str(path): own.evaluation for path, own in zip(paths, scorings, strict=True)}
        pages = {
            str(path): write_page(errors_page(str(path), own, comparison), page, path, "errors", progress)
            for path, own in zip(scored, scorings, strict=False)
        }
    if as_json:
        details = {name: _scores_in(results[name]) | {"page": own and str(own)} for name, own in pages.items()}
        print(json.dumps(details if len(scored) > 1 else details[str(scored[0])] | _verdict_in(comparison), indent=1))
    else:
        if len(paths) > 1:
            show_comparison(results, by_class=comparison is None)
        else:
            show_evaluation(results[str(scored[0])])
        for table in comparison_tables(comparison) if comparison else ():
            show()
            show_table(*table)
        show("\n".join(["", *(comparison.statements if comparison else ())]))
        for written in filter(None, pages.values()):
            show(f"Errors: {written}")
    if comparison and comparison.verdict == "worse":
        raise typer.Exit(CLASS_FAILED)


def _scores_in(evaluation: "Evaluation") -> dict[str, object]:
    entry = asdict(evaluation)
    return dict(entry.pop("overall") | entry)


def _verdict_in(comparison: "Comparison | None") -> dict[str, object]:
    if comparison is None:
        return {}
    differences, verdict = asdict(comparison.differences), {"verdict": comparison.verdict}
    difference = differences.pop("overall") | verdict | differences
    baseline = _scores_in(comparison.baseline)
    return {"baseline": baseline, "difference": difference, **verdict, "statements": comparison.statements}
