"""Making a run's plan, once."""

import time
from functools import partial

from labelfactory.core.progress import Progress
from labelfactory.engine.base import Engine
from labelfactory.labeling.templates.folder import Templates
from labelfactory.pipeline.station import Station
from labelfactory.run.folder import Run
from labelfactory.run.job import Job
from labelfactory.run.plan import Plan


def plan_of(run: Run, job: Job, templates: Templates, station: Station, engine: Engine, progress: Progress) -> Plan:
    folder = run.plan_folder(job)
    if Plan.exists(folder):
        return Plan.load(folder)
    if any(folder.glob("*")):
        # Shards mean nothing without the plan that they were made under, which a backup may still hold.
        folder.rename(folder.with_name(f"{folder.name}-without-plan-{time.time_ns()}"))
    progress.say("Choosing prompts for the templates.")
    engine.call(partial(station.make_plan, templates), station.device, progress)
    plan = Plan.load(folder)
    for prompt in plan.prompts:
        if prompt.kept:
            progress.say(f"Prompt for {job.class_names[prompt.class_id]}: '{prompt.text}' (score {prompt.score:.2f}).")
    return plan
