"""A decided frame's boxes, as they are put before a reviewer."""

from labelfactory.run.frames import Frame, box_ids
from labelfactory.run.job import Source
from labelfactory.run.log import Place
from labelfactory.run.outcomes import State, reopened, reviewed, states
from labelfactory.run.queues import QueuedBox


def shown_boxes(source: Source, frame: Frame) -> list[QueuedBox]:
    boxes = frame.boxes
    by_machine = (states(boxes) == State.ACCEPTED) & ~reviewed(boxes)
    columns = (boxes.xyxy, boxes["class_id"], reopened(boxes), boxes["track"], by_machine)
    place = Place(digest=source.digest, index=frame.index, time_s=frame.time_s)
    return [
        QueuedBox(
            **dict(place),
            box_id=box_id,
            shown=corners,
            machine_class_id=class_id if accepted else None,
            reopened=again,
            group=str(track) if track >= 0 else place.moment if source.is_video else box_id,
        )
        for box_id, corners, class_id, again, track, accepted in zip(
            box_ids(source, frame, boxes), *(column.tolist() for column in columns), strict=True
        )
    ]
