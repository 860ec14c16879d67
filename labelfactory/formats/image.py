"""The one type that every format takes and gives."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Literal, Protocol

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.shapes import (
    NO_SHAPE,
    Shape,
    bounds_of,
    reoriented,
    require_picture_size,
    shapes_of,
    turned,
    with_shapes,
)
from labelfactory.formats.names import is_address, name_in
from labelfactory.media.stored_pixels import StoredPixels

# The size of an image whose boxes are in shares of it, as YOLO's are.
IN_SHARES = (1, 1)
# Rounding the sides of a resized picture changes its shape by less than this.
_SAME_SHAPE = 0.02
_ELLIPSE_POINTS = 48
_MAX_COORDINATE = 1e9

# An `implied` frame is empty only by the format's convention, as one with no label file is. Nobody may have seen it.
Status = Literal["done", "implied", "not done"]


@dataclass(frozen=True)
class LabeledImage:
    file_name: str
    # With the column `name`, for the class. They may have `shape`, `score` and `doubtful`. Those that were read have
    # `cleared` where the flag is there and is off, `difficult` where a score is to pass over the part, and
    # `obscured` where it is not all to be seen.
    boxes: Boxes
    # What the boxes are measured in. None stands for the picture's own pixels, whatever its size is.
    size: tuple[int, int] | None = None
    # For a frame of a video.
    frame_index: int | None = None
    split: str = "train"
    # Templates were cut from it, so scoring it would flatter.
    template_source: bool = False
    status: Status = "done"
    # Its tool says that a person finished it.
    is_submitted: bool = False
    # Regions whose parts were not labelled one by one. A `name` that is empty stands for any class.
    crowds: Boxes = field(default_factory=lambda: Boxes([], name=np.zeros(0, str)))
    # What else the picture may be called, and where the format says that it may lie.
    other_name: str = ""
    places: tuple[Path, ...] = ()
    # For a frame of a video, where the format gives it.
    time_s: float | None = None
    # Its position among the images that were read, by which it is known again after pairing.
    number: int = -1
    # The file that holds its labels, or for YOLO would hold them.
    label_file: Path | None = None
    # Its tool says that the copy that was labelled had been stretched to another shape.
    is_stretched: bool = False
    # Its boxes were drawn on the upright picture, even if `size` is that of the stored one.
    is_upright: bool = False
    # Says how its picture is stored. It is asked only if the labels are for another shape than the picture is shown in.
    stored: Callable[[], StoredPixels | None] | None = field(default=None, compare=False, repr=False)

    def at_size(self, size: tuple[int, int]) -> "LabeledImage":
        """The same labels on a picture of this many pixels.

        They may have been drawn on a resized copy, or on the stored pixels of one that is shown stretched or turned.
        """
        own, stated = self, self.size or size
        if self.size != IN_SHARES and not self.is_stretched and not _has_same_shape(stated, size):
            stored = self.stored and self.stored()
            if not (stored and _has_same_shape(stated, stored.size)):
                raise InputError(
                    f"The labels of {self.file_name} are for a picture of {stated[0]} x {stated[1]}, and upright it "
                    f"is {size[0]} x {size[1]}. Label it again as it is shown, or correct its width and height in "
                    "the labels."
                )
            own = self._upright(stated, stored)
        width, height = own.size or size
        scale = (size[0] / width, size[1] / height)
        shapes = [shape.near_picture((width, height)).scaled(scale) for shape in shapes_of(own.boxes)]
        boxes = with_shapes(own.boxes.moved(scale), shapes)
        return replace(own, boxes=boxes.clipped(*size), crowds=own.crowds.moved(scale), size=size)

    def _upright(self, stated: tuple[int, int], stored: StoredPixels) -> "LabeledImage":
        width, height = stated[::-1] if stored.is_on_its_side else stated
        if self.is_upright and stored.is_on_its_side:
            return replace(self, size=(width, height))
        turn = stored.is_on_its_side, (width * stored.is_reversed[0], height * stored.is_reversed[1])
        boxes, crowds = (
            own.with_xyxy(np.sort(reoriented(own.xyxy.reshape(-1, 2, 2), *turn), axis=1).reshape(-1, 4))
            for own in (self.boxes, self.crowds)
        )
        shapes = [shape.reoriented(*turn) for shape in shapes_of(boxes)]
        return replace(self, boxes=with_shapes(boxes, shapes), crowds=crowds, size=(width, height))

    def has_same_labels(self, other: "LabeledImage") -> bool:
        ours, theirs = ((own.size, own.crowds.xyxy.tolist(), sorted(own.row_keys())) for own in (self, other))
        return ours == theirs

    def row_keys(self) -> list[str]:
        """Rows with one key say the same."""
        scores = self.boxes.get("score").tolist()
        return [
            str([name, at, shape.content, score]) for (name, at, shape), score in zip(self.rows(), scores, strict=True)
        ]

    def rows(self) -> Iterator[tuple[str, list[float], Shape]]:
        """The class, corners and shape of each box."""
        return zip(self.boxes["name"].tolist(), self.boxes.xyxy.tolist(), shapes_of(self.boxes), strict=True)


def _has_same_shape(first: tuple[int, int], second: tuple[int, int]) -> bool:
    return abs(first[0] * second[1] / (first[1] * second[0]) - 1) <= _SAME_SHAPE + 1 / min(second)


@dataclass
class Labels:
    """What a file or folder of labels holds."""

    path: Path
    images: list[LabeledImage] = field(default_factory=list)
    # In the format's own order, where it has one.
    class_names: list[str] = field(default_factory=list)
    # Annotations that frame no part, by their kind.
    left_out: Counter[str] = field(default_factory=Counter)
    # False where a detector that finds nothing on a frame writes nothing about it.
    lists_empty_frames: bool = True
    # It is made of tracks, which give boxes on every frame of a video.
    has_tracks: bool = False
    # Rows that only repeated another, and are taken once.
    repeated_rows: int = 0
    # What Roboflow says that it did to the pictures, in one of its exports.
    roboflow_notes: str = ""

    def add(self, other: "Labels") -> None:
        self.images += other.images
        self.class_names = list(dict.fromkeys([*self.class_names, *other.class_names]))
        self.left_out += other.left_out
        self.lists_empty_frames &= other.lists_empty_frames
        self.has_tracks |= other.has_tracks


@dataclass(frozen=True)
class Part:
    """One annotation, as a reader finds it."""

    name: str
    corners: Array
    shape: Shape = NO_SHAPE
    score: float = 1
    # Outlines of one class and group are pieces of one part.
    group: object = None
    is_crowd: bool = False
    # The flag `doubtful` of a hand-off, in whatever way its tool writes true and false.
    flag: object = None
    difficult: bool = False
    obscured: bool = False

    def flagged(self, flag_of: Callable[[str], object]) -> "Part":
        """With Pascal VOC's flags, which other formats have taken over. Each is written in its tool's own way."""
        difficult, *hidden = (
            str(flag_of(name)).strip().lower() in ("1", "1.0", "true", "yes")
            for name in ("difficult", "occluded", "truncated")
        )
        return replace(self, difficult=difficult, obscured=any(hidden)) if difficult or any(hidden) else self

    @classmethod
    def box(cls, name: str, corners: Sequence[float], degrees: float = 0, pivot: Array | None = None) -> "Part":
        """Its corners may come in either order. One that is turned becomes an oriented box."""
        level = bounds_of(np.reshape(corners, (2, 2)))
        return cls.of(name, Shape(oriented=turned(level, degrees, pivot))) if degrees % 360 else cls(name, level)

    @classmethod
    def of(cls, name: str, shape: Shape) -> "Part":
        return cls(name, np.zeros(4) if shape.bounds is None else shape.bounds, shape)

    @classmethod
    def polygon(cls, name: str, points: Sequence[Sequence[float]] | Array) -> "Part":
        ring = np.reshape(points, (-1, 2)).astype(float)
        return cls(name, bounds_of(ring), Shape(polygons=(ring,)) if len(ring) > 2 else NO_SHAPE)

    @classmethod
    def ellipse(cls, name: str, centre: Sequence[float], radii: Sequence[float], degrees: float = 0) -> "Part":
        along, turn = np.linspace(0, 2 * np.pi, _ELLIPSE_POINTS, endpoint=False), np.exp(1j * np.radians(degrees))
        points = (radii[0] * np.cos(along) + 1j * radii[1] * np.sin(along)) * turn + complex(*centre)
        return cls.polygon(name, np.column_stack([points.real, points.imag]))


def image_of(file_name: str, parts: Sequence[Part], size: tuple[float | None, float | None] | None) -> LabeledImage:
    """A size of 0 is what some tools write when they do not know it."""
    known = (round(size[0]), round(size[1])) if size and size[0] and size[1] and min(size[0], size[1]) >= 1 else None
    require_picture_size(known or IN_SHARES)
    for points in (own for part in parts for own in (*part.shape.polygons, part.shape.oriented) if own is not None):
        if not (farthest := np.abs(points).max()) < _MAX_COORDINATE:
            raise ValueError(f"an outline on {file_name} has the value {farthest:g}, which cannot be a coordinate")
    single, crowds = _joined([part for part in parts if not part.is_crowd]), [own for own in parts if own.is_crowd]
    boxes = Boxes(
        [part.corners for part in single],
        name=np.array([part.name for part in single], str),
        score=np.array([part.score for part in single], float),
    )
    flags = np.array([str(part.flag).strip().lower() for part in single], str)
    if np.isin(flags, ["true", "false"]).any():
        boxes = boxes.with_columns(doubtful=flags == "true", cleared=flags == "false")
    for flag in (flag for flag in ("difficult", "obscured") if any(getattr(part, flag) for part in single)):
        boxes = boxes.with_columns(**{flag: [getattr(part, flag) for part in single]})
    return LabeledImage(
        name_in(file_name.strip())
        if is_address(file_name.strip())
        else file_name.replace("\\", "/").removeprefix("./"),
        with_shapes(boxes, [part.shape for part in single]),
        known,
        crowds=Boxes([part.corners for part in crowds], name=np.array([part.name for part in crowds], str)),
    )


def named_after(label_file: Path, image: LabeledImage, folders: Sequence[str]) -> LabeledImage:
    """Tools pair such a file with the picture of the same name. The name inside it goes stale when both are renamed.

    `folders` are where the picture may lie, from the label file's own.
    """
    inside = PurePosixPath(image.file_name)
    name = inside.name if inside.stem == label_file.stem else label_file.stem + (inside.suffix or ".jpg")
    places = [label_file.parent / folder / name for folder in (*folders, str(inside.parent))]
    return replace(image, file_name=name, other_name=inside.name, places=(*places, label_file.parent / inside))


def _joined(parts: Sequence[Part]) -> list[Part]:
    joined: dict[object, Part] = {}
    for number, part in enumerate(parts):
        key = (part.name, part.group) if part.group is not None and part.shape.polygons else number
        joined[key] = _as_one(joined[key], part) if key in joined else part
    return list(joined.values())


def _as_one(first: Part, second: Part) -> Part:
    whole = Part.of(first.name, Shape(polygons=first.shape.polygons + second.shape.polygons))
    difficult, obscured = first.difficult or second.difficult, first.obscured or second.obscured
    return replace(whole, score=max(first.score, second.score), difficult=difficult, obscured=obscured)


def split_named(name: str) -> str:
    """The split that a file, folder or key such as `instances_val2017` or `Validation` stands for."""
    words = re.findall(r"[a-z]+", name.casefold())
    return "test" if "test" in words else "val" if {"val", "valid", "validation"} & set(words) else "train"


class Images(Protocol):
    """Images that can be gone through more than once, without all being in memory."""

    def __iter__(self) -> Iterator[LabeledImage]: ...


class DatasetFormat(Protocol):
    """What a format's module offers for writing a dataset."""

    @property
    def FOLDERS(self) -> Sequence[str]:
        """The folders that a dataset has, even if it is empty."""

    @property
    def ENTRY(self) -> str:
        """The file that a reader starts from."""

    def image_path(self, image: LabeledImage) -> str:
        """Where the picture goes within the dataset."""

    def label_files(self, images: Images, class_names: Sequence[str], notice: str = "") -> Iterator[tuple[str, str]]:
        """Yield the path and text of each other file. `notice` is kept wherever the format has room for one."""
