"""How much each label is to be suspected.

How far a disagreement can be trusted depends on how good the fits are on this footage, so it is learnt there: errors of
each kind are planted in copies of the labels, and a logistic regression tells them from the labels as they were given.
The fits never saw a frame's labels, so they say of a planted error just what they would say of a real one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logsumexp

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import overlapping, paired_iou
from labelfactory.labeling.checking.witness import Case, Sighting, Witness
from labelfactory.quality.matching import MATCH_IOU
from labelfactory.run.verdicts.suspects import Problem

_OF_LABELS = (Problem.EXTRA, Problem.CLASS, Problem.BOX)
# In each copy of a frame, so large a share of its labels gets each kind of error.
_COPIES, _PLANTED_SHARE = 8, 0.1
# A planted box's sides move by about so much of its size, and it is bad under this overlap.
_JOLT, _BAD_IOU = (0.1, 0.45), 0.65
# Each kind of error is expected in this share of anyone's labels.
_PRIOR = 0.01
# Together the planted errors of a kind weigh so much against the labels, and scikit-learn's C holds the weights back.
_PLANTED_WEIGHT, _REGULARISATION = 0.2, 0.1


@dataclass(frozen=True)
class Example:
    """A frame, and copies of it with errors. The column `planted` has a label's error, and marks a found box's."""

    case: Case
    copies: list[Case]

    @classmethod
    def of(cls, labels: Boxes, sighting: Sighting, pool: Boxes, random: np.random.Generator) -> "Example":
        """`pool` has labels from all the frames, whose sizes and classes the extra ones take."""
        case = Case.of(labels, sighting)
        return cls(case, [_with_errors(case, sighting, pool, random) for _ in range(_COPIES)])


class Ranker:
    def __init__(self, examples: Sequence[Example], classes: int) -> None:
        cases, copies = [own.case for own in examples], [copy for own in examples for copy in own.copies]
        background = [replace(own, labels=own.labels.take(own.labels["planted"] == Problem.EXTRA)) for own in copies]
        self._witness = witness = Witness(cases, background[::2], classes)
        given, planted = ([_Clues.of(case, witness) for case in own] for own in (cases, copies))
        kinds = np.concatenate([own.labels["planted"] for own in copies])
        lacks_label = np.concatenate(
            [own.found["planted"][clues.strays] for own, clues in zip(copies, planted, strict=True)]
        )
        labels, planted_labels = (np.vstack([own.of_labels for own in each]) for each in (given, planted))
        strays, planted_strays = (np.vstack([own.of_strays for own in each]) for each in (given, planted))
        self._odds = {kind: _Odds(labels, planted_labels[kinds == kind], len(labels)) for kind in _OF_LABELS}
        self._odds[Problem.MISSING] = _Odds(strays, planted_strays[lacks_label], len(labels))

    def suspects(self, case: Case) -> Boxes:
        """Every label and every found box that has none, as `Suspects` has them."""
        clues, labels = _Clues.of(case, self._witness), case.labels.only("class_id")
        odds = np.column_stack([self._odds[kind].log_of(clues.of_labels) for kind in _OF_LABELS])
        has_partner, likely = clues.partners >= 0, labels.xyxy.copy()
        problem = np.array(_OF_LABELS)[odds.argmax(axis=1)]
        is_moved = has_partner & (problem == Problem.BOX)
        likely[is_moved] = case.found.xyxy[clues.partners[is_moved]]
        renamed = np.where(
            problem == Problem.CLASS, self._witness.likely_classes(case, clues.partners), labels["class_id"]
        )
        strays = case.found.take(clues.strays).only("class_id")
        missing = self._odds[Problem.MISSING].log_of(clues.of_strays)
        parts = [
            labels.with_columns(
                problem=problem, suspicion=expit(logsumexp(odds, axis=1)), likely_xyxy=likely, likely_class_id=renamed
            ),
            strays.with_columns(
                problem=np.full(len(strays), Problem.MISSING),
                suspicion=expit(missing),
                likely_xyxy=strays.xyxy,
                likely_class_id=strays["class_id"],
            ),
        ]
        return Boxes.join(parts)


@dataclass(frozen=True)
class _Clues:
    partners: Array
    strays: Array
    of_labels: Array
    of_strays: Array

    @classmethod
    def of(cls, case: Case, witness: Witness) -> "_Clues":
        strays = case.strays(partners := case.partners())
        return cls(partners, strays, witness.on_labels(case, partners), witness.on_strays(case, strays))


class _Odds:
    """The odds of one kind of error, given a row of clues."""

    def __init__(self, given: Array, planted: Array, labels: int) -> None:
        from sklearn.linear_model import LogisticRegression  # It is slow to import.

        self._weights, self._bias = np.zeros(given.shape[1]), -30.0 * (not len(planted))
        if not (len(planted) and len(given)):
            return
        scale, trust = np.vstack([given, planted]).std(axis=0) + 1e-3, np.ones(len(given))
        rows, is_planted = np.vstack([given, planted]) / scale, np.arange(len(given) + len(planted)) >= len(given)
        # The given labels have real errors among them, which the second round counts for less.
        for _ in range(2):
            weights = np.concatenate([trust, np.full(len(planted), _PLANTED_WEIGHT * labels / len(planted))])
            model = LogisticRegression(C=_REGULARISATION, max_iter=500).fit(rows, is_planted, weights)
            self._weights, self._bias = model.coef_[0] / scale, model.intercept_[0] + np.log(_PRIOR / _PLANTED_WEIGHT)
            trust = 1 - expit(self.log_of(given))

    def log_of(self, clues: Array) -> Array:
        return np.asarray(clues @ self._weights + self._bias)


def _with_errors(case: Case, sighting: Sighting, pool: Boxes, random: np.random.Generator) -> Case:
    labels, known = case.labels, np.unique(pool["class_id"])
    kinds = random.choice(
        [0, *Problem], len(labels), p=[1 - len(Problem) * _PLANTED_SHARE, *[_PLANTED_SHARE] * len(Problem)]
    )
    moves = random.normal(size=(len(labels), 4)) * random.uniform(*_JOLT, (len(labels), 1)) * np.tile(labels.sizes, 2)
    jolted = np.sort((labels.xyxy + moves).clip(0, case.size * 2).reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    overlaps = paired_iou(jolted, labels.xyxy)
    is_bad = (kinds == Problem.BOX) & (overlaps < _BAD_IOU) & (overlaps > 0.1)
    others = known[
        (np.searchsorted(known, labels["class_id"]) + random.integers(1, max(len(known), 2), len(labels))) % len(known)
    ]
    is_renamed = (kinds == Problem.CLASS) & (others != labels["class_id"])
    changed = labels.with_xyxy(np.where(is_bad[:, None], jolted, labels.xyxy)).with_columns(
        class_id=np.where(is_renamed, others, labels["class_id"]),
        planted=Problem.BOX * is_bad + Problem.CLASS * is_renamed,
        embedding=labels["embedding"].copy(),
    )
    changed["embedding"][is_bad] = sighting.embed(changed.take(is_bad))
    extra = pool.take(random.integers(len(pool), size=random.poisson(_PLANTED_SHARE * max(len(labels), 3))))
    extra = extra.take((extra.sizes < case.size).all(axis=1))
    corners = random.random((len(extra), 2)) * (case.size - extra.sizes)
    extra = extra.with_xyxy(np.hstack([corners, corners + extra.sizes]))
    extra = extra.take(~overlapping(extra.xyxy, labels.xyxy, 0.3))
    extra = extra.with_columns(
        planted=np.full(len(extra), Problem.EXTRA), embedding=sighting.embed(extra).astype(np.float16)
    )
    dropped = kinds == Problem.MISSING
    partners, lacks_label = case.partners()[dropped], np.zeros(len(case.found), bool)
    lacks_label[partners[partners >= 0]] = True
    lacks_label &= overlapping(case.found.xyxy, labels.xyxy[dropped], MATCH_IOU)
    return replace(
        case, labels=Boxes.join([changed.take(~dropped), extra]), found=case.found.with_columns(planted=lacks_label)
    )
