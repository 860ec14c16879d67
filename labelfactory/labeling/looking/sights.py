"""What passes to and from the models for one frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from PIL import Image

from labelfactory.core.boxes import Boxes
from labelfactory.labeling.tiling import View
from labelfactory.run.frames import Shortcut
from labelfactory.run.job import Source
from labelfactory.tracking.glances import Glance


class Proposed(NamedTuple):
    """What the proposer said of one view, and of which frame."""

    strong: Boxes
    proposals: int
    glance: Glance | None


@dataclass(frozen=True)
class Memory:
    """What a keyframe leaves for the next."""

    views: Mapping[View, Proposed] = field(default_factory=dict)
    # Where its embeddings were taken, with the columns `embedding`, `embedded_on` and `cells`.
    embedded: Boxes = field(default_factory=lambda: Boxes([]))


@dataclass(frozen=True)
class Sight:
    source: Source
    picture: Image.Image
    # Only a keyframe has these.
    index: int = 0
    glance: Glance | None = None
    memory: Memory = field(default_factory=Memory)


@dataclass(frozen=True)
class Seen:
    # With the columns `cue` and `feature`, and once a `Looker` has had them, `embedding`.
    boxes: Boxes
    passed_over: int
    shortcut: Shortcut
    memory: Memory = field(default_factory=Memory)


class Finder(Protocol):
    def find(self, sights: Sequence[Sight]) -> list[Seen]:
        """Return each frame's candidates."""
