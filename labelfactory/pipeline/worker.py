"""One worker's part in a job. Every engine runs this, and it loads each model when it is first needed."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from threadpoolctl import threadpool_limits

from labelfactory.core.arrays import save_arrays
from labelfactory.core.errors import InputError, MissingSourceError
from labelfactory.core.hardware import allotted_cores
from labelfactory.core.progress import Advance, Progress
from labelfactory.detector.detector import Detector
from labelfactory.detector.runtimes import RuntimeName, has_cuda
from labelfactory.labeling.deciding.classifier import PartClassifier
from labelfactory.labeling.known import KnownFrame
from labelfactory.labeling.sources.detector import detected_frames
from labelfactory.labeling.templates.folder import Templates
from labelfactory.labeling.trial import Found
from labelfactory.pipeline.job import revisions_of
from labelfactory.run.evidence import Evidence
from labelfactory.run.fit import Fit
from labelfactory.run.folder import Run
from labelfactory.run.footage import Footage
from labelfactory.run.frames import Frame, Shortcut
from labelfactory.run.job import Job
from labelfactory.run.plan import Plan
from labelfactory.run.shards import Shard

if TYPE_CHECKING:
    from labelfactory.labeling.extraction.extractor import CandidateExtractor
    from labelfactory.models.model_set import ModelSet
    from labelfactory.pipeline.spot_checks import SpotChecker

Extract = Callable[[Shard, Footage], Iterator[Frame]]
# A small network gains less from a second core than a second frame does. With more frames, decoding is the limit.
_MAX_FRAMES_AT_ONCE = 4


class Worker:
    def __init__(self, folder: Path, job: Job, runtime: RuntimeName = "auto") -> None:
        self.run, self.job, self._runtime = Run(folder.absolute()), job, runtime
        self.footage, self._checked_footage = self.run.footage(), self.run.footage()
        self._extractors: dict[tuple[str, Shortcut], Extract] = {}
        self._teachers: dict[str, CandidateExtractor] = {}
        self._checkers: dict[Path, SpotChecker] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.footage.close()
        self._checked_footage.close()
        if "models" in vars(self):
            self.models.close()

    @property
    def device(self) -> str:
        """What a worker should be given."""
        return (
            self.job.recipe.device if not self.job.detector or (self._runtime != "openvino" and has_cuda()) else "cpu"
        )

    @cached_property
    def models(self) -> "ModelSet":
        from labelfactory.models.model_set import ModelSet  # It imports torch, which deciding never needs.

        return ModelSet(self.job.recipe, self.job.revisions)

    @cached_property
    def _proposer_models(self) -> "ModelSet":
        for name, revision in revisions_of(self.job.recipe).items():
            if revision != self.job.revisions[name]:
                raise InputError(f"This machine's copy of {name} is not the one that the run started with.")
        return self.models

    def make_plan(self, templates: Templates, progress: Progress) -> None:
        from labelfactory.labeling.sources.proposer.planner import make_plan

        job, models = self.job, self._proposer_models
        # NumPy's idle threads would compete with the models' for the same cores.
        with threadpool_limits(1, "blas"):
            plan = make_plan(job, templates, self.footage, self.run.selection(job), models, progress)
        plan.save(self.run.plan_file(job))

    def reuse_plan(self, templates: Templates, progress: Progress) -> None:
        from labelfactory.labeling.sources.proposer.planner import with_templates

        earlier = Plan.load(self.run.first_plan_file(self.job))
        with_templates(earlier, self.job, templates, self._proposer_models, progress).save(self.run.plan_file(self.job))

    def fit_dense(
        self, job: Job, key: str, known: Sequence[KnownFrame], by_proposer: Found, progress: Progress
    ) -> None:
        from labelfactory.labeling.sources.dense.trial import fit_and_try

        self.models.revisions = job.revisions
        turn = PartClassifier(self.run.plan(job).examples).turns > 1
        with threadpool_limits(1, "blas"):
            fit = fit_and_try(job, known, by_proposer, turn, self.footage, self.models.backbone, progress)
        fit.save(self.run.fit_file(key))

    def embed_templates_densely(self, job: Job, _: Progress) -> None:
        from labelfactory.labeling.sources.dense.finder import DenseSource

        self.models.revisions = job.revisions
        source = DenseSource(Fit.load(self.run.fit_file(job.choice.fit)), self.models.backbone)
        embeddings = source.embed_templates(self.run.plan(job).examples.pictures)
        save_arrays(self.run.fit_templates_file(job), {}, {"embeddings": embeddings})

    def describe(self, job: Job) -> str:
        """Say which models find the job's candidates."""
        if job.detector:
            return f"Model: {job.detector.architecture} ({self._detector.runtime})."
        return f"Models: {', '.join(job.models)} ({self.models.device})."

    def store(self, job: Job, fit: str, allowed: Shortcut, shard: Shard, advance: Advance) -> dict[str, str]:
        """Write a shard's evidence. Return what is wrong with each source that was out of reach."""
        self.job = job  # Its sources of candidates may have been chosen since this worker was made.
        extract, frames = self.extractor(fit, allowed), []
        try:
            with threadpool_limits(1, "blas"):
                for frame in extract(shard, self.footage):
                    frames.append(frame)
                    advance(1)
        except (MissingSourceError, OSError) as error:
            advance(-len(frames))
            if len(shard.parts) > 1:
                alone = (self.store(job, fit, allowed, Shard([part]), advance) for part in shard.parts)
                return {key: problem for problems in alone for key, problem in problems.items()}
            advance(len(shard))
            cause = error.strerror if isinstance(error, OSError) else "it has gone or changed"
            return {shard.parts[0][0].content_key: f"it could not be read for the models ({cause})"}
        Evidence(self.run.evidence_folder(self.job, fit), allowed).write(shard, frames)
        return {}

    def extractor(self, fit: str = "", allowed: Shortcut = Shortcut.NONE) -> Extract:
        """For a fit of the dense source, or else for the job's proposer or detector."""
        if (fit, allowed) not in self._extractors:
            self._extractors[fit, allowed] = (
                partial(detected_frames, self._detector) if self.job.detector else self._make(fit, allowed)
            )
        return self._extractors[fit, allowed]

    @cached_property
    def _detector(self) -> Detector:
        assert self.job.detector
        detector = Detector(self.job.detector.path, self._runtime, min(allotted_cores(), _MAX_FRAMES_AT_ONCE))
        if detector.card.model_digest != self.job.detector.digest:
            raise InputError(f"{self.job.detector.path} is no longer the model that made {self.run.folder}.")
        return detector

    def _make(self, fit: str, allowed: Shortcut) -> Extract:
        from labelfactory.labeling.extraction.propagation import extract_and_carry  # It imports torch.

        extractor_for = self._choose_source(fit, allowed)

        def extract(shard: Shard, footage: Footage) -> Iterator[Frame]:
            if shard.is_video and Shortcut.CARRIED in allowed:
                return extract_and_carry(extractor_for(shard), shard, footage)
            return extractor_for(shard).extract_shard(shard, footage)

        return extract

    def _choose_source(self, fit: str, allowed: Shortcut) -> Callable[[Shard], "CandidateExtractor"]:
        """The one place that says where a shard's candidates come from."""
        from labelfactory.pipeline.spot_checks import SpotChecker  # It imports torch.

        teacher = self._teacher(fit)

        def extractor_for(shard: Shard) -> "CandidateExtractor":
            job, student = self.job, self.run.student(self.job)
            if not (Shortcut.HANDED_OVER in allowed and fit in job.fits_in_use and student.is_trusted):
                return teacher
            if student.folder not in self._checkers:
                teachers = {own: self._teacher(own) for own in job.fits_in_use}
                self._checkers[student.folder] = SpotChecker(
                    self.run, job, teachers, self.models, self._checked_footage
                )
            return self._checkers[student.folder].extractor_for(fit, shard)

        return extractor_for

    def _teacher(self, fit: str) -> "CandidateExtractor":
        # These import torch.
        from labelfactory.labeling.extraction.extractor import CandidateExtractor, Embedded
        from labelfactory.labeling.sources.dense.finder import DenseSource
        from labelfactory.labeling.sources.proposer.finder import ProposerSource

        if fit and fit not in self._teachers:
            self.models.revisions = self.job.revisions
            head = Fit.load(self.run.fit_file(fit))
            dense = DenseSource(head, self.models.backbone)
            self._teachers[fit] = CandidateExtractor(dense, head.part_side, self.models.device)
        elif fit not in self._teachers:
            plan, models = self.run.plan(self.job), self._proposer_models.loaded()
            source = Embedded(ProposerSource(plan, models), partial(models.embedder.embed, side=plan.crop_side))
            self._teachers[fit] = CandidateExtractor(source, plan.part_sides[0], models.device)
        return self._teachers[fit]
