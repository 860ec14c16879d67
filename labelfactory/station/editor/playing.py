"""Videos as a browser can play them."""

from fractions import Fraction
from pathlib import Path
from threading import Event, Lock

from labelfactory.core.errors import InputError
from labelfactory.core.files import fingerprint
from labelfactory.core.progress import Progress
from labelfactory.media.ticks import Ticks
from labelfactory.media.timeline import open_video
from labelfactory.report.videos import write_video
from labelfactory.run.pictures import shrunk

_COPY_FPS, _COPY_SIDE = 15, 960
_CODECS = {".mp4": ("h264", "av1"), ".m4v": ("h264",), ".mov": ("h264",), ".webm": ("vp8", "vp9", "av1")}
# A browser counts time from the file's zero, and a step table from the first frame.
_LATEST_START_S = 0.02


class Player:
    def __init__(self, scratch: Path, progress: Progress) -> None:
        self._scratch, self._progress, self._lock = scratch, progress, Lock()
        self._playable: dict[Path, tuple[Path, float]] = {}
        self.closed = Event()

    def playable(self, path: Path) -> tuple[Path, float]:
        """The video itself or a small copy, and its frames a second."""
        with self._lock:
            if path not in self._playable:
                self._playable[path] = self._made(path)
            return self._playable[path]

    def _made(self, path: Path) -> tuple[Path, float]:
        ticks, (container, stream) = Ticks(path, _COPY_FPS), open_video(path)
        with container:
            is_known = stream.codec.canonical_name in _CODECS.get(path.suffix.lower(), ())
            is_known &= stream.pix_fmt in ("yuv420p", "yuvj420p")
        timeline = ticks.timeline
        if is_known and timeline.seekable and abs(timeline.stamps[0] * timeline.time_base) < _LATEST_START_S:
            return path, len(timeline) / float(ticks.seconds)
        self._progress.say(f"Making a copy of {path.name} that a browser can play.")
        copy, pictures = self._scratch / f"{fingerprint(str(path))}.mp4", ticks.pictures(range(ticks.count))
        write_video(copy, ((self._time_of(tick), shrunk(own, _COPY_SIDE)) for tick, own in enumerate(pictures)))
        return copy, _COPY_FPS

    def _time_of(self, tick: int) -> Fraction:
        if self.closed.is_set():
            raise InputError("The editor has been closed.")
        return Fraction(tick, _COPY_FPS)
