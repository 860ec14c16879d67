"""Frames become embedded candidates."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import pixel_bounds
from labelfactory.labeling.looking.decoding import Decoded, decoded_frames
from labelfactory.labeling.looking.remembering import recall, remember
from labelfactory.labeling.looking.sights import Finder, Seen, Sight
from labelfactory.labeling.toolkit import Toolkit
from labelfactory.media.prefetch import prefetched
from labelfactory.run.footage import Footage
from labelfactory.run.frames import Frame, Shortcut
from labelfactory.run.plan import Plan
from labelfactory.run.shards import Shard

_FRAMES_A_BATCH_ON_GPU = 8


class Looker:
    def __init__(self, plan: Plan, toolkit: Toolkit, finder: Finder) -> None:
        self.plan, self._toolkit, self._finder = plan, toolkit, finder
        # A CPU gains nothing from batches, and without them a frame's result does not depend on its neighbours.
        self.batch = 1 if toolkit.device.is_cpu else _FRAMES_A_BATCH_ON_GPU

    def with_finder(self, finder: Finder) -> "Looker":
        return Looker(self.plan, self._toolkit, finder)

    def look(self, shard: Shard, footage: Footage) -> Iterator[Frame]:
        """Run the models afresh on every frame."""
        for batch in prefetched(self._batches(shard, footage)):
            yield from self.frames_of(batch)

    def frames_of(self, batch: Sequence[Decoded]) -> Iterator[Frame]:
        found = iter(self.see([Sight(item.source, item.picture) for item in batch if item.picture is not None]))
        for item in batch:
            seen = Seen(Boxes([]), 0, Shortcut.NONE) if item.picture is None else next(found)
            yield item.as_frame(seen.boxes, seen.passed_over, seen.shortcut)

    def see(self, sights: Sequence[Sight]) -> list[Seen]:
        """A box that looks as it did when it was last embedded keeps that embedding."""
        if not sights:
            return []
        found = self._finder.find(sights)
        recalled = [recall(sight, seen.boxes.xyxy) for sight, seen in zip(sights, found, strict=True)]
        crops = [
            [sight.picture.crop(pixel_bounds(box)) for box in seen.boxes.xyxy[rows < 0]]
            for sight, seen, rows in zip(sights, found, recalled, strict=True)
        ]
        embeddings = self._toolkit.embedder.embed([crop for own in crops for crop in own], self.plan.crop_side)
        fresh = np.split(embeddings.astype(np.float16), np.cumsum([len(own) for own in crops])[:-1])
        results = []
        for sight, seen, rows, own in zip(sights, found, recalled, fresh, strict=True):
            embedded = remember(sight, seen.boxes.xyxy, rows, own)
            reused = Shortcut.REUSED if (rows >= 0).any() else Shortcut.NONE
            boxes, memory = seen.boxes.with_columns(**embedded.only("embedding", "embedded_on").columns), seen.memory
            results.append(Seen(boxes, seen.passed_over, seen.shortcut | reused, replace(memory, embedded=embedded)))
        return results

    def _batches(self, shard: Shard, footage: Footage) -> Generator[list[Decoded], None, None]:
        decoded = decoded_frames(shard, footage)
        while batch := list(islice(decoded, self.batch)):
            yield batch
