"""Which part is it? Shrunk linear discriminant analysis on the templates, then on the run's clearest boxes too."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from labelfactory.core.arrays import Array, spread
from labelfactory.core.embeddings import detailed, overall
from labelfactory.labeling.deciding.batch import FOLDS
from labelfactory.models.search import SimilarityIndex
from labelfactory.run.plan import LOOK_ALIKE, TemplateEmbeddings

_SHRINKAGE = 0.1
_TEMPLATE_FOLDS = 10
ALL_TURNS = 4
# Turned, mirrored or recoloured copies are left out when they cost some class this share of its held-out examples.
MAX_LOSS = 0.25
_NEARER_BY = 0.02
# Of each class's boxes, the clearest share is learnt from, up to a number that cannot drown its templates.
# The third number weighs the embedding's detail. Verdicts keep the fit honest, so with them all three can be bolder.
_UNCHECKED, _CHECKED = np.array([0.8, 100, 1]), np.array([0.95, 250, 1.7])
# With this many verdicts, they count as much as the templates in setting how sure the probabilities are.
_CALIBRATING_VERDICTS = 10

Linear = tuple[Array, Array]


class PartClassifier:
    """Look-alikes are one more class. `classes` gives the class id of each column."""

    def __init__(self, examples: TemplateEmbeddings) -> None:
        self._embeddings = examples.embeddings[examples.usable]
        self.classes, self._labels = np.unique(examples.class_ids[examples.usable], return_inverse=True)
        upright, turned = self._held_out(1), self._held_out(ALL_TURNS)
        lost = (upright.argmax(axis=1) == self._labels).astype(float) - (turned.argmax(axis=1) == self._labels)
        by_pose = lost.mean() > 0 and (np.bincount(self._labels, lost) / np.bincount(self._labels)).max() > MAX_LOSS
        self.turns, held_out = (1, upright) if by_pose else (ALL_TURNS, turned)
        self.held_out_guesses: Array = self.classes[held_out.argmax(axis=1)]
        self._sharpness = _sharpness(held_out, self._labels)
        self.teach(self._embeddings[:0, 0], self.classes[:0], self.classes[:0])

    def teach(self, embeddings: Array, class_ids: Array, folds: Array) -> None:
        """Take boxes whose class a person gave as further examples."""
        vectors, labels = self._template_rows(slice(None), self.turns)
        self._vectors = np.vstack([vectors, detailed(embeddings)])
        self._known = np.concatenate([labels, np.searchsorted(self.classes, class_ids)])
        self._folds = np.concatenate([np.full(len(labels), -1), folds])
        self.trust = len(folds) / (len(folds) + _CALIBRATING_VERDICTS)
        self._on_examples = _discriminant(self._vectors, self._known)
        self._by_fold = [self._on_examples] * FOLDS
        turned = overall(self._embeddings[:, : self.turns])
        self._index = SimilarityIndex(np.vstack([turned.reshape(len(labels), -1), overall(embeddings)]))

    def guess(self, embeddings: Array) -> Array:
        """Class ids, from the examples alone."""
        return np.asarray(self.classes[_scores(embeddings, self._on_examples).argmax(axis=1)])

    def adapt(self, embeddings: Array, folds: Array) -> None:
        """Learn how the classes look in this footage, from boxes that are known to be parts."""
        if len(self.classes) == 1 or not len(embeddings):
            return
        vectors, taught = detailed(embeddings), self._folds >= 0
        share, limit, detail = _UNCHECKED + self.trust * (_CHECKED - _UNCHECKED)
        guesses, chosen = _clearest(_scores(embeddings, self._on_examples), share, int(limit))
        emphasis = np.repeat([1, 1, detail], embeddings.shape[-1]).astype(np.float32)

        def fit(examples: Array | slice, rows: Array) -> Linear:
            stacked = np.vstack([self._vectors[examples], vectors[rows]])
            weights, bias = _discriminant(stacked * emphasis, np.concatenate([self._known[examples], guesses[rows]]))
            return weights * emphasis[:, None], bias

        if taught.any():
            # Verdicts come from the hardest boxes, which pull a fit askew until the ordinary ones are put back.
            guesses, chosen = _clearest(_scores(embeddings, fit(slice(None), chosen)), share, int(limit))
            held_out = np.zeros((len(taught), len(self.classes)))
            for fold in range(FOLDS):
                weights, bias = fit(self._folds != fold, chosen & (folds != fold))
                held_out[self._folds == fold] = self._vectors[self._folds == fold] @ weights + bias
            self._sharpness *= (_sharpness(held_out[taught], self._known[taught]) / self._sharpness) ** self.trust
        self._by_fold = [fit(slice(None), chosen & (folds != fold)) for fold in range(FOLDS)]

    def log_probabilities(self, embeddings: Array, folds: Array) -> Array:
        """Return (embeddings, classes)."""
        scores = np.zeros((len(embeddings), len(self.classes)))
        for fold, fit in enumerate(self._by_fold if len(self.classes) > 1 else []):
            scores[folds == fold] = _scores(embeddings[folds == fold], fit)
        return np.asarray(log_softmax(scores * self._sharpness, axis=1))

    def look_alikes(self, embeddings: Array) -> Array:
        if LOOK_ALIKE not in self.classes:
            return np.zeros(len(embeddings), bool)
        # Look-alikes may be of many kinds, which one mean describes badly, so a nearest neighbour counts too.
        cosines, positions = self._index.nearest(overall(embeddings), 16)
        is_look_alike = self.classes[self._known[positions]] == LOOK_ALIKE
        nearest, nearest_part = (np.where(rows, cosines, -1).max(axis=1) for rows in (is_look_alike, ~is_look_alike))
        return np.asarray((self.guess(embeddings) == LOOK_ALIKE) | (nearest > nearest_part + _NEARER_BY))

    def _held_out(self, turns: int) -> Array:
        """Each template's scores from a fit that did not see it. A class's only template cannot be held out."""
        scores = np.zeros((len(self._labels), len(self.classes)), np.float32)
        if len(self.classes) == 1:
            return scores
        folds, alone = np.arange(len(self._labels)) % _TEMPLATE_FOLDS, np.bincount(self._labels)[self._labels] == 1
        for fold in np.unique(folds):
            fit = _discriminant(*self._template_rows((folds != fold) | alone, turns))
            scores[folds == fold] = _scores(self._embeddings[folds == fold, 0], fit)
        return scores

    def _template_rows(self, rows: Array | slice, turns: int) -> tuple[Array, Array]:
        vectors = detailed(self._embeddings[rows, :turns])
        return vectors.reshape(-1, vectors.shape[-1]), np.repeat(self._labels[rows], turns)


def _scores(embeddings: Array, fit: Linear) -> Array:
    return np.asarray(detailed(embeddings) @ fit[0] + fit[1])


def _clearest(scores: Array, share: float, limit: int) -> tuple[Array, Array]:
    """Each box's best label, and whether it is among the clearest of that label."""
    guesses, margins = scores.argmax(axis=1), np.diff(np.sort(scores)[:, -2:])[:, 0]
    chosen = np.zeros(len(scores), bool)
    for label in np.unique(guesses):
        own = np.flatnonzero(guesses == label)
        clearest = own[np.argsort(-margins[own], kind="stable")[: int(share * len(own))]]
        chosen[clearest[spread(len(clearest), limit)]] = True
    return guesses, chosen


def _discriminant(vectors: Array, labels: Array) -> Linear:
    means = np.stack([vectors[labels == label].mean(axis=0) for label in range(labels.max() + 1)])
    noise = (vectors - means[labels]).astype(float) / np.sqrt(len(vectors))
    count, width = noise.shape
    ridge = _SHRINKAGE * max(float((noise**2).sum()), 1e-3) / width
    # The same solution either way. Solving on the smaller side keeps the many held-out fits quick.
    if count < width:
        weights = (
            means.T - noise.T @ np.linalg.solve(noise @ noise.T + ridge * np.eye(count), noise @ means.T)
        ) / ridge
    else:
        weights = np.linalg.solve(noise.T @ noise + ridge * np.eye(width), means.T)
    bias = -0.5 * (means * weights.T).sum(axis=1)
    # Scale so that a class's mean beats its nearest rival by about one, whatever the fit's size.
    at_means = np.sort(means @ weights + bias, axis=1)
    margin = max(float(np.median(at_means[:, -1] - at_means[:, -min(2, len(means))])), 1e-9)
    return (weights - weights.mean(axis=1, keepdims=True)) / margin, (bias - bias.mean()) / margin


def _sharpness(held_out: Array, labels: Array) -> float:
    """The factor that makes held-out scores into honest probabilities, allowing for one mistake that was not seen."""
    count = len(labels)
    rivals = np.where(np.eye(held_out.shape[1], dtype=bool)[labels], -np.inf, held_out).argmax(axis=1)

    def loss(log_factor: float) -> float:
        probabilities = log_softmax(held_out * np.exp(log_factor), axis=1)
        return -float(
            (count + 1) * probabilities[np.arange(count), labels].sum() + probabilities[np.arange(count), rivals].sum()
        )

    return float(np.exp(minimize_scalar(loss, bounds=(0, 5), method="bounded").x))
