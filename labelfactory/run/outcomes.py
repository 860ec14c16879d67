"""The three states that a box can end in, and the reasons for each."""

from collections.abc import Sequence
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
    REVIEWER_ACCEPTED = 2
    DETECTED = 3
    FOUND_BY_DENSE = 4
    FOUND_BY_BOTH = 5
    BETWEEN_CUTS = 100
    CLASS_UNCLEAR = 101
    REVIEWERS_DISAGREE = 102
    REJECTED_BEFORE_CLASS = 103
    ACCEPTED_BEFORE_SPLIT = 104
    SOURCES_DISAGREE = 105
    BAD_BOX = 106
    LEFT_OUT_OF_TRACK = 107
    UNUSUAL = 108
    UNLIKE_TEMPLATES = 200
    OVERLAPS_BETTER = 201
    LOOK_ALIKE = 202
    FLICKER = 203
    REVIEWER_REJECTED = 204
    NOT_ON_COMPLETE_FRAME = 205
    OVERLAPS_REVIEWED = 206
    WEAKLY_DETECTED = 207
    ONLY_DETECTED = 208
    WEAKLY_FOUND_BY_DENSE = 209
    OTHER_SOURCE = 210
    CLASS_FAILED = 211

    @property
    def state(self) -> State:
        return State(self // 100)

    @property
    def text(self) -> str:
        return _TEXTS[self]


_TEXTS = {
    Reason.LIKE_TEMPLATES: "similar to the templates",
    Reason.SURE_TRACK: "the rest of its track scores well",
    Reason.BETWEEN_CUTS: "its score is between the thresholds",
    Reason.UNUSUAL: "unlike good parts, so it may be a defect, even of a new kind",
    Reason.CLASS_UNCLEAR: "its class is unclear",
    Reason.UNLIKE_TEMPLATES: "not similar to the templates",
    Reason.OVERLAPS_BETTER: "on, inside or around a better box",
    Reason.LOOK_ALIKE: "more like a crop in _not",
    Reason.FLICKER: "weak, and in one frame only",
    Reason.REVIEWER_ACCEPTED: "a reviewer accepted or drew it",
    Reason.REVIEWERS_DISAGREE: "reviewers disagree",
    Reason.REJECTED_BEFORE_CLASS: "a reviewer rejected it before its class was added",
    Reason.REVIEWER_REJECTED: "a reviewer rejected it",
    Reason.NOT_ON_COMPLETE_FRAME: "left out of a frame that a reviewer marked complete",
    Reason.OVERLAPS_REVIEWED: "on or inside a reviewer's box",
    Reason.DETECTED: "over the detector's threshold",
    Reason.WEAKLY_DETECTED: "well under the detector's threshold",
    Reason.ONLY_DETECTED: "found only by the trained detector",
    Reason.FOUND_BY_DENSE: "over the dense source's threshold",
    Reason.WEAKLY_FOUND_BY_DENSE: "well under the dense source's threshold",
    Reason.ACCEPTED_BEFORE_SPLIT: "a reviewer accepted it before its class was split",
    Reason.FOUND_BY_BOTH: "the two sources of candidates together accept it",
    Reason.SOURCES_DISAGREE: "the two sources of candidates disagree",
    Reason.BAD_BOX: "a reviewer says that the box does not fit its part",
    Reason.LEFT_OUT_OF_TRACK: "a reviewer left it out of the verdict on its track",
    Reason.OTHER_SOURCE: "the source that leads for its class does not find it",
    Reason.CLASS_FAILED: "its class is graded failed",
}
_CODES = np.arange(max(Reason) + 1)
_IS_REVIEWED = np.isin(
    _CODES,
    [
        Reason.REVIEWER_ACCEPTED,
        Reason.REVIEWER_REJECTED,
        Reason.NOT_ON_COMPLETE_FRAME,
        Reason.OVERLAPS_REVIEWED,
        Reason.BAD_BOX,
    ],
)
_IS_REOPENED = np.isin(
    _CODES,
    [Reason.REVIEWERS_DISAGREE, Reason.REJECTED_BEFORE_CLASS, Reason.ACCEPTED_BEFORE_SPLIT, Reason.LEFT_OUT_OF_TRACK],
)


def states(boxes: Boxes) -> Array:
    return np.asarray(boxes["reason"] // 100)


def reviewed(boxes: Boxes) -> Array:
    """Mark the boxes that a person has settled."""
    return np.asarray(_IS_REVIEWED[boxes["reason"]])


def reopened(boxes: Boxes) -> Array:
    """Mark the boxes that a person has judged or set apart, and that must be asked about."""
    return np.asarray(_IS_REOPENED[boxes["reason"]])


def in_state(boxes: Boxes, state: State) -> Boxes:
    return boxes.take(states(boxes) == state)


def with_failed(boxes: Boxes, class_ids: Sequence[int]) -> Boxes:
    """Reject the machine's boxes of classes that are graded failed."""
    failed = (states(boxes) != State.REJECTED) & np.isin(boxes["class_id"], class_ids)
    return boxes.with_columns(reason=np.where(failed, Reason.CLASS_FAILED, boxes["reason"]).astype(np.int16))
