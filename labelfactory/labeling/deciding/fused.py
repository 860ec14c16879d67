"""labelfactory's own deciding: is it a part, which part, and what does its track say."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from labelfactory.core.arrays import Array, spread
from labelfactory.core.boxes import Boxes
from labelfactory.core.embeddings import overall
from labelfactory.core.recipe import DecidingSettings
from labelfactory.labeling.deciding import tracks
from labelfactory.labeling.deciding.batch import CandidateBatch, folds_of
from labelfactory.labeling.deciding.classifier import PartClassifier
from labelfactory.labeling.deciding.residual_gp import ResidualGP
from labelfactory.labeling.deciding.reviewed import NO_PART, ReviewedCandidates
from labelfactory.labeling.sources.proposer.scoring import PartScorer, find_thresholds
from labelfactory.run.decisions import Thresholds
from labelfactory.run.frames import PROVENANCE, Frame
from labelfactory.run.outcomes import Reason
from labelfactory.run.plan import LOOK_ALIKE, STRONG_PROPOSAL, Plan
from labelfactory.tracking.appearance import AppearanceTracker

# Scores are divided by this to lie between 0 and 1, which puts the usual template at 0.8.
FULL_SCORE = 1.25
# The probability that a class needs: with no verdicts, and once many have shown how far it can be trusted.
_CLEAR_CLASS, _CLEAR_CLASS_CHECKED = 0.7, 0.55
_MAX_ANCHORS = 200
# What is left of a box's probability when a better box overlaps it, or it is more like a look-alike.
_RULED_OUT = 0.15
# The log probability of a class that the small detector did not give.
_RULED_OUT_CLASS = -12


class FusedDecider(tracks.TrackingDecider):
    def __init__(
        self,
        plan: Plan,
        sample: Sequence[Frame],
        settings: DecidingSettings,
        all_reviewed: Sequence[ReviewedCandidates] = (),
    ) -> None:
        self._settings = settings
        self._classifier = PartClassifier(plan.examples)
        self._parts = self._classifier.classes != LOOK_ALIKE
        all_reviewed = [kept for reviewed in all_reviewed if len((kept := self._still_true(reviewed)).rows)]
        self._answers: dict[tuple[str, int], dict[int, bool]] = defaultdict(dict)
        if all_reviewed:
            self._teach_classes(all_reviewed)
        batch = CandidateBatch(sample)
        self._scorer = PartScorer(plan, self._classifier, batch)
        scores = standing = np.zeros(0)
        if sample:
            scores = self._scorer.score(batch)
            standing = scores[self._scorer.standing(batch, scores)]
        self._clear_class = _CLEAR_CLASS + (_CLEAR_CLASS_CHECKED - _CLEAR_CLASS) * self._classifier.trust
        self._unsteered = find_thresholds(standing, strictness=0)
        self._thresholds = find_thresholds(standing, settings.strictness)
        self._residual = ResidualGP(batch, self._unsteered)
        if all_reviewed:
            self._teach_parts(all_reviewed, plan)
        if sample:
            scores = self._corrected(batch, scores)[0]
            parts = self._scorer.standing(batch, scores) & (scores >= self._unsteered.accept)
            parts &= np.isnan(self._answered(batch))
            self._classifier.adapt(batch.boxes["embedding"][parts], batch.folds[parts])
        self.thresholds = Thresholds(
            accept=self._thresholds.accept / FULL_SCORE, reject=self._thresholds.reject / FULL_SCORE
        )

    def _still_true(self, reviewed: ReviewedCandidates) -> ReviewedCandidates:
        """A box that was rejected before some class was added may be of that class."""
        guesses = self._classifier.guess(reviewed.frame.boxes["embedding"][reviewed.rows])
        kept = (reviewed.class_ids != NO_PART) | np.isin(guesses, [*reviewed.known, LOOK_ALIKE])
        return replace(reviewed, rows=reviewed.rows[kept], class_ids=reviewed.class_ids[kept])

    def _teach_classes(self, all_reviewed: Sequence[ReviewedCandidates]) -> None:
        class_ids = np.concatenate([reviewed.class_ids for reviewed in all_reviewed])
        embeddings = np.concatenate([reviewed.frame.boxes["embedding"][reviewed.rows] for reviewed in all_reviewed])
        folds = np.concatenate([np.array(folds_of(reviewed.frame))[reviewed.rows] for reviewed in all_reviewed])
        parts = class_ids != NO_PART
        self._classifier.teach(embeddings[parts], class_ids[parts], folds[parts])

    def _teach_parts(self, all_reviewed: Sequence[ReviewedCandidates], plan: Plan) -> None:
        described = []
        for reviewed in all_reviewed:
            frame, batch = reviewed.frame, CandidateBatch([reviewed.frame])
            described.append(self._residual.describe(batch, self._score(batch)).take(reviewed.rows))
            if reviewed.is_current:
                answers = zip(reviewed.rows.tolist(), (reviewed.class_ids != NO_PART).tolist(), strict=True)
                self._answers[frame.origin, frame.index].update(answers)
        is_part = np.concatenate([reviewed.class_ids != NO_PART for reviewed in all_reviewed])
        examples = plan.examples
        templates = examples.embeddings[examples.usable & (examples.class_ids != LOOK_ALIKE), 0]
        self._residual.fit(Boxes.join(described), is_part, templates[spread(len(templates), _MAX_ANCHORS)])

    def _answered(self, batch: CandidateBatch) -> Array:
        """1 for each box that a reviewer called a part, 0 for one that they rejected, and otherwise NaN."""
        answered = np.full(len(batch.boxes), np.nan)
        for frame, rows in zip(batch.frames, batch.rows, strict=True):
            if answers := self._answers.get((frame.origin, frame.index)):
                answered[rows][list(answers)] = list(answers.values())
        return answered

    def _score(self, batch: CandidateBatch) -> Array:
        """The small detector's boxes keep its score, with its threshold laid on ours."""
        by_detector = batch.boxes["proposal_score"] - STRONG_PROPOSAL + self._unsteered.accept
        return np.where(batch.boxes.get("handed_as"), by_detector, self._scorer.score(batch))

    def _corrected(self, batch: CandidateBatch, scores: Array) -> tuple[Array, Array]:
        scores, probabilities = self._residual.correct(batch, scores)
        # So that an accepted box outdoes its rivals, and a rejected one no longer hides them.
        answered = self._answered(batch)
        held = np.where(answered == 1, FULL_SCORE * 2, np.minimum(scores, self._thresholds.reject - 1e-3))
        return np.where(np.isnan(answered), scores, held), probabilities

    def _scored(self, batch: CandidateBatch, tracker: AppearanceTracker) -> list[Frame]:
        """Swap the frames' embeddings for the few numbers that settling needs."""
        boxes, count = batch.boxes, len(batch.boxes)
        score, part_probability, track = np.zeros(count), np.zeros(count), np.full(count, -1)
        probabilities, look_alike, lost = (
            np.zeros((count, len(self._parts))),
            np.zeros(count, bool),
            np.zeros(count, bool),
        )
        if count:
            score, part_probability = self._corrected(batch, self._score(batch))
            probabilities, look_alike = self._classified(batch)
            lost = batch.overlaps.outdone(score)
            alive, appearance = ~lost & ~look_alike & (score >= self._thresholds.reject), overall(boxes["embedding"])
            for frame, rows in zip(batch.frames, batch.rows, strict=True):
                if frame.time is not None and self._settings.tracks and len(frame.boxes):
                    own = rows.start + np.flatnonzero(alive[rows])
                    track[own] = tracker.link(frame.time, boxes.xyxy[own], appearance[own])
        scored = boxes.only(*PROVENANCE).with_columns(
            score=score,
            part_probability=np.where(lost | look_alike, _RULED_OUT, 1) * part_probability,
            log_probabilities=probabilities,
            look_alike=look_alike,
            outdone=lost,
            track=track,
        )
        return [frame.with_boxes(scored.take(rows)) for frame, rows in zip(batch.frames, batch.rows, strict=True)]

    def _classified(self, batch: CandidateBatch) -> tuple[Array, Array]:
        """Return each box's log probability of each class, and whether it is a look-alike."""
        embeddings, handed = batch.boxes["embedding"], batch.boxes.get("handed_as").astype(int)[:, None]
        probabilities = self._classifier.log_probabilities(embeddings, batch.folds)
        by_detector = np.where(self._classifier.classes == handed - 1, 0, _RULED_OUT_CLASS)
        return np.where(handed > 0, by_detector, probabilities), self._classifier.look_alikes(embeddings)

    def _settled(self, frames: Sequence[Frame]) -> list[Frame]:
        counts = [len(frame.boxes) for frame in frames]
        boxes = tracks.joined(frames)
        probabilities = tracks.class_probabilities(boxes)[:, self._parts]
        rules = tracks.reasons_against(boxes, self._thresholds, Reason.UNLIKE_TEMPLATES) | {
            Reason.CLASS_UNCLEAR: probabilities.max(axis=1) < self._clear_class,
            Reason.SURE_TRACK: boxes["score"] < self._thresholds.accept,
        }
        decided = boxes.only(*PROVENANCE).with_columns(
            score=(boxes["score"] / FULL_SCORE).clip(0, 1).astype(np.float32),
            class_id=self._classifier.classes[self._parts][probabilities.argmax(axis=1)].astype(np.int32),
            reason=np.select(list(rules.values()), list(rules), Reason.LIKE_TEMPLATES).astype(np.int16),
            track=boxes["track"].astype(np.int64),
            part_probability=boxes["part_probability"].astype(np.float32),
            class_probability=probabilities.max(axis=1).astype(np.float32),
        )
        return [frame.with_boxes(own) for frame, own in zip(frames, decided.split(counts), strict=True)]
