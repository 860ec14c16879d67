"""What models that have not seen a frame say of its labels, as numbers from which an error can be told."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import Overlaps, assign, paired_iou
from labelfactory.quality.matching import MATCH_IOU

BACKGROUND = -1
# What stands for the score of a box that is not there.
_NO_SCORE = 0.03
# A found box is taken for a label's part from these overlaps up: if it has the label's class, and if it has another.
_OWN_CLASS_IOU, _OTHER_CLASS_IOU = 0.1, 0.4
_LOOSE_IOU = 0.6
_LEAST_PROBABILITY = 1e-3
# The inverse strength of the regularisation, for the classifier of embeddings.
_LOOKS_C = 5
# In examples: how far what is usual for a class leans on what is usual for all.
_PRIOR_EXAMPLES = 5


@dataclass(frozen=True)
class Sighting:
    # With the columns `class_id` and `score`, down to very low scores.
    found: Boxes
    size: tuple[int, int]
    # Which of the folds the frame was left out with.
    fold: int
    # A vector for any box on the frame.
    embed: Callable[[Boxes], Array]


@dataclass(frozen=True)
class Case:
    """A frame's labels and the boxes found on it. Both have the columns `class_id` and `embedding`."""

    labels: Boxes
    found: Boxes
    size: tuple[int, int]
    fold: int

    @classmethod
    def of(cls, labels: Boxes, sighting: Sighting) -> "Case":
        both = (own.with_columns(embedding=sighting.embed(own).astype(np.float16)) for own in (labels, sighting.found))
        return cls(next(both), next(both), sighting.size, sighting.fold)

    def partners(self) -> Array:
        """For each label, the found box that is on its part, or -1."""
        pairs = Overlaps(self.labels.xyxy, self.found.xyxy)
        alike = self.labels["class_id"][pairs.own] == self.found["class_id"][pairs.other]
        is_near = pairs.iou > np.where(alike, _OWN_CLASS_IOU, _OTHER_CLASS_IOU)
        return assign(pairs, is_near * self.found["score"][pairs.other] * pairs.iou * (1 + 0.2 * alike))

    def strays(self, partners: Array) -> Array:
        """The found boxes that no label accounts for."""
        pairs = Overlaps(self.found.xyxy, self.labels.xyxy)
        is_stray = ~pairs.any(pairs.iou >= MATCH_IOU)
        is_stray[partners[partners >= 0]] = False
        return np.flatnonzero(is_stray)


class Witness:
    """Knows what is usual for each class, and what each looks like on the frames of the other folds."""

    def __init__(self, cases: Sequence[Case], background: Sequence[Case], classes: int) -> None:
        """The labels of `background` lie on nothing."""
        self._classes = classes
        rows = []
        for case in cases:
            partners = case.partners()
            labels, found = case.labels.take(partners >= 0), case.found.take(partners[partners >= 0])
            slack = 1 - paired_iou(labels.xyxy, found.xyxy)
            rows.append(np.column_stack([labels["class_id"], slack, _logit(found["score"]), *_shape(labels, case)]))
        table = np.vstack(rows)
        # For each class: how loosely a found box fits, its score, and a label's size and elongation.
        self._usual = np.array([_leaning(table[table[:, 0] == own, 1:], table[:, 1:]) for own in range(classes)])
        self._spread = (
            np.abs(table[:, 3:] - self._usual[table[:, 0].astype(int), 2:]).mean(axis=0) + 0.05
            if len(table)
            else np.ones(2)
        )
        examples = [(case.fold, case.labels) for case in cases]
        examples += [
            (case.fold, case.labels.with_columns(class_id=np.full(len(case.labels), BACKGROUND))) for case in background
        ]
        for case in cases:
            strays = case.found.take(case.strays(case.partners()))
            examples.append((case.fold, strays.with_columns(class_id=np.full(len(strays), BACKGROUND))))
        self._examples, self._classifiers = examples, dict[int, Callable[[Array], Array]]()

    def on_labels(self, case: Case, partners: Array) -> Array:
        """A row of clues for each label."""
        labels, found, rows = case.labels, case.found, np.arange(len(case.labels))
        pairs, has_partner, usual = Overlaps(labels.xyxy, found.xyxy), partners >= 0, self._usual[labels["class_id"]]
        is_free = ~np.isin(pairs.other, partners) | (pairs.other == partners[pairs.own])
        scores, alike = (
            found["score"][pairs.other] * is_free,
            labels["class_id"][pairs.own] == found["class_id"][pairs.other],
        )
        own, other = (
            _logit(pairs.greatest(scores * (pairs.iou >= _OTHER_CLASS_IOU) * mask)) for mask in (alike, ~alike)
        )
        is_partner = pairs.other == partners[pairs.own]
        score, overlap = pairs.greatest(scores * is_partner), pairs.greatest(pairs.iou * is_partner)
        slack = np.log((1.05 - overlap) / (0.05 + usual[:, 0])).clip(0) * has_partner
        looks = self._log_probabilities(case, labels)
        as_own, as_nothing = looks[rows, labels["class_id"]], looks[:, BACKGROUND].copy()
        looks[rows, labels["class_id"]] = looks[:, BACKGROUND] = np.log(_LEAST_PROBABILITY)
        oddness = np.abs(np.column_stack(_shape(labels, case)) - usual[:, 2:]) / self._spread
        found_there = [own, other, _logit(score), has_partner, usual[:, 1]]
        fit = [slack, slack * score, (_LOOSE_IOU - overlap).clip(0) * score]
        return np.column_stack([*found_there, *fit, as_own, as_nothing, looks.max(axis=1), np.log1p(oddness)])

    def on_strays(self, case: Case, rows: Array) -> Array:
        """A row of clues for each of some found boxes."""
        strays, labels = case.found.take(rows), case.labels
        pairs, usual = Overlaps(strays.xyxy, labels.xyxy), self._usual[strays["class_id"]]
        alike = strays["class_id"][pairs.own] == labels["class_id"][pairs.other]
        looks = self._log_probabilities(case, strays)
        at_edge = (np.hstack([strays.xyxy[:, :2], case.size - strays.xyxy[:, 2:]]) < 0.005 * max(case.size)).any(axis=1)
        oddness = np.abs(np.column_stack(_shape(strays, case)) - usual[:, 2:]) / self._spread
        beside = [pairs.greatest(pairs.iou), pairs.greatest(pairs.inside * alike), at_edge]
        seems = [looks[np.arange(len(strays)), strays["class_id"]], looks[:, BACKGROUND], np.log1p(oddness)]
        return np.column_stack([_logit(strays["score"]), usual[:, 1], *beside, *seems])

    def likely_classes(self, case: Case, partners: Array) -> Array:
        """For each label, the class that it would have if its own is wrong."""
        rows, looks = np.arange(len(case.labels)), self._log_probabilities(case, case.labels)[:, :BACKGROUND]
        looks[rows[partners >= 0], case.found["class_id"][partners[partners >= 0]]] = 1
        looks[rows, case.labels["class_id"]] = -np.inf
        return np.asarray(looks.argmax(axis=1))

    def _log_probabilities(self, case: Case, boxes: Boxes) -> Array:
        """Of each class, and last of the background."""
        if case.fold not in self._classifiers:
            others = [own.only("class_id", "embedding") for fold, own in self._examples if fold != case.fold]
            self._classifiers[case.fold] = _classifier(others, self._classes)
        return np.asarray(np.log(self._classifiers[case.fold](boxes["embedding"]).clip(_LEAST_PROBABILITY)))


def _classifier(examples: Sequence[Boxes], classes: int) -> Callable[[Array], Array]:
    from sklearn.linear_model import LogisticRegression  # It is slow to import.

    joined = Boxes.join([*examples, Boxes([], class_id=np.zeros(0, int))])
    if len(np.unique(joined["class_id"])) < 2:
        return lambda embeddings: np.full((len(embeddings), classes + 1), 1 / (classes + 1))
    mean = joined["embedding"].mean(axis=0, dtype=np.float32)
    model = LogisticRegression(C=_LOOKS_C, class_weight="balanced", tol=1e-3, max_iter=200).fit(
        joined["embedding"] - mean, joined["class_id"]
    )

    def probabilities(embeddings: Array) -> Array:
        table = np.zeros((len(embeddings), classes + 1))
        if len(embeddings):
            table[:, model.classes_] = model.predict_proba(embeddings - mean)
        return table

    return probabilities


def _logit(scores: Array) -> Array:
    clipped = scores.clip(_NO_SCORE, 1 - _NO_SCORE)
    return np.asarray(np.log(clipped / (1 - clipped)))


def _shape(boxes: Boxes, case: Case) -> tuple[Array, Array]:
    """The logarithms of each box's size within its frame, and of how far it is from a square."""
    widths, heights = np.log(boxes.sizes.clip(1) / max(case.size)).T
    return (widths + heights) / 2, np.abs(widths - heights)


def _leaning(own: Array, everything: Array) -> Array:
    pooled = np.median(everything, axis=0) if len(everything) else np.zeros(everything.shape[1])
    if not len(own):
        return np.asarray(pooled)
    return np.asarray((len(own) * np.median(own, axis=0) + _PRIOR_EXAMPLES * pooled) / (len(own) + _PRIOR_EXAMPLES))
