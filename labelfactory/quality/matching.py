"""Matching found boxes to true ones."""

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import iou

MATCH_IOU = 0.5


def match(found: Boxes, truth: Boxes) -> Array:
    """Mark the right boxes. In order of `score`, each takes the free true box of its class that it covers best."""
    right = np.zeros(len(found), bool)
    if not len(truth):
        return right
    overlap = iou(found.xyxy, truth.xyxy) * (found["class_id"][:, None] == truth["class_id"])
    for row in np.argsort(-found["score"], kind="stable"):
        best = overlap[row].argmax()
        if overlap[row, best] >= MATCH_IOU:
            right[row] = True
            overlap[:, best] = 0
    return right


def average_precision(scores: Array, right: Array, true_count: int) -> float:
    ranked = right[np.argsort(-scores, kind="stable")]
    precision = ranked.cumsum() / np.arange(1, len(ranked) + 1)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    return float(envelope[ranked].sum() / max(true_count, 1))
