"""Is it a part, given what reviewers said? A Gaussian process learns a correction to the score.

The score gives each box's prior odds. A verdict moves the odds of boxes that look like it, lie where it lay, or
overlap their neighbours as it did, and leaves the others alone. Where few verdicts reach, the probability stays unsure.
"""

import zlib

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.spatial.distance import cdist
from scipy.special import expit

from labelfactory.core.arrays import Array, unit
from labelfactory.core.boxes import Boxes
from labelfactory.core.embeddings import overall
from labelfactory.core.geometry import iou
from labelfactory.labeling.deciding.batch import CandidateBatch
from labelfactory.run.decisions import Thresholds

# Log odds: for each unit of score, at the acceptance threshold, and at most. No score alone makes a box certain.
_SLOPE, _AT_THRESHOLD, _HIGHEST = 14.0, 0.8, 5.0
# How far each kind of resemblance may move the log odds, as a standard deviation.
_APPEARANCE, _FEATURE, _SIZE, _PLACE, _OVERLAPS, _PROPOSAL, _ALL = 4.5, 1.5, 1.0, 1.5, 3.0, 2.5, 0.7
# The fall in cosine, and the change in log size, over which a resemblance fades.
_COSINE_REACH, _SIZE_REACH = 0.5, 0.35
_TEMPLATE_ODDS = 2.0
# The acceptance threshold is cautious because nobody has checked it. This many verdicts take away half of that caution.
_CAUTION, _HALF_CAUTION_VERDICTS = 0.55, 20
# The share of the variance that a probability heeds. All of it would spend the queue on boxes that are merely new.
_HEEDED_VARIANCE = 0.2
_MAX_NEWTON_STEPS, _STEP_SIZES = 100, 0.5 ** np.arange(16)


class ResidualGP:
    def __init__(self, sample: CandidateBatch, thresholds: Thresholds) -> None:
        self._thresholds = thresholds
        # Centring removes what every box in this footage shares.
        self._mean_appearance: Array | float = 0
        self._mean_feature: Array | float = 0
        if len(boxes := sample.boxes):
            self._mean_appearance = overall(boxes["embedding"]).mean(axis=0)
            self._mean_feature = boxes["feature"].mean(axis=0, dtype=np.float32)
        self._taught: Boxes | None = None

    def describe(self, batch: CandidateBatch, scores: Array) -> Boxes:
        """What the correction knows of the candidates."""
        boxes = self._outline(batch, scores)
        return boxes.with_columns(
            appearance=unit(overall(batch.boxes["embedding"]) - self._mean_appearance),
            feature=unit(batch.boxes["feature"] - self._mean_feature),
            source=batch.each_box([zlib.crc32(frame.origin.encode()) for frame in batch.frames]),
        )

    def _outline(self, batch: CandidateBatch, scores: Array) -> Boxes:
        """The cheap part of `describe`, which is all that is needed until there are verdicts."""
        pairs = batch.overlaps
        better, rival = scores[pairs.other] > scores[pairs.own], scores[pairs.other] >= self._thresholds.reject
        overlaps = (pairs.inside * better, pairs.around * better, pairs.iou * rival)
        signs = [_OVERLAPS * pairs.greatest(values) for values in overlaps] + [
            _PROPOSAL * (batch.boxes.columns.get("proposal_score", scores) - scores)
        ]
        odds = np.minimum(_AT_THRESHOLD + _SLOPE * (scores - self._thresholds.accept), _HIGHEST)
        return Boxes(batch.boxes.xyxy, odds=odds, signs=np.stack(signs, axis=1))

    def fit(self, taught: Boxes, is_part: Array, templates: Array | None) -> None:
        """Laplace's approximation. Templates are anchors: they pull nowhere, and resist being pushed down."""
        templates = taught["appearance"][:0] if templates is None else unit(overall(templates) - self._mean_appearance)
        self._taught, self._templates = taught, templates
        across = self._kernel(taught)
        among_templates = _by_appearance(self._templates, self._templates)
        kernel = np.block([[across], [across[:, len(taught) :].T, among_templates]])
        prior = np.concatenate([taught["odds"], np.full(len(templates), _TEMPLATE_ODDS)])
        targets = np.concatenate([is_part, np.full(len(templates), expit(_TEMPLATE_ODDS))])
        self._weights = _most_likely_weights(kernel, prior, targets)
        probability = expit(prior + kernel @ self._weights)
        root = np.sqrt(probability * (1 - probability))
        lower = cholesky(np.eye(len(root)) + root[:, None] * kernel * root, lower=True)
        self._explains = solve_triangular(lower, np.diag(root), lower=True).astype(np.float32)
        self._boldness = _CAUTION * len(taught) / (len(taught) + _HALF_CAUTION_VERDICTS)

    def correct(self, batch: CandidateBatch, scores: Array) -> tuple[Array, Array]:
        """Return the corrected scores, and each box's probability of being a part."""
        described = (self._outline if self._taught is None else self.describe)(batch, scores)
        variance = _APPEARANCE**2 + _ALL**2 + _FEATURE**2 + _SIZE**2 + _PLACE**2 + (described["signs"] ** 2).sum(axis=1)
        odds = described["odds"]
        if self._taught is not None:
            kernel = self._kernel(described)
            moved = kernel @ self._weights
            variance = (variance - ((kernel.astype(np.float32) @ self._explains.T) ** 2).sum(axis=1)).clip(0)
            # A score far over the highest odds must fall as far as they do, or no verdict could bring it down.
            headroom = scores - self._thresholds.accept - (odds - _AT_THRESHOLD) / _SLOPE
            scores = scores + (moved + self._boldness) / _SLOPE - headroom * (-moved / _HIGHEST * 2).clip(0, 1)
            odds = odds + moved
        return scores, expit(odds / np.sqrt(1 + _HEEDED_VARIANCE * np.pi * variance / 8))

    def _kernel(self, boxes: Boxes) -> Array:
        """Return (boxes, taught boxes and then templates)."""
        taught = self._taught
        assert taught is not None
        alike = _fading(boxes["appearance"] @ taught["appearance"].T)
        sizes = cdist(np.log(boxes.sizes), np.log(taught.sizes), "sqeuclidean").astype(np.float32)
        same_place = iou(boxes.xyxy, taught.xyxy) * (boxes["source"][:, None] == taught["source"])
        kernel = (
            _ALL**2
            + _APPEARANCE**2 * alike
            + _FEATURE**2 * _fading(boxes["feature"] @ taught["feature"].T)
            + _SIZE**2 * np.exp(-sizes / (2 * _SIZE_REACH**2))
            + _PLACE**2 * same_place * np.sqrt(alike)
            + boxes["signs"] @ taught["signs"].T
        )
        return np.hstack([kernel, _by_appearance(boxes["appearance"], self._templates)]).astype(float)


def _most_likely_weights(kernel: Array, prior: Array, targets: Array) -> Array:
    """Newton's method. Each step is cut to its best length, since verdicts against sure boxes make it overshoot."""

    def loss(weights: Array) -> float:
        odds = prior + kernel @ weights
        return float((np.logaddexp(0, odds) - targets * odds + weights * (odds - prior) / 2).sum())

    weights = np.zeros(len(prior))
    for _ in range(_MAX_NEWTON_STEPS):
        probability = expit(prior + kernel @ weights)
        slopes = np.eye(len(prior)) + (probability * (1 - probability))[:, None] * kernel
        step = np.linalg.solve(slopes, targets - probability - weights)
        better = min((weights + size * step for size in _STEP_SIZES), key=loss)
        if loss(weights) - loss(better) < 1e-6:
            break
        weights = better
    return weights


def _by_appearance(first: Array, second: Array) -> Array:
    return _APPEARANCE**2 * _fading(first @ second.T) + _ALL**2


def _fading(cosine: Array) -> Array:
    return np.asarray(np.exp((cosine - 1) / _COSINE_REACH))
