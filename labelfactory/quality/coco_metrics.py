"""COCO's mean average precision over IoU 0.5 to 0.95, by pycocotools."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any, Literal

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.shapes import Mask, Shape, enclosing_pixels, shapes_of

Kind = Literal["bbox", "segm"]


class CocoMetrics:
    """Gathers frames, whose boxes have the column `class_id`, and then scores any share of them."""

    def __init__(self) -> None:
        self._images: list[dict[str, Any]] = []
        self._found: list[dict[str, Any]] = []
        self._true: list[dict[str, Any]] = []
        self._outlined = {"found": False, "true": False}

    @property
    def has_masks(self) -> bool:
        return all(self._outlined.values())

    def add(self, size: tuple[int, int], found: Boxes, true: Boxes, crowds: Boxes) -> None:
        image = {"id": len(self._images), "width": size[0], "height": size[1]}
        self._images.append(image)
        for side, boxes, is_crowd in (("found", found, 0), ("true", true, 0), ("true", crowds, 1)):
            entries, shapes = self._found if side == "found" else self._true, shapes_of(boxes)
            self._outlined[side] |= any(shape.has_outline for shape in shapes)
            rows = zip(
                boxes.xyxy.tolist(), boxes["class_id"].tolist(), boxes.get("score").tolist(), shapes, strict=True
            )
            for (left, top, right, bottom), class_id, score, shape in rows:
                entries.append(
                    {"id": len(entries) + 1, "image_id": image["id"], "category_id": class_id, "iscrowd": is_crowd}
                    | {"bbox": [left, top, right - left, bottom - top], "area": 1, "score": score}
                    | {"segmentation": _segmentation(shape, size)}
                )

    def average_precisions(self, kind: Kind, classes: int, frames: Sequence[int] | None = None) -> Array:
        """One for each class, and NaN for a class with no true box. `frames` are places in the order of adding."""
        found, true = self._found, self._true
        if kind == "segm":
            # A true part with no outline is neither missed nor found, as a crowd is.
            true = [own if own["segmentation"] else self._filled(own) | {"iscrowd": 1} for own in true]
            found = [own if own["segmentation"] else self._filled(own) for own in found]
        with redirect_stdout(io.StringIO()):
            judge = COCOeval(self._dataset(true), self._dataset(found), kind)
            judge.params.imgIds = list(range(len(self._images)) if frames is None else frames)
            judge.params.catIds, judge.params.areaRng = list(range(classes)), [[0, 2]]
            # COCO's usual limit of 100 boxes would count the rest of a crowded frame as missed.
            judge.params.maxDets = [max(1, len(found))]
            judge.evaluate()
            judge.accumulate()
        by_class = judge.eval["precision"].mean(axis=(0, 1, 3, 4))
        return np.where(by_class < 0, np.nan, by_class)

    def _dataset(self, annotations: Sequence[dict[str, Any]]) -> Any:
        coco: Any = COCO()
        coco.dataset = {"images": self._images, "annotations": [dict(own) for own in annotations], "categories": []}
        coco.createIndex()
        return coco

    def _filled(self, entry: dict[str, Any]) -> dict[str, Any]:
        (left, top, width, height), image = entry["bbox"], self._images[entry["image_id"]]
        mask = Mask.filling(tuple(enclosing_pixels(np.array([left, top, left + width, top + height])).tolist()))
        return entry | {"segmentation": mask.to_rle((image["width"], image["height"]))}


def _segmentation(shape: Shape, size: tuple[int, int]) -> object:
    return shape.pixels(size).to_rle(size) if shape.has_outline else None
