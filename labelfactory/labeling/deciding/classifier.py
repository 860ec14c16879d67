"""Which part is it? Shrunk linear discriminant analysis on the templates."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from labelfactory.core.arrays import Array
from labelfactory.core.embeddings import detailed, overall
from labelfactory.models.search import LikenessIndex
from labelfactory.run.plan import LOOK_ALIKE, Examples

_SHRINKAGE = 0.1
_FOLDS = 10
_ALL_TURNS = 4
# Turned copies are left out when they cost some class this share of its held-out templates: pose is then the class.
_POSE_LOSS = 0.25
_NEARER_BY = 0.02


class Classifier:
    """Look-alikes are one more class. `classes` gives the class id of each column."""

    def __init__(self, examples: Examples) -> None:
        self._embeddings = examples.embeddings[examples.usable]
        self.classes, self._labels = np.unique(examples.class_ids[examples.usable], return_inverse=True)
        upright, turned = self._held_out(1), self._held_out(_ALL_TURNS)
        lost = (upright.argmax(axis=1) == self._labels).astype(float) - (turned.argmax(axis=1) == self._labels)
        by_pose = lost.mean() > 0 and (np.bincount(self._labels, lost) / np.bincount(self._labels)).max() > _POSE_LOSS
        self.turns, held_out = (1, upright) if by_pose else (_ALL_TURNS, turned)
        self.held_out_guesses: Array = self.classes[held_out.argmax(axis=1)]
        self._weights, self._bias = self._fit(np.ones(len(self._labels), bool), self.turns)
        self._sharpness = _sharpness(held_out, self._labels)
        vectors = overall(self._embeddings[:, : self.turns])
        self._index = LikenessIndex(vectors.reshape(-1, vectors.shape[-1]))

    def log_chances(self, embeddings: Array) -> Array:
        """Return (embeddings, classes)."""
        return np.asarray(log_softmax((detailed(embeddings) @ self._weights + self._bias) * self._sharpness, axis=1))

    def look_alikes(self, embeddings: Array, log_chances: Array) -> Array:
        if LOOK_ALIKE not in self.classes:
            return np.zeros(len(embeddings), bool)
        # Look-alikes may be of many kinds, which one mean describes badly, so a nearest neighbour counts too.
        cosines, positions = self._index.nearest(overall(embeddings), 16)
        is_look_alike = self.classes[self._labels[positions // self.turns]] == LOOK_ALIKE
        nearest, nearest_template = (
            np.where(rows, cosines, -1).max(axis=1) for rows in (is_look_alike, ~is_look_alike)
        )
        return np.asarray(
            (self.classes[log_chances.argmax(axis=1)] == LOOK_ALIKE) | (nearest > nearest_template + _NEARER_BY)
        )

    def _held_out(self, turns: int) -> Array:
        """Each template's scores from a fit that did not see it. A class's only template cannot be held out."""
        scores = np.zeros((len(self._labels), len(self.classes)), np.float32)
        if len(self.classes) == 1:
            return scores
        folds, alone = np.arange(len(self._labels)) % _FOLDS, np.bincount(self._labels)[self._labels] == 1
        for fold in np.unique(folds):
            weights, bias = self._fit((folds != fold) | alone, turns)
            scores[folds == fold] = detailed(self._embeddings[folds == fold, 0]) @ weights + bias
        return scores

    def _fit(self, rows: Array, turns: int) -> tuple[Array, Array]:
        vectors = detailed(self._embeddings[rows, :turns])
        vectors, labels = vectors.reshape(-1, vectors.shape[-1]), np.repeat(self._labels[rows], turns)
        means = np.stack([vectors[labels == label].mean(axis=0) for label in range(len(self.classes))])
        spread = (vectors - means[labels]).astype(float) / np.sqrt(len(vectors))
        count, width = spread.shape
        ridge = _SHRINKAGE * max(float((spread**2).sum()), 1e-3) / width
        # The same solution either way; solve on the smaller side.
        if count < width:
            weights = (
                means.T - spread.T @ np.linalg.solve(spread @ spread.T + ridge * np.eye(count), spread @ means.T)
            ) / ridge
        else:
            weights = np.linalg.solve(spread.T @ spread + ridge * np.eye(width), means.T)
        bias = -0.5 * (means * weights.T).sum(axis=1)
        # Scale so that a class's mean beats its nearest rival by about one, whatever the fit's size.
        at_means = np.sort(means @ weights + bias, axis=1)
        margin = max(float(np.median(at_means[:, -1] - at_means[:, -min(2, len(means))])), 1e-9)
        return (weights - weights.mean(axis=1, keepdims=True)) / margin, (bias - bias.mean()) / margin


def _sharpness(held_out: Array, labels: Array) -> float:
    """The factor that makes held-out scores into honest chances, allowing for one mistake that was not seen."""
    count = len(labels)
    rivals = np.where(np.eye(held_out.shape[1], dtype=bool)[labels], -np.inf, held_out).argmax(axis=1)

    def loss(log_factor: float) -> float:
        chances = log_softmax(held_out * np.exp(log_factor), axis=1)
        return -float((count + 1) * chances[np.arange(count), labels].sum() + chances[np.arange(count), rivals].sum())

    return float(np.exp(minimize_scalar(loss, bounds=(0, 5), method="bounded").x))
