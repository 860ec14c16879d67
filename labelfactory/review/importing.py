"""Frames that come with labels become verdicts, so that they count as people's work like any review."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from labelfactory.core.errors import InputError, UnreadableError
from labelfactory.core.files import fingerprint
from labelfactory.core.progress import Progress
from labelfactory.core.shapes import Shape
from labelfactory.core.wording import counted
from labelfactory.formats.image import LabeledImage
from labelfactory.labeling.templates.folder import LOOK_ALIKE_FOLDER
from labelfactory.run.folder import Run
from labelfactory.run.footage import Footage
from labelfactory.run.job import Job, Source
from labelfactory.run.verdicts.log import GIVEN_LABELS, FrameMark, Place, Verdict, VerdictBatch


@dataclass(frozen=True)
class GivenFrame:
    source: Source
    image: LabeledImage
    # The classes that it is completely labelled for.
    complete_for: frozenset[str]

    @property
    def frame_key(self) -> tuple[str, int]:
        return self.source.digest, self.image.frame_index or 0


def import_frames(run: Run, job: Job, frames: Sequence[GivenFrame], progress: Progress) -> int:
    """Log the frames whose labels are new or have changed, and return how many. Their old labels are withdrawn."""
    ids = {name: class_id for class_id, name in job.present_classes.items()}
    standing, complete = _imported(run, job)
    batches: dict[frozenset[int], VerdictBatch] = {}
    changed = 0
    with run.footage() as footage:
        for frame in {frame.frame_key: frame for frame in frames}.values():
            known = frozenset(ids[name] for name in frame.complete_for if name in ids)
            earlier = standing.get(frame.frame_key, {})
            boxes = frame.image.boxes
            boxes = boxes.take(np.isin(boxes["name"], [*ids, LOOK_ALIKE_FOLDER]))
            box_ids = [
                f"l{fingerprint([frame.frame_key, corners, ids.get(name), *shape.content])}"
                for name, corners, shape in replace(frame.image, boxes=boxes).rows()
            ]
            if set(box_ids) == set(earlier) and known == complete.get(frame.frame_key, frozenset()):
                continue
            place, size = _place_of(frame, footage)
            image = in_frame(replace(frame.image, boxes=boxes.with_columns(box_id=box_ids)), size, progress)
            drawn = image.boxes
            # A box that lies outside its frame is never logged, so its frame would otherwise be new each time.
            if set(drawn["box_id"]) == set(earlier) and known == complete.get(frame.frame_key, frozenset()):
                continue
            batch = batches.setdefault(known, _batch(job, known or frozenset(ids.values())))
            batch.sources += [frame.source] * (frame.source not in batch.sources[-1:])
            batch.verdicts += [
                own.model_copy(update={"withdrawn": True}) for key, own in earlier.items() if key not in box_ids
            ]
            batch.verdicts += [
                Verdict(**dict(place), box_id=box_id, shown=None, class_id=ids.get(name), **geometry(at, shape, size))
                for box_id, (name, at, shape) in zip(drawn["box_id"].tolist(), image.rows(), strict=True)
                if box_id not in earlier
            ]
            if known or frame.frame_key in complete:
                batch.marks.append(FrameMark(**dict(place), state="complete" if known else "incomplete"))
            changed += 1
    for batch in batches.values():
        run.log.append(batch)
    return changed


def in_frame(image: LabeledImage, size: tuple[int, int], progress: Progress) -> LabeledImage:
    fitted = image.at_size(size)
    if outside := int((image.boxes.sizes > 0).all(axis=1).sum()) - len(fitted.boxes):
        progress.say(f"Left out: {counted(outside, 'box')} outside {image.file_name}, or under a pixel across.")
    return fitted


def geometry(corners: Sequence[float], shape: Shape, size: tuple[int, int]) -> dict[str, Any]:
    """A verdict's fields that say where a part is."""
    oriented = None if shape.oriented is None else shape.oriented.ravel().tolist()
    return {"corners": tuple(corners), "segmentation": shape.segmentation(size), "oriented_box": oriented}


def _imported(
    run: Run, job: Job
) -> tuple[dict[tuple[str, int], dict[str, Verdict]], dict[tuple[str, int], frozenset[int]]]:
    """By frame: the verdicts that earlier imports left standing, and the classes that it was complete for."""
    standing: dict[tuple[str, int], dict[str, Verdict]] = {}
    complete: dict[tuple[str, int], frozenset[int]] = {}
    for batch in (batch for batch in run.log.read_for(job).values() if batch.session == GIVEN_LABELS):
        for verdict in batch.verdicts:
            standing.setdefault(verdict.frame_key, {})[verdict.box_id] = verdict
            if verdict.withdrawn:
                del standing[verdict.frame_key][verdict.box_id]
        complete |= {
            mark.frame_key: frozenset(batch.classes if mark.state == "complete" else ()) for mark in batch.marks
        }
    return standing, complete


def _place_of(frame: GivenFrame, footage: Footage) -> tuple[Place, tuple[int, int]]:
    source, (digest, index) = frame.source, frame.frame_key
    try:
        size = footage.picture(source, index).size
    except UnreadableError as error:
        raise InputError(
            f"A labelled frame of {source.name} cannot be read: {error}. Remove it from the labels."
        ) from None
    time_s = float(footage.timeline(source).time(index)) if source.is_video else None
    return Place(digest=digest, index=index, time_s=time_s), size


def _batch(job: Job, known: frozenset[int]) -> VerdictBatch:
    return VerdictBatch(
        run_id=job.run_id,
        reviewer=GIVEN_LABELS,
        session=GIVEN_LABELS,
        labels_key="",
        classes={class_id: job.classes[class_id].name for class_id in sorted(known)},
        crops={class_id: job.classes[class_id].crops for class_id in sorted(known)},
        sources=[],
    )
