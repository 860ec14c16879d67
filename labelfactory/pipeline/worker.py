"""One worker's part in a job. Every engine runs this, and it loads each model when it is first needed."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

from threadpoolctl import threadpool_limits

from labelfactory.core.errors import MissingSourceError
from labelfactory.core.progress import Advance, Progress
from labelfactory.detector.runtimes import RuntimeName
from labelfactory.labeling.extraction.extractor import CandidateExtractor
from labelfactory.labeling.extraction.propagation import extract_and_carry
from labelfactory.labeling.sources.base import CandidateSource, Resources
from labelfactory.labeling.sources.registry import SOURCES
from labelfactory.labeling.templates.folder import Templates
from labelfactory.labeling.trial import HeldOut, TrialFrames
from labelfactory.pipeline.spot_checks import SpotChecker
from labelfactory.run.evidence import Evidence
from labelfactory.run.folder import Run
from labelfactory.run.footage import Footage
from labelfactory.run.frames import Frame, Shortcut
from labelfactory.run.job import Job
from labelfactory.run.shards import Shard

Extract = Callable[[Shard, Footage], Iterator[Frame]]


class Worker:
    """Each call is given the job, since its sources of candidates may have been chosen after the worker was made."""

    def __init__(self, folder: Path, job: Job, runtime: RuntimeName = "auto") -> None:
        self.run, self._job = Run(folder.absolute()), job
        self._resources, self._checked_footage = Resources(self.run, job.recipe, runtime), self.run.footage()
        self.footage = self._resources.footage
        self._sources: dict[Path, CandidateSource] = {}
        self._checkers: dict[Path, SpotChecker] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()
        self._checked_footage.close()

    def source(self, job: Job, name: str) -> CandidateSource:
        """One is kept for each plan or fit, with whatever it has loaded."""
        source = self._sources.setdefault(
            self.run.evidence_folder(job, name) / name, SOURCES[name](job, self._resources)
        )
        source.job = job
        return source

    @property
    def device(self) -> str:
        return SOURCES[self._job.first_source](self._job, self._resources).device

    def describe(self, job: Job) -> str:
        """Say which models find the job's candidates."""
        return self.source(job, job.candidate_sources[0]).describe()

    def prepare(self, job: Job, name: str, templates: Templates | None, progress: Progress) -> None:
        # NumPy's idle threads would compete with the models' for the same cores.
        with threadpool_limits(1, "blas"):
            self.source(job, name).prepare(templates, progress)

    def fit(self, job: Job, name: str, frames: TrialFrames, progress: Progress) -> HeldOut:
        with threadpool_limits(1, "blas"):
            return self.source(job, name).fit(frames, progress)

    def glance(self, job: Job, frames: TrialFrames, _: Progress) -> HeldOut:
        with threadpool_limits(1, "blas"):
            return self.source(job, job.first_source).glance(frames)

    def store(self, job: Job, name: str, allowed: Shortcut, shard: Shard, advance: Advance) -> dict[str, str]:
        """Write a shard's evidence. Return what is wrong with each file of the media that was out of reach."""
        extract, frames = self.extractor(job, name, allowed), []
        try:
            with threadpool_limits(1, "blas"):
                for frame in extract(shard, self.footage):
                    frames.append(frame)
                    advance(1)
        except (MissingSourceError, OSError) as error:
            advance(-len(frames))
            if len(shard.parts) > 1:
                alone = (self.store(job, name, allowed, Shard([part]), advance) for part in shard.parts)
                return {key: problem for problems in alone for key, problem in problems.items()}
            advance(len(shard))
            cause = error.strerror if isinstance(error, OSError) else "it has gone or changed"
            return {shard.parts[0][0].content_key: f"it could not be read for the models ({cause})"}
        Evidence(self.run.evidence_folder(job, name), allowed).write(shard, frames)
        return {}

    def extractor(self, job: Job, name: str, allowed: Shortcut = Shortcut.NONE) -> Extract:
        """The one place that says where a shard's candidates come from: the source, its keyframes or a student."""
        (source := self.source(job, name)).load()

        def extract(shard: Shard, footage: Footage) -> Iterator[Frame]:
            student = self._student(job, name, shard) if Shortcut.HANDED_OVER in allowed else None
            if shard.is_video and Shortcut.CARRIED in allowed and not source.sees_every_frame:
                return extract_and_carry(student or source.extractor, shard, footage)
            return student.extract_shard(shard, footage) if student else source.extract(shard, footage)

        return extract

    def _student(self, job: Job, name: str, shard: Shard) -> CandidateExtractor | None:
        if not (student := self.run.student(job)).is_trusted:
            return None
        if student.folder not in self._checkers:
            teachers = [self.source(job, own) for own in job.candidate_sources]
            self._checkers[student.folder] = SpotChecker(self.run, job, teachers, self._checked_footage)
        return self._checkers[student.folder].student_for(name, shard)
