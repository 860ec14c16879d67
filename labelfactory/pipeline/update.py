"""Bringing a run up to date. Every command that changes a run's labels does so here, and skips what is stored."""

from labelfactory.core.errors import InputError
from labelfactory.core.progress import SILENT, Progress
from labelfactory.detector.runtimes import RuntimeName
from labelfactory.engine.base import LOCAL, Engine
from labelfactory.labeling.known import known_frames
from labelfactory.labeling.templates.checking import check_templates
from labelfactory.pipeline.choosing import choose_sources, with_hard_classes
from labelfactory.pipeline.deciding import decide, decide_next_round
from labelfactory.pipeline.extracting import extract_candidates, prepare_sources
from labelfactory.pipeline.hand_over import train_student
from labelfactory.pipeline.job import with_revisions
from labelfactory.pipeline.publishing import publish
from labelfactory.pipeline.request import Request
from labelfactory.pipeline.starting import asks_for_proposer, has_done_badly, is_too_little
from labelfactory.pipeline.versions import keep_unversioned
from labelfactory.pipeline.worker import Worker
from labelfactory.run.choice import Choice
from labelfactory.run.folder import Run
from labelfactory.run.job import Job
from labelfactory.run.lock import RunLock
from labelfactory.run.shards import Share


def update(
    run: Run,
    job: Job,
    request: Request | None = None,
    *,
    refit: bool = False,
    budget_s: float | None = None,
    next_round: bool = False,
    share: Share | None = None,
    lock: RunLock | None = None,
    runtime: RuntimeName = "auto",
    engine: Engine = LOCAL,
    progress: Progress = SILENT,
) -> Job:
    """Choose the sources, find their candidates, decide and publish. The caller must be the run's only writer.

    `request` has the templates, which only `expand` brings. Learning from verdicts gives a `budget_s`: its job is a
    finished one, whose models run again only if they can do so within that time. With `next_round`, a large run then
    decides only what its next queue needs. With a `share`, nothing is decided.
    """
    earlier, is_learning = job, budget_s is not None
    keep_unversioned(run)
    with Worker(run.folder, job, runtime) as worker:
        if budget_s is None:
            job = with_sources(run, job, request, worker, engine, progress, refit=refit)
            job = _with_candidates(run, job, worker, engine, share, lock, progress)
        else:
            job = _refitted_if_quick(run, job, worker, budget_s, progress)
    if share or (next_round and job == earlier and decide_next_round(run, progress)):
        return job
    job = _with_findings(run, with_hard_classes(run, job), request)
    decisions = decide(run, job, progress)
    if is_learning and job != earlier:
        _keep_choice(run, job)
    publish(run, decisions, progress, engine, is_refresh=is_learning)
    if not is_learning:
        run.save_job(job.updated(finished=True))
    return job


def with_sources(
    run: Run,
    job: Job,
    request: Request | None,
    worker: Worker,
    engine: Engine,
    progress: Progress,
    *,
    refit: bool = False,
    budget_s: float | None = None,
) -> Job:
    """The first stages. The job that is returned has its sources of candidates chosen, and ready to run."""

    def chosen_for(job: Job) -> Job:
        if request:  # The last fit may be about to be replaced, so nothing is prepared for it.
            unfitted = job.updated(choice=Choice())
            prepare_sources(run, unfitted, [job.first_source], request.templates, worker, engine, progress)
        chosen = choose_sources(run, job, request, worker, engine, progress, refit, budget_s)
        if request or chosen != job:
            prepare_sources(run, chosen, chosen.candidate_sources, None, worker, engine, progress)
        return chosen

    if job.needs_no_fit or not request:
        return chosen_for(job)
    is_wanted = asks_for_proposer(job.recipe) or is_too_little(job, known_frames(job, run.verdicts(job)))
    if is_wanted or not (job := chosen_for(job)).fits:
        return chosen_for(with_revisions(job.updated(uses_proposer=True), engine))
    if not has_done_badly(job.choice):
        return job
    progress.say("The dense source does badly on its left-out frames, so the proposer is tried too.")
    try:
        job = with_revisions(job.updated(uses_proposer=True), engine)
    except InputError as error:
        progress.say(f"The run goes on without it. {error}")
        return job
    return chosen_for(job)


def _with_candidates(
    run: Run, job: Job, worker: Worker, engine: Engine, share: Share | None, lock: RunLock | None, progress: Progress
) -> Job:
    if not run.job().finished:  # So that `status`, a rerun and the other tasks of an array know the choice.
        run.save_job(job)
    train_student(run, job, worker, engine, progress)
    if lock:
        lock.admit_other_tasks()
    return extract_candidates(run, job, worker, engine, share, progress)


def _refitted_if_quick(run: Run, job: Job, worker: Worker, budget_s: float, progress: Progress) -> Job:
    """Whatever goes wrong, the verdicts are still learnt from, with the candidates that the run has."""
    try:
        if (chosen := with_sources(run, job, None, worker, LOCAL, progress, budget_s=budget_s)) != job:
            chosen = extract_candidates(run, chosen, worker, LOCAL, None, progress)
    except InputError as error:
        progress.say(f"Nothing was fitted on these verdicts: {error}")
        return job
    return chosen if chosen.sources == job.sources else job


def _with_findings(run: Run, job: Job, request: Request | None) -> Job:
    if request is None:
        return job
    findings = check_templates(request.templates, job.class_names, run.templates(job), request.unsaved_crops)
    return job.updated(findings=[finding.message for finding in findings])


def _keep_choice(run: Run, job: Job) -> None:
    """A later `expand` goes on from the new fit, even if it has been started and stopped meanwhile."""
    if (stored := run.earlier_job()) and stored.plan_key == job.plan_key:
        run.save_job(stored.updated(format=job.format, choice=job.choice, earlier_choices=job.earlier_choices))
