"""Where the editor's frames come from, and where a person's work on them is kept."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path

from labelfactory.core.boxes import Boxes
from labelfactory.review.editor.assistant import StoredFit
from labelfactory.review.editor.frames import Edit, FrameState, OfferedFrame
from labelfactory.run.verdicts.resolve import FrameKey


@dataclass
class FrameList:
    title: str
    frames: list[OfferedFrame]
    # Why each was chosen, where there is more to say than the title.
    reasons: dict[FrameKey, str] = field(default_factory=dict)


class LabelStore(ABC):
    """The editor calls it from one thread at a time."""

    # The folder for the suggestions of the frames that have been worked on.
    drafts: Path

    @property
    @abstractmethod
    def classes(self) -> list[str]: ...

    @abstractmethod
    def add_class(self, name: str) -> None: ...

    @abstractmethod
    def lists(self) -> dict[str, FrameList]:
        """By name. The page opens the first unless it is told another."""

    @abstractmethod
    def labels(self) -> dict[FrameKey, FrameState]:
        """What people have said, on every frame that has any."""

    @abstractmethod
    def write(self, frame: OfferedFrame, edit: Edit) -> None:
        """All of it is on the disk when this returns, or none."""

    @abstractmethod
    def teaching(self) -> list[OfferedFrame]:
        """The complete frames that suggestions may be learnt from."""

    def recall(self, key: FrameKey) -> None:  # noqa: B027
        """List a frame that an earlier command offered, if it can be had."""

    def found(self, frame: OfferedFrame) -> Boxes | None:
        """A run's boxes, with `name`, `doubtful` and `id`. None where there is no run."""
        return None

    @property
    def fit(self) -> StoredFit | None:
        """The fit of the dense source that those boxes come from, if any."""
        return None

    def must_show_found(self, frame: OfferedFrame) -> bool:
        """It must where the corrections measure the run, and where its boxes are labels that are being checked."""
        return False
