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
from labelfactory.core.progress import SILENT, Progress
from labelfactory.detector.card import read_card
from labelfactory.detector.detector import Detector
from labelfactory.models.store import revision
from labelfactory.segmentation.features.motion import Point, area_around, busiest_point
from labelfactory.segmentation.settings import FeatureSettings

if TYPE_CHECKING:
    from labelfactory.models.backbones import Backbone

# A tuned head reads the frozen features, and a network from scratch the pixels.
STORED_AS = {"frozen": "frozen", "tuned": "frozen", "scratch": "pixels"}
PICTURE_SIZE, _PAPER_SIZE, _PIXELS_SIZE = (224, 128), (224, 224), (64, 64)
_CELLS = (2, 3)
# The work area of such a frame still fills `PICTURE_SIZE`.
_SIDE = 360
# The crop moves this share of the way to the hands at each frame.
_FOLLOWING = 0.5
Extract = Callable[[Sequence[tuple[float, Image.Image]]], dict[str, Array]]


def block_names(features: FeatureSettings) -> dict[str, str]:
    """Each block that a model reads, and the stored one that it comes from."""
    names: dict[str, str] = {kind: kind for kind in features.kinds if kind not in STORED_AS}
    for kind in (kind for kind in features.kinds if kind in STORED_AS):
        names |= {f"{kind}/{view}": f"{STORED_AS[kind]}/{view}" for view in features.views}
    return names


class FeatureExtractor:
    """It loads a model only when a block needs it."""

    def __init__(self, features: FeatureSettings, device: str = "auto", progress: Progress = SILENT) -> None:
        if "boxes" in features.kinds and not features.detector:
            raise InputError("The features `boxes` come from a trained detector. Give --detector too.")
        self.features, self._device, self._progress = features, device, progress

    @cached_property
    def digests(self) -> dict[str, str]:
        features, found = self.features, {}
        if {"frozen", "tuned"} & set(features.kinds):
            found["backbone"] = revision(features.backbone)
        if features.detector and "boxes" in features.kinds:
            found["detector"] = read_card(features.detector).model_digest
        return found

    @property
    def side(self) -> int | None:
        """The shorter side to which frames may be shrunk. Hands, boxes and other backbones may need every pixel."""
        features, usual = self.features, FeatureSettings()
        is_usual = (features.backbone, features.pooling) == (usual.backbone, usual.pooling)
        return (
            _SIDE
            if is_usual and {"boxes", "landmarks", "hands"}.isdisjoint([*features.kinds, *features.views])
            else None
        )

    def key(self, block: str) -> str:
        kind = block.partition("/")[0]
        depends = {
            "frozen": [self.digests.get("backbone"), self.features.pooling],
            "boxes": self.digests.get("detector"),
        }
        return fingerprint([block, depends.get(kind)])

    def for_batches(self, blocks: Collection[str], activity: Array, work_area: Point | None = None) -> Extract:
        """Return a function of successive batches of timed frames. `motion` is not among its blocks."""
        usual = np.array(work_area) if work_area else busiest_point(activity)
        wants_hands = any(name.endswith(("/hands", "landmarks")) for name in blocks)
        hand_tracker, point = self._finder.new_tracker() if wants_hands else None, usual.copy()

        def extract(frames: Sequence[tuple[float, Image.Image]]) -> dict[str, Array]:
            pictures, hands, near_hands = [picture for _, picture in frames], [], []
            for time, picture in frames if hand_tracker else ():
                assert hand_tracker
                points = by_side(hand_tracker.step(pixels := np.asarray(picture), time), pixels)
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

        return extract

    def _frozen(self, pictures: Sequence[Image.Image], activity: Array | None) -> Array:
        """A whole frame is averaged by where it is busy, since most of it never changes. A crop keeps its cells."""
        from torch.nn.functional import adaptive_avg_pool2d

        if self.features.pooling == "paper":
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

        return Backbone(
            self.features.backbone, -1 if self.features.pooling == "paper" else -2, choose_device(self._device)
        )

    @cached_property
    def _detector(self) -> Detector:
        assert self.features.detector
        return Detector(self.features.detector, device=self._device)

    @cached_property
    def _finder(self) -> HandFinder:
        return HandFinder(HandSettings(networks=self.features.networks), self._progress)
