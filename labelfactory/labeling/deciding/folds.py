"""What is fitted to the run's own guesses never judges a frame that it was fitted on, or it would only repeat them."""

import zlib

from labelfactory.run.frames import Frame

FOLDS = 4


def folds_of(frame: Frame) -> list[int]:
    """A box is in the fold of the frame that it was embedded on. `embedded_on` is 1 more than its index, if known."""
    indices = [after - 1 if after else frame.index for after in frame.boxes.get("embedded_on").tolist()]
    folds = {index: zlib.crc32(f"{frame.origin} {index}".encode()) % FOLDS for index in set(indices)}
    return [folds[index] for index in indices]
