"""Where a trained detector disagrees with the labels that it learnt from. Those boxes head the review queue."""

from dataclasses import replace

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import iou
from labelfactory.run.frames import Frame
from labelfactory.run.outcomes import Reason, State, reviewed, states

# Boxes that overlap by less are on different things. Between this and a match, neither side is contested.
_APART_IOU, _MATCH_IOU = 0.3, 0.5
_UNSEEN_STRENGTH = 0.5


def with_second_opinion(frame: Frame, detected: Boxes, judged: Array) -> Frame:
    """Add the column `contested`, from 0 to 1, and a rejected row for each detection that has no candidate.

    `judged` are the corners of the frame's verdicts, which no detection reopens.
    """
    boxes, overlap = frame.boxes, iou(frame.boxes.xyxy, detected.xyxy)
    accepted = states(boxes) == State.ACCEPTED
    settled = (iou(detected.xyxy, judged) > _APART_IOU).any(axis=1)
    explained = settled | (overlap[accepted] > _APART_IOU).any(axis=0)
    other_class = boxes["class_id"][:, None] != detected["class_id"]
    against = (overlap > _MATCH_IOU) & np.where(accepted[:, None], other_class, ~explained)
    unseen = accepted & ~(overlap > _APART_IOU).any(axis=1)
    contested = np.maximum((against * detected["score"]).max(axis=1, initial=0), _UNSEEN_STRENGTH * unseen)
    new = detected.take(~explained & ~(overlap > _MATCH_IOU).any(axis=0))
    added = boxes.blanks_at(new.xyxy, **new.columns, reason=Reason.ONLY_DETECTED, track=-1)
    parts = [boxes.with_columns(contested=contested * ~reviewed(boxes)), added.with_columns(contested=new["score"])]
    return replace(frame, boxes=Boxes.join(parts))
