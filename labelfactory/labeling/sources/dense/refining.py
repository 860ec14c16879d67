"""What is done to the head's boxes, and how much of it a job gets. Its left-out frames decide that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.sparse import coo_matrix, csgraph

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import Overlaps, match, paired_iou
from labelfactory.labeling.sources.dense.close_look import CloseLook, view_side
from labelfactory.labeling.sources.dense.decoding import without_repeats
from labelfactory.labeling.sources.dense.examples import Example
from labelfactory.labeling.sources.dense.folds import Folds
from labelfactory.labeling.sources.dense.head import Ensemble, Head
from labelfactory.labeling.sources.dense.marks import Marks
from labelfactory.labeling.sources.dense.scales import Scale
from labelfactory.labeling.sources.dense.tightening import Tightener, moves_of
from labelfactory.labeling.sources.dense.validation import CLEAR_GAIN, gain_of
from labelfactory.labeling.trial import FOLDS
from labelfactory.models.device import Device
from labelfactory.models.patch_tokens import Backbone
from labelfactory.models.weights import weights_of, with_weights
from labelfactory.quality.matching import MATCH_IOU

# Weaker boxes are never accepted, and are left as they are.
_FROM_SCORE = 0.2
_SHARES = np.linspace(0, 1, 11)
# The final heads need less moving than the folds' do, and so many matched parts earn half of the trust.
_FINAL_SHARE, _HALF_TRUST_PARTS = 0.75, 10
_SAME_PART_IOU = 0.3
# Touching boxes are pieces of one thing if the weaker has this share of the stronger's score.
_PIECE_SHARE = 0.7
# In standard errors, about what mending one box gains.
_JOINING_GAIN = 0.5
# Marks are costly, so they are tried only if so many of the left-out parts that are found get the wrong class.
_MIN_CONFUSED, _CONFUSED_SHARE = 5, 0.2
_MARKS_TURNED_FROM = 0.4


@dataclass(frozen=True)
class Refinement:
    """As it stands, it changes nothing."""

    look: CloseLook | None = None
    # One for each fold. Their mean move is taken, times the share.
    tighteners: Sequence[Tightener] = ()
    share: float = 0
    # How far across and down the user's boxes lie from the machine's, as a share of their sides.
    shift: Array = field(default_factory=lambda: np.zeros(2))
    joins_pieces: bool = False
    marks: Marks | None = None

    def apply(self, head: Ensemble, backbone: Backbone, scale: Scale, picture: Array, boxes: Boxes) -> Boxes:
        if self.look:
            boxes = self.look.apply(head, backbone, scale, picture, boxes)
        if self.tighteners:
            boxes = _moved(boxes, _moves(self.tighteners, picture, boxes), self.share, self.shift, picture)
        if self.joins_pieces:
            boxes = joined(boxes)
        return self.marks.apply(backbone, picture, boxes) if self.marks else boxes

    def cost(self, scale: Scale, parts: float) -> float:
        """About how many tokens it takes on a frame with so many parts, as a share of the frame's own."""
        looks = self.look.views * min(parts, self.look.limit(scale)) * view_side(scale) ** 2 if self.look else 0
        return (looks + (parts * self.marks.side**2 if self.marks else 0)) / scale.side**2

    def to_arrays(self) -> dict[str, Array]:
        if not self.tighteners:
            return {}
        arrays = {"refinement": np.array([self.share, self.joins_pieces, *self.shift])}
        if self.look:
            arrays["look"] = np.array([self.look.mirror, self.look.views, *self.look.sizes])
        for fold, tightener in enumerate(self.tighteners):
            arrays |= weights_of(tightener, f"tightener{fold}")
        return arrays | (self.marks.to_arrays() if self.marks else {})

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], device: Device) -> Self:
        if "refinement" not in arrays:
            return cls()
        (share, joins, *shift), own = arrays["refinement"].tolist(), arrays.get("look")
        look = None if own is None else CloseLook(own[2:], bool(own[0]), int(own[1]))
        prefixes = [name for fold in range(FOLDS) if f"{(name := f'tightener{fold}')}.output.bias" in arrays]
        tighteners = [with_weights(Tightener(), arrays, prefix) for prefix in prefixes]
        return cls(look, tighteners, share, np.array(shift), bool(joins), Marks.from_arrays(arrays, device))


def choose_refinement(
    folds: Folds, heads: Sequence[Head], found: list[Boxes], tighteners: Sequence[Tightener], views: int
) -> tuple[Refinement, list[Boxes]]:
    """Also return what it makes of the boxes that were `found` on left-out frames, with each fold's own networks.

    The close look usually helps, so it stays unless it clearly does harm. The other steps must show a gain.
    """
    examples, backbone, look = folds.examples, folds.backbone, None

    def each(step: Callable[[int, Array, Boxes], Boxes]) -> list[Boxes]:
        return list(map(step, folds.numbers, (example.picture for example in examples), found))

    if views:
        tried = CloseLook.of(examples, folds.classes, folds.allowed.mirror, views)
        looked = each(lambda fold, picture, boxes: tried.apply(heads[fold], backbone, folds.scale, picture, boxes))
        if gain_of(found, looked, examples) > -CLEAR_GAIN:
            look, found = tried, looked
    found = each(lambda fold, picture, boxes: boxes.with_columns(move=_moves([tighteners[fold]], picture, boxes)))
    share, shift = _best_moves(found, examples)
    found = each(lambda _, picture, boxes: _moved(boxes, boxes["move"], share, shift, picture))
    refinement = Refinement(look, tighteners, share, shift)

    are_apart = not any(len(Overlaps(example.boxes.xyxy).own) for example in examples)
    if are_apart and gain_of(found, whole := list(map(joined, found)), examples) > _JOINING_GAIN:
        refinement, found = replace(refinement, joins_pieces=True), whole
    is_right = _are_classed_rightly(found, examples)
    if (is_right < 0).sum() >= max(_MIN_CONFUSED, _CONFUSED_SHARE * np.count_nonzero(is_right)):
        marks = Marks.of(backbone, examples, folds.numbers, folds.allowed.turn >= _MARKS_TURNED_FROM)
        marked = each(lambda fold, picture, boxes: marks.apply(backbone, picture, boxes, fold))
        changes = np.sign(_are_classed_rightly(marked, examples) - is_right)
        if changes.sum() > CLEAR_GAIN * np.sqrt(np.count_nonzero(changes)):
            refinement, found = replace(refinement, marks=marks), marked
    return refinement, found


def _are_classed_rightly(found: Sequence[Boxes], examples: Sequence[Example]) -> Array:
    """For each known part: 1 if the best box on it has its class, -1 if that has another, and 0 if there is none."""
    results = []
    for boxes, example in zip(found, examples, strict=True):
        pairs = Overlaps(example.boxes.xyxy, boxes.xyxy)
        best = pairs.best(boxes["score"][pairs.other], pairs.iou >= MATCH_IOU)
        results.append(np.where(np.append(boxes["label"], -1)[best] == example.boxes["label"], 1, -1) * (best >= 0))
    return np.concatenate(results)


def joined(boxes: Boxes) -> Boxes:
    """A crack that is longer than any known one is found as a chain of short ones. This makes one box of each chain."""
    pairs, scores = Overlaps(boxes.xyxy), boxes["score"]
    weaker, stronger = np.sort([scores[pairs.own], scores[pairs.other]], axis=0)
    links = (boxes["label"][pairs.own] == boxes["label"][pairs.other]) & (
        weaker >= np.maximum(_PIECE_SHARE * stronger, _FROM_SCORE)
    )
    graph = coo_matrix((np.ones(links.sum()), (pairs.own[links], pairs.other[links])), (len(boxes),) * 2)
    count, chains = csgraph.connected_components(graph)
    outwards = np.full((count, 4), -np.inf)
    np.maximum.at(outwards, chains, boxes.xyxy * [-1, -1, 1, 1])
    return without_repeats(boxes.with_xyxy(outwards[chains] * [-1, -1, 1, 1]))


def _moves(tighteners: Sequence[Tightener], picture: Array, boxes: Boxes) -> Array:
    moves, rows = np.zeros_like(boxes.xyxy), boxes["score"] >= _FROM_SCORE
    moves[rows] = moves_of(tighteners, picture, boxes.take(rows))
    return moves


def _moved(boxes: Boxes, moves: Array, share: float, shift: Array, picture: Array) -> Boxes:
    xyxy = boxes.xyxy + share * moves + np.tile(shift * boxes.sizes, 2)
    return without_repeats(boxes.with_xyxy(xyxy).clipped(*picture.shape[1::-1]))


def _best_moves(found: Sequence[Boxes], examples: Sequence[Example]) -> tuple[float, Array]:
    """The share and the shift that fit the known parts best. Mirrored windows hide a shift from both networks."""
    matched = []
    for boxes, example in zip(found, examples, strict=True):
        pairs = Overlaps(boxes.xyxy, example.boxes.xyxy)
        parts = match(pairs, (pairs.iou > _SAME_PART_IOU) & (boxes["score"][pairs.own] >= _FROM_SCORE), boxes["score"])
        matched.append(boxes.take(parts >= 0).with_columns(part=example.boxes.xyxy[parts[parts >= 0]]))
    if len(boxes := Boxes.join(matched)) < FOLDS:
        return 0, np.zeros(2)
    best = _SHARES[np.argmax([paired_iou(boxes.xyxy + own * boxes["move"], boxes["part"]).mean() for own in _SHARES])]
    share = float(_FINAL_SHARE * best * len(boxes) / (len(boxes) + _HALF_TRUST_PARTS))
    errors = (Boxes(boxes["part"]).centres - Boxes(boxes.xyxy + share * boxes["move"]).centres) / boxes.sizes
    # A shift that chance could explain is shrunk to nothing.
    shift, chance = errors.mean(axis=0), CLEAR_GAIN**2 * errors.var(axis=0, ddof=1) / len(errors)
    return share, shift * (1 - chance / (shift**2 + 1e-12)).clip(0)
