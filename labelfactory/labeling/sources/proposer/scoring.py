"""Is it a part? Fusing the proposal score with similarity, refining that on the run's own boxes, and the thresholds.

All scores here are on the proposal scores' scale: 0 is the usual background and 1 is the usual template.
"""

import numpy as np

from labelfactory.core.arrays import Array, unit
from labelfactory.core.boxes import Boxes
from labelfactory.core.embeddings import overall
from labelfactory.labeling.deciding.batch import FOLDS, CandidateBatch
from labelfactory.labeling.deciding.classifier import PartClassifier
from labelfactory.labeling.similarity import TemplateSimilarity
from labelfactory.run.decisions import Thresholds
from labelfactory.run.plan import LOOK_ALIKE, Plan

UNLIKELY, LIKELY, SURE = 0.6, 0.75, 0.85

# The proposer proposal score's weight against similarity: the start, its limits, and how many boxes the start is worth.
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
STRICTNESS_REACH = 0.15


class PartScorer:
    def __init__(self, plan: Plan, classifier: PartClassifier, sample: CandidateBatch) -> None:
        examples = plan.examples
        positive = examples.usable & (examples.class_ids != LOOK_ALIKE)
        self._similarity = TemplateSimilarity(
            examples.embeddings[positive, : classifier.turns], examples.class_ids[positive]
        )
        self._zero, self._one = self._similarity.levels(plan.background)
        self._centre = plan.calibration.centre
        self._weight, self._sure_level = _PROPOSAL_WEIGHT, 1.0
        self._probes: list[tuple[Array, float]] = []
        if len(boxes := sample.boxes):
            self._look_alikes, similarity = classifier.look_alikes(boxes["embedding"]), self._scaled_similarity(boxes)
            for _ in range(2):
                self._weigh(sample, boxes["proposal_score"], similarity)
            self._fit_probes(sample, self._fused(boxes["proposal_score"], similarity))

    def score(self, batch: CandidateBatch) -> Array:
        fused = self._fused(batch.boxes["proposal_score"], self._scaled_similarity(batch.boxes))
        if not self._probes:
            return fused
        weights, biases = map(np.array, zip(*self._probes, strict=True))
        probed = (self._vectors(batch.boxes) @ weights.T + biases)[np.arange(len(fused)), batch.folds]
        return np.asarray((fused + 0.5 + (self._sure_level - 0.5) * probed.clip(-0.5, 1.2)) / 2)

    def standing(self, sample: CandidateBatch, scores: Array) -> Array:
        """Mark the sample's boxes that no better box outdoes and that are no look-alikes."""
        return np.asarray(~sample.overlaps.outdone(scores) & ~self._look_alikes)

    def _weigh(self, sample: CandidateBatch, proposal_score: Array, similarity: Array) -> None:
        """Trust the steadier sign more. Where a word finds the part in any scene, similarity only adds noise."""
        fused = self._fused(proposal_score, similarity)
        likely = self.standing(sample, fused) & (fused >= LIKELY)
        if (count := int(likely.sum())) >= 3:
            from scipy.stats import median_abs_deviation  # It is slow to import, and `detect` and a queue need none.

            proposal_noise, similarity_noise = (
                median_abs_deviation(sign[likely]) ** 2 + 1e-4 for sign in (proposal_score, similarity)
            )
            measured = float(np.clip(similarity_noise / (proposal_noise + similarity_noise), *_PROPOSAL_WEIGHT_RANGE))
            self._weight = (count * measured + _PRIOR_BOXES * _PROPOSAL_WEIGHT) / (count + _PRIOR_BOXES)

    def _fit_probes(self, sample: CandidateBatch, fused: Array) -> None:
        standing = self.standing(sample, fused)
        sure = standing & (fused >= SURE)
        unlikely = (fused < UNLIKELY) | (~standing & (fused < SURE)) | self._look_alikes
        boxes, folds = sample.boxes, sample.folds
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


def find_thresholds(scores: Array, strictness: float) -> Thresholds:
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
    # Strictness moves boxes between accepted and doubtful, and never makes background of a likely part.
    stricter = accept + STRICTNESS_REACH * strictness
    return Thresholds(accept=stricter, reject=min(stricter, accept - _DOUBT_WIDTH, LIKELY))
