"""Telling whether a detector was trained on a frame, on one beside it, or on a copy of it."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import ExifTags, Image

from labelfactory.core.arrays import Array, load_arrays, save_arrays
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import DamagedFileError
from labelfactory.core.geometry import overlapping
from labelfactory.detector.card import DetectorCard
from labelfactory.detector.examples import Example
from labelfactory.formats.pairing import exported_from, plain_name, video_and_index
from labelfactory.media.photos import read_photo
from labelfactory.quality.matching import MATCH_IOU
from labelfactory.run.frames import THUMBNAIL_SIDE
from labelfactory.run.verdicts.log import Place
from labelfactory.run.verdicts.resolve import nearness_to

SEEN_NAME = "pictures-seen.safetensors"
# In grey levels, for any cell of a thumbnail. Resizing a picture and saving it again stay within it.
_SAME_CELL = 2
# A JPEG decodes much more quickly at a fraction of its size. From this side up, its thumbnail is the same.
_DRAFT_SIDE = 16 * THUMBNAIL_SIDE


class SeenFrames:
    def __init__(self, model: Path, card: DetectorCard) -> None:
        self._card = card
        self.has_frame = nearness_to(
            Place(digest=digest, index=0, time_s=time) for digest, times in card.frames_seen.items() for time in times
        )
        self._by_opening = {digest[:10]: digest for digest in card.frames_seen}
        self._thumbnails, self._labels = np.zeros((0, THUMBNAIL_SIDE**2), np.int16), list[Boxes]()
        with suppress(DamagedFileError):  # Older models have no such file.
            arrays = load_arrays(model / SEEN_NAME)[1]
            self._thumbnails = arrays["thumbnails"].astype(np.int16)
            self._labels = Boxes(arrays["xyxy"]).split(arrays["counts"].tolist())

    def has_name(self, picture_name: str) -> bool:
        """For a picture that `export` or `review export` wrote, whose name says which frame it is."""
        videos, frames = self._card.videos_seen, []
        if (exported := exported_from(picture_name)) and exported[0] in self._by_opening:
            frames.append((self._by_opening[exported[0]], exported[1]))
        if handed_off := video_and_index(picture_name):
            name = PurePosixPath(handed_off[0]).name
            alike = (digest for digest, own in videos.items() if PurePosixPath(plain_name(own.name)).name == name)
            frames += [(digest, handed_off[1]) for digest in alike]
        return any(
            self.has_frame(digest, index / videos[digest].fps if digest in videos else None)
            for digest, index in frames
            if digest in videos or not index
        )

    @property
    def has_pictures(self) -> bool:
        return bool(self._labels)

    def has_copy(self, picture: Image.Image, parts: Array) -> bool:
        """Small parts barely show in a thumbnail, so most of the picture's `parts` must lie where the other's did."""
        if not (len(parts) and self._labels):
            return False
        own, shares = _thumbnail(picture), parts / (picture.size * 2)
        near = np.flatnonzero(np.abs(self._thumbnails[:, 0] - own[0]) <= _SAME_CELL)
        alike = near[np.abs(self._thumbnails[near] - own).max(axis=1) <= _SAME_CELL]
        return any(overlapping(shares, self._labels[at].xyxy, MATCH_IOU).mean() > 0.5 for at in alike.tolist())


def write_seen(path: Path, examples: Sequence[Example]) -> None:
    labelled = [own for own in examples if len(own.boxes)]
    arrays = {
        "thumbnails": np.stack([_thumbnail(_small_copy(own.path)) for own in labelled]),
        "xyxy": np.vstack([own.boxes.xyxy / (own.size * 2) for own in labelled]).astype(np.float32),
        "counts": np.array([len(own.boxes) for own in labelled], np.int32),
    }
    save_arrays(path, {}, arrays)


def _small_copy(path: Path) -> Image.Image:
    with Image.open(path) as image:
        if (image.format, image.mode) == ("JPEG", "RGB") and image.getexif().get(ExifTags.Base.Orientation, 1) == 1:
            image.draft("RGB", (_DRAFT_SIDE, _DRAFT_SIDE))
            return image.copy()
    return read_photo(path)


def _thumbnail(picture: Image.Image) -> Array:
    return np.asarray(picture.resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BILINEAR).convert("L")).ravel()
