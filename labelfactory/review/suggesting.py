"""Suggesting boxes on the first frames: from the class names, and then from the frames that are complete so far."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from labelfactory.core.arrays import Array, unit
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import NESTED_SHARE, Overlaps, iou, suppress
from labelfactory.labeling.sources.proposer.prompts import from_class_name
from labelfactory.models.tiling import views_of

if TYPE_CHECKING:
    from labelfactory.models.proposers.base import Proposer

_NO_PART = -1
# A name suggests a box from this share of the score that its best box usually has on a frame.
_NAME_SHARE, _MIN_NAME_SCORE = 0.3, 0.02
# A proposal is on a part above the first overlap, and on none below the second.
_ON_PART_IOU, _APART_IOU = 0.6, 0.4
# A missed part must be drawn, which is more work than deleting a wrong suggestion.
_PART_WEIGHT = 5
_LOGIT_WEIGHT, _SIZE_WEIGHT, _USUAL_LOG_SIDE = 0.1, 0.3, 4


class Suggester:
    """The proposer runs once on each frame. Its proposals are then sorted again whenever more is known."""

    def __init__(self, pictures: Iterable[Image.Image], class_names: Sequence[str], proposer: "Proposer") -> None:
        prompts, self._proposals = [from_class_name(name) for name in class_names], []
        for picture in pictures:
            (view,) = views_of((0, 0, *picture.size), proposer.input_sides, (1, 1), tile=False)
            self._proposals.append(view.to_frame(proposer.propose([view.cut_from(picture)], prompts)[0]))
        self._centre = np.mean([own["feature"].mean(axis=0) for own in self._proposals], axis=0)
        best = [expit(own["logits"]).max(axis=0) for own in self._proposals]
        self._name_floors = np.maximum(_NAME_SHARE * np.quantile(best, 0.75, axis=0), _MIN_NAME_SCORE)

    def suggest(self, complete: Mapping[int, Boxes], drawn: Mapping[int, Boxes]) -> list[Boxes]:
        """Boxes for each frame, with the column `class_id`. The frames are given by position, with their parts.

        A class that no frame shows yet is still suggested by its name.
        """
        classifier = self._fitted(complete, drawn)
        known, suggestions = np.zeros(0, int) if classifier is None else classifier.classes_[1:], []
        for own in self._proposals:
            scores = expit(own["logits"])
            boxes = Boxes(own.xyxy, score=scores.max(axis=1), class_id=scores.argmax(axis=1))
            boxes = boxes.take(
                (boxes["score"] > self._name_floors[boxes["class_id"]]) & ~np.isin(boxes["class_id"], known)
            )
            if classifier is not None:
                chances = classifier.predict_proba(self._features(own))
                learnt = Boxes(own.xyxy, score=2 - chances[:, 0], class_id=known[chances[:, 1:].argmax(axis=1)])
                boxes = Boxes.join([learnt.take(chances[:, 0] < 0.5), boxes])
            suggestions.append(_distinct(boxes))
        return suggestions

    def _fitted(self, complete: Mapping[int, Boxes], drawn: Mapping[int, Boxes]) -> LogisticRegression | None:
        """Only a complete frame says what is not a part."""
        features, targets = [], []
        for position, parts in {**drawn, **complete}.items():
            overlap = iou((own := self._proposals[position]).xyxy, parts.xyxy)
            best, target = overlap.max(axis=1, initial=0), np.full(len(own), _NO_PART)
            if len(parts):
                on_part = (best > _ON_PART_IOU) | ((best > 0.5) & (overlap == overlap.max(axis=0)).any(axis=1))
                target[on_part] = parts["class_id"][overlap.argmax(axis=1)[on_part]]
            used = (target != _NO_PART) | ((best < _APART_IOU) & (position in complete))
            features.append(self._features(own)[used])
            targets += target[used].tolist()
        if _NO_PART not in targets or len(set(targets)) < 2:
            return None
        weights = {own: 1 if own == _NO_PART else _PART_WEIGHT for own in set(targets)}
        return LogisticRegression(C=10, max_iter=500, class_weight=weights).fit(np.vstack(features), targets)

    def _features(self, boxes: Boxes) -> Array:
        sides = _SIZE_WEIGHT * (np.log(boxes.sizes) - _USUAL_LOG_SIDE)
        return np.hstack([unit(boxes["feature"] - self._centre), _LOGIT_WEIGHT * boxes["logits"], sides, sides**2])


def _distinct(boxes: Boxes) -> Boxes:
    """Classes may nest, so only a box of the same class is a piece of a better one."""
    boxes = boxes.take(np.argsort(-boxes["score"], kind="stable"))
    pairs = Overlaps(boxes.xyxy)
    alike = boxes["class_id"][pairs.own] == boxes["class_id"][pairs.other]
    clashes = (pairs.iou > _APART_IOU) | (alike & (np.maximum(pairs.inside, pairs.around) > NESTED_SHARE))
    return boxes.take(~suppress(pairs, clashes, boxes["score"]))
