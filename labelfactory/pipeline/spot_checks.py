"""In a hand-over, the teacher checks the student on a few frames of each shard, and takes over where they differ."""

from typing import Self

import numpy as np

from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import iou
from labelfactory.core.progress import SILENT
from labelfactory.detector.detector import Detector
from labelfactory.detector.looking import StudentFinder
from labelfactory.labeling.deciding.decider import fit_decider
from labelfactory.labeling.looking.decoding import decoded_frames
from labelfactory.labeling.looking.looker import Looker
from labelfactory.labeling.looking.sights import Sight
from labelfactory.quality.matching import MATCH_IOU, match
from labelfactory.run.folder import Run
from labelfactory.run.job import Job
from labelfactory.run.outcomes import State, in_state
from labelfactory.run.plan import STRONG_CUE
from labelfactory.run.shards import Shard
from labelfactory.run.student import Student


class SpotChecker:
    def __init__(self, run: Run, job: Job, teacher: Looker, student: Student) -> None:
        taught, self._settings = student.sample_job(), job.recipe.hand_over
        self._finder = StudentFinder(Detector(student.model), teacher.plan, taught.class_names)
        self._teacher, self._student = teacher, teacher.with_finder(self._finder)
        # Its own reader, since some videos can be read only forwards.
        self._footage = run.footage()
        sample = self._footage.select(taught.sources, taught.sampling)
        self._decider = fit_decider(run, taught, sample, run.rulings(job), SILENT)

    @classmethod
    def of(cls, run: Run, job: Job, teacher: Looker) -> Self | None:
        student = run.student(job)
        return cls(run, job, teacher, student) if student.is_trusted else None

    def looker_for(self, shard: Shard) -> Looker:
        frames = list(shard)
        chosen = np.unique(np.linspace(0, len(frames) - 1, self._settings.checks).round().astype(int))
        checked = Shard([(frames[at][0], np.array(frames[at][1:])) for at in chosen])
        counts = np.zeros(2, int)
        for item in decoded_frames(checked, self._footage):
            if item.picture is not None:
                decided = next(self._decider.decide(self._teacher.frames_of([item])))
                counts += _agreement(self._finder.find([Sight(item.source, item.picture)])[0].boxes, decided.boxes)
        agreed, boxes = counts
        return self._student if agreed >= self._settings.min_agreement * boxes else self._teacher


def _agreement(student: Boxes, teacher: Boxes) -> tuple[int, int]:
    """How many of the two's accepted boxes the other has too, and of how many. The teacher's doubts do not count."""
    found = student.with_columns(score=student["cue"], class_id=student["handed_as"] - 1)
    found, accepted = found.take(found["cue"] >= STRONG_CUE), in_state(teacher, State.ACCEPTED)
    right = match(found, accepted)
    on_doubt = (iou(found.xyxy, in_state(teacher, State.DOUBTFUL).xyxy) >= MATCH_IOU).any(axis=1)
    return 2 * int(right.sum()), int((right | ~on_doubt).sum()) + len(accepted)
