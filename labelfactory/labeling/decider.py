"""The decider: stored candidates become accepted, doubtful and rejected boxes, with no model.

Each source's candidates go through the same steps. They are scored, corrected by what reviewers said of like boxes,
suppressed, linked into tracks, and settled by two thresholds, which the source brings with its scorer. Where several
sources have weight, their margins over those thresholds are then averaged. Last, the classes that failed are dropped.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import suppress
from labelfactory.labeling.deciding import tracks
from labelfactory.labeling.deciding.averaging import average
from labelfactory.labeling.deciding.batch import CandidateBatch, batches_of
from labelfactory.labeling.deciding.residual_gp import ResidualGP
from labelfactory.labeling.deciding.scorer import FULL_SCORE, Scorer
from labelfactory.quality.grades import failed_classes
from labelfactory.run.decisions import Thresholds
from labelfactory.run.frames import PROVENANCE, Frame
from labelfactory.run.job import Job
from labelfactory.run.outcomes import Reason, State, states, with_failed
from labelfactory.run.plan import LOOK_ALIKE

# How far the greatest strictness raises the acceptance threshold.
_STRICTNESS_REACH = 0.15
# What is left of a box's probability when a better box overlaps it, or it is more like a look-alike.
_RULED_OUT = 0.15


class Decider:
    def __init__(self, job: Job, scorers: Sequence[Scorer]) -> None:
        """`scorers` are those of the job's sources of candidates, in order. The run's thresholds are the first's."""
        settings = job.recipe.deciding
        self._sources = [SourceDecider(scorer, settings.strictness, settings.tracks) for scorer in scorers]
        self.thresholds, self._failed = self._sources[0].thresholds, sorted(failed_classes(job))
        self._unsure = job.unsure_classes
        self._accepts = np.array([source.thresholds.accept for source in self._sources])
        self._weights = np.array(
            [[job.weight_of(name, class_id) for name in job.candidate_sources] for class_id in range(len(job.classes))]
        )

    def decide(self, *evidence: Iterator[Frame]) -> Iterator[Frame]:
        """Decide one video or photo, given its frames in time order from each source of candidates."""
        decided = (source.decide(frames) for source, frames in zip(self._sources, evidence, strict=True))
        for frames in zip(*decided, strict=True):
            frame = next((own for own in frames if own.problem), frames[0])
            if len(frames) > 1 and not frame.problem:
                boxes = average([own.boxes for own in frames], self._accepts, self._weights)
                frame = replace(frame, boxes=boxes, passed_over=sum(own.passed_over for own in frames))
            if self._unsure and not frame.problem:
                frame = frame.with_boxes(_in_doubt(frame.boxes, self._unsure))
            yield frame.with_boxes(with_failed(frame.boxes, self._failed)) if self._failed else frame


def _in_doubt(boxes: Boxes, class_ids: Sequence[int]) -> Boxes:
    is_unsure = (states(boxes) == State.ACCEPTED) & np.isin(boxes["class_id"], class_ids)
    return boxes.with_columns(reason=np.where(is_unsure, Reason.CLASS_UNCLEAR, boxes["reason"]).astype(np.int16))


class SourceDecider:
    """The steps for one source. Its `Scorer` has all that is particular to it."""

    def __init__(self, scorer: Scorer, strictness: float, uses_tracks: bool) -> None:
        self._scorer, self._links = scorer, uses_tracks or not scorer.is_adjustable
        # Strictness moves boxes between accepted and doubtful, and never makes background of a likely part.
        accept = scorer.prior.accept + _STRICTNESS_REACH * strictness * scorer.is_adjustable
        self._cuts = Thresholds(accept=accept, reject=min(accept, scorer.prior.reject))
        self.thresholds = Thresholds(accept=accept / scorer.full_score, reject=self._cuts.reject / scorer.full_score)
        self._residual = ResidualGP(scorer.sample, scorer.prior)
        self._answers: dict[tuple[str, int], dict[int, bool]] = defaultdict(dict)
        if scorer.lessons:
            self._learn_from_verdicts()
        if len((sample := scorer.sample).boxes):
            scorer.adapt(self._corrected(sample)[0], np.isnan(self._answered(sample)))

    def decide(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        self._scorer.start_video()
        scored = (frame for batch in batches_of(frames) for frame in self._scored(batch))
        yield from tracks.in_stretches(scored, self._settled)

    def _learn_from_verdicts(self) -> None:
        described, lessons = [], self._scorer.lessons
        for lesson in lessons:
            batch = CandidateBatch([lesson.frame])
            described.append(self._residual.describe(batch, self._scorer.score(batch)).take(lesson.rows))
            if lesson.is_binding:
                answers = zip(lesson.rows.tolist(), lesson.is_part.tolist(), strict=True)
                self._answers[lesson.frame.origin, lesson.frame.index].update(answers)
        self._residual.fit(
            Boxes.join(described), np.concatenate([own.is_part for own in lessons]), self._scorer.anchors
        )

    def _answered(self, batch: CandidateBatch) -> Array:
        """1 for each box that a reviewer called a part, 0 for one that they rejected, and otherwise NaN."""
        answered = np.full(len(batch.boxes), np.nan)
        for frame, rows in zip(batch.frames, batch.rows, strict=True):
            if answers := self._answers.get((frame.origin, frame.index)):
                answered[rows][list(answers)] = list(answers.values())
        return answered

    def _corrected(self, batch: CandidateBatch) -> tuple[Array, Array]:
        """Each box's score once verdicts have corrected it, and its probability of being a part."""
        scores, probabilities = self._residual.correct(batch, self._scorer.score(batch))
        if not self._answers:
            return scores, probabilities
        # So that an accepted box outdoes its rivals, and a rejected one no longer hides them.
        answered = self._answered(batch)
        held = np.where(answered == 1, FULL_SCORE * 2, np.minimum(scores, self._cuts.reject - 1e-3))
        return np.where(np.isnan(answered), scores, held), probabilities

    def _scored(self, batch: CandidateBatch) -> list[Frame]:
        """Swap the frames' embeddings for the few numbers that settling needs."""
        scorer, count = self._scorer, len(batch.boxes)
        score = probability = np.zeros(0, np.float32)
        classes, look_alike, outdone = np.zeros((0, len(scorer.classes))), np.zeros(0, bool), np.zeros(0, bool)
        if count:
            (score, probability), (classes, look_alike) = self._corrected(batch), scorer.classify(batch)
            clashes = scorer.clashes(batch.overlaps, score, scorer.classes[classes.argmax(axis=1)])
            outdone = suppress(batch.overlaps, clashes & scorer.is_adjustable, score)
        boxes = batch.boxes.only(*PROVENANCE).with_columns(
            score=score,
            part_probability=np.where(outdone | look_alike, _RULED_OUT, 1) * probability,
            log_probabilities=classes,
            look_alike=look_alike,
            outdone=outdone,
            unusual=batch.boxes.get("unusual"),
            track=np.full(count, -1),
        )
        if self._links:
            scorer.link(batch, boxes, ~outdone & ~look_alike & (score >= self._cuts.reject))
        return [frame.with_boxes(boxes.take(rows)) for frame, rows in zip(batch.frames, batch.rows, strict=True)]

    def _settled(self, frames: list[Frame]) -> list[Frame]:
        """The one rule that gives a box its state. The first reason that holds is the one that counts."""
        scorer, cuts, boxes = self._scorer, self._cuts, Boxes.join([frame.boxes for frame in frames])
        heard = boxes if scorer.is_adjustable else boxes.with_columns(track=np.full(len(boxes), -1))
        is_class = scorer.classes != LOOK_ALIKE
        probabilities, under = tracks.class_probabilities(heard)[:, is_class], boxes["score"] < cuts.accept
        is_lone = under & ~tracks.supported(heard, cuts)
        reasons = {
            scorer.too_weak: boxes["score"] < cuts.reject,
            Reason.OVERLAPS_BETTER: boxes["outdone"],
            Reason.LOOK_ALIKE: boxes["look_alike"],
            Reason.FLICKER: tracks.flickering(frames, heard, cuts),
            Reason.UNUSUAL: is_lone & boxes["unusual"],
            Reason.BETWEEN_CUTS: is_lone,
            Reason.CLASS_UNCLEAR: probabilities.max(axis=1) < scorer.clear_class,
            Reason.SURE_TRACK: under,
        }
        decided = boxes.only(*PROVENANCE, "track").with_columns(
            score=(boxes["score"] / scorer.full_score).clip(0, 1).astype(np.float32),
            class_id=scorer.classes[is_class][probabilities.argmax(axis=1)].astype(np.int32),
            reason=np.select(list(reasons.values()), list(reasons), scorer.found).astype(np.int16),
            part_probability=boxes["part_probability"].astype(np.float32),
            class_probability=probabilities.max(axis=1).astype(np.float32),
        )
        counts = (len(frame.boxes) for frame in frames)
        return [frame.with_boxes(own) for frame, own in zip(frames, decided.split(counts), strict=True)]
