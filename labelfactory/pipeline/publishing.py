"""The last stage: the dataset and the report that show a run's decisions."""

from functools import partial

from labelfactory.core.errors import InputError
from labelfactory.core.progress import Progress
from labelfactory.engine.base import LOCAL, Engine
from labelfactory.export.dataset import DatasetCounts, write_dataset
from labelfactory.pipeline.frozen_frames import frozen_frames, on_test_set
from labelfactory.pipeline.summary import notes_on, notes_on_scenes
from labelfactory.pipeline.versions import store_version
from labelfactory.quality.audit import audit_of
from labelfactory.quality.evaluation import Evaluation
from labelfactory.report.run_report import write_report
from labelfactory.run.decisions import Decisions
from labelfactory.run.folder import Run


class NotRefreshedError(InputError):
    """The decisions are new, and the dataset is not."""


def publish(
    run: Run, decisions: Decisions, progress: Progress, engine: Engine = LOCAL, is_refresh: bool = False
) -> None:
    """`is_refresh` says that the run was finished before, and has only learnt from verdicts."""
    job, audit, dataset = decisions.job, audit_of(decisions, run.queues.read()), None
    try:
        # A detector's own boxes would teach it nothing, so its run has a dataset only once it has been reviewed.
        if not job.detector or run.log.entries():
            # The version is stored before the dataset names it.
            store = partial(store_version, run, decisions, command="review" if is_refresh else job.command)
            write = partial(write_dataset, progress=progress, engine=engine, is_ours=True, version_for=store)
            with run.footage() as footage:
                dataset = write(decisions, audit, footage, "yolo", run.dataset, job.recipe.dataset)
        write_run_report(run, decisions, dataset)
    except InputError as error:
        if not is_refresh:
            raise
        raise NotRefreshedError(
            f"The verdicts are kept, but the dataset and report were not refreshed: {error} "
            "Then run `labelfactory review pull`."
        ) from None
    run.refreshing.unlink(missing_ok=True)


def write_run_report(run: Run, decisions: Decisions, dataset: DatasetCounts | None) -> None:
    job, audit = decisions.job, audit_of(decisions, run.queues.read())
    plan, templates = run.stored_plan(job), run.stored_templates(job)
    notes = notes_on(job, decisions.counts, dataset) + notes_on_scenes(decisions)
    counts = dataset.model_dump() if dataset else None
    with run.footage() as footage:
        try:
            truth = frozen_frames(run, decisions, footage) if decisions.verdicts.test else None
            test_set: Evaluation | str | None = on_test_set(run, decisions, truth, None).evaluation if truth else None
        except InputError as error:
            test_set = str(error)
        write_report(
            run.report, decisions, audit, plan, templates, footage, counts, notes, run.shapes(decisions), test_set
        )
