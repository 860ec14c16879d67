"""The user's own test set: frames that were checked in full, frozen, and kept from learning and training."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.progress import SILENT, Progress
from labelfactory.labeling.deciding.decider import fit_decider
from labelfactory.quality.evaluation import Evaluation, score_frames
from labelfactory.review.recording import record, reviewer_name
from labelfactory.run.decisions import Decisions
from labelfactory.run.evidence import Shard
from labelfactory.run.folder import Run
from labelfactory.run.frames import Frame
from labelfactory.run.job import Source
from labelfactory.run.plan import Plan
from labelfactory.run.rulings import FrameKey, Rulings, nearness_to


@dataclass(frozen=True)
class _TestFrame:
    source: Source
    time_s: float | None
    # With the column `name`.
    boxes: Boxes
    # The classes that it was checked for.
    names: list[str]


def freeze_test_set(run: Run, reviewer: str | None = None, again: bool = False) -> int:
    """Add the complete frames to the test set, and return how many. With `again`, those in it take later verdicts."""
    decisions = run.decisions()
    rulings = decisions.rulings
    marks = [
        mark.model_copy(update={"state": "test"})
        for key, (mark, _) in rulings.complete.items()
        if (again or key not in rulings.test) and not any(ruling.disputed for ruling in rulings.by_frame.get(key, []))
    ]
    if not marks:
        raise InputError(
            f"{run.folder} has no complete frame to add, that is free of disputes. In `labelfactory review open`, "
            "correct the frames of the view 'Check in full', and press 'Complete'."
        )
    record(run, decisions.index, reviewer_name(reviewer), marks=marks, sources=rulings.sources.values())
    return len(marks)


def evaluate_on_test_set(run: Run, owner: Run, progress: Progress = SILENT) -> Evaluation:
    """Score the machine's own labels. Test frames that the run did not sample are looked at now."""
    truth, decisions = _test_frames(owner), run.decisions()
    rulings = decisions.rulings
    if rulings.test and decisions.index.log_key != rulings.key:
        raise InputError(
            f"{run.folder} has verdicts that it has not learnt from. Run `labelfactory review pull` first."
        )
    is_learnt = nearness_to([*(ruling.last for ruling in rulings if rulings.teaches(ruling)), *rulings.taught_complete])
    waiting = {key: frame for key, frame in truth.items() if not is_learnt(key[0], frame.time_s)}
    if not waiting:
        raise InputError(f"{run.folder} has learnt from verdicts on or beside every test frame, so none can score it.")
    count = len(waiting)
    decided = [
        (source, frame, waiting.pop((source.digest, frame.index)))
        for source, frame in decisions.machine_frames(lambda source, index: (source.digest, index) in waiting)
    ]
    decided += _look_now(run, owner, decisions, waiting, progress)
    names = decisions.job.class_names
    rows = []
    for source, frame, test in decided:
        checked_for = np.isin(
            frame.boxes["class_id"], [n for n, name in enumerate(names) if name.casefold() in test.names]
        )
        rows.append((source, replace(frame, boxes=frame.boxes.take(checked_for)), test.boxes))
    return replace(score_frames(rows, names, f"The test set of {owner.folder}"), learnt_frames=len(truth) - count)


def _test_frames(owner: Run) -> dict[FrameKey, _TestFrame]:
    """Each frame as it stood when it was last frozen."""
    job, batches = owner.decisions().job, owner.log.read()
    sources = Rulings(batches, job).sources | {source.digest: source for source in job.sources}
    frames = {}
    for count, batch in enumerate(batches.values(), 1):
        if frozen := {mark.frame_key: mark.time_s for mark in batch.marks if mark.state == "test"}:
            then = Rulings(dict(islice(batches.items(), count)), job)
            for key, time_s in frozen.items():
                parts = [(r.corners, r.class_id) for r in then.by_frame.get(key, []) if r.class_id is not None]
                boxes = Boxes([corners for corners, _ in parts], name=[job.class_names[n] for _, n in parts])
                known = then.complete[key][1].classes if key in then.complete else batch.classes
                frames[key] = _TestFrame(sources[key[0]], time_s, boxes, [job.class_names[n].casefold() for n in known])
    if not frames:
        raise InputError(
            f"{owner.folder} has no test set. Give --truth, or make one with `labelfactory review freeze`."
        )
    return frames


def _look_now(
    run: Run, owner: Run, decisions: Decisions, wanted: dict[FrameKey, _TestFrame], progress: Progress
) -> Iterator[tuple[Source, Frame, _TestFrame]]:
    if not wanted:
        return
    # These import torch.
    from labelfactory.labeling.looking import Looker
    from labelfactory.labeling.toolkit import Toolkit

    job, plan = decisions.job, Plan.load(run.plan_folder(decisions.job))
    with run.footage() as footage:
        decider = fit_decider(run, job, plan, footage.select(job.sources, job.sampling), decisions.rulings, progress)
    keys = sorted(wanted)
    shard = Shard(tuple((wanted[key].source, key[1]) for key in keys))
    with (
        Toolkit(job.recipe) as toolkit,
        owner.footage() as footage,
        progress.stage("Looking at test frames", len(keys), "frames") as advance,
    ):
        for key, seen in zip(keys, Looker(plan, toolkit, footage).look(shard), strict=True):
            if seen.problem:
                raise InputError(f"A test frame of {wanted[key].source.name} cannot be read: {seen.problem}")
            yield wanted[key].source, next(decider.decide(iter([seen]))), wanted[key]
            advance(1)
