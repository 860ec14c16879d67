"""The demo: a rendered conveyor is labelled and scored, and a rendered assembly becomes a procedure."""

from pathlib import Path

from labelfactory.core.errors import InputError
from labelfactory.core.files import OUTPUT_MARKER, shipped, write_atomically
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.steps import write_steps
from labelfactory.demo.assembly import SIDES, TASKS, render_assembly
from labelfactory.demo.conveyor import render_conveyor, render_templates
from labelfactory.pipeline.expand import expand
from labelfactory.pipeline.summary import Summary
from labelfactory.procedure.building import build
from labelfactory.procedure.checking import Check
from labelfactory.procedure.following import Follower
from labelfactory.procedure.instructions import Written
from labelfactory.procedure.objects.training import train_classifier
from labelfactory.quality.evaluation import Evaluation, evaluate
from labelfactory.run.folder import Run
from labelfactory.training.model_folder import holds_a_model


def run_demo(out: Path, progress: Progress = SILENT) -> tuple[Summary, Evaluation]:
    """`out` becomes a run folder, with the video and its truth in `out/conveyor`."""
    rendered = out / "conveyor"
    video, truth = rendered / "conveyor.mp4", rendered / "truth.json"
    _require_ours(rendered)
    if not truth.exists() or not video.exists():
        progress.say(f"Rendering {video}.")
        write_atomically(rendered / OUTPUT_MARKER, "")
        render_conveyor(video, truth)
    summary = expand([video], shipped("templates"), out, progress=progress)
    return summary, evaluate(Run.open(out).decisions(), truth)


def run_assembly_demo(out: Path, progress: Progress = SILENT) -> tuple[Written, Check]:
    """It all goes in `out/assembly`. The trainee swaps the fourth and fifth steps, and works with no wrench."""
    folder = out / "assembly"
    _require_ours(folder)
    write_atomically(folder / OUTPUT_MARKER, "")
    if not (folder / "trainee.mp4").exists():
        progress.say(f"Rendering an expert's and a trainee's assembly in {folder}.")
        render_templates(folder / "templates", (100, 140), 6, SIDES)
        write_steps(folder / "expert.csv", render_assembly(folder / "expert.mp4"))
        render_assembly(folder / "trainee.mp4", [TASKS[at] for at in (0, 1, 2, 4, 3, 5)], {"wrench"}, seed=1)
    if not holds_a_model(folder / "objects", "classifier"):
        train_classifier(folder / "templates", folder / "objects", progress=progress)
    built = build(folder / "expert.mp4", folder / "procedure", objects=folder / "objects", progress=progress)
    return built.written, Follower(folder / "procedure", folder / "trainee.csv").follow(
        folder / "trainee.mp4", progress
    )


def _require_ours(folder: Path) -> None:
    if folder.parent.is_file() or (folder.exists() and not (folder / OUTPUT_MARKER).exists()):
        raise InputError(f"{folder.parent} holds something that the demo would overwrite. Choose another --out.")
