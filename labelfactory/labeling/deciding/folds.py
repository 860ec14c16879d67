"""What is fitted to the run's own guesses never judges a frame that it was fitted on, or it would only repeat them."""

import zlib
from collections.abc import Sequence

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.run.frames import Frame

FOLDS = 4


def fold_of(frame: Frame) -> int:
    return zlib.crc32(f"{frame.origin} {frame.index}".encode()) % FOLDS


def folds_of_boxes(frames: Sequence[Frame]) -> Array:
    return np.repeat([fold_of(frame) for frame in frames], [len(frame.boxes) for frame in frames])
