"""A trained detector on a camera or a stream, with its events as they happen."""

import time
from collections.abc import Generator, Sequence
from contextlib import closing
from datetime import datetime, timedelta
from itertools import chain

from labelfactory.core.files import StrPath
from labelfactory.core.progress import SILENT, Progress
from labelfactory.detector.detector import DOUBTFUL_SHARE, Detector
from labelfactory.detector.runtimes import RuntimeName
from labelfactory.media.live import LiveSource
from labelfactory.tracking.counting import Event, EventCounter, Totals
from labelfactory.tracking.places import Typed, places_of

# With no line or zone, the events say when a part comes into view and goes.
_WHOLE_VIEW = "view=-99999,-99999,99999,-99999,99999,99999,-99999,99999"


class Watcher:
    """`source` is an RTSP address, or a camera's number. Lines and zones are as in `count`."""

    def __init__(
        self,
        model: StrPath,
        source: str | int,
        lines: Sequence[Typed] = (),
        zones: Sequence[Typed] = (),
        runtime: RuntimeName = "auto",
        progress: Progress = SILENT,
    ) -> None:
        self.places, self.totals = places_of(lines, zones) or places_of(zones=[_WHOLE_VIEW]), Totals()
        self.source, self._detector = LiveSource(str(source), progress), Detector(model, runtime)
        self._counter = EventCounter(self.source.name, self.places, self._detector.card.classes, self.totals)
        self._progress, self._started, self._is_stopped = progress, time.monotonic(), False
        self.processed = 0

    def stop(self) -> None:
        """End `events`, from a signal's handler or another thread."""
        self._is_stopped = True

    def events(
        self, seconds: float | None = None, fps: float | None = None
    ) -> Generator[tuple[datetime, Event], None, None]:
        """Yield each event with its time of day, for so many `seconds` from the first frame or until `stop`.

        `fps` limits the frames that are processed each second.
        """
        with closing(self._watch(seconds or float("inf"), 1 / fps if fps else 0)) as batches:
            for event in chain.from_iterable(batches):
                # From the present, since the time of day may have been set while this ran.
                ago = timedelta(seconds=time.monotonic() - self._started - event.time_s)
                yield (datetime.now() - ago).astimezone(), event

    def _watch(self, seconds: float, period: float) -> Generator[list[Event], None, None]:
        threshold, now, due = self._detector.card.threshold, 0.0, 0.0
        with closing(self.source.frames()) as frames:
            for frame in frames:
                if self._is_stopped or (self.processed and time.monotonic() - self._started > seconds):
                    break
                if frame is None or frame.taken < due:
                    continue
                picture, due = frame.picture(), max(due + period, frame.taken) if period else 0
                if not self.processed:
                    self._begin(picture.size, frame.taken)
                boxes = self._detector.find(picture, DOUBTFUL_SHARE * threshold)
                now, self.processed = max(now, frame.taken - self._started), self.processed + 1
                yield self._counter.update(boxes, now, boxes["score"] < threshold)[1]
        yield self._counter.finish()

    def _begin(self, size: tuple[int, int], taken: float) -> None:
        for place in self.places:
            place.require_in_view(size, self.source.name)
        self._started = taken
        self._progress.say(f"Watching {self.source.name}, at {size[0]} x {size[1]} ({self._detector.runtime}).")
