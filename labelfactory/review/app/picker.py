"""Keeping a templates folder in step with the boxes drawn in the App."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from labelfactory.labeling.templates.cutting import crop_file, remove_crop, save_crop
from labelfactory.review.app.documents import Collection, Document, Watcher, boxes_in, corners_of
from labelfactory.review.app.pictures import Pictures


class Picker:
    """A box that is moved, reclassified or deleted takes its crop with it. No other file is ever removed."""

    def __init__(self, collection: Collection, classes: Sequence[str], pictures: Pictures, out: Path) -> None:
        self._collection, self._classes, self._pictures, self._out = collection, classes, pictures, out
        self._watcher = Watcher(collection)
        self._by_frame: dict[object, set[Path]] = {}
        self._created: set[Path] = set()

    @property
    def saved(self) -> set[Path]:
        return set().union(*self._by_frame.values())

    def save(self, everything: bool = False) -> None:
        for frame in self._collection.find() if everything else self._watcher.edited():
            self._by_frame[frame["_id"]] = set(self._crops_of(frame))
        for path in self._created - self.saved:
            remove_crop(path)
        self._created &= self.saved

    def _crops_of(self, frame: Document) -> Iterator[Path]:
        if not (boxes := [box for box in boxes_in(frame) if box.get("label") in self._classes]):
            return
        picture = self._pictures.picture(frame["filepath"])
        for box in boxes:
            if corners := corners_of(box, picture.size):
                path, content = crop_file(picture, corners, frame["source"], self._out / box["label"])
                if not path.exists():
                    save_crop(path, content)
                    self._created.add(path)
                yield path
