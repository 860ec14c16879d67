"""A run's boxes as users of the library take them: frame by frame, or as one table."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from labelfactory.core.boxes import Boxes
from labelfactory.run.decisions import Decisions
from labelfactory.run.footage import Footage
from labelfactory.run.frames import Frame, box_ids
from labelfactory.run.job import Source
from labelfactory.run.outcomes import Reason, State, in_state, reviewed, states
from labelfactory.run.pictures import as_jpeg, with_boxes, within_roi

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class LabeledFrame:
    """In a notebook it shows as its picture, with the boxes drawn."""

    source: Source = field(repr=False)
    index: int
    # None for a photo.
    time_s: float | None
    size: tuple[int, int]
    # With the columns `class_id`, `name`, `score`, `track` (-1 for none) and `reviewed`.
    boxes: Boxes
    scene: str
    # How far it lies from the labelled frames, where over 1 is unfamiliar. None where that cannot be told.
    novelty: float | None
    _decided: Boxes = field(repr=False)
    _class_names: Sequence[str] = field(repr=False)
    _footage: Callable[[], Footage] = field(repr=False)

    def picture(self) -> Image.Image:
        """The upright frame, read from the media."""
        with self._footage() as footage:
            return footage.picture(self.source, self.index)

    def annotated(self) -> Image.Image:
        picture = within_roi(self.picture(), self.source, self._decided)
        return with_boxes(picture, self._decided, self._class_names, by_class=True)

    def _repr_jpeg_(self) -> bytes:
        return as_jpeg(self.annotated(), 90)


def labeled_frames(decisions: Decisions, footage: Callable[[], Footage]) -> Iterator[tuple[Source, LabeledFrame]]:
    names, scenes = decisions.job.class_names, decisions.scenes
    for source, frame in decisions.frames():
        accepted = in_state(frame.boxes, State.ACCEPTED)
        boxes = _for_users(accepted, names)
        seen = scenes.name_of(source.digest, frame.index), scenes.novelty_of(source.digest, frame.index)
        place = source, frame.index, frame.time_s, frame.size
        yield source, LabeledFrame(*place, boxes, *seen, accepted, names, footage)


def table_of(decisions: Decisions, accepted_only: bool) -> "pandas.DataFrame":
    def rows_of(source: Source, frame: Frame) -> Boxes:
        boxes = in_state(frame.boxes, State.ACCEPTED) if accepted_only else frame.boxes
        return _for_users(boxes, decisions.job.class_names).with_columns(
            source=np.full(len(boxes), source.name, object),
            frame_index=np.full(len(boxes), frame.index),
            time_s=np.full(len(boxes), frame.time_s, float),
            state=states(boxes),
            reason=boxes["reason"],
            box_id=np.array(box_ids(source, frame, boxes), object),
        )

    table = Boxes.join([rows_of(*pair) for pair in decisions.frames()]).to_pandas()
    table["state"] = table["state"].map({state.value: state.name.lower() for state in State})
    table["reason"] = table["reason"].map({reason.value: reason.text for reason in Reason})
    first = ["source", "frame_index", "time_s", "name"]
    return table[first + [name for name in table.columns if name not in first]]


def _for_users(boxes: Boxes, class_names: Sequence[str]) -> Boxes:
    named = boxes.only("class_id", "score", "track").with_columns(name=np.array(class_names)[boxes["class_id"]])
    return named.with_columns(reviewed=reviewed(boxes))
