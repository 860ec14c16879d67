"""`detect`."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from labelfactory.cli.options import SOURCES_SKIPPED, End, EveryFrame, Fps, Media, RecipeName, Start, sampling_of


def detect(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model folder, the --out of train detector.")],
    media: Media,
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run folder. The same command resumes it.")],
    fps: Fps = None,
    every_frame: EveryFrame = False,
    start: Start = "0",
    end: End = None,
    video: Annotated[bool, typer.Option("--video", help="Also write each video with its boxes drawn.")] = False,
    runtime: Annotated[Literal["auto", "onnxruntime", "openvino"], typer.Option(help="What runs the model.")] = "auto",
    recipe: RecipeName = "default",
) -> None:
    """Run a trained detector on videos and photos, and track what it finds.

    Example: labelfactory detect models/line3 tuesday.mp4 --out runs/tuesday --every-frame --video
    """
    from labelfactory.cli.console import TerminalProgress, show
    from labelfactory.cli.tables import show_summary
    from labelfactory.core.recipe_file import load_recipe
    from labelfactory.pipeline import detect as pipeline
    from labelfactory.run.folder import Run

    sampling = sampling_of(fps, every_frame, start, end)
    summary = pipeline.detect(model, media, out, sampling, load_recipe(recipe), runtime, video, TerminalProgress())
    show_summary(summary)
    if video:
        show(f"Videos:  {Run(out).videos}" if Run(out).videos.exists() else "The media holds no video to draw on.")
    command = ["labelfactory", "export", str(out), "--format", "boxes", "--out", f"{out.absolute().name}.json"]
    show(f"\nNext: look at the report. For the boxes and their tracks:\n  {shlex.join(command)}")
    if summary.problems:
        raise typer.Exit(SOURCES_SKIPPED)
