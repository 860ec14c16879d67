"""Masks, outlines and oriented boxes. Coordinates are pixel edges, as a box's are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from pycocotools import mask as rle_codec

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.geometry import MAX_MEGAPIXELS

Bounds = tuple[int, int, int, int]
# COCO's form of an outline: polygons as flat lists of x and y, or run lengths over the whole picture.
Segmentation = list[list[float]] | dict[str, Any]
# An outline may stray this far from the pixels' edges, which turns their steps into slopes.
_OUTLINE_TOLERANCE_PX = 0.7


@dataclass(frozen=True, eq=False)
class Mask:
    """Only the window that holds the part is kept, so a small part in a large frame costs little."""

    left: int
    top: int
    pixels: Array

    @classmethod
    def trimmed(cls, pixels: Array, left: int = 0, top: int = 0) -> "Mask":
        rows, columns = np.flatnonzero(pixels.any(axis=1)), np.flatnonzero(pixels.any(axis=0))
        if not len(rows):
            return cls(0, 0, np.zeros((0, 0), bool))
        window = pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        return cls(left + int(columns[0]), top + int(rows[0]), window.astype(bool))

    @classmethod
    def filling(cls, bounds: Bounds) -> "Mask":
        left, top, right, bottom = bounds
        return cls(left, top, np.ones((bottom - top, right - left), bool))

    @classmethod
    def from_polygons(cls, polygons: Sequence[Array], size: tuple[int, int]) -> "Mask":
        """The pixels that pycocotools would give them, on a picture of this size."""
        if not (polygons := _near_picture(polygons, size)):
            return cls.filling((0, 0, 0, 0))
        low, high = np.split(enclosing_pixels(bounds_of(np.vstack(polygons)), size), 2)
        width, height = np.maximum(high - low, 1).tolist()
        if width * height > MAX_MEGAPIXELS * 1_000_000:
            raise InputError(
                f"An outline of the labels spans {width} x {height} px, more than any picture. Correct it."
            )
        shifted = [(polygon - low).ravel().tolist() for polygon in polygons]
        return cls.trimmed(
            rle_codec.decode(rle_codec.merge(rle_codec.frPyObjects(shifted, height, width))), *low.tolist()
        )

    @classmethod
    def from_runs(cls, runs: Sequence[int], size: tuple[int, int], by_rows: bool = False) -> "Mask":
        """Runs are alternately empty and filled. COCO's go down the columns."""
        require_picture_size(size)
        if min(runs, default=0) < 0 or sum(runs) != size[0] * size[1]:
            raise ValueError("the run lengths of a mask do not add up to its size")
        flat = np.repeat(np.arange(len(runs)) % 2 == 1, runs)
        return cls.trimmed(flat.reshape(size[::-1]) if by_rows else flat.reshape(size).T)

    @classmethod
    def from_rle(cls, rle: dict[str, Any]) -> "Mask":
        height, width = rle["size"]
        if isinstance(rle["counts"], str):
            require_picture_size((width, height))
            return cls.trimmed(rle_codec.decode({"size": [height, width], "counts": rle["counts"]}))
        return cls.from_runs(rle["counts"], (width, height))

    def to_rle(self, size: tuple[int, int]) -> dict[str, Any]:
        (width, height), own = size, self.within((0, 0, *size))
        columns, rows = np.nonzero(np.diff(np.pad(own.pixels, ((1, 1), (0, 0))), axis=0).T)
        # A run that ends at the foot of one column goes on at the head of the next.
        places, counts = np.unique((columns + own.left) * height + rows + own.top, return_counts=True)
        changes = places[(counts == 1) & (places < width * height)]
        runs = np.diff(changes, prepend=0, append=width * height).tolist()
        packed = rle_codec.frPyObjects({"size": [height, width], "counts": runs}, height, width)
        return {"size": [height, width], "counts": packed["counts"].decode()}

    @property
    def bounds(self) -> Bounds:
        return self.left, self.top, self.left + self.pixels.shape[1], self.top + self.pixels.shape[0]

    @property
    def area(self) -> int:
        return int(np.count_nonzero(self.pixels))

    def window(self, bounds: Bounds) -> Array:
        """Its pixels within any part of the picture."""
        left, top, right, bottom = bounds
        result = np.zeros((bottom - top, right - left), bool)
        x1, y1, x2, y2 = (
            max(left, self.left),
            max(top, self.top),
            min(right, self.bounds[2]),
            min(bottom, self.bounds[3]),
        )
        if x1 < x2 and y1 < y2:
            own = self.pixels[y1 - self.top : y2 - self.top, x1 - self.left : x2 - self.left]
            result[y1 - top : y2 - top, x1 - left : x2 - left] = own
        return result

    def within(self, bounds: Bounds) -> "Mask":
        left, top = max(self.left, bounds[0]), max(self.top, bounds[1])
        right, bottom = max(left, min(self.bounds[2], bounds[2])), max(top, min(self.bounds[3], bounds[3]))
        return Mask.trimmed(self.window((left, top, right, bottom)), left, top)

    def without(self, other: "Mask") -> "Mask":
        return Mask.trimmed(self.pixels & ~other.window(self.bounds), self.left, self.top)

    def scaled(self, scale: tuple[float, float]) -> "Mask":
        """All masks are sampled on one grid, so two that shared no pixel still share none."""
        if not self.area:
            return self
        left, top, right, bottom = enclosing_pixels(np.array(self.bounds) * np.tile(scale, 2)).tolist()
        columns = ((np.arange(left, right) + 0.5) / scale[0]).astype(int) - self.left
        rows = ((np.arange(top, bottom) + 0.5) / scale[1]).astype(int) - self.top
        padded = np.pad(self.pixels, 1)
        at = np.ix_((rows + 1).clip(0, padded.shape[0] - 1), (columns + 1).clip(0, padded.shape[1] - 1))
        small = Mask.trimmed(padded[at], left, top)
        return small if small.area else Mask.filling((left, top, left + 1, top + 1))

    def rings(self) -> list[Array]:
        """The outline of each piece and of each hole. Filled by the even-odd rule, they give the mask again."""
        padded = np.pad(self.pixels, 1)
        corners = padded[1:, 1:] | padded[1:, :-1] | padded[:-1, 1:] | padded[:-1, :-1]
        rings = []
        for contour in cv2.findContours(corners.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
            simpler = cv2.approxPolyDP(contour, _OUTLINE_TOLERANCE_PX, closed=True)
            rings.append((simpler if len(simpler) > 3 else contour)[:, 0] + np.array([self.left, self.top], float))
        return rings


@dataclass(frozen=True, eq=False)
class Shape:
    """What is known of a part beyond its box. It has a mask or polygons, or neither, but never both."""

    mask: Mask | None = None
    # Each is (points, 2). They are kept as a person drew them.
    polygons: tuple[Array, ...] = ()
    # (4, 2), in order round the rectangle.
    oriented: Array | None = None
    # The model's mask disagrees badly with its box.
    disagrees: bool = False

    @classmethod
    def from_coco(cls, segmentation: Segmentation | None, oriented: Sequence[float] | None = None) -> "Shape":
        corners = None if oriented is None else np.reshape(oriented, (4, 2)).astype(float)
        if isinstance(segmentation, dict):
            mask = Mask.from_rle(segmentation)
            return cls(mask if mask.area else None, oriented=corners)
        polygons = tuple(np.reshape(own, (-1, 2)).astype(float) for own in segmentation or [] if len(own) >= 6)
        return cls(None, polygons, corners)

    @property
    def has_outline(self) -> bool:
        return self.mask is not None or bool(self.polygons)

    @property
    def bounds(self) -> Array | None:
        """The upright box round its outline, or else round its oriented box."""
        if self.mask:
            return np.array(self.mask.bounds, float)
        if self.polygons:
            return bounds_of(np.vstack(self.polygons))
        return None if self.oriented is None else bounds_of(self.oriented)

    @property
    def content(self) -> list[object]:
        """All of it, for a fingerprint."""
        own = [*self.polygons, *([] if self.oriented is None else [self.oriented])]
        return [points.tolist() for points in (own + self.mask.rings() if self.mask else own)]

    def segmentation(self, size: tuple[int, int]) -> Segmentation | None:
        """A mask goes as run lengths, since COCO's polygons can have no holes."""
        return self.mask.to_rle(size) if self.mask else [own.round(3).ravel().tolist() for own in self.polygons] or None

    def pixels(self, size: tuple[int, int]) -> Mask:
        return self.mask or Mask.from_polygons(self.polygons, size)

    def rings(self) -> list[Array]:
        return self.mask.rings() if self.mask else list(self.polygons)

    def with_oriented(self) -> "Shape":
        """Unless it has an oriented box, it gets the smallest rectangle round its outline."""
        if self.oriented is not None:
            return self
        points = np.vstack(self.rings()).astype(np.float32)
        return replace(self, oriented=cv2.boxPoints(cv2.minAreaRect(points)).astype(float))

    def near_picture(self, size: tuple[int, int]) -> "Shape":
        """Without what lies so far outside a picture of this size that drawing it would exhaust the memory."""
        mask = self.mask
        if mask and not (min(mask.bounds) >= 0 and mask.bounds[2] <= size[0] and mask.bounds[3] <= size[1]):
            mask = inside if (inside := mask.within((0, 0, *size))).area else None
        return replace(self, mask=mask, polygons=_near_picture(self.polygons, size)) if self.has_outline else self

    def scaled(self, scale: tuple[float, float]) -> "Shape":
        if scale == (1, 1):
            return self
        return self._with_points(self.mask and self.mask.scaled(scale), lambda points: np.multiply(points, scale))

    def moved(self, left: int, top: int) -> "Shape":
        mask = self.mask and Mask(self.mask.left + left, self.mask.top + top, self.mask.pixels)
        return self._with_points(mask, lambda points: np.add(points, (left, top)))

    def reoriented(self, is_transposed: bool, mirrors: tuple[int, int]) -> "Shape":
        """As `reoriented` does to points."""
        mask = self.mask
        if mask:
            left, top = bounds_of(reoriented(np.reshape(mask.bounds, (2, 2)), is_transposed, mirrors))[:2].astype(int)
            pixels = mask.pixels.T if is_transposed else mask.pixels
            mask = Mask(int(left), int(top), pixels[:: -1 if mirrors[1] else 1, :: -1 if mirrors[0] else 1])
        return self._with_points(mask, lambda points: reoriented(points, is_transposed, mirrors))

    def _with_points(self, mask: Mask | None, change: Callable[[Array], Array]) -> "Shape":
        if not self.has_outline and self.oriented is None:
            return self
        oriented = None if self.oriented is None else change(self.oriented)
        return Shape(mask, tuple(map(change, self.polygons)), oriented, self.disagrees)


NO_SHAPE = Shape()


def reoriented(points: Array, is_transposed: bool, mirrors: tuple[int, int]) -> Array:
    """x and y may change places. Then each whose entry in `mirrors` is not 0 is measured back from that."""
    points = points[..., ::-1] if is_transposed else points
    return np.where(mirrors, mirrors - points, points)


def shapes_of(boxes: Boxes) -> list[Shape]:
    """The column `shape`, which boxes may lack in whole or in part."""
    return [shape or NO_SHAPE for shape in boxes.get("shape").tolist()]


def with_shapes(boxes: Boxes, shapes: Sequence[Shape]) -> Boxes:
    return boxes.with_columns(shape=np.array(shapes, object))


def require_picture_size(size: tuple[float, float]) -> None:
    """For a size that a file states, before any memory is taken for it."""
    if not size[0] * size[1] <= MAX_MEGAPIXELS * 1_000_000:
        raise ValueError(f"a size of {size[0]:g} x {size[1]:g} is over the limit of {MAX_MEGAPIXELS} megapixels")


def _near_picture(polygons: Sequence[Array], size: tuple[int, int]) -> tuple[Array, ...]:
    """Clip them one picture's length beyond each edge, so that an outline that overshoots a little stays as drawn."""
    for axis, side in enumerate(size):
        for sign, limit in ((-1, side), (1, 2 * side)):
            polygons = [_clipped(own, sign * own[:, axis] - limit) for own in polygons]
    return tuple(own for own in polygons if len(own) > 2)


def _clipped(polygon: Array, beyond: Array) -> Array:
    """A step of Sutherland and Hodgman's method. `beyond` is how far each point lies past the edge."""
    if not (is_out := beyond > 0).any():
        return polygon
    crosses = is_out != np.roll(is_out, -1)
    share = beyond / np.where(crosses, beyond - np.roll(beyond, -1), 1)
    crossings = polygon + share[:, None] * (np.roll(polygon, -1, axis=0) - polygon)
    return np.asarray(np.stack([polygon, crossings], axis=1)[np.column_stack([~is_out, crosses])])


def bounds_of(points: Array) -> Array:
    return np.concatenate([points.min(axis=0), points.max(axis=0)])


def enclosing_pixels(box: Array, size: tuple[int, int] | None = None) -> Array:
    """The whole pixels that a box touches, within a picture of this size."""
    bounds = np.concatenate([np.floor(box[:2]), np.ceil(box[2:])])
    return np.asarray(bounds.clip(0, size * 2) if size else bounds, int)


def turned(box: Array, degrees: float, pivot: Array | None = None) -> Array:
    """The corners of a box that is turned clockwise on the screen, about its centre unless a pivot is given."""
    corners, angle = np.asarray(box, float)[[[0, 1], [2, 1], [2, 3], [0, 3]]], np.radians(degrees)
    pivot = corners.mean(axis=0) if pivot is None else pivot
    return np.asarray((corners - pivot) @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]] + pivot)


def as_one_polygon(rings: Sequence[Array]) -> Array:
    """Join pieces and holes by seams of no width, for a format that has one polygon a part."""
    from scipy.spatial import KDTree  # It is slow to import, and `status` needs none.

    joined, *others = sorted(rings, key=len, reverse=True)
    for ring in others:
        distances, nearest = KDTree(joined).query(ring)
        start = int(distances.argmin())
        at = int(nearest[start])
        joined = np.vstack([joined[: at + 1], ring[start:], ring[: start + 1], joined[at:]])
    return joined
