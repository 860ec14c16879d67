"""A frame as the editor holds it: a person's boxes, and suggestions that nobody has touched."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat

from labelfactory.core.boxes import Boxes
from labelfactory.core.files import fingerprint
from labelfactory.core.geometry import overlapping
from labelfactory.run.job import Source
from labelfactory.run.verdicts.resolve import SAME_BOX_IOU, FrameKey

MAX_BOXES = 5000

Corners = tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
# `sure` and `doubtful` are suggestions. A `bad` box is on a part that it does not fit.
BoxState = Literal["sure", "doubtful", "own", "bad", "deleted"]


@dataclass(frozen=True)
class OfferedFrame:
    # What its labels are stored under. `source` may be a copy of the frame, where its own source has gone.
    key: FrameKey
    source: Source
    index: int
    time_s: float | None
    size: tuple[int, int]

    @property
    def name(self) -> str:
        return name_of(self.key)


def name_of(key: FrameKey) -> str:
    """By which the page asks for a frame."""
    return f"{key[0]}-{key[1]}"


class Suggested(BaseModel):
    corners: Corners
    name: str
    # It was there before the person had done anything on the frame.
    first: bool = False


class EditorBox(BaseModel):
    # It stays the same however the box is edited.
    id: Annotated[str, Field(min_length=1, max_length=500)]
    corners: Corners
    name: str
    state: BoxState
    # None for a box that began as a person's.
    suggested: Suggested | None = None

    @property
    def is_suggestion(self) -> bool:
        return self.state in ("sure", "doubtful")

    @property
    def content(self) -> tuple[Corners, str]:
        return self.corners, self.name

    def at_first(self) -> "EditorBox":
        return self.model_copy(update={"suggested": Suggested(corners=self.corners, name=self.name, first=True)})


class FrameState(BaseModel):
    boxes: Annotated[list[EditorBox], Field(max_length=MAX_BOXES)] = []
    # The person vouches for every box that is not deleted, and says that no part is missing.
    complete: bool = False
    # The fingerprint of the suggestions that it was last given.
    given: str = ""

    @property
    def revision(self) -> str:
        return fingerprint([self.complete, sorted((box.id, box.state, box.content) for box in self.boxes)])

    @property
    def parts(self) -> list[EditorBox]:
        return [box for box in self.verdicts().values() if box.state == "own"]

    def verdicts(self) -> dict[str, EditorBox]:
        """What a person has said, by box id."""
        said = {box.id: box for box in self.boxes if self.complete or not box.is_suggestion}
        return {key: box.model_copy(update={"state": "own"}) if box.is_suggestion else box for key, box in said.items()}

    def already_right(self) -> float | None:
        """Of the parts and the wrong suggestions, the share that needed no work. None where there were neither."""
        counted = [box for box in self.boxes if box.state != "deleted" or (box.suggested and box.suggested.first)]
        kept = [(box.content, box.suggested) for box in counted if box.state != "deleted"]
        right = sum(bool(own and own.first and (own.corners, own.name) == content) for content, own in kept)
        return right / len(counted) if counted else None


class Draft(FrameState):
    """A frame as it was last saved. Only its suggestions are read from here: a person's work is in the store."""

    format: Literal[1] = 1
    # The page that saved it, its count of edits then, and the revision that this left in the store.
    page: str
    number: int
    stored: str
    # When it was completed, in seconds since 1970.
    completed_at: float | None = None


@dataclass
class Edit:
    """How a person's verdicts on a frame have changed."""

    # Each is `own`, `bad` or `deleted`.
    judged: list[EditorBox] = field(default_factory=list)
    # The ids of boxes that are suggestions again, or whose drawing was undone.
    withdrawn: list[str] = field(default_factory=list)
    # None where that has not changed.
    complete: bool | None = None

    @classmethod
    def between(cls, before: FrameState, after: FrameState) -> "Edit":
        then, now = before.verdicts(), after.verdicts()
        judged = [
            box
            for key, box in now.items()
            if key not in then or (then[key].state, then[key].content) != (box.state, box.content)
        ]
        complete = None if after.complete == before.complete else after.complete
        return cls(judged, [key for key in then if key not in now], complete)


def restored(stored: FrameState, draft: Draft) -> FrameState:
    """The stored verdicts with the draft's suggestions. Other pages and commands may have changed the verdicts."""
    drafted, boxes = {box.id: box for box in draft.boxes}, []
    for box in stored.boxes:
        own = drafted.get(box.id)
        # A box that was only completed along with its frame is a suggestion again if the frame is reopened.
        if own and own.is_suggestion and stored.complete and (box.state, box.content) == ("own", own.content):
            boxes.append(own)
        else:
            boxes.append(box.model_copy(update={"suggested": own.suggested}) if own else box)
    ids = {box.id for box in stored.boxes}
    waiting = [
        box
        if box.is_suggestion
        else box.model_copy(update={"state": "doubtful", "corners": box.suggested.corners, "name": box.suggested.name})
        for box in draft.boxes
        if box.suggested and box.id not in ids and not stored.complete
    ]
    boxes += untouched(waiting, [box for box in stored.boxes if box.id not in drafted])
    return FrameState(boxes=boxes, complete=stored.complete, given=draft.given)


def untouched(suggestions: Sequence[EditorBox], judged: Sequence[EditorBox]) -> list[EditorBox]:
    """The suggestions that are none of the judged boxes."""
    ids = {box.id for box in judged}
    covered = overlapping(boxes_of(suggestions).xyxy, boxes_of(judged).xyxy, SAME_BOX_IOU)
    return [box for box, is_covered in zip(suggestions, covered, strict=True) if not (is_covered or box.id in ids)]


def boxes_of(boxes: Iterable[EditorBox]) -> Boxes:
    """With the column `name`."""
    boxes = list(boxes)
    return Boxes([box.corners for box in boxes], name=np.array([box.name for box in boxes], str))


def suggestions_of(boxes: Boxes, frame: OfferedFrame) -> list[EditorBox]:
    """From the columns `name` and `doubtful`, and `id` if there is one."""
    rows = zip(boxes.xyxy.tolist(), boxes["name"].tolist(), boxes["doubtful"].tolist(), boxes.get("id"), strict=True)
    return [
        EditorBox(
            id=str(box_id) if box_id else f"s{fingerprint([frame.key, corners, name])}",
            corners=corners,
            name=name,
            state="doubtful" if is_doubtful else "sure",
            suggested=Suggested(corners=corners, name=name),
        )
        for corners, name, is_doubtful, box_id in rows
    ]
