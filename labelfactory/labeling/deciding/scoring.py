"""Is it a part? The proposer's cue and the embedder's likeness, fused and then sharpened on the run's own boxes.

All scores here are on the cues' scale: 0 is the usual background and 1 is the usual template.
"""

import numpy as np
from scipy.stats import median_abs_deviation
from sklearn.linear_model import Ridge

from labelfactory.core.arrays import Array, unit
from labelfactory.core.boxes import Boxes
from labelfactory.core.embeddings import overall
from labelfactory.labeling.deciding.block import Block
from labelfactory.labeling.deciding.classifier import Classifier
from labelfactory.labeling.deciding.folds import FOLDS
from labelfactory.labeling.likeness import Likeness
from labelfactory.run.plan import LOOK_ALIKE, Plan

UNLIKELY, LIKELY, SURE = 0.6, 0.75, 0.85

# The proposer cue's weight against likeness: the start, its limits, and how many boxes the start is worth.
_CUE_WEIGHT, _CUE_WEIGHT_RANGE, _PRIOR_BOXES = 0.6, (0.45, 0.8), 10
_MIN_SURE, _MIN_UNLIKELY = 10, 3
_PROBE_RIDGE = 0.004


class Scorer:
    def __init__(self, plan: Plan, classifier: Classifier, sample: Block) -> None:
        examples = plan.examples
        positive = examples.usable & (examples.class_ids != LOOK_ALIKE)
        self._likeness = Likeness(examples.embeddings[positive, : classifier.turns], examples.class_ids[positive])
        self._zero, self._one = self._likeness.levels(plan.background)
        self._centre = plan.cues.centre
        self._weight, self._sure_level = _CUE_WEIGHT, 1.0
        self._probes: list[tuple[Array, float]] = []
        if len(boxes := sample.boxes):
            self._look_alikes, likeness = classifier.look_alikes(boxes["embedding"]), self._scaled_likeness(boxes)
            for _ in range(2):
                self._weigh(sample, boxes["cue"], likeness)
            self._fit_probes(sample, self._fused(boxes["cue"], likeness))

    def score(self, block: Block) -> Array:
        fused = self._fused(block.boxes["cue"], self._scaled_likeness(block.boxes))
        if not self._probes:
            return fused
        weights, biases = map(np.array, zip(*self._probes, strict=True))
        probed = (self._vectors(block.boxes) @ weights.T + biases)[np.arange(len(fused)), block.folds]
        return np.asarray((fused + 0.5 + (self._sure_level - 0.5) * probed.clip(-0.5, 1.2)) / 2)

    def standing(self, sample: Block, scores: Array) -> Array:
        """Mark the sample's boxes that no better box outdoes and that are no look-alikes."""
        return np.asarray(~sample.overlaps.outdone(scores) & ~self._look_alikes)

    def _weigh(self, sample: Block, cue: Array, likeness: Array) -> None:
        """Trust the steadier sign more. Where a word finds the part in any scene, likeness only adds noise."""
        fused = self._fused(cue, likeness)
        likely = self.standing(sample, fused) & (fused >= LIKELY)
        if (count := int(likely.sum())) >= 3:
            cue_noise, likeness_noise = (median_abs_deviation(sign[likely]) ** 2 + 1e-4 for sign in (cue, likeness))
            measured = float(np.clip(likeness_noise / (cue_noise + likeness_noise), *_CUE_WEIGHT_RANGE))
            self._weight = (count * measured + _PRIOR_BOXES * _CUE_WEIGHT) / (count + _PRIOR_BOXES)

    def _fit_probes(self, sample: Block, fused: Array) -> None:
        standing = self.standing(sample, fused)
        sure = standing & (fused >= SURE)
        unlikely = (fused < UNLIKELY) | (~standing & (fused < SURE)) | self._look_alikes
        boxes, folds = sample.boxes, sample.folds
        others = [folds != fold for fold in range(FOLDS)]
        if any((sure & rows).sum() < _MIN_SURE or (unlikely & rows).sum() < _MIN_UNLIKELY for rows in others):
            return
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

    def _fused(self, cue: Array, likeness: Array) -> Array:
        return self._weight * cue + (1 - self._weight) * likeness

    def _scaled_likeness(self, boxes: Boxes) -> Array:
        return np.asarray(
            (self._likeness.by_class(boxes["embedding"]).max(axis=1) - self._zero) / (self._one - self._zero)
        )

    def _vectors(self, boxes: Boxes) -> Array:
        return np.hstack([overall(boxes["embedding"]), unit(boxes["feature"] - self._centre)])
