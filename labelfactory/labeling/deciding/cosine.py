"""The paper's plain filter: keep what the prompt finds, if its class token is near a template's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit

from labelfactory.core.arrays import Array
from labelfactory.core.recipe import DecidingSettings
from labelfactory.labeling.lessons import NO_PART, Lesson
from labelfactory.models.search import LikenessIndex
from labelfactory.run.decisions import Cuts
from labelfactory.run.frames import PROVENANCE, Frame
from labelfactory.run.outcomes import Reason
from labelfactory.run.plan import LOOK_ALIKE, Plan

# The paper states no thresholds. Each sign must come this far from the background towards the usual template.
_SHARE = 0.75
# Log odds of being a part for each unit of cosine over the cut. Only the review queue's order depends on it.
_SLOPE = 15


class CosineDecider:
    def __init__(self, plan: Plan, settings: DecidingSettings, lessons: Sequence[Lesson] = ()) -> None:
        examples = plan.examples
        tokens, self._class_ids = examples.embeddings[examples.usable, 0, 0], examples.class_ids[examples.usable]
        self._index = LikenessIndex(tokens)
        zero = float(np.median(self._nearest(plan.background)[0]))
        one = float(np.median(self._index.nearest(tokens, 2)[0][:, -1]))
        cut = zero + _SHARE * (one - zero) if settings.min_cosine is None else settings.min_cosine
        self.cuts = Cuts(accept=cut, reject=cut)
        self._any_class = int(self._class_ids.max())
        # An accepted box is one more template, and a rejected one a look-alike.
        taught = [lesson.frame.boxes["embedding"][lesson.rows, 0] for lesson in lessons]
        answers = [np.where(lesson.class_ids == NO_PART, LOOK_ALIKE, lesson.class_ids) for lesson in lessons]
        self._index = LikenessIndex(np.concatenate([tokens, *taught]))
        self._class_ids = np.concatenate([self._class_ids, *answers])

    def decide(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        for frame in frames:
            if frame.problem:
                yield frame
                continue
            cosine, class_id = self._nearest(frame.boxes["embedding"])
            unlike = (cosine < self.cuts.accept) | (frame.boxes["cue"] < _SHARE)
            reason = np.select(
                [unlike, class_id == LOOK_ALIKE], [Reason.UNLIKE_TEMPLATES, Reason.LOOK_ALIKE], Reason.LIKE_TEMPLATES
            )
            class_id = np.where(class_id == LOOK_ALIKE, self._any_class, class_id)
            boxes = frame.boxes.only(*PROVENANCE).with_columns(
                score=cosine.clip(0, 1),
                class_id=class_id,
                reason=reason,
                track=np.full(len(cosine), -1),
                part_chance=expit(_SLOPE * (cosine - self.cuts.accept)),
                class_chance=np.ones(len(cosine), np.float32),
            )
            yield replace(frame, boxes=boxes)

    def _nearest(self, embeddings: Array) -> tuple[Array, Array]:
        cosines, positions = self._index.nearest(embeddings[:, 0], 1)
        return cosines[:, 0], self._class_ids[positions[:, 0]]
