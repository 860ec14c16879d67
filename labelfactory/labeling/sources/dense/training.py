"""Fitting the dense source for one job."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.progress import Progress
from labelfactory.labeling.sources.dense.decoding import decode, extract_features
from labelfactory.labeling.sources.dense.examples import Example, no_boxes, wholly_ignored
from labelfactory.labeling.sources.dense.fitting import fit_head
from labelfactory.labeling.sources.dense.model import DenseModel, fit_prototypes
from labelfactory.labeling.sources.dense.pseudo_labels import crowded_classes, thresholds_by_recall, with_guesses
from labelfactory.labeling.sources.dense.scales import choose_scale
from labelfactory.labeling.sources.dense.targets import make_targets
from labelfactory.labeling.sources.dense.validation import compare, thresholds_by_f1
from labelfactory.labeling.sources.dense.windows import make_windows
from labelfactory.models.patch_tokens import Backbone

_FOLDS = 3
# The final head has had more examples and steps than the folds' heads, and scores about this much higher.
_SURER = 0.05


@dataclass(frozen=True)
class _Effort:
    tokens: int
    rounds: int
    fold_steps: int
    final_steps: int


# Partly labelled frames spend their time on a second round, which learns from the first one's guesses.
_COMPLETE, _PARTIAL = _Effort(130_000, 1, 270, 450), _Effort(80_000, 2, 200, 250)


@dataclass(frozen=True)
class Fitted:
    model: DenseModel
    # For each example, the candidates of a head that was not fitted on it.
    held_out: list[Boxes]
    # What the backbone takes for a frame.
    frame_s: float


def fit_dense(
    backbone: Backbone, examples: Sequence[Example], classes: int, turn: bool, effort: float, progress: Progress
) -> Fitted:
    """Every class needs a box in the examples. Leave out `turn` where pose is what separates the classes."""
    if len(examples) == 1:
        halves = _halves(examples[0])
        fitted = fit_dense(backbone, halves, classes, turn, effort, progress)
        seen = [own.take(~half.is_ignored(own)) for own, half in zip(fitted.held_out, halves, strict=True)]
        return replace(fitted, held_out=[Boxes.join(seen)])

    device, scale, folds = backbone.device, choose_scale(examples), _assign_folds(examples, classes)
    on_complete = sum(len(example.boxes) for example in examples if example.complete)
    mostly_complete = 2 * on_complete >= sum(len(example.boxes) for example in examples)
    budget = _COMPLETE if mostly_complete else _PARTIAL
    fold_steps, final_steps = math.ceil(effort * budget.fold_steps), math.ceil(effort * budget.final_steps)
    with progress.stage("Fitting the dense source", 3 + budget.rounds * (folds.max() + 1), "parts") as advance:
        windows = make_windows(backbone, examples, scale, round(effort * budget.tokens), turn)
        advance(1)
        started = time.perf_counter()
        features = [extract_features(backbone, example.picture, scale) for example in examples]
        frame_s = (time.perf_counter() - started) / len(examples)
        advance(1)

        taught, crowded = examples, np.zeros(classes, bool)
        for _ in range(budget.rounds):
            targets, heads = make_targets(windows, taught, classes), []
            for fold in range(folds.max() + 1):
                heads.append(
                    fit_head(windows, targets, np.flatnonzero(folds[windows.sources] != fold), fold_steps, device)
                )
                advance(1)
            found = [decode(heads[fold], frame, device) for fold, frame in zip(folds, features, strict=True)]
            held = compare(found, examples, classes)
            crowded |= crowded_classes(held)
            taught = with_guesses(examples, found, held, crowded)

        targets = make_targets(windows, taught, classes)
        head = fit_head(windows, targets, np.arange(len(targets)), final_steps, device, start=heads[0])
        advance(1)
    prototypes = fit_prototypes(features, [example.boxes for example in examples], classes)
    thresholds = thresholds_by_f1(held) if mostly_complete else thresholds_by_recall(held, crowded)
    model = DenseModel(scale, head, prototypes, thresholds)
    held_out = list(map(model.with_strength, found, features))
    return Fitted(replace(model, thresholds=thresholds + _SURER * mostly_complete), held_out, frame_s)


def _assign_folds(examples: Sequence[Example], classes: int) -> Array:
    """Spread each class over the folds, the rarest first."""
    counts = np.array([np.bincount(example.boxes["label"], minlength=classes) for example in examples])
    shares = counts / np.maximum(counts.sum(axis=0), 1) + 0.01
    filled, folds = np.zeros((min(_FOLDS, len(examples)), classes)), np.zeros(len(examples), int)
    for at in np.argsort(-shares.max(axis=1), kind="stable"):
        folds[at] = np.argmin(filled @ shares[at])
        filled[folds[at]] += shares[at]
    return folds


def _halves(example: Example) -> list[Example]:
    """One frame as two, each blind to the other's side, so that something can be left out."""
    height, width = example.picture.shape[:2]
    centres = example.boxes.xyxy[:, ::2].mean(axis=1)
    middle = float(np.median(centres))
    left, right = wholly_ignored(np.array([[0, 0, middle, height], [middle, 0, width, height]])).split([1, 1])
    return [
        replace(
            example, boxes=example.boxes.take(own), guessed=no_boxes(), ignored=Boxes.join([example.ignored, other])
        )
        for own, other in ((centres <= middle, right), (centres > middle, left))
    ]
