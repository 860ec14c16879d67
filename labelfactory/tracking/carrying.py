"""Boxes for the frames between two keyframes, followed from both."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import Overlaps, assign, paired_iou
from labelfactory.tracking.optical_flow import Trails, follow

_SAME_TRACK_IOU = 0.45
# Where one keyframe's box is clearly the more like a frame's, it outweighs being the nearer in time.
_SIMILARITY_POWER = 4


@dataclass(frozen=True)
class Carried:
    # For each frame between the keyframes.
    boxes: list[Boxes]
    # For each of them, the strong boxes of the first and of the last keyframe that did not get there.
    lost: list[tuple[Array, Array]]
    # For each of them, the places at the picture's edge where a piece of a part that is leaving may still show.
    exits: list[Array]
    # Some strong track is held by neither keyframe somewhere between them.
    has_gap: bool
    # Some strong track begins or ends between the keyframes.
    has_loose_end: bool


def carry(
    previews: Sequence[Array], shares: Array, first: Boxes, last: Boxes, floor: float, strong_from: float
) -> Carried:
    """`previews` run from one keyframe to the other, and `shares` say how far along each is, from 0 to 1.

    Boxes are in the previews' pixels, with a `proposal_score` that is stored from `floor` up.
    A box is probably a part from `strong_from` up. Their other columns are copied.
    """
    forward, backward = follow(previews, first.xyxy), follow(previews[::-1], last.xyxy).reversed()
    starts, ends = _pairs(forward, backward)
    along = shares[:, None]
    # Each candidate of both keyframes becomes a trail, with its weight in each frame.
    both = Boxes.join([first, last])
    places = np.concatenate([forward.xyxy, backward.xyxy], axis=1)
    similarity = np.concatenate([forward.similarity, backward.similarity], axis=1)
    distance = np.hstack([np.repeat(along, len(first), axis=1), np.repeat(1 - along, len(last), axis=1)])
    weight = similarity**_SIMILARITY_POWER * (1 - distance)
    arrives = np.concatenate([forward.similarity[-1], backward.similarity[0]]) > 0
    ends = ends + len(first)

    # A trail that reaches the other keyframe is bent to end on its box there. If it has none, the models found
    # nothing in that place, so its proposal score fades to the floor.
    miss, target = np.zeros_like(both.xyxy), np.minimum(both["proposal_score"], floor)
    miss[starts], miss[ends] = both.xyxy[ends] - places[-1, starts], both.xyxy[starts] - places[0, ends]
    target[starts], target[ends] = both["proposal_score"][ends], both["proposal_score"][starts]
    pull = distance * arrives
    places, scores = (
        places + pull[..., None] * miss,
        both["proposal_score"] + pull * (target - both["proposal_score"]),
    )

    total = weight[:, starts] + weight[:, ends]
    from_end = (weight[:, ends] / np.maximum(total, 1e-9))[..., None]
    places[:, starts] = places[:, ends] = (1 - from_end) * places[:, starts] + from_end * places[:, ends]
    shown = weight > 0
    shown[:, starts] &= from_end[..., 0] < 0.5
    shown[:, ends] &= from_end[..., 0] >= 0.5

    strong, alone = both["proposal_score"] >= strong_from, ~np.isin(np.arange(len(both)), [starts, ends])
    exits = np.concatenate([forward.exits, backward.exits])
    has_left = np.isfinite(exits[:, 0])
    lost = strong & alone & ~shown & ~has_left
    between = range(1, len(previews) - 1)
    return Carried(
        [
            both.with_xyxy(places[at]).with_columns(proposal_score=scores[at].astype(np.float32)).take(shown[at])
            for at in between
        ],
        [(first.xyxy[lost[at, : len(first)]], last.xyxy[lost[at, len(first) :]]) for at in between],
        [exits[has_left & (similarity[at] == 0)] for at in between],
        has_gap=bool(((total[1:-1] == 0) & (strong[starts] | strong[ends])).any()),
        has_loose_end=bool((strong & alone & ~arrives).any()),
    )


def _pairs(forward: Trails, backward: Trails) -> tuple[Array, Array]:
    """The candidates of the two keyframes that are one object, as the trail of either shows."""
    pairs = Overlaps(_swept(forward), _swept(backward))
    steps = zip(forward.xyxy, backward.xyxy, strict=True)
    fit = np.maximum.reduce([paired_iou(ours[pairs.own], theirs[pairs.other]) for ours, theirs in steps])
    ends = assign(pairs, np.where(fit >= _SAME_TRACK_IOU, fit, 0))
    return np.flatnonzero(ends >= 0), ends[ends >= 0]


def _swept(trails: Trails) -> Array:
    """The box round each whole trail."""
    return np.hstack([trails.xyxy[..., :2].min(axis=0), trails.xyxy[..., 2:].max(axis=0)])
