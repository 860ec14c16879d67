"""The user's own test set: frames that were checked in full, frozen, and kept from learning and training."""

from dataclasses import dataclass
from itertools import islice

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.review.recording import record, reviewer_name
from labelfactory.run.folder import Run
from labelfactory.run.job import Source
from labelfactory.run.rulings import FrameKey, Rulings


@dataclass(frozen=True)
class FrozenFrame:
    source: Source
    time_s: float | None
    # With the column `name`.
    boxes: Boxes
    # The classes that it was checked for.
    names: list[str]


def freeze_test_set(run: Run, reviewer: str | None = None, again: bool = False) -> int:
    """Add the complete frames to the test set, and return how many. With `again`, those in it take later verdicts."""
    decisions = run.decisions()
    rulings = decisions.rulings
    marks = [
        mark.model_copy(update={"state": "test"})
        for key, (mark, _) in rulings.complete.items()
        if (again or key not in rulings.test) and not any(ruling.disputed for ruling in rulings.by_frame.get(key, []))
    ]
    if not marks:
        raise InputError(
            f"{run.folder} has no complete frame to add, that is free of disputes. In `labelfactory review open`, "
            "correct the frames of the view 'Check in full', and press 'Complete'."
        )
    record(run, decisions.index, reviewer_name(reviewer), marks=marks, sources=rulings.sources.values())
    return len(marks)


def frozen_frames(owner: Run) -> dict[FrameKey, FrozenFrame]:
    """Each frame as it stood when it was last frozen."""
    job, batches = owner.decisions().job, owner.log.read()
    sources = Rulings(batches, job).sources | {source.digest: source for source in job.sources}
    frames = {}
    for count, batch in enumerate(batches.values(), 1):
        if frozen := {mark.frame_key: mark.time_s for mark in batch.marks if mark.state == "test"}:
            then = Rulings(dict(islice(batches.items(), count)), job)
            for key, time_s in frozen.items():
                parts = [(r.corners, r.class_id) for r in then.by_frame.get(key, []) if r.class_id is not None]
                boxes = Boxes([corners for corners, _ in parts], name=[job.class_names[n] for _, n in parts])
                known = then.complete[key][1].classes if key in then.complete else batch.classes
                frames[key] = FrozenFrame(
                    sources[key[0]], time_s, boxes, [job.class_names[n].casefold() for n in known]
                )
    if not frames:
        raise InputError(
            f"{owner.folder} has no test set. Give --truth, or make one with `labelfactory review freeze`."
        )
    return frames
