"""The costly stages: preparing the sources of candidates, and running them on the footage."""

from collections.abc import Sequence
from functools import partial

from labelfactory.core.errors import InputError
from labelfactory.core.progress import Progress
from labelfactory.core.wording import counted
from labelfactory.engine.base import LOCAL, Engine
from labelfactory.labeling.extraction.candidates import look_at
from labelfactory.labeling.sources.registry import SOURCES, opened
from labelfactory.labeling.templates.folder import Templates
from labelfactory.pipeline.worker import Worker
from labelfactory.run.folder import Run
from labelfactory.run.footage import Selection, count_frames
from labelfactory.run.frames import Shortcut
from labelfactory.run.job import Job
from labelfactory.run.shards import Share

_LOST = "its worker died each time that it was tried"


def prepare_sources(
    run: Run,
    job: Job,
    names: Sequence[str],
    templates: Templates | None,
    worker: Worker,
    engine: Engine,
    progress: Progress,
) -> None:
    with opened(run, job, names) as sources:
        for source in (source for source in sources if not source.is_prepared):
            engine.call(partial(worker.prepare, job, source.name, templates), worker.device, progress)


def extract_candidates(
    run: Run, job: Job, worker: Worker, engine: Engine, share: Share | None, progress: Progress
) -> Job:
    """Store the evidence that is missing. Return the job with any sources that were out of reach marked so."""
    # This reads all of the evidence, so the tasks of an array leave it to the command that finishes the run.
    if not share and (damaged := sum(evidence.remove_damaged() for evidence in run.all_evidence(job))):
        progress.say(f"Damaged evidence is made again: {counted(damaged, 'file')}.")
    selection = run.selection(job)
    left = max(sum(map(len, run.unfinished(job, selection, name, share))) for name in job.candidate_sources)
    sampled = counted(count_frames(selection), "frame")
    progress.say(f"{sampled} sampled, {left:,} still to process{' in this task' * bool(share)}.")
    if left and engine is LOCAL:
        progress.say(worker.describe(job))
    problems: dict[str, str] = {}
    for name in job.candidate_sources:
        problems |= store_candidates(run, job, selection, name, worker, engine, share, progress)
    if not share:
        _add_looks(run, job, worker)
    sources = [
        source.model_copy(update={"problem": problems[source.content_key], "unfinished": True})
        if source.content_key in problems
        else source
        for source in job.sources
    ]
    job, evidence = job.updated(sources=sources), run.all_evidence(job)[0]
    if problems and not share and all(len(evidence.missing(*pair)) == len(pair[1]) for pair in selection):
        first = next(source for source in job.sources if source.unfinished)
        raise InputError(
            f"No frame could be processed. {first.name}: {first.problem}. "
            "Check that every worker reaches the media at the same path, and has memory enough."
        )
    return job


def _add_looks(run: Run, job: Job, worker: Worker) -> None:
    """Evidence from an earlier release has none. A decided frame takes its look from the first source's evidence."""
    sources = {source.content_key: source for source in job.sources if source.readable}
    run.all_evidence(job)[0].add_looks(
        lambda key, index: look_at(worker.footage, sources[key], index) if key in sources else None
    )


def store_candidates(
    run: Run,
    job: Job,
    selection: Selection,
    name: str,
    worker: Worker,
    engine: Engine,
    share: Share | None,
    progress: Progress,
) -> dict[str, str]:
    """Run one source of candidates where its evidence is missing. Return the problem of each file that has one."""
    shards = run.unfinished(job, selection, name, share)
    problems: dict[str, str] = {}
    lost = set(range(len(shards)))
    with progress.stage(f"Finding candidates with {SOURCES[name].title}", sum(map(len, shards)), "frames") as advance:
        work = partial(worker.store, job, name, Shortcut.allowed_in(job))
        for number, own in engine.map(work, shards, worker.device, advance):
            lost.remove(number)
            problems |= own
    # A worker may die after it has written its shard.
    for shard in run.evidence(job, name).unfinished(shards[number] for number in lost):
        problems |= {source.content_key: _LOST for source, _ in shard.parts}
    return problems
