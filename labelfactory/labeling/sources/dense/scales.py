"""How large frames and training windows are when they reach the backbone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.labeling.sources.dense.examples import Example
from labelfactory.models.patch_tokens import PATCH

# In patches: the smaller parts, the usual part of the smallest class, and the larger parts.
_SMALL_PART, _SMALLEST_CLASS, _LARGE_PART = 2.5, 1.5, 10
# A frame's side in patches: what is cheap enough to spend anyway, and the limits.
_CHEAP_SIDE, _MIN_SIDE, _MAX_SIDE = 34, 16, 150
_MAX_ENLARGEMENT = 1.75
_MIN_WINDOW, _MAX_WINDOW = 14, 28
_MIN_ZOOM, _MAX_ZOOM = 1.3, 2.2
# From this zoom up, sizes vary so much that the footage probably has parts beyond it.
_WIDE_ZOOM, _WIDE_STEP = 1.8, 2.5
# A little over one step of the side.
_NEAR = 1.3


@dataclass(frozen=True)
class Scale:
    side: float  # Of a frame, in patches. It is relative, so a camera's resolution may change within a job.
    window: int  # In patches.
    levels: int  # Each further level halves the frame, for parts too large for a window.
    zoom: float = _MIN_ZOOM  # Windows are enlarged or shrunk by up to this factor.
    # A last, coarse copy of each frame finds parts that are far larger than any known one.
    looks_wide: bool = False

    @classmethod
    def from_array(cls, values: Array) -> Self:
        """Fits of earlier formats lack the last ones."""
        return cls(*(kind(value) for kind, value in zip((float, int, int, float, bool), values.tolist(), strict=False)))

    @property
    def sides(self) -> list[float]:
        sides = [self.side / 2**level for level in range(self.levels)]
        return sides + [sides[-1] / _WIDE_STEP] * self.looks_wide


def choose_scale(examples: Sequence[Example]) -> Scale:
    shapes = np.concatenate([example.boxes.sizes / example.side for example in examples])
    labels = np.concatenate([example.boxes["label"] for example in examples])
    sizes = np.sqrt(shapes.prod(axis=1))
    small, large = np.percentile(sizes, [15, 90])
    smallest_class = min(np.median(sizes[labels == label]) for label in np.unique(labels))
    side = max(_SMALL_PART / small, _SMALLEST_CLASS / smallest_class, min(_CHEAP_SIDE, _LARGE_PART / large))
    native = np.median([example.side for example in examples]) / PATCH
    side = max(_MIN_SIDE, min(side, _MAX_ENLARGEMENT * native, _MAX_SIDE))
    # In steps, so that a few more boxes seldom change the scale, and stored tokens stay valid.
    side = _CHEAP_SIDE * 2 ** (round(3 * np.log2(side / _CHEAP_SIDE)) / 3)
    lengths = shapes.max(axis=1) * side
    window = int(np.clip(1.6 * np.percentile(lengths, 90), _MIN_WINDOW, _MAX_WINDOW))
    levels = _levels(lengths.max(), _MAX_WINDOW)
    # Parts whose size varies among the examples will vary more in the footage.
    spread = np.mean([np.log(sizes[labels == label]).std() for label in np.unique(labels)])
    zoom = round(float(np.clip(np.exp(1.8 * spread), _MIN_ZOOM, _MAX_ZOOM)), 1)
    return Scale(float(side), window, levels, zoom, zoom >= _WIDE_ZOOM)


def kept_scale(earlier: Scale, examples: Sequence[Example]) -> Scale | None:
    """The scale at which an earlier head can go on. None if the parts have become too small for it.

    Parts that have become too large for its windows get further levels, so the earlier ones are seen as they were.
    """
    ideal = choose_scale(examples)
    if ideal.side > _NEAR * earlier.side:
        return None
    longest = max((example.boxes.sizes / example.side).max(initial=0) for example in examples) * earlier.side
    is_outgrown = ideal.window * earlier.side / ideal.side > _NEAR * earlier.window
    return replace(
        earlier, levels=max(earlier.levels, _levels(longest, earlier.window if is_outgrown else _MAX_WINDOW))
    )


def _levels(longest: float, window: int) -> int:
    return 1 + max(0, int(np.ceil(np.log2(longest / window))))


def resized(picture: Array, width: int, height: int) -> Array:
    method = cv2.INTER_AREA if width < picture.shape[1] else cv2.INTER_CUBIC
    return cv2.resize(picture, (width, height), interpolation=method)


def pyramid(picture: Array, scale: Scale) -> list[Array]:
    """The picture at each level, in whole patches."""
    aspect = np.sqrt(picture.shape[1] / picture.shape[0])
    shapes = [(side * aspect, side / aspect) for side in scale.sides]
    return [resized(picture, *(PATCH * max(2, round(length)) for length in shape)) for shape in shapes]
