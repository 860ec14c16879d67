"""Verdicts become examples to learn from: each is joined to its evidence, and a drawn box is embedded once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from labelfactory.core.arrays import Array, spread
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.geometry import iou, pixel_bounds
from labelfactory.core.progress import Progress
from labelfactory.run.folder import Run
from labelfactory.run.frames import THUMBNAIL_SIDE, Frame
from labelfactory.run.job import Job
from labelfactory.run.plan import Plan
from labelfactory.run.verdicts.apply import matching_rows
from labelfactory.run.verdicts.resolve import SAME_BOX_IOU, FrameKey, ResolvedVerdict, ResolvedVerdicts

NO_PART = -1
# Fitting takes the cube of the number of examples.
MAX_EXAMPLES = 1000
_EXAMPLES_A_TRACK = 3
_MAX_COMPLETE_FRAMES = 100


@dataclass(frozen=True)
class ReviewedCandidates:
    """Some of one frame's candidates, and what a person said that they are."""

    frame: Frame
    # The frame is this plan's own evidence, and not a copy kept from another plan or run.
    is_current: bool
    rows: Array
    # `NO_PART` for a rejection.
    class_ids: Array
    # The classes that the person could choose from.
    known: frozenset[int]


def gather_reviewed(
    run: Run, job: Job, plan: Plan, verdicts: ResolvedVerdicts, progress: Progress
) -> list[ReviewedCandidates]:
    taught = _thinned([resolved for resolved in verdicts if verdicts.teaches(resolved)])
    complete = [mark.frame_key for mark in verdicts.taught_complete[-_MAX_COMPLETE_FRAMES:]]
    if not taught and not complete:
        return []
    store = run.reviewed_frames(job, plan)
    stored = list(
        _in_evidence(run, job, verdicts, sorted({*complete, *(resolved.last.frame_key for resolved in taught)}))
    )
    store.add([replace(frame, origin=key[0]) for key, frame in stored])
    current = dict(stored)
    frames = store.frames | current

    all_reviewed, unproposed = [], []
    for resolved in taught:
        key = resolved.last.frame_key
        row = matching_rows(frames[key].boxes.xyxy, [resolved])[0] if key in frames else -1
        if row >= 0:
            all_reviewed.append(_reviewed_row(resolved, frames[key], key in current, row))
        # A rejected box that these models do not propose is no mistake of theirs.
        elif resolved.class_id is not None or key not in frames:
            unproposed.append(resolved)
    store.add(_embed(run, job, plan, verdicts, [r for r in unproposed if _crop_key(r) not in store.frames], progress))
    all_reviewed += [
        _reviewed_row(r, store.frames[_crop_key(r)], False, 0) for r in unproposed if _crop_key(r) in store.frames
    ]
    for key in complete:
        if key in frames:
            rows = _left_out(frames[key], verdicts.by_frame.get(key, []))[
                : (MAX_EXAMPLES - len(taught)) // len(complete)
            ]
            known = frozenset(verdicts.complete[key][1].classes)
            all_reviewed.append(
                ReviewedCandidates(frames[key], key in current, rows, np.full(len(rows), NO_PART), known)
            )
    return all_reviewed


def reviewed_since_fit(run: Run, job: Job, verdicts: ResolvedVerdicts) -> list[ReviewedCandidates]:
    """The dense source's candidates that have a verdict which its head has not been fitted on."""
    later = {
        id(verdict)
        for name, batch in verdicts.batches.items()
        if name not in job.choice.batches
        for verdict in batch.verdicts
    }
    taught = _thinned([resolved for resolved in verdicts if verdicts.teaches(resolved) and id(resolved.last) in later])
    frames = dict(_in_evidence(run, job, verdicts, sorted({own.last.frame_key for own in taught}), job.choice.fit))
    all_reviewed = []
    for resolved in taught:
        if (frame := frames.get(resolved.last.frame_key)) and (
            row := matching_rows(frame.boxes.xyxy, [resolved])[0]
        ) >= 0:
            # A box of the wrong class is a mistake of the head's, like any other.
            right = resolved.class_id == frame.boxes["dense_class"][row]
            all_reviewed.append(
                _reviewed_row(resolved if right else replace(resolved, class_id=None), frame, True, row)
            )
    return all_reviewed


def _thinned(verdicts: Sequence[ResolvedVerdict]) -> list[ResolvedVerdict]:
    """One click on a long track must not outweigh all other verdicts."""
    clicks = defaultdict(list)
    for number, resolved in enumerate(verdicts):
        clicks[resolved.last.track or number].append(resolved)
    kept = [own[at] for own in clicks.values() for at in spread(len(own), _EXAMPLES_A_TRACK)]
    # Corrections say the most, so they are the last to go.
    wrong, right = ([r for r in kept if (r.first.machine_class_id == r.class_id) == agrees] for agrees in (False, True))
    wrong = [wrong[at] for at in spread(len(wrong), max(MAX_EXAMPLES // 2, MAX_EXAMPLES - len(right)))]
    return wrong + [right[at] for at in spread(len(right), MAX_EXAMPLES - len(wrong))]


def _in_evidence(
    run: Run, job: Job, verdicts: ResolvedVerdicts, keys: Sequence[FrameKey], fit: str = ""
) -> Iterator[tuple[FrameKey, Frame]]:
    """Those of the frames that this plan's evidence holds, whether or not they are sampled now."""
    sources, evidence = verdicts.sources | {source.digest: source for source in job.sources}, run.evidence(job, fit)
    for source, frame in evidence.read_some((sources[digest], index) for digest, index in keys):
        if not frame.problem:
            yield (source.digest, frame.index), frame.detached()


def _reviewed_row(resolved: ResolvedVerdict, frame: Frame, is_current: bool, row: int) -> ReviewedCandidates:
    class_id = NO_PART if resolved.class_id is None else resolved.class_id
    return ReviewedCandidates(frame, is_current, np.array([row]), np.array([class_id]), resolved.known)


def _left_out(frame: Frame, verdicts: Sequence[ResolvedVerdict]) -> Array:
    """On a complete frame, a candidate that nobody accepted is no part. The strongest come first."""
    judged = np.array([resolved.corners for resolved in verdicts]).reshape(-1, 4)
    rows = np.flatnonzero(~(iou(frame.boxes.xyxy, judged) > SAME_BOX_IOU).any(axis=1))
    return rows[np.argsort(-frame.boxes["proposal_score"][rows], kind="stable")]


def _crop_key(resolved: ResolvedVerdict) -> tuple[str, int]:
    return f"{resolved.last.digest} {pixel_bounds(np.array(resolved.corners))}", resolved.last.index


def _embed(
    run: Run, job: Job, plan: Plan, verdicts: ResolvedVerdicts, wanted: Sequence[ResolvedVerdict], progress: Progress
) -> list[Frame]:
    """The proposer has said nothing about these boxes, so they get its floor and its mean feature."""
    if not wanted:
        return []
    from labelfactory.models.model_set import ModelSet  # It imports torch, which deciding otherwise never needs.

    sources = verdicts.sources | {source.digest: source for source in job.sources}
    models, frames, problem = None, [], ""
    with run.footage() as footage, progress.stage("Embedding reviewers' boxes", len(wanted), "boxes") as advance:
        for resolved in sorted(wanted, key=lambda resolved: resolved.last.frame_key):
            advance(1)
            try:
                picture = footage.picture(sources[resolved.last.digest], resolved.last.index)
            except InputError as error:
                problem = str(error)
                continue
            models = models or ModelSet(job.recipe, job.revisions)
            embedding = models.embedder.embed([picture.crop(pixel_bounds(np.array(resolved.corners)))], plan.crop_side)
            boxes = Boxes(
                [resolved.corners],
                proposal_score=np.full(1, plan.floor, np.float32),
                feature=plan.calibration.centre[None].astype(np.float16),
                embedding=embedding.astype(np.float16),
            )
            thumbnail = np.zeros((THUMBNAIL_SIDE,) * 2, np.uint8)
            frames.append(Frame(*_crop_key(resolved), None, picture.size, thumbnail, boxes))
    if problem:
        progress.say(f"Verdicts that stand but cannot be learnt from: {len(wanted) - len(frames)}. {problem}")
    return frames
