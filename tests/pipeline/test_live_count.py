"""A live count accounts for every second, through outages, restarts and changes of the clocks."""

import csv
import json
import re
import time
from datetime import UTC, date, datetime, timedelta

import pytest
from rtsp import camera
from simulated_day import LINE, bar_detector, belt_pictures, camera_with_outages

import labelfactory as lf
from labelfactory.core.errors import BusyError, InputError
from labelfactory.run.live_log import LiveLog
from labelfactory.tracking.counting import Event
from labelfactory.tracking.periods import periods, shifts_of

# In Berlin, the clocks go back from 03:00 to 02:00 half a minute later.
BEGAN, BERLIN = datetime(2025, 10, 26, 0, 59, 30, tzinfo=UTC), "Europe/Berlin"
CROSSING = ("line 1", "cross right", "bar")


@pytest.fixture
def in_berlin(monkeypatch):
    monkeypatch.setenv("TZ", BERLIN)
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


def watch(folder, *stretches):
    with camera_with_outages(BEGAN, stretches) as (address, _):
        watcher = lf.Watcher(bar_detector(folder / "model"), address, [LINE], runtime="onnxruntime", out=folder / "out")
        events = []
        for at, event in watcher.events():
            events.append((round((at - BEGAN).total_seconds(), 1), event.event, at.utcoffset().seconds // 3600))
            if event.event == "lost" and events[-1][0] == stretches[-1][-1]:
                with pytest.raises(BusyError):
                    next(lf.Watcher(folder / "model", address, runtime="onnxruntime", out=folder / "out").events())
                watcher.stop()
    return watcher, events


def test_outages_are_events_and_a_restart_goes_on_from_the_totals(tmp_path, in_berlin):
    watcher, events = watch(tmp_path, range(20), range(50, 70))
    assert events == [
        *((4.5, "cross right", 2), (14.5, "cross right", 2), (19, "lost", 2)),
        *((50, "back", 1), (54.5, "cross right", 1), (64.5, "cross right", 1), (69, "lost", 1)),
    ]
    assert (watcher.totals.watched_s, watcher.totals.unwatched_s, watcher.outages) == (38, 31, 2)
    watcher, events = watch(tmp_path, range(100, 110))
    assert [own[:2] for own in events] == [(100, "back"), (104.5, "cross right"), (109, "lost")]
    assert (watcher.totals.watched_s, watcher.totals.unwatched_s, watcher.totals.events[CROSSING]) == (47, 62, 5)
    lines = [json.loads(line) for line in (tmp_path / "out" / "events.jsonl").read_text().splitlines()]
    assert len({line["track_id"] for line in lines if line["where"]}) == 5
    rows = lf.live_totals(tmp_path / "out", now=BEGAN + timedelta(seconds=110))
    hours = [(f"{own.start:%H%z}", own.watched_s, own.unwatched_s) for own in rows]
    assert hours == [("02+0200", 19, 3581), ("02+0100", 28, 51)]


def logged(folder, *lines, saved_after=0):
    """A count that was killed. Each line is its seconds from `BEGAN`, and its event."""
    folder.mkdir(exist_ok=True)
    (log := LiveLog(folder)).advance(BEGAN)
    for number, (seconds, kind) in enumerate(lines):
        if number == saved_after:
            log.save()
        log.advance(at := BEGAN + timedelta(seconds=seconds))
        log.totals.events[CROSSING] += (is_part := kind.startswith("cross"))
        log.record(
            at, Event("camera 0", seconds, "line 1" * is_part, kind, "bar" * is_part, number if is_part else None)
        )
    return folder


def test_a_kill_and_a_torn_line_lose_no_event_and_the_time_since_is_an_outage(tmp_path):
    out = logged(tmp_path / "out", (1, "cross right"), (2, "lost"), (5, "back"), (9, "cross right"), saved_after=1)
    with (out / "events.jsonl").open("a") as file:
        file.write('{"time": "2026-10')
    watcher, events = watch(tmp_path, range(100, 110))
    assert [own[:2] for own in events] == [(9, "lost"), (100, "back"), (104.5, "cross right"), (109, "lost")]
    assert (watcher.totals.watched_s, watcher.totals.unwatched_s, watcher.totals.events[CROSSING]) == (15, 94, 3)
    (progress := lf.Progress()).damaged = (damage := []).append
    assert sum(own.events[CROSSING] for own in lf.live_totals(out, progress=progress)) == 3
    assert "1 line that cannot be read" in damage[0]


def test_a_log_of_the_first_release_gives_its_counts_and_claims_no_time(tmp_path):
    (tmp_path / "out").mkdir()
    line = {"time": "2025-10-20T08:30:00.000+02:00", "video": "camera 0", "time_s": 1.5, "where": "line 1"}
    (tmp_path / "out/events.jsonl").write_text(
        json.dumps(line | {"event": "cross right", "class": "bar", "track_id": 0})
    )
    assert watch(tmp_path, range(10))[0].totals.events[CROSSING] == 2
    first = lf.live_totals(tmp_path / "out")[0]
    assert (first.events[CROSSING], first.watched_s, first.unwatched_s) == (1, None, None)


def test_the_totals_outlast_a_log_that_is_moved_away(tmp_path):
    log = LiveLog(out := logged(tmp_path / "out", (1, "cross right"), (40, "lost")))
    log.save()
    (out / "events.jsonl").rename(out / "events.jsonl.1")
    assert watch(tmp_path, range(4000, 4010))[0].totals.events[CROSSING] == 2
    rows = lf.live_totals(out, time_zone=BERLIN, now=BEGAN + timedelta(seconds=4010))
    hours = [(own.events[CROSSING], own.watched_s, own.unwatched_s) for own in rows]
    assert hours == [(0, None, None), (1, 9, 370)]


@pytest.mark.parametrize(("asked_at", "unwatched"), [(100, 0), (1030, 940), (90_000, 3540)])
def test_the_time_since_a_count_stopped_was_not_watched(tmp_path, asked_at, unwatched):
    out = logged(tmp_path / "out", (90, "cross right"))
    last = lf.live_totals(out, time_zone=BERLIN, now=BEGAN + timedelta(seconds=asked_at))[-1]
    assert (last.watched_s, last.unwatched_s) == (60, unwatched)


def test_totals_writes_a_row_for_each_shift(tmp_path, cli):
    hour = 3600
    out = logged(tmp_path / "out", (1, "cross right"), (hour, "lost"), (5 * hour, "back"), (6 * hour, "cross right"))
    shifts = ["--shift", "=early=06:00-14:00", "--shift", "night=22:00", "--time-zone", BERLIN]
    printed = cli("totals", out, *shifts, "--out", tmp_path / "shifts.csv").stdout
    assert list(csv.reader((tmp_path / "shifts.csv").read_text().splitlines())) == [
        ["shift", "start", "end", "watched_s", "unwatched_s", "line 1 / cross right / bar"],
        ["night", "2025-10-25 22:00+02:00", "2025-10-26 06:00+01:00", "3600", "28800", "1"],
        ["'=early", "2025-10-26 06:00+01:00", "2025-10-26 14:00+01:00", "3600", "25200", "1"],
    ]
    assert "28,800" in printed
    assert lf.live_totals(out, first_day=date(2025, 11, 1)) == []
    with pytest.raises(InputError, match="Did you mean 'Europe/Berlin'"):
        lf.live_totals(out, time_zone="europe/berlin")


@pytest.mark.parametrize(
    ("day", "typed", "hours"),
    [
        ((10, 24), ["22", "6"], [16, 9, 16]),
        ((3, 28), ["22:00", "06:00"], [16, 7, 16]),
        ((10, 24), ["02:30", "14:30"], [12, 12, 13]),
        ((3, 28), ["02:30", "14:30"], [12, 11.5, 11.5]),
        ((6, 1), ["day=07:10-15:40"], [8.5, 15.5, 8.5]),
        ((10, 24), ["0:00-24:00"], [24, 25]),
    ],
)
def test_a_shift_follows_the_clock_on_the_wall(in_berlin, day, typed, hours):
    first = datetime(2026, *day, 10, tzinfo=UTC)
    found = periods(first, first + timedelta(hours=22), shifts_of(typed), None)
    assert [(own.end - own.start) / timedelta(hours=1) for own in found] == hours


@pytest.mark.parametrize("typed", [["a=06:00-15:00", "b=14:00"], ["6", "06:00"], ["25:00"], ["2pm"], ["6:75"]])
def test_shifts_that_overlap_or_are_no_times_are_refused(typed):
    with pytest.raises(InputError, match=r"overlap|clock of 24 hours"):
        shifts_of(typed)


def test_the_command_prints_an_outage_and_the_time_not_watched_and_exits_with_3(tmp_path, cli):
    with camera(belt_pictures(), "line:secret") as server:
        source = f"rtsp://line:secret@{server.host}", "--line", LINE, "--runtime", "onnxruntime"
        done = cli("detect", bar_detector(tmp_path), *source, "--end", 2, code=3)
    assert "lost" in [json.loads(line)["event"] for line in done.stdout.splitlines()]
    assert float(re.search(r"([\d.]+) s were not watched", done.stderr)[1]) > 0.3
