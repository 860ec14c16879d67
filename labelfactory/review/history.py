"""The list of what reviewers have done, and undoing or redoing one of those actions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from labelfactory.core.errors import InputError
from labelfactory.core.wording import counted
from labelfactory.run.folder import Run
from labelfactory.run.verdicts.log import FrameMark, Verdict, VerdictBatch
from labelfactory.run.verdicts.resolve import frozen_marks

Turn = Literal["undo", "redo"]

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
    with run.log.locked():
        action = choose_action(run, "undo", undoer, number, only_own)
        turn_action(run, action, undoer)
    return action


def choose_action(run: Run, turn: Turn, reviewer: str, number: int | None, only_own: bool) -> Action:
    """The action with that number, or else the last that counts or the last that was undone. Hold the log's lock."""
    actions, is_redo = history(run), turn == "redo"
    if number is None:
        left = [own for own in actions if own.is_undone == is_redo and (own.reviewer == reviewer or not only_own)]
        if not left:
            raise InputError(f"{run.folder} has no action{f' by {reviewer}' * only_own} to {turn}.")
        undone_by = {undone: name for name, batch in run.log.standing().items() for undone in batch.undoes}
        return max(left, key=lambda own: undone_by.get(own.batch, own.batch))
    if not 1 <= number <= len(actions):
        raise InputError(f"{run.folder} has no action {number}. `labelfactory review history` lists them.")
    if actions[number - 1].is_undone != is_redo:
        raise InputError(f"Action {number} {'is not undone' if is_redo else 'has been undone already'}.")
    return actions[number - 1]


def turn_action(run: Run, action: Action, reviewer: str, withhold: bool = False) -> None:
    """Undo it, or redo it if it is undone. Hold the log's lock. With `withhold`, the dataset waits for the change."""
    batch, standing = run.log.entries()[action.batch], run.log.standing()
    taken_back = [name for name, own in standing.items() if action.batch in own.undoes] or [action.batch]
    later = [own for name, own in standing.items() if name > action.batch]
    frozen = frozen_marks(later).keys() - {mark.frame_key for mark in batch.marks if mark.state == "test"}
    if any(place.frame_key in frozen for place in (*batch.verdicts, *batch.marks)):
        raise InputError(
            f"Action {action.number} is on frames that were frozen afterwards, and "
            f"{'redoing' if action.is_undone else 'undoing'} it would spoil the test set. "
            "Run `labelfactory review unfreeze` first."
        )
    kept = batch.model_dump(include={"run_id", "labels_key", "classes", "crops"})
    marks = _lapsed(batch, [own for name, own in standing.items() if name > taken_back[0]])
    if withhold:
        run.withhold_dataset()
    run.log.append(VerdictBatch(**kept, reviewer=reviewer, sources=batch.sources, marks=marks, undoes=taken_back))


def _lapsed(turned: VerdictBatch, later: Sequence[VerdictBatch]) -> list[FrameMark]:
    """Whoever marked a frame complete relied on its verdicts as they stood. An import gives its own for every box."""
    latest = {own.frame_key: (own, batch) for batch in later for own in batch.marks if own.state.endswith("complete")}
    judged = {verdict.frame_key for verdict in turned.verdicts}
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
