"""Each class's threshold. A class with few known parts borrows from the others, and none may flood the footage."""

from collections.abc import Sequence

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.labeling.sources.dense.validation import THRESHOLDS, Validation, counts_at_thresholds, median_scores
from labelfactory.labeling.trial import PRIOR_BOXES

# Where no left-out part was found.
_UNTESTED = 0.5
# People crop their clearest parts, so the best threshold for those is too high for the rest.
_CROPS_SHARE = 0.9
# Of the known parts' median score. Frames with no weaker box would otherwise make any low threshold seem safe.
_LEAST_SHARE = 0.65
# A crowd was mostly taught as background, and is accepted from this share of its known parts' median score.
_CROWD_SHARE, _MIN_THRESHOLD = 0.45, 0.25
# A class may have so many times the boxes that are expected, or so many for each that scores over its median.
_FLOOD, _CROWD = 2, 2.5


def thresholds_by_f1(held: Validation) -> Array:
    """For complete frames."""

    def best(rows: Array | slice, parts: int) -> float:
        right, checked, _ = counts_at_thresholds(held, rows)
        return float(THRESHOLDS[(right / (checked + parts + 1e-9)).argmax()]) if right.any() else np.nan

    pooled = np.nan_to_num(best(slice(None), held.wanted.sum()), nan=_UNTESTED)
    own = [best(held.found["label"] == label, parts) for label, parts in enumerate(held.wanted)]
    return _borrowing(np.nan_to_num(own, nan=pooled), pooled, held)


def thresholds_by_recall(held: Validation, crowded: Array) -> Array:
    """For partly labelled frames, where a box that matches nothing may still be right.

    The square of the known parts that are found, over the number of boxes, grows as precision times recall does.
    """
    rows, medians = ~crowded[held.found["label"]], median_scores(held)
    right, _, boxes = counts_at_thresholds(held, rows)
    thresholds = np.full(len(crowded), _UNTESTED)
    if right.any():
        usual = float(np.median(held.found["score"][rows & held.found["hit"]]))
        best = max(_CROPS_SHARE * THRESHOLDS[(right**2 / (boxes + 1)).argmax()], _LEAST_SHARE * usual)
        thresholds = best * _borrowing(medians, usual, held) / usual
    return np.where(crowded, _CROWD_SHARE * medians, thresholds).clip(_MIN_THRESHOLD)


def _borrowing(own: Array, pooled: float, held: Validation) -> Array:
    return np.asarray((held.wanted * own + PRIOR_BOXES * pooled) / (held.wanted + PRIOR_BOXES))


def without_floods(thresholds: Array, held: Validation, known_frames: int, others: Sequence[Boxes]) -> Array:
    """Raise the threshold of a class that has far more boxes on `others` than its rate on the known frames allows.

    A real crowd is let through, since half of it scores over the known parts' median, and a flood does not.
    """
    found, raised = Boxes.join([held.found.take(slice(0)), *others]), thresholds.copy()
    for label, median in enumerate(median_scores(held)):
        scores = np.sort(found["score"][found["label"] == label])[::-1]
        unchecked = (held.found["label"] == label) & ~held.found["checked"] & (held.found["score"] >= thresholds[label])
        expected = (held.wanted[label] + unchecked.sum() + 1) / known_frames * len(others)
        if (allowed := int(max(_FLOOD * expected, _CROWD * (scores >= median).sum()))) < len(scores):
            raised[label] = max(thresholds[label], scores[allowed])
    return raised
