"""Following up to two hands from frame to frame. It uses only the past, so it serves a camera too."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count

import numpy as np
from scipy.special import logit

from labelfactory.actions.hands.searching import Search
from labelfactory.core.arrays import Array
from labelfactory.models.hand_networks import HandNetworks, Reading, Square
from labelfactory.tracking.points import PointTracker

HANDS = 2
# The landmark network's chance of a hand: to begin a track, and to go on with one.
_MIN_NEW_PRESENCE, _MIN_PRESENCE = 0.7, 0.5
# Joints are carried for no longer than this, and only while this share of them is still seen.
_MAX_CARRY_S, _MIN_SEEN_SHARE = 0.4, 0.4
# The point tracker sees this many of the hand's squares across, in so many pixels.
_VIEW_A_SQUARE, _VIEW_SIDE = 2, 256
# Two readings whose joints are on average nearer than this share of a square are of one hand.
_SAME_HAND = 0.1
# While one hand is held, the other is sought this often.
_SEARCH_EVERY_S = 0.09
_MAX_HANDEDNESS = 0.97


@dataclass
class Hand:
    number: int
    # (21, 3), in pixels.
    points: Array
    # The log odds of being a right hand, summed over its readings.
    rightness: float = 0
    # Its last reading and the time of it, and the tracker's view of each frame from then on.
    read: Array = field(default_factory=lambda: np.zeros(0))
    read_at: float = 0
    views: list[Array] = field(default_factory=list)

    @property
    def is_carried(self) -> bool:
        return len(self.views) > 1


class HandFollower:
    def __init__(self, networks: HandNetworks, search: Search, tracker: PointTracker, every: int = 1) -> None:
        """The landmark network reads each `every`th frame, and the tracker carries the joints between."""
        self._networks, self._search, self._tracker, self._every = networks, search, tracker, every
        self._hands: list[Hand] = []
        self._numbers, self._searched_at = count(), -np.inf

    def step(self, frame: Array, time: float) -> list[Hand]:
        hands, self._hands = self._hands, []
        for hand in hands:
            if self._go_on(hand, frame, time) and not self._is_held(hand.points):
                self._hands.append(hand)
        if len(self._hands) < HANDS and (not self._hands or time - self._searched_at >= _SEARCH_EVERY_S):
            self._searched_at = time
            self._find_more(frame, time)
        return self._hands

    def _go_on(self, hand: Hand, frame: Array, time: float) -> bool:
        is_due = len(hand.views) >= self._every
        if is_due and not hand.is_carried and self._read(hand, frame, time):
            return True
        is_followed = self._carry(hand, frame)
        if (is_due or not is_followed) and self._read(hand, frame, time):
            return True
        return is_followed and (not is_due or time - hand.read_at <= _MAX_CARRY_S)

    def _read(self, hand: Hand, frame: Array, time: float) -> bool:
        reading = self._networks.read(frame, Square.around(hand.points))
        if reading.presence >= _MIN_PRESENCE:
            _take(hand, reading, frame, time)
        return reading.presence >= _MIN_PRESENCE

    def _carry(self, hand: Hand, frame: Array) -> bool:
        view = _view_of(hand.read)
        hand.views.append(view.cut_from(frame, _VIEW_SIDE))
        scale, corner = view.side / _VIEW_SIDE, view.centre - view.side / 2
        start = (hand.read[:, :2] - corner) / scale
        end, seen = self._tracker(hand.views, start)
        if seen.mean() < _MIN_SEEN_SHARE:
            return False
        # A joint that is hidden moves with the others.
        end = np.where(seen[:, None], end, start + np.median((end - start)[seen], axis=0))
        hand.points = np.column_stack([end * scale + corner, hand.read[:, 2]])
        return True

    def _find_more(self, frame: Array, time: float) -> None:
        held = np.reshape([hand.points[:, :2].mean(axis=0) for hand in self._hands], (-1, 2))
        for square in self._search.squares(frame, held):
            if any(
                np.linalg.norm(square.centre - Square.around(hand.points).centre) < _SAME_HAND * square.side
                for hand in self._hands
            ):
                continue
            if (first := self._networks.read(frame, square)).presence < _MIN_PRESENCE:
                continue
            # A guess frames the hand loosely, so it is read again where it turned out to be.
            reading = self._networks.read(frame, Square.around(first.points))
            if reading.presence >= _MIN_NEW_PRESENCE and not self._is_held(reading.points):
                self._hands.append(_take(Hand(next(self._numbers), reading.points), reading, frame, time))
            if len(self._hands) == HANDS:
                return

    def _is_held(self, points: Array) -> bool:
        distances = (np.linalg.norm((points - hand.points)[:, :2], axis=1).mean() for hand in self._hands)
        return any(distance < _SAME_HAND * Square.around(points).side for distance in distances)


def _take(hand: Hand, reading: Reading, frame: Array, time: float) -> Hand:
    hand.points, hand.read, hand.read_at = reading.points, reading.points, time
    hand.rightness += logit(np.clip(reading.right, 1 - _MAX_HANDEDNESS, _MAX_HANDEDNESS))
    hand.views = [_view_of(reading.points).cut_from(frame, _VIEW_SIDE)]
    return hand


def _view_of(points: Array) -> Square:
    square = Square.around(points)
    return Square(square.centre, max(_VIEW_A_SQUARE * square.side, 1))


def sides_of(rightness: Sequence[float]) -> list[int]:
    """0 for left and 1 for right. Two hands that are seen together never share a side."""
    return [int(own > 0) for own in rightness] if len(rightness) < HANDS else np.argsort(rightness).tolist()
