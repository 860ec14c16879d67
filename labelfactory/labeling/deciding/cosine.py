"""The paper's plain filter: keep what the prompt finds, if its class token is near a template's."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.recipe import DecidingSettings
from labelfactory.models.search import LikenessIndex
from labelfactory.run.decisions import Cuts
from labelfactory.run.frames import Frame
from labelfactory.run.outcomes import Reason
from labelfactory.run.plan import LOOK_ALIKE, Plan

# The paper states no thresholds. Each sign must come this far from the background towards the usual template.
_SHARE = 0.75


class CosineDecider:
    def __init__(self, plan: Plan, settings: DecidingSettings) -> None:
        examples = plan.examples
        tokens, self._class_ids = examples.embeddings[examples.usable, 0, 0], examples.class_ids[examples.usable]
        self._index = LikenessIndex(tokens)
        zero = float(np.median(self._nearest(plan.background)[0]))
        one = float(np.median(self._index.nearest(tokens, 2)[0][:, -1]))
        cut = zero + _SHARE * (one - zero) if settings.min_cosine is None else settings.min_cosine
        self.cuts = Cuts(accept=cut, reject=cut)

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
            class_id = np.where(class_id == LOOK_ALIKE, self._class_ids.max(), class_id)
            boxes = Boxes(
                frame.boxes.xyxy,
                score=cosine.clip(0, 1),
                class_id=class_id,
                reason=reason,
                track=np.full(len(cosine), -1),
            )
            yield replace(frame, boxes=boxes)

    def _nearest(self, embeddings: Array) -> tuple[Array, Array]:
        cosines, positions = self._index.nearest(embeddings[:, 0], 1)
        return cosines[:, 0], self._class_ids[positions[:, 0]]
