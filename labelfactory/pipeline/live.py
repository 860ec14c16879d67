"""A trained detector on a camera or a stream, with its events as they happen."""

import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from datetime import UTC, datetime
from pathlib import Path

from PIL import Image

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.files import StrPath, sole_writer
from labelfactory.core.progress import SILENT, Progress
from labelfactory.detector.detector import DOUBTFUL_SHARE, Detector
from labelfactory.detector.runtimes import RuntimeName
from labelfactory.media.live import LiveFrame, LiveSource
from labelfactory.quality.stretches import StretchFinder
from labelfactory.run.live_log import BACK, FAMILIAR, LOST, UNFAMILIAR, LiveLog
from labelfactory.tracking.counting import Event, EventCounter, Totals
from labelfactory.tracking.places import Typed, places_of
from labelfactory.tracking.tracker import HIDDEN_S, MAX_HIDDEN_S

# With no line or zone, the events say when a part comes into view and goes.
_WHOLE_VIEW = "view=-99999,-99999,99999,-99999,99999,99999,-99999,99999"
# A kill loses no event, but so much of the time that was watched.
_SAVED_EVERY_S = 10.0
_LOOKS_EVERY_S = 0.5
_Timed = tuple[datetime, Event]


class Watcher:
    """`source` is an RTSP address, or a camera's number or device. Lines and zones are as in `count`.

    With the folder `out`, the events are logged there, and the totals go on from those that it holds. A camera is asked
    for `camera_size`, or else for the size of the footage that the model was trained on.
    """

    def __init__(
        self,
        model: StrPath,
        source: str | int,
        lines: Sequence[Typed] = (),
        zones: Sequence[Typed] = (),
        runtime: RuntimeName = "auto",
        progress: Progress = SILENT,
        *,
        out: StrPath | None = None,
        camera_size: tuple[int, int] | None = None,
    ) -> None:
        self.places = places_of(lines, zones) or places_of(zones=[_WHOLE_VIEW])
        self._detector, self._out, self._progress = Detector(model, runtime), Path(out) if out else None, progress
        self.source = LiveSource(str(source), progress, camera_size or self._detector.card.frame_size)
        self._log, self._is_stopped = LiveLog(self._out), False
        # On the clock of `time.monotonic`: the first frame's time, and that of the latest that was processed.
        self._started = self._seen = 0.0
        self._seen_at, self._size, self._connection = datetime.now(UTC), (0, 0), 0
        # The frames that were processed, and the outages and unfamiliar stretches since the first of them.
        self.processed = self.outages = self.unfamiliar_stretches = 0
        self._stretches, self._looked = StretchFinder(), -float("inf")

    @property
    def totals(self) -> Totals:
        return self._log.totals

    @property
    def since(self) -> datetime | None:
        """The time of the first frame that the totals cover."""
        return self._log.since and self._log.since.astimezone()

    def stop(self) -> None:
        """End `events`, from a signal's handler or another thread."""
        self._is_stopped = True

    def events(self, seconds: float | None = None, fps: float | None = None) -> Generator[_Timed, None, None]:
        """Yield each event with its time of day, for so many `seconds` from the first frame or until `stop`.

        `fps` limits the frames that are processed each second.
        """
        if fps and fps * MAX_HIDDEN_S <= 1:
            raise InputError(f"With {MAX_HIDDEN_S:g} s or more between frames, no part can be followed. Raise --fps.")
        with sole_writer(self._out) if self._out else nullcontext():
            # Another count may have added to the folder since this one was made.
            self._log, self.processed = LiveLog(self._out) if self._out else self._log, 0
            classes = self._detector.card.classes
            self._counter = EventCounter(self.source.name, self.places, classes, self.totals, self._log.next_track)
            try:
                with closing(self.source.frames()) as frames:
                    yield from self._watch(frames, seconds or float("inf"), 1 / fps if fps else 0)
            finally:
                last = self._logged(self._counter.finish())
                if self.processed:
                    self._log.save()
        yield from last

    def _watch(self, frames: Iterable[LiveFrame | None], seconds: float, period: float) -> Iterator[_Timed]:
        due, saved, longest_gap = 0.0, -float("inf"), max(HIDDEN_S, 1.5 * period)
        for frame in frames:
            is_over = self._is_stopped or (self.processed > 0 and time.monotonic() - self._started > seconds)
            if frame and frame.taken >= due and not is_over:
                due = max(due + period, frame.taken) if period else 0
                events = self._processed(frame, longest_gap)
            else:
                events = self._without_a_frame(longest_gap) if self.processed else []
            if self.processed and time.monotonic() - saved >= _SAVED_EVERY_S:
                self._log.save()
                saved = time.monotonic()
            yield from events
            if is_over:
                return

    def _processed(self, frame: LiveFrame, longest_gap: float) -> list[_Timed]:
        picture, events = frame.picture(), []
        if not self.processed:
            events = self._begin(picture.size, frame)
        elif picture.size != self._size:
            events = self._lose("its picture has changed from {} x {} to {} x {}".format(*self._size, *picture.size))
            return events + self._without_a_frame(longest_gap)
        elif frame.connection != self._connection:
            events = self._lose("the connection broke")
        taken = max(frame.taken, self._seen)
        events += self._lose_if_silent(at := _time_of_day(taken), longest_gap)
        if self._log.is_lost and self._log.until:
            at = max(at, self._log.until)
            # The counter can follow parts across a short break. A machine that sleeps stops the monotonic clock.
            if not self.processed or (at - self._seen_at).total_seconds() > longest_gap:
                events += self._logged(self._counter.interrupt())
            self._log.advance(at)
            events += self._notice(BACK, at, taken)
        self._log.advance(at)
        self._seen, self._seen_at, self._connection = taken, at, frame.connection
        self.processed += 1
        threshold = self._detector.card.threshold
        boxes = self._detector.find(picture, DOUBTFUL_SHARE * threshold)
        counted = self._counter.update(boxes, taken - self._started, boxes["score"] < threshold, picture.size)[1]
        return events + self._logged(counted) + self._on_familiarity(picture, boxes, at, taken)

    def _on_familiarity(self, picture: Image.Image, boxes: Boxes, at: datetime, taken: float) -> list[_Timed]:
        if taken - self._looked < _LOOKS_EVERY_S or (novelty := self._detector.novelty(picture, boxes)) is None:
            return []
        self._looked, was_unfamiliar = taken, self._stretches.current is not None
        self._stretches.see(taken, novelty > 1)
        if was_unfamiliar == (self._stretches.current is not None):
            return []
        if was_unfamiliar:
            return self._notice(FAMILIAR, at, taken)
        self.unfamiliar_stretches += 1
        return self._notice(UNFAMILIAR, at, taken, "the view is unlike what the detector was trained on")

    def _begin(self, size: tuple[int, int], frame: LiveFrame) -> list[_Timed]:
        for place in self.places:
            place.require_in_view(size, self.source.name)
        self._started = self._seen = frame.taken
        self._size = size
        self._progress.say(f"Watching {self.source.name}, at {size[0]} x {size[1]} ({self._detector.runtime}).")
        if self._detector.limits is None:
            self._progress.say("This model cannot tell whether the view is unfamiliar. Train it again, and it will.")
        if not self._log.until:
            return []
        self._progress.say(f"The totals go on from those of {self._log.until.astimezone():%Y-%m-%d %H:%M:%S}.")
        before = frame.taken - (_time_of_day(frame.taken) - self._log.until).total_seconds()
        return [] if self._log.is_lost else self._notice(LOST, self._log.until, before, "the count was not running")

    def _without_a_frame(self, longest_gap: float) -> list[_Timed]:
        now = _time_of_day(time.monotonic())
        events = self._lose(self.source.trouble) if self.source.trouble else self._lose_if_silent(now, longest_gap)
        if self._log.is_lost:
            self._log.advance(now)
        return events

    def _lose_if_silent(self, at: datetime, longest_gap: float) -> list[_Timed]:
        is_silent = self._log.until and (at - self._log.until).total_seconds() > longest_gap
        return self._lose(f"no frame for over {longest_gap:g} s") if is_silent else []

    def _lose(self, cause: str) -> list[_Timed]:
        """The outage began with the last frame that was processed."""
        if self._log.is_lost or not self._log.until:
            return []
        self.outages += 1
        return self._notice(LOST, self._log.until, self._seen, cause)

    def _notice(self, kind: str, at: datetime, taken: float, cause: str = "") -> list[_Timed]:
        """An event about the source itself. `taken` is `at` on the clock of `time.monotonic`."""
        timed = at.astimezone(), Event(self.source.name, round(taken - self._started, 3), "", kind, "", None, cause)
        self._log.record(*timed)
        return [timed]

    def _logged(self, events: Sequence[Event]) -> list[_Timed]:
        timed = [(_time_of_day(self._started + event.time_s).astimezone(), event) for event in events]
        for at, event in timed:
            self._log.record(at, event)
        return timed


def _time_of_day(taken: float) -> datetime:
    """Counted back from the present, since the clock may have been set. In UTC, since a local hour can come twice."""
    return datetime.fromtimestamp(round(time.time() - time.monotonic() + taken, 3), UTC)
