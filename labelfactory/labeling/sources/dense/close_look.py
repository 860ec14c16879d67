"""A second look at the candidates that are in doubt: each is shown to the head again, alone and at its class's size.

The head is surest in the middle of the sizes that it was fitted on, and its errors on another view are other ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import areas, iou
from labelfactory.labeling.sources.dense.decoding import MIN_SCORE, read_cells, without_repeats
from labelfactory.labeling.sources.dense.examples import Example
from labelfactory.labeling.sources.dense.head import Ensemble, Head
from labelfactory.labeling.sources.dense.scales import Scale
from labelfactory.labeling.sources.dense.windows import centred, project, warped
from labelfactory.models.patch_tokens import PATCH, Backbone
from labelfactory.models.positions import Place

# A view's side as a share of a window's, the side of the tile that it seems to lie in, and how much a box may fill.
_SIDE_SHARE, _TILE_SHARE, _FILLED = 0.7, 1.4, 0.8
# How far a candidate is brought towards its class's usual size, as an exponent. Its own size may be misjudged.
_PULL = 0.7
# Each further view's enlargement, and whether it is mirrored where the job bears that.
_VIEWS = ((1.0, True), (1.25, False))
_FROM_SCORE, _LEAST_SURE = 0.25, 0.5
# With one view each, the looks at a frame cost at most this share of its tokens, but these many are always taken.
_TOKEN_SHARE, _MIN_LOOKS = 0.35, 4
_SAME_PART_IOU, _VOTING_SHARE = 0.3, 0.7


@dataclass(frozen=True)
class CloseLook:
    # For each class, the side of a square as large as its usual part, as a share of the frame's side.
    sizes: Array
    mirror: bool
    views: int

    @classmethod
    def of(cls, examples: Sequence[Example], classes: int, mirror: bool, views: int) -> Self:
        sizes = np.concatenate([np.sqrt(areas(example.boxes.xyxy)) / example.side for example in examples])
        labels = np.concatenate([example.boxes["label"] for example in examples])
        usual = [np.median(sizes[labels == label] if label in labels else sizes) for label in range(classes)]
        return cls(np.array(usual), mirror, views)

    def limit(self, scale: Scale) -> int:
        """How many of a frame's candidates are looked at."""
        return self.views * max(_MIN_LOOKS, round(_TOKEN_SHARE * (scale.side / view_side(scale)) ** 2))

    def apply(self, head: Head | Ensemble, backbone: Backbone, scale: Scale, picture: Array, boxes: Boxes) -> Boxes:
        """The first look and each view have one vote on a candidate's score, its class and its corners."""
        side, tile = view_side(scale), round(_TILE_SHARE * scale.window)
        order = np.argsort(np.abs(boxes["score"] - _LEAST_SURE), kind="stable")
        if not len(rows := order[boxes["score"][order] >= _FROM_SCORE][: self.limit(scale)]):
            return boxes
        frame_side, own = np.sqrt(picture.shape[0] * picture.shape[1]), boxes.take(rows)
        factors = (
            scale.side * PATCH / frame_side * (self.sizes[own["label"]] * frame_side / areas(own.xyxy) ** 0.5) ** _PULL
        )
        # The first look's heat for other classes may be that of a part around this one.
        first = np.eye(head.classes, dtype=np.float32)[own["label"]] * own["heat"]
        heat, xyxy = first.astype(float), own.xyxy.astype(float)
        for enlargement, is_mirrored in _VIEWS[: self.views]:
            signs = np.array([-1 if is_mirrored and self.mirror else 1, 1])
            fitting = np.minimum(enlargement * factors, _FILLED * side * PATCH / own.sizes.max(axis=1))
            transforms = [
                centred(box, signs * factor, side * PATCH) for box, factor in zip(own.xyxy, fitting, strict=True)
            ]
            pixels = np.stack([warped(picture, transform, side * PATCH) for transform in transforms])
            tokens = backbone.tokens(pixels, [Place(tile, (tile - side) // 2, (tile - side) // 2)] * len(pixels))
            for at, cells in enumerate(read_cells(head, tokens, backbone.device, MIN_SCORE)):
                scores, corners = _vote(cells, transforms[at], own.xyxy[at], head.classes)
                heat[at], xyxy[at] = heat[at] + scores, xyxy[at] + corners
        heat, xyxy = heat / (1 + self.views), xyxy / (1 + self.views)
        seen = Boxes(xyxy, label=heat.argmax(axis=1), score=heat.max(axis=1).astype(np.float32))
        seen = seen.with_columns(heat=(heat + (own["heat"] - first) / (1 + self.views)).astype(np.float32))
        rest = boxes.take(np.setdiff1d(order, rows))
        return without_repeats(Boxes.join([seen, rest]).clipped(*picture.shape[1::-1]))


def view_side(scale: Scale) -> int:
    return 2 * round(_SIDE_SHARE * scale.window / 2)


def _vote(cells: Boxes, transform: Array, box: Array, classes: int) -> tuple[Array, Array]:
    """Each class's score for the box, and its corners, from the cells of one view that are on the same thing."""
    cells, heat = cells.with_xyxy(project(cells.xyxy, cv2.invertAffineTransform(transform))), np.zeros(classes)
    if not len(near := cells.take(iou(cells.xyxy, box[None])[:, 0] > _SAME_PART_IOU)):
        return heat, box
    np.maximum.at(heat, near["label"], near["score"])
    weights = near["score"] * (near["score"] >= _VOTING_SHARE * heat.max()) + 1e-12
    return heat, weights @ near.xyxy / weights.sum()
