"""The demo's first part: render a conveyor, label it with the real models, and score the result."""

import json
from pathlib import Path

from labelfactory.core.files import shipped, write_atomically
from labelfactory.core.outputs import is_output, mark_as_output, require_absent, require_folder
from labelfactory.core.progress import SILENT, Progress
from labelfactory.demo.conveyor import render_conveyor
from labelfactory.pipeline.expand import expand
from labelfactory.pipeline.summary import RunSummary
from labelfactory.quality.evaluation import Evaluation, score_against
from labelfactory.run.folder import Run

# One frame in so many is given with its labels, as if a person had drawn them.
_LABELED_EVERY = 40


def run_demo(out: Path, progress: Progress = SILENT) -> tuple[RunSummary, Evaluation]:
    """`out` becomes a run folder, with the video, its labelled frames and its truth in `out/conveyor`."""
    rendered = out / "conveyor"
    video, start, truth = (rendered / name for name in ("conveyor.mp4", "start.json", "truth.json"))
    require_ours(rendered)
    if not all(path.exists() for path in (video, start, truth)):
        progress.say(f"Rendering {video}.")
        mark_as_output(rendered)
        render_conveyor(video, truth)
        _set_apart(truth, start)
    progress.say("A few frames come with their true boxes, in place of those that a person would draw.")
    summary = expand([video], shipped("templates"), out, progress=progress, labels=start)
    return summary, score_against(Run.open(out).decisions(), truth)


def _set_apart(truth: Path, start: Path) -> None:
    """Copy a few frames of the truth to start from, and mark them so that they are not scored."""
    labels = json.loads(truth.read_bytes())
    images = labels["images"][::_LABELED_EVERY]
    boxes = [box for box in labels["annotations"] if box["image_id"] % _LABELED_EVERY == 0]
    given = json.dumps(labels | {"images": images, "annotations": boxes})
    for image in images:
        image["template_source"] = True
    write_atomically(truth, json.dumps(labels))
    write_atomically(start, given)


def require_ours(folder: Path) -> None:
    require_folder(folder.parent)
    if not is_output(folder):
        require_absent([folder], "the demo")
