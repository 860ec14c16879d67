"""The grid of crops, and the saved views."""

import re
from collections.abc import Mapping, Sequence

import fiftyone as fo
from fiftyone.server.events import get_state
from pymongo import DeleteMany, ReplaceOne

from labelfactory.review.app.datasets import collection_of
from labelfactory.review.app.documents import COMPLETE, FIELD, MASKS_FIELD, REJECTED_FIELD, Document, boxes_in
from labelfactory.run.verdicts.log import Purpose

FIRST_VIEW, FIRST_VIEW_SLUG = "Review these first", "review-these-first"
AUDIT_VIEW, IN_FULL_VIEW = "Audit sample", "Check in full"
_FRAME_FIELDS = ["source", "time_s", MASKS_FIELD]


class Crops:
    """FiftyOne makes a view of crops as a copy, which it never refreshes. All ours share one, kept in step here."""

    def __init__(self, dataset: fo.Dataset) -> None:
        others = [name for name in _FRAME_FIELDS if dataset.has_field(name)]
        self.view: fo.DatasetView = dataset.to_patches(FIELD, other_fields=others)
        self._frames, self._name = collection_of(dataset), self.view._dataset.name
        self._collection = collection_of(self.view._dataset)

    def are_in(self, view: fo.DatasetView) -> bool:
        return bool(view._dataset.name == self._name)

    def tagged(self, word: str) -> set[str]:
        """Label ids. FiftyOne passes on to the frame neither a crop's own tags, nor those of a rejected box."""
        tag = re.compile(rf"^\s*{word}\s*$", re.IGNORECASE)
        return {
            str(crop["_id"]) for crop in self._collection.find({"$or": [{"tags": tag}, {f"{FIELD}.tags": tag}]}, [])
        }

    def refill(self) -> None:
        self._collection.delete_many({})
        self.follow(list(self._frames.find()))

    def follow(self, frames: Sequence[Document]) -> None:
        """Rejected boxes are crops too, and show in the same field."""
        database = self._frames.database
        if (stored := database.datasets.find_one({"name": self._name})) is None:
            return
        if stored["sample_collection_name"] != self._collection.name:  # The App's own reload button made it anew.
            self._collection, frames = database[stored["sample_collection_name"]], list(self._frames.find())
        changes: list[DeleteMany | ReplaceOne[Document]] = []
        for frame in frames:
            shared: Document = {
                name: frame[name]
                for name in frame
                if name not in (REJECTED_FIELD, COMPLETE, "check_in_full", "position")
            } | {"tags": []}
            shared |= {"_sample_id": frame["_id"], "_dataset_id": stored["_id"]}
            boxes = {box["_id"]: box for box in boxes_in(frame)}
            changes.append(DeleteMany({"_sample_id": frame["_id"], "_id": {"$nin": list(boxes)}}))
            changes += [
                ReplaceOne({"_id": key}, shared | {"_id": key, FIELD: box} | _own_mask(frame, box), upsert=True)
                for key, box in boxes.items()
            ]
        if changes:
            self._collection.bulk_write(changes, ordered=False)


def _own_mask(frame: Document, box: Document) -> Document:
    if not (masks := frame.get(MASKS_FIELD)):
        return {}
    own = [
        mask for mask in masks["detections"] if mask.get("box") == str(box["_id"]) and box.get("state") == "accepted"
    ]
    return {MASKS_FIELD: masks | {"detections": own}}


def purpose_of_view(view: fo.DatasetView | None = None) -> Purpose:
    """A verdict is an audit's when it is given in the sample's view, however that has been sorted or narrowed.

    With no `view`, it is the one that the App last showed in any tab.
    """
    view = get_state().view if view is None else view
    in_audit = view is not None and any(
        getattr(stage, "field", None) == f"{FIELD}.audit" for stage in view.view()._stages
    )
    return "audit" if in_audit else "learning"


def save_views(dataset: fo.Dataset, crops: fo.DatasetView, classes: Mapping[int, str], has_masks: bool) -> None:
    """A queue's view drops each box once it has a verdict, so what is left to do is what is in sight."""
    verdict, state, score = (f"{FIELD}.{name}" for name in ("verdict", "state", "confidence"))
    waiting = crops.exists(verdict, False)
    views = {
        FIRST_VIEW: waiting.exists(f"{FIELD}.queue").sort_by(f"{FIELD}.queue"),
        AUDIT_VIEW: waiting.exists(f"{FIELD}.audit").sort_by(f"{FIELD}.audit"),
        "Doubtful boxes": crops.match({state: "doubtful"}).sort_by(score, reverse=True),
        "Rejected boxes": crops.match({state: "rejected"}).sort_by(score, reverse=True),
        "Your verdicts": crops.exists(verdict),
        "Frames": dataset.sort_by("position"),
        IN_FULL_VIEW: dataset.match({"check_in_full": True}).sort_by("position"),
    }
    if has_masks:
        views["Masks that disagree"] = crops.match({f"{FIELD}.mask_disagrees": True})
    for class_id, name in classes.items():
        # The id keeps apart names that FiftyOne would make one slug of.
        of_class = crops.match({f"{FIELD}.label": name, state: {"$ne": "rejected"}})
        views[f"Class {class_id}: {name[:60]}"] = of_class.sort_by(score)
    for name, view in views.items():
        dataset.save_view(name, view)
