"""`demo` and `expand`."""

import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from labelfactory.cli.options import (
    CLASS_FAILED,
    MEDIA_OR_URLS,
    SOURCES_SKIPPED,
    Device,
    End,
    Engine,
    EveryFrame,
    Fps,
    MaxImages,
    MaxSize,
    MediaRoot,
    RecipeName,
    Sample,
    Shard,
    Shrink,
    Start,
    needs,
    sampling_of,
    share_of,
)
from labelfactory.cli.stopping import resumable
from labelfactory.core.errors import InputError
from labelfactory.core.extras import has_extra, how_to_add


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The run folder to write.")] = Path("runs/demo"),
    only: Annotated[Literal["conveyor", "assembly"] | None, typer.Option(help="Run one of its two parts.")] = None,
) -> None:
    """Try it with no data: label a rendered conveyor, and write instructions for a rendered assembly.

    Example: labelfactory demo --out runs/demo
    """
    from labelfactory.cli.console import TerminalProgress, show
    from labelfactory.cli.tables import show_evaluation, show_summary
    from labelfactory.demo.job import run_demo

    if only != "assembly":
        summary, evaluation = run_demo(out, TerminalProgress())
        show_summary(summary, asks_for_frames=False)
        show()
        show_evaluation(evaluation)
        show()
    if only is None and not has_extra("steps"):
        show(f"The assembly is left out. {how_to_add('steps')}\n")
    elif only != "conveyor":
        _show_assembly(out)
    show("Next, on your own footage:\n  labelfactory expand VIDEOS --templates CROPS --out runs/first --sample 40")


@needs("steps")
def _show_assembly(out: Path) -> None:
    from labelfactory.cli.console import TerminalProgress, show
    from labelfactory.cli.procedure_tables import show_check, show_instructions
    from labelfactory.demo.assembly_job import run_assembly_demo

    written, check = run_assembly_demo(out, TerminalProgress())
    show_instructions(written)
    show("\nThe trainee's attempt:")
    show_check(check)
    show()


def expand(
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run folder. The same command resumes it.")],
    given: Annotated[list[str] | None, MEDIA_OR_URLS] = None,
    templates: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A folder for each class, with about ten crops in it.")
    ] = None,
    labels: Annotated[
        Path | None,
        typer.Option("--labels", metavar="LABELS", help="Every part on a few frames, as COCO or YOLO labels."),
    ] = None,
    classes: Annotated[
        list[str] | None,
        typer.Option("--class", metavar="NAME", help="A part to find by its name alone. Repeat it for each class."),
    ] = None,
    model: Annotated[
        Path | None, typer.Option("--model", metavar="MODEL", help="Your detector: its folder, or Ultralytics' ONNX.")
    ] = None,
    predictions: Annotated[
        Path | None, typer.Option(metavar="LABELS", help="Any tool's scored boxes on the media, to start from.")
    ] = None,
    fps: Fps = None,
    every_frame: EveryFrame = False,
    start: Start = "0",
    end: End = None,
    sample: Sample = None,
    recipe: RecipeName = "default",
    verdicts: Annotated[
        list[Path] | None, typer.Option(metavar="RUN", help="Another run whose verdicts this one should learn from.")
    ] = None,
    max_images: MaxImages = None,
    max_size: MaxSize = None,
    media_root: MediaRoot = None,
    device: Device = "auto",
    engine: Engine = "local",
    shard: Shard = None,
    shrink: Shrink = False,
    no_carry: Annotated[
        bool, typer.Option("--no-carry", help="Run the models on every sampled frame, even where little changes.")
    ] = False,
    refit: Annotated[bool, typer.Option("--refit", help="Fit the dense source on all that is known now.")] = False,
    plan: Annotated[
        bool, typer.Option("--plan", help="Only time a sample, and print the hours and disk needed.")
    ] = False,
) -> None:
    """Find the parts of a few labelled frames or crops in videos and photos, and write a YOLO dataset and a report.

    Example: labelfactory expand line3/ --templates crops/ --out runs/line3 --sample 40
    """
    from labelfactory.cli.console import TerminalProgress, show
    from labelfactory.cli.scene_tables import show_next_frames
    from labelfactory.cli.tables import show_forecast, show_share, show_summary
    from labelfactory.core.recipe import load_recipe
    from labelfactory.pipeline import expand as pipeline
    from labelfactory.pipeline.forecast import forecast
    from labelfactory.pipeline.request import moved_media
    from labelfactory.run.folder import Run

    sampling, share = sampling_of(fps, every_frame, start, end, sample), share_of(shard)
    media = moved_media(given or [], media_root, Run(out, media_root)) if media_root else given
    if not media:
        raise InputError("Name the MEDIA to label: videos, photos or folders of them.")
    settings = load_recipe(recipe).on(device)
    settings = settings.model_copy(update={"dataset": settings.dataset.bounded(max_images, max_size)})
    job = (media, templates, out, settings, sampling, TerminalProgress())
    known: dict[str, Any] = {"labels": labels, "classes": classes or (), "model": model, "predictions": predictions}
    with resumable():
        if plan:
            show_forecast(forecast(*job, **known, carry=not no_carry, engine=engine))
            return
        summary = pipeline.expand(
            *job,
            verdicts or [],
            **known,
            refit=refit,
            shrink=shrink,
            carry=not no_carry,
            engine=engine,
            share=share,
        )
    if share:
        show_share(summary)
    elif sampling.is_pilot:
        kept = {
            "--templates": templates,
            "--labels": labels,
            "--model": model,
            "--predictions": predictions,
            "--out": out,
            "--fps": fps,
            "--recipe": None if recipe == "default" else recipe,
            "--engine": None if engine == "local" else engine,
            "--device": None if device == "auto" else device,
            "--max-images": max_images,
            "--max-size": max_size,
        }
        words = [
            *media,
            *(word for name in classes or () for word in ("--class", name)),
            *["--every-frame"] * every_frame,
            *["--no-carry"] * no_carry,
        ]
        words += [word for flag, value in kept.items() if value is not None for word in (flag, value)]
        command = shlex.join(["labelfactory", "expand", *map(str, words)])
        show_summary(summary)
        show(f"\nNext: look at the report. The full run reuses this work:\n  {command}")
    else:
        command = shlex.join(["labelfactory", "review", "open", str(out)])
        show_summary(summary, asks_for_frames=False)
        show(f"\nNext: look at the report. A few minutes of review improve the labels, and measure them:\n  {command}")
        show_next_frames(summary)
    if summary.failed and not share:
        raise typer.Exit(CLASS_FAILED)
    if summary.problems:
        raise typer.Exit(SOURCES_SKIPPED)
