"""What each request of the editor's page does."""

import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from labelfactory.core.errors import DamagedFileError, InputError
from labelfactory.core.files import fingerprint
from labelfactory.core.stored import read_stored, write_stored
from labelfactory.core.wording import folded, tidied
from labelfactory.labeling.templates.folder import LOOK_ALIKE_FOLDER, MAX_CLASSES, check_class_name
from labelfactory.review.editor.advice import advice_on
from labelfactory.review.editor.frames import (
    Draft,
    Edit,
    EditorBox,
    FrameState,
    OfferedFrame,
    boxes_of,
    restored,
    untouched,
)
from labelfactory.review.editor.store import FrameList, LabelStore
from labelfactory.review.editor.suggestions import Suggestions

_MAX_NAME_BYTES = 200


@dataclass(frozen=True)
class OpenFrame:
    state: FrameState
    # An edit must name it, and is refused if someone else has changed the frame since.
    revision: str
    # The latest suggestions and their fingerprint. A frame that has been worked on gets them only if the person asks.
    latest: list[EditorBox]
    latest_key: str
    is_begun: bool


@dataclass(frozen=True)
class Standing:
    complete_frames: int
    examples: dict[str, int]
    # The share that was already right on each frame that was completed here, oldest first.
    right: list[float]
    can_stop: bool
    advice: str


class Editor:
    def __init__(self, store: LabelStore, suggestions: Suggestions) -> None:
        self.store, self.suggestions, self.lock = store, suggestions, threading.RLock()
        self._frames: dict[str, OfferedFrame] = {}
        drafts = {path.stem: draft for path in store.drafts.glob("*.json") if (draft := _read_draft(path))}
        self._right: dict[str, tuple[float, float | None]] = {}
        for name, draft in drafts.items():
            self._note_completion(name, draft)

    def lists(self) -> dict[str, FrameList]:
        with self.lock:
            lists = self.store.lists()
            self._frames |= {frame.name: frame for own in lists.values() for frame in own.frames}
            return lists

    def frame(self, name: str) -> OfferedFrame:
        if name not in self._frames:
            self.lists()
        if name not in self._frames:
            raise InputError("No such frame is on offer.")
        return self._frames[name]

    def edited_frame(self, name: str) -> OfferedFrame:
        """The browser may have kept the edit from an earlier command, whose lists held other frames."""
        digest, _, index = name.rpartition("-")
        with self.lock:
            if name not in self._frames and index.isdecimal():
                self.store.recall((digest, int(index)))
            return self.frame(name)

    def open(self, frame: OfferedFrame) -> OpenFrame:
        with self.lock:
            stored, draft = self._stored(frame), _read_draft(self._draft_file(frame))
            latest = [] if stored.complete else self.suggestions.on(frame)
            key = fingerprint([box.model_dump() for box in latest]) if latest else ""
            if draft:
                return OpenFrame(restored(stored, draft), stored.revision, latest, key, is_begun=True)
            boxes = [*stored.boxes, *(box.at_first() for box in untouched(latest, stored.boxes))]
            state = FrameState(boxes=boxes, complete=stored.complete, given=key)
            return OpenFrame(state, stored.revision, latest, key, is_begun=False)

    def save(self, frame: OfferedFrame, state: FrameState, revision: str, page: str, number: int) -> str:
        """Store the page's edit of that number, which holds its earlier ones too. Return the revision."""
        with self.lock:
            stored, draft = self._stored(frame), _read_draft(self._draft_file(frame))
            before: FrameState = stored
            if draft and (draft.page, draft.stored) == (page, stored.revision):
                if number <= draft.number:
                    return draft.stored
                before = draft
            elif revision != stored.revision:
                raise InputError("this frame has been changed elsewhere. Here it is as it now stands.")
            edit = Edit.between(before, state)
            self._check(frame, state, edit)
            if edit.complete:
                self.suggestions.judge_by(frame, state.parts)
            self.store.write(frame, edit)
            now = {"page": page, "number": number, "stored": self._stored(frame).revision}
            completed_at = time.time() if edit.complete else draft.completed_at if draft and state.complete else None
            draft = Draft.model_validate(dict(state) | now | {"completed_at": completed_at})
            write_stored(self._draft_file(frame), draft)
            self._note_completion(frame.name, draft)
            return draft.stored

    def add_class(self, typed: str) -> str:
        """Return its name, which is that of a class that there is already if it differs only in letter case."""
        with self.lock:
            name = tidied(typed)
            if same := [own for own in self.store.classes if folded(own) == folded(name)]:
                return same[0]
            check_class_name(name)
            if len(name.encode()) > _MAX_NAME_BYTES or len(self.store.classes) >= MAX_CLASSES:
                raise InputError(f"There may be {MAX_CLASSES} classes, with names of up to {_MAX_NAME_BYTES} bytes.")
            self.store.add_class(name)
            return name

    def attend(self, frames: Sequence[OfferedFrame], region: tuple[float, float, float, float] | None) -> None:
        """The first is on the screen, of which `region` is in sight, and the others come next."""
        with self.lock:
            self.suggestions.attend(frames, region)

    def standing(self) -> Standing:
        with self.lock:
            labels = self.store.labels()
            counts = Counter(box.name for state in labels.values() for box in state.boxes if box.state == "own")
            examples = {name: counts[name] for name in self.store.classes}
            right = [share for _, share in sorted(self._right.values(), key=lambda own: own[0]) if share is not None]
            wanted = {name: count for name, count in examples.items() if name != LOOK_ALIKE_FOLDER}
            return Standing(sum(own.complete for own in labels.values()), examples, right, *advice_on(wanted, right))

    def _check(self, frame: OfferedFrame, state: FrameState, edit: Edit) -> None:
        if len({box.id for box in state.boxes}) < len(state.boxes):
            raise InputError("two boxes have one id.")
        if state.complete and any(box.state == "bad" for box in state.boxes):
            raise InputError("a bad box must be moved onto its part, or deleted, before its frame is complete.")
        parts = [box for box in edit.judged if box.state == "own"]
        if unknown := {box.name for box in parts} - set(self.store.classes):
            raise InputError(f"'{unknown.pop()[:80]}' is not one of the classes.")
        if len(boxes_of(parts).clipped(*frame.size)) < len(parts):
            raise InputError("a box lies outside its frame, or is under a pixel across.")

    def _stored(self, frame: OfferedFrame) -> FrameState:
        return self.store.labels().get(frame.key) or FrameState()

    def _draft_file(self, frame: OfferedFrame) -> Path:
        return self.store.drafts / f"{frame.name}.json"

    def _note_completion(self, name: str, draft: Draft) -> None:
        self._right.pop(name, None)
        if draft.completed_at is not None:
            self._right[name] = draft.completed_at, draft.already_right()


def _read_draft(path: Path) -> Draft | None:
    """A damaged one held only suggestions, which are made again."""
    with suppress(FileNotFoundError, DamagedFileError):
        return read_stored(path, Draft)
    return None
