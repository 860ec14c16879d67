"""Fit on a bounded sample of the evidence, then stream through all of it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from labelfactory.core.arrays import load_arrays
from labelfactory.core.progress import Progress
from labelfactory.core.recipe import DecidingSettings
from labelfactory.labeling.deciding.combining import Combiner
from labelfactory.labeling.deciding.dense import DenseDecider
from labelfactory.labeling.deciding.detections import DetectionDecider
from labelfactory.labeling.deciding.fused import FusedDecider
from labelfactory.labeling.deciding.reviewed import ReviewedCandidates, gather_reviewed, reviewed_since_fit
from labelfactory.labeling.sources.proposer.cosine import CosineDecider
from labelfactory.models.search import SimilarityIndex
from labelfactory.run.decisions import Decisions, write_decisions
from labelfactory.run.evidence import Evidence
from labelfactory.run.folder import Run
from labelfactory.run.footage import Selection, count_frames, thinned
from labelfactory.run.frames import Frame
from labelfactory.run.job import Job, Source
from labelfactory.run.plan import Plan
from labelfactory.run.verdicts.resolve import ResolvedVerdicts

_SAMPLE_FRAMES = 2000
_SAMPLE_BOXES = 12_000
_TURNS = 4


SourceDecider = CosineDecider | DenseDecider | DetectionDecider | FusedDecider


class Decider:
    """The decider of each source of candidates that a job uses, and how their boxes are put together."""

    def __init__(self, job: Job, deciders: Sequence[SourceDecider]) -> None:
        self._deciders, self._combiner = deciders, Combiner(job, [decider.thresholds for decider in deciders])
        self.thresholds = self._combiner.thresholds

    def decide(self, *evidence: Iterator[Frame]) -> Iterator[Frame]:
        """Decide one video or photo, given its frames in time order from each source of candidates."""
        decided = (decider.decide(frames) for decider, frames in zip(self._deciders, evidence, strict=True))
        return map(self._combiner.combine, zip(*decided, strict=True))


def fit_decider(run: Run, job: Job, selection: Selection, verdicts: ResolvedVerdicts, progress: Progress) -> Decider:
    return decider_from(run, job, _samples(run, job, selection, verdicts), verdicts, progress)


def _samples(run: Run, job: Job, selection: Selection, verdicts: ResolvedVerdicts) -> list[list[Frame]]:
    return [] if job.detector else [sample_of(evidence, selection, verdicts) for evidence in run.all_evidence(job)]


def decider_from(
    run: Run, job: Job, samples: Sequence[Sequence[Frame]], verdicts: ResolvedVerdicts, progress: Progress
) -> Decider:
    """`samples` has frames from each source of candidates that the job uses."""
    if job.detector:  # It learns from verdicts by being trained again.
        return Decider(job, [DetectionDecider(job.detector, job)])
    plan, settings = run.plan(job), job.recipe.deciding
    SimilarityIndex.use_device(job.recipe.device)
    deciders: list[SourceDecider] = []
    if job.uses_proposer:
        deciders.append(decider_on(plan, samples[0], settings, gather_reviewed(run, job, plan, verdicts, progress)))
    if job.uses_dense:
        embeddings = load_arrays(run.fit_templates_file(job))[1]["embeddings"]
        templates = replace(plan.examples, embeddings=np.repeat(embeddings[:, None], _TURNS, axis=1))
        deciders.append(DenseDecider(templates, samples[-1], settings, reviewed_since_fit(run, job, verdicts)))
    return Decider(job, deciders)


def decider_on(
    plan: Plan, sample: Sequence[Frame], settings: DecidingSettings, all_reviewed: Sequence[ReviewedCandidates]
) -> SourceDecider:
    if settings.method == "cosine":
        return CosineDecider(plan, settings, all_reviewed)
    return FusedDecider(plan, sample, settings, all_reviewed)


def decide(run: Run, job: Job, progress: Progress, into: Path | None = None) -> Decisions:
    """Learn from the verdicts so far, and replace the run's decisions, or those in the folder `into`."""
    verdicts, evidence, selection = run.verdicts(job), run.all_evidence(job), run.selection(job)
    samples = _samples(run, job, selection, verdicts)
    decider = decider_from(run, job, samples, verdicts, progress)

    if into is None:
        run.refreshing.touch()

    def decided() -> Iterator[tuple[Source, Frame]]:
        with progress.stage("Deciding", count_frames(selection), "frames") as advance:
            for source, indices in selection:
                for frame in decider.decide(*(own.read(source, indices) for own in evidence)):
                    yield source, frame.with_boxes(frame.boxes, source.name)
                    advance(1)

    # A batch is too little work for several threads, and idle ones would spin against each other.
    with threadpool_limits(1):
        decisions = write_decisions(into or run.decisions_folder, job, decider.thresholds, decided(), verdicts)
    if decisions.is_large:
        decisions.keep_samples(samples)
    return decisions


def sample_of(evidence: Evidence, selection: Selection, verdicts: ResolvedVerdicts) -> list[Frame]:
    """Frames with boxes, spread over the run. Content sets the order, so file names and copies change nothing."""
    distinct = {source.content_key: (source, indices) for source, indices in selection}
    ordered = [distinct[key] for key in sorted(distinct)]
    # A carried box only repeats its keyframe's evidence.
    seen = evidence.by_teacher(ordered)
    frames = (
        frame
        for source, indices in thinned(seen if count_frames(seen) else ordered, _SAMPLE_FRAMES)
        for frame in evidence.read(source, indices)
        if not verdicts.is_held_out(source.digest, frame.time_s)
    )
    kept: list[Frame] = []
    step, boxes = 1, 0
    for number, frame in enumerate(frame for frame in frames if len(frame.boxes)):
        if number % step == 0:
            kept.append(frame.detached())
            boxes += len(frame.boxes)
        if boxes > _SAMPLE_BOXES and len(kept) > 1:
            kept, step = kept[::2], 2 * step
            boxes = sum(len(frame.boxes) for frame in kept)
    return kept
