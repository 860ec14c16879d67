"""Deciding a trained detector's boxes: its card gives the cut."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import expit

from labelfactory.core.boxes import Boxes
from labelfactory.run.decisions import Cuts
from labelfactory.run.frames import Frame
from labelfactory.run.job import Job, TrainedDetector
from labelfactory.run.outcomes import Reason
from labelfactory.tracking.linking import Linker

_DOUBTFUL_SHARE = 0.75
# Log odds of being a part for each unit of score over the cut. Only the review queue's order depends on it.
_SLOPE = 12


class CutDecider:
    def __init__(self, detector: TrainedDetector, job: Job) -> None:
        self.cuts = Cuts(accept=detector.cut, reject=_DOUBTFUL_SHARE * detector.cut)
        self._class_ids = np.array([job.class_names.index(name) for name in detector.classes], np.int32)
        self._next_track = 0

    def decide(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        """Decide one source's frames, given in time order."""
        linker, looks = Linker(self._next_track), np.eye(len(self._class_ids))
        for frame in frames:
            if frame.problem:
                yield frame
                continue
            found, track = frame.boxes, np.full(len(frame.boxes), -1)
            score, alive = found["score"], found["score"] >= self.cuts.reject
            if frame.time is not None:
                track[alive] = linker.link(frame.time, found.xyxy[alive], looks[found["class_id"][alive]])
                self._next_track = linker.next_track
            reasons = [Reason.DETECTED, Reason.BETWEEN_CUTS]
            boxes = Boxes(
                found.xyxy,
                score=score,
                class_id=self._class_ids[found["class_id"]],
                reason=np.select([score >= self.cuts.accept, alive], reasons, Reason.WEAKLY_DETECTED).astype(np.int16),
                track=track,
                part_chance=expit(_SLOPE * (score - self.cuts.accept)),
                class_chance=np.ones(len(score), np.float32),
            )
            yield replace(frame, boxes=boxes)
