"""In a hand-over, the teacher checks the student on a few frames of each shard, and takes over where they differ."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import overlapping
from labelfactory.core.progress import SILENT
from labelfactory.detector.detector import Detector
from labelfactory.labeling.extraction.candidates import FrameInput, decoded_frames
from labelfactory.labeling.extraction.extractor import CandidateExtractor, Embedded
from labelfactory.labeling.extraction.student import StudentFinder
from labelfactory.labeling.sources.base import CandidateSource
from labelfactory.media.cameras import region_in_pixels
from labelfactory.pipeline.deciding import fit_decider
from labelfactory.quality.matching import MATCH_IOU, right_boxes
from labelfactory.run.folder import Run
from labelfactory.run.footage import Footage
from labelfactory.run.job import Job
from labelfactory.run.outcomes import State, in_state
from labelfactory.run.plan import STRONG_PROPOSAL
from labelfactory.run.shards import Shard
from labelfactory.run.verdicts.resolve import ResolvedVerdicts
from labelfactory.tracking.previews import Preview, preview_scale


class SpotChecker:
    def __init__(self, run: Run, job: Job, teachers: Sequence[CandidateSource], footage: Footage) -> None:
        """The student stands in for each of the `teachers`, or for none.

        `footage` is for the checks alone, since some videos can be read only forwards.
        """
        student, self._settings, self._carries = run.student(job), job.recipe.hand_over, job.carry
        taught, self._footage = student.sample_job(), footage
        detector = Detector(student.model, device=job.recipe.device)
        self._teachers = [teacher.extractor for teacher in teachers]
        self._finder, self._students = StudentFinder(detector, taught.class_names, lambda found, _: found), {}
        for teacher in teachers:
            finder = Embedded(StudentFinder(detector, taught.class_names, teacher.adopt), teacher.embed)
            self._students[teacher.name] = replace(teacher.extractor, source=finder)
        # Without verdicts, so that a review between a kill and the rerun changes no evidence.
        self._decider = fit_decider(run, taught, ResolvedVerdicts({}, taught), SILENT)
        self._passed: dict[str, bool] = {}

    def student_for(self, source: str, shard: Shard) -> CandidateExtractor | None:
        """None where the teacher keeps the shard."""
        if shard.name not in self._passed:
            self._passed[shard.name] = self._passes(shard)
        return self._students[source] if self._passed[shard.name] else None

    def _passes(self, shard: Shard) -> bool:
        frames = list(shard)
        chosen = np.unique(np.linspace(0, len(frames) - 1, self._settings.checks).round().astype(int))
        checked = Shard([(frames[at][0], np.array(frames[at][1:])) for at in chosen])
        items = [item for item in decoded_frames(checked, self._footage) if item.picture]
        inputs = [FrameInput(item.source, item.picture) for item in items if item.picture]
        if self._carries and shard.is_video and self._show_the_same(inputs):
            return False  # The teacher probably needs one keyframe, which is fewer than the checks.
        counts, by_teachers = np.zeros(2, int), (teacher.frames_of(items) for teacher in self._teachers)
        for found, *evidence in zip(self._finder.find(inputs), *by_teachers, strict=True):
            counts += _agreement(found.boxes, next(self._decider.decide(*(iter([own]) for own in evidence))).boxes)
        # Frames with no part say nothing of whether the student would find one.
        return bool(counts[1] and counts[0] >= self._settings.min_agreement * counts[1])

    def _show_the_same(self, inputs: Sequence[FrameInput]) -> bool:
        part_side, previews = min(teacher.part_side for teacher in self._teachers), []
        for frame_input in inputs:
            size = frame_input.picture.size
            reduced = frame_input.picture.reduce(int(1 / preview_scale(size, part_side)))
            previews.append(Preview(reduced, size, region_in_pixels(frame_input.source.roi, size), part_side))
        return len(previews) > 1 and all(a.size == b.size and not a.differs_from(b) for a, b in pairwise(previews))


def _agreement(student: Boxes, teacher: Boxes) -> tuple[int, int]:
    """How many of the two's accepted boxes the other has too, and of how many. The teacher's doubts do not count."""
    found = student.with_columns(score=student["proposal_score"], class_id=student["handed_as"] - 1)
    found, accepted = found.take(found["proposal_score"] >= STRONG_PROPOSAL), in_state(teacher, State.ACCEPTED)
    right = right_boxes(found, accepted)
    on_doubt = overlapping(found.xyxy, in_state(teacher, State.DOUBTFUL).xyxy, MATCH_IOU)
    return 2 * int(right.sum()), int((right | ~on_doubt).sum()) + len(accepted)
