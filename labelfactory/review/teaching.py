"""Which boxes would teach the most: the unsure, those that stand for many others, and no two alike."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from labelfactory.core.arrays import Array, unit
from labelfactory.core.boxes import Boxes
from labelfactory.core.embeddings import overall
from labelfactory.core.errors import InputError
from labelfactory.core.geometry import iou
from labelfactory.review.shortlist import Pick
from labelfactory.run.evidence import Evidence
from labelfactory.run.outcomes import Reason, State, reopened, reviewed, states

# Above any doubt: boxes that were sent back come first, and then those that a trained detector contests.
_REOPENED_RANK, _CONTESTED_RANK = 10.0, 5.0
# A wrong label harms more than a missing one.
_WRONG_LABEL_WEIGHT = 0.3
_RIVAL_IOU = 0.25
_COSINE_REACH = 0.4
_CROWD_POWER = 0.3
# How much of its doubt a box loses when one just like it is queued.
_ANSWERED_BY_TWIN = 0.7


def doubt(boxes: Boxes) -> Array:
    """How likely a verdict is to correct each box, and 0 where it is settled."""
    part, right = boxes["part_chance"], boxes["part_chance"] * boxes["class_chance"]
    risk = np.minimum(right, 1 - right) + _WRONG_LABEL_WEIGHT * (1 - right) * (states(boxes) == State.ACCEPTED)
    settled = reviewed(boxes)
    if settled.any():
        # A reviewer who sees such a box alone may accept it, and the part would then have two.
        beside = (iou(boxes.xyxy, boxes.xyxy[boxes["reason"] == Reason.REVIEWER_ACCEPTED]) > _RIVAL_IOU).any(axis=1)
        settled |= beside & (states(boxes) == State.REJECTED)
    contested = boxes.columns.get("contested", 0)
    rank = np.where(contested > 0, _CONTESTED_RANK + contested, np.maximum(risk, part - right).clip(1e-6))
    return np.where(reopened(boxes), _REOPENED_RANK, rank * ~settled)


def most_teaching(pool: Sequence[Pick], evidence: Evidence, size: int) -> list[Pick]:
    first = [pick for pick in pool if pick.rank >= _CONTESTED_RANK][:size]
    pool = [pick for pick in pool if pick.rank < _CONTESTED_RANK]
    if not pool or len(first) == size:
        return first
    looks = _looks_of(pool, evidence)
    looks = unit(looks - looks.mean(axis=0))
    alike = np.exp((looks @ looks.T - 1) / _COSINE_REACH)
    left = np.array([pick.rank for pick in pool], np.float32)
    corners = np.array([pick.frame.boxes.xyxy[pick.row] for pick in pool])
    frames = np.array([id(pick.frame) for pick in pool])
    chosen: list[Pick] = first
    while len(chosen) < size and left.any():
        best = int((left * (alike @ left) ** _CROWD_POWER).argmax())
        chosen.append(pool[best])
        left = np.where(left > 0, (left * (1 - _ANSWERED_BY_TWIN * alike[best])).clip(1e-12), 0)
        left[(frames == frames[best]) & (iou(corners[[best]], corners)[0] > _RIVAL_IOU)] = 0
    return chosen


def _looks_of(picks: Sequence[Pick], evidence: Evidence) -> Array:
    """Each box's stored unit vector."""
    on_frame = defaultdict(list)
    for at, pick in enumerate(picks):
        on_frame[pick.source, pick.frame.index].append(at)
    looks = {
        at: overall(frame.boxes["embedding"][picks[at].row])
        for source, frame in evidence.read_some(on_frame)
        for at in on_frame[source, frame.index]
    }
    if len(looks) < len(picks):
        raise InputError("Some of the run's evidence is missing. Run `labelfactory expand` again to remake it.")
    return np.stack([looks[at] for at in range(len(picks))])
