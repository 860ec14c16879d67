"""COCO's mean average precision over IoU 0.5 to 0.95, by pycocotools."""

import io
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from typing import Any, Literal

import numpy as np
from pycocotools import mask as rle_codec
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import Overlaps, areas
from labelfactory.core.shapes import Mask, Shape, enclosing_pixels, shapes_of

Kind = Literal["bbox", "segm"]
_Entries = list[dict[str, Any]]

# A match shares half of what was found or more. The rest is room for rounding.
_MAY_MATCH_SHARE = 0.49
# pycocotools tries every pair on an image, so it is given a frame in portions of about so many parts.
_PARTS_A_PORTION = 16


class CocoMetrics:
    """Gathers frames, whose boxes have the column `class_id`, and then scores any share of them."""

    def __init__(self) -> None:
        self._frames: list[tuple[tuple[int, int], _Entries, _Entries]] = []
        self._outlined = {"found": False, "true": False}

    @property
    def has_masks(self) -> bool:
        return all(self._outlined.values())

    def add(self, size: tuple[int, int], found: Boxes, true: Boxes, crowds: Boxes) -> None:
        for side, boxes in (("found", found), ("true", true), ("true", crowds)):
            self._outlined[side] |= any(shape.has_outline for shape in shapes_of(boxes))
        self._frames.append((size, _entries(found, size), _entries(true, size) + _entries(crowds, size, is_crowd=1)))

    def average_precisions(self, kind: Kind, classes: int, frames: Sequence[int] | None = None) -> Array:
        """One for each class, and NaN for a class with no true box. `frames` are places in the order of adding."""
        chosen = self._frames if frames is None else [self._frames[at] for at in frames]
        # Equal scores count in the order of adding, whichever portions their boxes go to.
        order = np.argsort([-float(own["score"]) for _, found, _ in chosen for own in found], kind="stable")
        ranks, sizes, all_found, all_true = iter(np.argsort(order).tolist()), [], [], []
        for size, found, true in chosen:
            found = [own | {"score": -next(ranks)} for own in found]
            if kind == "segm":
                # A true part with no outline is neither missed nor found, as a crowd is.
                true = [own if own["segmentation"] else _filled(own, size) | {"iscrowd": 1} for own in true]
                found = [own if own["segmentation"] else _filled(own, size) for own in found]
            for own_found, own_true in _portions(found, true, kind):
                sizes.append(size)
                all_found.append(own_found)
                all_true.append(own_true)
        with redirect_stdout(io.StringIO()):
            judge = COCOeval(_dataset(sizes, all_true), _dataset(sizes, all_found), kind)
            judge.params.catIds, judge.params.areaRng = list(range(classes)), [[0, 2]]
            # COCO's usual limit of 100 boxes would count the rest of a crowded frame as missed.
            judge.params.maxDets = [max(1, len(order))]
            judge.evaluate()
            judge.accumulate()
        by_class = judge.eval["precision"].mean(axis=(0, 1, 3, 4))
        return np.where(by_class < 0, np.nan, by_class)


def _entries(boxes: Boxes, size: tuple[int, int], is_crowd: int = 0) -> _Entries:
    columns = (boxes.xyxy.tolist(), boxes["class_id"].tolist(), boxes.get("score").tolist(), shapes_of(boxes))
    return [
        {"category_id": class_id, "iscrowd": is_crowd, "bbox": [left, top, right - left, bottom - top]}
        | {"area": 1, "score": score, "segmentation": _segmentation(shape, size)}
        for (left, top, right, bottom), class_id, score, shape in zip(*columns, strict=True)
    ]


def _portions(found: _Entries, true: _Entries, kind: Kind) -> Iterable[tuple[_Entries, _Entries]]:
    """Divide a frame so that no match is cut. A crowd takes any number of boxes, so it goes wherever they do."""
    if min(len(found), len(true)) <= _PARTS_A_PORTION:
        return [(found, true)]
    from scipy.sparse import coo_matrix, csgraph  # It is slow to import, and `status` needs none.

    bounds = _bounds(found, kind)
    pairs, box_areas = Overlaps(bounds, _bounds(true, kind)), areas(bounds)
    found_areas = box_areas if kind == "bbox" else np.array([rle_codec.area(own["segmentation"]) for own in found])
    may_match = pairs.inside * box_areas[pairs.own] >= _MAY_MATCH_SHARE * found_areas[pairs.own]
    on_crowd = np.array([own["iscrowd"] for own in true], bool)[pairs.other]
    linked, count = may_match & ~on_crowd, len(found) + len(true)
    links = coo_matrix((np.ones(linked.sum()), (pairs.own[linked], len(found) + pairs.other[linked])), (count, count))
    portion_of = csgraph.connected_components(links, directed=False)[1] // _PARTS_A_PORTION
    portions: dict[int, tuple[_Entries, _Entries]] = defaultdict(lambda: ([], []))
    for portion, entry in zip(portion_of[: len(found)].tolist(), found, strict=True):
        portions[portion][0].append(entry)
    placed = {*enumerate(portion_of[len(found) :].tolist())}
    placed.update(zip(pairs.other[may_match].tolist(), portion_of[pairs.own[may_match]].tolist(), strict=True))
    for row, portion in sorted(placed):
        portions[portion][1].append(true[row])
    return portions.values()


def _bounds(entries: _Entries, kind: Kind) -> Array:
    xywh = np.array([own["bbox"] if kind == "bbox" else rle_codec.toBbox(own["segmentation"]) for own in entries])
    return np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])


def _dataset(sizes: Sequence[tuple[int, int]], images: Sequence[_Entries]) -> Any:
    entries = ((at, entry) for at, own in enumerate(images) for entry in own)
    coco: Any = COCO()
    coco.dataset = {
        "images": [{"id": at, "width": width, "height": height} for at, (width, height) in enumerate(sizes)],
        "annotations": [entry | {"id": number, "image_id": at} for number, (at, entry) in enumerate(entries, 1)],
        "categories": [],
    }
    coco.createIndex()
    return coco


def _filled(entry: dict[str, Any], size: tuple[int, int]) -> dict[str, Any]:
    left, top, width, height = entry["bbox"]
    mask = Mask.filling(tuple(enclosing_pixels(np.array([left, top, left + width, top + height])).tolist()))
    return entry | {"segmentation": mask.to_rle(size)}


def _segmentation(shape: Shape, size: tuple[int, int]) -> object:
    return shape.pixels(size).to_rle(size) if shape.has_outline else None
