"""What is fitted to the run's own guesses never judges a frame that it was fitted on, or it would only repeat them."""

import zlib

from labelfactory.run.frames import Frame

FOLDS = 4


def fold_of(frame: Frame) -> int:
    return zlib.crc32(f"{frame.origin} {frame.index}".encode()) % FOLDS
