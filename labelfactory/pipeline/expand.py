"""The main job: templates and footage in, a dataset and a report out."""

import time
from collections.abc import Sequence
from pathlib import Path

from threadpoolctl import threadpool_limits

from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.recipe import Recipe
from labelfactory.core.recipe_file import load_recipe
from labelfactory.engine.local import run_shards
from labelfactory.labeling.deciding.decider import decide
from labelfactory.labeling.templates.checking import check_templates
from labelfactory.labeling.templates.folder import Templates
from labelfactory.media.sampling import Sampling
from labelfactory.pipeline.borrowing import borrow_verdicts
from labelfactory.pipeline.job import describe_job
from labelfactory.pipeline.publishing import publish
from labelfactory.pipeline.request import read_request
from labelfactory.pipeline.summary import Summary, summarise
from labelfactory.run.folder import Run
from labelfactory.run.footage import Footage, Selection, count_frames
from labelfactory.run.job import Job
from labelfactory.run.plan import Plan


def expand(
    media: Sequence[Path],
    templates: Path,
    out: Path,
    recipe: Recipe | None = None,
    sampling: Sampling | None = None,
    progress: Progress = SILENT,
    verdicts: Sequence[Path] = (),
) -> Summary:
    """Label the media and write `out/dataset` and `out/report.html`. Calling it again does only what is missing.

    The run learns from its own verdicts, and from those of the runs in `verdicts`.
    """
    lenders = [Run.open(folder) for folder in verdicts]
    request = read_request(media, templates, out, recipe or load_recipe(), sampling or Sampling(), progress)
    with Run(out).writing() as run, run.footage() as footage:
        job, selection = describe_job(run, request, progress)
        for lender in lenders:
            borrow_verdicts(run, job, lender, progress)
        run.save_job(job)
        plan = _look(run, job, request.templates, footage, selection, progress)
        findings = check_templates(request.templates, job.class_names, plan.examples)
        job.findings = [finding.message for finding in findings]
        publish(run, decide(run, job, selection, progress), progress)
        job.finished = True
        run.save_job(job)
        return summarise(run)


def _look(run: Run, job: Job, templates: Templates, footage: Footage, selection: Selection, progress: Progress) -> Plan:
    folder = run.plan_folder(job)
    if folder.exists() and not Plan.exists(folder):
        # Shards mean nothing without the plan that they were made under, which a backup may still hold.
        folder.rename(folder.with_name(f"{folder.name}-without-plan-{time.time_ns()}"))
    evidence = run.evidence(job)
    shards = evidence.unfinished_shards(selection)
    new = sum(len(shard.frames) for shard in shards)
    progress.say(f"{count_frames(selection):,} frames sampled, {new:,} still to look at.")
    if not shards and Plan.exists(folder):
        return Plan.load(folder)

    # These import torch, which a run that only decides again never needs.
    from labelfactory.labeling.looking import Looker
    from labelfactory.labeling.planning.planner import make_plan
    from labelfactory.labeling.toolkit import Toolkit

    # NumPy's idle threads would compete with torch's for the same cores.
    with Toolkit(job.recipe) as toolkit, threadpool_limits(1, "blas"):
        progress.say(f"Models: {', '.join(job.recipe.models)} ({toolkit.device}).")
        if not Plan.exists(folder):
            make_plan(job, templates, footage, selection, toolkit, progress).save(folder)
        plan = Plan.load(folder)
        for prompt in plan.prompts:
            if prompt.kept:
                progress.say(
                    f"Prompt for {job.class_names[prompt.class_id]}: '{prompt.text}' (score {prompt.score:.2f})."
                )
        run_shards(Looker(plan, toolkit, footage).look, shards, evidence, progress)
    return plan
