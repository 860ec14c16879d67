"""Frames and boxes as FiftyOne stores them in MongoDB."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymongo.collection
from bson import ObjectId

from labelfactory.core.boxes import Boxes
from labelfactory.core.recipe import Region

# Rejected boxes have a field of their own, which is hidden until it is ticked.
FIELD, REJECTED_FIELD = "boxes", "rejected"
# So have masks, which can then be unticked.
MASKS_FIELD = "masks"

# A complete frame has a label in this field, which the App draws on it. Other frames have none.
COMPLETE = "complete"
# The App holds a box as shares of its frame, which rounds it.
UNMOVED_PX = 0.5

Document = dict[str, Any]
Collection = pymongo.collection.Collection[Document]


def boxes_in(frame: Document) -> list[Document]:
    return [box for name in (FIELD, REJECTED_FIELD) for box in (frame.get(name) or {}).get("detections") or []]


def new_box(label_id: ObjectId | None = None) -> Document:
    return {"_id": label_id or ObjectId(), "_cls": "Detection", "attributes": {}, "tags": []}


def completeness(is_complete: object) -> Document:
    label = {"_id": ObjectId(), "_cls": "Classification", "tags": [], "label": "Complete frame"}
    return {COMPLETE: label if is_complete else None}


def as_fields(boxes: Sequence[Document]) -> Document:
    return {
        name: {
            "_cls": "Detections",
            "detections": [box for box in boxes if (box.get("state") == "rejected") == rejected],
        }
        for name, rejected in ((FIELD, False), (REJECTED_FIELD, True))
    }


def in_shares(corners: Region, size: tuple[int, int]) -> list[float]:
    left, top, right, bottom = corners
    return [left / size[0], top / size[1], (right - left) / size[0], (bottom - top) / size[1]]


def corners_of(box: Document, size: tuple[int, int]) -> Region | None:
    """In pixels and within the frame, or None where that leaves nothing."""
    if len(box.get("bounding_box") or ()) != 4:
        return None
    left, top, width, height = box["bounding_box"]
    inside = Boxes([[left, top, left + width, top + height]]).moved(scale=size).clipped(*size)
    return tuple(inside.xyxy[0].tolist()) if len(inside) else None


def has_changed(box: Document, before: str, size: tuple[int, int]) -> bool:
    """`before` is JSON with the box's earlier `label` and `bounding_box`."""
    return not is_same_box(box, json.loads(before), size)


def is_same_box(box: Document, other: Document, size: tuple[int, int]) -> bool:
    return is_unmoved(corners_of(box, size), corners_of(other, size)) and box.get("label") == other.get("label")


def is_unmoved(corners: Region | None, earlier: Region | None) -> bool:
    if corners is None or earlier is None:
        return corners == earlier
    return bool(np.allclose(corners, earlier, rtol=0, atol=UNMOVED_PX))


class Watcher:
    """Finds the frames that have been edited since it was last asked."""

    def __init__(self, collection: Collection) -> None:
        self._collection = collection
        self._stamps = self._read_stamps()

    def edited(self) -> list[Document]:
        before, self._stamps = self._stamps, self._read_stamps()
        changed = [key for key, stamp in self._stamps.items() if before.get(key) != stamp]
        return list(self._collection.find({"_id": {"$in": changed}})) if changed else []

    def _read_stamps(self) -> dict[object, object]:
        return {frame["_id"]: frame["last_modified_at"] for frame in self._collection.find({}, ["last_modified_at"])}
