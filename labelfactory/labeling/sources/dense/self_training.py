"""Learning from unlabelled frames: their sure boxes are taught as parts, and their doubtful ones are left alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import Overlaps, assign, overlapping
from labelfactory.labeling.sources.dense.decoding import Features, decode
from labelfactory.labeling.sources.dense.examples import Example
from labelfactory.labeling.sources.dense.fitting import fit_head
from labelfactory.labeling.sources.dense.folds import Folds
from labelfactory.labeling.sources.dense.head import Head
from labelfactory.labeling.sources.dense.model import DenseModel
from labelfactory.labeling.sources.dense.targets import Target, make_targets
from labelfactory.labeling.sources.dense.validation import CLEAR_GAIN, can_judge, gain_of
from labelfactory.labeling.sources.dense.windows import Windows, make_windows

# However low a threshold is, a weaker box teaches nothing.
_LEAST_SURE = 0.45
# Down to this strength, a box may be a part.
_IGNORED_FROM = 0.6
_SAME_PART_IOU = 0.3


@dataclass(frozen=True)
class Unlabelled:
    example: Example
    # In a video, it reads a frame shortly before and one shortly after.
    neighbours: Callable[[], Sequence[Array]] = tuple


def guess(
    teacher: DenseModel,
    folds: Folds,
    heads: Sequence[Head],
    targets: Sequence[Target],
    frames: Sequence[Unlabelled],
    features: Sequence[Features],
    tokens: int,
    steps: int,
) -> tuple[Windows, list[Target]] | None:
    """The known frames' windows and targets, and after them those of the unlabelled `frames`.

    None if they do harm. To see that, each fold's head first learns its own guesses, and is tested on its own frames.
    """
    backbone, complete = folds.backbone, any(example.complete for example in folds.examples)
    teacher = replace(teacher, thresholds=teacher.thresholds.clip(_LEAST_SURE))
    guessed = []
    for frame, seen in zip(frames, features, strict=True):
        found = teacher.label(backbone, frame.example.picture, seen)
        if pictures := frame.neighbours():
            found = Boxes.join([found, missed_between(found, *teacher.propose(backbone, pictures))])
        guessed.append(_labelled(frame.example, found, complete))
    if not any(len(example.boxes) for example in guessed):
        return None
    new = make_windows(backbone, guessed, folds.scale, tokens, folds.allowed)
    windows = replace(folds.windows, tokens=torch.cat([folds.windows.tokens, new.tokens]))
    if can_judge(folds.examples):
        students = []
        for fold, head in enumerate(heads):
            guesses = (teacher.with_strength(decode(head, seen, backbone.device), seen) for seen in features)
            own = [_labelled(frame.example, boxes, complete) for frame, boxes in zip(frames, guesses, strict=True)]
            rows = np.concatenate([folds.rows_without(fold), np.arange(len(targets), len(windows.tokens))])
            taught = [*targets, *make_targets(new, own, folds.classes)]
            students.append(fit_head(windows, taught, rows, steps, backbone.device, head, seed=fold))
        if gain_of(folds.left_out(heads), folds.left_out(students), folds.examples) < -CLEAR_GAIN:
            return None
    return windows, [*targets, *make_targets(new, guessed, folds.classes)]


def _labelled(example: Example, found: Boxes, complete: bool) -> Example:
    """An unusual place is doubtful, so a kind of defect that nobody has labelled is not taught as background."""
    is_sure = found["strength"] >= 1
    ignored = Boxes.join([example.ignored, found.take(~is_sure & (found["strength"] > _IGNORED_FROM)).only()])
    sure = found.take(is_sure & ~example.is_ignored(found)).only("label")
    return replace(example, boxes=sure, ignored=ignored, complete=complete)


def missed_between(found: Boxes, before: Boxes, after: Boxes) -> Boxes:
    """The parts that are sure just before a frame and just after it, but not on it. Each lies halfway."""
    found, before, after = (boxes.take(boxes["strength"] >= 1) for boxes in (found, before, after))
    pairs = Overlaps(before.xyxy, after.xyxy)
    is_same = (pairs.iou > _SAME_PART_IOU) & (before["label"][pairs.own] == after["label"][pairs.other])
    later = assign(pairs, pairs.iou * is_same)
    between = before.take(later >= 0).with_xyxy((before.xyxy[later >= 0] + after.xyxy[later[later >= 0]]) / 2)
    return between.take(~overlapping(between.xyxy, found.xyxy, _SAME_PART_IOU))
