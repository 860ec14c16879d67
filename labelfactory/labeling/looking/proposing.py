"""Candidates from the open-vocabulary proposer."""

from collections.abc import Sequence

import numpy as np

from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import best_of_overlaps, share_inside
from labelfactory.labeling.cues import proposer_cue
from labelfactory.labeling.looking.sights import Memory, Proposed, Seen, Sight
from labelfactory.labeling.tiling import View, views_of
from labelfactory.labeling.toolkit import Toolkit
from labelfactory.media.cameras import region_in_pixels
from labelfactory.run.frames import Shortcut
from labelfactory.run.plan import Plan

_SAME_OBJECT_IOU = 0.5
_MIN_SIDE = 3
# A box this far inside another whose cue is this much better is a piece of it, and not worth embedding.
_PIECE_SHARE = 0.85
_PIECE_SHORTFALL = 0.25
_VIEWS_AT_ONCE = 32


class ProposerFinder:
    def __init__(self, plan: Plan, toolkit: Toolkit) -> None:
        self._plan, self._toolkit, self._prompts = plan, toolkit, plan.kept_prompts

    def find(self, sights: Sequence[Sight]) -> list[Seen]:
        """A view that has not changed since it was last proposed keeps its boxes."""
        views = [self._views(sight) for sight in sights]
        wanted = [(n, view) for n, sight in enumerate(sights) for view in views[n] if not _is_remembered(view, sight)]
        fresh: list[dict[View, Proposed]] = [{} for _ in sights]
        for start in range(0, len(wanted), _VIEWS_AT_ONCE):
            batch = wanted[start : start + _VIEWS_AT_ONCE]
            images = self._toolkit.device.prepare(lambda pair: pair[1].cut_from(sights[pair[0]].picture), batch)
            for (number, view), boxes in zip(batch, self._toolkit.proposer.propose(images, self._prompts), strict=True):
                fresh[number][view] = Proposed(self._strong(view, boxes), len(boxes), sights[number].glance)
        return [_joined(*parts) for parts in zip(sights, views, fresh, strict=True)]

    def _views(self, sight: Sight) -> list[View]:
        region = region_in_pixels(sight.source.roi, sight.picture.size)
        tile = self._toolkit.recipe.proposer.tiling == "auto"
        return views_of(region, self._toolkit.proposer.input_sides, self._plan.part_sides, tile)

    def _strong(self, view: View, boxes: Boxes) -> Boxes:
        scored = boxes.with_columns(cue=proposer_cue(boxes, self._plan.cues)).only("cue", "feature")
        scored = view.to_frame(scored.take(scored["cue"] >= self._plan.floor))
        framed = scored.xyxy + self._plan.framing * np.tile(scored.sizes, 2)
        return Boxes(framed, cue=scored["cue"], feature=scored["feature"].astype(np.float16))


def _is_remembered(view: View, sight: Sight) -> bool:
    earlier = sight.memory.views.get(view)
    return bool(
        earlier and earlier.glance and sight.glance and not sight.glance.differs_from(earlier.glance, view.bounds)
    )


def _joined(sight: Sight, views: Sequence[View], fresh: dict[View, Proposed]) -> Seen:
    proposed = {view: fresh.get(view) or sight.memory.views[view] for view in views}
    parts = [
        own.strong.with_columns(carried=np.full(len(own.strong), view not in fresh)) for view, own in proposed.items()
    ]
    boxes = _distinct(Boxes.join(parts).within(region_in_pixels(sight.source.roi, sight.picture.size)))
    shortcut = Shortcut.NONE if len(fresh) == len(views) else Shortcut.REUSED if fresh else Shortcut.CARRIED
    return Seen(boxes, sum(own.proposals for own in proposed.values()) - len(boxes), shortcut, Memory(proposed))


def _distinct(boxes: Boxes) -> Boxes:
    boxes = boxes.take((boxes.sizes >= _MIN_SIDE).all(axis=1))
    boxes = boxes.take(best_of_overlaps(boxes.xyxy, boxes["cue"], _SAME_OBJECT_IOU))
    much_better = boxes["cue"] - boxes["cue"][:, None] >= _PIECE_SHORTFALL
    return boxes.take(~((share_inside(boxes.xyxy, boxes.xyxy) >= _PIECE_SHARE) & much_better).any(axis=1))
