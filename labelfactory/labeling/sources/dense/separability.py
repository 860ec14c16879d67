"""Which augmentations a job can bear. Mirroring swaps left and right hands, and recolouring makes a red cap blue."""

from collections.abc import Callable, Sequence
from itertools import permutations

import cv2
import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array, spread, unit
from labelfactory.labeling.deciding.classifier import MAX_LOSS
from labelfactory.labeling.sources.dense.examples import Example
from labelfactory.labeling.sources.dense.windows import Augmentations
from labelfactory.models.patch_tokens import PATCH, Backbone

_CROPS_A_CLASS, _MIN_CROPS, _TURNS = 10, 30, 24
# How much parts are turned, by the share of them that are told from their turned copies. Chance gives a quarter.
_UPRIGHT_SHARES, _TURNINGS = (0.6, 0.8), (1, 0.4, 0.15)
# Upright parts are not mirrored if this share of them is told from their mirror images. Chance gives half.
_HANDED_SHARE = 0.85
# A crop of this many times the side shows all of a part's outline.
_SURROUNDINGS = 1.2


def choose_augmentations(backbone: Backbone, examples: Sequence[Example], turn: bool) -> Augmentations:
    """Leave out `turn` where pose is what separates the classes."""
    may_mirror, may_recolour = bearable(backbone, examples, turn)
    if not turn:
        return Augmentations(0, False, may_recolour)
    crops, labels, frames = _some_crops(examples, _SURROUNDINGS)
    turned = [np.rot90(crops, turns, (1, 2)) for turns in range(4)]
    poses = (np.ascontiguousarray(own) for own in (*turned, crops[:, :, ::-1]))
    vectors = np.stack([backbone.tokens(own).float().flatten(1).cpu().numpy() for own in poses])
    compared = (labels[:, None] == labels) & (frames[:, None] != frames)
    upright, handed = _share_told(vectors[:4], compared), _share_told(vectors[::4], compared)
    turning = float(_TURNINGS[np.searchsorted(_UPRIGHT_SHARES, upright)])
    if turning < 1 and handed >= _HANDED_SHARE:
        return Augmentations(0 if turning == _TURNINGS[-1] else turning, False, may_recolour)
    return Augmentations(turning, may_mirror, may_recolour)


def _share_told(vectors: Array, compared: Array) -> float:
    """The share of parts whose true pose, the first, is told from the others by their class's parts on other frames.

    Bottles always stand upright, and digits always read one way. Such parts gain little from being shown otherwise.
    """
    poses = vectors - vectors.mean(axis=0)
    likeliest = (poses * (compared @ poses[0])).sum(axis=2).argmax(axis=0)[compared.any(axis=1)]
    # With few parts, this leans on chance.
    return float(((likeliest == 0).sum() + 4 / len(poses)) / (len(likeliest) + 4))


def _some_crops(examples: Sequence[Example], enlargement: float = 1) -> tuple[Array, Array, Array]:
    """Squares around a few parts of each class, with their labels and the positions of their frames."""
    parts = [(example.picture, box) for example in examples for box in example.boxes.xyxy]
    labels = np.concatenate([example.boxes["label"] for example in examples])
    frames = np.repeat(np.arange(len(examples)), [len(example.boxes) for example in examples])
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    count = max(_CROPS_A_CLASS, _MIN_CROPS // len(members))
    rows = np.concatenate([own[spread(len(own), count)] for own in members])
    return np.stack([_square(parts[row][0], parts[row][1], enlargement) for row in rows]), labels[rows], frames[rows]


def bearable(backbone: Backbone, examples: Sequence[Example], turn: bool) -> tuple[bool, bool]:
    """Whether the classes stay apart among mirrored copies of their parts, and among recoloured ones.

    Each part is given the class of its nearest neighbour. Pixels see handedness and colour, and tokens see the rest.
    """
    crops, labels, _ = _some_crops(examples)
    has_company = np.bincount(labels)[labels] > 1
    crops, (members, labels) = crops[has_company], np.unique(labels[has_company], return_inverse=True)
    if len(members) < 2:
        return True, True

    def by_tokens(pictures: Array) -> Array:
        means = [
            backbone.tokens(own).float().mean(dim=(1, 2)).cpu().numpy()
            for own in np.array_split(pictures, len(members))
        ]
        return unit(np.concatenate(means))[None]

    def accuracies(describe: Callable[[Array], Array], copies: Sequence[Array]) -> Array:
        """For each class, without the copies and with them."""
        own = describe(crops)
        nearest = [(own[0] @ views.transpose(0, 2, 1)).max(axis=0) for views in (own, *map(describe, copies))]
        guesses = (
            np.where(np.eye(len(labels)), -2, each).argmax(axis=1) for each in (nearest[0], np.max(nearest, axis=0))
        )
        return np.array([np.bincount(labels, labels[each] == labels) / np.bincount(labels) for each in guesses])

    def is_harmless(copies: Sequence[Array]) -> bool:
        before, after = by_pixels = accuracies(lambda pictures: _discs(pictures, _TURNS if turn else 1), copies)
        if (before - after).max() > MAX_LOSS:
            before, after = np.maximum(by_pixels, accuracies(by_tokens, copies))
        return bool((before - after).max() <= MAX_LOSS)

    orders = list(permutations(range(3)))[1:]
    return is_harmless([crops[:, :, ::-1].copy()]), is_harmless([crops[..., order].copy() for order in orders])


def _square(picture: Array, box: Array, enlargement: float) -> Array:
    centre, half = (box[:2] + box[2:]) / 2, max(1, enlargement * (box[2:] - box[:2]).max() / 2)
    crop = cv2.getRectSubPix(picture, (round(2 * half),) * 2, tuple((centre - 0.5).tolist()))
    return np.asarray(cv2.resize(crop, (4 * PATCH,) * 2, interpolation=cv2.INTER_AREA))


def _discs(crops: Array, turns: int) -> Array:
    """(turns, crops, values): the coarse pixels of the disc within each crop, which no turn moves out of view."""
    inside = np.hypot(*np.indices((PATCH, PATCH)) - (PATCH - 1) / 2) < PATCH / 2
    pictures = [Image.fromarray(crop) for crop in crops]
    turned = np.array(
        [
            [np.asarray(own.rotate(360 * at / turns).reduce(4))[inside].ravel() for own in pictures]
            for at in range(turns)
        ],
        np.float32,
    )
    return unit(turned - turned.mean(axis=2, keepdims=True))
