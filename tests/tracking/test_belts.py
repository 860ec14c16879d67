"""Parts keep their tracks through whatever a belt, an arm or a detector does."""

import numpy as np
import pytest
from simulated_belts import KINDS, crossings, errors, simulated_belt

from labelfactory.core.boxes import Boxes
from labelfactory.tracking.counting import EventCounter, Totals
from labelfactory.tracking.places import places_of

VIEW, LINE = (400, 100), "200,0,200,100"


def part(x, class_id=0, width=32, height=32, y=50):
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2, class_id


def events_of(frames, zones=(), fps=25):
    """Each frame lists its parts, which the picture's edges cut. None is an outage of a minute."""
    counter, events, now = EventCounter("", places_of([LINE], zones), ["nut", "bolt"], Totals()), [], 0
    for parts in frames:
        now += 1 / fps if parts is not None else 60
        rows = np.reshape(parts or [], (-1, 5))
        boxes = Boxes(rows[:, :4], class_id=rows[:, 4].astype(int)).clipped(*VIEW)
        is_weak = np.zeros(len(boxes), bool)
        events += counter.interrupt() if parts is None else counter.update(boxes, now, is_weak, VIEW)[1]
    return events + counter.finish(), counter.totals


def told(frames, **options):
    return [f"{own.event} {own.class_name}" for own in events_of(frames, **options)[0]]


def belt(steps, pitch, parts=4, start=-20):
    return [[part(start + moved - pitch * own) for own in range(parts)] for moved in np.cumsum(steps)]


@pytest.mark.parametrize("seed", range(4), ids=KINDS)
def test_a_simulated_belt_with_faulty_boxes_is_counted_rightly(seed):
    own = simulated_belt(seed)
    counts = crossings(own, own.faulty_frames(seed))[:: 1 if own.goes_right else -1]
    assert errors(*counts, own.parts, own.returns) == 0


EASED = np.diff(48 * (1 - np.cos(np.linspace(0, np.pi, 21))))


@pytest.mark.parametrize(
    ("steps", "pitch", "parts"),
    [
        ([*EASED, *[0] * 15] * 7, 96, 4),
        (([32] * 3 + [0] * 10) * 7, 96, 4),
        (([12] * 4 + [0] * 10) * 9, 32, 4),
        (([20] * 3 + [0] * 30) * 5, 0, 1),
        ([2] * 40 + [25] * 6 + [1] * 20 + [14] * 30, 60, 4),
        ([60] * 30, 250, 4),
    ],
    ids=["indexing", "jerking", "touching", "alone", "changing speed", "faster than a part is long"],
)
def test_each_part_is_counted_once_however_the_belt_moves(steps, pitch, parts):
    assert told(belt(steps, pitch, parts)) == ["cross right nut"] * parts


def test_parts_that_are_taken_back_over_the_line_keep_their_tracks():
    events = events_of(belt([10] * 32 + [-10] * 20 + [10] * 32, 64, 3))[0]
    ways = [(own.event.removeprefix("cross "), own.track_id) for own in events]
    assert ways == [("right", 0), ("right", 1), ("left", 1), ("left", 0), ("right", 0), ("right", 1), ("right", 2)]


def test_a_part_that_rests_in_a_tunnel_over_the_line_is_counted_as_it_comes_out():
    frames = belt(([8] * 10 + [0] * 75) * 7, 80, start=-40)
    assert told([[own for own in parts if not 120 < own[0] < 250] for parts in frames]) == ["cross right nut"] * 4


@pytest.mark.parametrize(
    "seen",
    [
        lambda x: [part(x, width=48, height=20 if abs(x - 200) < 10 else 48)],
        lambda x: [part(x, width=48, height=20 if x > 200 else 48)],
        lambda x: [part(x, width=48) if abs(x - 200) > 20 else part(x - 15, width=18)],
        lambda x: [part(x, width=48)] if abs(x - 200) > 40 else [part(x - 16, width=16), part(x + 16, width=16)],
        lambda x: [part(x, class_id=int(abs(x - 200) < 20))],
        lambda x: [part(x, class_id=int(x % 12 == 2))],
        lambda x: [part(x), part(x + 1, class_id=1)][: 1 + (abs(x - 200) < 40)],
    ],
    ids=["arm", "guard", "front hidden", "cut in two", "other class at the line", "wavering", "boxed twice"],
)
def test_a_part_counts_once_under_its_own_class_whatever_its_boxes_do(seen):
    zones = ["150,0,250,0,250,100,150,100"]
    assert told(map(seen, range(50, 350, 4)), zones=zones) == ["enter nut", "cross right nut", "exit nut"]


def test_a_part_within_one_of_another_class_is_a_part_too():
    frames = [[part(x, width=60, height=60), part(x, 1, 16, 16)][: 1 + (x > 100)] for x in range(50, 350, 4)]
    assert sorted(told(frames)) == ["cross right bolt", "cross right nut"]


def test_two_belts_that_stop_and_start_in_opposite_directions_are_both_counted():
    first, second = np.cumsum(([10] * 8 + [0] * 12) * 9), np.cumsum(([0] * 5 + [8] * 10 + [0] * 15) * 6)
    frames = [
        [own for at in range(3) for own in (part(right - 80 * at, y=25), part(400 - left + 80 * at, y=75))]
        for right, left in zip(first, second, strict=True)
    ]
    assert sorted(told(frames)) == ["cross left nut"] * 3 + ["cross right nut"] * 3


def test_an_outage_adds_nothing_to_the_totals_of_a_zone():
    still, gone, come = part(50), part(100), part(150)
    events, totals = events_of([[still, gone]] * 26 + [None] + [[still, come]] * 26, ["0,0,190,0,190,100,0,100"])
    assert [(own.event, own.track_id, own.cause) for own in events] == [
        ("enter", 0, ""),
        ("enter", 1, ""),
        ("enter unseen", 2, "outage"),
        ("exit unseen", 1, "outage"),
    ]
    assert (dict(totals.events), totals.seconds["zone 1", "nut"]) == ({("zone 1", "enter", "nut"): 2}, pytest.approx(4))


def test_a_part_that_rests_on_the_line_through_an_outage_counts_once():
    there, onward = ([[part(x)] for x in xs] for xs in (range(100, 205, 4), range(204, 300, 4)))
    assert told([*there, None, *onward]) == ["cross right nut"]
