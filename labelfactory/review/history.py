"""The list of what reviewers have done, and undoing one of those actions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from labelfactory.core.errors import InputError
from labelfactory.core.wording import counted
from labelfactory.run.folder import Run
from labelfactory.run.verdicts.log import FrameMark, Verdict, VerdictBatch
from labelfactory.run.verdicts.resolve import frozen_marks

_ACCEPTED = "accepted {}"
_MARKS = {"complete": "marked {} complete", "incomplete": "marked {} not complete", "test": "froze {}"}
_MARKS |= {"released": "released {}"}


@dataclass(frozen=True)
class Action:
    # From 1, in the order that they were done. It never changes.
    number: int
    at: datetime
    reviewer: str
    what: str
    is_undone: bool
    # Its file in the log.
    batch: str


def history(run: Run) -> list[Action]:
    """Oldest first. Verdicts that were borrowed are undone in the run that they came from."""
    entries, counting = run.log.entries(), run.log.read()
    own = {name: batch for name, batch in entries.items() if not batch.undoes and not batch.borrowed_by}
    return [
        Action(number, batch.at, batch.reviewer, _described(batch), name not in counting, name)
        for number, (name, batch) in enumerate(own.items(), 1)
    ]


def undo_action(run: Run, undoer: str, number: int | None = None, only_own: bool = False) -> Action:
    """Without a `number`, it is the last action that still counts, or with `only_own` the undoer's last."""
    actions = history(run)
    if number is None:
        left = [own for own in actions if not own.is_undone and (own.reviewer == undoer or not only_own)]
        if not left:
            raise InputError(f"{run.folder} has no action{f' by {undoer}' * only_own} to undo.")
        number = left[-1].number
    if not 1 <= number <= len(actions):
        raise InputError(f"{run.folder} has no action {number}. `labelfactory review history` lists them.")
    if (action := actions[number - 1]).is_undone:
        raise InputError(f"Action {number} has been undone already.")
    batches = run.log.read()
    batch, later = batches[action.batch], [own for name, own in batches.items() if name > action.batch]
    frozen = frozen_marks(later).keys() - {mark.frame_key for mark in batch.marks if mark.state == "test"}
    if any(place.frame_key in frozen for place in (*batch.verdicts, *batch.marks)):
        raise InputError(
            f"Action {number} is on frames that were frozen afterwards, and undoing it would spoil the test set. "
            "Run `labelfactory review unfreeze` first."
        )
    kept = batch.model_dump(include={"run_id", "labels_key", "classes", "crops"})
    marks = _lapsed(batch, later)
    run.log.append(VerdictBatch(**kept, reviewer=undoer, sources=batch.sources, marks=marks, undoes=[action.batch]))
    return action


def _lapsed(undone: VerdictBatch, later: Sequence[VerdictBatch]) -> list[FrameMark]:
    """Whoever marked a frame complete relied on its earlier verdicts. An import gives its own for every box."""
    latest = {own.frame_key: (own, batch) for batch in later for own in batch.marks if own.state.endswith("complete")}
    judged = {verdict.frame_key for verdict in undone.verdicts}
    return [
        mark.model_copy(update={"state": "incomplete"})
        for key, (mark, batch) in latest.items()
        if key in judged and mark.state == "complete" and not batch.imported
    ]


def _described(batch: VerdictBatch) -> str:
    """Such as 'rejected 26 boxes along a track'."""
    verdicts, marks = Counter(map(_kind_of, batch.verdicts)), Counter(mark.state for mark in batch.marks)
    names = {batch.classes.get(own.class_id) for own in batch.verdicts if own.class_id is not None}
    named = f" as {names.pop()}" if len(names) == 1 else ""
    parts = [kind.format(counted(count, "box")) + named * (kind == _ACCEPTED) for kind, count in verdicts.items()]
    parts += [_MARKS[state].format(counted(count, "frame")) for state, count in marks.items()]
    along = " along a track" * any(verdict.track for verdict in batch.verdicts)
    return f"{batch.origin}: " * bool(batch.origin) + ", ".join(parts) + along


def _kind_of(verdict: Verdict) -> str:
    if verdict.withdrawn:
        return "took back {}"
    if verdict.class_id is None:
        return "marked {} as badly fitting" if verdict.bad_box else "rejected {}"
    if verdict.is_placed:
        return "moved {}" if verdict.shown else "drew {}"
    return _ACCEPTED
