"""Batches of training crops with each cell's targets. They are made ahead in threads, so that a GPU need not wait."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.detector.augmenting import Cropper, TrainingCrop

# The network gives a box every so many pixels. One level is enough, since frames are resized to suit the parts.
CELL = 8
# A part's cells lie within this share of its size from its centre, and within so many cells.
_CENTRE_SHARE, _CENTRE_CELLS = 0.25, 2.0


class Batch(NamedTuple):
    pixels: Array
    # For each crop and cell: its box, its class, its share of that box's weight, and which of its logits count.
    boxes: Array
    classes: Array
    weights: Array
    heard: Array


class Batches:
    """A batch depends only on the seed and its step."""

    def __init__(self, cropper: Cropper, size: int, classes: int, seed: int, ahead: int) -> None:
        self._cropper, self._size, self._classes, self._seed, self._ahead = cropper, size, classes, seed, ahead
        self._centres = (np.mgrid[: cropper.side // CELL, : cropper.side // CELL][::-1].reshape(2, -1).T + 0.5) * CELL
        self._threads, self._coming = ThreadPoolExecutor(max(1, ahead)), dict[int, Future[Batch]]()

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def at(self, step: int) -> Batch:
        steps = range(step, step + self._ahead + 1)
        self._coming = {own: self._coming.get(own) or self._threads.submit(self._make, own) for own in steps}
        return self._coming[step].result()

    def _make(self, step: int) -> Batch:
        random = np.random.default_rng([self._seed, step])
        crops = [self._cropper.draw(random, step * self._size) for _ in range(self._size)]
        return Batch(*map(np.stack, zip(*((crop.pixels, *self._targets(crop)) for crop in crops), strict=True)))

    def _targets(self, crop: TrainingCrop) -> tuple[Array, Array, Array, Array]:
        (x, y), count = self._centres.T[..., None], len(self._centres)
        # A cell on no part still needs a box with an area, though its weight is 0.
        boxes, classes = np.tile(np.array([0, 0, 1, 1], np.float32), (count, 1)), np.zeros(count, np.int64)
        weights = np.zeros(count, np.float32)
        if len(crop.boxes):
            reach = np.minimum(_CENTRE_SHARE * crop.boxes.sizes, _CENTRE_CELLS * CELL).clip(CELL / 2)
            middles = crop.boxes.xyxy.reshape(-1, 2, 2).mean(axis=1)
            apart = np.maximum(np.abs(x - middles[:, 0]) / reach[:, 0], np.abs(y - middles[:, 1]) / reach[:, 1])
            owner, near = apart.argmin(axis=1), apart.min(axis=1) <= 1
            boxes, classes = crop.boxes.xyxy[owner], crop.boxes["class_id"][owner].astype(np.int64)
            weights[near] = 1 / np.bincount(owner[near])[owner[near]]
        left, top, right, bottom = crop.ignored.T
        ignored = ((left <= x) & (x <= right) & (top <= y) & (y <= bottom)).any(axis=1)
        is_labelled = np.array([class_id in crop.class_ids for class_id in range(self._classes)])
        return boxes, classes, weights, (~ignored[:, None] & is_labelled) | (weights > 0)[:, None]
