"""`demo` and `expand`."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from labelfactory.cli.options import (
    SOURCES_SKIPPED,
    End,
    EveryFrame,
    Fps,
    MaxImages,
    MaxSize,
    MediaRoot,
    RecipeName,
    Start,
    sampling_of,
)
from labelfactory.core.errors import InputError


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The run folder to write.")] = Path("runs/demo"),
) -> None:
    """Render a conveyor video, label it, and score the labels against the known truth.

    Example: labelfactory demo --out runs/demo
    """
    from labelfactory.cli.console import TerminalProgress, show
    from labelfactory.cli.tables import show_evaluation, show_summary
    from labelfactory.demo.job import run_demo

    summary, evaluation = run_demo(out, TerminalProgress())
    show_summary(summary)
    show()
    show_evaluation(evaluation)
    show("\nNext, on your own footage:\n  labelfactory expand VIDEOS --templates CROPS --out runs/first --sample 40")


def expand(
    templates: Annotated[Path, typer.Option(metavar="DIR", help="A folder a class, with about ten crops in each.")],
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run folder. The same command resumes it.")],
    media: Annotated[
        list[Path] | None, typer.Argument(metavar="MEDIA", help="Videos, photos and folders of them.")
    ] = None,
    fps: Fps = None,
    every_frame: EveryFrame = False,
    start: Start = "0",
    end: End = None,
    sample: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="A pilot on N frames spread over the media.")
    ] = None,
    recipe: RecipeName = "default",
    verdicts: Annotated[
        list[Path] | None, typer.Option(metavar="RUN", help="Another run whose verdicts this one should learn from.")
    ] = None,
    max_images: MaxImages = None,
    max_size: MaxSize = None,
    media_root: MediaRoot = None,
    engine: Annotated[Literal["local"], typer.Option(help="Where shards run.")] = "local",
    no_carry: Annotated[
        bool, typer.Option("--no-carry", help="Run the models on every sampled frame, as by default.")
    ] = False,
) -> None:
    """Find the templates' parts in videos and photos, and write a YOLO dataset and a report.

    Example: labelfactory expand line3/ --templates crops/ --out runs/line3 --sample 40
    """
    from labelfactory.cli.console import TerminalProgress, say, show
    from labelfactory.cli.tables import show_summary
    from labelfactory.core.recipe_file import load_recipe
    from labelfactory.pipeline import expand as pipeline
    from labelfactory.pipeline.request import moved_media
    from labelfactory.run.folder import Run

    sampling = sampling_of(fps, every_frame, start, end, sample)
    if media_root is not None:
        media = moved_media(media or [], media_root, Run(out, media_root))
    if not media:
        raise InputError("Name the MEDIA to label: videos, photos or folders of them.")
    settings = load_recipe(recipe)
    settings = settings.model_copy(update={"dataset": settings.dataset.bounded(max_images, max_size)})
    try:
        summary = pipeline.expand(media, templates, out, settings, sampling, TerminalProgress(), verdicts or [])
    except KeyboardInterrupt:
        say("Stopped. Finished work is kept: run the same command again to resume.")
        raise
    show_summary(summary)
    if sampling.is_pilot:
        kept = {
            "--fps": fps,
            "--recipe": None if recipe == "default" else recipe,
            "--max-images": max_images,
            "--max-size": max_size,
        }
        words = [*media, "--templates", templates, "--out", out, *(["--every-frame"] if every_frame else [])]
        words += [word for flag, value in kept.items() if value is not None for word in (flag, value)]
        command = shlex.join(["labelfactory", "expand", *map(str, words)])
        show(f"\nNext: look at the report. The full run reuses this work:\n  {command}")
    else:
        command = shlex.join(["labelfactory", "review", "open", str(out)])
        show(f"\nNext: look at the report. A few minutes of review improve the labels, and measure them:\n  {command}")
    if summary.problems:
        raise typer.Exit(SOURCES_SKIPPED)
