"""After verdicts: decide again from stored evidence, refresh the dataset and the report, and say what changed."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from labelfactory.core.errors import BusyError, InputError
from labelfactory.core.progress import SILENT, Progress
from labelfactory.labeling.deciding.decider import decide
from labelfactory.pipeline.publishing import publish
from labelfactory.run.counts import Tally
from labelfactory.run.decisions import Decisions
from labelfactory.run.folder import Run
from labelfactory.run.outcomes import State, reviewed, states
from labelfactory.run.overruling import overrule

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

    def __str__(self) -> str:
        return (
            f"Accepted boxes went from {self.before.accepted:,} to {self.after.accepted:,}, "
            f"and doubtful ones from {self.before.doubtful:,} to {self.after.doubtful:,}.\n"
            f"Of the boxes that nobody reviewed, learning accepted {self.gained:,} more, "
            f"dropped {self.lost:,} and reclassified {self.reclassified:,}."
        )


def learn(run: Run, progress: Progress = SILENT, wait_s: float = _WAIT_S) -> Changes:
    """Raises `BusyError` where another command is writing the run. The verdicts wait in the log."""
    with run.writing(wait_s), tempfile.TemporaryDirectory() as scratch:
        before = run.decisions().copied_to(Path(scratch))
        after = decide(run, before.job, progress)
        try:
            publish(run, after, progress)
        except InputError as error:
            raise InputError(
                f"The verdicts are kept, but the dataset and report were not refreshed: {error} "
                "Then run `labelfactory review pull`."
            ) from None
        return _compare(before, after)


def current_decisions(run: Run, progress: Progress = SILENT) -> Decisions:
    """Decisions that have learnt from every verdict, unless another command is writing the run."""
    decisions = run.decisions()
    if decisions.index.log_key == decisions.rulings.key:
        return decisions
    try:
        learn(run, progress, wait_s=0)
    except BusyError:
        if not decisions.index.labels_key:  # Format 1 lacks what a queue is made from.
            raise
    return run.decisions()


def _compare(before: Decisions, after: Decisions) -> Changes:
    changes = Changes(before.counts.total, after.counts.total)
    for (source, old), (_, new) in zip(before.machine_frames(), after.machine_frames(), strict=False):
        if old.boxes.xyxy.shape != new.boxes.xyxy.shape:
            continue  # Its shard was damaged, and has been looked at again.
        was, now = (np.where(states(f.boxes) == State.ACCEPTED, f.boxes["class_id"], -1) for f in (old, new))
        if (moved := was != now).any():
            moved &= ~reviewed(overrule(new, source.digest, after.rulings).boxes)[: len(now)]
            changes.gained += int((moved & (was < 0)).sum())
            changes.lost += int((moved & (now < 0)).sum())
            changes.reclassified += int((moved & (was >= 0) & (now >= 0)).sum())
    return changes
