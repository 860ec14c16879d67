"""Matching found boxes to true ones."""

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import Overlaps, match, paired_iou
from labelfactory.run.choice import Tested

MATCH_IOU = 0.5


def right_boxes(found: Boxes, truth: Boxes) -> Array:
    """Mark the found boxes that match a true one of their class, which no box with a higher `score` has taken."""
    return np.asarray(partners_of(found, truth) >= 0)


def partners_of(found: Boxes, truth: Boxes) -> Array:
    pairs = Overlaps(found.xyxy, truth.xyxy)
    alike = found["class_id"][pairs.own] == truth["class_id"][pairs.other]
    return match(pairs, alike & (pairs.iou >= MATCH_IOU), found["score"])


def tested_on(found: Boxes, truth: Boxes, is_complete: bool, is_excused: Array) -> Tested:
    """One frame's result. A box that `is_excused` lies where people are in doubt, and counts only if it is right."""
    partners = partners_of(found, truth)
    is_right = partners >= 0
    right, boxes = int(is_right.sum()), int((is_right | ~is_excused).sum())
    overlap = round(float(paired_iou(found.xyxy[is_right], truth.xyxy[partners[is_right]]).sum()), 2)
    frames = int(len(truth) > 0)
    return Tested(frames, len(truth), right, overlap, right * is_complete, (boxes + len(truth)) * is_complete)


def average_precision(scores: Array, right: Array, true_count: int) -> float:
    ranked = right[np.argsort(-scores, kind="stable")]
    precision = ranked.cumsum() / np.arange(1, len(ranked) + 1)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    return float(envelope[ranked].sum() / max(true_count, 1))
