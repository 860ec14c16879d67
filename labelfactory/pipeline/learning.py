"""After verdicts: decide again from stored evidence, refresh the dataset and the report, and say what changed."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from labelfactory.core.errors import BusyError, InputError
from labelfactory.core.files import StrPath
from labelfactory.core.geometry import iou
from labelfactory.core.progress import SILENT, Progress
from labelfactory.labeling.decider import decide
from labelfactory.pipeline.fitting import refit_if_quick
from labelfactory.pipeline.next_round import decide_next_round
from labelfactory.pipeline.stages import write_dataset_and_report
from labelfactory.run.decisions import Decisions, Tally
from labelfactory.run.folder import Run
from labelfactory.run.job import Job
from labelfactory.run.outcomes import State, in_state, reviewed
from labelfactory.run.verdicts.apply import apply_verdicts
from labelfactory.run.verdicts.resolve import SAME_BOX_IOU

# Long enough for another reviewer's learning to end, and short enough not to sit through an `expand`.
_WAIT_S = 60


@dataclass
class Changes:
    before: Tally
    after: Tally
    # Among the boxes that nobody has reviewed.
    gained: int = 0
    lost: int = 0
    reclassified: int = 0
    # Only some stretches of a large run have learnt. The tallies are then still those of the last full pass.
    is_partial: bool = False

    def __str__(self) -> str:
        if self.is_partial:
            return (
                "This run is large, so only its most uncertain stretches have learnt, for the next queue. There, "
                f"learning accepted {self.gained:,} more boxes, dropped {self.lost:,} and reclassified "
                f"{self.reclassified:,}.\nThe dataset, the report and the audit sample wait until the whole run learns."
            )
        return (
            f"Accepted boxes went from {self.before.accepted:,} to {self.after.accepted:,}, "
            f"and doubtful ones from {self.before.doubtful:,} to {self.after.doubtful:,}.\n"
            f"Of the boxes that nobody reviewed, learning accepted {self.gained:,} more, "
            f"dropped {self.lost:,} and reclassified {self.reclassified:,}."
        )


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
        job = refit_if_quick(run, _decided_job(run), progress)
        if for_next_round and before and _can_learn_in_part(before, job):
            run.withhold_dataset()
            learnt = decide_next_round(run, before, progress)
            old = (name for name, new in zip(before.index.files, learnt.index.files, strict=True) if name != new)
            was = Decisions(run.decisions_folder, before.index.model_copy(update={"files": list(old)}), before.verdicts)
            return replace(_compare(was, learnt.only_learnt()), is_partial=True)
        before = before and before.copied_to(Path(scratch))
        after = _decide_again(run, progress, job)
        _refresh(run, after, progress)
        return _compare(before or after, after)


def current_decisions(run: Run, progress: Progress = SILENT, wait_s: float = _WAIT_S) -> Decisions:
    """Decisions that have learnt from every verdict. Any learning that was left unfinished is finished first."""
    decisions = run.sound_decisions()
    if decisions and decisions.has_learnt_all:
        if run.refreshing.exists() and run.job().finished:
            # If the run is busy, its writer is seeing to this.
            with suppress(BusyError), run.writing():
                _refresh_if_possible(run, run.sound_decisions() or _decide_again(run, progress), progress)
            return run.decisions()
        return decisions
    _decided_job(run)
    with _writing(run, wait_s):
        progress.say(
            "Learning from the latest verdicts first."
            if decisions
            else "The decisions are damaged, and are made again."
        )
        decisions = _decide_again(run, progress)
        _refresh_if_possible(run, decisions, progress)
    return decisions


def decisions_to_review(run: Run, progress: Progress = SILENT, for_next_round: bool = False) -> Decisions:
    """The current decisions, or the last ones while another command is writing the run."""
    try:
        if for_next_round and not run.next_round() and _waits_to_learn(run):
            learn(run, progress, wait_s=0, for_next_round=True)
        if for_next_round and (learnt := run.next_round()):
            return learnt
        decisions = current_decisions(run, progress, wait_s=0)
    except BusyError:
        decisions = run.decisions()
    if not decisions.index.labels_key:  # Format 1 lacks what a queue is made from.
        learn(run, progress)
        return run.decisions()
    return decisions


def readable_decisions(run: Run, progress: Progress = SILENT) -> Decisions:
    """The decisions as reviewers last saw them, unless they are damaged."""
    return run.sound_decisions() or current_decisions(run, progress)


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


def _can_learn_in_part(decisions: Decisions, job: Job) -> bool:
    return decisions.is_large and job == decisions.job and bool(decisions.index.labels_key)


def _waits_to_learn(run: Run) -> bool:
    with suppress(InputError):
        return (decisions := run.decisions()).is_large and not decisions.has_learnt_all
    return False


def _decide_again(run: Run, progress: Progress, refitted: Job | None = None) -> Decisions:
    earlier = _decided_job(run)
    job = refitted or refit_if_quick(run, earlier, progress)
    decisions = decide(run, job, progress)
    # A later `expand` goes on from the new fit.
    if job != earlier and (stored := run.earlier_job()) and stored.plan_key == job.plan_key:
        run.save_job(
            stored.updated(
                format=job.format, choice=job.choice, earlier_choices=job.earlier_choices, revisions=job.revisions
            )
        )
    return decisions


def _decided_job(run: Run) -> Job:
    """The job of the last decisions, even if they are lost. A run that never had any is refused."""
    if index := run.decisions_index():
        return index.job
    if not (job := run.job()).finished:
        raise InputError(f"{run.folder} is not finished. Run the same `expand` or `detect` again to resume it.")
    return job


def _refresh(run: Run, decisions: Decisions, progress: Progress) -> None:
    try:
        write_dataset_and_report(run, decisions, progress)
    except InputError as error:
        raise InputError(
            f"The verdicts are kept, but the dataset and report were not refreshed: {error} "
            "Then run `labelfactory review pull`."
        ) from None


def _refresh_if_possible(run: Run, decisions: Decisions, progress: Progress) -> None:
    """The caller needs only the decisions, which need no media."""
    try:
        _refresh(run, decisions, progress)
    except InputError as error:
        progress.say(str(error))


def _compare(before: Decisions, after: Decisions) -> Changes:
    changes = Changes(before.counts.total, after.counts.total)
    for (source, old), (_, new) in zip(before.machine_frames(), after.machine_frames(), strict=False):
        columns = ("class_id", "reason")
        if old.boxes.xyxy.shape == new.boxes.xyxy.shape and all(
            np.array_equal(old.boxes[n], new.boxes[n]) for n in columns
        ):
            continue
        # A new fit gives other candidates, so boxes are paired by where they are.
        was, now = (apply_verdicts(frame, source.digest, after.verdicts).boxes for frame in (old, new))
        was, now = (in_state(boxes.take(~reviewed(boxes)), State.ACCEPTED) for boxes in (was, now))
        overlap = iou(was.xyxy, now.xyxy)
        rows, others = linear_sum_assignment(overlap, maximize=True)
        paired = overlap[rows, others] > SAME_BOX_IOU
        changes.gained += len(now) - int(paired.sum())
        changes.lost += len(was) - int(paired.sum())
        changes.reclassified += int((was["class_id"][rows] != now["class_id"][others])[paired].sum())
    return changes
