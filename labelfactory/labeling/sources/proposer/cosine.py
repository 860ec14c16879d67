"""The `paper` recipe's filter: keep what the prompt finds, if its class token is near a template's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit

from labelfactory.core.arrays import Array
from labelfactory.core.recipe import DecidingSettings
from labelfactory.labeling.deciding.reviewed import NO_PART, ReviewedCandidates
from labelfactory.models.search import SimilarityIndex
from labelfactory.run.decisions import Thresholds
from labelfactory.run.frames import PROVENANCE, Frame
from labelfactory.run.outcomes import Reason
from labelfactory.run.plan import LOOK_ALIKE, Plan

# Its authors state no thresholds. Each score must come this far from the background towards the usual template.
_SHARE = 0.75
# Log odds of being a part for each unit of cosine over the threshold. Only the review queue's order depends on it.
_SLOPE = 15


class CosineDecider:
    def __init__(self, plan: Plan, settings: DecidingSettings, all_reviewed: Sequence[ReviewedCandidates] = ()) -> None:
        examples = plan.examples
        tokens, self._class_ids = examples.embeddings[examples.usable, 0, 0], examples.class_ids[examples.usable]
        self._index = SimilarityIndex(tokens)
        zero = float(np.median(self._nearest(plan.background)[0]))
        one = float(np.median(self._index.nearest(tokens, 2)[0][:, -1]))
        threshold = zero + _SHARE * (one - zero) if settings.min_cosine is None else settings.min_cosine
        self.thresholds = Thresholds(accept=threshold, reject=threshold)
        self._any_class = int(self._class_ids.max())
        # An accepted box is one more template, and a rejected one a look-alike.
        taught = [reviewed.frame.boxes["embedding"][reviewed.rows, 0] for reviewed in all_reviewed]
        answers = [np.where(reviewed.class_ids == NO_PART, LOOK_ALIKE, reviewed.class_ids) for reviewed in all_reviewed]
        self._index = SimilarityIndex(np.concatenate([tokens, *taught]))
        self._class_ids = np.concatenate([self._class_ids, *answers])

    def decide(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        for frame in frames:
            if frame.problem:
                yield frame
                continue
            cosine, class_id = self._nearest(frame.boxes["embedding"])
            unlike = (cosine < self.thresholds.accept) | (frame.boxes["proposal_score"] < _SHARE)
            reason = np.select(
                [unlike, class_id == LOOK_ALIKE], [Reason.UNLIKE_TEMPLATES, Reason.LOOK_ALIKE], Reason.LIKE_TEMPLATES
            )
            class_id = np.where(class_id == LOOK_ALIKE, self._any_class, class_id)
            boxes = frame.boxes.only(*PROVENANCE).with_columns(
                score=cosine.clip(0, 1),
                class_id=class_id,
                reason=reason,
                track=np.full(len(cosine), -1),
                part_probability=expit(_SLOPE * (cosine - self.thresholds.accept)),
                class_probability=np.ones(len(cosine), np.float32),
            )
            yield replace(frame, boxes=boxes)

    def _nearest(self, embeddings: Array) -> tuple[Array, Array]:
        cosines, positions = self._index.nearest(embeddings[:, 0], 1)
        return cosines[:, 0], self._class_ids[positions[:, 0]]
