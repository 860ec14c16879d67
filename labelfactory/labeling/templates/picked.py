"""The frames that `templates pick` was drawn on, with their boxes. They lie in the templates folder."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from labelfactory.core.recipe import Region
from labelfactory.core.stored import read_stored
from labelfactory.labeling.templates.folder import FRAMES_FILE


class PickedBox(BaseModel):
    id: str = ""
    name: str
    corners: Region
    # The name of its crop's file, if it has one.
    crop: str = ""


class PickedFrame(BaseModel):
    digest: str
    index: int
    boxes: list[PickedBox] = []
    # The suggestions that were turned down, so that they are not made again.
    deleted: list[PickedBox] = []
    # The classes that it is completely labelled for, or none.
    complete_for: list[str] = []

    @property
    def picture_name(self) -> str:
        return f"{self.digest}-{self.index}.jpg"


class PickedFrames(BaseModel):
    """In format 1, every box has a crop and none has an id, and nothing is deleted."""

    format: Literal[1, 2] = 2
    frames: list[PickedFrame] = []


def read_picked(folder: Path) -> list[PickedFrame]:
    """A box follows its crop, so renaming a class's folder or moving a crop to another one changes the box's class."""
    if not (folder / FRAMES_FILE).is_file():
        return []
    frames = read_stored(folder / FRAMES_FILE, PickedFrames).frames
    class_of = {path.name: path.parent.name for path in folder.glob("*/*.png")}
    successors: dict[str, set[str]] = {}
    for box in (box for frame in frames for box in frame.boxes if box.crop in class_of):
        successors.setdefault(box.name, set()).add(class_of[box.crop])
    for frame in frames:
        for number, box in enumerate(frame.boxes):
            box.id = box.id or str(number)
            names = successors.get(box.name, set())
            box.name = class_of.get(box.crop) or (next(iter(names)) if len(names) == 1 else box.name)
        frame.complete_for = sorted({now for name in frame.complete_for for now in successors.get(name, {name})})
    return frames
