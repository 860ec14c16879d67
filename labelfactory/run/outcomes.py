"""The three states that a box can end in, and the reasons for each."""

from enum import IntEnum

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes


class State(IntEnum):
    ACCEPTED = 0
    DOUBTFUL = 1
    REJECTED = 2


class Reason(IntEnum):
    """Stored by number, so a number is never reused. Its hundreds give the state."""

    LIKE_TEMPLATES = 0
    SURE_TRACK = 1
    BETWEEN_CUTS = 100
    CLASS_UNCLEAR = 101
    UNLIKE_TEMPLATES = 200
    OVERLAPS_BETTER = 201
    LOOK_ALIKE = 202
    FLICKER = 203

    @property
    def state(self) -> State:
        return State(self // 100)

    @property
    def text(self) -> str:
        return _TEXTS[self]


_TEXTS = {
    Reason.LIKE_TEMPLATES: "like the templates",
    Reason.SURE_TRACK: "the rest of its track is sure",
    Reason.BETWEEN_CUTS: "its score is between the cuts",
    Reason.CLASS_UNCLEAR: "its class is unclear",
    Reason.UNLIKE_TEMPLATES: "unlike the templates",
    Reason.OVERLAPS_BETTER: "on, inside or around a better box",
    Reason.LOOK_ALIKE: "more like a crop in _not",
    Reason.FLICKER: "weak, and in one frame only",
}


def states(boxes: Boxes) -> Array:
    return np.asarray(boxes["reason"] // 100)


def in_state(boxes: Boxes, state: State) -> Boxes:
    return boxes.take(states(boxes) == state)
