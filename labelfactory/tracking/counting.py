"""Tracks become events: crossings of a line by a box's centre, and entries to and exits from a zone."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.tracking.places import Place
from labelfactory.tracking.tracker import Tracker

# A part has crossed only once its centre is this share of its breadth beyond the edge. Boxes tremble by less.
_MARGIN = 1 / 3


class Event(NamedTuple):
    video: str
    time_s: float
    where: str
    # `cross left`, `cross right`, `cross up`, `cross down`, `enter` or `exit`.
    event: str
    class_name: str
    track_id: int


@dataclass
class Totals:
    # By place, event and class.
    events: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    # By zone and class: the seconds that its parts spent there, added up.
    seconds: dict[tuple[str, str], float] = field(default_factory=lambda: defaultdict(float))

    def count(self, where: str, event: str) -> int:
        """Of all classes together."""
        return sum(count for key, count in self.events.items() if key[:2] == (where, event))


@dataclass
class _Side:
    """Where a track stands with one place."""

    is_positive: bool
    # It has been clear of the edge on that side.
    was_clear: bool
    depth: float
    entered_s: float
    # When its centre last passed the edge, since it was last clear of it.
    passed_s: float | None = None


@dataclass
class _Followed:
    class_name: str
    centre: Array
    time_s: float
    sides: list[_Side]
    # A box that is seen only once is no part, so its events wait for the second.
    is_confirmed: bool = False


class EventCounter:
    """Takes one video's frames in time order, and holds only the tracks that are open."""

    def __init__(
        self, video: str, places: Sequence[Place], class_names: Sequence[str], totals: Totals, first_track: int = 0
    ) -> None:
        """It adds to `totals`, which several videos may share."""
        self.places, self.totals, self.tracker = places, totals, Tracker(first_track)
        self._video, self._class_names = video, class_names
        self._followed: dict[int, _Followed] = {}

    def update(
        self, boxes: Boxes, time_s: float, is_weak: Array, earlier: Array | None = None
    ) -> tuple[Boxes, list[Event]]:
        """Return the boxes that are not weak, with their tracks, and the events that have become certain."""
        boxes = self.tracker.update(boxes, time_s, is_weak, earlier).take(~is_weak)
        events = [own for track in sorted(self._followed.keys() - self.tracker.open_tracks) for own in self._end(track)]
        centres = boxes.xyxy[:, :2] + boxes.sizes / 2
        measures = [(place.depth(centres), _MARGIN * place.breadth(boxes.sizes)) for place in self.places]
        for row, track in enumerate(boxes["track"].tolist()):
            own = [(float(depths[row]), float(margins[row])) for depths, margins in measures]
            if track in self._followed:
                events += self._move(track, centres[row], time_s, own)
            else:
                sides = [_Side(depth > 0, abs(depth) > margin, depth, time_s) for depth, margin in own]
                self._followed[track] = _Followed(
                    self._class_names[boxes["class_id"][row]], centres[row], time_s, sides
                )
        return boxes, events

    def finish(self) -> list[Event]:
        """At the video's end. A part that is still in a zone has not left it."""
        return [event for track in list(self._followed) for event in self._end(track, is_lost=False)]

    def _move(self, track: int, centre: Array, now: float, measures: Sequence[tuple[float, float]]) -> Iterator[Event]:
        own = self._followed[track]
        for place, side, (depth, margin) in zip(self.places, own.sides, measures, strict=True):
            if not (own.is_confirmed or place.is_line) and side.is_positive:
                yield self._event(track, place, side, True, own.time_s)
            if (depth > 0) != (side.depth > 0):
                share = side.depth / (side.depth - depth)
                is_on_it = place.holds_crossing(own.centre + share * (centre - own.centre))
                side.passed_s = own.time_s + share * (now - own.time_s) if is_on_it else None
            side.depth = depth
            # A zone may be narrower than the margin, so only leaving it waits.
            if abs(depth) > margin or (depth > 0 and not place.is_line):
                if (depth > 0) != side.is_positive and side.passed_s is not None:
                    yield self._event(track, place, side, depth > 0, side.passed_s)
                side.is_positive, side.was_clear, side.passed_s = depth > 0, True, None
        own.centre, own.time_s, own.is_confirmed = centre, now, True

    def _end(self, track: int, is_lost: bool = True) -> Iterator[Event]:
        own = self._followed[track]
        for place, side in zip(self.places, own.sides, strict=True) if own.is_confirmed else ():
            if place.is_line:
                # It stopped on the line, or the picture ends there.
                if side.passed_s is not None and (side.was_clear or (side.depth > 0) != side.is_positive):
                    yield self._event(track, place, side, not side.is_positive, side.passed_s)
            elif side.is_positive and (is_lost or side.passed_s is not None):
                yield self._event(track, place, side, False, own.time_s if side.passed_s is None else side.passed_s)
            elif side.is_positive:
                self.totals.seconds[place.name, own.class_name] += own.time_s - side.entered_s
        del self._followed[track]

    def _event(self, track: int, place: Place, side: _Side, to_positive: bool, time_s: float) -> Event:
        name = self._followed[track].class_name
        self.totals.events[place.name, event := place.event(to_positive), name] += 1
        if to_positive:
            side.entered_s = time_s
        elif not place.is_line:
            self.totals.seconds[place.name, name] += time_s - side.entered_s
        return Event(self._video, float(np.round(time_s, 3)), place.name, event, name, track)
