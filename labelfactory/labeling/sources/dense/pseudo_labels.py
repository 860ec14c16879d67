"""Filling in partly labelled frames, from what heads say of frames that they were not fitted on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import iou
from labelfactory.labeling.sources.dense.examples import Example
from labelfactory.labeling.sources.dense.validation import Validation, median_scores
from labelfactory.run.verdicts.resolve import SAME_BOX_IOU

_SAME_PART_IOU = 0.3
# Sure boxes that nobody drew, for each that somebody did.
_CROWD = 2
# Shares of a known part's median score. A crowd was mostly taught as background, which holds its scores down.
_CROWD_GUESS, _CROWD_IGNORE = 0.6, 0.36


def crowded_classes(held: Validation) -> Array:
    unknown = held.found.take(~held.found["checked"])
    sure = unknown["label"][unknown["score"] >= median_scores(held)[unknown["label"]]]
    return _are_found(held) & (np.bincount(sure, minlength=len(held.wanted)) >= _CROWD * np.maximum(held.wanted, 5))


def _are_found(held: Validation) -> Array:
    """Where a class's known parts are missed, its other boxes are mistakes, and learning them would start a flood."""
    return np.asarray(np.bincount(held.found["label"][held.found["hit"]], minlength=len(held.wanted)) > held.wanted / 2)


def with_guesses(
    examples: Sequence[Example], found: Sequence[Boxes], held: Validation, crowded: Array
) -> list[Example]:
    """Half of the unlabelled parts score over the known ones' median. So as many again are ignored, and no more.

    Unless some class is a crowd, the rest of each frame is then background.
    """
    unknown = [_unknown(boxes, example) for boxes, example in zip(found, examples, strict=True)]
    pooled, guess = Boxes.join(unknown), median_scores(held)
    ignore = guess.copy()
    for label, median in enumerate(guess):
        scores = np.sort(pooled["score"][pooled["label"] == label])[::-1]
        ignore[label] = scores[: 2 * (scores >= median).sum()].min(initial=median)
    guess, ignore = np.where(crowded, [_CROWD_GUESS * guess, _CROWD_IGNORE * guess], [guess, ignore])
    guess, filled = np.where(_are_found(held), guess, np.inf), []
    for example, boxes in zip(examples, unknown, strict=True):
        sure, possible = (boxes["score"] >= floor[boxes["label"]] for floor in (guess, ignore))
        ignored = Boxes.join([example.ignored, boxes.take(possible & ~sure)])
        filled.append(
            replace(
                example,
                guessed=Boxes.join([example.guessed.only("label"), boxes.take(sure).only("label")]),
                ignored=ignored,
                complete=example.complete or not crowded.any(),
            )
        )
    return filled


def _unknown(boxes: Boxes, example: Example) -> Boxes:
    parts = example.parts
    limits = np.where(boxes["label"][:, None] == parts["label"], _SAME_PART_IOU, SAME_BOX_IOU)
    known = (iou(boxes.xyxy, parts.xyxy) > limits).any(axis=1)
    rejected = (iou(boxes.xyxy, example.rejected.xyxy) > SAME_BOX_IOU).any(axis=1)
    return boxes.take(~(known | rejected | example.complete))
