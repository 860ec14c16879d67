"""Looking: a shard's frames become stored candidates. It reads pixels and the plan, and never a decision."""

from collections.abc import Generator, Iterator, Sequence
from itertools import islice

import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import best_of_overlaps, pixel_bounds, share_inside
from labelfactory.labeling.cues import proposer_cue
from labelfactory.labeling.decoding import Decoded, decoded_frames
from labelfactory.labeling.tiling import View, views_of
from labelfactory.labeling.toolkit import Toolkit
from labelfactory.media.cameras import region_in_pixels
from labelfactory.media.prefetch import prefetched
from labelfactory.run.evidence import Shard
from labelfactory.run.footage import Footage
from labelfactory.run.frames import Frame
from labelfactory.run.job import Source
from labelfactory.run.plan import Plan

_SAME_OBJECT_IOU = 0.5
_MIN_SIDE = 3
# A box this far inside another whose cue is this much better is a piece of it, and not worth embedding.
_PIECE_SHARE = 0.85
_PIECE_SHORTFALL = 0.25
_FRAMES_A_BATCH_ON_GPU = 8
_VIEWS_AT_ONCE = 32


class Looker:
    def __init__(self, plan: Plan, toolkit: Toolkit, footage: Footage) -> None:
        self._plan, self._toolkit, self._footage = plan, toolkit, footage
        self._prompts = plan.kept_prompts

    def look(self, shard: Shard) -> Iterator[Frame]:
        for batch in prefetched(self._decode(shard)):
            readable = [(item.source, item.picture) for item in batch if item.picture is not None]
            found = iter(self._candidates(readable) if readable else [])
            for item in batch:
                yield item.as_frame(Boxes([])) if item.picture is None else item.as_frame(*next(found))

    def _decode(self, shard: Shard) -> Generator[list[Decoded], None, None]:
        # A CPU gains nothing from batches, and without them a frame's result does not depend on its neighbours.
        size = 1 if self._toolkit.device.is_cpu else _FRAMES_A_BATCH_ON_GPU
        decoded = decoded_frames(shard, self._footage)
        while batch := list(islice(decoded, size)):
            yield batch

    def _candidates(self, frames: Sequence[tuple[Source, Image.Image]]) -> list[tuple[Boxes, int]]:
        """Return each frame's embedded candidates, and how many proposals were passed over."""
        views = [(number, view) for number, frame in enumerate(frames) for view in self._views(*frame)]
        strong: list[list[Boxes]] = [[] for _ in frames]
        proposed = [0] * len(frames)
        for start in range(0, len(views), _VIEWS_AT_ONCE):
            batch = views[start : start + _VIEWS_AT_ONCE]
            images = [view.cut_from(frames[number][1]) for number, view in batch]
            for (number, view), boxes in zip(batch, self._toolkit.proposer.propose(images, self._prompts), strict=True):
                proposed[number] += len(boxes)
                scored = view.to_frame(boxes.with_columns(cue=proposer_cue(boxes, self._plan.cues)))
                scored = scored.take(scored["cue"] >= self._plan.floor)
                strong[number].append(
                    Boxes(scored.xyxy + self._plan.framing * np.tile(scored.sizes, 2), **scored.columns)
                )
        chosen = [
            _distinct(Boxes.join(parts).within(region_in_pixels(source.roi, picture.size)))
            for parts, (source, picture) in zip(strong, frames, strict=True)
        ]
        crops = [
            picture.crop(pixel_bounds(box))
            for boxes, (_, picture) in zip(chosen, frames, strict=True)
            for box in boxes.xyxy
        ]
        embeddings = self._toolkit.embedder.embed(crops, self._plan.crop_side)
        stored = _as_stored(Boxes.join(chosen), embeddings).split(map(len, chosen))
        return [(boxes, count - len(boxes)) for boxes, count in zip(stored, proposed, strict=True)]

    def _views(self, source: Source, picture: Image.Image) -> list[View]:
        region = region_in_pixels(source.roi, picture.size)
        tile = self._toolkit.recipe.proposer.tiling == "auto"
        return views_of(region, self._toolkit.proposer.input_sides, self._plan.part_sides, tile)


def _as_stored(boxes: Boxes, embeddings: Array) -> Boxes:
    return Boxes(
        boxes.xyxy,
        cue=boxes["cue"],
        feature=boxes["feature"].astype(np.float16),
        embedding=embeddings.astype(np.float16),
    )


def _distinct(boxes: Boxes) -> Boxes:
    boxes = boxes.take((boxes.sizes >= _MIN_SIDE).all(axis=1))
    boxes = boxes.take(best_of_overlaps(boxes.xyxy, boxes["cue"], _SAME_OBJECT_IOU))
    much_better = boxes["cue"] - boxes["cue"][:, None] >= _PIECE_SHORTFALL
    return boxes.take(~((share_inside(boxes.xyxy, boxes.xyxy) >= _PIECE_SHARE) & much_better).any(axis=1))
