"""The editor on a templates folder: its boxes go to the folder's frames, and some of them become crops."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from filelock import FileLock

from labelfactory.core.errors import InputError
from labelfactory.core.files import atomic_path
from labelfactory.core.outputs import mark_as_output
from labelfactory.core.stored import write_stored
from labelfactory.labeling.templates.cutting import check_folder_name, crop_file, remove_crop, save_crop
from labelfactory.labeling.templates.folder import FRAMES_FILE, FRAMES_FOLDER, LOOK_ALIKE_FOLDER
from labelfactory.labeling.templates.picked import PickedBox, PickedFrame, PickedFrames, read_picked
from labelfactory.review.editor.frames import BoxState, Edit, EditorBox, FrameState, OfferedFrame
from labelfactory.review.editor.store import FrameList, LabelStore
from labelfactory.review.pictures import Pictures
from labelfactory.run.verdicts.resolve import FrameKey

# Every box is a label. A crowded frame's would be more crops than `expand` takes, and more than it gains from.
_CROPS_A_FRAME, _CROPS_A_CLASS = 10, 100


class TemplatesStore(LabelStore):
    """A box that is moved, reclassified or deleted takes its crop with it. No other file is ever removed."""

    def __init__(self, out: Path, frames: Sequence[OfferedFrame], classes: Sequence[str], pictures: Pictures) -> None:
        self._out, self._frames, self._names, self._pictures = out, list(frames), list(classes), pictures
        self.drafts = out / FRAMES_FOLDER / "drafts"
        self._read_at: object = None
        self._labels: dict[FrameKey, FrameState] = {}
        self._taught: set[FrameKey] = set()

    @property
    def classes(self) -> list[str]:
        return [*self._names, LOOK_ALIKE_FOLDER]

    def add_class(self, name: str) -> None:
        check_folder_name(name)
        if name.casefold() == FRAMES_FOLDER:
            raise InputError(f"No class may be called '{name}', since the frames are kept there.")
        self._names.append(name)

    def lists(self) -> dict[str, FrameList]:
        return {"first": FrameList("First frames", self._frames)}

    def labels(self) -> dict[FrameKey, FrameState]:
        file = self._out / FRAMES_FILE
        stamp = file.exists() and (file.stat().st_mtime_ns, file.stat().st_ino, len(self._names))
        if stamp != self._read_at:
            picked = self._picked()
            self._read_at, self._labels = stamp, {key: self._state_of(own) for key, own in picked.items()}
            self._taught = {key for key, own in picked.items() if own.complete_for}
        return self._labels

    def teaching(self) -> list[OfferedFrame]:
        self.labels()
        return [frame for frame in self._frames if frame.key in self._taught]

    def write(self, frame: OfferedFrame, edit: Edit) -> None:
        mark_as_output(folder := self._out / FRAMES_FOLDER)
        with FileLock(folder / ".labelfactory-lock"):
            picked = self._picked()
            own = picked.setdefault(frame.key, PickedFrame(digest=frame.key[0], index=frame.key[1]))
            crops, changed = self._crops_of([own]), {*edit.withdrawn, *(box.id for box in edit.judged)}
            own.boxes, own.deleted = ([box for box in old if box.id not in changed] for old in (own.boxes, own.deleted))
            for box in edit.judged:
                if box.state == "own" or box.suggested:
                    kept = own.boxes if box.state == "own" else own.deleted
                    kept.append(PickedBox(id=box.id, name=box.name, corners=box.corners))
            if edit.complete is not None:
                own.complete_for = sorted(self._names) * edit.complete
            self._save_pictures(frame, own)
            write_stored(self._out / FRAMES_FILE, PickedFrames(frames=list(picked.values())))
            for crop in crops - self._crops_of(picked.values()):
                remove_crop(crop)

    def _picked(self) -> dict[FrameKey, PickedFrame]:
        return {(frame.digest, frame.index): frame for frame in read_picked(self._out)}

    def _state_of(self, frame: PickedFrame) -> FrameState:
        kinds: dict[BoxState, list[PickedBox]] = {"own": frame.boxes, "deleted": frame.deleted}
        boxes = [
            EditorBox(id=box.id, corners=box.corners, name=box.name, state=state)
            for state, own in kinds.items()
            for box in own
        ]
        return FrameState(boxes=boxes, complete=set(frame.complete_for) >= set(self._names))

    def _save_pictures(self, frame: OfferedFrame, picked: PickedFrame) -> None:
        picture = cache(lambda: self._pictures.of_frame(frame.source, frame.index))
        if not (path := self._out / FRAMES_FOLDER / picked.picture_name).exists():
            with atomic_path(path) as partial:
                picture().save(partial, "JPEG", quality=95)
        on_frame = Counter(box.name for box in picked.boxes if box.crop)
        for box in (box for box in picked.boxes if not box.crop):
            folder = self._out / box.name
            if on_frame[box.name] < _CROPS_A_FRAME and len(list(folder.glob("*.png"))) < _CROPS_A_CLASS:
                path, content = crop_file(picture(), box.corners, frame.source.name, folder)
                save_crop(path, content)
                box.crop = path.name
                on_frame[box.name] += 1

    def _crops_of(self, frames: Iterable[PickedFrame]) -> set[Path]:
        return {self._out / box.name / box.crop for frame in frames for box in frame.boxes if box.crop}
