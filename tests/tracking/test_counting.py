"""Tracks, and the events that they give at lines and in zones."""

import csv

import av
import cv2
import decided
import numpy as np
import pytest
from decided import ACCEPTED, decided_run, write_photos
from footage import numbered, write_video
from PIL import Image
from reviewing import answer, ids_on

import labelfactory as lf
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.run.counted import counted_frames
from labelfactory.tracking.counting import EventCounter, Totals
from labelfactory.tracking.places import places_of

LINE, ZONE = "200,0,200,100", "100,0,300,0,300,100,100,100"


def events_of(frames, lines=(LINE,), zones=(), fps=10):
    """Each frame lists the centres of its parts, which are 40 px wide."""
    counter, events = EventCounter("a", places_of(lines, zones), ["nut"], totals := Totals()), []
    for number, centres in enumerate(frames):
        centres = np.reshape(centres, (-1, 2))
        boxes = Boxes(np.hstack([centres - 20, centres + 20]), class_id=np.zeros(len(centres), int))
        events += counter.update(boxes, number / fps, np.zeros(len(boxes), bool), (1000, 1000))[1]
    return [(own.event, own.time_s, own.track_id) for own in events + counter.finish()], totals


def along(*xs, y=50):
    return [[] if x is None else [(x, y)] for x in xs]


def test_a_crossing_has_its_direction_and_the_time_between_the_frames():
    there = range(155, 260, 10)
    assert events_of(along(*there))[0] == [("cross right", 0.45, 0)]
    assert events_of(along(*there[::-1]), ["200,100,200,0"])[0] == [("cross left", 0.55, 0)]
    assert events_of([[(50, y)] for y in there], ["0,200,100,200"])[0] == [("cross down", 0.45, 0)]
    assert events_of(along(*there, y=130))[0] == []


@pytest.mark.parametrize(("onward", "count"), [(range(205, 250, 5), 1), ((), 1), (range(195, 150, -5), 0)])
def test_a_part_that_trembles_on_a_line_counts_once_unless_it_goes_back(onward, count):
    assert len(events_of(along(*range(150, 200, 5), *[203, 197] * 20, *onward))[0]) == count


def test_a_part_that_is_hidden_while_it_crosses_keeps_its_track():
    assert events_of(along(*(None if 150 < x < 270 else x for x in range(50, 330, 10))))[0] == [("cross right", 1.5, 0)]


def test_a_zone_gives_the_time_inside_and_a_box_that_is_seen_once_gives_nothing():
    frames = along(*range(55, 350, 10))
    frames[3].append((250, 50))
    events, totals = events_of(frames, (), [ZONE])
    assert events == [("enter", 0.45, 0), ("exit", 2.45, 0)]
    assert totals.seconds == {("zone 1", "nut"): pytest.approx(2)}


def test_a_part_that_vanishes_in_a_zone_has_left_it_and_one_that_stays_to_the_end_has_not():
    assert events_of(along(*[200] * 11, *[None] * 30), (), [ZONE])[0] == [("enter", 0, 0), ("exit", 1, 0)]
    events, totals = events_of(along(*[200] * 11), (), [ZONE])
    assert (events, totals.seconds["zone 1", "nut"]) == ([("enter", 0, 0)], 1)


@pytest.mark.parametrize("seed", range(12))
def test_like_parts_on_a_belt_are_each_counted_once_through_jitter_and_missed_boxes(seed):
    random = np.random.default_rng(seed)
    starts, step = np.column_stack([-np.cumsum(random.uniform(70, 130, 20)), random.uniform(30, 70, 20)]), 4 + 2 * seed
    frames = []
    for number in range(3200 // step):
        centres = np.add(starts, (step * number, 0)) + random.normal(0, 1.5, starts.shape)
        frames.append(centres[(centres[:, 0] > 0) & (centres[:, 0] < 480) & (random.random(20) > 0.1)])
    events = events_of(frames)[0]
    assert ([event for event, *_ in events], len({track for *_, track in events})) == (["cross right"] * 20, 20)


@pytest.mark.parametrize("seed", range(5))
def test_the_depth_in_any_zone_is_opencvs(seed):
    random = np.random.default_rng(seed)
    corners, points = random.uniform(0, 99, (7, 2)).round(1), random.uniform(0, 99, (50, 2))
    corners = corners[np.argsort(np.angle((corners - corners.mean(axis=0)) @ (1, 1j)))]
    expected = [cv2.pointPolygonTest(corners.astype(np.float32), point, True) for point in points.tolist()]
    assert places_of(zones=[corners])[0].depth(points) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "zone", ["0,0,90,0,90,90,0,90,0,0", "0,0,50,0,90,0,90,90,90,90,0,90", "0,0,30,0,30,60,60,60,60,0,90,0,90,90,0,90"]
)
def test_a_zone_may_be_closed_repeat_a_corner_or_have_a_notch(zone):
    assert places_of(zones=[zone])[0].depth(np.array([[10.0, 50]])) == 10


@pytest.mark.parametrize(
    ("zone", "times"),
    [
        ("202,0,206,0,206,100,202,100", [0.44, 0.453]),
        ("195,0,215,0,205,100", [0.433, 0.467]),
        ("150,52,250,-48,300,52", [0.273, 0.763]),
    ],
    ids=["narrower than a step", "a corner", "beside an edge"],
)
def test_a_zone_gives_the_moments_at_which_the_way_between_frames_meets_its_edges(zone, times):
    assert events_of(along(*range(70, 400, 30)), (), [zone])[0] == [("enter", times[0], 0), ("exit", times[1], 0)]


def test_a_part_that_passes_a_notch_in_a_zone_while_hidden_visits_it_twice():
    frames = along(*(None if 110 < x < 290 else x for x in range(10, 400, 20)))
    events = events_of(frames, (), ["100,0,150,0,150,90,250,90,250,0,300,0,300,100,100,100"])[0]
    assert [own[:2] for own in events] == [("enter", 0.45), ("exit", 0.7), ("enter", 1.2), ("exit", 1.45)]


@pytest.mark.parametrize("typed", ["200, 0, 200, 100", "(200,0) (200,100)", "200;0;200.0;100", (200, 0, 200, 100)])
def test_a_line_may_be_typed_in_several_ways(typed):
    assert places_of([typed])[0].points.tolist() == [[200, 0], [200, 100]]


@pytest.mark.parametrize(
    ("lines", "zones", "message"),
    [
        (["200,0,200"], [], "X1,Y1,X2,Y2"),
        (["200,5,0,200,5,100"], [], "a point for decimals"),
        (["nan,0,1,9"], [], "X1,Y1,X2,Y2"),
        ([".5,0,.5,1"], [], "shares of the picture"),
        (["9,9,9,9"], [], "no length"),
        ([], ["0,0,5,5,9,9"], "no area"),
        ([], [LINE], "X3,Y3"),
        ([], ["128,4,256,4,128,84,256,84"], "cross each other.*probably 128,4,256,4,256,84,128,84$"),
        ([], ["0,0,90,90,90,0,0,90"], "probably 0,0,90,0,90,90,0,90$"),
        ([], ["0,0,50,50,100,100,100,0,50,50,0,100"], "cross each other"),
        ([], ["0,0,9,0,9,9,0,9,0,0,9,0,9,9,0,9"], "probably 0,0,9,0,9,9,0,9$"),
        ([f"a={LINE}"], [f"a={ZONE}"], "one name"),
    ],
)
def test_a_bad_line_or_zone_is_refused(lines, zones, message):
    with pytest.raises(InputError, match=message):
        places_of(lines, zones)


@pytest.fixture
def run(tmp_path):
    """A nut goes right, and is missed on the line. A bolt stands still."""

    def rows_of(_, index):
        return [((5 * index, 10, 5 * index + 20, 30), 0, ACCEPTED)] * (index not in range(12, 17)) + [
            ((10, 60, 40, 90), 1, ACCEPTED)
        ]

    write_video(tmp_path / "media" / "=a.mp4", [numbered(index) for index in range(25)])
    return decided_run(tmp_path, rows_of, ("nut", "bolt"))


def test_count_writes_the_events_and_prints_the_totals(run, cli, tmp_path):
    places = ["--line", "gate=80,0,80,96", "--zone", "0,50,60,50,60,96,0,96"]
    printed = cli("count", run.folder, *places, "--out", tmp_path / "events.csv", "--video").stdout
    assert list(csv.reader((tmp_path / "events.csv").read_text().splitlines())) == [
        ["video", "time_s", "where", "event", "class", "track_id"],
        ["'=a.mp4", "0", "zone 1", "enter", "bolt", "1"],
        ["'=a.mp4", "1.4", "gate", "cross right", "nut", "0"],
    ]
    assert "gate nut 1 1 right, 0 left" in " ".join(printed.split())
    assert "zone 1 bolt 1 0 2.4 2.4" in " ".join(printed.split())
    with av.open(next(run.videos.glob("*.mp4"))) as video:
        red, _, blue = next(video.decode(video=0)).to_ndarray(format="rgb24")[60, 80].tolist()
    assert red - blue > 100
    (tmp_path / "events.csv").write_text("my notes")
    assert "corrections" in cli("count", run.folder, *places, "--out", tmp_path / "events.csv", code=2).stderr


def test_a_rejected_box_is_not_counted(run):
    for position in range(14, 25):
        answer(run, dict.fromkeys(ids_on(run, position)[:-1], "reject"))
    with run.footage() as footage:
        assert not any(own.events for own in counted_frames(run.decisions(), places_of(["80,0,80,96"]), footage))


def test_a_line_outside_the_picture_and_a_run_of_photos_are_refused(run, tmp_path):
    with pytest.raises(InputError, match="which is 160 x 96"):
        lf.count(run, ["900,0,900,500"])
    write_photos(tmp_path / "photos" / "media", ["a.png"])
    with pytest.raises(InputError, match="holds no video"):
        lf.count(decided_run(tmp_path / "photos", lambda *_: []), [LINE])


def test_another_trackers_numbers_are_kept_and_its_broken_tracks_are_joined():
    tracker, numbers = lf.Tracker(first_track=100), []
    for step, earlier in enumerate([7, 7, 7, None, None, 8, 8]):
        boxes = Boxes([[9 * step, 0, 9 * step + 40, 40]], class_id=[0]).take(slice(earlier is not None))
        numbers += tracker.update(boxes, step / 10, earlier=np.full(len(boxes), earlier or 0))["track"].tolist()
    assert numbers == [7] * 5


def sampled_belt(folder, step, pitch, **sampling):
    """Like nuts that are `pitch` apart move by `step` on each of ten frames a second. Their boxes are exact."""

    def corners(index):
        lefts = np.arange(-30, 10) * pitch + step * index
        return [(left, 38, left + 20, 58) for left in lefts.tolist() if 0 <= left <= 300]

    nut = Image.fromarray(np.random.default_rng(0).integers(120, 255, (4, 4, 3), np.uint8)).resize((20, 20))
    frames = [Image.new("RGB", (320, 96), (40, 40, 40)) for _ in range(40)]
    for index, frame in enumerate(frames):
        for left, top, *_ in corners(index):
            frame.paste(nut, (left, top))
    write_video(folder / "media" / "belt.mp4", frames)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decided, "Sampling", lambda fps: lf.Sampling(**{"fps": fps} | sampling))
        return decided_run(folder, lambda _, index: [(own, 0, ACCEPTED) for own in corners(index)])


@pytest.mark.parametrize(
    ("step", "pitch", "fps"),
    [(8, 60, 2), (12, 60, 2), (14, 400, 2), (70, 400, 2), (3, 60, 0.1)],
    ids=["seem to go back", "seem to stand", "are not linked", "are seen once", "outlast their tracks"],
)
def test_a_run_whose_parts_move_too_far_between_its_frames_is_refused(tmp_path, step, pitch, fps):
    with pytest.raises(InputError, match=r"move too far.*--every-frame"):
        lf.count(sampled_belt(tmp_path, step, pitch, fps=fps), ["160,0,160,96"], out=tmp_path / "events.csv")
    assert not (tmp_path / "events.csv").exists()


@pytest.mark.parametrize(("step", "fps", "count"), [(3, 2, 2), (12, None, 8)])
def test_a_slow_belt_is_counted_on_few_frames_and_a_fast_one_on_all(tmp_path, step, fps, count):
    counted = lf.count(sampled_belt(tmp_path, step, 60, fps=fps), ["160,0,160,96"])
    assert [event.event for event in counted.events] == ["cross right"] * count


def test_the_table_of_a_pilot_says_so(tmp_path):
    lf.count(sampled_belt(tmp_path, 3, 60, end=2), ["160,0,160,96"], out=tmp_path / "events.csv")
    (row,) = csv.DictReader((tmp_path / "events.csv").read_text().splitlines())
    assert "only part of the footage" in row.get("pilot", "")
