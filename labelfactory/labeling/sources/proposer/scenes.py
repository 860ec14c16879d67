"""Real frames with the templates pasted in, which gives boxes whose truth is known.

The frames are left sharp: on a blurred one, the proposer's features for a small part end up far
from those that the same part has in the footage.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import intersections
from labelfactory.labeling.templates.folder import Crop

_MAX_PASTES_A_SCENE = 8
_MAX_SHARE_OF_VIEW = 0.55
# Up to this many templates, each is pasted again, mirrored and smaller.
_PASTE_TWICE_UP_TO = 40
_SECOND_SCALE = 0.7
_TRIES_A_SCENE = 200
_OPEN_SCENES = 4
# Colours within about this distance of a crop's border colour count as its background.
_BACKGROUND_SPREAD = 40


@dataclass(frozen=True)
class Backdrop:
    image: Image.Image
    # Its pixels to one of the frame's.
    scale: float


@dataclass(frozen=True)
class Scene:
    image: Image.Image
    # With the column `example`: the position of each box's crop in the list given.
    pasted: Boxes


class _Canvas:
    def __init__(self, backdrop: Backdrop) -> None:
        self._scale = backdrop.scale
        self._pixels = np.array(backdrop.image)
        self._boxes: list[Array] = []
        self._examples: list[int] = []

    def try_to_paste(self, example: int, crop: Crop, second: bool, random: np.random.Generator) -> bool:
        if len(self._boxes) >= _MAX_PASTES_A_SCENE:
            return False
        room = np.array(self._pixels.shape[1::-1])
        scale = min(self._scale, (_MAX_SHARE_OF_VIEW * room / crop.size).min()) * (_SECOND_SCALE if second else 1)
        size = np.maximum(1, np.rint(np.array(crop.size) * scale)).astype(int)
        corners = random.integers(0, room - size + 1, (_TRIES_A_SCENE, 2))
        places = np.hstack([corners, corners + size])
        apart = 1.5 * _margin(*size) * np.array([-1, -1, 1, 1])
        free = places[~intersections(places + apart, np.reshape(self._boxes, (-1, 4))).any(axis=1)]
        if not len(free):
            return False
        image = crop.image.resize((int(size[0]), int(size[1])), Image.Resampling.BICUBIC)
        _blend(self._pixels, np.asarray(ImageOps.mirror(image) if second else image, np.float32), *free[0, :2])
        self._boxes.append(free[0])
        self._examples.append(example)
        return True

    def scene(self) -> Scene:
        return Scene(Image.fromarray(self._pixels), Boxes(self._boxes, example=self._examples))


def count_pastes(crops: Sequence[Crop]) -> int:
    return len(crops) * (2 if len(crops) <= _PASTE_TWICE_UP_TO else 1)


def paste_scenes(crops: Sequence[Crop], backdrops: Sequence[Backdrop]) -> Iterator[Scene]:
    # A canvas stays empty if the crop that it was opened for fits an earlier one on its next try.
    return (scene for scene in _scenes(crops, backdrops) if len(scene.pasted))


def _scenes(crops: Sequence[Crop], backdrops: Sequence[Backdrop]) -> Iterator[Scene]:
    random = np.random.default_rng(0)
    canvases: list[_Canvas] = []
    started = 0
    for second in (False, True)[: count_pastes(crops) // len(crops)]:
        for example in random.permutation(len(crops)).tolist():
            while not any(canvas.try_to_paste(example, crops[example], second, random) for canvas in canvases):
                canvases.append(_Canvas(backdrops[started % len(backdrops)]))
                started += 1
            if len(canvases) > _OPEN_SCENES:
                yield canvases.pop(0).scene()
    yield from (canvas.scene() for canvas in canvases)


def _margin(width: int, height: int) -> int:
    return max(6, int(math.sqrt(width * height) / 4))


def _blend(canvas: Array, crop: Array, left: int, top: int) -> None:
    """Paste without a visible rectangle, which a proposer would take for the object."""
    height, width = crop.shape[:2]
    border = np.median(np.concatenate([crop[0], crop[-1], crop[:, 0], crop[:, -1]]), axis=0)
    under = np.median(canvas[top : top + height, left : left + width].reshape(-1, 3), axis=0)
    is_background = np.exp(-((np.linalg.norm(crop - border, axis=2, keepdims=True) / _BACKGROUND_SPREAD) ** 2))
    recoloured = crop + (under - border) * is_background

    margin = _margin(width, height)
    rows = np.arange(max(0, top - margin), min(canvas.shape[0], top + height + margin)) - top
    columns = np.arange(max(0, left - margin), min(canvas.shape[1], left + width + margin)) - left
    nearest_rows, nearest_columns = rows.clip(0, height - 1), columns.clip(0, width - 1)
    outside = np.hypot((rows - nearest_rows)[:, None], columns - nearest_columns)[..., None] / margin
    faded = (8 * outside).clip(0, 1)
    patch = recoloured[np.ix_(nearest_rows, nearest_columns)] * (1 - faded) + under * faded
    opacity = (1 - outside).clip(0, 1)
    opacity = opacity**2 * (3 - 2 * opacity)
    area = np.ix_(rows + top, columns + left)
    canvas[area] = (canvas[area] * (1 - opacity) + patch * opacity).clip(0, 255)
