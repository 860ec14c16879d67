"""Fitting the dense source on a job's known frames, and trying it on frames that it was not fitted on."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from labelfactory.core.arrays import Array, spread
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.files import fingerprint
from labelfactory.core.progress import Progress
from labelfactory.labeling.extraction.candidates import in_region
from labelfactory.labeling.known import KnownFrame
from labelfactory.labeling.sources.dense.decoding import decode, extract_features
from labelfactory.labeling.sources.dense.examples import Example
from labelfactory.labeling.sources.dense.fitting import fit_head
from labelfactory.labeling.sources.dense.head import Ensemble, Head
from labelfactory.labeling.sources.dense.model import DenseModel, fit_prototypes
from labelfactory.labeling.sources.dense.pseudo_labels import crowded_classes, thresholds_by_recall, with_guesses
from labelfactory.labeling.sources.dense.scales import choose_scale
from labelfactory.labeling.sources.dense.separability import choose_augmentations
from labelfactory.labeling.sources.dense.targets import make_targets
from labelfactory.labeling.sources.dense.validation import best_f1, compare, thresholds_by_f1
from labelfactory.labeling.sources.dense.windows import Augmentations, make_windows
from labelfactory.labeling.trial import FOLDS, HeldOut, TrialFrames
from labelfactory.models.device import Device
from labelfactory.models.patch_tokens import Backbone
from labelfactory.run.choice import NEAR_PERFECT_F1
from labelfactory.run.fit import Fit
from labelfactory.run.footage import Footage
from labelfactory.run.verdicts.resolve import FrameKey

# The frames that are fitted on are held in memory, with their tokens.
_MAX_PIXELS, _MAX_TOKENS, _MIN_FRAMES = 100_000_000, 120_000, 6
# The final heads have had more examples and steps than the folds' heads, and score about this much higher.
_SURER = 0.025
_FINAL_HEADS = 2


@dataclass(frozen=True)
class _Effort:
    tokens: int
    rounds: int
    fold_steps: int
    final_steps: int


# Partly labelled frames spend their time on a second round, which learns from the first one's guesses.
_COMPLETE, _PARTIAL = _Effort(90_000, 1, 150, 400), _Effort(70_000, 2, 180, 250)
_QUICK_TOKENS, _QUICK_STEPS = 30_000, 160
# A quick fit has no folds to choose a threshold on.
_QUICK_THRESHOLD = 0.4
# A refit takes this share of the steps, and as much again as its new frames have of the windows.
_REFIT_SHARE = 0.1


@dataclass(frozen=True)
class _Heads:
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
    scale = choose_scale(examples)
    if start and start.head.classes == classes and start.scale.serves_for(scale):
        scale, head, steps = start.scale, start.head.members[0], _QUICK_STEPS // 2
    else:
        head, steps = None, _QUICK_STEPS
    windows = make_windows(backbone, examples, scale, _QUICK_TOKENS, choose_augmentations(backbone, examples, turn))
    targets = make_targets(windows, examples, classes)
    head = fit_head(windows, targets, np.arange(len(targets)), steps, backbone.device, start=head)
    features = list(extract_features(backbone, [example.picture for example in examples], scale))
    prototypes = fit_prototypes(features, [example.boxes for example in examples], classes)
    return DenseModel(scale, Ensemble([head]), prototypes, np.full(classes, _QUICK_THRESHOLD))


def label_quickly(frames: TrialFrames, footage: Footage, backbone: Backbone, turn: bool) -> HeldOut:
    """The boxes of a quick fit on the frames of which nothing is known."""
    reader = _Reader(footage)
    class_ids, examples = reader.examples_of(reader.affordable(frames)[0].known)
    model, found = quick_fit(backbone, examples, len(class_ids), turn=turn), HeldOut()
    for frame in reader.readable(frames.others):
        reader.hold(found, frame, next(model.propose(backbone, [reader.pictures[frame.key]])), class_ids)
    return found


def fit_and_try(
    frames: TrialFrames,
    footage: Footage,
    backbone: Backbone,
    turn: bool,
    effort: float,
    progress: Progress,
    earlier: Fit | None = None,
) -> Fit:
    """Leave out `turn` where pose is what separates the classes. It goes on from the `earlier` fit, if it can."""
    started, reader = time.perf_counter(), _Reader(footage)
    frames, count = reader.affordable(frames)
    kept_folds = _folds_to_keep(earlier, frames.known, effort) if earlier else {}
    known, folds = zip(*replace(frames, kept_folds=kept_folds).folds, strict=True)
    class_ids, examples = reader.examples_of(known)
    start = _Heads.from_arrays(earlier.arrays, backbone.device) if earlier and kept_folds else None
    is_new = np.array([frame.key not in kept_folds for frame in known])
    heads, found, frame_s = _fit(
        backbone, examples, np.array(folds), len(class_ids), turn, effort, progress, start, is_new
    )
    model, fit_s, held_out = heads.model, time.perf_counter() - started, HeldOut()
    for frame, boxes in zip(known, found, strict=True):
        reader.hold(held_out, frame, boxes, class_ids)
    for at in spread(len(frames.others), max(_MIN_FRAMES, count // 3)):
        for frame in reader.readable([frames.others[at]]):
            reader.hold(held_out, frame, next(model.propose(backbone, [reader.pictures[frame.key]])), class_ids)
            del reader.pictures[frame.key]
    sides = np.concatenate([np.sqrt(example.boxes.sizes.prod(axis=1)) for example in examples])
    lengths = np.concatenate([example.boxes.sizes.max(axis=1) / example.side for example in examples])
    part_side, part_patches = float(np.quantile(sides, 0.25)), float(np.median(lengths) * model.scale.side)
    taught = [
        (frame.source.digest, frame.index, fold, _fingerprint_of(frame, effort))
        for frame, fold in zip(known, folds, strict=True)
    ]
    return Fit(
        class_ids, part_side, part_patches, heads.to_arrays(), held_out.boxes, fit_s, frame_s, taught, heads.half_f1
    )


def _fingerprint_of(frame: KnownFrame, effort: float) -> str:
    return fingerprint([sorted(frame.parts), frame.complete, frame.span, effort])


def _folds_to_keep(earlier: Fit, known: Sequence[KnownFrame], effort: float) -> dict[FrameKey, int]:
    """None, unless all that the earlier fit learnt still holds: a head cannot forget an undone box or a test frame."""
    present = {(*frame.key, _fingerprint_of(frame, effort)) for frame in known}
    folds = {(digest, index): fold for digest, index, fold, _ in earlier.taught}
    holds = all((digest, index, own) in present for digest, index, _, own in earlier.taught)
    has_same_classes = earlier.class_ids == sorted({class_id for frame in known for _, class_id in frame.parts})
    return folds if holds and has_same_classes and len(set(folds.values())) == FOLDS else {}


class _Reader:
    """The pictures of known frames. One that cannot be read is passed over, since extraction reports it."""

    def __init__(self, footage: Footage) -> None:
        self._footage, self.pictures = footage, dict[FrameKey, Array]()

    def readable(self, wanted: Sequence[KnownFrame], max_pixels: float = math.inf) -> list[KnownFrame]:
        for frame in wanted:
            if frame.key not in self.pictures and self._pixels <= max_pixels:
                with suppress(InputError, OSError):
                    self.pictures[frame.key] = np.asarray(self._footage.picture(frame.source, frame.index))
        return [frame for frame in wanted if frame.key in self.pictures]

    def affordable(self, frames: TrialFrames) -> tuple[TrialFrames, int]:
        """Those that fit in memory with their tokens, and how many would."""
        first = self.readable(frames.known, _MAX_PIXELS)
        count = max(_MIN_FRAMES, int(_MAX_TOKENS / choose_scale(self.examples_of(first)[1]).side ** 2))
        narrowed = frames.narrowed(count if self._pixels <= _MAX_PIXELS else min(count, len(first)))
        return replace(frames, known=self.readable(narrowed.known)), count

    def examples_of(self, wanted: Sequence[KnownFrame]) -> tuple[list[int], list[Example]]:
        if not (class_ids := sorted({class_id for frame in wanted for _, class_id in frame.parts})):
            raise InputError("None of the frames with known parts can be read.")
        return class_ids, [Example.of(frame, self.pictures[frame.key], class_ids) for frame in wanted]

    def hold(self, held_out: HeldOut, frame: KnownFrame, boxes: Boxes, class_ids: Sequence[int]) -> None:
        boxes = boxes.with_columns(class_id=np.array(class_ids)[boxes["label"]], accepted=boxes["strength"] >= 1)
        size = self.pictures[frame.key].shape[1::-1]
        held_out.add(frame, in_region(boxes.take(boxes["accepted"]), frame.source, size))

    @property
    def _pixels(self) -> int:
        return sum(own.size for own in self.pictures.values()) // 3


def _fit(
    backbone: Backbone,
    examples: Sequence[Example],
    folds: Array,
    classes: int,
    turn: bool,
    effort: float,
    progress: Progress,
    start: _Heads | None = None,
    is_new: Array | None = None,
) -> tuple[_Heads, list[Boxes], float]:
    """Also return each example's candidates from a head that has not seen it, and the backbone's seconds a frame."""
    device, scale = backbone.device, choose_scale(examples)
    on_complete = sum(len(example.boxes) for example in examples if example.complete)
    mostly_complete = 2 * on_complete >= sum(len(example.boxes) for example in examples)
    budget = _COMPLETE if mostly_complete else _PARTIAL
    with progress.stage(
        "Fitting the dense source", 2 + _FINAL_HEADS + budget.rounds * (folds.max() + 1), "steps"
    ) as advance:
        allowed = choose_augmentations(backbone, examples, turn)
        if start and not (start.allowed.serves_for(allowed) and start.model.scale.serves_for(scale)):
            start = None
        scale, allowed = (start.model.scale, start.allowed) if start else (scale, allowed)
        windows = make_windows(backbone, examples, scale, round(effort * budget.tokens), allowed)
        share = min(1, _REFIT_SHARE + is_new[windows.sources].mean()) if start and is_new is not None else 1
        fold_steps, final_steps = (math.ceil(effort * share * own) for own in (budget.fold_steps, budget.final_steps))
        advance(1)
        started = time.perf_counter()
        features = list(extract_features(backbone, [example.picture for example in examples], scale))
        device.wait()
        frame_s = (time.perf_counter() - started) / len(examples)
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

        half_f1 = None
        if mostly_complete and not start and len(heads) == FOLDS and best_f1(held) < NEAR_PERFECT_F1:
            half = fit_head(windows, targets, np.flatnonzero(folds[windows.sources] == 0), fold_steps, device)
            rest = np.flatnonzero(folds != 0).tolist()
            boxes = [decode(half, features[at], device) for at in rest]
            half_f1 = best_f1(compare(boxes, [examples[at] for at in rest], classes))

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
    return (
        _Heads(replace(model, thresholds=thresholds + _SURER * mostly_complete), heads, allowed, half_f1),
        held_out,
        frame_s,
    )
