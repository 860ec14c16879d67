"""Keeping a templates folder in step with the boxes drawn in the App, and with the frames that they are on."""

import json
import threading
from collections.abc import Collection as Several
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import fiftyone as fo
import numpy as np
from bson import ObjectId

from labelfactory.core.boxes import Boxes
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
    UNMOVED_PX,
    Document,
    Watcher,
    boxes_in,
    completeness,
    corners_of,
    has_changed,
    in_shares,
    new_box,
)
from labelfactory.review.app.pictures import Pictures
from labelfactory.review.suggesting import Suggester
from labelfactory.run.frames import Frame
from labelfactory.run.job import Source
from labelfactory.run.pictures import distinct_colour

# A suggestion's class and place. It counts once the user changes either, or marks its frame complete.
_SUGGESTED = "suggested"


class Picker:
    """A box that is moved, reclassified or deleted takes its crop with it. No other file is ever removed."""

    # FiftyOne makes the plugin's operators itself, so this is how they find the picker.
    current: ClassVar["Picker | None"] = None

    def __init__(
        self,
        name: str,
        frames: Sequence[tuple[Source, Frame]],
        classes: Sequence[str],
        pictures: Pictures,
        out: Path,
        suggester: Suggester | None,
    ) -> None:
        """The suggester has seen the same frames, and knows the classes by their positions."""
        self._classes, self._pictures, self._out, self._lock = classes, pictures, out, threading.RLock()
        self._picked = {(frame.digest, frame.index): frame for frame in read_picked(out)}
        self.dataset: fo.Dataset = new_dataset(name, classes)
        colours = [{"value": name, "color": distinct_colour(number)} for number, name in enumerate(classes)]
        self.dataset.app_config.color_scheme = fo.ColorScheme(
            color_by="value", fields=[{"path": FIELD, "valueColors": colours}]
        )
        self.dataset.save()
        self._collection = collection_of(self.dataset)
        ids = map(ObjectId, add_frames(self.dataset, frames, pictures))
        self._offered = {key: (source.digest, frame) for key, (source, frame) in zip(ids, frames, strict=True)}
        write_frames(self._collection, [{"_id": key, **self._earlier(*own)} for key, own in self._offered.items()])
        self._watcher, self._suggester = Watcher(self._collection), suggester
        self._touched = {key for key, (digest, frame) in self._offered.items() if (digest, frame.index) in self._picked}
        self._suggest()

    @property
    def saved(self) -> set[Path]:
        return {path for frame in self._picked.values() for path in self._crops_of(frame) if path.exists()}

    @property
    def complete_frames(self) -> int:
        return sum(bool(frame.complete_for) for frame in self._picked.values())

    def save(self, everything: bool = False) -> None:
        with self._lock:
            edited = self._watcher.edited()
            self._touched |= {document["_id"] for document in edited}
            for document in self._collection.find() if everything else edited:
                self._save_frame(document)

    def set_complete(self, sample_ids: Several[str], is_complete: bool) -> None:
        with self._lock:
            set_complete(self._collection, sample_ids, is_complete)
            self._touched |= set(map(ObjectId, sample_ids))
            self.save(everything=True)
            self._suggest()

    def _suggest(self) -> None:
        """Renew the suggestions on the frames that the user has not worked on."""
        if self._suggester is None:
            return
        parts: dict[bool, dict[int, Boxes]] = {True: {}, False: {}}
        for position, (digest, frame) in enumerate(self._offered.values()):
            if picked := self._picked.get((digest, frame.index)):
                boxes = [box for box in picked.boxes if box.name in self._classes and box.name != LOOK_ALIKE_FOLDER]
                class_ids = np.array([self._classes.index(box.name) for box in boxes], int)
                is_complete = bool(self._earlier(digest, frame)[COMPLETE])
                parts[is_complete][position] = Boxes([box.corners for box in boxes], class_id=class_ids)
        frames = []
        for (key, (_, frame)), own in zip(
            self._offered.items(), self._suggester.suggest(parts[True], parts[False]), strict=True
        ):
            rows = zip(own.xyxy.tolist(), own["class_id"].tolist(), strict=True)
            places = [{"label": self._classes[at], "bounding_box": in_shares(box, frame.size)} for box, at in rows]
            detections = [new_box() | place | {_SUGGESTED: json.dumps(place)} for place in places]
            frames.append({"_id": key, FIELD: {"_cls": "Detections", "detections": detections}})
        self.save()  # The editor may have saved a frame meanwhile.
        write_frames(self._collection, [frame for frame in frames if frame["_id"] not in self._touched])
        self._watcher.edited()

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
            if known.name == box.get("label") and np.allclose(known.corners, corners, rtol=0, atol=UNMOVED_PX):
                return known
        is_unconfirmed = box.get(_SUGGESTED) and not (document.get(COMPLETE) or has_changed(box, box[_SUGGESTED], size))
        if is_unconfirmed or box.get("label") not in self._classes:
            return None
        picture = self._pictures.picture(document["filepath"])
        path, content = crop_file(picture, corners, document["source"], self._out / box["label"])
        save_crop(path, content)
        return PickedBox(name=box["label"], corners=corners, crop=path.name)

    def _crops_of(self, frame: PickedFrame) -> set[Path]:
        return {self._out / box.name / box.crop for box in frame.boxes}
