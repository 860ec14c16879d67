"""Training crops. A few similar frames must give many different pictures."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import intersection_over_area
from labelfactory.detector.examples import Example
from labelfactory.detector.framing import Framing, padded
from labelfactory.media.photos import read_photo
from labelfactory.run.pictures import IGNORE_COLOUR

_CROP_SIDES = (192, 320)
_CACHED_BYTES = 1_500_000_000
# Reading a large picture costs as much as drawing a hundred crops, so the window moves on by one after so many.
_CROPS_A_PICTURE = 32
_LUMA = np.array([0.299, 0.587, 0.114])
# The rest lie anywhere, so that the empty parts of the scene are learnt too.
_SHARE_ON_A_PART = 0.75
_ZOOM = 1.35
_STRETCH = 1.1
# With less than this in view, a part is neither taught nor taught as background.
_IN_VIEW = 0.6
# A class lies at any angle if this share of its boxes is clearly wide, and as many clearly tall.
_EACH_WAY, _CLEARLY = 0.12, 1.15


@dataclass(frozen=True)
class TrainingCrop:
    pixels: Array
    boxes: Boxes
    ignored: Array
    class_ids: tuple[int, ...]


class Cropper:
    """Any thread may draw. If the pictures do not fit in memory, crops come from a window that slides over them."""

    def __init__(self, examples: Sequence[Example], framing: Framing) -> None:
        self._examples, self._framing = examples, framing
        self.side = padded(float(np.clip(1.3 * framing.part_side, *_CROP_SIDES)))
        largest = max(3 * math.prod(framing.resized(example.size)) for example in examples)
        self._width = min(len(examples), max(8, _CACHED_BYTES // largest))
        # Shuffled, since neighbours in a dataset are of one scene.
        self._order = np.random.default_rng(0).permutation(len(examples))
        self._picture, self._parts = lru_cache(self._width + 8)(self._read), lru_cache(8)(self._parts_from)
        by_class = defaultdict(list)
        for example in examples:
            for class_id, size in zip(example.boxes["class_id"].tolist(), example.boxes.sizes, strict=True):
                by_class[class_id].append(size)
        # Two classes may be a part's left and right hands, or its two ways up, so those are changed with care.
        self.mirrors, self.turns = len(by_class) == 1, all(map(_lies_any_way, by_class.values()))

    def draw(self, random: np.random.Generator, drawn: int = 0) -> TrainingCrop:
        """`drawn` is how many crops came before this one."""
        number, centre = self._place(random, drawn // _CROPS_A_PICTURE * (self._width < len(self._examples)))
        example, picture = self._examples[number], self._picture(number)
        # From the example's pixels to the crop's, about the crop's centre.
        zoom = _ZOOM ** random.uniform(-1, 1) * _STRETCH ** (random.uniform(-1, 1) * np.array([1, -1]))
        shrink = np.array(picture.shape[1::-1]) / example.size
        matrix = np.diag(zoom * shrink * [-1 if self.mirrors and random.random() < 0.5 else 1, 1])
        matrix = np.linalg.matrix_power([[0, -1], [1, 0]], random.integers(4) if self.turns else 0) @ matrix
        offset = self.side * random.uniform(0.15, 0.85, 2) - matrix @ centre
        linear = matrix / shrink
        # OpenCV counts from the centres of pixels, and boxes from their corners.
        onward = np.column_stack([linear, offset + linear.sum(axis=1) / 2 - 0.5])
        cut = cv2.warpAffine(picture, onward, (self.side,) * 2, borderValue=IGNORE_COLOUR)

        def moved(xyxy: Array) -> Array:
            return np.sort(xyxy.reshape(-1, 2, 2) @ matrix.T + offset, axis=1).reshape(-1, 4)

        boxes = example.boxes.with_xyxy(moved(example.boxes.xyxy))
        in_view = intersection_over_area(boxes.xyxy, np.array([[0, 0, self.side, self.side]]))[:, 0]
        ignored = np.vstack([moved(example.ignored), boxes.xyxy[(in_view > 0) & (in_view < _IN_VIEW)]])
        kept = boxes.take(in_view >= _IN_VIEW).clipped(self.side, self.side)
        return TrainingCrop(_relit(cut, random), kept, ignored, example.class_ids)

    def _place(self, random: np.random.Generator, start: int) -> tuple[int, Array]:
        if len(parts := self._parts(start)) and random.random() < _SHARE_ON_A_PART:
            row = parts["reach"].searchsorted(random.random() * parts["reach"][-1])
            return int(parts["number"][row]), parts.xyxy[row].reshape(2, 2).mean(axis=0)
        number = int(random.choice(self._window(start)))
        return number, random.uniform(0.1, 0.9, 2) * self._examples[number].size

    def _window(self, start: int) -> Array:
        return np.asarray(self._order.take(range(start, start + self._width), mode="wrap"))

    def _parts_from(self, start: int) -> Boxes:
        """With their running weight as `reach`. A class is drawn by the root of its count, which favours the rare."""
        numbers = self._window(start)
        own = [self._examples[number].boxes for number in numbers]
        parts = Boxes.join(own).with_columns(number=np.repeat(numbers, list(map(len, own))))
        return parts.with_columns(reach=np.cumsum(np.bincount(parts["class_id"])[parts["class_id"]] ** -0.5))

    def _read(self, number: int) -> Array:
        return self._framing.pixels_of(read_photo(self._examples[number].path))


def _lies_any_way(sizes: Sequence[Array]) -> bool:
    """Round parts do too. People, or bottles on a belt, are always tall."""
    ratios = np.array([width / height for width, height in sizes])
    wide, tall = (ratios > _CLEARLY).mean(), (ratios < 1 / _CLEARLY).mean()
    return bool(min(wide, tall) >= _EACH_WAY)


def _relit(pixels: Array, random: np.random.Generator) -> Array:
    """Hue is left nearly alone, since colour often is the class."""
    saturation = random.uniform(0.7, 1.3)
    coloured = cv2.transform(pixels, saturation * np.eye(3) + (1 - saturation) * _LUMA)
    levels = np.linspace(0, 1, 256)[:, None] ** (1.4 ** random.uniform(-1, 1))
    levels = levels * 1.3 ** random.uniform(-1, 1) * random.uniform(0.94, 1.06, 3) + random.uniform(-0.06, 0.06)
    return np.asarray(cv2.LUT(coloured, (255 * levels.clip(0, 1)).round().astype(np.uint8)[None]))
