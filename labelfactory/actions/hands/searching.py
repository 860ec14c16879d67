"""Where to look for hands that are not being followed yet."""

import math
from collections.abc import Iterator
from itertools import count
from typing import Protocol

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.models.hand_networks import HandNetworks, Square

# The palm detector sees 192 px, so it is also shown parts of the frame, down to this side.
_MIN_VIEW_SIDE, _MAX_ZOOMS = 300, 3
# In a box's longer sides: the view in which its palm is sought, and the square in which it is read without one.
_VIEW_A_BOX, _SQUARE_A_BOX = 2.2, 1.4


class Search(Protocol):
    def squares(self, frame: Array, held: Array) -> Iterator[Square]:
        """Yield guesses, the best first. `held` are the (n, 2) centres of the hands that are being followed."""


class PalmSearch:
    """Each call tries the whole frame or, by turns, one closer view."""

    def __init__(self, networks: HandNetworks) -> None:
        self._networks, self._turns = networks, count()

    def squares(self, frame: Array, held: Array) -> Iterator[Square]:
        size, turn = np.array(frame.shape[1::-1]), next(self._turns)
        closer = _closer_views(size)
        views = [
            Square(size / 2, float(size.max())),
            *closer[turn // (1 + bool(len(held))) % max(1, len(closer)) :][:1],
        ]
        # With no hand to read, there is time for both.
        for view in [views[turn % len(views)]] if len(held) else views:
            yield from self._networks.find_palms(frame, view)


def _closer_views(size: Array) -> list[Square]:
    views = []
    for side in (size.min() / 2**zoom for zoom in range(_MAX_ZOOMS)):
        if side >= _MIN_VIEW_SIDE:
            across, down = (np.linspace(side / 2, n - side / 2, math.ceil((n - side) / (0.7 * side)) + 1) for n in size)
            views += [Square(np.array([x, y]), side) for y in down for x in across]
    return views


class BoxFinder(Protocol):
    def __call__(self, frame: Array) -> Boxes:
        """Return hand boxes, the surest first."""


class BoxSearch:
    """A box says where a hand is. The palm detector then says which way up, or else all four ways are tried."""

    def __init__(self, networks: HandNetworks, find: BoxFinder) -> None:
        self._networks, self._find = networks, find

    def squares(self, frame: Array, held: Array) -> Iterator[Square]:
        for box in self._find(frame).xyxy:
            if not ((box[:2] <= held) & (held <= box[2:])).all(axis=1).any():
                centre, side = (box[:2] + box[2:]) / 2, float((box[2:] - box[:2]).max())
                palms = self._networks.find_palms(frame, Square(centre, _VIEW_A_BOX * side))
                palms = [palm for palm in palms if ((box[:2] <= palm.centre) & (palm.centre <= box[2:])).all()]
                yield from palms or [Square(centre, _SQUARE_A_BOX * side, turn * math.pi / 2) for turn in range(4)]
