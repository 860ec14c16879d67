"""Labels that come with a job, or from another run, and join the run's log as verdicts."""

import shutil

import numpy as np

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.files import atomic_path
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.wording import counted
from labelfactory.formats.image import LabeledImage
from labelfactory.labeling.templates.folder import FRAMES_FOLDER
from labelfactory.media.sources import MediaFile
from labelfactory.pipeline.request import Request
from labelfactory.review.importing import GivenFrame, import_frames
from labelfactory.run.folder import Run
from labelfactory.run.footage import take_in
from labelfactory.run.job import Job


def given_frames(request: Request, job: Job, run: Run) -> list[GivenFrame]:
    """The frames that come with labels. A picked frame whose source is not in the media has its own picture."""
    by_name, by_digest = ({getattr(own, key): own for own in job.sources if own.readable} for key in ("name", "digest"))
    frames = []
    for picked in request.picked:
        source, index = by_digest.get(picked.digest), picked.index
        if source is None and request.templates_folder:
            path = request.templates_folder.absolute() / FRAMES_FOLDER / picked.picture_name
            (source,), index = take_in([MediaFile(picked.picture_name, path)], {}, run.folder, [], SILENT), 0
        if source and source.readable:
            boxes = Boxes([box.corners for box in picked.boxes], name=np.array([box.name for box in picked.boxes], str))
            frames.append(
                GivenFrame(source, LabeledImage(source.name, boxes, None, index), frozenset(picked.complete_for))
            )
    with run.footage() as footage:
        selection = footage.select(job.sources, job.sampling) if request.has_tracks else []
        sampled = {source.name: set(indices.tolist()) for source, indices in selection}
        for own in request.labeled:
            if (source := by_name.get(own.source.name)) is None:
                continue
            count = len(footage.timeline(source)) if source.is_video else 1
            if not 0 <= own.index < count:
                raise InputError(
                    f"The labels name frame {own.index} of {source.name}, which has {counted(count, 'frame')}."
                )
            if not request.has_tracks or own.index in sampled.get(source.name, ()):
                frames.append(
                    GivenFrame(source, own.image, frozenset(job.present_classes.values() if own.is_whole else ()))
                )
    return frames


def import_labels(run: Run, job: Job, request: Request, progress: Progress) -> None:
    if changed := import_frames(run, job, given_frames(request, job, run), progress):
        progress.say(f"Took the labels of {counted(changed, 'frame')}.")


def borrow_verdicts(run: Run, job: Job, lender: Run, progress: Progress) -> None:
    """Copy the lender's log and the evidence that it teaches from, so that the lender may later be deleted."""
    their_job = lender.job()
    batches, theirs = lender.log.read_for(their_job), their_job.present_classes
    if not batches:
        raise InputError(f"{lender.folder} has no verdicts. Review it first, or leave out --verdicts.")
    ours = {name: class_id for class_id, name in job.present_classes.items()}
    ids = {class_id: ours[name] for class_id, name in theirs.items() if name in ours}
    if not ids:
        raise InputError(
            f"{lender.folder} labels {', '.join(theirs.values())}, and these templates share no class name with it."
        )
    if lacking := [name for name in theirs.values() if name not in ours]:
        progress.say(f"Boxes of {', '.join(lacking)} in {lender.folder} count as rejected: this run has no such class.")
    for path in (lender.review / "evidence").glob("*/*.safetensors"):
        if not (copy := run.review / path.relative_to(lender.review)).exists():
            with atomic_path(copy) as partial:
                shutil.copyfile(path, partial)
    undos = {name: batch for name, batch in lender.log.entries().items() if batch.undoes}
    run.log.borrow({name: batch.for_job(job, ids) for name, batch in (batches | undos).items()})
