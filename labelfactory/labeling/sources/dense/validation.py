"""How heads did on examples that they were not fitted on, and whether a change made that better."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import Overlaps
from labelfactory.labeling.sources.dense.examples import Example
from labelfactory.quality.matching import MATCH_IOU, right_boxes

THRESHOLDS = np.linspace(0.15, 0.85, 71)
# A score is blurred by this much, so that a threshold falls in the middle of a gap and not on one box.
_BLUR = 0.05
# In standard errors: a gain or a loss that is hardly chance.
CLEAR_GAIN = 1.5
# In boxes, so that frames which all change alike by a trifle prove nothing.
_LEAST_ERROR = 0.25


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


def can_judge(examples: Sequence[Example]) -> bool:
    """Only complete frames count wrong boxes, and fewer than three give no spread."""
    return sum(example.complete for example in examples) >= 3


def gain_of(before: Sequence[Boxes], after: Sequence[Boxes], examples: Sequence[Example]) -> float:
    """How much higher the F1 is after a change, in standard errors. Each side has its own best threshold."""
    if not can_judge(examples):
        return 0
    rows = [at for at, example in enumerate(examples) if example.complete]
    sides = []
    for found in (before, after):
        counts = np.array([_counts(compare([found[at]], [examples[at]], 1)) for at in rows])
        right, total = counts.sum(axis=0)
        sides.append(counts[..., (right / total.clip(1e-9)).argmax()])
    right, total = np.sum(sides, axis=(0, 1))
    gains = (sides[1] - sides[0]) @ [1, -right / max(total, 1e-9)]
    return float(gains.sum() / (np.sqrt(len(gains)) * gains.std(ddof=1) + _LEAST_ERROR))


def counts_at_thresholds(held: Validation, rows: Array | slice = slice(None)) -> tuple[Array, Array, Array]:
    """At each of `THRESHOLDS`, among some of the boxes: the right ones, the checked ones, and all."""
    found = held.found.take(rows)
    above = expit((found["score"][:, None] - THRESHOLDS) / _BLUR)
    return found["hit"] @ above, found["checked"] @ above, above.sum(axis=0)


def _counts(held: Validation) -> Array:
    right, checked, _ = counts_at_thresholds(held)
    return np.array([right, checked + held.wanted.sum()])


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
