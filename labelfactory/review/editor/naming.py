"""Suggesting boxes from the class names alone, before any frame is complete."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy.special import expit

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import NESTED_SHARE, Overlaps, suppress
from labelfactory.labeling.sources.proposer.prompts import from_class_name
from labelfactory.models.proposers.base import Proposer
from labelfactory.models.tiling import views_of

# A name suggests a box from this share of the score that its best box usually has on a frame.
_NAME_SHARE, _MIN_NAME_SCORE = 0.3, 0.02
_APART_IOU = 0.4


class Namer:
    def __init__(self, proposer: Proposer, names: Sequence[str]) -> None:
        self._proposer, self.names = proposer, tuple(names)
        self._best: list[Array] = []

    def suggest(self, picture: Image.Image) -> Boxes:
        """With the columns `name` and `doubtful`. All are doubtful, since a word is a poor guide."""
        (view,) = views_of((0, 0, *picture.size), self._proposer.input_sides, (1, 1), tile=False)
        prompts = [from_class_name(name) for name in self.names]
        proposals = view.to_frame(self._proposer.propose([view.cut_from(picture)], prompts)[0])
        scores = expit(proposals["logits"])
        self._best.append(scores.max(axis=0, initial=0))
        floors = np.maximum(_NAME_SHARE * np.quantile(self._best, 0.75, axis=0), _MIN_NAME_SCORE)
        boxes = Boxes(proposals.xyxy, score=scores.max(axis=1), label=scores.argmax(axis=1))
        boxes = _distinct(boxes.take(boxes["score"] > floors[boxes["label"]]).clipped(*picture.size))
        return boxes.with_columns(name=np.take(self.names, boxes["label"]), doubtful=np.ones(len(boxes), bool))


def _distinct(boxes: Boxes) -> Boxes:
    """Classes may nest, so only a box of the same class is a piece of a better one."""
    pairs = Overlaps(boxes.xyxy)
    alike = boxes["label"][pairs.own] == boxes["label"][pairs.other]
    clashes = (pairs.iou > _APART_IOU) | (alike & (np.maximum(pairs.inside, pairs.around) > NESTED_SHARE))
    return boxes.take(~suppress(pairs, clashes, boxes["score"]))
