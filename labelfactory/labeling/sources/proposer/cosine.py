"""The `paper` recipe's filter: keep what the prompt finds, if its class token is near a template's."""

from collections.abc import Sequence

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.labeling.deciding.batch import CandidateBatch
from labelfactory.labeling.deciding.reviewed import Lesson
from labelfactory.labeling.deciding.scorer import Scorer
from labelfactory.models.search import SimilarityIndex
from labelfactory.run.decisions import Thresholds
from labelfactory.run.plan import LOOK_ALIKE, Plan

# Its authors state no thresholds. Each score must come this far from the background towards the usual template.
_SHARE = 0.75


class CosineScorer(Scorer):
    full_score, is_adjustable = 1, False

    def __init__(self, plan: Plan, threshold: float | None, lessons: Sequence[Lesson] = ()) -> None:
        examples = plan.examples
        tokens, class_ids = examples.embeddings[examples.usable, 0, 0], examples.class_ids[examples.usable]
        if threshold is None:
            index = SimilarityIndex(tokens)
            zero = float(np.median(index.nearest(plan.background[:, 0], 1)[0]))
            threshold = zero + _SHARE * (float(np.median(index.nearest(tokens, 2)[0][:, -1])) - zero)
        self.prior = Thresholds(accept=threshold, reject=threshold)
        # An accepted box is one more template, and a rejected one a look-alike.
        self._index = SimilarityIndex(np.concatenate([tokens, *(own.embeddings[:, 0] for own in lessons)]))
        self._class_ids = np.concatenate(
            [class_ids, *(np.where(own.is_part, own.class_ids, LOOK_ALIKE) for own in lessons)]
        )
        super().__init__(np.unique(self._class_ids), CandidateBatch([]))

    def score(self, batch: CandidateBatch) -> Array:
        cosine = self._index.nearest(batch.boxes["embedding"][:, 0], 1)[0][:, 0]
        return np.where(batch.boxes["proposal_score"] < _SHARE, np.minimum(cosine, self.prior.reject - 1e-3), cosine)

    def classify(self, batch: CandidateBatch) -> tuple[Array, Array]:
        class_ids = self._class_ids[self._index.nearest(batch.boxes["embedding"][:, 0], 1)[1][:, 0]]
        return self.surely(np.where(class_ids == LOOK_ALIKE, self.classes[-1], class_ids)), class_ids == LOOK_ALIKE

    def link(self, batch: CandidateBatch, scored: Boxes, alive: Array) -> None:
        """The published method has no tracks."""
