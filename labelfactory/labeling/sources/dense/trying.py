"""The dense source in the trial: a job's known frames are read, fitted on, and labelled by heads that left them out."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from labelfactory.core.arrays import Array, spread
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.files import fingerprint
from labelfactory.core.progress import Progress
from labelfactory.labeling.extraction.candidates import in_region
from labelfactory.labeling.known import KnownFrame
from labelfactory.labeling.sources.dense.examples import Example
from labelfactory.labeling.sources.dense.scales import choose_scale
from labelfactory.labeling.sources.dense.self_training import Unlabelled
from labelfactory.labeling.sources.dense.training import FittedHeads, fit_heads, is_thorough, quick_fit
from labelfactory.labeling.trial import FOLDS, HeldOut, TrialFrames
from labelfactory.models.patch_tokens import Backbone
from labelfactory.run.fit import Fit
from labelfactory.run.footage import Footage
from labelfactory.run.verdicts.resolve import FrameKey

# The frames that are fitted on are held in memory, with their tokens.
_MAX_PIXELS, _MAX_TOKENS, _MIN_FRAMES = 100_000_000, 120_000, 6
# A part moves little in so many frames of a video, and yet looks different enough to be found again.
_NEIGHBOUR_FRAMES, _FRAMES_WITH_NEIGHBOURS = 2, 6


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
    is_held_out: Callable[[str, float | None], bool] = lambda *_: False,
) -> Fit:
    """Leave out `turn` where pose is what separates the classes. It goes on from the `earlier` fit, if it can."""
    started, reader = time.perf_counter(), _Reader(footage)
    frames, count = reader.affordable(frames)
    kept_folds = _folds_to_keep(earlier, frames.known, effort) if earlier else {}
    known, folds = zip(*replace(frames, kept_folds=kept_folds).folds, strict=True)
    class_ids, examples = reader.examples_of(known)
    start = FittedHeads.from_arrays(earlier.arrays, backbone.device) if earlier and kept_folds else None
    is_new = np.array([frame.key not in kept_folds for frame in known])
    others = [frames.others[at] for at in spread(len(frames.others), max(_MIN_FRAMES, count // 3))]
    untested = [frame for frame in reader.readable_sample(others) if not is_held_out(*reader.place_of(frame))]
    guessed_on = [reader.place_of(frame) for frame in untested if is_thorough(effort)]
    unlabelled = reader.unlabelled(untested, class_ids)
    heads, found, frame_s = fit_heads(
        backbone, examples, np.array(folds), len(class_ids), turn, effort, progress, start, is_new, unlabelled
    )
    frame_s = frame_s or (earlier.frame_s if earlier else 0)
    model, fit_s, held_out = heads.model, time.perf_counter() - started, HeldOut()
    for frame, boxes in zip(known, found, strict=True):
        reader.hold(held_out, frame, boxes, class_ids)
    for other in others:
        for frame in reader.readable([other]):
            reader.hold(held_out, frame, next(model.propose(backbone, [reader.pictures[frame.key]])), class_ids)
            del reader.pictures[frame.key]
    sides = np.concatenate([np.sqrt(example.boxes.sizes.prod(axis=1)) for example in examples])
    lengths = np.concatenate([example.boxes.sizes.max(axis=1) / example.side for example in examples])
    part_side, part_patches = float(np.quantile(sides, 0.25)), float(np.median(lengths) * model.scale.side)
    taught = [
        (frame.source.digest, frame.index, fold, _fingerprint_of(frame, effort))
        for frame, fold in zip(known, folds, strict=True)
    ]
    arrays, guessed_on = heads.to_arrays(), guessed_on + (earlier.guessed_on if earlier and start else [])
    figures = fit_s, frame_s, taught, heads.half_f1, [*dict.fromkeys((digest, time_s) for digest, time_s in guessed_on)]
    return Fit(class_ids, part_side, part_patches, arrays, held_out.boxes, *figures)


def _fingerprint_of(frame: KnownFrame, effort: float) -> str:
    """On a complete frame, a rejection adds nothing to what is known."""
    background = frame.complete or sorted(frame.rejected)
    return fingerprint([frame.source.content_key, sorted(frame.parts), background, frame.span, effort])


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

    def readable_sample(self, wanted: Sequence[KnownFrame]) -> list[KnownFrame]:
        """As many further frames as fit in memory, from all over the footage."""
        return self.readable(sorted(wanted, key=lambda own: fingerprint(own.key)), self._pixels + _MAX_PIXELS / 2)

    def place_of(self, frame: KnownFrame) -> tuple[str, float | None]:
        source = frame.source
        return source.digest, float(self._footage.timeline(source).time(frame.index)) if source.is_video else None

    def unlabelled(self, frames: Sequence[KnownFrame], class_ids: list[int]) -> list[Unlabelled]:
        examples = [Example.of(frame, self.pictures[frame.key], class_ids) for frame in frames]
        return [
            Unlabelled(example, partial(self._neighbours, frame) if at < _FRAMES_WITH_NEIGHBOURS else tuple)
            for at, (frame, example) in enumerate(zip(frames, examples, strict=True))
        ]

    def _neighbours(self, frame: KnownFrame) -> list[Array]:
        indices = [frame.index - _NEIGHBOUR_FRAMES, frame.index + _NEIGHBOUR_FRAMES]
        with suppress(InputError, OSError):
            if frame.source.is_video and indices[0] >= 0 and indices[1] < len(self._footage.timeline(frame.source)):
                return [np.asarray(self._footage.picture(frame.source, index)) for index in indices]
        return []

    def hold(self, held_out: HeldOut, frame: KnownFrame, boxes: Boxes, class_ids: Sequence[int]) -> None:
        boxes = boxes.with_columns(class_id=np.array(class_ids)[boxes["label"]], accepted=boxes["strength"] >= 1)
        size = self.pictures[frame.key].shape[1::-1]
        held_out.add(frame, in_region(boxes.take(boxes["accepted"]), frame.source, size))

    @property
    def _pixels(self) -> int:
        return sum(own.size for own in self.pictures.values()) // 3
