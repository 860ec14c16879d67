"""Frames that teach nothing new: the same picture with the same boxes."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import faiss
import numpy as np

from labelfactory.core.geometry import iou
from labelfactory.export.items import Item
from labelfactory.run.frames import THUMBNAIL_SIDE

# In grey levels, for any one cell of the thumbnail. Sensor noise and re-encoding stay under it.
_SAME_CELL = 6
_SAME_BOX_IOU = 0.8
_NEIGHBOURS = 8
# A video with this share of its labelled frames repeated from one other is a copy of it.
_COPY_SHARE = 0.8


class DuplicateFinder:
    def __init__(self) -> None:
        self._index = faiss.IndexHNSWFlat(THUMBNAIL_SIDE**2, 16)
        self._originals: list[Item] = []
        self._labelled: Counter[str] = Counter()
        self._repeated: dict[str, Counter[str]] = defaultdict(Counter)

    def is_repeat(self, item: Item) -> bool:
        """Compare with every earlier original of any source, and remember the item if it is new."""
        vector = item.frame.thumbnail.reshape(1, -1).astype(np.float32)
        nearest = [position for position in self._index.search(vector, _NEIGHBOURS)[1][0] if position >= 0]
        suspects = self._originals[-1:] + [self._originals[position] for position in nearest]
        original = next((other for other in suspects if _same(item, other)), None)
        if len(item.labels):
            self._labelled[item.source.digest] += 1
            if original is not None and original.source.digest != item.source.digest:
                self._repeated[item.source.digest][original.source.digest] += 1
        if original is None:
            self._index.add(vector)
            self._originals.append(item)
        return original is not None

    def name_recordings(self, items: Sequence[Item]) -> None:
        """Give a re-encoded copy its original's `recording`, so that the two are split as one."""
        original_of: dict[str, str] = {}
        for digest, repeats in self._repeated.items():
            original, count = repeats.most_common(1)[0]
            if count >= _COPY_SHARE * self._labelled[digest]:
                original_of[digest] = original_of.get(original, original)
        for item in items:
            item.recording = original_of.get(item.source.digest, item.source.digest)


def _same(first: Item, second: Item) -> bool:
    if sorted(first.labels["class_id"]) != sorted(second.labels["class_id"]):
        return False
    if np.abs(first.frame.thumbnail.astype(int) - second.frame.thumbnail).max() > _SAME_CELL:
        return False
    # A small part can move without changing the thumbnail.
    overlap = iou(*(item.labels.xyxy / (item.frame.size * 2) for item in (first, second)))
    return bool((overlap.max(axis=1, initial=0) >= _SAME_BOX_IOU).all())
