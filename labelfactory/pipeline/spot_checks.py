"""In a hand-over, the teacher checks the student on a few frames of each shard, and takes over where they differ."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import iou
from labelfactory.core.progress import SILENT
from labelfactory.detector.detector import Detector
from labelfactory.labeling.decider import fit_decider
from labelfactory.labeling.extraction.candidates import FrameInput, decoded_frames
from labelfactory.labeling.extraction.extractor import CandidateExtractor, Embedded
from labelfactory.labeling.extraction.student import StudentSource
from labelfactory.labeling.sources.dense.finder import DenseSource
from labelfactory.media.cameras import region_in_pixels
from labelfactory.models.model_set import ModelSet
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
    def __init__(
        self, run: Run, job: Job, teachers: Mapping[str, CandidateExtractor], models: ModelSet, footage: Footage
    ) -> None:
        """`teachers` are the sources in use, by their fit. The student stands in for each, or for none.

        `footage` is for the checks alone, since some videos can be read only forwards.
        """
        student, plan = run.student(job), run.plan(job)
        taught, self._settings, self._carries = student.sample_job(), job.recipe.hand_over, job.carry
        detector, self._teachers, self._footage = Detector(student.model), teachers, footage
        self._source, self._students = StudentSource(detector, plan, taught.class_names), {}
        for fit, teacher in teachers.items():
            assert isinstance(teacher.source, DenseSource | Embedded)
            source = Embedded(StudentSource(detector, plan, taught.class_names, bool(fit)), teacher.source.embed)
            self._students[fit] = CandidateExtractor(source, teacher.part_side, models.device)
        sample = self._footage.select(taught.sources, taught.sampling)
        # Without verdicts, so that a review between a kill and the rerun changes no evidence.
        self._decider = fit_decider(run, taught, sample, ResolvedVerdicts({}, taught), SILENT)
        self._passed: dict[str, bool] = {}

    def extractor_for(self, fit: str, shard: Shard) -> CandidateExtractor:
        if shard.name not in self._passed:
            self._passed[shard.name] = self._passes(shard)
        return (self._students if self._passed[shard.name] else self._teachers)[fit]

    def _passes(self, shard: Shard) -> bool:
        frames = list(shard)
        chosen = np.unique(np.linspace(0, len(frames) - 1, self._settings.checks).round().astype(int))
        checked = Shard([(frames[at][0], np.array(frames[at][1:])) for at in chosen])
        items = [item for item in decoded_frames(checked, self._footage) if item.picture]
        inputs = [FrameInput(item.source, item.picture) for item in items if item.picture]
        if self._carries and shard.is_video and self._show_the_same(inputs):
            return False  # The teacher probably needs one keyframe, which is fewer than the checks.
        counts, by_teachers = np.zeros(2, int), (teacher.frames_of(items) for teacher in self._teachers.values())
        for found, *evidence in zip(self._source.find(inputs), *by_teachers, strict=True):
            counts += _agreement(found.boxes, next(self._decider.decide(*(iter([own]) for own in evidence))).boxes)
        # Frames with no part say nothing of whether the student would find one.
        return bool(counts[1] and counts[0] >= self._settings.min_agreement * counts[1])

    def _show_the_same(self, inputs: Sequence[FrameInput]) -> bool:
        part_side, previews = min(teacher.part_side for teacher in self._teachers.values()), []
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
    on_doubt = (iou(found.xyxy, in_state(teacher, State.DOUBTFUL).xyxy) >= MATCH_IOU).any(axis=1)
    return 2 * int(right.sum()), int((right | ~on_doubt).sum()) + len(accepted)
