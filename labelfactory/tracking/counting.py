"""Tracks become events: crossings of a line by a part's centre, and entries to and exits from a zone."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import Overlaps, assign
from labelfactory.tracking.places import Place
from labelfactory.tracking.tracker import Tracker

COLUMNS = ("video", "time_s", "where", "event", "class", "track_id")
# A part has crossed only once its centre is this share of its breadth beyond the edge. Boxes tremble by less.
_MARGIN = 1 / 3
# After an outage, a part is one from before if it overlaps its place by this much, within so many frames.
_STILL_IOU, _RESUMING_FRAMES = 0.7, 5


class Event(NamedTuple):
    video: str
    time_s: float
    # Empty in a notice about a live source, such as `lost`, which has no class and no track either.
    where: str
    # `cross left`, `cross right`, `cross up`, `cross down`, `enter` or `exit`, unless it has a cause.
    event: str
    class_name: str
    track_id: int | None
    # Why it happened, in an event that the totals leave out.
    cause: str = ""


@dataclass
class Totals:
    # By place, event and class.
    events: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    # By zone and class: the seconds that its parts spent there, added up.
    seconds: dict[tuple[str, str], float] = field(default_factory=lambda: defaultdict(float))
    # Of a live count. Together they are all the time since it first began.
    watched_s: float = 0
    unwatched_s: float = 0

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
    # When its centre last passed the edge, since it was last clear of it.
    passed_s: float | None = None
    # Of its visit to a zone. It leaves under the class that it entered with.
    entered_s: float = 0
    entered_as: str = ""


class _Move(NamedTuple):
    place: int
    to_positive: bool
    time_s: float
    # It happened at some time during an outage.
    is_unseen: bool = False


@dataclass
class _Followed:
    xyxy: Array
    centre: Array
    time_s: float
    sides: list[_Side]
    # These wait until its class is settled.
    moves: list[_Move]
    class_name: str
    # A box that is seen only once is no part.
    is_confirmed: bool = False


class EventCounter:
    """Takes one camera's frames in time order, and holds only the tracks that are open."""

    def __init__(
        self, video: str, places: Sequence[Place], class_names: Sequence[str], totals: Totals, first_track: int = 0
    ) -> None:
        """It adds to `totals`, which several videos may share."""
        self.places, self.totals, self.tracker = places, totals, Tracker(first_track)
        self._video, self._class_names = video, class_names
        self._followed: dict[int, _Followed] = {}
        # The parts from before an outage that have not been seen since, and the frames that they have left.
        self._awaited: dict[int, _Followed] = {}
        self._resuming = 0

    def update(
        self, boxes: Boxes, time_s: float, is_weak: Array, size: tuple[int, int], earlier: Array | None = None
    ) -> tuple[Boxes, list[Event]]:
        """Return the boxes that are not weak, with their tracks, and the events that have become certain."""
        parts = self.tracker.parts(boxes, time_s, is_weak, self._awaited_at(boxes) if self._resuming else earlier, size)
        events: list[Event] = []
        for track in sorted(self._followed.keys() - self.tracker.open_tracks):
            events += self._end(track, self._followed.pop(track))
        counted = parts.take(~is_weak & ~parts["is_piece"])
        centres, sizes = counted.centres.astype(float), counted.sizes
        measures = [(own.depth(centres).tolist(), (_MARGIN * own.breadth(sizes)).tolist()) for own in self.places]
        columns = (counted[name].tolist() for name in ("track", "class_id", "is_settled"))
        for row, (track, class_id, is_settled) in enumerate(zip(*columns, strict=True)):
            measured, name = [(depths[row], margins[row]) for depths, margins in measures], self._class_names[class_id]
            if track in self._awaited:
                self._resume(track, time_s)
            if own := self._followed.get(track):
                self._move(own, centres[row], time_s, measured)
                own.xyxy, own.class_name = counted.xyxy[row], name
                events += self._told(track, own) if is_settled and own.moves else ()
            else:
                sides = [_Side(depth > 0, abs(depth) > margin, depth) for depth, margin in measured]
                inside = [at for at, side in enumerate(sides) if side.is_positive and not self.places[at].is_line]
                moves = [_Move(at, True, time_s, bool(self._resuming)) for at in inside]
                self._followed[track] = _Followed(counted.xyxy[row], centres[row], time_s, sides, moves, name)
        self._resuming = max(0, self._resuming - 1)
        while self._awaited and not self._resuming:
            events += self._end(*self._awaited.popitem(), is_unseen=True)
        return boxes.with_columns(track=parts["track"]).take(~is_weak), events

    def interrupt(self) -> list[Event]:
        """Frames are missing for too long to follow anything. Only a part that is then at its old place goes on."""
        open_, self._followed = self._followed, {}
        self._awaited |= {track: own for track, own in open_.items() if own.is_confirmed}
        self.tracker, self._resuming = Tracker(self.tracker.next_track), _RESUMING_FRAMES
        return [event for track, own in self._awaited.items() for event in self._told(track, own)]

    def finish(self) -> list[Event]:
        """At the footage's end. A part that is still in a zone has not left it."""
        open_, self._followed, self._awaited = self._followed | self._awaited, {}, {}
        return [event for track, own in open_.items() for event in self._end(track, own, is_lost=False)]

    def _awaited_at(self, boxes: Boxes) -> Array:
        pairs = Overlaps(boxes.xyxy, Boxes([own.xyxy for own in self._awaited.values()]).xyxy)
        return np.asarray(np.array([*self._awaited, -1])[assign(pairs, pairs.iou * (pairs.iou > _STILL_IOU))])

    def _resume(self, track: int, now: float) -> None:
        """The time that nobody watched is not time in a zone."""
        self._followed[track] = own = self._awaited.pop(track)
        for side in own.sides:
            side.entered_s += now - own.time_s
            side.passed_s = None if side.passed_s is None else now
        own.time_s = now

    def _move(self, own: _Followed, centre: Array, now: float, measured: Sequence[tuple[float, float]]) -> None:
        """Along the straight way from its last place, on which it may pass a zone's edges any number of times."""
        for at, (place, side, (end_depth, margin)) in enumerate(zip(self.places, own.sides, measured, strict=True)):
            for share, depth in place.passes(own.centre, centre, side.depth, end_depth):
                if (depth > 0) != (side.depth > 0):
                    side.passed_s = None if share is None else own.time_s + share * (now - own.time_s)
                side.depth = depth
                # A zone may be narrower than the margin, so only leaving it waits.
                if abs(depth) > margin or (depth > 0 and not place.is_line):
                    if (depth > 0) != side.is_positive and side.passed_s is not None:
                        own.moves.append(_Move(at, depth > 0, side.passed_s))
                    side.is_positive, side.was_clear, side.passed_s = depth > 0, True, None
        own.centre, own.time_s, own.is_confirmed = centre, now, True

    def _end(self, track: int, own: _Followed, is_lost: bool = True, is_unseen: bool = False) -> list[Event]:
        if not own.is_confirmed:
            return []
        staying = []
        for at, (place, side) in enumerate(zip(self.places, own.sides, strict=True)):
            if place.is_line:
                # It stopped on the line, or the picture ends there.
                if side.passed_s is not None and (side.was_clear or (side.depth > 0) != side.is_positive):
                    own.moves.append(_Move(at, not side.is_positive, side.passed_s))
            elif side.is_positive and side.passed_s is not None:
                own.moves.append(_Move(at, False, side.passed_s))
            elif side.is_positive and is_lost:
                own.moves.append(_Move(at, False, own.time_s, is_unseen))
            elif side.is_positive:
                staying.append((place, side))
        events = self._told(track, own)
        for place, side in staying:
            self.totals.seconds[place.name, side.entered_as] += own.time_s - side.entered_s
        return events

    def _told(self, track: int, own: _Followed) -> list[Event]:
        events = []
        for at, to_positive, time_s, is_unseen in own.moves:
            place, side, name = self.places[at], own.sides[at], own.class_name
            if to_positive:
                side.entered_s, side.entered_as = time_s, name
            elif not place.is_line:
                name = side.entered_as
                self.totals.seconds[place.name, name] += time_s - side.entered_s
            event = Event(self._video, round(time_s, 3), place.name, place.event(to_positive), name, track)
            if not is_unseen:
                self.totals.events[place.name, event.event, name] += 1
            events.append(event._replace(event=f"{event.event} unseen", cause="outage") if is_unseen else event)
        own.moves.clear()
        return events
