"""One model's boxes beside the true ones, frame by frame, from which its scores, its errors and a comparison follow."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath

import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.geometry import Overlaps
from labelfactory.core.wording import folded
from labelfactory.formats.image import LabeledImage
from labelfactory.formats.pairing import video_and_index
from labelfactory.quality.matching import MATCH_IOU, partners_of
from labelfactory.run.decisions import Decisions
from labelfactory.run.footage import Footage
from labelfactory.run.job import Source
from labelfactory.run.pictures import within_roi

# For a video whose frames come with no times.
USUAL_FPS = 25
# For a frame whose labels are in pixels, and give no size. Run lengths are counted in 32 bits, so it can be no larger.
UNKNOWN_SIZE = (40_000, 40_000)

# Finds the picture of an image in a label file.
Pictures = Callable[[LabeledImage], Image.Image | None]


@dataclass(frozen=True)
class FrameRef:
    """Which frame something is on, as far as that is known."""

    # Its photo or video.
    name: str
    # None for a photo.
    index: int | None = None
    time_s: float | None = None
    scene: str = ""
    # What may be shown of the frame, or None where its file is not at hand.
    picture: Callable[[], Image.Image | None] = lambda: None

    @classmethod
    def of_source(
        cls, source: Source, index: int, time_s: float | None, footage: Footage | None, scene: str = ""
    ) -> "FrameRef":
        picture = partial(shown_picture, footage, source, index)
        return cls(source.name, index if source.is_video else None, time_s, scene, picture)

    @classmethod
    def of_image(cls, image: LabeledImage, pictures: Pictures | None) -> "FrameRef":
        name, index = video_and_index(image.file_name) or (image.file_name, image.frame_index)
        return cls(name, index, image.time_s, "", partial(pictures, image) if pictures else lambda: None)

    @property
    def place(self) -> str:
        """Its video, or its folder of photos."""
        return self.name if self.index is not None else str(PurePosixPath(self.name).parent)

    @property
    def in_words(self) -> str:
        if self.index is None:
            return self.name
        return f"{self.name}, frame {self.index}" if self.time_s is None else f"{self.name} at {self.time_s:.2f} s"


@dataclass(frozen=True)
class ScoredFrame:
    size: tuple[int, int]
    # With the columns `class_id` and `score`.
    found: Boxes
    truth: LabeledImage
    camera: str = "default"
    ref: FrameRef = FrameRef("")
    # The same for all that are scored against this truth.
    key: Hashable = None


@dataclass(frozen=True)
class Judged:
    """A box is right at IoU 0.5 with the right class. One that lies on a crowd is neither right nor wrong."""

    # With the column `right`, and without those on crowds.
    found: Boxes
    # With the columns `class_id` and `is_found`.
    wanted: Boxes
    crowds: Boxes
    # Those of the truth's that are not scored.
    other_classes: list[str]

    @classmethod
    def of(cls, frame: ScoredFrame, names: Sequence[str]) -> "Judged":
        image, found = frame.truth.at_size(frame.size), frame.found
        # As in Pascal VOC, a difficult part need not be found, and a box on it is not wrong.
        is_difficult, crowds = image.boxes.get("difficult"), image.crowds
        if is_difficult.any():
            crowds = Boxes.join([crowds, image.boxes.take(is_difficult).only("name")])
        labelled, crowds = with_class_ids(image.boxes.take(~is_difficult), names), _crowds_by_class(crowds, names)
        wanted = labelled.take(labelled["class_id"] >= 0)
        partners, pairs = partners_of(found, wanted), Overlaps(found.xyxy, crowds.xyxy)
        on_crowd = (found["class_id"][pairs.own] == crowds["class_id"][pairs.other]) & (pairs.inside >= MATCH_IOU)
        return cls(
            found.with_columns(right=partners >= 0).take((partners >= 0) | ~pairs.any(on_crowd)),
            wanted.with_columns(is_found=np.bincount(partners[partners >= 0], minlength=len(wanted)) > 0),
            crowds,
            labelled["name"][labelled["class_id"] < 0].tolist(),
        )


def shown_picture(footage: Footage | None, source: Source, index: int) -> Image.Image | None:
    with suppress(InputError, OSError):
        return within_roi(footage.picture(source, index), source, Boxes([], reason=[])) if footage else None
    return None


def scene_in(decisions: Decisions, source: Source, index: int) -> str:
    """Nothing for a run that is older than scenes, unless it has cameras."""
    is_known = decisions.scenes.is_surveyed or decisions.job.recipe.cameras
    return decisions.scenes.name_of(source.digest, index) if is_known else ""


def with_class_ids(boxes: Boxes, names: Sequence[str]) -> Boxes:
    """-1 for a class that is not among the names. Letter case and spaces count only to break a tie."""
    return boxes.with_columns(class_id=class_ids_of(boxes["name"].tolist(), names))


def class_ids_of(wanted: Sequence[str], names: Sequence[str]) -> Array:
    ids = {folded(name): at for at, name in enumerate(names)} | {name: at for at, name in enumerate(names)}
    ids |= {name: ids.get(folded(name), -1) for name in set(wanted) - ids.keys()}
    return np.fromiter(map(ids.__getitem__, wanted), int, len(wanted))


def _crowds_by_class(crowds: Boxes, names: Sequence[str]) -> Boxes:
    """A region with no class is a crowd of each."""
    named, unnamed = with_class_ids(crowds, names).only("class_id"), crowds.take(crowds["name"] == "").xyxy
    of_each = Boxes(np.tile(unnamed, (len(names), 1)), class_id=np.repeat(np.arange(len(names)), len(unnamed)))
    return Boxes.join([named.take(named["class_id"] >= 0), of_each])
