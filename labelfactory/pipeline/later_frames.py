"""Scoring the machine on the frames that people completed after the trial, as if it had not learnt from them."""

from collections.abc import Callable

import numpy as np

from labelfactory.labeling.decider import Decider
from labelfactory.labeling.known import KnownFrame
from labelfactory.run.choice import Tested
from labelfactory.run.folder import Run
from labelfactory.run.job import Job
from labelfactory.run.outcomes import State, in_state
from labelfactory.run.verdicts.resolve import FrameKey, ResolvedVerdicts

_MAX_FRAMES = 200


def later_results(
    run: Run, job: Job, verdicts: ResolvedVerdicts, decider: Decider, fit: Callable[[ResolvedVerdicts], Decider]
) -> dict[FrameKey, dict[int, Tested]]:
    """By frame and class id. `decider` has learnt from all of the verdicts, and `fit` makes one from fewer."""
    if job.detector or not verdicts.complete:
        return {}
    evidence, results = run.all_evidence(job), {}
    frames = [
        frame
        for frame in _later_frames(job, verdicts)
        if not any(len(own.missing(frame.source, np.array([frame.index]))) for own in evidence)
    ][-_MAX_FRAMES:]
    if taught := {frame.key for frame in frames} & {mark.frame_key for mark in verdicts.taught_complete}:
        decider = fit(_without(verdicts, taught, job))
    for frame in frames:
        decided = next(decider.decide(*(own.read(frame.source, np.array([frame.index])) for own in evidence)))
        if not decided.problem:
            accepted = in_state(decided.boxes, State.ACCEPTED)
            classes = verdicts.complete[frame.key][1].classes.keys() & job.present_classes.keys()
            results[frame.key] = {own: tested for own in sorted(classes) if any(tested := frame.test(accepted, own))}
    return results


def _later_frames(job: Job, verdicts: ResolvedVerdicts) -> list[KnownFrame]:
    """The complete frames that no fit has seen and no template was cut from. Test frames are among them."""
    sources = {source.digest: source for source in reversed(job.sources) if source.readable}
    tried = {id(verdicts.batches.get(name)) for name in job.choice.batches if job.choice.by_class}
    seen, frames = {(origin.digest, origin.index) for origin in job.origins}, []
    if job.fits:  # A fit may have had some or all of a frame's parts before the frame was last completed.
        seen |= job.choice.results().keys()
    for key, (mark, batch) in verdicts.complete.items():
        is_unseen = id(batch) not in tried or verdicts.is_held_out(mark.digest, mark.time_s)
        if is_unseen and key not in seen and mark.digest in sources:
            frame = KnownFrame(sources[mark.digest], mark.index, complete=True)
            for own in verdicts.by_frame.get(key, []):
                if own.is_open:
                    frame.unsettled.append(own.corners)
                elif own.class_id is not None:
                    frame.parts.append((own.corners, own.class_id))
            frames.append(frame)
    return frames


def _without(verdicts: ResolvedVerdicts, frames: set[FrameKey], job: Job) -> ResolvedVerdicts:
    batches = {
        name: batch.model_copy(
            update={
                "verdicts": [own for own in batch.verdicts if own.frame_key not in frames],
                "marks": [own for own in batch.marks if own.frame_key not in frames],
            }
        )
        for name, batch in verdicts.batches.items()
    }
    return ResolvedVerdicts(batches, job)
