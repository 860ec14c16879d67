"""Frames that teach nothing new, and videos that are copies of another."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Generic, TypeVar

import faiss
import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import Overlaps
from labelfactory.run.frames import THUMBNAIL_SIDE, Frame

Payload = TypeVar("Payload")

# In grey levels, for any one cell of the thumbnail. Sensor noise and re-encoding stay under it.
_SAME_CELL = 6
_SAME_BOX_IOU = 0.8
_NEIGHBOURS = 8
# A distinct frame takes about 0.6 kB. The memory starts again at this many, so that it stays bounded.
_REMEMBERED_FRAMES = 500_000
_OPENING_FRAMES = 16


class _Pictures(Generic[Payload]):
    """A graph index, whose search slows with the logarithm of its size. It stores a byte a cell."""

    def __init__(self, cells: int) -> None:
        self._index = faiss.index_factory(cells, "HNSW16,SQ8_direct")
        self.held: list[Payload] = []

    def add(self, picture: Array, payload: Payload) -> None:
        self._index.add(picture.reshape(1, -1).astype(np.float32))
        self.held.append(payload)

    def same_as(self, picture: Array) -> Iterator[Payload]:
        cells = picture.reshape(1, -1).astype(np.float32)
        for position in self._near(cells):
            if position >= 0 and np.abs(self._index.reconstruct(position) - cells).max() <= _SAME_CELL:
                yield self.held[position]

    def _near(self, cells: Array) -> Iterator[int]:
        """The latest comes first: a still camera gives more equal pictures than a search returns, and needs none."""
        yield len(self.held) - 1
        yield from self._index.search(cells, _NEIGHBOURS)[1][0].tolist()


class DuplicateFinder:
    def __init__(self) -> None:
        # With each picture, the bytes of its sorted class ids and of its boxes in shares of the frame.
        self._originals: _Pictures[bytes] = _Pictures(THUMBNAIL_SIDE**2)

    def is_repeat(self, frame: Frame, labels: Boxes) -> bool:
        """Compare with earlier frames of any source, and remember this one if it is new."""
        if not (repeats := self.holds(frame, labels)):
            self.add(frame, labels)
        return repeats

    def holds(self, frame: Frame, labels: Boxes) -> bool:
        """Boxes count too: a small part barely shows in a thumbnail."""
        own = _in_shares(frame, labels)
        others = (
            np.frombuffer(stored, np.float32).reshape(-1, 5) for stored in self._originals.same_as(frame.thumbnail)
        )
        alike = (Overlaps(own[:, 1:], other[:, 1:]) for other in others if np.array_equal(own[:, 0], other[:, 0]))
        return any(pairs.any(pairs.iou >= _SAME_BOX_IOU).all() for pairs in alike)

    def add(self, frame: Frame, labels: Boxes) -> None:
        if len(self._originals.held) >= _REMEMBERED_FRAMES:
            self._originals = _Pictures(THUMBNAIL_SIDE**2)
        self._originals.add(frame.thumbnail, _in_shares(frame, labels).tobytes())


def _in_shares(frame: Frame, labels: Boxes) -> Array:
    return np.column_stack([np.sort(labels["class_id"]), labels.xyxy / (frame.size * 2)]).astype(np.float32)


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
