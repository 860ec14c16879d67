"""In a hand-over, the teacher checks the student on a few frames of each shard, and takes over where they differ."""

from collections.abc import Sequence
from itertools import pairwise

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
from labelfactory.media.cameras import region_in_pixels
from labelfactory.quality.matching import MATCH_IOU, match
from labelfactory.run.folder import Run
from labelfactory.run.footage import Footage
from labelfactory.run.job import Job
from labelfactory.run.outcomes import State, in_state
from labelfactory.run.plan import STRONG_CUE
from labelfactory.run.rulings import Rulings
from labelfactory.run.shards import Shard
from labelfactory.tracking.glances import Glance, glance_scale


class SpotChecker:
    def __init__(self, run: Run, job: Job, teacher: Looker, footage: Footage) -> None:
        """`footage` is for the checks alone, since some videos can be read only forwards."""
        student = run.student(job)
        taught, self._settings, self._carries = student.sample_job(), job.recipe.hand_over, job.carry
        self._finder = StudentFinder(Detector(student.model), teacher.plan, taught.class_names)
        self._teacher, self._student = teacher, teacher.with_finder(self._finder)
        self._footage = footage
        sample = self._footage.select(taught.sources, taught.sampling)
        # Without verdicts, so that a review between a kill and the rerun changes no evidence.
        self._decider = fit_decider(run, taught, sample, Rulings({}, taught), SILENT)

    def looker_for(self, shard: Shard) -> Looker:
        frames = list(shard)
        chosen = np.unique(np.linspace(0, len(frames) - 1, self._settings.checks).round().astype(int))
        checked = Shard([(frames[at][0], np.array(frames[at][1:])) for at in chosen])
        items = list(decoded_frames(checked, self._footage))
        sights = [Sight(item.source, item.picture) for item in items if item.picture]
        if self._carries and shard.is_video and self._look_the_same(sights):
            return self._teacher  # It probably needs one look, which is fewer than the checks.
        counts = np.zeros(2, int)
        by_teacher = (frame for frame in self._teacher.frames_of(items) if not frame.problem)
        for frame, found in zip(by_teacher, self._finder.find(sights), strict=True):
            counts += _agreement(found.boxes, next(self._decider.decide(iter([frame]))).boxes)
        agreed, boxes = counts
        return self._student if agreed >= self._settings.min_agreement * boxes else self._teacher

    def _look_the_same(self, sights: Sequence[Sight]) -> bool:
        part_side, glances = self._teacher.plan.part_sides[0], []
        for sight in sights:
            size = sight.picture.size
            reduced = sight.picture.reduce(int(1 / glance_scale(size, part_side)))
            glances.append(Glance(reduced, size, region_in_pixels(sight.source.roi, size), part_side))
        return len(glances) > 1 and all(a.size == b.size and not a.differs_from(b) for a, b in pairwise(glances))


def _agreement(student: Boxes, teacher: Boxes) -> tuple[int, int]:
    """How many of the two's accepted boxes the other has too, and of how many. The teacher's doubts do not count."""
    found = student.with_columns(score=student["cue"], class_id=student["handed_as"] - 1)
    found, accepted = found.take(found["cue"] >= STRONG_CUE), in_state(teacher, State.ACCEPTED)
    right = match(found, accepted)
    on_doubt = (iou(found.xyxy, in_state(teacher, State.DOUBTFUL).xyxy) >= MATCH_IOU).any(axis=1)
    return 2 * int(right.sum()), int((right | ~on_doubt).sum()) + len(accepted)
