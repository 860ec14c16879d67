"""The hours and shifts that totals are given for, by the clock on the wall, whatever summer time does to it."""

import math
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import groupby, takewhile
from typing import NamedTuple

from labelfactory.core.errors import InputError

NO_SHIFT = "(no shift)"
_DAY = 24 * 60
_CLOCK = r"\s*(\d{1,2})(?:[:.h]?(\d\d))?\s*"
_SHIFT = re.compile(rf"(?:(?P<name>.*)=)?{_CLOCK}(?:[-\N{{EN DASH}}]{_CLOCK})?", re.DOTALL)


class Shift(NamedTuple):
    name: str
    # From midnight, and its length, in minutes on the wall's clock.
    start: int
    minutes: int


class Period(NamedTuple):
    # A shift's name, or nothing for an hour.
    shift: str
    start: datetime
    end: datetime


def shifts_of(typed: Sequence[str]) -> list[Shift]:
    """Each is like `early=06:00-14:00`. One with no end lasts until the next begins. The result fills the day."""
    given = sorted((_shift(text, number) for number, text in enumerate(typed, 1)), key=lambda shift: shift.start)
    shifts = []
    for own, following in zip(given, [*given[1:], *given[:1]], strict=True):
        room = (following.start - own.start) % _DAY if following is not own else _DAY
        if not room or own.minutes > room:
            raise InputError(f"The shifts {own.name} and {following.name} overlap. A part can be counted in only one.")
        shifts.append(own._replace(minutes=own.minutes or room))
        if 0 < own.minutes < room:
            shifts.append(Shift(NO_SHIFT, (own.start + own.minutes) % _DAY, room - own.minutes))
    return shifts


def _shift(text: str, number: int) -> Shift:
    found = _SHIFT.fullmatch(text)
    clocks = [(int(found[at]), int(found[at + 1] or 0)) for at in (2, 4) if found[at]] if found else []
    if not found or any(minute > 59 or 60 * hour + minute > _DAY for hour, minute in clocks):
        raise InputError(
            f"A shift is like early=06:00 or early=06:00-14:00, on a clock of 24 hours. It is not '{text}'."
        )
    start, *end = (60 * hour + minute for hour, minute in clocks)
    name = (found["name"] or "").strip() or f"shift {number}"
    return Shift(name, start % _DAY, ((end[0] - start) % _DAY or _DAY) if end else 0)


def periods(first: datetime, last: datetime, shifts: Sequence[Shift], zone: tzinfo | None) -> list[Period]:
    """The whole shifts, or with none the hours, that hold the time from `first` to `last`. None is this machine's zone.

    An hour that comes twice is two periods. A shift begins when the clock first reaches or passes its time.
    """
    step = timedelta(minutes=math.gcd(15, *(shift.start for shift in shifts)))

    def ticks() -> Iterator[tuple[datetime, tuple[object, ...]]]:
        at = (first.astimezone(UTC) - timedelta(days=2)).replace(minute=0, second=0, microsecond=0)
        latest = datetime.min
        while True:
            local = at.astimezone(zone)
            wall = local.replace(tzinfo=None)
            latest = max(latest, wall)
            yield at, _shift_at(latest, shifts) if shifts else ("", wall.replace(minute=0), local.utcoffset())
            at += step

    def every_period() -> Iterator[Period]:
        for key, own in groupby(ticks(), key=lambda tick: tick[1]):
            times = [at for at, _ in own]
            yield Period(str(key[0]), times[0], times[-1] + step)

    return [own for own in takewhile(lambda period: period.start <= last, every_period()) if own.end > first]


def _shift_at(wall: datetime, shifts: Sequence[Shift]) -> tuple[str, datetime]:
    """Its name, and its start by the wall's clock."""
    minutes, name = min(((60 * wall.hour + wall.minute - shift.start) % _DAY, shift.name) for shift in shifts)
    return name, wall - timedelta(minutes=minutes)
