"""The sources of candidates, in the order in which they are tried."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from labelfactory.labeling.sources.base import CandidateSource, Resources
from labelfactory.labeling.sources.dense.source import DenseSource
from labelfactory.labeling.sources.detector import DetectorSource
from labelfactory.labeling.sources.proposer.source import ProposerSource
from labelfactory.labeling.sources.users import LabelsSource, ModelSource, PredictionsSource
from labelfactory.run.folder import Run
from labelfactory.run.job import Job

SOURCES: dict[str, type[CandidateSource]] = {
    source.name: source
    for source in (ProposerSource, DetectorSource, LabelsSource, PredictionsSource, ModelSource, DenseSource)
}


def sources_for(job: Job) -> list[str]:
    return [name for name, source in SOURCES.items() if source.applies_to(job)]


def learning_sources(job: Job) -> list[str]:
    """Those that are fitted on the known frames."""
    return sources_for(job)[job.uses_proposer :]


@contextmanager
def opened(run: Run, job: Job, names: Sequence[str]) -> Iterator[list[CandidateSource]]:
    with closing(Resources(run, job.recipe)) as resources:
        yield [SOURCES[name](job, resources) for name in names]
