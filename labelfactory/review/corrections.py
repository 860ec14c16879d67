"""Labels that come back from another tool, as verdicts on the boxes that the tool was given."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError, suggest
from labelfactory.core.files import fingerprint
from labelfactory.core.geometry import Overlaps, assign
from labelfactory.core.progress import Progress
from labelfactory.core.shapes import Shape
from labelfactory.formats.image import LabeledImage
from labelfactory.formats.pairing import Paired
from labelfactory.labeling.templates.folder import LOOK_ALIKE_FOLDER
from labelfactory.review.importing import geometry, in_frame
from labelfactory.review.recording import shown_boxes
from labelfactory.review.sent_frames import ROUNDED_PX, Baseline, Baselines, coinciding
from labelfactory.review.verdict_table import verdict_on
from labelfactory.run.decisions import Decisions
from labelfactory.run.frames import Frame
from labelfactory.run.job import Source
from labelfactory.run.outcomes import State, states
from labelfactory.run.verdicts.log import FrameMark, Place, Verdict
from labelfactory.run.verdicts.resolve import SAME_BOX_IOU, FrameKey

_UNMOVED_PX = 0.5
# Among boxes that overlap about as well, one of the same class is the likelier to be the same box.
_SAME_CLASS_BONUS = 0.2
_NO_CLASS = -1


@dataclass
class ImportCounts:
    frames: int = 0
    kept: int = 0
    # A box can be both moved and renamed.
    moved: int = 0
    renamed: int = 0
    deleted: int = 0
    drawn: int = 0
    # Boxes that are still flagged as doubtful, and so get no verdict.
    flagged: int = 0
    # Boxes that were drawn or judged after the hand-off, and stay as they are.
    newer: int = 0
    # Frames that were passed over: those with no sign that anyone looked at them, those that an earlier import took
    # as they are, and those that were not sampled.
    unchanged: int = 0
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


@dataclass(frozen=True)
class _Returned:
    paired: Paired[Source]
    # As the run shows it.
    frame: Frame
    # In the frame's pixels, with the column `class_id`.
    image: LabeledImage
    # Someone has said that they looked at it, so it needs no edit to count and its flags mean nothing.
    is_checked: bool

    @property
    def key(self) -> FrameKey:
        return self.paired.source.digest, self.frame.index

    @property
    def fingerprint(self) -> str:
        flagged = self.image.boxes.get("doubtful") & (not self.is_checked)
        class_ids = [None if own == _NO_CLASS else own for own in self.image.boxes["class_id"].tolist()]
        rows = sorted(
            str([class_id, np.rint(corners).tolist(), shape.content]) + " doubtful" * flag
            for (_, corners, shape), class_id, flag in zip(self.image.rows(), class_ids, flagged.tolist(), strict=True)
        )
        return f"{self.key[0]}-{self.key[1]} {fingerprint(rows)}"


@dataclass
class _Comparison:
    verdicts: list[Verdict] = field(default_factory=list)
    # By the fields of `ImportCounts`.
    counts: Counter[str] = field(default_factory=Counter)
    is_edited: bool = False


def corrections_in(
    pairs: Sequence[Paired[Source]], decisions: Decisions, sent: Path, reviewer: str, checked: bool, progress: Progress
) -> Corrections:
    """`sent` is the folder of the run's hand-offs. Unless all is `checked`, only an edit shows a frame done."""
    result, counts = Corrections(), Counter[str]()
    returned = list(_returned(pairs, decisions, checked, progress))
    counts["not_sampled"] = len(pairs) - len(returned)
    returned = _without_copies(returned)
    baselines = Baselines(sent, decisions, reviewer, {own.key: own.image.boxes for own in returned})
    # By frame, what its latest import was.
    latest = {own.partition(" ")[0]: own for batch in decisions.verdicts.batches.values() for own in batch.imported}
    bases = [baselines.of(own.paired.source, own.frame, not own.paired.is_painted) for own in returned]
    compared = list(map(_compare, returned, bases))
    # An empty frame can show no edit. It says something only among labels that are not the run's own boxes.
    are_own_boxes = any(not own.is_edited and (own.counts["kept"] or own.counts["flagged"]) for own in compared)
    for own, base, comparison in zip(returned, bases, compared, strict=True):
        mark = FrameMark(digest=own.key[0], index=own.key[1], time_s=own.frame.time_s, state="complete")
        marks, key = [mark] * (own.paired.is_whole and not comparison.counts["flagged"]), own.fingerprint
        if latest.get(key.partition(" ")[0]) == key:
            result.whole += marks
            counts["repeated"] += 1
        elif own.is_checked or comparison.is_edited or not (base.was_sent or are_own_boxes):
            result.whole += marks
            result.marks += marks
            result.verdicts += comparison.verdicts
            result.fingerprints.append(key)
            counts.update(comparison.counts, frames=1)
        else:
            counts["unchanged"] += 1
    result.counts = ImportCounts(**counts)
    return result


def _returned(
    pairs: Sequence[Paired[Source]], decisions: Decisions, checked: bool, progress: Progress
) -> Iterator[_Returned]:
    ids, by_name = (
        _class_ids(pairs, decisions.job.present_classes),
        {(own.source.name, own.index): own for own in pairs},
    )
    for source, frame in decisions.frames(lambda source, index: (source.name, index) in by_name):
        image = in_frame((own := by_name[source.name, frame.index]).image, frame.size, progress)
        class_ids = np.array([ids[name] for name in image.boxes["name"].tolist()], int)
        image = replace(image, boxes=image.boxes.with_columns(class_id=class_ids))
        yield _Returned(own, frame, image, checked or image.is_submitted)


def _without_copies(returned: Sequence[_Returned]) -> list[_Returned]:
    distinct: dict[FrameKey, _Returned] = {}
    for own in returned:
        if (first := distinct.setdefault(own.key, own)) is not own and first.fingerprint != own.fingerprint:
            names = f"{own.paired.source.name} and {first.paired.source.name}"
            raise InputError(f"{names} are copies of one picture, and their labels differ.")
    return list(distinct.values())


def _class_ids(pairs: Sequence[Paired[Source]], classes: Mapping[int, str]) -> dict[str, int]:
    ids = {LOOK_ALIKE_FOLDER: _NO_CLASS, **{name: key for key, name in classes.items()}}
    for own in pairs:
        if unknown := next((name for name in own.image.boxes["name"].tolist() if name not in ids), None):
            raise InputError(
                f"{own.image.file_name} has a box of '{unknown[:80]}', which is no class of this run, so nothing was "
                f"taken. {suggest(unknown[:80], classes.values())} To add a class, use `expand --labels`."
            )
    return ids


def _compare(returned: _Returned, base: Baseline) -> _Comparison:
    given, result = returned.image.boxes, _Comparison()
    held = base.frame.boxes.take(states(base.frame.boxes) != State.REJECTED)
    # A box that the tool did not hold may be drawn in it. It is then the same box, so that the verdicts on it meet.
    is_back = _is_among(base.frame.boxes, given.xyxy) & (states(base.frame.boxes) == State.REJECTED)
    boxes = Boxes.join([held, base.unseen, base.frame.boxes.take(is_back)])
    shown = shown_boxes(returned.paired.source, base.frame.with_boxes(boxes))
    partner, state = _partners(given, boxes, len(held)), states(boxes)
    judged = np.reshape([own.shown for own in base.newer if own.shown], (-1, 4))
    # Without a hand-off, nothing says that the labels were made after the reviewer placed a box.
    placed = np.reshape([own.corners for own in base.newer if own.is_placed and not base.was_sent], (-1, 4))
    is_spared = _is_among(boxes, placed) | (np.arange(len(boxes)) >= len(held))
    is_newer = _is_among(boxes, judged) & base.was_sent

    # Deletions come first, so that a box drawn over a deleted one is not taken for it.
    for row in sorted(set(range(len(held) + len(base.unseen))) - set(partner.values())):
        if is_spared[row]:
            result.counts["newer"] += 1
        # Unless the labels are whole, a box that they lack may only have been out of sight.
        elif returned.paired.is_whole or (state[row] == State.ACCEPTED and not len(returned.image.crowds)):
            result.counts["deleted"] += 1
            result.verdicts.append(verdict_on(shown[row], None))
    # Drawn boxes come last, so that one which lies across a kept box is not taken for it.
    for at, (_, corners, shape) in sorted(enumerate(returned.image.rows()), key=lambda own: own[0] not in partner):
        class_id = None if given["class_id"][at] == _NO_CLASS else int(given["class_id"][at])
        details, row = geometry(corners, shape, returned.frame.size), partner.get(at, len(boxes))
        moved = at in partner and _has_moved(corners, boxes.xyxy[row])
        renamed = at in partner and given["class_id"][at] != boxes["class_id"][row]
        is_as_held = row < len(held) and not (moved or renamed or _has_outline(corners, shape))
        if given.get("doubtful")[at] and not returned.is_checked and (is_as_held or not base.was_sent):
            result.counts["flagged"] += 1
            continue
        was_cleared = is_as_held and given.get("cleared")[at] and state[row] == State.DOUBTFUL
        result.is_edited |= bool(was_cleared) or not is_as_held
        if is_as_held and is_newer[row]:
            result.counts["newer"] += 1
            continue
        changes = ["moved"] * moved + ["renamed"] * bool(renamed)
        result.counts.update((changes or ["kept"]) if row < len(held) else ["drawn"])
        if at in partner:
            # Even a box that was accepted before gets a verdict, since that earlier one may be undone.
            unmoved = {} if moved else {"corners": shown[row].shown}
            result.verdicts.append(verdict_on(shown[row], class_id, **details | unmoved))
        else:
            place = Place(digest=returned.key[0], index=returned.key[1], time_s=returned.frame.time_s)
            box_id = f"i{fingerprint([place.frame_key, corners, class_id])}"
            result.verdicts.append(Verdict(**dict(place), box_id=box_id, shown=None, class_id=class_id, **details))
    result.is_edited |= bool(result.counts["deleted"])
    return result


def _partners(given: Boxes, boxes: Boxes, held: int) -> dict[int, int]:
    """The row of `boxes` that each given box is. The first `held` rows are the likelier."""
    pairs = Overlaps(given.xyxy, boxes.xyxy)
    same_class = given["class_id"][pairs.own] == boxes["class_id"][pairs.other]
    worth = (pairs.iou > SAME_BOX_IOU) * (pairs.iou + _SAME_CLASS_BONUS * same_class) / (1 + (pairs.other >= held))
    return {at: row for at, row in enumerate(assign(pairs, worth).tolist()) if row >= 0}


def _is_among(boxes: Boxes, others: Array) -> Array:
    return np.isin(np.arange(len(boxes)), coinciding(boxes.xyxy, others)[0])


def _has_moved(corners: Sequence[float], before: Array) -> bool:
    was_rounded = not np.mod(corners, 1).any() and np.mod(before, 1).any()
    return not np.allclose(corners, before, rtol=0, atol=ROUNDED_PX if was_rounded else _UNMOVED_PX)


def _has_outline(corners: Sequence[float], shape: Shape) -> bool:
    """Some tools write every box as a polygon as well, which is nobody's work."""
    points = np.vstack([np.zeros((0, 2)), *shape.rings(), *([] if shape.oriented is None else [shape.oriented])])
    return not (np.abs(points[:, None] - np.reshape(corners, (2, 2))).min(axis=1) <= ROUNDED_PX).all()
