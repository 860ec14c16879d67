"""How `expand` and `detect` take a run folder, and how they leave it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from labelfactory.core.errors import BusyError
from labelfactory.core.progress import Progress
from labelfactory.engine.base import Engine
from labelfactory.labeling.deciding.decider import decide
from labelfactory.pipeline.publishing import publish
from labelfactory.run.decisions import Decisions
from labelfactory.run.folder import Run
from labelfactory.run.job import Job
from labelfactory.run.shards import Share

_FOR_EVER = -1


@contextmanager
def writing(run: Run, share: Share | None, progress: Progress) -> Iterator[None]:
    """The tasks of an array take turns, and the first of them prepares the run for all."""
    with ExitStack() as lock:
        try:
            lock.enter_context(run.writing())
        except BusyError:
            if not share:
                raise
            progress.say(f"Waiting for another task to prepare {run.folder}.")
            lock.enter_context(run.writing(_FOR_EVER))
        yield


def begin(run: Run, job: Job, share: Share | None) -> None:
    """A task that comes after its job has been finished leaves it finished."""
    unchanged = run.has_job and run.job().model_copy(update={"finished": False, "findings": []}) == job
    if not (share and unchanged):
        run.save_job(job)


def finish(run: Run, job: Job, engine: Engine, progress: Progress) -> Decisions:
    with run.footage() as footage:
        decisions = decide(run, job, footage.select(job.sources, job.sampling), progress)
    publish(run, decisions, progress, engine)
    job.finished = True
    run.save_job(job)
    return decisions
