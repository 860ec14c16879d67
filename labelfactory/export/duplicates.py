"""Frames that teach nothing new, and videos that are copies of another."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

import faiss
import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import iou
from labelfactory.run.frames import THUMBNAIL_SIDE, Frame

Payload = TypeVar("Payload")

# In grey levels, for any one cell of the thumbnail. Sensor noise and re-encoding stay under it.
_SAME_CELL = 6
_SAME_BOX_IOU = 0.8
_NEIGHBOURS = 8
# The memory of distinct frames starts again at this many, so that it does not grow with the footage.
_REMEMBERED_FRAMES = 50_000
_OPENING_FRAMES = 16


class _Pictures(Generic[Payload]):
    def __init__(self, cells: int) -> None:
        self._index = faiss.IndexHNSWFlat(cells, 16)
        self.held: list[tuple[bytes, Payload]] = []

    def add(self, picture: Array, payload: Payload) -> None:
        self._index.add(picture.reshape(1, -1).astype(np.float32))
        self.held.append((picture.tobytes(), payload))

    def same_as(self, picture: Array) -> Iterator[Payload]:
        """The latest picture is always tried, since a still camera gives more equal ones than a search returns."""
        nearest = self._index.search(picture.reshape(1, -1).astype(np.float32), _NEIGHBOURS)[1][0]
        for cells, payload in self.held[-1:] + [self.held[position] for position in nearest if position >= 0]:
            if np.abs(np.frombuffer(cells, np.uint8) - picture.ravel().astype(int)).max() <= _SAME_CELL:
                yield payload


class _Labels(NamedTuple):
    class_ids: list[int]
    in_shares: Array


class DuplicateFinder:
    def __init__(self) -> None:
        self._originals: _Pictures[_Labels] = _Pictures(THUMBNAIL_SIDE**2)

    def is_repeat(self, frame: Frame, labels: Boxes) -> bool:
        """Compare with earlier frames of any source. Boxes count too: a small part barely shows in a thumbnail."""
        own = _Labels(sorted(labels["class_id"].tolist()), labels.xyxy / np.array(frame.size * 2, np.float32))
        for other in self._originals.same_as(frame.thumbnail):
            overlaps = iou(own.in_shares, other.in_shares).max(axis=1, initial=0)
            if other.class_ids == own.class_ids and (overlaps >= _SAME_BOX_IOU).all():
                return True
        if len(self._originals.held) >= _REMEMBERED_FRAMES:
            self._originals = _Pictures(THUMBNAIL_SIDE**2)
        self._originals.add(frame.thumbnail, own)
        return False


class CopyFinder:
    """Videos that open with the same pictures are one recording, whatever their encoding, length or labels.

    Two still recordings of one camera may be joined too. That is safe: they are then split by time.
    """

    def __init__(self) -> None:
        self._openings: dict[str, list[Array]] = defaultdict(list)

    def see(self, digest: str, frame: Frame) -> None:
        if len(self._openings[digest]) < _OPENING_FRAMES:
            self._openings[digest].append(frame.thumbnail.copy())

    def originals(self) -> dict[str, str]:
        """For each video's digest, that of the first video with its opening."""
        known: _Pictures[str] = _Pictures(_OPENING_FRAMES * THUMBNAIL_SIDE**2)
        found = {}
        for digest, thumbnails in self._openings.items():
            opening = np.resize(thumbnails, (_OPENING_FRAMES, THUMBNAIL_SIDE, THUMBNAIL_SIDE))
            found[digest] = next(known.same_as(opening), digest)
            if found[digest] == digest:
                known.add(opening, digest)
        return found
