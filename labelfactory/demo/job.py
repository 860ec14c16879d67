"""The demo's first part: render a conveyor, label it with the real models, and score the result."""

from pathlib import Path

from labelfactory.core.errors import InputError
from labelfactory.core.files import OUTPUT_MARKER, shipped, write_atomically
from labelfactory.core.progress import SILENT, Progress
from labelfactory.demo.conveyor import render_conveyor
from labelfactory.pipeline.expand import expand
from labelfactory.pipeline.summary import Summary
from labelfactory.quality.evaluation import Evaluation, evaluate
from labelfactory.run.folder import Run


def run_demo(out: Path, progress: Progress = SILENT) -> tuple[Summary, Evaluation]:
    """`out` becomes a run folder, with the video and its truth in `out/conveyor`."""
    rendered = out / "conveyor"
    video, truth = rendered / "conveyor.mp4", rendered / "truth.json"
    require_ours(rendered)
    if not truth.exists() or not video.exists():
        progress.say(f"Rendering {video}.")
        write_atomically(rendered / OUTPUT_MARKER, "")
        render_conveyor(video, truth)
    summary = expand([video], shipped("templates"), out, progress=progress)
    return summary, evaluate(Run.open(out).decisions(), truth)


def require_ours(folder: Path) -> None:
    if folder.parent.is_file() or (folder.exists() and not (folder / OUTPUT_MARKER).exists()):
        raise InputError(f"{folder.parent} holds something that the demo would overwrite. Choose another --out.")
