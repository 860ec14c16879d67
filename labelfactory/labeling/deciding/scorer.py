"""What the decider asks of a source of candidates. A scorer reads only stored columns, and never imports torch."""

from collections.abc import Sequence

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import Overlaps
from labelfactory.labeling.deciding.batch import CandidateBatch
from labelfactory.labeling.deciding.reviewed import Lesson
from labelfactory.run.decisions import Thresholds
from labelfactory.run.outcomes import Reason
from labelfactory.run.plan import STRONG_PROPOSAL
from labelfactory.run.verdicts.resolve import SAME_BOX_IOU
from labelfactory.tracking.appearance import AppearanceTracker

# Scores are divided by this to lie between 0 and 1, which puts the usual template at 0.8.
FULL_SCORE = 1.25


def proposal_scores(strengths: Array) -> Array:
    """A strength is a network's score over its own threshold. At 1, it becomes a strong proposal."""
    return np.asarray(STRONG_PROPOSAL + (strengths - 1) / 2, np.float32)


class Scorer:
    """As it stands, this suits a source whose candidates come with a `proposal_score` and a `class_id`."""

    # The thresholds before strictness. Boxes are doubtful down to a strength of 0.7.
    prior = Thresholds(accept=STRONG_PROPOSAL, reject=0.65)
    full_score = FULL_SCORE
    found, too_weak = Reason.LIKE_TEMPLATES, Reason.UNLIKE_TEMPLATES
    # The probability that a class needs.
    clear_class = 0.7
    # Whether strictness, suppression and tracks have a say. A published filter and a detector keep their own rule.
    is_adjustable = True

    def __init__(self, classes: Array, sample: CandidateBatch, lessons: Sequence[Lesson] = ()) -> None:
        """`sample` is spread over the run, and `lessons` are the verdicts from which to correct the scores."""
        self.classes, self.sample, self.lessons = classes, sample, lessons
        # Embeddings of sure parts, which resist a correction downwards.
        self.anchors: Array | None = None
        self._tracker = AppearanceTracker()

    def score(self, batch: CandidateBatch) -> Array:
        return batch.boxes["proposal_score"]

    def classify(self, batch: CandidateBatch) -> tuple[Array, Array]:
        """Each box's log probability of each of `classes`, and whether it is a look-alike."""
        return self.surely(batch.boxes["class_id"]), np.zeros(len(batch.boxes), bool)

    def clashes(self, pairs: Overlaps, scores: Array, class_ids: Array) -> Array:
        """Mark the pairs that are on one thing. Boxes that were carried from two keyframes can end up so."""
        return np.asarray((class_ids[pairs.own] == class_ids[pairs.other]) & (pairs.iou > SAME_BOX_IOU))

    def adapt(self, scores: Array, is_unreviewed: Array) -> None:
        """Learn from the sample, given its corrected scores."""

    def start_video(self) -> None:
        self._tracker = AppearanceTracker(self._tracker.next_track)

    def link(self, batch: CandidateBatch, scored: Boxes, alive: Array) -> None:
        """Fill in the column `track` for the boxes that are `alive`."""
        appearance = self.appearance(batch, scored) if len(scored) else alive
        for frame, rows in zip(batch.frames, batch.rows, strict=True):
            if frame.time is not None and len(frame.boxes):
                own = rows.start + np.flatnonzero(alive[rows])
                scored["track"][own] = self._tracker.link(frame.time, scored.xyxy[own], appearance[own])

    def appearance(self, batch: CandidateBatch, scored: Boxes) -> Array:
        """What the boxes of a track must share: a unit vector, or a class."""
        return np.asarray(scored["log_probabilities"].argmax(axis=1))

    def surely(self, class_ids: Array) -> Array:
        """The log probabilities of classes that are beyond doubt."""
        return np.where(self.classes == class_ids[:, None], 0, -12).astype(np.float32)
