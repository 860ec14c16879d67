"""What the timeline editor keeps hidden beside a step table."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from labelfactory.core.steps import BACKGROUND, Step
from labelfactory.core.stored import read_stored, write_stored


class KnownVideo(BaseModel):
    """A video that has had rows in the editor."""

    # From the table's folder.
    path: str
    digest: str
    # Fingerprints of some of its rows. A table with none of them has been made anew, perhaps of another video.
    rows: list[str]


class Filling(BaseModel):
    format: Literal[1] = 1
    # The marked cycle's video, start and end.
    cycle: tuple[str, float, float] | None = None
    # Fingerprints of the rows that were filled in. A row that is not listed here exactly is never replaced.
    rows: list[str] = []
    # By the names of their recordings.
    videos: dict[str, KnownVideo] = {}

    @classmethod
    def beside(cls, table: Path) -> Self:
        remedy = "Delete it, and every row of the table is kept."
        return read_stored(_path_for(table), cls, remedy) if _path_for(table).exists() else cls()

    def write(self, table: Path) -> None:
        write_stored(_path_for(table), self)


def _path_for(table: Path) -> Path:
    return table.with_name(f".{table.name}.filled.json")


def rows_within(cycle: tuple[str, float, float] | None, steps: Iterable[Step]) -> list[Step]:
    """Those that a person has marked, in order."""
    video, start, end = cycle or ("", 0, 0)
    rows = (step for step in steps if step.video == video and start < (step.start_s + step.end_s) / 2 < end)
    return sorted(
        (s for s in rows if s.confidence is None and s.label.casefold() != BACKGROUND), key=lambda s: s.start_s
    )
