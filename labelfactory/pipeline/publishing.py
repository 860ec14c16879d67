"""Decisions become the run's own dataset and report."""

from labelfactory.core.progress import Progress
from labelfactory.export.dataset import write_dataset
from labelfactory.pipeline.summary import notes_on
from labelfactory.quality.audit import audit_of
from labelfactory.report.run_report import write_report
from labelfactory.run.decisions import Decisions
from labelfactory.run.folder import Run
from labelfactory.run.plan import Plan


def publish(run: Run, decisions: Decisions, plan: Plan, progress: Progress) -> None:
    job, audit = decisions.job, audit_of(decisions, run.queues.read())
    with run.footage() as footage:
        dataset = write_dataset(decisions, audit, footage, "yolo", run.dataset, job.recipe.dataset, progress)
        notes = notes_on(job, decisions.counts, dataset)
        write_report(run.report, decisions, audit, plan, footage, dataset.model_dump(), notes)
