"""Deciding the dense source's candidates. Its head has said what each is, and verdicts since then correct that."""

from collections.abc import Sequence

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.recipe import DecidingSettings
from labelfactory.labeling.deciding import tracks
from labelfactory.labeling.deciding.batch import CandidateBatch
from labelfactory.labeling.deciding.classifier import PartClassifier
from labelfactory.labeling.deciding.fused import FULL_SCORE
from labelfactory.labeling.deciding.residual_gp import ResidualGP
from labelfactory.labeling.deciding.reviewed import NO_PART, ReviewedCandidates
from labelfactory.labeling.sources.proposer.scoring import STRICTNESS_REACH
from labelfactory.run.decisions import Thresholds
from labelfactory.run.frames import PROVENANCE, Frame
from labelfactory.run.outcomes import Reason
from labelfactory.run.plan import STRONG_PROPOSAL, TemplateEmbeddings
from labelfactory.run.verdicts.resolve import SAME_BOX_IOU
from labelfactory.tracking.appearance import AppearanceTracker

# Boxes are doubtful down to seven tenths of their class's threshold.
_FITTED = Thresholds(accept=STRONG_PROPOSAL, reject=0.65)
_NO_CANDIDATES = Boxes([], dense_class=np.zeros(0, np.int32))


class DenseDecider(tracks.TrackingDecider):
    def __init__(
        self,
        templates: TemplateEmbeddings,
        sample: Sequence[Frame],
        settings: DecidingSettings,
        all_reviewed: Sequence[ReviewedCandidates] = (),
    ) -> None:
        """`templates` are embedded by the dense source."""
        self._settings = settings
        accept = _FITTED.accept + STRICTNESS_REACH * settings.strictness
        self._thresholds = Thresholds(accept=accept, reject=min(accept, _FITTED.reject))
        self.thresholds = Thresholds(accept=accept / FULL_SCORE, reject=self._thresholds.reject / FULL_SCORE)
        self._classifier, self._residual = PartClassifier(templates), ResidualGP(CandidateBatch(sample), _FITTED)
        if all_reviewed:
            batches = (CandidateBatch([reviewed.frame]) for reviewed in all_reviewed)
            described = (self._residual.describe(batch, batch.boxes["proposal_score"]) for batch in batches)
            taught = Boxes.join([own.take(each.rows) for own, each in zip(described, all_reviewed, strict=True)])
            is_part = np.concatenate([reviewed.class_ids != NO_PART for reviewed in all_reviewed])
            self._residual.fit(taught, is_part, templates.embeddings[:0, 0])

    def _scored(self, batch: CandidateBatch, tracker: AppearanceTracker) -> list[Frame]:
        boxes = batch.boxes if len(batch.boxes) else _NO_CANDIDATES
        score: Array = np.zeros(0)
        probability, look_alike, lost = score, np.zeros(0, bool), np.zeros(0, bool)
        if len(boxes):
            score, probability = self._residual.correct(batch, boxes["proposal_score"])
            look_alike, lost = self._classifier.look_alikes(boxes["embedding"]), _repeats(batch, score)
        scored = boxes.only(*PROVENANCE).with_columns(
            score=score,
            class_id=boxes["dense_class"],
            part_probability=probability * ~(look_alike | lost),
            look_alike=look_alike,
            outdone=lost,
            track=np.full(len(boxes), -1),
        )
        alive = ~look_alike & ~lost & (score >= self._thresholds.reject)
        for frame, rows in zip(batch.frames, batch.rows, strict=True):
            if frame.time is not None and self._settings.tracks and len(frame.boxes):
                own = rows.start + np.flatnonzero(alive[rows])
                scored["track"][own] = tracker.link(frame.time, scored.xyxy[own], scored["class_id"][own])
        return [frame.with_boxes(scored.take(rows)) for frame, rows in zip(batch.frames, batch.rows, strict=True)]

    def _settled(self, frames: list[Frame]) -> list[Frame]:
        boxes = tracks.joined(frames)
        rules = tracks.reasons_against(boxes, self._thresholds, Reason.WEAKLY_FOUND_BY_DENSE) | {
            Reason.SURE_TRACK: boxes["score"] < self._thresholds.accept,
        }
        decided = boxes.only(*PROVENANCE, "class_id", "track").with_columns(
            score=(boxes["score"] / FULL_SCORE).clip(0, 1).astype(np.float32),
            reason=np.select(list(rules.values()), list(rules), Reason.FOUND_BY_DENSE).astype(np.int16),
            part_probability=boxes["part_probability"].astype(np.float32),
            class_probability=np.ones(len(boxes), np.float32),
        )
        counts = (len(frame.boxes) for frame in frames)
        return [frame.with_boxes(own) for frame, own in zip(frames, decided.split(counts), strict=True)]


def _repeats(batch: CandidateBatch, scores: Array) -> Array:
    """Boxes carried from two keyframes can end up on one part. Classes may nest, so only a like one repeats."""
    pairs, class_ids = batch.overlaps, batch.boxes["dense_class"]
    same = (class_ids[pairs.own] == class_ids[pairs.other]) & (pairs.iou > SAME_BOX_IOU)
    rank = np.argsort(np.argsort(-scores, kind="stable"))
    return np.asarray(pairs.greatest((same & (rank[pairs.other] < rank[pairs.own])).astype(int)) > 0)
