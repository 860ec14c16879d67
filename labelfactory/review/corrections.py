"""Labels that come back from another tool, as verdicts on the boxes that the run shows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import linear_sum_assignment

from labelfactory.core.errors import InputError, suggest
from labelfactory.core.files import fingerprint
from labelfactory.core.geometry import iou
from labelfactory.core.progress import Progress
from labelfactory.formats.image import LabeledImage
from labelfactory.formats.pairing import Paired
from labelfactory.labeling.templates.folder import LOOK_ALIKE_FOLDER
from labelfactory.review.importing import geometry, in_frame
from labelfactory.review.recording import shown_boxes
from labelfactory.review.verdict_table import verdict_on
from labelfactory.run.decisions import Decisions
from labelfactory.run.frames import Frame
from labelfactory.run.job import Source
from labelfactory.run.outcomes import Reason, State, states
from labelfactory.run.verdicts.log import FrameMark, Place, Verdict
from labelfactory.run.verdicts.resolve import SAME_BOX_IOU

# A tool that writes whole pixels may cut a box's corner and its width short, one after the other.
_UNMOVED_PX, _ROUNDED_PX = 0.5, 1.99
# Among boxes that overlap about as well, one of the same class is the likelier to be the same box.
_SAME_CLASS_BONUS = 0.2


@dataclass
class ImportCounts:
    frames: int = 0
    kept: int = 0
    # A box can be both moved and renamed.
    moved: int = 0
    renamed: int = 0
    deleted: int = 0
    drawn: int = 0
    # Frames that were passed over: those that an earlier import took as they are, and those that were not sampled.
    repeated: int = 0
    not_sampled: int = 0
    test_frames: int = 0
    # Boxes on which the import and another reviewer now disagree.
    disputed: int = 0


@dataclass
class Corrections:
    counts: ImportCounts = field(default_factory=ImportCounts)
    verdicts: list[Verdict] = field(default_factory=list)
    marks: list[FrameMark] = field(default_factory=list)
    fingerprints: list[str] = field(default_factory=list)
    # Every frame that the labels cover in full, new or not.
    whole: list[FrameMark] = field(default_factory=list)


def corrections_in(pairs: Sequence[Paired[Source]], decisions: Decisions, progress: Progress) -> Corrections:
    ids = _class_ids(pairs, decisions.job.present_classes)
    waiting, result = {(own.source.name, own.index): own for own in pairs}, Corrections()
    # By frame, what its latest import was.
    latest = {own.partition(" ")[0]: own for batch in decisions.verdicts.batches.values() for own in batch.imported}
    seen: dict[str, tuple[str, str]] = {}
    for source, frame in decisions.frames(lambda source, index: (source.name, index) in waiting):
        own = waiting.pop((source.name, frame.index))
        image, place = in_frame(own.image, frame.size, progress), f"{source.digest}-{frame.index}"
        rows = sorted(
            str([ids[name], np.rint(corners).tolist(), shape.content]) for name, corners, shape in image.rows()
        )
        key = f"{place} {fingerprint(rows)}"
        if seen.setdefault(place, (key, source.name))[0] != key:
            raise InputError(f"{source.name} and {seen[place][1]} are copies of one picture, and their labels differ.")
        if seen[place][1] != source.name:
            continue
        mark = FrameMark(digest=source.digest, index=frame.index, time_s=frame.time_s, state="complete")
        result.whole += [mark] * own.is_whole
        if latest.get(place) == key:
            result.counts.repeated += 1
            continue
        result.verdicts += _verdicts(source, frame, image, ids, own.is_whole, result.counts)
        result.marks += [mark] * own.is_whole
        result.fingerprints.append(key)
        result.counts.frames += 1
    result.counts.not_sampled = len(waiting)
    return result


def _class_ids(pairs: Sequence[Paired[Source]], classes: Mapping[int, str]) -> dict[str, int | None]:
    ids: dict[str, int | None] = {LOOK_ALIKE_FOLDER: None, **{name: key for key, name in classes.items()}}
    for own in pairs:
        if unknown := next((name for name in own.image.boxes["name"].tolist() if name not in ids), None):
            raise InputError(
                f"{own.image.file_name} has a box of '{unknown[:80]}', which is no class of this run, so nothing was "
                f"taken. {suggest(unknown[:80], classes.values())} To add a class, use `expand --labels`."
            )
    return ids


def _verdicts(
    source: Source,
    frame: Frame,
    image: LabeledImage,
    ids: Mapping[str, int | None],
    is_whole: bool,
    counts: ImportCounts,
) -> Iterator[Verdict]:
    """Unless the labels are whole, a box that they lack may only have been out of sight."""
    # A rejected box that comes back as it was is the same box, so that the two reviewers' verdicts meet.
    is_back = (np.abs(image.boxes.xyxy[:, None] - frame.boxes.xyxy) <= _ROUNDED_PX).all(axis=2).any(axis=0)
    is_shown = states(frame.boxes) != State.REJECTED
    boxes = frame.boxes.take(is_shown | (is_back & (frame.boxes["reason"] == Reason.REVIEWER_REJECTED)))
    shown, was_rejected = shown_boxes(source, frame.with_boxes(boxes)), states(boxes) == State.REJECTED
    class_ids = [ids[name] for name in image.boxes["name"].tolist()]
    overlap = iou(image.boxes.xyxy, boxes.xyxy)
    same_class = np.array(class_ids, object)[:, None] == boxes["class_id"]
    worth = (overlap > SAME_BOX_IOU) * (overlap + _SAME_CLASS_BONUS * same_class.astype(bool)) / (1 + was_rejected)
    partner = {at: row for at, row in zip(*linear_sum_assignment(worth, maximize=True), strict=True) if worth[at, row]}
    # Deletions come first, so that a box drawn over a deleted one is not taken for it.
    for row in sorted(set(range(len(shown))) - set(partner.values())):
        if not was_rejected[row] and (is_whole or (states(boxes)[row] == State.ACCEPTED and not len(image.crowds))):
            counts.deleted += 1
            yield verdict_on(shown[row], None)
    for at, ((_, corners, shape), class_id) in enumerate(zip(image.rows(), class_ids, strict=True)):
        details = geometry(corners, shape, frame.size)
        if at not in partner:
            counts.drawn += 1
            place = Place(digest=source.digest, index=frame.index, time_s=frame.time_s)
            box_id = f"i{fingerprint([place.frame_key, corners, class_id])}"
            yield Verdict(**dict(place), box_id=box_id, shown=None, class_id=class_id, **details)
            continue
        box, renamed = shown[row := partner[at]], not same_class[at, row]
        was_rounded = not np.mod(corners, 1).any() and np.mod(box.shown, 1).any()
        moved = not np.allclose(corners, box.shown, rtol=0, atol=_ROUNDED_PX if was_rounded else _UNMOVED_PX)
        if was_rejected[row]:
            counts.drawn += 1
        else:
            counts.kept += not (moved or renamed)
            counts.moved += moved
            counts.renamed += renamed
        # Even a box that was accepted before gets a verdict, since that earlier one may be undone.
        yield verdict_on(box, class_id, **details | ({} if moved else {"corners": box.shown}))
