"""Keeping a templates folder in step with the boxes drawn in the App, and with the frames that they are on."""

import threading
from collections.abc import Collection as Several
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import fiftyone as fo
import numpy as np
from bson import ObjectId

from labelfactory.core.files import atomic_path
from labelfactory.core.outputs import mark_as_output
from labelfactory.core.stored import write_stored
from labelfactory.labeling.templates.cutting import crop_file, remove_crop, save_crop
from labelfactory.labeling.templates.folder import FRAMES_FILE, FRAMES_FOLDER, LOOK_ALIKE_FOLDER
from labelfactory.labeling.templates.picked import PickedBox, PickedFrame, PickedFrames, read_picked
from labelfactory.review.app.datasets import add_frames, collection_of, new_dataset, set_complete, write_frames
from labelfactory.review.app.documents import (
    COMPLETE,
    FIELD,
    Document,
    Watcher,
    boxes_in,
    completeness,
    corners_of,
    in_shares,
    new_box,
)
from labelfactory.review.app.pictures import Pictures
from labelfactory.run.frames import Frame
from labelfactory.run.job import Source

# The App rounds a box to its canvas when it saves any other change.
_UNMOVED_PX = 0.5


class Picker:
    """A box that is moved, reclassified or deleted takes its crop with it. No other file is ever removed."""

    # FiftyOne makes the plugin's operators itself, so this is how they find the picker.
    current: ClassVar["Picker | None"] = None

    def __init__(
        self, name: str, frames: Sequence[tuple[Source, Frame]], classes: Sequence[str], pictures: Pictures, out: Path
    ) -> None:
        self._classes, self._pictures, self._out, self._lock = classes, pictures, out, threading.RLock()
        self._picked = {(frame.digest, frame.index): frame for frame in read_picked(out)}
        self.dataset: fo.Dataset = new_dataset(name, classes)
        self._collection = collection_of(self.dataset)
        ids = map(ObjectId, add_frames(self.dataset, frames, pictures))
        self._offered = {key: (source.digest, frame) for key, (source, frame) in zip(ids, frames, strict=True)}
        write_frames(self._collection, [{"_id": key, **self._earlier(*own)} for key, own in self._offered.items()])
        self._watcher = Watcher(self._collection)

    @property
    def saved(self) -> set[Path]:
        return {path for frame in self._picked.values() for path in self._crops_of(frame) if path.exists()}

    @property
    def complete_frames(self) -> int:
        return sum(bool(frame.complete_for) for frame in self._picked.values())

    def save(self, everything: bool = False) -> None:
        with self._lock:
            for document in self._collection.find() if everything else self._watcher.edited():
                self._save_frame(document)

    def set_complete(self, sample_ids: Several[str], is_complete: bool) -> None:
        with self._lock:
            set_complete(self._collection, sample_ids, is_complete)
            self.save(everything=True)

    def _earlier(self, digest: str, frame: Frame) -> Document:
        """What was drawn on the frame the last time."""
        picked = self._picked.get((digest, frame.index))
        boxes = [
            new_box() | {"label": box.name, "bounding_box": in_shares(box.corners, frame.size)}
            for box in (picked.boxes if picked else [])
        ]
        complete = picked and set(picked.complete_for) >= set(self._classes) - {LOOK_ALIKE_FOLDER}
        return {FIELD: {"_cls": "Detections", "detections": boxes}} | completeness(complete)

    def _save_frame(self, document: Document) -> None:
        digest, frame = self._offered[document["_id"]]
        earlier = self._picked.get((digest, frame.index))
        boxes = [box for own in boxes_in(document) if (box := self._with_crop(own, document, frame.size, earlier))]
        # A frame stays complete for its earlier classes when another class is added.
        was_partly = earlier and not self._earlier(digest, frame)[COMPLETE]
        complete_for = earlier.complete_for if earlier and was_partly else []
        if document.get(COMPLETE):
            complete_for = sorted(set(self._classes) - {LOOK_ALIKE_FOLDER})
        now = PickedFrame(digest=digest, index=frame.index, boxes=boxes, complete_for=complete_for)
        if now == earlier or not (earlier or boxes or complete_for):
            return
        mark_as_output(self._out / FRAMES_FOLDER)
        self._picked[digest, frame.index] = now
        write_stored(self._out / FRAMES_FILE, PickedFrames(frames=list(self._picked.values())))
        if not (path := self._out / FRAMES_FOLDER / now.picture_name).exists():
            with atomic_path(path) as partial:
                self._pictures.picture(document["filepath"]).save(partial, "JPEG", quality=95)
        for crop in self._crops_of(earlier) - self.saved if earlier else ():
            remove_crop(crop)

    def _with_crop(
        self, box: Document, document: Document, size: tuple[int, int], earlier: PickedFrame | None
    ) -> PickedBox | None:
        if not (corners := corners_of(box, size)):
            return None
        for known in earlier.boxes if earlier else []:
            if known.name == box.get("label") and np.allclose(known.corners, corners, rtol=0, atol=_UNMOVED_PX):
                return known
        if box.get("label") not in self._classes:
            return None
        picture = self._pictures.picture(document["filepath"])
        path, content = crop_file(picture, corners, document["source"], self._out / box["label"])
        save_crop(path, content)
        return PickedBox(name=box["label"], corners=corners, crop=path.name)

    def _crops_of(self, frame: PickedFrame) -> set[Path]:
        return {self._out / box.name / box.crop for box in frame.boxes}
