"""Frames become embedded candidates. A box is embedded again only when its appearance has changed."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import iou, pixel_bounds
from labelfactory.labeling.extraction.candidates import (
    Candidates,
    DecodedFrame,
    Finder,
    FrameInput,
    decoded_frames,
)
from labelfactory.media.prefetch import prefetched
from labelfactory.run.footage import Footage
from labelfactory.run.frames import Frame, Shortcut
from labelfactory.run.shards import Shard

_FRAMES_A_BATCH_ON_GPU = 8

_SAME_FRAMING_IOU = 0.8
# Parts of two classes may differ in one small mark, so no cell of the crop may have changed by more than this.
_CELLS, _SAME_CELL = 12, 20


@dataclass(frozen=True)
class CandidateExtractor:
    source: Finder
    # The typical side of the smaller parts, in the footage's pixels.
    part_side: float
    on_cpu: bool

    @property
    def batch(self) -> int:
        """A CPU gains nothing from batches, and without them a frame's result does not depend on its neighbours."""
        return 1 if self.on_cpu else _FRAMES_A_BATCH_ON_GPU

    def extract_shard(self, shard: Shard, footage: Footage) -> Iterator[Frame]:
        """Run the models afresh on every frame."""
        for batch in prefetched(self._batches(shard, footage)):
            yield from self.frames_of(batch)

    def frames_of(self, batch: Sequence[DecodedFrame]) -> Iterator[Frame]:
        found = iter(
            self.source.find([FrameInput(item.source, item.picture) for item in batch if item.picture is not None])
        )
        for item in batch:
            candidates = Candidates(Boxes([]), 0, Shortcut.NONE) if item.picture is None else next(found)
            yield item.as_frame(candidates.boxes, candidates.passed_over, candidates.shortcut)

    def _batches(self, shard: Shard, footage: Footage) -> Generator[list[DecodedFrame], None, None]:
        decoded = decoded_frames(shard, footage)
        while batch := list(islice(decoded, self.batch)):
            yield batch


class Embedded:
    """Adds the embedding of its crop to each candidate of another source."""

    def __init__(self, source: Finder, embed: Callable[[Sequence[Image.Image]], Array]) -> None:
        self._source, self._embed = source, embed

    def find(self, inputs: Sequence[FrameInput]) -> list[Candidates]:
        """A box that looks as it did when it was last embedded keeps that embedding."""
        if not inputs:
            return []
        found = self._source.find(inputs)
        cached = [
            cached_rows(frame_input, candidates.boxes.xyxy)
            for frame_input, candidates in zip(inputs, found, strict=True)
        ]
        crops = [
            [frame_input.picture.crop(pixel_bounds(box)) for box in candidates.boxes.xyxy[rows < 0]]
            for frame_input, candidates, rows in zip(inputs, found, cached, strict=True)
        ]
        embeddings = self._embed([crop for own in crops for crop in own])
        fresh = np.split(embeddings.astype(np.float16), np.cumsum([len(own) for own in crops])[:-1])
        results = []
        for frame_input, candidates, rows, own in zip(inputs, found, cached, fresh, strict=True):
            embedded = cache_embeddings(frame_input, candidates.boxes.xyxy, rows, own)
            reused = Shortcut.REUSED if (rows >= 0).any() else Shortcut.NONE
            boxes, cache = (
                candidates.boxes.with_columns(**embedded.only("embedding", "embedded_on").columns),
                candidates.cache,
            )
            results.append(
                Candidates(
                    boxes, candidates.passed_over, candidates.shortcut | reused, replace(cache, embedded=embedded)
                )
            )
        return results


def cached_rows(frame_input: FrameInput, xyxy: Array) -> Array:
    """For each box, the row of the frame's cache whose embedding still serves, or -1."""
    known, rows = frame_input.cache.embedded, np.full(len(xyxy), -1)
    if not len(known):
        return rows
    overlap = iou(xyxy, known.xyxy)
    near = np.flatnonzero(overlap.max(axis=1) >= _SAME_FRAMING_IOU)
    nearest = overlap[near].argmax(axis=1)
    change = np.abs(_cells(frame_input.picture, known.xyxy[nearest]).astype(int) - known["cells"][nearest])
    rows[near] = np.where(change.max(axis=1) <= _SAME_CELL, nearest, -1)
    return rows


def cache_embeddings(frame_input: FrameInput, xyxy: Array, cached: Array, fresh: Array) -> Boxes:
    """Return where each box's embedding was taken, in order. `fresh` has those that `cached_rows` did not find."""
    new = Boxes(xyxy[cached < 0], embedding=fresh)
    if frame_input.preview is None:
        return new
    new = new.with_columns(
        cells=_cells(frame_input.picture, new.xyxy), embedded_on=np.full(len(new), frame_input.index + 1, np.int32)
    )
    order = np.argsort(np.argsort(cached >= 0, kind="stable"))
    return Boxes.join([new, frame_input.cache.embedded.take(cached[cached >= 0])]).take(order)


def _cells(picture: Image.Image, xyxy: Array) -> Array:
    inside = xyxy.clip(0, picture.size * 2).tolist()
    crops = [np.asarray(picture.resize((_CELLS, _CELLS), Image.Resampling.BILINEAR, box)) for box in inside]
    return np.array(crops, np.uint8).reshape(len(xyxy), 3 * _CELLS**2)
