"""Review without the App: queues, tables of verdicts, the test set and the audit."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from labelfactory.core.errors import InputError
from labelfactory.core.files import StrPath, fingerprint, write_atomically
from labelfactory.core.progress import SILENT, Progress
from labelfactory.export.boxes_file import require_replaceable
from labelfactory.pipeline.learning import Need, decisions_of
from labelfactory.pipeline.versions import open_run
from labelfactory.quality.audit import DEFAULT_TARGET, Audit, audit_of
from labelfactory.review import queue_file
from labelfactory.review.app.sessions import pull_all
from labelfactory.review.history import Action, Turn, choose_action, history, turn_action
from labelfactory.review.issuing import audit_queue, learning_queue
from labelfactory.review.recording import record, reviewer_name
from labelfactory.review.verdict_table import VerdictTable, read_verdicts
from labelfactory.run.decisions import Decisions
from labelfactory.run.folder import Run
from labelfactory.run.spare_frames import random_frames, spare_frames
from labelfactory.run.verdicts.log import VerdictBatch


def write_queue(
    run: Run | StrPath,
    size: int,
    out: StrPath,
    audit: bool = False,
    reviewer: str | None = None,
    sheet: StrPath | None = None,
    progress: Progress = SILENT,
) -> int:
    """Return how many boxes it holds, which is under `size` where no more are left to ask about."""
    run, out, sheet, name = Run.open(run), Path(out), None if sheet is None else Path(sheet), reviewer_name(reviewer)
    require_replaceable(out, queue_file.KIND)
    if sheet:
        queue_file.require_free_sheet(sheet)
    decisions = decisions_of(run, Need.REVIEW if audit else Need.NEXT_ROUND, progress)
    picks = (audit_queue if audit else learning_queue)(run, decisions, size, name)
    queue_file.write_queue_file(picks, decisions.job, out)
    if sheet:
        queue_file.write_sheet(picks, run, decisions.job, audit, sheet)
    return len(picks)


def take_verdicts(run: Run | StrPath, table_file: StrPath, reviewer: str | None = None) -> VerdictTable:
    """Log a table's verdicts. They hold in every export from now on, and `learn` applies them to other boxes."""
    run = Run.open(run)
    name, decisions = reviewer_name(reviewer), decisions_of(run, Need.SEEN)
    table = read_verdicts(Path(table_file), decisions, run.queues.read(), name)
    with run.log.locked():
        # A command that was stopped is run again. A second action would outlive the undoing of the first.
        if not any(_repeats(batch, name, table) for batch in list(run.log.entries().values())[-1:]):
            record(run, decisions.index, name, table.verdicts, sources=table.sources, origin=Path(table_file).name)
    return table


def _repeats(batch: VerdictBatch, reviewer: str, table: VerdictTable) -> bool:
    then, now = (
        {(own.box_id, own.class_id, own.bad_box, own.reopened) for own in given.verdicts} for given in (batch, table)
    )
    return batch.reviewer == reviewer and not (batch.session or batch.borrowed_by) and then == now


def review_history(run: Run | StrPath) -> list[Action]:
    """Every action of the run's reviewers, oldest first."""
    return history(Run.open(run))


def undo(
    run: Run | StrPath, action: int | None = None, reviewer: str | None = None, progress: Progress = SILENT
) -> Action:
    """Withdraw an action by its number, or else the last one, or the last one by `reviewer`. Then call `learn`."""
    return _turn(Run.open(run), "undo", action, reviewer, progress)


def redo(
    run: Run | StrPath, action: int | None = None, reviewer: str | None = None, progress: Progress = SILENT
) -> Action:
    """Bring back an action by its number, or else the last that was undone, or `reviewer`'s. Then call `learn`."""
    return _turn(Run.open(run), "redo", action, reviewer, progress)


def _turn(run: Run, turn: Turn, number: int | None, reviewer: str | None, progress: Progress) -> Action:
    pull_all(run, progress)  # An App that was killed may hold a later action, and would log this one again.
    name = reviewer_name(reviewer)
    with run.log.locked():
        turn_action(run, action := choose_action(run, turn, name, number, reviewer is not None), name, withhold=True)
    return action


@contextmanager
def turning(
    run: Run, turn: Turn, number: int | None, reviewer: str | None, progress: Progress
) -> Iterator[tuple[Action, bool]]:
    """Undo or redo an action, and yield it to a block that learns.

    Until that block has ended once, the same request turns no further action. It yields the same one, with True.
    """
    pull_all(run, progress)
    name, only_own = reviewer_name(reviewer), reviewer is not None
    note = run.review / f".labelfactory-{turn}-{fingerprint([name, number, only_own])}"
    # One at a time, so that a note is always that of a command which has stopped.
    with FileLock(run.review / ".labelfactory-lock"):
        with run.log.locked():
            begun = note.read_text() if note.exists() else ""
            done = [own for own in history(run) if own.batch == begun and own.is_undone == (turn == "undo")]
            action = done[0] if done else choose_action(run, turn, name, number, only_own)
            if not done:
                write_atomically(note, action.batch)
                turn_action(run, action, name, withhold=True)
        yield action, bool(done)
        note.unlink()


def freeze_test_set(run: Run, reviewer: str | None = None, again: bool = False) -> tuple[int, int]:
    """Add complete frames to the test set. Return how many, and how many more the footage could not spare.

    With `again`, the frames that are in it take later verdicts.
    """
    with decisions_under_lock(run) as decisions:
        return _freeze(run, decisions, reviewer, again)


def _freeze(run: Run, decisions: Decisions, reviewer: str | None, again: bool) -> tuple[int, int]:
    verdicts, at_random = decisions.verdicts, {place.frame_key for place in random_frames(decisions)}
    marks = [
        mark.model_copy(update={"state": "test"})
        for key, (mark, _) in verdicts.complete.items()
        if (again or key not in verdicts.test)
        and not any(resolved.is_open for resolved in verdicts.by_frame.get(key, []))
    ]
    if not marks:
        raise InputError(
            f"{run.folder} has no complete frame to add, that is free of disputes. In `labelfactory review open`, "
            "complete the frames of the editor's list 'Check in full'."
        )
    if not (spare := spare_frames(decisions, sorted(marks, key=lambda mark: mark.frame_key not in at_random))):
        raise InputError(
            f"{run.folder} has too little footage to spare {'another' if verdicts.test else 'a'} test frame, since "
            "each takes the frames within a second of it out of the dataset. Add footage first."
        )
    record(run, decisions.index, reviewer_name(reviewer), marks=spare, sources=verdicts.sources.values())
    return len(spare), len(marks) - len(spare)


def release_test_set(run: Run, reviewer: str | None = None) -> int:
    """Give the test frames back to learning and to the dataset, and return how many. They stay complete."""
    with decisions_under_lock(run) as decisions:
        verdicts = decisions.verdicts
        if not (marks := [mark.model_copy(update={"state": "released"}) for mark in verdicts.test.values()]):
            raise InputError(f"{run.folder} has no test set, so there is nothing to release.")
        record(run, decisions.index, reviewer_name(reviewer), marks=marks, sources=verdicts.sources.values())
    return len(marks)


@contextmanager
def decisions_under_lock(run: Run, progress: Progress = SILENT) -> Iterator[Decisions]:
    """The decisions with every verdict so far. Nobody else adds one until the block ends."""
    decisions_of(run, Need.SEEN, progress)  # Mending them waits for the run's writer, who may be waiting for the log.
    with run.log.locked():
        yield run.decisions()


def audit(run: Run | StrPath, target: float = DEFAULT_TARGET, progress: Progress = SILENT) -> Audit:
    """The precision and recall of a run's labels, as far as people have checked them."""
    run = open_run(run)
    return audit_of(decisions_of(run, Need.LEARNT, progress), run.queues.read(), target)
