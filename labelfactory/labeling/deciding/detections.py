"""Deciding a trained detector's boxes: its card gives the threshold."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import expit

from labelfactory.core.boxes import Boxes
from labelfactory.run.decisions import Thresholds
from labelfactory.run.frames import Frame
from labelfactory.run.job import Job, TrainedDetector
from labelfactory.run.outcomes import Reason
from labelfactory.tracking.tracker import Tracker

DOUBTFUL_SHARE = 0.75
# Log odds of being a part for each unit of score over the threshold. Only the review queue's order depends on it.
_SLOPE = 12


class DetectionDecider:
    def __init__(self, detector: TrainedDetector, job: Job) -> None:
        self.thresholds = Thresholds(accept=detector.threshold, reject=DOUBTFUL_SHARE * detector.threshold)
        self._class_ids = np.array([job.class_names.index(name) for name in detector.classes], np.int32)
        self._next_track = 0

    def decide(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        """Decide one source's frames, given in time order."""
        tracker = Tracker(self._next_track)
        for frame in frames:
            if frame.problem:
                yield frame
                continue
            found, track = frame.boxes, np.full(len(frame.boxes), -1)
            score, alive = found["score"], found["score"] >= self.thresholds.reject
            if frame.time is not None:
                is_weak = score < self.thresholds.accept
                track[alive] = tracker.update(found.take(alive), frame.time, is_weak[alive])["track"]
                self._next_track = tracker.next_track
            reasons = [Reason.DETECTED, Reason.BETWEEN_CUTS]
            boxes = Boxes(
                found.xyxy,
                score=score,
                class_id=self._class_ids[found["class_id"]],
                reason=np.select([score >= self.thresholds.accept, alive], reasons, Reason.WEAKLY_DETECTED).astype(
                    np.int16
                ),
                track=track,
                part_probability=expit(_SLOPE * (score - self.thresholds.accept)),
                class_probability=np.ones(len(score), np.float32),
            )
            yield replace(frame, boxes=boxes)
