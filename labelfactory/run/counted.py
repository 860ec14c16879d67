"""A run's videos, followed frame by frame for counting."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from labelfactory.core.boxes import Boxes
from labelfactory.run.decisions import Decisions
from labelfactory.run.frames import Frame
from labelfactory.run.job import Source
from labelfactory.run.outcomes import State, states
from labelfactory.tracking.counting import Event, EventCounter, Totals
from labelfactory.tracking.places import Place


class CountedFrame(NamedTuple):
    source: Source
    frame: Frame
    # The accepted ones. Their tracks are the run's, joined across the moments when a part is hidden.
    boxes: Boxes
    events: list[Event]
    # Of its video so far.
    totals: Totals


def counted_frames(decisions: Decisions, places: Sequence[Place]) -> Iterator[CountedFrame]:
    next_track = 1 + max((int(file.boxes["track"].max(initial=-1)) for file in decisions.files()), default=-1)
    for source, own in groupby(decisions.frames(lambda source, _: source.is_video), key=lambda pair: pair[0]):
        counter, last = EventCounter(source.name, places, decisions.job.class_names, Totals(), next_track), None
        for _, frame in own:
            if last:
                yield last
            shown = frame.boxes.take(states(frame.boxes) != State.REJECTED)
            boxes, events = counter.update(shown, frame.time_s or 0, states(shown) != State.ACCEPTED, shown["track"])
            last = CountedFrame(source, frame, boxes, events, counter.totals)
        if last:
            yield last._replace(events=last.events + counter.finish())
        next_track = counter.tracker.next_track
