"""Zoomed, turned and relit windows of the examples. They go through the backbone once, and serve every fit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import NamedTuple

import cv2
import numpy as np
import torch

from labelfactory.core.arrays import Array
from labelfactory.labeling.sources.dense.examples import Example
from labelfactory.labeling.sources.dense.scales import Scale, resized
from labelfactory.models.patch_tokens import PATCH, Backbone
from labelfactory.models.positions import Place

_BATCH_TOKENS = 20_000
_MIN_WINDOWS = 16
# A window is placed in an imagined tile of up to so many patches, so that a head suits tiles of any size.
_MAX_TILE = 28
_ON_A_PART = 0.75
# A part's odds of being shown are its class's size to this power.
_RARITY = -0.7
_STRETCH = 1.15
_TURNED, _TILTED, _MAX_TILT = 0.5, 0.4, 12
_RECOLOURED = 0.25
_GREY = (124, 116, 104)


class Augmentations(NamedTuple):
    """Those that can change a part's class, and so are not always allowed."""

    # From 0 to 1, which is for parts that lie every way up.
    turn: float
    mirror: bool
    recolour: bool

    def serves_for(self, ideal: "Augmentations") -> bool:
        """Whether a head that was fitted with these is worth keeping."""
        return self[1:] == ideal[1:] and bool(self.turn) == bool(ideal.turn)


@dataclass(frozen=True)
class Windows:
    """They hold no labels, so new labels on the same frames need no backbone."""

    tokens: torch.Tensor
    sources: Array  # The example that each shows.
    transforms: Array  # (n, 2, 3), from that example's pixels to the window's.


def make_windows(
    backbone: Backbone, examples: Sequence[Example], scale: Scale, budget: int, allowed: Augmentations
) -> Windows:
    """`budget` is the number of tokens in all of them.

    Each frame has its own endless series of windows, and gives the first few. So a smaller budget, or a fit with more
    frames, takes windows that the cache of tokens has seen.
    """
    odds = np.bincount(np.concatenate([example.boxes["label"] for example in examples])).clip(1) ** _RARITY
    weights = np.array([odds[example.boxes["label"]].sum() for example in examples])
    shares = _ON_A_PART * weights / weights.sum() + (1 - _ON_A_PART) / len(examples)
    counts = np.ceil(shares * max(budget // scale.window**2, _MIN_WINDOWS)).astype(int)
    drawn = [
        (source, *window)
        for source, example in enumerate(examples)
        for window in islice(_windows_of(example, odds, scale, allowed), counts[source])
    ]
    sources, pixels, transforms, places = zip(*drawn, strict=True)
    first = backbone.tokens(pixels[0][None], places[:1])
    tokens, step = first.new_empty((len(pixels), *first.shape[1:])), _BATCH_TOKENS // scale.window**2
    for at in range(0, len(pixels), step):
        tokens[at : at + step] = backbone.tokens(np.stack(pixels[at : at + step]), places[at : at + step])
    return Windows(tokens, np.array(sources), np.array(transforms))


def _windows_of(
    example: Example, odds: Array, scale: Scale, allowed: Augmentations
) -> Iterator[tuple[Array, Array, Place]]:
    """Each window's pixels, transform and place. `odds` are those of a part of each class."""
    side, seed, boxes = scale.window * PATCH, example.seed, example.boxes
    for number in count():
        random, lottery, tiling = np.random.default_rng([seed, number]).spawn(3)
        tile = int(tiling.integers(scale.window, _MAX_TILE + 1))
        place = Place(tile, *tiling.integers(tile - scale.window + 1, size=2).tolist())
        if lottery.random() < _ON_A_PART and len(boxes):
            # Unlike a draw from summed odds, this seldom picks another part when the odds change a little.
            box = boxes.xyxy[np.argmax(np.log(odds[boxes["label"]]) + lottery.gumbel(size=len(boxes)))]
        elif lottery.random() < 0.5 and len(example.rejected):
            box = lottery.choice(example.rejected.xyxy)
        else:
            box = np.tile(lottery.random(2) * example.picture.shape[1::-1], 2)
        factor = scale.side * PATCH / example.side * scale.zoom ** random.uniform(-1, 1)
        # A part is shown at a level at which it fits, and sometimes at a coarser one.
        fitting = int(np.clip(np.ceil(np.log2(max(*(box[2:] - box[:2]), 1) * factor / side)), 0, scale.levels - 1))
        factor /= 2 ** (lottery.integers(fitting, scale.levels) if lottery.random() < 0.3 else fitting)
        factor = min(factor, side / max(*(box[2:] - box[:2]), 1))
        transform = _place(_pose(random, allowed) * factor, box, example.picture, side, random)
        yield _relit(warped(example.picture, transform, side), random, allowed), transform, place


def centred(box: Array, factors: Array, side: int) -> Array:
    """The transform that enlarges by these factors, across and down, and puts the box in the middle of a window."""
    return np.asarray(np.c_[np.diag(factors), side / 2 - factors * (box[:2] + box[2:]) / 2])


def project(xyxy: Array, transform: Array) -> Array:
    """Move boxes into a window. A tilted box is taken to lie between its corners' hull and its ellipse's."""
    linear, sizes = transform[:, :2], xyxy[:, 2:] - xyxy[:, :2]
    centres = (xyxy[:, :2] + sizes / 2) @ linear.T + transform[:, 2]
    halves = (0.3 * sizes @ np.abs(linear).T + 0.7 * np.sqrt(sizes**2 @ (linear**2).T)) / 2
    return np.hstack([centres - halves, centres + halves])


def _pose(random: np.random.Generator, allowed: Augmentations) -> Array:
    degrees = random.uniform(-_MAX_TILT, _MAX_TILT) if random.random() < _TILTED else 0
    if random.random() < _TURNED * allowed.turn:
        degrees += 90 * int(random.integers(1, 4))
    stretch = _STRETCH ** random.uniform(-0.5, 0.5)
    mirror = random.choice([-1 if allowed.mirror else 1, 1])
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    pose: Array = np.array([[cos, -sin], [sin, cos]]) @ np.diag([stretch * mirror, 1 / stretch])
    return pose


def _place(linear: Array, box: Array, picture: Array, side: int, random: np.random.Generator) -> Array:
    """Put the box anywhere in the window, and keep the window on the frame so that real edges meet its own."""
    part, frame = project(np.array([box, [0, 0, *picture.shape[1::-1]]]), np.c_[linear, [0, 0]])
    corner = part[:2] + random.random(2) * (part[2:] - side - part[:2])
    limits = np.sort([frame[:2], frame[2:] - side], axis=0)
    transform: Array = np.c_[linear, -corner.clip(*limits)]
    return transform


def warped(picture: Array, transform: Array, side: int) -> Array:
    """A square window on the picture."""
    # Only what the window shows is shrunk, and by area, since a warp alone would alias a 4K frame.
    shown = np.array([[0, 0], [0, side], [side, 0], [side, side]]) - transform[:, 2]
    shown = shown @ np.linalg.inv(transform[:, :2]).T
    limits = np.array(picture.shape[1::-1])
    low = (shown.min(axis=0) - 2).clip(0, limits - 1).astype(int)
    high = (shown.max(axis=0) + 3).clip(low + 1, limits).astype(int)
    size = np.ceil((high - low) * min(1, np.sqrt(abs(np.linalg.det(transform[:, :2]))))).astype(int)
    region = resized(picture[low[1] : high[1], low[0] : high[0]], *size.tolist())
    linear = transform[:, :2] * (high - low) / size
    # OpenCV counts from the centre of the first pixel, and boxes from its corner.
    shift = transform[:, :2] @ low + transform[:, 2] + linear.sum(axis=1) / 2 - 0.5
    return cv2.warpAffine(region, np.c_[linear, shift], (side, side), flags=cv2.INTER_CUBIC, borderValue=_GREY)


def _relit(picture: Array, random: np.random.Generator, allowed: Augmentations) -> Array:
    levels = np.linspace(0, 1, 256)[:, None] ** (1.4 ** random.uniform(-1, 1))
    levels = levels * 1.25 ** random.uniform(-1, 1) * 1.07 ** random.uniform(-1, 1, 3) + random.uniform(-0.05, 0.05)
    picture = cv2.LUT(picture, (levels * 255).clip(0, 255).astype(np.uint8)[None])
    if random.random() < _RECOLOURED and allowed.recolour:
        picture = np.ascontiguousarray(picture[..., random.permutation(3)])
    return cv2.GaussianBlur(picture, (0, 0), random.uniform(0.5, 1.3)) if random.random() < 0.2 else picture
