"""The model's masks, stored by model, frame and box, so that none is made twice."""

import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np

from labelfactory.core.arrays import Array, load_arrays, save_arrays
from labelfactory.core.errors import DamagedFileError
from labelfactory.core.shapes import Mask
from labelfactory.run.verdicts.resolve import FrameKey

# A file covers this many of a video's frames, sampled or not. A kill loses the work on one file.
_FRAMES_A_FILE = 64

# A frame's index, and a box's corners in whole pixels.
_BoxKey = tuple[int, ...]


class MaskStore:
    """It keeps the last file in memory, so go through the frames in order."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._path: Path | None = None
        self._masks: dict[_BoxKey, Mask] = {}

    def path_of(self, frame: FrameKey) -> Path:
        digest, index = frame
        return self.folder / digest[:2] / f"{digest}-{index // _FRAMES_A_FILE}.safetensors"

    def get(self, frame: FrameKey, xyxy: Array) -> list[Mask | None]:
        if (path := self.path_of(frame)) != self._path:
            self._path, self._masks = path, _read(path)
        return [self._masks.get(key) for key in _keys(frame, xyxy)]

    def add(self, made: list[tuple[FrameKey, Array, list[Mask]]]) -> None:
        """Store the masks of some frames' boxes. The frames all have one `path_of`."""
        masks = _read(path := self.path_of(made[0][0]))
        for frame, xyxy, own in made:
            masks |= zip(_keys(frame, xyxy), own, strict=True)
        bits = np.packbits(np.concatenate([mask.pixels.ravel() for mask in masks.values()]))
        arrays: dict[str, Array] = {
            "boxes": np.array(list(masks), np.int32),
            "bounds": np.array([mask.bounds for mask in masks.values()], np.int32),
            "bits": np.frombuffer(zlib.compress(bits.tobytes()), np.uint8),
        }
        save_arrays(path, {}, arrays)
        self._path = None


def _keys(frame: FrameKey, xyxy: Array) -> list[_BoxKey]:
    return [(frame[1], *corners) for corners in np.rint(xyxy).astype(int).tolist()]


def _read(path: Path) -> dict[_BoxKey, Mask]:
    masks: dict[_BoxKey, Mask] = {}
    with suppress(DamagedFileError):  # Missing or damaged masks are made again.
        arrays, start = load_arrays(path)[1], 0
        bits = np.unpackbits(np.frombuffer(zlib.decompress(arrays["bits"].tobytes()), np.uint8)).view(bool)
        for key, (left, top, right, bottom) in zip(arrays["boxes"].tolist(), arrays["bounds"].tolist(), strict=True):
            end = start + (bottom - top) * (right - left)
            masks[tuple(key)], start = Mask(left, top, bits[start:end].reshape(bottom - top, right - left)), end
    return masks
