"""The main job: templates and footage in, a dataset and a report out."""

from collections.abc import Iterable

from labelfactory.core.files import StrPath, paths_of
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.recipe import Recipe
from labelfactory.engine.base import EngineName
from labelfactory.engine.choosing import engine_for
from labelfactory.labeling.decider import decide
from labelfactory.labeling.templates.checking import check_templates
from labelfactory.labeling.trial import with_unknown_classes
from labelfactory.media.sampling import Sampling
from labelfactory.media.sources import Media
from labelfactory.pipeline.fitting import prepare_sources
from labelfactory.pipeline.hand_over import train_student
from labelfactory.pipeline.job import describe_job, import_labels, read_request
from labelfactory.pipeline.stages import (
    extract_candidates,
    load_or_make_plan,
    save_unless_finished,
    start_job,
    write_dataset_and_report,
)
from labelfactory.pipeline.summary import RunSummary, summarise
from labelfactory.pipeline.worker import Worker
from labelfactory.run.folder import Run
from labelfactory.run.lock import RunLock
from labelfactory.run.shards import Share


def expand(
    media: Media,
    templates: StrPath | None = None,
    out: StrPath | None = None,
    recipe: Recipe | StrPath | None = None,
    sampling: Sampling | None = None,
    progress: Progress = SILENT,
    verdicts: StrPath | Iterable[StrPath] = (),
    *,
    labels: StrPath | None = None,
    refit: bool = False,
    shrink: bool = False,
    carry: bool = True,
    engine: EngineName = "local",
    share: Share | None = None,
) -> RunSummary:
    """Label the media and write `out/dataset` and `out/report.html`. Calling it again does only what is missing.

    It needs `templates`, or `labels` for some of the frames, or both. `refit` fits the dense source again.
    Only with `shrink` may it leave out frames that the run already has.
    The run learns from its own verdicts, and from those of the runs in `verdicts`. With a `share`, it only extracts
    candidates from that part of the frames, while other calls do theirs.
    """
    if out is None:
        raise TypeError("expand() needs `out`, the run folder.")
    run, lenders = Run(out), [Run.open(folder) for folder in paths_of(verdicts)]
    runner = engine_for(engine, run.folder, progress)
    request = read_request(media, templates, labels, out, recipe, sampling, carry, progress)
    with RunLock(run, bool(share), progress) as lock, runner:
        run, job, selection = start_job(
            lock, lambda run: describe_job(run, request, runner, progress), lenders, shrink, progress
        )
        import_labels(run, job, request, progress)
        with Worker(run.folder, job) as worker:
            plan = load_or_make_plan(run, job, request.templates, worker, runner, progress)
            job = prepare_sources(run, job, request, selection, worker, runner, refit, progress)
            save_unless_finished(run, job)
            if job.recipe.hands_over:
                train_student(run, job, selection, worker, runner, progress)
            lock.admit_other_tasks()
            job = extract_candidates(run, job, selection, worker, runner, share, progress)
        if share:
            return summarise(run, job)
        findings = check_templates(request.templates, job.class_names, plan.examples)
        job = with_unknown_classes(run, job, selection).updated(findings=[finding.message for finding in findings])
        decisions = decide(run, job, progress)
        write_dataset_and_report(run, decisions, progress, runner)
        run.save_job(job.updated(finished=True))
        return summarise(run)
