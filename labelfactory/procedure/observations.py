"""What is seen in a video, five times a second: its features, and which objects are in view."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array
from labelfactory.core.cache import FEATURES
from labelfactory.core.errors import InputError
from labelfactory.core.progress import Progress
from labelfactory.media.prefetch import prefetched
from labelfactory.media.ticks import Ticks
from labelfactory.procedure.objects.finder import ObjectFinder
from labelfactory.segmentation.features.extractor import FeatureExtractor, block_names
from labelfactory.segmentation.features.motion import Point
from labelfactory.segmentation.features.videos import VideoFeatures
from labelfactory.segmentation.settings import VIDEO_FPS, FeatureSettings

FPS, MAX_HOURS = VIDEO_FPS, 2
BLOCKS = sorted(block_names(FeatureSettings()))
_FRAMES_PER_PIECE = 100


@dataclass(frozen=True)
class Observations:
    features: dict[str, Array]
    # (ticks, classes)
    in_view: Array


def joined(features: Mapping[str, Array]) -> Array:
    return np.concatenate([features[name] for name in BLOCKS], axis=1, dtype=np.float32)


def open_ticks(video: Path) -> Ticks:
    if not video.is_file():
        raise InputError(f"{video} is not a file. Give a video.")
    if (ticks := Ticks(video, FPS)).seconds > MAX_HOURS * 3600:
        raise InputError(f"{video} is over the limit of {MAX_HOURS} hours. Split it, or use `segment` for a shift.")
    return ticks


def observe(
    ticks: Ticks, extractor: FeatureExtractor, work_area: Point, finder: ObjectFinder | None, progress: Progress
) -> Observations:
    """Both are cached, so a second call resumes."""
    video = VideoFeatures(ticks, extractor, work_area=work_area)
    with progress.stage(f"Reading {ticks.path.name}", ticks.count, "frames") as advance:
        pieces = list(video.pieces(BLOCKS, advance))
    features = {name: np.concatenate([piece[name] for piece in pieces]) for name in BLOCKS}
    in_view = _in_view(ticks, finder, progress) if finder else np.zeros((ticks.count, 0), bool)
    return Observations(features, in_view)


def detection_interval(finder: ObjectFinder | None) -> int:
    return round(finder.seconds_between_detections * FPS) if finder else 1


def objects_in(picture: Image.Image, finder: ObjectFinder) -> Array:
    return np.isin(np.arange(len(finder.classes)), finder.find(picture)["class_id"])


def _in_view(ticks: Ticks, finder: ObjectFinder, progress: Progress) -> Array:
    every = detection_interval(finder)
    sampled, pieces = range(0, ticks.count, every), []
    with progress.stage("Finding objects", len(sampled), "frames") as advance:
        for start in range(0, len(sampled), _FRAMES_PER_PIECE):
            own, key = sampled[start : start + _FRAMES_PER_PIECE], [ticks.digest, finder.digest, every, start]
            if (piece := FEATURES.get(key)) is None:
                piece = np.zeros((len(own), len(finder.classes)), bool)
                for at, picture in enumerate(prefetched(ticks.pictures(own))):
                    piece[at] = objects_in(picture, finder)
                    advance(1)
                FEATURES.put(key, piece)
            else:
                advance(len(own))
            pieces.append(piece)
    nearest = (np.arange(ticks.count) + every // 2) // every
    return np.take(np.concatenate(pieces), nearest, axis=0, mode="clip")
