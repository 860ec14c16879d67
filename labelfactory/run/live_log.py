"""What a live count keeps: a log of its events, and the totals from which it goes on after a restart."""

import json
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from labelfactory.core.stored import read_stored, write_stored
from labelfactory.tracking.counting import COLUMNS, Event, Totals

LOG_NAME, TOTALS_NAME = "events.jsonl", "totals.json"
# Between these two notices, nothing was watched.
LOST, BACK, UNFAMILIAR, FAMILIAR = "lost", "back", "unfamiliar", "familiar"
_REMEDY = f"Move it away, and the counts are added up again from {LOG_NAME}."


class StoredTotals(BaseModel):
    format: Literal[1] = 1
    kind: Literal["live totals"] = "live totals"
    # The time of the first frame, and how far the rest of this file goes.
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None
    watched_s: float = 0
    unwatched_s: float = 0
    is_lost: bool = False
    # Each row is a place, an event, a class and a count. In the second, it is a zone, a class and its seconds there.
    events: list[tuple[str, str, str, int]] = Field(default_factory=list)
    seconds: list[tuple[str, str, float]] = Field(default_factory=list)
    next_track: int = 0
    # How much of the log is in these totals, and since when it lists every outage. It may have been moved away.
    log_bytes: int = 0
    logged_since: AwareDatetime | None = None


class _Line(BaseModel):
    model_config = ConfigDict(strict=True)

    time: AwareDatetime
    video: str
    time_s: float
    where: str
    event: str
    class_name: str = Field(alias="class")
    track_id: int | None
    cause: str = ""


def line_of(at: datetime, event: Event) -> str:
    fields = {"time": at.isoformat(timespec="milliseconds"), **dict(zip(COLUMNS, event, strict=False))}
    return json.dumps(fields | ({"cause": event.cause} if event.cause else {}))


def is_counted(event: Event) -> bool:
    return bool(event.where) and not event.cause


class LiveLog:
    """Every moment from `since` to `until` is either watched or not. With no folder, nothing is stored."""

    def __init__(self, folder: Path | None) -> None:
        """It takes in whatever was logged after the totals were last saved, as when the count was killed."""
        self._folder, self._state = folder, StoredTotals()
        if folder and (stored := folder / TOTALS_NAME).exists():
            self._state = read_stored(stored, StoredTotals, _REMEDY)
        self.totals = Totals(watched_s=self._state.watched_s, unwatched_s=self._state.unwatched_s)
        self.totals.events.update({row[:3]: row[3] for row in self._state.events})
        self.totals.seconds.update({row[:2]: row[2] for row in self._state.seconds})
        self.unreadable_lines = 0
        self._notice_rotation()
        for at, event in self.events(self._state.log_bytes):
            if self.until and (at > self.until or event.event in (LOST, BACK)):
                self.advance(at)
            self._take_in(event)
            if is_counted(event):
                self.totals.events[event.where, event.event, event.class_name] += 1
        self._state.log_bytes = self._log_size()

    @property
    def since(self) -> datetime | None:
        return self._state.since

    @property
    def until(self) -> datetime | None:
        return self._state.until

    @property
    def logged_since(self) -> datetime | None:
        return self._state.logged_since

    @property
    def is_lost(self) -> bool:
        return self._state.is_lost

    @property
    def next_track(self) -> int:
        return self._state.next_track

    def events(self, from_byte: int = 0) -> Iterator[tuple[datetime, Event]]:
        """A line that a power cut has torn is passed over, and counted."""
        self.unreadable_lines = 0
        if not (self._folder and self._log_size()):
            return
        with (self._folder / LOG_NAME).open("rb") as file:
            file.seek(from_byte)
            for text in filter(bytes.strip, file):
                try:
                    at, *fields = vars(_Line.model_validate_json(text)).values()
                except ValueError:
                    self.unreadable_lines += 1
                else:
                    yield at, Event(*fields)

    def advance(self, to: datetime) -> None:
        """Account for the time until then. A clock that is set back takes nothing away."""
        state, to = self._state, to.astimezone(UTC)
        seconds = max(0.0, (to - (state.until or to)).total_seconds())
        self.totals.watched_s += seconds * (not state.is_lost)
        self.totals.unwatched_s += seconds * state.is_lost
        state.since, state.logged_since, state.until = state.since or to, state.logged_since or to, to

    def record(self, at: datetime, event: Event) -> None:
        """Whoever counts has already added it to `totals`."""
        self._take_in(event)
        if self._folder:
            self._notice_rotation()
            with (self._folder / LOG_NAME).open("ab+") as file:
                file.seek(max(0, file.tell() - 1))
                file.write(b"\n" * (file.read(1) not in b"\n") + line_of(at, event).encode() + b"\n")
                self._state.log_bytes = file.tell()

    def save(self) -> None:
        if not self._folder:
            return
        self._notice_rotation()
        state, totals = self._state, self.totals
        if state.log_bytes:
            with (self._folder / LOG_NAME).open("ab") as file:
                os.fsync(file.fileno())
        state.watched_s, state.unwatched_s = totals.watched_s, totals.unwatched_s
        state.events = [(*key, count) for key, count in totals.events.items()]
        state.seconds = [(*key, seconds) for key, seconds in totals.seconds.items()]
        write_stored(self._folder / TOTALS_NAME, state)

    def _take_in(self, event: Event) -> None:
        if self.until and event.event in (LOST, BACK):
            self._state.is_lost = event.event == LOST
        self._state.next_track = max(self._state.next_track, (event.track_id or 0) + 1)

    def _notice_rotation(self) -> None:
        if (size := self._log_size()) < self._state.log_bytes:
            self._state.log_bytes, self._state.logged_since = size, self._state.until

    def _log_size(self) -> int:
        return (self._folder / LOG_NAME).stat().st_size if self._folder and (self._folder / LOG_NAME).exists() else 0
