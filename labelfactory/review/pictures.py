"""Pictures for a browser. Each is decoded when it is asked for, so no size of run delays the start."""

import threading
from functools import lru_cache
from pathlib import PurePosixPath

from PIL import Image

from labelfactory.run.footage import Footage
from labelfactory.run.job import Source
from labelfactory.run.pictures import as_jpeg

_KEPT_PICTURES = 64


class Pictures:
    def __init__(self, footage: Footage) -> None:
        self._footage, self._lock = footage, threading.Lock()
        self._frames: dict[str, tuple[Source, int]] = {}
        self._found: set[str] = set()
        self._counts: dict[str, int] = {}
        self._cached = lru_cache(_KEPT_PICTURES)(self._jpeg)

    def offer(self, source: Source, index: int) -> str:
        """Return the path by which the App may ask for a frame. No such file exists."""
        if source.digest not in self._found:
            self._footage.locate(source)  # Media that has moved is better named now than shown as broken pictures.
            self._found.add(source.digest)
        path = str(PurePosixPath("/labelfactory", source.digest, f"{index}.jpg"))
        self._frames[path] = source, index
        return path

    def picture(self, path: str) -> Image.Image:
        """Raises `KeyError` for a path that was not offered, and `InputError` for a frame that cannot be read."""
        return self.of_frame(*self._frames[path])

    def of_frame(self, source: Source, index: int) -> Image.Image:
        with self._lock:
            return self._footage.picture(source, index)

    def count(self, source: Source) -> int:
        """Of all its frames, sampled or not."""
        if source.is_video and source.digest not in self._counts:
            with self._lock:
                self._counts[source.digest] = len(self._footage.timeline(source))
        return self._counts.get(source.digest, 1)

    def jpeg(self, path: str) -> bytes:
        return self._cached(path)

    def _jpeg(self, path: str) -> bytes:
        return as_jpeg(self.picture(path), 92)
