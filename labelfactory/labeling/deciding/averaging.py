"""One frame's boxes from the decisions of several sources of candidates."""

from collections.abc import Sequence

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import Overlaps, suppress
from labelfactory.labeling.deciding.scorer import FULL_SCORE
from labelfactory.run.outcomes import Reason, State, states
from labelfactory.run.verdicts.resolve import SAME_BOX_IOU

# A margin is a score less its source's acceptance threshold. It counts up to this either way, and a source that has
# no box at all in some place gives the least.
_MAX_MARGIN = 0.3 / FULL_SCORE
_DOUBTFUL_MARGIN = -0.1 / FULL_SCORE
# From these overlaps up, two sources' boxes are on one thing. Classes may nest, so unlike ones need more.
_SAME_CLASS_IOU, _OTHER_CLASS_IOU = 0.4, 0.6
# A box that only a source with no weight finds may still be a missed part, so the queue may ask about it.
_MIN_QUEUE_WEIGHT = 0.3
_RULED_OUT = (Reason.OVERLAPS_BETTER, Reason.LOOK_ALIKE, Reason.FLICKER)


def average(by_source: Sequence[Boxes], accepts: Array, weights: Array) -> Boxes:
    """Every box keeps its row. Its margin becomes the weighted mean of its own and each other source's in its place.

    `accepts` has each source's acceptance threshold, and `weights` is (classes, sources).
    """
    boxes, source = Boxes.join(by_source), np.repeat(np.arange(len(by_source)), list(map(len, by_source)))
    if not len(boxes):
        return boxes
    state, reason, class_ids = states(boxes), boxes["reason"], boxes["class_id"]
    weight, accepted, ruled_out = weights[class_ids, source], state == State.ACCEPTED, np.isin(reason, _RULED_OUT)
    own = boxes["score"] - accepts[source]
    own = np.select([accepted, reason == Reason.LOOK_ALIKE], [own.clip(0), -1], own).clip(-_MAX_MARGIN, _MAX_MARGIN)

    pairs = Overlaps(boxes.xyxy)
    across, alike = source[pairs.own] != source[pairs.other], class_ids[pairs.own] == class_ids[pairs.other]
    paired = across & alike & (pairs.iou > SAME_BOX_IOU)
    partner, theirs = (
        pairs.best((own + ~ruled_out)[pairs.other], paired),
        np.full((len(boxes), len(accepts)), -_MAX_MARGIN),
    )
    np.maximum.at(theirs, (pairs.own[paired], source[pairs.other[paired]]), own[pairs.other[paired]])
    others = (theirs * weights[class_ids] * (source[:, None] != np.arange(len(accepts)))).sum(axis=1)
    margin = weight * own + others

    unclear = (reason == Reason.CLASS_UNCLEAR) & ((others < 0) | (weight == 1))
    in_doubt = ((weight >= 0.5) & (state != State.REJECTED)) | ((weight < 1) & (margin >= _DOUBTFUL_MARGIN))
    rules: list[tuple[Array, Array | Reason]] = [
        (ruled_out | ((weight == 0) & (state == State.REJECTED)), reason),
        ((reason == Reason.UNUSUAL) & ((margin < 0) | (weight == 0)), reason),
        (weight == 0, Reason.OTHER_SOURCE),
        ((margin >= 0) & ~unclear, np.where(accepted, reason, Reason.FOUND_BY_BOTH)),
        (in_doubt, np.where(state == State.DOUBTFUL, reason, Reason.SOURCES_DISAGREE)),
        (state != State.REJECTED, Reason.OTHER_SOURCE),
    ]
    reason = np.select([holds for holds, _ in rules], [then for _, then in rules], reason)
    repeats, standing = (
        across & (pairs.iou > np.where(alike, _SAME_CLASS_IOU, _OTHER_CLASS_IOU)),
        reason // 100 != State.REJECTED,
    )
    # Of two boxes on one thing, the leading source's stays, so that a part keeps to one source's track.
    rank = np.argsort(np.lexsort((-margin, weight < 0.5, reason // 100)))
    outdone = suppress(pairs, repeats & standing[pairs.own] & standing[pairs.other], -rank)
    contested = pairs.any(repeats & ~alike & (accepted & (weight > 0))[pairs.other])

    shared = (partner >= 0) & ~ruled_out[partner] & (weight > 0) & (weight < 1) & ~outdone
    probability, say = boxes["part_probability"], weight.clip(_MIN_QUEUE_WEIGHT)
    probability = say * probability + (1 - say) * probability[partner] * (partner >= 0)
    answered = outdone | (~standing & pairs.any(repeats & standing[pairs.other]))
    score = accepts[0] + np.where(weight % 1, margin, boxes["score"] - accepts[source])
    return boxes.with_xyxy(np.where(shared[:, None], (boxes.xyxy + boxes.xyxy[partner]) / 2, boxes.xyxy)).with_columns(
        reason=np.where(outdone, Reason.OVERLAPS_BETTER, reason).astype(np.int16),
        score=score.clip(0, 1).astype(np.float32),
        part_probability=(probability * ~answered).astype(np.float32),
        class_probability=np.minimum(boxes["class_probability"], np.where(contested, 0.6, 1)).astype(np.float32),
        track=np.where(boxes["track"] < 0, -1, len(accepts) * boxes["track"] + source),
    )
