"""One video's features, made five minutes at a time and cached."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

import numpy as np

from labelfactory.core.arrays import Array, spread
from labelfactory.core.cache import FEATURES
from labelfactory.core.progress import Advance
from labelfactory.media.prefetch import prefetched
from labelfactory.media.ticks import Ticks
from labelfactory.segmentation.features.extractor import FeatureExtractor
from labelfactory.segmentation.features.motion import Point, activity_of, changes, motion_map, thumbnail

PIECE_FRAMES = 1500
_BATCH = 16
# Raise it when the same video would give other features.
_CACHE_VERSION = 3
# The work area is found from this many bursts of frames, or from all of a shorter video.
_BURSTS, _BURST_FRAMES = 40, 10


class VideoFeatures:
    def __init__(
        self, ticks: Ticks, extractor: FeatureExtractor, count: int | None = None, work_area: Point | None = None
    ) -> None:
        """`count` is the first camera's number of frames, where this is another's.

        Crops of different videos are far more alike if they are of one `work_area`. With none, the video's own is used.
        """
        self.work_area = work_area
        self._ticks, self._extractor, self._count = ticks, extractor, count or ticks.count
        self._key = [_CACHE_VERSION, ticks.digest, ticks.fps, ticks.offset_s, self._count, extractor.side]

    def pieces(
        self, blocks: Collection[str], advance: Advance, starts: Sequence[int] = ()
    ) -> Iterator[dict[str, Array]]:
        for start in starts or range(0, self._count, PIECE_FRAMES):
            keys = {name: [self._key, start, self._extractor.key(name)] for name in blocks}
            for name in (name for name in blocks if self.work_area and name.endswith(("/work-area", "/hands"))):
                keys[name].append(self.work_area)
            piece = {name: values for name, key in keys.items() if (values := FEATURES.get(key)) is not None}
            frames = range(start, min(start + PIECE_FRAMES, self._count))
            if missing := keys.keys() - piece.keys():
                piece |= self._made(missing, frames, advance)
                for name in missing:
                    FEATURES.put(keys[name], piece[name])
                FEATURES.trim()
            else:
                advance(len(frames))
            yield piece

    @cached_property
    def activity(self) -> Array:
        if (known := FEATURES.get([self._key, "activity"])) is not None:
            return known
        starts = _BURST_FRAMES * np.array(spread(max(1, self._count // _BURST_FRAMES), _BURSTS))
        ticks = (starts[:, None] + np.arange(_BURST_FRAMES)).ravel()
        thumbnails = [*map(thumbnail, self._ticks.pictures(ticks, self._extractor.side))]
        FEATURES.put([self._key, "activity"], activity := activity_of(changes(thumbnails)))
        return activity

    def _made(self, blocks: set[str], frames: range, advance: Advance) -> dict[str, Array]:
        extract = self._extractor.for_batches(blocks - {"motion"}, self.activity, self.work_area)
        thumbnails, batch, parts = [], [], []
        for tick, picture in zip(frames, prefetched(self._ticks.pictures(frames, self._extractor.side)), strict=True):
            thumbnails.append(thumbnail(picture))
            batch.append((tick / self._ticks.fps, picture))
            if len(batch) == _BATCH or tick == frames[-1]:
                parts.append(extract(batch))
                advance(len(batch))
                batch = []
        moving = changes([thumbnails[min(1, len(thumbnails) - 1)], *thumbnails, thumbnails[-min(2, len(thumbnails))]])
        piece = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return piece | ({"motion": np.array([*map(motion_map, moving)], np.float16)} if "motion" in blocks else {})
