"""Giving a frame's accepted boxes their shapes, from people's outlines and stored masks. It needs no model."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import Overlaps, iou_of_pair
from labelfactory.core.recipe import Region
from labelfactory.core.shapes import NO_SHAPE, Mask, Shape, enclosing_pixels, with_shapes
from labelfactory.run.frames import Frame
from labelfactory.run.job import Source
from labelfactory.run.masks import MaskStore
from labelfactory.run.outcomes import State, in_state, reviewed
from labelfactory.run.verdicts.resolve import ResolvedVerdicts

# Called for each pass over some frames.
Frames = Callable[[], Iterable[tuple[Source, Frame]]]

INDEX_NAME = "index.json"
# A box with this share of its area in another lies inside it.
INSIDE_SHARE = 0.85
# A mask disagrees with its box under this share of the agreement that its class's examples have.
_DISAGREEING_SHARE = 0.6
# A margin of 3% of the box on each side gives this agreement.
_TIGHT_AGREEMENT, MIN_EXAMPLES = 0.89, 5


class Framing(BaseModel):
    """How the user's own boxes of a class fit their parts."""

    examples: int = 0
    # The usual IoU of an example's box with the box round its mask.
    agreement: float = 1
    # The usual room that an example leaves on each side of its mask, as a share of the mask's width or height.
    margin: float = 0

    @property
    def is_tight(self) -> bool:
        return self.examples >= MIN_EXAMPLES and self.agreement >= _TIGHT_AGREEMENT

    def box_round(self, mask: Mask, size: tuple[int, int]) -> Array:
        bounds = np.array(mask.bounds)
        room = self.margin * (bounds[2:] - bounds[:2])
        return np.asarray((bounds + np.concatenate([-room, room])).clip(0, size * 2))


class DisagreeingBox(BaseModel):
    digest: str
    index: int
    corners: Region


class ShapeCounts(BaseModel):
    masks: int = 0
    # Those of them that came with labels.
    given: int = 0
    tightened: int = 0
    disagreeing: int = 0


class ShapesIndex(BaseModel):
    """What the last export with shapes found. The masks themselves are in the folder `key` beside it."""

    format: Literal[1] = 1
    model: str
    key: str
    framings: dict[int, Framing] = {}
    # Pairs of class ids, where a part of the first lies on or in a part of the second.
    nested: list[tuple[int, int]] = []
    counts: ShapeCounts = ShapeCounts()
    # A few of them, for the report.
    disagreeing: list[DisagreeingBox] = []

    def statements(self, class_names: Sequence[str]) -> list[str]:
        counts = self.counts
        loose = [class_names[key] for key, own in self.framings.items() if not own.is_tight and key < len(class_names)]
        return [
            f"Masks: {counts.masks:,}" + f", of which {counts.given:,} came with labels" * bool(counts.given) + ".",
            f"Boxes that were tightened to their masks: {counts.tightened:,}.",
            *[f"Boxes of {', '.join(loose)} stay as they are, since your examples do not show tight framing."]
            * bool(loose),
            f"Masks that disagree badly with their box: {counts.disagreeing:,}."
            + " Each is marked mask_disagrees, and the run's report shows some." * bool(counts.disagreeing),
        ]


def agreement(mask: Mask, box: Array | Region) -> float:
    return iou_of_pair(mask.bounds, np.asarray(box).tolist())


class Shapes:
    def __init__(self, folder: Path, index: ShapesIndex, verdicts: ResolvedVerdicts) -> None:
        self.index, self.store, self._verdicts = index, MaskStore(folder / index.key), verdicts

    def missing(self, source: Source, frame: Frame) -> Array:
        """The corners of the accepted boxes that the model has yet to see."""
        boxes = in_state(frame.boxes, State.ACCEPTED)
        known = zip(
            self._given(source, frame, boxes), self.store.get((source.digest, frame.index), boxes.xyxy), strict=True
        )
        return boxes.take(np.array([not given.has_outline and mask is None for given, mask in known], bool)).xyxy

    def of(self, source: Source, frame: Frame) -> Boxes:
        """The accepted boxes, tightened, with the columns `shape`, `given` and `tightened`.

        A box that the model has yet to see has no shape.
        """
        boxes = in_state(frame.boxes, State.ACCEPTED)
        shapes, stored = self._given(source, frame, boxes), self.store.get((source.digest, frame.index), boxes.xyxy)
        given = np.array([shape.has_outline for shape in shapes], bool)
        framings = [self.index.framings.get(class_id, Framing()) for class_id in boxes["class_id"].tolist()]
        tightens = np.array([framing.is_tight for framing in framings], bool) & ~reviewed(boxes)
        for row, (box, mask) in enumerate(zip(boxes.xyxy, stored, strict=True)):
            if mask is not None and not given[row]:
                disagrees = agreement(mask, box) < _DISAGREEING_SHARE * framings[row].agreement or not mask.area
                if disagrees or not tightens[row]:
                    bounds = tuple(enclosing_pixels(box, frame.size).tolist())
                    inside = mask.within(bounds)
                    mask, disagrees = (inside, disagrees) if inside.area else (Mask.filling(bounds), True)
                shapes[row] = replace(shapes[row], mask=mask, disagrees=disagrees)
        shapes = self._apart(shapes, boxes, given, frame.size)
        tightens &= np.array([shape.mask is not None and not shape.disagrees for shape in shapes], bool)
        xyxy = [
            framing.box_round(shape.mask, frame.size) if moves and shape.mask else box
            for shape, framing, moves, box in zip(shapes, framings, tightens, boxes.xyxy, strict=True)
        ]
        shapes = [shape.with_oriented() if shape.has_outline else shape for shape in shapes]
        return with_shapes(boxes.with_xyxy(np.array(xyxy)), shapes).with_columns(given=given, tightened=tightens)

    def _given(self, source: Source, frame: Frame, boxes: Boxes) -> list[Shape]:
        placed = {
            tuple(np.array(resolved.corners, np.float32).tolist()): resolved.placed_by
            for resolved in self._verdicts.by_frame.get((source.digest, frame.index), [])
            if resolved.class_id is not None
        }
        verdicts = (placed.get(tuple(corners)) for corners in boxes.xyxy.tolist())
        return [Shape.from_coco(own.segmentation, own.oriented_box) if own else NO_SHAPE for own in verdicts]

    def _apart(self, shapes: list[Shape], boxes: Boxes, given: Array, size: tuple[int, int]) -> list[Shape]:
        """A pixel goes to a person's outline, or else to the smaller mask, since the larger has usually spilt."""
        masks = {row: shape.pixels(size) for row, shape in enumerate(shapes) if shape.has_outline}
        order = sorted(masks, key=lambda row: (not given[row], masks[row].area))
        meet, pairs = Overlaps(np.array([masks[row].bounds for row in order]).reshape(-1, 4)), Overlaps(boxes.xyxy)
        starts, within = np.searchsorted(meet.own, np.arange(len(order) + 1)), pairs.inside > INSIDE_SHARE
        inside = set(zip(pairs.own[within].tolist(), pairs.other[within].tolist(), strict=True))
        class_ids, result = boxes["class_id"].tolist(), list(shapes)

        def nests(inner: int, outer: int) -> bool:
            return (inner, outer) in inside and (class_ids[inner], class_ids[outer]) in self.index.nested

        for position, row in enumerate(order):
            if given[row]:
                continue
            own = masks[row]
            for other in (order[at] for at in meet.other[starts[position] : starts[position + 1]] if at < position):
                own = own if nests(row, other) or nests(other, row) else own.without(masks[other])
            lost_most = 2 * own.area < masks[row].area
            masks[row] = own if own.area else masks[row]
            result[row] = replace(shapes[row], mask=masks[row], disagrees=shapes[row].disagrees or lost_most)
        return result
