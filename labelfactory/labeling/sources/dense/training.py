"""Fitting the dense source on a job's known frames, and trying it on frames that it was not fitted on."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from labelfactory.core.arrays import Array, spread
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.progress import Progress
from labelfactory.labeling.extraction.candidates import in_region
from labelfactory.labeling.known import KnownFrame
from labelfactory.labeling.sources.dense.decoding import decode, extract_features
from labelfactory.labeling.sources.dense.examples import Example
from labelfactory.labeling.sources.dense.fitting import fit_head
from labelfactory.labeling.sources.dense.model import DenseModel, fit_prototypes
from labelfactory.labeling.sources.dense.pseudo_labels import crowded_classes, thresholds_by_recall, with_guesses
from labelfactory.labeling.sources.dense.scales import choose_scale
from labelfactory.labeling.sources.dense.separability import bearable
from labelfactory.labeling.sources.dense.targets import make_targets
from labelfactory.labeling.sources.dense.validation import compare, thresholds_by_f1
from labelfactory.labeling.sources.dense.windows import Augmentations, make_windows
from labelfactory.labeling.trial import HeldOut, TrialFrames
from labelfactory.models.patch_tokens import Backbone
from labelfactory.run.fit import Fit
from labelfactory.run.footage import Footage
from labelfactory.run.verdicts.resolve import FrameKey

# The frames that are fitted on are held in memory, with their tokens.
_MAX_PIXELS, _MAX_TOKENS, _MIN_FRAMES = 100_000_000, 120_000, 6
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


def fit_and_try(
    frames: TrialFrames, footage: Footage, backbone: Backbone, turn: bool, effort: float, progress: Progress
) -> Fit:
    """Leave out `turn` where pose is what separates the classes."""
    started, pictures = time.perf_counter(), dict[FrameKey, Array]()

    def readable(wanted: Sequence[KnownFrame], max_pixels: float = math.inf) -> list[KnownFrame]:
        for frame in wanted:
            if frame.key not in pictures and sum(own.size for own in pictures.values()) <= 3 * max_pixels:
                with suppress(InputError, OSError):  # Extraction reports these.
                    pictures[frame.key] = np.asarray(footage.picture(frame.source, frame.index))
        return [frame for frame in wanted if frame.key in pictures]

    def examples_of(wanted: Sequence[KnownFrame]) -> tuple[list[int], list[Example]]:
        if not (class_ids := sorted({class_id for frame in wanted for _, class_id in frame.parts})):
            raise InputError("None of the frames with known parts can be read.")
        return class_ids, [Example.of(frame, pictures[frame.key], class_ids) for frame in wanted]

    first = readable(frames.known, _MAX_PIXELS)
    count = max(_MIN_FRAMES, int(_MAX_TOKENS / choose_scale(examples_of(first)[1]).side ** 2))
    fits_in_memory = sum(own.size for own in pictures.values()) <= 3 * _MAX_PIXELS
    frames = replace(frames, known=readable(frames.narrowed(count if fits_in_memory else min(count, len(first))).known))
    known, folds = zip(*frames.folds, strict=True)
    class_ids, examples = examples_of(known)
    model, found, frame_s = _fit(backbone, examples, np.array(folds), len(class_ids), turn, effort, progress)
    fit_s, held_out = time.perf_counter() - started, HeldOut()

    def hold(frame: KnownFrame, boxes: Boxes) -> None:
        boxes = boxes.with_columns(class_id=np.array(class_ids)[boxes["label"]], accepted=boxes["strength"] >= 1)
        held_out.add(frame, in_region(boxes.take(boxes["accepted"]), frame.source, pictures[frame.key].shape[1::-1]))

    for frame, boxes in zip(known, found, strict=True):
        hold(frame, boxes)
    for at in spread(len(frames.others), max(_MIN_FRAMES, count // 3)):
        for frame in readable([frames.others[at]]):
            hold(frame, next(model.propose(backbone, [pictures[frame.key]])))
            del pictures[frame.key]
    sides = np.concatenate([np.sqrt(example.boxes.sizes.prod(axis=1)) for example in examples])
    lengths = np.concatenate([example.boxes.sizes.max(axis=1) / example.side for example in examples])
    part_side, part_patches = float(np.quantile(sides, 0.25)), float(np.median(lengths) * model.scale.side)
    return Fit(class_ids, part_side, part_patches, model.to_arrays(), held_out.boxes, fit_s, frame_s)


def _fit(
    backbone: Backbone,
    examples: Sequence[Example],
    folds: Array,
    classes: int,
    turn: bool,
    effort: float,
    progress: Progress,
) -> tuple[DenseModel, list[Boxes], float]:
    """Also return each example's candidates from a head that has not seen it, and the backbone's seconds a frame."""
    device, scale = backbone.device, choose_scale(examples)
    on_complete = sum(len(example.boxes) for example in examples if example.complete)
    mostly_complete = 2 * on_complete >= sum(len(example.boxes) for example in examples)
    budget = _COMPLETE if mostly_complete else _PARTIAL
    fold_steps, final_steps = math.ceil(effort * budget.fold_steps), math.ceil(effort * budget.final_steps)
    with progress.stage("Fitting the dense source", 3 + budget.rounds * (folds.max() + 1), "parts") as advance:
        allowed = Augmentations(turn, *bearable(backbone, examples, turn))
        windows = make_windows(backbone, examples, scale, round(effort * budget.tokens), allowed)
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
    return replace(model, thresholds=thresholds + _SURER * mostly_complete), held_out, frame_s
