"""Closing the loop: a new detector looks at the run that taught it."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from labelfactory.core.arrays import spread
from labelfactory.core.errors import UnreadableError
from labelfactory.core.progress import SILENT, Progress
from labelfactory.detector.detector import Detector
from labelfactory.detector.looking import find_in_region
from labelfactory.run.folder import Run
from labelfactory.run.frames import save_frames

_MAX_FRAMES = 300


def give_second_opinion(model: Path, run: Run, progress: Progress = SILENT) -> int:
    """Store the detector's boxes on a spread of the run's frames, and return how many boxes it contests."""
    detector, decisions = Detector(model), run.decisions()
    ids = {name: class_id for class_id, name in decisions.job.present_classes.items()}
    class_ids = np.array([ids.get(name, -1) for name in detector.card.classes])
    chosen, frames = set(spread(decisions.counts.total.frames, _MAX_FRAMES)), []
    with run.footage() as footage, progress.stage("Comparing with the run", len(chosen), "frames") as advance:
        for source, frame in decisions.frames_at(chosen):
            with suppress(UnreadableError):
                found = find_in_region(detector, source, footage.picture(source, frame.index))
                found = found.with_columns(class_id=class_ids[found["class_id"]])
                boxes = found.take(found["class_id"] >= 0)
                frames.append(replace(frame, origin=source.digest, boxes=boxes, thumbnail=frame.thumbnail.copy()))
            advance(1)
    if not frames:
        return 0
    save_frames(run.second_opinion, frames)
    decisions = run.decisions()
    looked_at = decisions.frames(lambda source, index: (source.digest, index) in decisions.rulings.second_opinion)
    return sum(int(np.count_nonzero(frame.boxes.columns.get("contested", 0))) for _, frame in looked_at)
