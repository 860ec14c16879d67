"""A start from labelled frames: whether the proposer is worth loading, and the first labels while the fit goes on."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from labelfactory.core.arrays import spread
from labelfactory.core.files import fingerprint, write_atomically
from labelfactory.core.progress import Progress
from labelfactory.core.recipe import Recipe, load_recipe
from labelfactory.engine.base import Engine
from labelfactory.labeling.known import KnownFrame
from labelfactory.labeling.trial import MIN_PARTS, TrialFrames
from labelfactory.pipeline.worker import Worker
from labelfactory.report.pages import render
from labelfactory.report.samples import Figure
from labelfactory.run.choice import Choice
from labelfactory.run.folder import Run
from labelfactory.run.job import Job
from labelfactory.run.outcomes import Reason
from labelfactory.run.pictures import data_url, with_boxes, within_roi

# Where the dense source has a lower F1 on its left-out frames, it is wrong more often than right.
_MIN_F1 = 0.5
_FIRST_FRAMES = 6


def asks_for_proposer(recipe: Recipe) -> bool:
    return bool(recipe.prompts or recipe.captioner.model) or recipe.proposer != load_recipe().proposer


def is_too_little(job: Job, known: Sequence[KnownFrame]) -> bool:
    """Whether the complete frames lack a class, or cannot both teach the dense source and test it."""
    parts = [[class_id for _, class_id in frame.parts] for frame in known if frame.complete and frame.parts]
    shown = {class_id for own in parts for class_id in own}
    return len(parts) < 2 or sum(map(len, parts)) < MIN_PARTS or not job.present_classes.keys() <= shown


def has_done_badly(choice: Choice) -> bool:
    counts = [own.leading for own in choice.by_class.values()]
    return 2 * sum(own.right for own in counts) <= _MIN_F1 * sum(own.boxes_and_parts for own in counts)


def show_first_labels(
    run: Run, job: Job, frames: TrialFrames, worker: Worker, engine: Engine, progress: Progress
) -> None:
    """They are on a page that the report replaces, and nothing else reads them."""
    shown = [frames.others[at] for at in spread(len(frames.others), _FIRST_FRAMES)]
    # A job that was stopped and corrected gets a new page, and one that is merely resumed keeps its own.
    basis = [[own.source.content_key, own.index, own.parts, own.complete] for own in (*frames.known, *shown)]
    key = fingerprint([job.class_names, basis])
    if not shown or (run.report.exists() and key.encode() in run.report.read_bytes()):
        return
    found = engine.call(partial(worker.glance, job, replace(frames, others=shown)), worker.device, progress).boxes
    figures = []
    for frame in (frame for frame in shown if frame.key in found):
        boxes = found[frame.key].with_columns(reason=np.full(len(found[frame.key]), Reason.FOUND_BY_DENSE))
        picture = within_roi(worker.footage.picture(frame.source, frame.index), frame.source, boxes)
        place = frame.source.name + f", frame {frame.index}" * frame.source.is_video
        figures.append(Figure(data_url(with_boxes(picture, boxes, job.class_names)), "", place))
    if figures:
        write_atomically(run.report, render("first_labels.html", job=job, figures=figures, key=key))
        progress.say(f"The first labels, from a quick fit, are in {run.report}. The full fit replaces them.")
