"""labelfactory's own deciding: is it a part, which part, and what does its track say."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.embeddings import overall
from labelfactory.core.recipe import DecidingSettings
from labelfactory.labeling.deciding import tracks
from labelfactory.labeling.deciding.classifier import Classifier
from labelfactory.labeling.deciding.cuts import find_cuts
from labelfactory.labeling.deciding.folds import fold_of, folds_of_boxes
from labelfactory.labeling.deciding.overlaps import outdone
from labelfactory.labeling.deciding.scoring import Scorer
from labelfactory.run.decisions import Cuts
from labelfactory.run.frames import Frame
from labelfactory.run.outcomes import Reason
from labelfactory.run.plan import LOOK_ALIKE, Plan
from labelfactory.tracking.linking import Linker

# Scores are divided by this to lie between 0 and 1, which puts the usual template at 0.8.
_FULL_SCORE = 1.25
_CLEAR_CLASS = 0.7
# A video is settled this many frames at a time, each block with some frames of the blocks beside it.
_BLOCK_FRAMES = 512
_CONTEXT_FRAMES = 16


class FusedDecider:
    def __init__(self, plan: Plan, sample: Sequence[Frame], settings: DecidingSettings) -> None:
        self._settings, self._next_track = settings, 0
        self._classifier = Classifier(plan.examples)
        self._parts = self._classifier.classes != LOOK_ALIKE
        self._scorer = Scorer(plan, self._classifier, sample)
        self._cuts = find_cuts(np.zeros(0), settings.strictness)
        if sample:
            scores = np.concatenate([self._scorer.score(frame) for frame in sample])
            standing = self._scorer.standing(sample, scores)
            self._cuts = find_cuts(scores[standing], settings.strictness)
            parts = standing & (scores >= find_cuts(scores[standing], strictness=0).accept)
            embeddings = np.concatenate([frame.boxes["embedding"] for frame in sample])
            self._classifier.adapt(embeddings[parts], folds_of_boxes(sample)[parts])
        self.cuts = Cuts(accept=self._cuts.accept / _FULL_SCORE, reject=self._cuts.reject / _FULL_SCORE)

    def decide(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        """Decide one source's frames, given in time order."""
        linker = Linker(self._next_track)
        scored = (self._scored(frame, linker) for frame in frames)
        before: list[Frame] = []
        block = list(islice(scored, _BLOCK_FRAMES))
        while block:
            after = list(islice(scored, _BLOCK_FRAMES))
            settled = self._settled(before + block + after[:_CONTEXT_FRAMES])
            yield from settled[len(before) : len(before) + len(block)]
            before, block = block[-_CONTEXT_FRAMES:], after
        self._next_track = linker.next_track

    def _scored(self, frame: Frame, linker: Linker) -> Frame:
        """Swap a frame's embeddings for the few numbers that settling needs."""
        count = len(frame.boxes)
        score, track = np.zeros(count), np.full(count, -1)
        chances, look_alike, lost = np.zeros((count, len(self._parts))), np.zeros(count, bool), np.zeros(count, bool)
        if count:
            embeddings, score = frame.boxes["embedding"], self._scorer.score(frame)
            chances = self._classifier.log_chances(embeddings, fold_of(frame))
            look_alike, lost = self._classifier.look_alikes(embeddings), outdone(frame.boxes.xyxy, score)
            if frame.time is not None and self._settings.tracks:
                alive = ~lost & ~look_alike & (score >= self._cuts.reject)
                track[alive] = linker.link(frame.time, frame.boxes.xyxy[alive], overall(embeddings[alive]))
        return replace(
            frame,
            boxes=Boxes(
                frame.boxes.xyxy, score=score, log_chances=chances, look_alike=look_alike, outdone=lost, track=track
            ),
        )

    def _settled(self, frames: Sequence[Frame]) -> list[Frame]:
        counts = [len(frame.boxes) for frame in frames]
        boxes = Boxes.join([frame.boxes for frame in frames])
        boxes = boxes.with_columns(
            close_frames=np.repeat(_has_close_neighbours(frames), counts) & (boxes["track"] >= 0)
        )
        chances = tracks.class_chances(boxes)[:, self._parts]
        weak = boxes["score"] < self._cuts.accept
        rules = {
            Reason.UNLIKE_TEMPLATES: boxes["score"] < self._cuts.reject,
            Reason.OVERLAPS_BETTER: boxes["outdone"],
            Reason.LOOK_ALIKE: boxes["look_alike"],
            Reason.FLICKER: tracks.flickering(boxes, self._cuts),
            Reason.BETWEEN_CUTS: weak & ~tracks.supported(boxes, self._cuts),
            Reason.CLASS_UNCLEAR: chances.max(axis=1) < _CLEAR_CLASS,
            Reason.SURE_TRACK: weak,
        }
        decided = Boxes(
            boxes.xyxy,
            score=(boxes["score"] / _FULL_SCORE).clip(0, 1).astype(np.float32),
            class_id=self._classifier.classes[self._parts][chances.argmax(axis=1)].astype(np.int32),
            reason=np.select(list(rules.values()), list(rules), Reason.LIKE_TEMPLATES).astype(np.int16),
            track=boxes["track"].astype(np.int64),
        )
        return [replace(frame, boxes=own) for frame, own in zip(frames, decided.split(counts), strict=True)]


def _has_close_neighbours(frames: Sequence[Frame]) -> Array:
    times = np.array([np.nan if frame.time is None or frame.problem else float(frame.time) for frame in frames])
    close = np.diff(times, prepend=-np.inf, append=np.inf) <= tracks.FLICKER_GAP_S
    return np.asarray(close[:-1] & close[1:])
