"""Thresholds, from what heads say of examples that they were not fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import Overlaps
from labelfactory.labeling.sources.dense.examples import Example
from labelfactory.labeling.trial import PRIOR_BOXES
from labelfactory.quality.matching import MATCH_IOU, right_boxes

_GRID = np.linspace(0.15, 0.85, 71)
# A score is blurred by this much, so that a threshold falls in the middle of a gap and not on one box.
_BLUR = 0.05


@dataclass(frozen=True)
class Validation:
    found: Boxes  # With `label`, `score`, `hit`, and `checked`, which is false where nobody knows what is there.
    wanted: Array  # How many known boxes each class had.


def compare(found: Sequence[Boxes], examples: Sequence[Example], classes: int) -> Validation:
    parts = []
    for boxes, example in zip(found, examples, strict=True):
        known = np.vstack([example.parts.xyxy, example.rejected.xyxy])
        seen = example.complete & ~example.is_ignored(boxes)
        pairs = Overlaps(boxes.xyxy, known)
        checked = seen | pairs.any(pairs.iou >= MATCH_IOU)
        hit = right_boxes(*(own.with_columns(class_id=own["label"]) for own in (boxes, example.parts)))
        parts.append(boxes.with_columns(hit=hit, checked=checked))
    labels = np.concatenate([example.parts["label"] for example in examples])
    return Validation(Boxes.join(parts), np.bincount(labels, minlength=classes))


def thresholds_by_f1(held: Validation) -> Array:
    """For complete frames."""
    above = 1 / (1 + np.exp((_GRID - held.found["score"][:, None]) / _BLUR))
    members = held.found["label"] == np.arange(len(held.wanted))[:, None]
    right, accepted = (members * held.found["hit"]) @ above, (members * held.found["checked"]) @ above
    pooled = 2 * right.sum(axis=0) / (accepted.sum(axis=0) + held.wanted.sum())
    own = 2 * right / (accepted + held.wanted[:, None] + 1e-9)
    thresholds: Array = _GRID[(held.wanted[:, None] * own + PRIOR_BOXES * pooled).argmax(axis=1)]
    return thresholds


def best_f1(held: Validation) -> float:
    """Of all classes together, at the one threshold that suits them best."""
    checked = held.found.take(held.found["checked"])
    right = np.cumsum(checked["hit"][np.argsort(-checked["score"], kind="stable")])
    return float((2 * right / (np.arange(1, len(right) + 1) + held.wanted.sum())).max(initial=0))


def median_scores(held: Validation) -> Array:
    """What a known part of each class usually scores. The other classes count as one more example."""
    hits = held.found.take(held.found["hit"])
    usual = np.median(hits["score"]) if len(hits) else 1
    return np.array([np.median([usual, *hits["score"][hits["label"] == label]]) for label in range(len(held.wanted))])
