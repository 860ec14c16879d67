"""The cheap stage: the decider is fitted on a bounded sample of the evidence, and then all of it streams through."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from labelfactory.core.progress import SILENT, Progress
from labelfactory.labeling.decider import Decider
from labelfactory.labeling.deciding.batch import CandidateBatch, sample_of
from labelfactory.labeling.sources.registry import opened
from labelfactory.models.search import SimilarityIndex
from labelfactory.pipeline.later_frames import later_results
from labelfactory.pipeline.surveying import survey
from labelfactory.review.ranking import ranks_in, uncertainty
from labelfactory.run.decisions import Decisions, write_decisions, write_next_round
from labelfactory.run.folder import Run
from labelfactory.run.footage import count_frames
from labelfactory.run.frames import Frame
from labelfactory.run.job import Job, Source
from labelfactory.run.scenes import Survey
from labelfactory.run.verdicts.resolve import ResolvedVerdicts

# What a large run decides again for its next queue.
_DECIDED_BOXES = 25_000
# A stretch is worth what its few most uncertain boxes are, since a queue takes no more from one place.
_BOXES_THAT_COUNT = 10


def samples_of(run: Run, job: Job, verdicts: ResolvedVerdicts) -> list[list[Frame]]:
    selection = run.selection(job)
    return [sample_of(evidence, selection, verdicts) for evidence in run.all_evidence(job)]


def fit_decider(
    run: Run, job: Job, verdicts: ResolvedVerdicts, progress: Progress, samples: Sequence[Sequence[Frame]] | None = None
) -> Decider:
    """`samples` has frames from each source of candidates that the job uses."""
    SimilarityIndex.use_device(job.recipe.device)
    with opened(run, job, job.candidate_sources) as sources:
        pairs = zip(sources, samples or samples_of(run, job, verdicts), strict=True)
        return Decider(job, [source.scorer(CandidateBatch(sample), verdicts, progress) for source, sample in pairs])


def decide(
    run: Run,
    job: Job,
    progress: Progress,
    into: Path | None = None,
    verdicts: ResolvedVerdicts | None = None,
    with_scenes: bool = False,
) -> Decisions:
    """Learn from `verdicts`, or else from all so far. Replace the run's decisions, or those in the folder `into`.

    The run's own are always surveyed for scenes, and others only `with_scenes`.
    """
    verdicts, evidence, selection = verdicts or run.verdicts(job), run.all_evidence(job), run.selection(job)
    samples = samples_of(run, job, verdicts)
    decider = fit_decider(run, job, verdicts, progress, samples)

    if into is None:
        run.refreshing.touch()

    def decided() -> Iterator[tuple[Source, Frame]]:
        with progress.stage("Deciding", count_frames(selection), "frames") as advance:
            for source, indices in selection:
                for frame in decider.decide(*(own.read(source, indices) for own in evidence)):
                    yield source, frame.with_boxes(frame.boxes, source.name)
                    advance(1)

    def surveyed(decisions: Decisions, file: Path) -> Survey:
        later = later_results(run, job, verdicts, decider, lambda fewer: fit_decider(run, job, fewer, SILENT, samples))
        return survey(run, later, decisions, file)

    # A batch is too little work for several threads, and idle ones would spin against each other.
    with threadpool_limits(1):
        folder, surveying = into or run.decisions_folder, surveyed if with_scenes or into is None else None
        decisions = write_decisions(folder, job, decider.thresholds, decided(), verdicts, surveying)
    if decisions.is_large:
        decisions.keep_samples(samples)
    return decisions


def decide_next_round(run: Run, progress: Progress) -> bool:
    """Decide only a large run's most uncertain stretches again. Return false, with nothing done, for any other run."""
    if not ((whole := run.decisions()).is_large and whole.index.labels_key):
        return False
    run.withhold_dataset()
    names, first_track = _most_uncertain(whole)
    decider = fit_decider(run, whole.job, whole.verdicts, progress, whole.kept_samples())
    evidence = run.all_evidence(whole.job)

    def decided(keys: Sequence[tuple[str, int]]) -> Iterator[Frame]:
        for name, own in groupby(keys, key=lambda key: key[0]):
            indices = np.array([index for _, index in own])
            for frame in decider.decide(*(store.read(whole.sources[name], indices) for store in evidence)):
                tracks = frame.boxes["track"]
                yield frame.with_boxes(
                    frame.boxes.with_columns(track=np.where(tracks < 0, -1, tracks + first_track)), name
                )

    with threadpool_limits(1):
        stretches = {name: list(decided(file.keys)) for name, file in zip(names, whole.files(names), strict=True)}
    write_next_round(run.decisions_folder, whole, stretches)
    return True


def _most_uncertain(whole: Decisions) -> tuple[list[str], int]:
    """The files to decide again, in their order, and a track number that no box has."""
    worth, boxes, last_track = [], [], -1
    for file in whole.files():
        worth.append(np.sort(ranks_in(whole, file, 0, uncertainty)["rank"])[-_BOXES_THAT_COUNT:].sum())
        boxes.append(len(file.boxes))
        last_track = max(last_track, int(file.boxes["track"].max(initial=-1)))
    order = np.argsort(-np.array(worth), kind="stable")
    count = 1 + int(np.searchsorted(np.cumsum(np.array(boxes)[order]), _DECIDED_BOXES))
    return [whole.index.files[at] for at in sorted(order[:count])], last_track + 1
