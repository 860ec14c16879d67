"""One frame's boxes from the decisions of one or both sources of candidates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import iou
from labelfactory.labeling.deciding.fused import FULL_SCORE
from labelfactory.quality.grades import failed_classes
from labelfactory.run.decisions import Thresholds
from labelfactory.run.frames import Frame
from labelfactory.run.job import Job
from labelfactory.run.outcomes import Reason, State, states, with_failed
from labelfactory.run.verdicts.resolve import SAME_BOX_IOU

# A margin is a score less its source's acceptance threshold. It counts up to this either way, and a source that has
# no box at all in some place gives the least.
_MAX_MARGIN = 0.3 / FULL_SCORE
_DOUBTFUL_MARGIN = -0.1 / FULL_SCORE
# From these overlaps up, the two sources' boxes are on one thing. Classes may nest, so unlike ones need more.
_SAME_CLASS_IOU, _OTHER_CLASS_IOU = 0.4, 0.6
# A box that only a source with no weight finds may still be a missed part, so the queue may ask about it.
_MIN_QUEUE_WEIGHT = 0.3
_RULED_OUT = (Reason.OVERLAPS_BETTER, Reason.LOOK_ALIKE, Reason.FLICKER)


class Combiner:
    def __init__(self, job: Job, thresholds: Sequence[Thresholds]) -> None:
        """`thresholds` are those of each source in use. The run's are the first's."""
        self.thresholds, self._accepts = thresholds[0], np.array([own.accept for own in thresholds])
        self._dense_weights = np.array([job.choice.weight_of(class_id) for class_id in range(len(job.classes))])
        self._failed = sorted(failed_classes(job))

    def combine(self, frames: Sequence[Frame]) -> Frame:
        """With two frames, the first is the proposer's and the second the dense source's."""
        if unreadable := [frame for frame in frames if frame.problem]:
            return unreadable[0]
        if len(frames) == 1 and not self._failed:
            return frames[0]
        boxes = self._weighed(*(frame.boxes for frame in frames)) if len(frames) > 1 else frames[0].boxes
        return replace(
            frames[0], boxes=with_failed(boxes, self._failed), passed_over=sum(frame.passed_over for frame in frames)
        )

    def _weighed(self, proposed: Boxes, dense: Boxes) -> Boxes:
        """Every box keeps its row. Its margin becomes the weighted mean of its own and its partner's."""
        boxes, source = Boxes.join([proposed, dense]), np.repeat([0, 1], [len(proposed), len(dense)])
        if not len(boxes):
            return boxes
        state, reason, class_ids = states(boxes), boxes["reason"], boxes["class_id"]
        weight = np.where(source, self._dense_weights[class_ids], 1 - self._dense_weights[class_ids])
        accepted, ruled_out = state == State.ACCEPTED, np.isin(reason, _RULED_OUT)
        own = boxes["score"] - self._accepts[source]
        own = np.select([accepted, reason == Reason.LOOK_ALIKE], [own.clip(0), -1], own).clip(-_MAX_MARGIN, _MAX_MARGIN)

        overlap, alike = iou(boxes.xyxy, boxes.xyxy) * (source[:, None] != source), class_ids[:, None] == class_ids
        paired = alike & (overlap > SAME_BOX_IOU)
        partner, has_partner = np.where(paired, own + ~ruled_out, -np.inf).argmax(axis=1), paired.any(axis=1)
        other = np.where(paired, own, -_MAX_MARGIN).max(axis=1)
        margin = weight * own + (1 - weight) * other

        unclear = (reason == Reason.CLASS_UNCLEAR) & ((other < 0) | (weight == 1))
        in_doubt = ((weight >= 0.5) & (state != State.REJECTED)) | ((weight < 1) & (margin >= _DOUBTFUL_MARGIN))
        reason = np.select(
            [
                ruled_out | ((weight == 0) & (state == State.REJECTED)),
                weight == 0,
                (margin >= 0) & ~unclear,
                in_doubt & (state == State.DOUBTFUL),
                in_doubt,
                state != State.REJECTED,
            ],
            [
                reason,
                Reason.OTHER_SOURCE,
                np.where(accepted, reason, Reason.FOUND_BY_BOTH),
                reason,
                Reason.SOURCES_DISAGREE,
                Reason.OTHER_SOURCE,
            ],
            reason,
        )
        repeats = overlap > np.where(alike, _SAME_CLASS_IOU, _OTHER_CLASS_IOU)
        # Of two boxes on one thing, the leading source's stays, so that a part keeps to one source's track.
        outdone = _outdone(repeats, reason // 100, np.lexsort((-margin, weight < 0.5, reason // 100)))
        contested = (repeats & ~alike)[:, accepted & (weight > 0)].any(axis=1)

        shared = has_partner & ~ruled_out[partner] & (weight > 0) & (weight < 1) & ~outdone
        probability, say = boxes["part_probability"], weight.clip(_MIN_QUEUE_WEIGHT)
        probability = say * probability + (1 - say) * probability[partner] * has_partner
        unshared = boxes["score"] - self._accepts[source] + self._accepts[0]
        answered = outdone | (
            (reason // 100 == State.REJECTED) & repeats[:, reason // 100 != State.REJECTED].any(axis=1)
        )
        return Boxes(
            np.where(shared[:, None], (boxes.xyxy + boxes.xyxy[partner]) / 2, boxes.xyxy), **boxes.columns
        ).with_columns(
            reason=np.where(outdone, Reason.OVERLAPS_BETTER, reason).astype(np.int16),
            score=np.where(weight % 1, self._accepts[0] + margin, unshared).clip(0, 1).astype(np.float32),
            part_probability=(probability * ~answered).astype(np.float32),
            class_probability=np.minimum(boxes["class_probability"], np.where(contested, 0.6, 1)).astype(np.float32),
            track=np.where(boxes["track"] < 0, -1, 2 * boxes["track"] + source),
        )


def _outdone(repeats: Array, states: Array, order: Array) -> Array:
    """Mark the boxes that repeat one which comes earlier in `order` and stands."""
    standing = states != State.REJECTED
    outdone = np.zeros(len(order), bool)
    for row in order[standing[order]]:
        if not outdone[row]:
            outdone |= repeats[row] & standing
    return outdone
