"""Frames and boxes as FiftyOne stores them in MongoDB."""

from collections.abc import Sequence
from typing import Any

import pymongo.collection

from labelfactory.core.boxes import Boxes
from labelfactory.core.recipe import Region

# Rejected boxes have a field of their own. A filter could not hide them: the App's editor deletes what a view hides.
FIELD, REJECTED_FIELD = "boxes", "rejected"

# The value of a frame's field of the same name, which the grid shows on it. Other frames have none.
COMPLETE = "complete"

Document = dict[str, Any]
Collection = pymongo.collection.Collection[Document]


def boxes_in(frame: Document) -> list[Document]:
    return [box for name in (FIELD, REJECTED_FIELD) for box in (frame.get(name) or {}).get("detections") or []]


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
