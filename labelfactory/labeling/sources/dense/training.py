"""Fitting the dense source's heads on examples: quickly, or in full, with a head for each fold."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.progress import Advance, Progress
from labelfactory.labeling.sources.dense.anomalies import fit_normality
from labelfactory.labeling.sources.dense.decoding import Features, decode, extract_features
from labelfactory.labeling.sources.dense.examples import Example
from labelfactory.labeling.sources.dense.fitting import fit_head
from labelfactory.labeling.sources.dense.folds import Folds
from labelfactory.labeling.sources.dense.head import Ensemble, Head
from labelfactory.labeling.sources.dense.model import DenseModel, fit_prototypes
from labelfactory.labeling.sources.dense.pseudo_labels import crowded_classes, with_guesses
from labelfactory.labeling.sources.dense.refining import choose_refinement
from labelfactory.labeling.sources.dense.scales import Scale, choose_scale, kept_scale
from labelfactory.labeling.sources.dense.self_training import Unlabelled, guess
from labelfactory.labeling.sources.dense.separability import choose_augmentations
from labelfactory.labeling.sources.dense.targets import Target, make_targets
from labelfactory.labeling.sources.dense.thresholds import thresholds_by_f1, thresholds_by_recall, without_floods
from labelfactory.labeling.sources.dense.tightening import fit_tightener
from labelfactory.labeling.sources.dense.validation import Validation, best_f1, compare
from labelfactory.labeling.sources.dense.windows import Augmentations, make_windows
from labelfactory.labeling.trial import FOLDS
from labelfactory.models.device import Device
from labelfactory.models.patch_tokens import Backbone
from labelfactory.run.choice import NEAR_PERFECT_F1

# The final heads have had more examples and steps than the folds' heads, and score about this much higher.
_SURER = 0.025
_FINAL_HEADS = 2
# From here up there is one more of them, one more view in a close look, and learning from unlabelled frames.
_THOROUGH_EFFORT = 2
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
_TIGHTENER_STEPS = 160
# The tokens in the windows of unlabelled frames, and the share of a fold's steps in which their guesses are tried.
_GUESSED_TOKENS, _TRIAL_SHARE = 40_000, 0.4
# On an unlabelled frame, a box with such a score is not taken to be normal.
_LIKELY_PART = 0.3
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


def is_thorough(effort: float) -> bool:
    return effort >= _THOROUGH_EFFORT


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
    fold_numbers: Array,
    classes: int,
    turn: bool,
    effort: float,
    progress: Progress,
    start: FittedHeads | None = None,
    is_new: Array | None = None,
    unlabelled: Sequence[Unlabelled] = (),
) -> tuple[FittedHeads, list[Boxes], float]:
    """Also return each example's candidates from networks that have not seen it, and the seconds that a frame takes."""
    device, on_complete = backbone.device, sum(len(example.boxes) for example in examples if example.complete)
    mostly_complete = 2 * on_complete >= sum(len(example.boxes) for example in examples)
    budget, thorough = _COMPLETE if mostly_complete else _PARTIAL, is_thorough(effort)
    effort *= float(np.clip(np.sqrt(sum(example.complete for example in examples) / _USUAL_FRAMES), 1, _MAX_GROWTH))
    head_count = min(_FINAL_HEADS + thorough, fold_numbers.max() + 1)
    with progress.stage("Fitting the dense source", 3 + head_count + budget.rounds, "steps") as advance:
        scale, allowed, start = _settings(backbone, examples, turn, start)
        windows = make_windows(backbone, examples, scale, round(effort * budget.tokens), allowed)
        pace = effort * (min(1, _REFIT_SHARE + is_new[windows.sources].mean()) if start and is_new is not None else 1)
        features, frame_s = _timed_features(backbone, examples, scale)
        folds = Folds(backbone, examples, fold_numbers, classes, scale, allowed, windows, features)
        advance(1)

        fold_steps = math.ceil(pace * budget.fold_steps)
        heads, found, targets, crowded = _fit_folds(folds, budget.rounds, fold_steps, start, advance)
        held = folds.compare(found)
        is_easy = mostly_complete and best_f1(held) >= NEAR_PERFECT_F1
        has_curve = mostly_complete and not is_easy and not start and len(heads) == FOLDS
        half_f1 = _f1_from_one_fold(folds, targets, fold_steps) if has_curve else None

        earlier = start.model.refinement.tighteners if start else ()
        steps = math.ceil((pace if earlier else effort) * _TIGHTENER_STEPS)
        tighteners = [
            fit_tightener(folds.examples_without(fold), allowed, steps, device, first)
            for fold, first in enumerate(earlier or [None] * len(folds))
        ]
        refinement, found = choose_refinement(folds, heads, found, tighteners, 0 if is_easy else 1 + thorough)
        frame_s *= 1 + refinement.cost(scale, sum(len(example.boxes) for example in examples) / len(examples))
        held = folds.compare(found)
        thresholds = thresholds_by_f1(held) if mostly_complete else thresholds_by_recall(held, crowded)
        prototypes = fit_prototypes(features, [example.boxes for example in examples], classes)
        model = DenseModel(scale, Ensemble(heads), prototypes, thresholds, refinement)
        advance(1)

        pictures = [frame.example.picture for frame in unlabelled]
        seen = list(extract_features(backbone, pictures, scale))
        others, on_others = list(zip(pictures, seen, strict=True)), (decode(model.head, own, device) for own in seen)
        likely = (boxes.take(boxes["score"] >= _LIKELY_PART) for boxes in on_others)
        model = replace(model, normality=fit_normality(folds, zip(seen, likely, strict=True)))
        taught_sets = [(windows, targets)] * head_count
        if thorough and not (is_easy or start):
            teacher = replace(model, thresholds=_unflooded(model, folds, held, others))
            tokens, steps = round(effort * _GUESSED_TOKENS), math.ceil(_TRIAL_SHARE * fold_steps)
            if guesses := guess(teacher, folds, heads, targets, unlabelled, seen, tokens, steps):
                # One head keeps to what is known, so the guesses' errors are not those of all.
                taught_sets[1:] = [guesses] * (head_count - 1)
        advance(1)

        steps, members = math.ceil(pace * budget.final_steps * (_EASY_SHARE if is_easy else 1)), []
        starts = start.model.head.members if start else heads
        for at, (first, (shown, wanted)) in enumerate(zip(starts, taught_sets, strict=False)):
            members.append(fit_head(shown, wanted, np.arange(len(wanted)), steps, device, first, seed=FOLDS + at))
            advance(1)
    surer = _SURER * mostly_complete
    model = replace(model, head=Ensemble(members), thresholds=thresholds + surer)
    model = replace(model, thresholds=_unflooded(model, folds, held, others))
    held_out = list(map(replace(model, thresholds=model.thresholds - surer).with_strength, found, features))
    return FittedHeads(model, heads, allowed, half_f1), held_out, frame_s


def _fit_folds(
    folds: Folds, rounds: int, steps: int, start: FittedHeads | None, advance: Advance
) -> tuple[list[Head], list[Boxes], list[Target], Array]:
    """Also return their boxes on left-out frames, the targets with their guesses, and the crowded classes."""
    windows, crowded = folds.windows, np.zeros(folds.classes, bool)
    targets = make_targets(windows, folds.examples, folds.classes)
    for _ in range(rounds):
        heads = [
            fit_head(windows, targets, folds.rows_without(fold), steps, folds.backbone.device, first, seed=fold)
            for fold, first in enumerate(start.of_folds if start else [None] * len(folds))
        ]
        held = folds.compare(found := folds.left_out(heads))
        crowded |= crowded_classes(held)
        if not all(example.complete for example in folds.examples):
            targets = make_targets(windows, with_guesses(folds.examples, found, held, crowded), folds.classes)
        advance(1)
    return heads, found, targets, crowded


def _unflooded(model: DenseModel, folds: Folds, held: Validation, others: Sequence[tuple[Array, Features]]) -> Array:
    """The model's thresholds, raised for any class that floods the other frames."""
    found = [replace(model, normality=None).label(folds.backbone, *own).only("label", "score") for own in others]
    return without_floods(model.thresholds, held, len(folds.examples), found)


def _settings(
    backbone: Backbone, examples: Sequence[Example], turn: bool, start: FittedHeads | None
) -> tuple[Scale, Augmentations, FittedHeads | None]:
    """The earlier fit is returned only if it suits the examples, and its settings then stay."""
    allowed = choose_augmentations(backbone, examples, turn)
    if start and start.allowed.serves_for(allowed) and (kept := kept_scale(start.model.scale, examples)):
        return kept, Augmentations(max(start.allowed.turn, allowed.turn), *allowed[1:]), start
    return choose_scale(examples), allowed, None


def _timed_features(backbone: Backbone, examples: Sequence[Example], scale: Scale) -> tuple[list[Features], float]:
    started = time.perf_counter()
    features = list(extract_features(backbone, [example.picture for example in examples], scale))
    backbone.device.wait()
    if backbone.device.is_cpu:  # These frames may have been in the cache, where most of a long job's are not.
        return features, backbone.token_s * sum(own.shape[0] * own.shape[1] for own in features[0].levels)
    return features, (time.perf_counter() - started) / len(examples)


def _f1_from_one_fold(folds: Folds, targets: Sequence[Target], steps: int) -> float:
    device, rest = folds.backbone.device, np.flatnonzero(folds.numbers != 0).tolist()
    head = fit_head(folds.windows, targets, np.flatnonzero(folds.numbers[folds.windows.sources] == 0), steps, device)
    found = [decode(head, folds.features[at], device) for at in rest]
    return best_f1(compare(found, [folds.examples[at] for at in rest], folds.classes))
