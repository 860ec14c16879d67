"""Scoring the proposer's candidates: its score is fused with their similarity, and refined on the run's own boxes.

All scores here are on the proposal scores' scale: 0 is the usual background and 1 is the usual template.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from labelfactory.core.arrays import Array, spread, unit
from labelfactory.core.boxes import Boxes
from labelfactory.core.embeddings import overall
from labelfactory.core.geometry import NESTED_SHARE, Overlaps, suppress
from labelfactory.labeling.deciding.batch import FOLDS, CandidateBatch, folds_of
from labelfactory.labeling.deciding.classifier import PartClassifier
from labelfactory.labeling.deciding.reviewed import Lesson
from labelfactory.labeling.deciding.scorer import Scorer
from labelfactory.labeling.similarity import TemplateSimilarity
from labelfactory.run.decisions import Thresholds
from labelfactory.run.plan import LOOK_ALIKE, STRONG_PROPOSAL, Plan

UNLIKELY, LIKELY, SURE = 0.6, 0.75, 0.85

# The proposal score's weight against similarity: the start, its limits, and how many boxes the start is worth.
_PROPOSAL_WEIGHT, _PROPOSAL_WEIGHT_RANGE, _PRIOR_BOXES = 0.6, (0.45, 0.8), 10
_MIN_SURE, _MIN_UNLIKELY = 10, 3
_PROBE_RIDGE = 0.004

# The acceptance threshold starts this many deviations below the median score of likely parts.
# Both that distance and the result are kept within limits.
_DEVIATIONS = 4
_DISTANCE_RANGE = (0.15, 0.2)
_START_RANGE = (0.7, 0.87)
_BAND = 0.1
_HIGHEST = 0.94
_DOUBT_WIDTH = 0.12

_SAME_OBJECT_IOU = 0.45
# A box this good is a part of its own even inside another's box, as a washer is beside a slanting bolt.
_STANDS_ALONE = 0.9
# The probability that a class needs, once many verdicts have shown how far it can be trusted.
_CLEAR_CLASS_CHECKED = 0.55
_MAX_ANCHORS = 200


class FusedScorer(Scorer):
    def __init__(
        self, plan: Plan, sample: CandidateBatch, lessons: Sequence[Lesson] = (), nests: Sequence[tuple[int, int]] = ()
    ) -> None:
        """`nests` has each pair of classes of which the first lies inside the second."""
        examples, self._classifier, self._nests = plan.examples, PartClassifier(plan.examples), nests
        super().__init__(
            self._classifier.classes, sample, [own for own in map(self._still_true, lessons) if len(own.rows)]
        )
        if self.lessons:
            self._teach_classes()
        self.clear_class += (_CLEAR_CLASS_CHECKED - self.clear_class) * self._classifier.trust
        positive = examples.usable & (examples.class_ids != LOOK_ALIKE)
        self.anchors = examples.embeddings[positive, 0][spread(positive.sum(), _MAX_ANCHORS)]
        self._similarity = TemplateSimilarity(
            examples.embeddings[positive, : self._classifier.turns], examples.class_ids[positive]
        )
        self._zero, self._one = self._similarity.levels(plan.background)
        self._centre, self._weight, self._sure_level = plan.calibration.centre, _PROPOSAL_WEIGHT, 1.0
        self._probes: list[tuple[Array, float]] = []
        scores = np.zeros(0)
        if len(boxes := sample.boxes):
            self._look_alikes, self._guesses = (
                ask(boxes["embedding"]) for ask in (self._classifier.look_alikes, self._classifier.guess)
            )
            similarity = self._scaled_similarity(boxes)
            for _ in range(2):
                self._weigh(boxes["proposal_score"], similarity)
            self._fit_probes(self._fused(boxes["proposal_score"], similarity))
            scores = self._own_score(sample)
            scores = scores[self._standing(scores)]
        self.prior = find_thresholds(scores)

    def score(self, batch: CandidateBatch) -> Array:
        """A student's boxes keep its score, with its threshold laid on ours."""
        by_student = batch.boxes["proposal_score"] - STRONG_PROPOSAL + self.prior.accept
        return np.where(batch.boxes.get("handed_as"), by_student, self._own_score(batch))

    def classify(self, batch: CandidateBatch) -> tuple[Array, Array]:
        embeddings, handed = batch.boxes["embedding"], batch.boxes.get("handed_as").astype(int)
        own = self._classifier.log_probabilities(embeddings, batch.folds)
        return np.where(handed[:, None] > 0, self.surely(handed - 1), own), self._classifier.look_alikes(embeddings)

    def clashes(self, pairs: Overlaps, scores: Array, class_ids: Array) -> Array:
        """A box gives way on, inside or around a better one, since IoU alone misses pieces and groups."""
        is_inside, is_around = pairs.inside > NESTED_SHARE, pairs.around > NESTED_SHARE
        clashes = (pairs.iou > _SAME_OBJECT_IOU) | is_around | (is_inside & (scores[pairs.own] < _STANDS_ALONE))
        own, other = class_ids[pairs.own], class_ids[pairs.other]
        for inner, outer in self._nests:
            clashes &= ~(
                (is_inside & (own == inner) & (other == outer)) | (is_around & (own == outer) & (other == inner))
            )
        return np.asarray(clashes)

    def adapt(self, scores: Array, is_unreviewed: Array) -> None:
        parts = self._standing(scores) & (scores >= self.prior.accept) & is_unreviewed
        self._classifier.adapt(self.sample.boxes["embedding"][parts], self.sample.folds[parts])

    def appearance(self, batch: CandidateBatch, scored: Boxes) -> Array:
        return overall(batch.boxes["embedding"])

    def _still_true(self, lesson: Lesson) -> Lesson:
        """A box that was rejected before some class was added may be of that class."""
        kept = lesson.is_part | np.isin(self._classifier.guess(lesson.embeddings), [*lesson.known, LOOK_ALIKE])
        return replace(lesson, rows=lesson.rows[kept], class_ids=lesson.class_ids[kept])

    def _teach_classes(self) -> None:
        taught = [
            (own.embeddings, own.class_ids, np.array(folds_of(own.frame))[own.rows], own.is_part)
            for own in self.lessons
        ]
        embeddings, class_ids, folds, parts = map(np.concatenate, zip(*taught, strict=True))
        self._classifier.teach(embeddings[parts], class_ids[parts], folds[parts])

    def _own_score(self, batch: CandidateBatch) -> Array:
        fused = self._fused(batch.boxes["proposal_score"], self._scaled_similarity(batch.boxes))
        if not self._probes:
            return fused
        weights, biases = map(np.array, zip(*self._probes, strict=True))
        probed = (self._vectors(batch.boxes) @ weights.T + biases)[np.arange(len(fused)), batch.folds]
        return np.asarray((fused + 0.5 + (self._sure_level - 0.5) * probed.clip(-0.5, 1.2)) / 2)

    def _standing(self, scores: Array) -> Array:
        """Mark the sample's boxes that no better box outdoes and that are no look-alikes."""
        pairs = self.sample.overlaps
        return np.asarray(~suppress(pairs, self.clashes(pairs, scores, self._guesses), scores) & ~self._look_alikes)

    def _weigh(self, proposal_score: Array, similarity: Array) -> None:
        """Trust the steadier sign more. Where a word finds the part in any scene, similarity only adds noise."""
        fused = self._fused(proposal_score, similarity)
        likely = self._standing(fused) & (fused >= LIKELY)
        if (count := int(likely.sum())) >= 3:
            from scipy.stats import median_abs_deviation  # It is slow to import, and `detect` and a queue need none.

            proposal_noise, similarity_noise = (
                median_abs_deviation(sign[likely]) ** 2 + 1e-4 for sign in (proposal_score, similarity)
            )
            measured = float(np.clip(similarity_noise / (proposal_noise + similarity_noise), *_PROPOSAL_WEIGHT_RANGE))
            self._weight = (count * measured + _PRIOR_BOXES * _PROPOSAL_WEIGHT) / (count + _PRIOR_BOXES)

    def _fit_probes(self, fused: Array) -> None:
        standing = self._standing(fused)
        sure = standing & (fused >= SURE)
        unlikely = (fused < UNLIKELY) | (~standing & (fused < SURE)) | self._look_alikes
        boxes, folds = self.sample.boxes, self.sample.folds
        others = [folds != fold for fold in range(FOLDS)]
        if any((sure & rows).sum() < _MIN_SURE or (unlikely & rows).sum() < _MIN_UNLIKELY for rows in others):
            return
        from sklearn.linear_model import Ridge  # It takes over a second, which `detect` and a queue need not pay.

        vectors, held_out, fits = self._vectors(boxes), np.zeros(len(boxes)), []
        for rows in others:
            taught = rows & (sure | unlikely)
            balance = 0.5 / np.bincount(sure[taught])[sure[taught].astype(int)]
            fits.append(Ridge(alpha=_PROBE_RIDGE).fit(vectors[taught], sure[taught].astype(np.float32), balance))
            held_out[~rows] = vectors[~rows] @ fits[-1].coef_ + fits[-1].intercept_
        # Scaled so that the usual sure box keeps its fused score.
        if (usual := float(np.median(held_out[sure]))) > 0.5:
            self._sure_level = float(np.median(fused[sure]))
            self._probes = [(fit.coef_ / usual, float(fit.intercept_) / usual) for fit in fits]

    def _fused(self, proposal_score: Array, similarity: Array) -> Array:
        return self._weight * proposal_score + (1 - self._weight) * similarity

    def _scaled_similarity(self, boxes: Boxes) -> Array:
        return np.asarray(
            (self._similarity.by_class(boxes["embedding"]).max(axis=1) - self._zero) / (self._one - self._zero)
        )

    def _vectors(self, boxes: Boxes) -> Array:
        return np.hstack([overall(boxes["embedding"]), unit(boxes["feature"] - self._centre)])


def find_thresholds(scores: Array) -> Thresholds:
    """`scores` are those of a sample's boxes that nothing outdoes.

    The lower limit comes from the templates' scale and not from the run, so footage without the part gets no boxes.
    """
    accept = LIKELY
    if len(likely := scores[scores >= LIKELY]):
        from scipy.stats import median_abs_deviation  # Slow to import, as above.

        distance = np.clip(_DEVIATIONS * median_abs_deviation(likely, scale="normal"), *_DISTANCE_RANGE)
        start = float(np.clip(np.median(likely) - distance, *_START_RANGE))
        # Parts pile up well above the threshold, while clutter thins out towards it. The more crowded the band
        # just under the threshold is, against all that lies above, the more of the latter is clutter's tail.
        crowding = ((scores >= start - _BAND) & (scores < start)).sum() / (scores >= start).sum()
        accept = min(start + _BAND * float(crowding), _HIGHEST)
    return Thresholds(accept=accept, reject=min(accept - _DOUBT_WIDTH, LIKELY))
