"""labelfactory's own deciding: is it a part, which part, and what does its track say."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from labelfactory.core.arrays import Array, spread
from labelfactory.core.boxes import Boxes
from labelfactory.core.embeddings import overall
from labelfactory.core.recipe import DecidingSettings
from labelfactory.labeling.deciding import tracks
from labelfactory.labeling.deciding.block import Block, blocks_of
from labelfactory.labeling.deciding.classifier import Classifier
from labelfactory.labeling.deciding.correcting import Corrector
from labelfactory.labeling.deciding.cuts import find_cuts
from labelfactory.labeling.deciding.folds import folds_of
from labelfactory.labeling.deciding.scoring import Scorer
from labelfactory.labeling.lessons import NO_PART, Lesson
from labelfactory.run.decisions import Cuts
from labelfactory.run.frames import PROVENANCE, Frame
from labelfactory.run.outcomes import Reason
from labelfactory.run.plan import LOOK_ALIKE, STRONG_CUE, Plan
from labelfactory.tracking.linking import Linker

# Scores are divided by this to lie between 0 and 1, which puts the usual template at 0.8.
_FULL_SCORE = 1.25
# The chance that a class needs: with no verdicts, and once many have shown how far the chances can be trusted.
_CLEAR_CLASS, _CLEAR_CLASS_CHECKED = 0.7, 0.55
_MAX_ANCHORS = 200
# What is left of a box's chance when a better box overlaps it, or it is more like a look-alike.
_RULED_OUT = 0.15
# The log chance of a class that the small detector did not give.
_RULED_OUT_CLASS = -12
# A video is settled this many frames at a time, each stretch with some frames of those beside it.
_SETTLED_FRAMES = 512
_CONTEXT_FRAMES = 16


class FusedDecider:
    def __init__(
        self, plan: Plan, sample: Sequence[Frame], settings: DecidingSettings, lessons: Sequence[Lesson] = ()
    ) -> None:
        self._settings, self._next_track = settings, 0
        self._classifier = Classifier(plan.examples)
        self._parts = self._classifier.classes != LOOK_ALIKE
        lessons = [kept for lesson in lessons if len((kept := self._still_true(lesson)).rows)]
        self._answers: dict[tuple[str, int], dict[int, bool]] = defaultdict(dict)
        if lessons:
            self._teach_classes(lessons)
        block = Block(sample)
        self._scorer = Scorer(plan, self._classifier, block)
        scores = standing = np.zeros(0)
        if sample:
            scores = self._scorer.score(block)
            standing = scores[self._scorer.standing(block, scores)]
        self._clear_class = _CLEAR_CLASS + (_CLEAR_CLASS_CHECKED - _CLEAR_CLASS) * self._classifier.trust
        self._unsteered = find_cuts(standing, strictness=0)
        self._cuts = find_cuts(standing, settings.strictness)
        self._corrector = Corrector(block, self._unsteered)
        if lessons:
            self._teach_parts(lessons, plan)
        if sample:
            scores = self._corrected(block, scores)[0]
            parts = self._scorer.standing(block, scores) & (scores >= self._unsteered.accept)
            parts &= np.isnan(self._answered(block))
            self._classifier.adapt(block.boxes["embedding"][parts], block.folds[parts])
        self.cuts = Cuts(accept=self._cuts.accept / _FULL_SCORE, reject=self._cuts.reject / _FULL_SCORE)

    def _still_true(self, lesson: Lesson) -> Lesson:
        """A box that was rejected before some class was added may be of that class."""
        guesses = self._classifier.guess(lesson.frame.boxes["embedding"][lesson.rows])
        kept = (lesson.class_ids != NO_PART) | np.isin(guesses, [*lesson.known, LOOK_ALIKE])
        return replace(lesson, rows=lesson.rows[kept], class_ids=lesson.class_ids[kept])

    def _teach_classes(self, lessons: Sequence[Lesson]) -> None:
        class_ids = np.concatenate([lesson.class_ids for lesson in lessons])
        embeddings = np.concatenate([lesson.frame.boxes["embedding"][lesson.rows] for lesson in lessons])
        folds = np.concatenate([np.array(folds_of(lesson.frame))[lesson.rows] for lesson in lessons])
        parts = class_ids != NO_PART
        self._classifier.teach(embeddings[parts], class_ids[parts], folds[parts])

    def _teach_parts(self, lessons: Sequence[Lesson], plan: Plan) -> None:
        described = []
        for lesson in lessons:
            frame, block = lesson.frame, Block([lesson.frame])
            described.append(self._corrector.describe(block, self._score(block)).take(lesson.rows))
            if lesson.is_current:
                answers = zip(lesson.rows.tolist(), (lesson.class_ids != NO_PART).tolist(), strict=True)
                self._answers[frame.origin, frame.index].update(answers)
        is_part = np.concatenate([lesson.class_ids != NO_PART for lesson in lessons])
        examples = plan.examples
        templates = examples.embeddings[examples.usable & (examples.class_ids != LOOK_ALIKE), 0]
        self._corrector.fit(Boxes.join(described), is_part, templates[spread(len(templates), _MAX_ANCHORS)])

    def _answered(self, block: Block) -> Array:
        """1 for each box that a lesson calls a part, 0 for one that it does not, and otherwise NaN."""
        answered = np.full(len(block.boxes), np.nan)
        for frame, rows in zip(block.frames, block.rows, strict=True):
            if answers := self._answers.get((frame.origin, frame.index)):
                answered[rows][list(answers)] = list(answers.values())
        return answered

    def _score(self, block: Block) -> Array:
        """The small detector's boxes keep its score, with its cut laid on ours."""
        by_detector = block.boxes["cue"] - STRONG_CUE + self._unsteered.accept
        return np.where(block.boxes.get("handed_as"), by_detector, self._scorer.score(block))

    def _corrected(self, block: Block, scores: Array) -> tuple[Array, Array]:
        scores, chances = self._corrector.correct(block, scores)
        # So that an accepted box outdoes its rivals, and a rejected one no longer hides them.
        answered = self._answered(block)
        held = np.where(answered == 1, _FULL_SCORE * 2, np.minimum(scores, self._cuts.reject - 1e-3))
        return np.where(np.isnan(answered), scores, held), chances

    def decide(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        """Decide one source's frames, given in time order."""
        linker = Linker(self._next_track)
        scored = (frame for block in blocks_of(frames) for frame in self._scored(block, linker))
        before: list[Frame] = []
        stretch = list(islice(scored, _SETTLED_FRAMES))
        while stretch:
            after = list(islice(scored, _SETTLED_FRAMES))
            settled = self._settled(before + stretch + after[:_CONTEXT_FRAMES])
            yield from settled[len(before) : len(before) + len(stretch)]
            before, stretch = stretch[-_CONTEXT_FRAMES:], after
        self._next_track = linker.next_track

    def _scored(self, block: Block, linker: Linker) -> list[Frame]:
        """Swap the frames' embeddings for the few numbers that settling needs."""
        boxes, count = block.boxes, len(block.boxes)
        score, part_chance, track = np.zeros(count), np.zeros(count), np.full(count, -1)
        chances, look_alike, lost = np.zeros((count, len(self._parts))), np.zeros(count, bool), np.zeros(count, bool)
        if count:
            score, part_chance = self._corrected(block, self._score(block))
            chances, look_alike = self._classified(block)
            lost = block.overlaps.outdone(score)
            alive, looks = ~lost & ~look_alike & (score >= self._cuts.reject), overall(boxes["embedding"])
            for frame, rows in zip(block.frames, block.rows, strict=True):
                if frame.time is not None and self._settings.tracks and len(frame.boxes):
                    own = rows.start + np.flatnonzero(alive[rows])
                    track[own] = linker.link(frame.time, boxes.xyxy[own], looks[own])
        scored = boxes.only(*PROVENANCE).with_columns(
            score=score,
            part_chance=np.where(lost | look_alike, _RULED_OUT, 1) * part_chance,
            log_chances=chances,
            look_alike=look_alike,
            outdone=lost,
            track=track,
        )
        return [frame.with_boxes(scored.take(rows)) for frame, rows in zip(block.frames, block.rows, strict=True)]

    def _classified(self, block: Block) -> tuple[Array, Array]:
        """Return each box's log chance of each class, and whether it is a look-alike."""
        embeddings, handed = block.boxes["embedding"], block.boxes.get("handed_as").astype(int)[:, None]
        chances = self._classifier.log_chances(embeddings, block.folds)
        by_detector = np.where(self._classifier.classes == handed - 1, 0, _RULED_OUT_CLASS)
        return np.where(handed > 0, by_detector, chances), self._classifier.look_alikes(embeddings)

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
            Reason.CLASS_UNCLEAR: chances.max(axis=1) < self._clear_class,
            Reason.SURE_TRACK: weak,
        }
        decided = boxes.only(*PROVENANCE).with_columns(
            score=(boxes["score"] / _FULL_SCORE).clip(0, 1).astype(np.float32),
            class_id=self._classifier.classes[self._parts][chances.argmax(axis=1)].astype(np.int32),
            reason=np.select(list(rules.values()), list(rules), Reason.LIKE_TEMPLATES).astype(np.int16),
            track=boxes["track"].astype(np.int64),
            part_chance=boxes["part_chance"].astype(np.float32),
            class_chance=chances.max(axis=1).astype(np.float32),
        )
        return [frame.with_boxes(own) for frame, own in zip(frames, decided.split(counts), strict=True)]


def _has_close_neighbours(frames: Sequence[Frame]) -> Array:
    times = np.array([np.nan if frame.time is None or frame.problem else float(frame.time) for frame in frames])
    close = np.diff(times, prepend=-np.inf, append=np.inf) <= tracks.FLICKER_GAP_S
    return np.asarray(close[:-1] & close[1:])
