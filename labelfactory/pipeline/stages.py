"""The stages of `expand` and `detect`, in order. Deciding, which comes after extraction, is in `labeling.deciding`."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from labelfactory.core.arrays import is_intact
from labelfactory.core.errors import InputError
from labelfactory.core.progress import Progress
from labelfactory.core.wording import counted
from labelfactory.engine.base import LOCAL, Engine
from labelfactory.export.dataset import DatasetCounts, write_dataset
from labelfactory.labeling.templates.folder import Templates
from labelfactory.pipeline.frozen_frames import frozen_frames, score_on_test_set
from labelfactory.pipeline.job import borrow_verdicts, require_no_shrinking, would_replace_fuller_work
from labelfactory.pipeline.summary import notes_on
from labelfactory.pipeline.worker import Worker
from labelfactory.quality.audit import audit_of
from labelfactory.quality.evaluation import Evaluation
from labelfactory.report.run_report import write_report
from labelfactory.run.decisions import Decisions
from labelfactory.run.folder import Run
from labelfactory.run.footage import Selection, count_frames
from labelfactory.run.frames import Shortcut
from labelfactory.run.job import Job
from labelfactory.run.lock import RunLock
from labelfactory.run.plan import Plan
from labelfactory.run.shards import Share

_LOST = "its worker died each time that it was tried"


def start_job(
    lock: RunLock,
    describe: Callable[[Run], tuple[Job, Selection]],
    lenders: Sequence[Run],
    shrink: bool,
    progress: Progress,
) -> tuple[Run, Job, Selection]:
    """Describe the job and save it. A pilot that would replace fuller work gets a run of its own."""
    run = lock.run
    job, selection = describe(run)
    if not shrink:
        require_no_shrinking(run, job, selection)
    if would_replace_fuller_work(run, job, selection):
        lenders, run = [*lenders, *[run] * bool(run.log.read())], run.side_pilot()
        progress.say(f"{lock.run.folder} holds fuller work, which stays. This pilot goes to {run.folder}.")
        lock.extend_to(run)
        job, selection = describe(run)
    for lender in lenders:
        borrow_verdicts(run, job, lender, progress)
    # A task that comes after its job has been finished leaves it finished.
    if not (lock.is_task and (earlier := run.earlier_job()) and _work_of(earlier) == _work_of(job)):
        run.tasks.require_none()
        run.save_job(job)
    return run, job, selection


def save_unless_finished(run: Run, job: Job) -> None:
    """So that `status`, a rerun and the other tasks of an array know which sources were chosen."""
    if not run.job().finished:
        run.save_job(job)


def _work_of(job: Job) -> object:
    """What must agree for two tasks to make the same shards. Machines may mount the media at different paths."""
    sources = [(source.name, source.content_key, source.readable) for source in job.sources]
    return job.own_plan_key, sources, job.labeled_frames, job.sampling, job.carry, job.recipe.hand_over


def load_or_make_plan(
    run: Run, job: Job, templates: Templates, worker: Worker, engine: Engine, progress: Progress
) -> Plan:
    folder, path = run.plan_folder(job), run.plan_file(job)
    if is_intact(path):
        return Plan.load(path)
    if job.reused_plan:
        progress.say("The templates have changed little, so the stored candidates are used again.")
        engine.call(partial(worker.reuse_plan, templates), worker.device, progress)
        return Plan.load(path)
    if any(folder.glob("*")):
        # Shards mean nothing without the plan that they were made under, which a backup may still hold.
        folder.rename(folder.with_name(f"{folder.name}-without-plan-{time.time_ns()}"))
    progress.say("Choosing prompts for the templates.")
    engine.call(partial(worker.make_plan, templates), worker.device, progress)
    return Plan.load(path)


def extract_candidates(
    run: Run, job: Job, selection: Selection, worker: Worker, engine: Engine, share: Share | None, progress: Progress
) -> Job:
    """Store the evidence that is missing. Return the job with any sources that were out of reach marked so."""
    # This reads all of the evidence, so the tasks of an array leave it to the command that finishes the run.
    if not share and (damaged := sum(evidence.remove_damaged() for evidence in run.all_evidence(job))):
        progress.say(f"Damaged evidence is made again: {counted(damaged, 'file')}.")
    left = max(sum(map(len, run.unfinished(job, selection, share, fit))) for fit in job.fits_in_use)
    sampled = counted(count_frames(selection), "frame")
    progress.say(f"{sampled} sampled, {left:,} still to process{' in this task' * bool(share)}.")
    if left and engine is LOCAL:
        progress.say(worker.describe(job))
    problems: dict[str, str] = {}
    for fit in job.fits_in_use:
        problems |= store_candidates(run, job, selection, fit, worker, engine, share, progress)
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


def store_candidates(
    run: Run,
    job: Job,
    selection: Selection,
    fit: str,
    worker: Worker,
    engine: Engine,
    share: Share | None,
    progress: Progress,
) -> dict[str, str]:
    """Run the proposer, or a fit of the dense source, where its evidence is missing. Return each source's problem."""
    shards = run.unfinished(job, selection, share, fit)
    problems: dict[str, str] = {}
    lost = set(range(len(shards)))
    with progress.stage(
        "Finding candidates" + " with the dense source" * bool(fit), sum(map(len, shards)), "frames"
    ) as advance:
        work = partial(worker.store, job, fit, Shortcut.allowed_in(job))
        for number, own in engine.map(work, shards, worker.device, advance):
            lost.remove(number)
            problems |= own
    # A worker may die after it has written its shard.
    for shard in run.evidence(job, fit).unfinished(shards[number] for number in lost):
        problems |= {source.content_key: _LOST for source, _ in shard.parts}
    return problems


def write_dataset_and_report(run: Run, decisions: Decisions, progress: Progress, engine: Engine = LOCAL) -> None:
    job, audit, dataset = decisions.job, audit_of(decisions, run.queues.read()), None
    with run.footage() as footage:
        # A detector's own boxes would teach it nothing, so its run has a dataset only once it is reviewed.
        if not job.detector or decisions.verdicts.batches:
            dataset = write_dataset(
                decisions, audit, footage, "yolo", run.dataset, job.recipe.dataset, progress, engine, is_ours=True
            )
    write_run_report(run, decisions, dataset)
    run.refreshing.unlink(missing_ok=True)


def write_run_report(run: Run, decisions: Decisions, dataset: DatasetCounts | None) -> None:
    job, audit = decisions.job, audit_of(decisions, run.queues.read())
    plan = run.plan(job) if not job.detector and is_intact(run.plan_file(job)) else None
    notes, counts = notes_on(job, decisions.counts, dataset), dataset.model_dump() if dataset else None
    try:
        truth = frozen_frames(run, decisions) if decisions.verdicts.test else None
        test_set: Evaluation | str | None = score_on_test_set(run, decisions, run, truth, None) if truth else None
    except InputError as error:
        test_set = str(error)
    with run.footage() as footage:
        write_report(run.report, decisions, audit, plan, footage, counts, notes, run.shapes(decisions), test_set)
