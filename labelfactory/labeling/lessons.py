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
from labelfactory.run.cases import SAME_BOX_IOU, Ruling
from labelfactory.run.folder import Run
from labelfactory.run.frames import THUMBNAIL_SIDE, Frame
from labelfactory.run.job import Job
from labelfactory.run.overruling import matching_rows
from labelfactory.run.plan import Plan
from labelfactory.run.rulings import FrameKey, Rulings

NO_PART = -1
# Fitting takes the cube of the number of examples.
MAX_EXAMPLES = 1000
_EXAMPLES_A_TRACK = 3
_MAX_COMPLETE_FRAMES = 100


@dataclass(frozen=True)
class Lesson:
    """Some of one frame's candidates, and what a person said that they are."""

    frame: Frame
    # The frame is this plan's own evidence, and not a copy kept from another plan or run.
    is_current: bool
    rows: Array
    # `NO_PART` for a rejection.
    class_ids: Array
    # The classes that the person could choose from.
    known: frozenset[int]


def gather_lessons(run: Run, job: Job, plan: Plan, rulings: Rulings, progress: Progress) -> list[Lesson]:
    taught = _thinned([ruling for ruling in rulings if rulings.teaches(ruling)])
    complete = [mark.frame_key for mark in rulings.taught_complete[-_MAX_COMPLETE_FRAMES:]]
    if not taught and not complete:
        return []
    store = run.reviewed_frames(job, plan)
    looked_at = list(_looked_at(run, job, rulings, sorted({*complete, *(ruling.last.frame_key for ruling in taught)})))
    store.add([replace(frame, origin=key[0]) for key, frame in looked_at])
    current = dict(looked_at)
    frames = store.frames | current

    lessons, unproposed = [], []
    for ruling in taught:
        key = ruling.last.frame_key
        row = matching_rows(frames[key].boxes.xyxy, [ruling])[0] if key in frames else -1
        if row >= 0:
            lessons.append(_lesson(ruling, frames[key], key in current, row))
        # A rejected box that these models do not propose is no mistake of theirs.
        elif ruling.class_id is not None or key not in frames:
            unproposed.append(ruling)
    store.add(_embed(run, job, plan, rulings, [r for r in unproposed if _crop_key(r) not in store.frames], progress))
    lessons += [_lesson(r, store.frames[_crop_key(r)], False, 0) for r in unproposed if _crop_key(r) in store.frames]
    for key in complete:
        if key in frames:
            rows = _left_out(frames[key], rulings.by_frame.get(key, []))[
                : (MAX_EXAMPLES - len(taught)) // len(complete)
            ]
            known = frozenset(rulings.complete[key][1].classes)
            lessons.append(Lesson(frames[key], key in current, rows, np.full(len(rows), NO_PART), known))
    return lessons


def _thinned(rulings: Sequence[Ruling]) -> list[Ruling]:
    """One click on a long track must not outweigh all other verdicts."""
    clicks = defaultdict(list)
    for number, ruling in enumerate(rulings):
        clicks[ruling.last.track or number].append(ruling)
    kept = [own[at] for own in clicks.values() for at in spread(len(own), _EXAMPLES_A_TRACK)]
    # Corrections say the most, so they are the last to go.
    wrong, right = ([r for r in kept if (r.first.machine_class_id == r.class_id) == agrees] for agrees in (False, True))
    wrong = [wrong[at] for at in spread(len(wrong), max(MAX_EXAMPLES // 2, MAX_EXAMPLES - len(right)))]
    return wrong + [right[at] for at in spread(len(right), MAX_EXAMPLES - len(wrong))]


def _looked_at(run: Run, job: Job, rulings: Rulings, keys: Sequence[FrameKey]) -> Iterator[tuple[FrameKey, Frame]]:
    """Those of the frames that this plan's evidence holds, whether or not they are sampled now."""
    sources, evidence = rulings.sources | {source.digest: source for source in job.sources}, run.evidence(job)
    for source, frame in evidence.read_some((sources[digest], index) for digest, index in keys):
        if not frame.problem:
            yield (source.digest, frame.index), frame.detached()


def _lesson(ruling: Ruling, frame: Frame, is_current: bool, row: int) -> Lesson:
    class_id = NO_PART if ruling.class_id is None else ruling.class_id
    return Lesson(frame, is_current, np.array([row]), np.array([class_id]), ruling.known)


def _left_out(frame: Frame, rulings: Sequence[Ruling]) -> Array:
    """On a complete frame, a candidate that nobody accepted is no part. The strongest come first."""
    judged = np.array([ruling.corners for ruling in rulings]).reshape(-1, 4)
    rows = np.flatnonzero(~(iou(frame.boxes.xyxy, judged) > SAME_BOX_IOU).any(axis=1))
    return rows[np.argsort(-frame.boxes["cue"][rows], kind="stable")]


def _crop_key(ruling: Ruling) -> tuple[str, int]:
    return f"{ruling.last.digest} {pixel_bounds(np.array(ruling.corners))}", ruling.last.index


def _embed(
    run: Run, job: Job, plan: Plan, rulings: Rulings, wanted: Sequence[Ruling], progress: Progress
) -> list[Frame]:
    """The proposer has said nothing about these boxes, so they get its floor and its mean feature."""
    if not wanted:
        return []
    from labelfactory.labeling.toolkit import Toolkit  # It imports torch, which deciding otherwise never needs.

    sources = rulings.sources | {source.digest: source for source in job.sources}
    toolkit, frames, problem = None, [], ""
    with run.footage() as footage, progress.stage("Embedding reviewers' boxes", len(wanted), "boxes") as advance:
        for ruling in sorted(wanted, key=lambda ruling: ruling.last.frame_key):
            advance(1)
            try:
                picture = footage.picture(sources[ruling.last.digest], ruling.last.index)
            except InputError as error:
                problem = str(error)
                continue
            toolkit = toolkit or Toolkit(job.recipe)
            embedding = toolkit.embedder.embed([picture.crop(pixel_bounds(np.array(ruling.corners)))], plan.crop_side)
            boxes = Boxes(
                [ruling.corners],
                cue=np.full(1, plan.floor, np.float32),
                feature=plan.cues.centre[None].astype(np.float16),
                embedding=embedding.astype(np.float16),
            )
            thumbnail = np.zeros((THUMBNAIL_SIDE,) * 2, np.uint8)
            frames.append(Frame(*_crop_key(ruling), None, picture.size, thumbnail, boxes))
    if problem:
        progress.say(f"Verdicts that stand but cannot be learnt from: {len(wanted) - len(frames)}. {problem}")
    return frames
