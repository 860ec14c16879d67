"""The log of what reviewers said: a file for each hand-in, written once and never changed."""

import time
import uuid
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from labelfactory.core.recipe import Region
from labelfactory.core.stored import read_stored, write_stored
from labelfactory.run.job import Source

Purpose = Literal["learning", "audit", "test"]
_MOMENT_S = 10
STAMPED_FILES = "[0-9]" * 20 + "-*.json"


class Place(BaseModel):
    """A frame, named by its source's content."""

    digest: str
    index: int
    time_s: float | None

    @property
    def frame_key(self) -> tuple[str, int]:
        return self.digest, self.index

    @property
    def moment(self) -> str:
        """Shared by frames whose parts tend to be right or wrong together, for where no track says which those are."""
        return f"{self.digest} {(self.time_s or 0) // _MOMENT_S:.0f}"


class ShownBox(Place):
    """A box as a reviewer is shown it."""

    box_id: str
    # None for a box that the reviewer draws.
    shown: Region | None
    # The class that the machine had accepted it as, if any.
    machine_class_id: int | None = None
    # It was sent back to the queue, so the next verdict is the last word.
    reopened: bool = False


class Verdict(ShownBox):
    corners: Region
    # None rejects the box.
    class_id: int | None
    purpose: Purpose = "learning"
    # Shared by the verdicts that one click gave to a whole track.
    track: str = ""
    # Takes back this sitting's verdicts on the box.
    withdrawn: bool = False

    @property
    def is_placed(self) -> bool:
        """Drawn or moved by hand."""
        return self.shown != self.corners


class Mark(Place):
    state: Literal["complete", "incomplete", "test"]


class Batch(BaseModel):
    format: Literal[1] = 1
    run_id: str
    reviewer: str
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    # The machine's labels that the reviewer was looking at, and the classes that there were to choose from.
    labels_key: str
    classes: dict[int, str]
    sources: list[Source]
    # The sitting in the App that it came from, if any.
    sitting: str = ""
    verdicts: list[Verdict] = []
    marks: list[Mark] = []

    def in_classes(self, ids: Mapping[int | None, int]) -> "Batch":
        """Translate to another run's class ids. A part of a class that it lacks is a rejection there."""
        verdicts = [
            verdict.model_copy(update={"class_id": ids.get(verdict.class_id), "machine_class_id": None})
            for verdict in self.verdicts
        ]
        classes = {ids[own]: name for own, name in self.classes.items() if own in ids}
        return self.model_copy(update={"verdicts": verdicts, "classes": classes})


class Log:
    """Needs no lock: a batch appears whole or not at all, under a name of its own."""

    def __init__(self, review_folder: Path) -> None:
        self._own, self._borrowed = review_folder / "verdicts", review_folder / "borrowed"

    def read(self) -> dict[str, Batch]:
        """Every batch by name, oldest first."""
        paths = {path.name: path for folder in (self._borrowed, self._own) for path in _batches_in(folder)}
        return {name: read_stored(paths[name], Batch) for name in sorted(paths)}

    def append(self, batch: Batch) -> None:
        write_stored(self._own / next_name(_batches_in(self._own)), batch)

    def borrow(self, batches: Mapping[str, Batch]) -> None:
        for name, batch in batches.items():
            if not (self._own / name).exists():
                write_stored(self._borrowed / name, batch)


def next_name(earlier: Iterable[Path]) -> str:
    """A file name that sorts after the earlier ones, even where two machines' clocks disagree."""
    stamp = max([time.time_ns(), *(int(path.name[:20]) + 1 for path in earlier)])
    return f"{stamp:020d}-{uuid.uuid4().hex[:8]}.json"


def _batches_in(folder: Path) -> Iterable[Path]:
    return folder.glob(STAMPED_FILES)
