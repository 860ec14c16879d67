"""Fitting the dense source's heads on examples: quickly, or in full, with a head for each fold."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.progress import Progress
from labelfactory.labeling.sources.dense.decoding import Features, decode, extract_features
from labelfactory.labeling.sources.dense.examples import Example
from labelfactory.labeling.sources.dense.fitting import fit_head
from labelfactory.labeling.sources.dense.head import Ensemble, Head
from labelfactory.labeling.sources.dense.model import DenseModel, fit_prototypes
from labelfactory.labeling.sources.dense.pseudo_labels import crowded_classes, thresholds_by_recall, with_guesses
from labelfactory.labeling.sources.dense.scales import choose_scale, kept_scale
from labelfactory.labeling.sources.dense.separability import choose_augmentations
from labelfactory.labeling.sources.dense.targets import Target, make_targets
from labelfactory.labeling.sources.dense.validation import best_f1, compare, thresholds_by_f1
from labelfactory.labeling.sources.dense.windows import Augmentations, Windows, make_windows
from labelfactory.labeling.trial import FOLDS
from labelfactory.models.device import Device
from labelfactory.models.patch_tokens import Backbone
from labelfactory.run.choice import NEAR_PERFECT_F1

# The final heads have had more examples and steps than the folds' heads, and score about this much higher.
_SURER = 0.025
_FINAL_HEADS = 2
# The share of their steps that they take where the folds' heads are nearly perfect.
_EASY_SHARE = 0.5


@dataclass(frozen=True)
class _Effort:
    tokens: int
    rounds: int
    fold_steps: int
    final_steps: int


# Partly labelled frames spend their time on a second round, which learns from the first one's guesses.
_COMPLETE, _PARTIAL = _Effort(90_000, 1, 150, 400), _Effort(70_000, 2, 180, 250)
# Past so many complete frames, the effort grows with the square root of their number, up to a limit.
_USUAL_FRAMES, _MAX_GROWTH = 12, 2.5
_QUICK_TOKENS, _QUICK_STEPS = 30_000, 160
# A quick fit has no folds to choose a threshold on.
_QUICK_THRESHOLD = 0.4
# A refit takes this share of the steps, and as much again as its new frames have of the windows.
_REFIT_SHARE = 0.1


@dataclass(frozen=True)
class FittedHeads:
    """A fitted model, with all that a refit needs to go on from it."""

    model: DenseModel
    of_folds: list[Head]
    allowed: Augmentations
    # For the learning curve: the F1 of a head that had one fold, where the folds' heads had two.
    half_f1: float | None = None

    def to_arrays(self) -> dict[str, Array]:
        arrays = self.model.to_arrays() | {"allowed": np.array(self.allowed)}
        for fold, head in enumerate(self.of_folds):
            arrays |= head.to_arrays(f"fold{fold}")
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], device: Device) -> Self:
        folds = [Head.from_arrays(arrays, f"fold{fold}", device) for fold in range(FOLDS)]
        return cls(DenseModel.from_arrays(arrays, device), folds, Augmentations(*arrays["allowed"].tolist()))


def quick_fit(
    backbone: Backbone, examples: Sequence[Example], classes: int, start: DenseModel | None = None, turn: bool = False
) -> DenseModel:
    """A model for a first look, in seconds. It is not tested. It goes on from `start`, if that suits the examples."""
    if start and start.head.classes == classes and (kept := kept_scale(start.scale, examples)):
        scale, head, steps = kept, start.head.members[0], _QUICK_STEPS // 2
    else:
        scale, head, steps = choose_scale(examples), None, _QUICK_STEPS
    windows = make_windows(backbone, examples, scale, _QUICK_TOKENS, choose_augmentations(backbone, examples, turn))
    targets = make_targets(windows, examples, classes)
    head = fit_head(windows, targets, np.arange(len(targets)), steps, backbone.device, start=head)
    features = list(extract_features(backbone, [example.picture for example in examples], scale))
    prototypes = fit_prototypes(features, [example.boxes for example in examples], classes)
    return DenseModel(scale, Ensemble([head]), prototypes, np.full(classes, _QUICK_THRESHOLD))


def fit_heads(
    backbone: Backbone,
    examples: Sequence[Example],
    folds: Array,
    classes: int,
    turn: bool,
    effort: float,
    progress: Progress,
    start: FittedHeads | None = None,
    is_new: Array | None = None,
) -> tuple[FittedHeads, list[Boxes], float]:
    """Also return each example's candidates from a head that has not seen it, and the backbone's seconds a frame."""
    device, scale = backbone.device, choose_scale(examples)
    on_complete = sum(len(example.boxes) for example in examples if example.complete)
    mostly_complete = 2 * on_complete >= sum(len(example.boxes) for example in examples)
    budget = _COMPLETE if mostly_complete else _PARTIAL
    effort *= float(np.clip(np.sqrt(sum(example.complete for example in examples) / _USUAL_FRAMES), 1, _MAX_GROWTH))
    with progress.stage(
        "Fitting the dense source", 2 + _FINAL_HEADS + budget.rounds * (folds.max() + 1), "steps"
    ) as advance:
        allowed = choose_augmentations(backbone, examples, turn)
        if start and start.allowed.serves_for(allowed) and (kept := kept_scale(start.model.scale, examples)):
            scale, allowed = kept, Augmentations(max(start.allowed.turn, allowed.turn), *allowed[1:])
        else:
            start = None
        windows = make_windows(backbone, examples, scale, round(effort * budget.tokens), allowed)
        share = min(1, _REFIT_SHARE + is_new[windows.sources].mean()) if start and is_new is not None else 1
        fold_steps, final_steps = (math.ceil(effort * share * own) for own in (budget.fold_steps, budget.final_steps))
        advance(1)
        started = time.perf_counter()
        features = list(extract_features(backbone, [example.picture for example in examples], scale))
        device.wait()
        frame_s = (time.perf_counter() - started) / len(examples)
        if device.is_cpu:  # These frames may have been in the cache, where most of a long job's are not.
            frame_s = backbone.token_s * sum(own.shape[0] * own.shape[1] for own in features[0].levels)
        advance(1)

        taught, crowded = examples, np.zeros(classes, bool)
        for _ in range(budget.rounds):
            targets, heads = make_targets(windows, taught, classes), []
            for fold in range(folds.max() + 1):
                rows, first = np.flatnonzero(folds[windows.sources] != fold), start.of_folds[fold] if start else None
                heads.append(fit_head(windows, targets, rows, fold_steps, device, first, seed=fold))
                advance(1)
            found = [decode(heads[fold], frame, device) for fold, frame in zip(folds, features, strict=True)]
            held = compare(found, examples, classes)
            crowded |= crowded_classes(held)
            taught = with_guesses(examples, found, held, crowded)

        is_easy = mostly_complete and best_f1(held) >= NEAR_PERFECT_F1
        has_curve = mostly_complete and not is_easy and not start and len(heads) == FOLDS
        half_f1 = (
            _f1_from_one_fold(windows, targets, examples, features, folds, fold_steps, device) if has_curve else None
        )
        final_steps = math.ceil(final_steps * (_EASY_SHARE if is_easy else 1))
        if not all(example.complete for example in examples):
            targets = make_targets(windows, taught, classes)
        rows, members = np.arange(len(targets)), []
        for at, first in enumerate(start.model.head.members if start else heads[:_FINAL_HEADS]):
            members.append(fit_head(windows, targets, rows, final_steps, device, first, seed=FOLDS + at))
            advance(1)
    prototypes = fit_prototypes(features, [example.boxes for example in examples], classes)
    thresholds = thresholds_by_f1(held) if mostly_complete else thresholds_by_recall(held, crowded)
    model = DenseModel(scale, Ensemble(members), prototypes, thresholds)
    held_out = list(map(model.with_strength, found, features))
    model = replace(model, thresholds=thresholds + _SURER * mostly_complete)
    return FittedHeads(model, heads, allowed, half_f1), held_out, frame_s


def _f1_from_one_fold(
    windows: Windows,
    targets: Sequence[Target],
    examples: Sequence[Example],
    features: Sequence[Features],
    folds: Array,
    steps: int,
    device: Device,
) -> float:
    head = fit_head(windows, targets, np.flatnonzero(folds[windows.sources] == 0), steps, device)
    rest = np.flatnonzero(folds != 0).tolist()
    found = [decode(head, features[at], device) for at in rest]
    return best_f1(compare(found, [examples[at] for at in rest], head.classes))
