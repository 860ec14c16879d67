"""Frames to blocks of features. A block's name is its kind and, for pictures, its view: `frozen/overview`."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import cv2
import numpy as np
from PIL import Image

from labelfactory.actions.hands.finder import HandFinder, HandSettings, by_side
from labelfactory.core.arrays import Array
from labelfactory.core.errors import InputError
from labelfactory.core.files import fingerprint
from labelfactory.detector.card import read_card
from labelfactory.detector.detector import Detector
from labelfactory.models.store import revision
from labelfactory.segmentation.features.motion import area_around, busiest_point
from labelfactory.segmentation.settings import Looks

if TYPE_CHECKING:
    from labelfactory.models.backbones import Backbone

# A tuned head reads the frozen features, and a network from scratch the pixels.
STORED_AS = {"frozen": "frozen", "tuned": "frozen", "scratch": "pixels"}
PICTURE_SIZE, _PAPER_SIZE, _PIXELS_SIZE = (224, 128), (224, 224), (64, 64)
_CELLS = (2, 3)
# The crop moves this share of the way to the hands at each frame.
_FOLLOWING = 0.5
Describe = Callable[[Sequence[tuple[float, Image.Image]]], dict[str, Array]]


def block_names(looks: Looks) -> dict[str, str]:
    """Each block that a model reads, and the stored one that it comes from."""
    names: dict[str, str] = {kind: kind for kind in looks.kinds if kind not in STORED_AS}
    for kind in (kind for kind in looks.kinds if kind in STORED_AS):
        names |= {f"{kind}/{view}": f"{STORED_AS[kind]}/{view}" for view in looks.views}
    return names


class Describer:
    """It loads a model only when a block needs it."""

    def __init__(self, looks: Looks, device: str = "auto") -> None:
        if "boxes" in looks.kinds and not looks.detector:
            raise InputError("The features `boxes` come from a trained detector. Give --detector too.")
        self.looks, self._device = looks, device

    @cached_property
    def digests(self) -> dict[str, str]:
        looks, found = self.looks, {}
        if {"frozen", "tuned"} & set(looks.kinds):
            found["backbone"] = revision(looks.backbone)
        if looks.detector and "boxes" in looks.kinds:
            found["detector"] = read_card(looks.detector).model_digest
        return found

    def key(self, block: str) -> str:
        kind = block.partition("/")[0]
        depends = {"frozen": [self.digests.get("backbone"), self.looks.pooling], "boxes": self.digests.get("detector")}
        return fingerprint([block, depends.get(kind)])

    def following(self, blocks: Collection[str], activity: Array) -> Describe:
        """Return a function of successive batches of timed frames. `motion` is not among its blocks."""
        usual, wants_hands = busiest_point(activity), any(name.endswith(("/hands", "landmarks")) for name in blocks)
        follower, point = self._finder.follower() if wants_hands else None, usual.copy()

        def describe(frames: Sequence[tuple[float, Image.Image]]) -> dict[str, Array]:
            pictures, hands, near_hands = [picture for _, picture in frames], [], []
            for time, picture in frames if follower else ():
                assert follower
                points = by_side(follower.step(pixels := np.asarray(picture), time), pixels)
                if np.isfinite(points).any():
                    point[:] += _FOLLOWING * (np.nanmean(points[..., :2], axis=(0, 1)) - point)
                hands.append(points * (picture.width / picture.height, 1, picture.width / picture.height))
                near_hands.append(area_around(picture, point))
            views = {"overview": pictures, "work-area": [area_around(own, usual) for own in pictures]}
            views["hands"], found = near_hands, {}
            for name in blocks:
                kind, _, view = name.partition("/")
                if kind == "frozen":
                    found[name] = self._frozen(views[view], activity if view == "overview" else None)
                elif kind == "pixels":
                    found[name] = np.array([own.resize(_PIXELS_SIZE, Image.Resampling.BOX) for own in views[view]])
                else:
                    found[name] = np.array(hands if kind == "landmarks" else [*map(self._boxes, pictures)], np.float32)
            return found

        return describe

    def _frozen(self, pictures: Sequence[Image.Image], activity: Array | None) -> Array:
        """A whole frame is averaged by where it is busy, since most of it never changes. A crop keeps its cells."""
        from torch.nn.functional import adaptive_avg_pool2d

        if self.looks.pooling == "paper":
            return np.asarray(self._backbone.maps(pictures, _PAPER_SIZE).mean(dim=(2, 3)), np.float16)
        maps = self._backbone.maps(pictures, PICTURE_SIZE)
        if activity is None:
            return np.asarray(adaptive_avg_pool2d(maps, _CELLS).flatten(1), np.float16)
        weights = cv2.resize(activity, tuple(maps.shape[:1:-1]), interpolation=cv2.INTER_AREA)
        return np.asarray(np.tensordot(maps.numpy(), weights / weights.sum(), 2), np.float16)

    def _boxes(self, picture: Image.Image) -> Array:
        """For each class: its count, and the score and corners of its best box, or NaN."""
        found = self._detector.find(picture).moved((1 / picture.width, 1 / picture.height))
        rows = np.tile([0, 0, *[np.nan] * 4], (len(self._detector.card.classes), 1))
        for class_id, first, count in zip(*np.unique(found["class_id"], True, return_counts=True), strict=True):
            rows[class_id] = count, found["score"][first], *found.xyxy[first]
        return rows.ravel()

    @cached_property
    def _backbone(self) -> "Backbone":
        from labelfactory.models.backbones import Backbone
        from labelfactory.models.device import choose_device

        return Backbone(self.looks.backbone, -1 if self.looks.pooling == "paper" else -2, choose_device(self._device))

    @cached_property
    def _detector(self) -> Detector:
        assert self.looks.detector
        return Detector(self.looks.detector)

    @cached_property
    def _finder(self) -> HandFinder:
        return HandFinder(HandSettings(networks=self.looks.networks))
