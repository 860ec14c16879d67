"""A run's videos, followed frame by frame for counting."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from labelfactory.core.boxes import Boxes
from labelfactory.run.decisions import Decisions
from labelfactory.run.footage import Footage
from labelfactory.run.frames import Frame
from labelfactory.run.job import Source
from labelfactory.run.outcomes import State, states
from labelfactory.run.sequences import Piece, sequences
from labelfactory.tracking.counting import Event, EventCounter, Totals
from labelfactory.tracking.places import Place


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
                shown, now = (
                    frame.boxes.take(states(frame.boxes) != State.REJECTED),
                    piece.start_s + (frame.time_s or 0),
                )
                boxes, events = counter.update(shown, now, states(shown) != State.ACCEPTED, frame.size, shown["track"])
                last = CountedFrame(
                    source, frame, boxes, [_in_its_video(own, pieces) for own in events], counter.totals
                )
        if last:
            yield last._replace(events=last.events + [_in_its_video(own, pieces) for own in counter.finish()])
        next_track = counter.tracker.next_track


def _in_its_video(event: Event, pieces: Sequence[Piece]) -> Event:
    piece = pieces[max(0, bisect_right(pieces, event.time_s, key=lambda own: round(own.start_s, 3)) - 1)]
    return event._replace(video=piece.source.name, time_s=max(0.0, round(event.time_s - piece.start_s, 3)))
