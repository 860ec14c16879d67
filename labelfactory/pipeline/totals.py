"""A live count's totals, by hour or by shift."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo, available_timezones

from labelfactory.core.errors import InputError, suggest
from labelfactory.core.files import StrPath
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.replacing import require_unedited, with_receipt
from labelfactory.core.table import table_line
from labelfactory.core.wording import counted
from labelfactory.run.live_log import BACK, LOG_NAME, LOST, TOTALS_NAME, LiveLog, is_counted
from labelfactory.tracking.periods import periods, shifts_of

_MAX_YEARS = 5
# A count that is running stores its totals several times in this time.
_STOPPED_AFTER = timedelta(minutes=1)
_Key = tuple[str, str, str]


@dataclass(frozen=True)
class PeriodTotals:
    # Empty for an hour.
    shift: str
    start: datetime
    end: datetime
    # Together they are the period's length, or as much of it as has passed. None where the log does not say.
    watched_s: float | None
    unwatched_s: float | None
    # By place, event and class.
    events: Counter[_Key]


def live_totals(
    folder: StrPath,
    shifts: Sequence[str] = (),
    time_zone: str | None = None,
    first_day: date | None = None,
    out: StrPath | None = None,
    progress: Progress = SILENT,
    *,
    now: datetime | None = None,
) -> list[PeriodTotals]:
    """Add up the events in the `out` folder of a live count, which may be running, and write them to the table `out`.

    A shift is like `early=06:00` or `early=06:00-14:00`. With none, the totals are by hour. If the count has stopped,
    the rest of its last period was not watched, as far as `now`, which is by default the present.
    """
    folder, zone, day_plan = Path(folder), _zone_named(time_zone), shifts_of(shifts)
    if not any((folder / name).is_file() for name in (LOG_NAME, TOTALS_NAME)):
        raise InputError(f"{folder} holds no live count. Give the --out of `labelfactory detect` on a camera.")
    if out is not None:
        require_unedited(Path(out))
    log = LiveLog(folder)
    by_minute, outages = _read(log)
    if log.unreadable_lines:
        progress.damaged(f"{folder / LOG_NAME} has {counted(log.unreadable_lines, 'line')} that cannot be read.")
    if not (times := [*by_minute, *filter(None, (log.logged_since, log.until))]):
        return []
    first, last = min(times), max(times)
    if first_day:
        first = max(first, datetime.combine(first_day, time(), zone).astimezone(UTC))
    if last - first > timedelta(days=366 * _MAX_YEARS):
        raise InputError(f"{folder} covers over {_MAX_YEARS} years, from {first:%Y-%m-%d}. Give a later day as --from.")
    spans = periods(first, last, day_plan, zone) if first <= last else []
    starts, events, lost = [own.start for own in spans], [Counter[_Key]() for _ in spans], [0.0] * len(spans)
    for minute, own in by_minute.items():
        if at := bisect_right(starts, minute):
            events[at - 1].update(own)
    until, now = log.until, (now or datetime.now(UTC)).astimezone(UTC)
    if until and now - until > _STOPPED_AFTER:
        outages, until = [*outages, (until, now)], now
    for start, end in outages:
        for at in range(max(0, bisect_right(starts, start) - 1), bisect_right(starts, end)):
            lost[at] += max(0.0, (min(end, spans[at].end) - max(start, spans[at].start)).total_seconds())
    # Events from before the log began to list outages show that something was watched then, but not for how long.
    is_older = log.logged_since != log.since or bool(log.since and min(times) < log.since - timedelta(minutes=1))
    rows = []
    for (shift, start, end), own, unwatched in zip(spans, events, lost, strict=True):
        seconds: tuple[float | None, float | None] = None, None
        if log.logged_since and until and not (is_older and start < log.logged_since):
            passed = max(0.0, (min(end, until) - start).total_seconds())
            unwatched = min(passed, unwatched + max(0.0, (log.logged_since - start).total_seconds()))
            seconds = round(passed - unwatched, 3), round(unwatched, 3)
        rows.append(PeriodTotals(shift, _local(start, zone), _local(end, zone), *seconds, own))
    if out is not None:
        with with_receipt(Path(out)) as partial:
            partial.write_bytes("".join(map(table_line, table_of(rows))).encode(errors="replace"))
    return rows


def table_of(rows: Sequence[PeriodTotals]) -> Iterator[list[str | float]]:
    """The header, and then a row for each period, with a column for each place, event and class."""
    keys, skipped = sorted({key for row in rows for key in row.events}), not any(row.shift for row in rows)
    yield [*["shift", "start", "end", "watched_s", "unwatched_s"][skipped:], *(" / ".join(key) for key in keys)]
    for row in rows:
        times = (own.isoformat(" ", "minutes") for own in (row.start, row.end))
        seconds: list[str | float] = ["" if own is None else own for own in (row.watched_s, row.unwatched_s)]
        yield [*[row.shift, *times][skipped:], *seconds, *(row.events[key] for key in keys)]


def _read(log: LiveLog) -> tuple[dict[datetime, Counter[_Key]], list[tuple[datetime, datetime]]]:
    """The events of each minute, and each outage's start and end."""
    by_minute, outages = defaultdict[datetime, Counter[_Key]](Counter), list[tuple[datetime, datetime]]()
    # A log that was moved away may have the start of an outage that this one ends.
    lost, keys = log.logged_since, dict[_Key, _Key]()
    for at, event in log.events():
        if is_counted(event):
            key = event.where, event.event, event.class_name
            by_minute[at.astimezone(UTC).replace(second=0, microsecond=0)][keys.setdefault(key, key)] += 1
        elif event.event == LOST:
            lost = at
        elif event.event == BACK and lost:
            outages.append((lost, at))
    if log.is_lost and lost and log.until:
        outages.append((lost, log.until))
    begun = log.logged_since
    return by_minute, [(max(start, begun), end) for start, end in outages if begun and end > max(start, begun)]


def _local(at: datetime, zone: tzinfo | None) -> datetime:
    """With a fixed offset, since Python subtracts two times of one zone as the wall's clock shows them."""
    return at.astimezone(timezone(at.astimezone(zone).utcoffset() or timedelta()))


def _zone_named(name: str | None) -> tzinfo | None:
    if name is not None and name not in (known := available_timezones()):
        raise InputError(f"'{name}' is not a time zone such as Europe/Berlin. {suggest(name, known)}")
    return None if name is None else ZoneInfo(name)
