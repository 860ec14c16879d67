"""Updating a finished run after verdicts, and reading decisions that are as fresh as they need to be."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path

from labelfactory.core.errors import BusyError, InputError
from labelfactory.core.files import StrPath
from labelfactory.core.progress import SILENT, Progress
from labelfactory.pipeline.publishing import NotRefreshedError, publish
from labelfactory.pipeline.update import update
from labelfactory.quality.diff import Changes, compare
from labelfactory.run.decisions import Decisions
from labelfactory.run.folder import Run
from labelfactory.run.job import Job

# Long enough for another reviewer's learning to end, and short enough not to sit through an `expand`.
_WAIT_S = 60
# Longer work for the models is left to `expand`.
_BUDGET_S = 15 * 60


class Need(Enum):
    # As reviewers last saw them.
    SEEN = auto()
    # Having learnt from every verdict, unless another command is writing the run.
    REVIEW = auto()
    # The same, except that a large run learns only as much as its next queue needs.
    NEXT_ROUND = auto()
    # Having learnt from every verdict, for a result that leaves the run.
    LEARNT = auto()


def learn(
    run: Run | StrPath, progress: Progress = SILENT, wait_s: float = _WAIT_S, *, for_next_round: bool = False
) -> Changes:
    """Decide the run again from all of its verdicts, and refresh its dataset and report.

    With `for_next_round`, a large run learns only as much as its next queue needs, and a later call does the rest.
    It raises `BusyError` if another command writes to the run for longer than `wait_s`. The verdicts stay in the log.
    """
    run = Run.open(run)
    with _writing(run, wait_s), tempfile.TemporaryDirectory() as scratch:
        before = run.sound_decisions()
        next_round, before = for_next_round and before is not None, before and before.copied_to(Path(scratch))
        update(run, _decided_job(run), budget_s=_BUDGET_S, next_round=next_round, progress=progress)
        after = (next_round and run.next_round()) or run.decisions()
        return changes_between(before or after, after)


def changes_between(before: Decisions, after: Decisions) -> Changes:
    """Where only some stretches of a large run have learnt, just those are compared."""
    if not (learnt := after.index.learnt_files):
        return compare(before, after)
    old = [name for name, new in zip(before.index.files, after.index.files, strict=False) if new in learnt]
    return replace(compare(before.only(old), after.only_learnt()), is_partial=True)


def decisions_of(run: Run, need: Need, progress: Progress = SILENT) -> Decisions:
    """Whatever the need, damaged decisions are made again."""
    if need == Need.SEEN:
        return run.sound_decisions() or _learnt(run, progress, _WAIT_S)
    if need == Need.LEARNT:
        decisions = _learnt(run, progress, _WAIT_S)
        if not run.job().finished:
            progress.say("The last `expand` on this run has not finished, so these may be the labels from before it.")
        if notice := decisions.job.pilot_notice:
            progress.say(notice)
        return decisions
    try:
        if need == Need.NEXT_ROUND and not run.next_round() and _waits_to_learn(run):
            learn(run, progress, wait_s=0, for_next_round=True)
        decisions = (need == Need.NEXT_ROUND and run.next_round()) or _learnt(run, progress, wait_s=0)
    except BusyError:
        decisions = run.decisions()
    if not decisions.index.labels_key:  # Format 1 lacks what a queue is made from.
        learn(run, progress)
        return run.decisions()
    return decisions


def _learnt(run: Run, progress: Progress, wait_s: float) -> Decisions:
    """Finish any learning that was left undone. The caller needs only the decisions, so the media may be gone."""
    decisions = run.sound_decisions()
    try:
        if not (decisions and decisions.has_learnt_all):
            _decided_job(run)
            with _writing(run, wait_s):
                progress.say(
                    "Learning from the latest verdicts first."
                    if decisions
                    else "The decisions are damaged, and are made again."
                )
                update(run, _decided_job(run), budget_s=_BUDGET_S, progress=progress)
        elif run.refreshing.exists() and run.job().finished:
            with suppress(BusyError), run.writing():  # If the run is busy, its writer is seeing to this.
                publish(run, run.decisions(), progress, is_refresh=True)
        else:
            return decisions
    except NotRefreshedError as error:
        progress.say(str(error))
    return run.decisions()


@contextmanager
def _writing(run: Run, wait_s: float) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(run.writing(wait_s))
        except BusyError:
            raise BusyError(
                f"Another labelfactory command is writing to {run.folder}, so the run has not learnt from the latest "
                "verdicts. They are kept. When that command has ended, run `labelfactory review pull`."
            ) from None
        yield


def _waits_to_learn(run: Run) -> bool:
    with suppress(InputError):
        return (decisions := run.decisions()).is_large and not decisions.has_learnt_all
    return False


def _decided_job(run: Run) -> Job:
    """The job of the last decisions, even if they are lost. A run that never had any is refused."""
    if index := run.decisions_index():
        return index.job
    if not (job := run.job()).finished:
        raise InputError(f"{run.folder} is not finished. Run the same `expand` or `detect` again to resume it.")
    return job
