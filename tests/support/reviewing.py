"""Acting as a reviewer, without the App."""

import json

from labelfactory.pipeline.review import take_verdicts, write_queue
from labelfactory.review.recording import record, shown_boxes
from labelfactory.run.outcomes import State, in_state
from labelfactory.run.spare_frames import random_frames
from labelfactory.run.verdicts.log import FrameMark, Verdict


def queue_of(run, size=50, **options):
    write_queue(run, size, run.folder / "queue.json", **options)
    return json.loads((run.folder / "queue.json").read_text())["annotations"]


def answer(run, verdicts, reviewer="first"):
    """`verdicts` maps box ids to class names or `reject`."""
    table = run.folder / "verdicts.csv"
    table.write_text("box_id,verdict\n" + "".join(f"{box_id},{verdict}\n" for box_id, verdict in verdicts.items()))
    return take_verdicts(run, table, reviewer)


def frame_at(run, position):
    return list(run.decisions().frames())[position]


def ids_on(run, position=0):
    return [box.box_id for box in shown_boxes(*frame_at(run, position))]


def accepted_on(run, position=0):
    boxes = in_state(frame_at(run, position)[1].boxes, State.ACCEPTED)
    return sorted(zip(map(tuple, boxes.xyxy.tolist()), boxes["class_id"].tolist(), strict=True))


def place_of(run, position):
    source, frame = frame_at(run, position)
    return {"digest": source.digest, "index": frame.index, "time_s": frame.time_s}


def draw(run, position, corners, class_id, reviewer="first"):
    box_id = f"d{reviewer}{corners}"
    verdict = Verdict(**place_of(run, position), box_id=box_id, shown=None, corners=corners, class_id=class_id)
    record(run, run.decisions().index, reviewer, [verdict])


def complete(run, position):
    """Accept what the frame shows as accepted, and mark it complete."""
    names = run.decisions().job.class_names
    shown = shown_boxes(*frame_at(run, position))
    answer(run, {box.box_id: names[box.machine_class_id] for box in shown if box.machine_class_id is not None})
    record(run, run.decisions().index, "first", marks=[FrameMark(**place_of(run, position), state="complete")])


def random_positions(run):
    """Those of the frames that the view 'Check in full' offers."""
    decisions = run.decisions()
    offered = {place.frame_key for place in random_frames(decisions)}
    return [at for at, (source, frame) in enumerate(decisions.frames()) if (source.digest, frame.index) in offered]


def complete_random_frames(run):
    for position in (positions := random_positions(run)):
        complete(run, position)
    return len(positions)
