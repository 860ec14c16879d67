"""Matching found boxes to true ones."""

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import Overlaps, match

MATCH_IOU = 0.5


def right_boxes(found: Boxes, truth: Boxes) -> Array:
    """Mark the found boxes that match a true one of their class, which no box with a higher `score` has taken."""
    pairs = Overlaps(found.xyxy, truth.xyxy)
    alike = found["class_id"][pairs.own] == truth["class_id"][pairs.other]
    return np.asarray(match(pairs, alike & (pairs.iou >= MATCH_IOU), found["score"]) >= 0)


def average_precision(scores: Array, right: Array, true_count: int) -> float:
    ranked = right[np.argsort(-scores, kind="stable")]
    precision = ranked.cumsum() / np.arange(1, len(ranked) + 1)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    return float(envelope[ranked].sum() / max(true_count, 1))
