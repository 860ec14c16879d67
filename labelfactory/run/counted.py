"""A run's videos, followed frame by frame for counting."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.run.decisions import Decisions
from labelfactory.run.footage import Footage
from labelfactory.run.frames import Frame
from labelfactory.run.job import Source
from labelfactory.run.outcomes import State, states
from labelfactory.run.sequences import Piece, sequences
from labelfactory.tracking.counting import Event, EventCounter, Totals
from labelfactory.tracking.places import Place
from labelfactory.tracking.tracker import MAX_HIDDEN_S, Tracker


class CountedFrame(NamedTuple):
    source: Source
    frame: Frame
    # The accepted ones. Their tracks are the run's, joined across the moments when a part is hidden.
    boxes: Boxes
    # Those that have become certain. They may have happened in the video before.
    events: list[Event]
    # So far, of its video and those that it follows.
    totals: Totals


def counted_frames(decisions: Decisions, places: Sequence[Place], footage: Footage) -> Iterator[CountedFrame]:
    """Video by video. One that follows another of the same camera comes right after it, and goes on with its tracks."""
    next_track = 1 + max((int(file.boxes["track"].max(initial=-1)) for file in decisions.files()), default=-1)
    for pieces in sequences(decisions, footage):
        counter, last = EventCounter("", places, decisions.job.class_names, Totals(), next_track), None
        for piece in pieces:
            for source, frame in decisions.frames_of(piece.source, piece.files):
                if last:
                    yield last
                (shown, is_weak), now = _followed(frame), piece.start_s + (frame.time_s or 0)
                boxes, events = counter.update(shown, now, is_weak, frame.size, shown["track"])
                last = CountedFrame(
                    source, frame, boxes, [_in_its_video(own, pieces) for own in events], counter.totals
                )
        if last:
            yield last._replace(events=last.events + [_in_its_video(own, pieces) for own in counter.finish()])
        next_track = counter.tracker.next_track


def first_numbers(decisions: Decisions, footage: Footage) -> dict[int, int]:
    """For each of the run's tracks that goes on from the file before, the number that it began with."""
    numbers: dict[int, int] = {}
    for before, after in (pair for pieces in sequences(decisions, footage) for pair in pairwise(pieces)):
        # By this tracker's numbers, the run's tracks from before the cut that nothing has continued.
        tracker, waiting, begun = Tracker(), dict[int, int](), set[int]()
        for own in _near_a_cut(decisions, before._replace(files=before.files[-2:]), after.start_s, tracker):
            waiting = {number: track for number, track in waiting.items() if track not in own.values()} | own
        for own in _near_a_cut(decisions, after._replace(files=after.files[:2]), after.start_s, tracker):
            for number, track in own.items():
                if track not in begun and (earlier := waiting.pop(number, None)) is not None:
                    numbers[track] = numbers.get(earlier, earlier)
            begun.update(own.values())
    return numbers


def _near_a_cut(decisions: Decisions, piece: Piece, cut_s: float, tracker: Tracker) -> Iterator[dict[int, int]]:
    """For each such frame, the run's tracks by the numbers that `tracker` gives their boxes."""
    for _, frame in decisions.frames_of(piece.source, piece.files):
        if abs((now := piece.start_s + (frame.time_s or 0)) - cut_s) <= MAX_HIDDEN_S:
            shown, is_weak = _followed(frame)
            numbers = tracker.update(shown, now, is_weak, size=frame.size)["track"].tolist()
            yield {number: track for number, track in zip(numbers, shown["track"].tolist(), strict=True) if track >= 0}


def _followed(frame: Frame) -> tuple[Boxes, Array]:
    """The boxes that a tracker takes, and which of them are weak."""
    shown = frame.boxes.take(states(frame.boxes) != State.REJECTED)
    return shown, states(shown) != State.ACCEPTED


def _in_its_video(event: Event, pieces: Sequence[Piece]) -> Event:
    piece = pieces[max(0, bisect_right(pieces, event.time_s, key=lambda own: round(own.start_s, 3)) - 1)]
    return event._replace(video=piece.source.name, time_s=max(0.0, round(event.time_s - piece.start_s, 3)))
