"""Candidates from the open-vocabulary proposer."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import NESTED_SHARE, Overlaps, nms
from labelfactory.labeling.extraction.candidates import Candidates, FrameInput, KeyframeCache, Proposed
from labelfactory.labeling.sources.proposer.proposal_scores import score_proposals
from labelfactory.media.cameras import region_in_pixels
from labelfactory.models.tiling import View, views_of
from labelfactory.run.frames import Shortcut
from labelfactory.run.plan import Plan
from labelfactory.run.verdicts.resolve import SAME_BOX_IOU

if TYPE_CHECKING:
    from labelfactory.models.model_set import ModelSet

_MIN_SIDE = 3
# A box inside another whose proposal score is this much better is a piece of it, and not worth embedding.
_PIECE_SHORTFALL = 0.25
_VIEWS_AT_ONCE = 32


class ProposalFinder:
    def __init__(self, plan: Plan, models: "ModelSet") -> None:
        self._plan, self._models, self._prompts = plan, models, plan.kept_prompts

    def find(self, inputs: Sequence[FrameInput]) -> list[Candidates]:
        """A view that has not changed since it was last proposed keeps its boxes."""
        views = [self._views(frame_input) for frame_input in inputs]
        wanted = [
            (n, view) for n, frame_input in enumerate(inputs) for view in views[n] if not _is_cached(view, frame_input)
        ]
        # Every frame's tiles come before the overviews, so that batches of one size are full.
        wanted.sort(key=lambda pair: (pair[1].min_side > 0, pair[1].size))
        fresh: list[dict[View, Proposed]] = [{} for _ in inputs]
        for start in range(0, len(wanted), _VIEWS_AT_ONCE):
            batch = wanted[start : start + _VIEWS_AT_ONCE]
            images = self._models.device.prepare(lambda pair: pair[1].cut_from(inputs[pair[0]].picture), batch)
            for (number, view), boxes in zip(batch, self._models.proposer.propose(images, self._prompts), strict=True):
                fresh[number][view] = Proposed(self._strong(view, boxes), len(boxes), inputs[number].preview)
        return [_joined(*parts) for parts in zip(inputs, views, fresh, strict=True)]

    def _views(self, frame_input: FrameInput) -> list[View]:
        region = region_in_pixels(frame_input.source.roi, frame_input.picture.size)
        tile = self._models.recipe.proposer.tiling == "auto"
        return views_of(region, self._models.proposer.input_sides, self._plan.part_sides, tile)

    def _strong(self, view: View, boxes: Boxes) -> Boxes:
        scored = boxes.with_columns(proposal_score=score_proposals(boxes, self._plan.calibration)).only(
            "proposal_score", "feature", "gain"
        )
        scored = view.to_frame(scored.take(scored["proposal_score"] >= self._plan.floor))
        framed = scored.with_xyxy(scored.xyxy + self._plan.framing * np.tile(scored.sizes, 2))
        return framed.with_columns(feature=scored["feature"].astype(np.float16))


def _is_cached(view: View, frame_input: FrameInput) -> bool:
    earlier = frame_input.cache.views.get(view)
    return bool(
        earlier
        and earlier.preview
        and frame_input.preview
        and not frame_input.preview.differs_from(earlier.preview, view.bounds)
    )


def _joined(frame_input: FrameInput, views: Sequence[View], fresh: dict[View, Proposed]) -> Candidates:
    proposed = {view: fresh.get(view) or frame_input.cache.views[view] for view in views}
    parts = [
        own.strong.with_columns(carried=np.full(len(own.strong), view not in fresh)) for view, own in proposed.items()
    ]
    boxes = _distinct(Boxes.join(parts).within(region_in_pixels(frame_input.source.roi, frame_input.picture.size)))
    shortcut = Shortcut.NONE if len(fresh) == len(views) else Shortcut.REUSED if fresh else Shortcut.CARRIED
    return Candidates(
        boxes, sum(own.proposals for own in proposed.values()) - len(boxes), shortcut, KeyframeCache(proposed)
    )


def _distinct(boxes: Boxes) -> Boxes:
    boxes = boxes.take((boxes.sizes >= _MIN_SIDE).all(axis=1))
    boxes = boxes.take(nms(boxes.xyxy, boxes["proposal_score"], SAME_BOX_IOU))
    pairs, scores = Overlaps(boxes.xyxy), boxes["proposal_score"]
    much_better = scores[pairs.other] - scores[pairs.own] >= _PIECE_SHORTFALL
    return boxes.take(~pairs.any((pairs.inside >= NESTED_SHARE) & much_better))
