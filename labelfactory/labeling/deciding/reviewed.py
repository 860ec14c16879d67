"""Verdicts become lessons: each is joined to its evidence, and a drawn box is embedded once."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from labelfactory.core.arrays import Array, spread
from labelfactory.core.geometry import overlapping, pixel_bounds
from labelfactory.run.evidence import Evidence
from labelfactory.run.frames import Frame
from labelfactory.run.job import Job
from labelfactory.run.verdicts.apply import matching_rows
from labelfactory.run.verdicts.resolve import SAME_BOX_IOU, FrameKey, ResolvedVerdict, ResolvedVerdicts
from labelfactory.run.verdicts.reviewed_frames import ReviewedFrames

NO_PART = -1
# Fitting takes the cube of the number of examples.
MAX_EXAMPLES = 1000
_EXAMPLES_A_TRACK = 3
_MAX_COMPLETE_FRAMES = 100


@dataclass(frozen=True)
class Lesson:
    """Some of one frame's candidates, and what a person said that they are."""

    frame: Frame
    # These very candidates are decided again, and must then keep their answers.
    is_binding: bool
    rows: Array
    # `NO_PART` for a rejection.
    class_ids: Array
    # The classes that the person could choose from.
    known: frozenset[int]

    @property
    def is_part(self) -> Array:
        return np.asarray(self.class_ids != NO_PART)

    @property
    def embeddings(self) -> Array:
        return np.asarray(self.frame.boxes["embedding"][self.rows])


def kept_lessons(
    job: Job,
    verdicts: ResolvedVerdicts,
    evidence: Evidence,
    store: ReviewedFrames,
    embed: Callable[[Sequence[ResolvedVerdict]], list[Frame]],
) -> list[Lesson]:
    """From all verdicts. Their evidence is copied to the `store`, and `embed` makes it for a box that has none."""
    taught = _thinned([resolved for resolved in verdicts if verdicts.teaches(resolved)])
    complete = [mark.frame_key for mark in verdicts.taught_complete[-_MAX_COMPLETE_FRAMES:]]
    current = dict(_in_evidence(job, verdicts, evidence, sorted({*complete, *(own.last.frame_key for own in taught)})))
    store.add([replace(frame, origin=key[0]) for key, frame in current.items()])
    frames = store.frames | current

    lessons, unproposed = [], []
    for resolved in taught:
        key = resolved.last.frame_key
        row = matching_rows(frames[key].boxes.xyxy, [resolved])[0] if key in frames else -1
        if row >= 0:
            lessons.append(_lesson(resolved, frames[key], key in current, row))
        # A rejected box that these models do not propose is no mistake of theirs.
        elif resolved.class_id is not None or key not in frames:
            unproposed.append(resolved)
    if new := [own for own in unproposed if crop_key(own) not in store.frames]:
        store.add(embed(new))
    lessons += [
        _lesson(own, store.frames[crop_key(own)], False, 0) for own in unproposed if crop_key(own) in store.frames
    ]
    for key in (key for key in complete if key in frames):
        rows = _left_out(frames[key], verdicts.by_frame.get(key, []))[: (MAX_EXAMPLES - len(taught)) // len(complete)]
        known = frozenset(verdicts.complete[key][1].classes)
        lessons.append(Lesson(frames[key], key in current, rows, np.full(len(rows), NO_PART), known))
    return lessons


def lessons_since_fit(job: Job, verdicts: ResolvedVerdicts, evidence: Evidence, class_column: str) -> list[Lesson]:
    """For a source that was fitted on the earlier verdicts. A box of the wrong class is a mistake like any other."""
    taught, lessons = _thinned(verdicts.taught_since(job.choice.batches)), []
    frames = dict(_in_evidence(job, verdicts, evidence, sorted({own.last.frame_key for own in taught})))
    for resolved in taught:
        if (frame := frames.get(resolved.last.frame_key)) and (
            row := matching_rows(frame.boxes.xyxy, [resolved])[0]
        ) >= 0:
            is_right = resolved.class_id == frame.boxes[class_column][row]
            lessons.append(_lesson(resolved if is_right else replace(resolved, class_id=None), frame, False, row))
    return lessons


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
    job: Job, verdicts: ResolvedVerdicts, evidence: Evidence, keys: Sequence[FrameKey]
) -> Iterator[tuple[FrameKey, Frame]]:
    """Those of the frames that the evidence holds, whether or not they are sampled now."""
    sources = verdicts.sources | {source.digest: source for source in job.sources}
    for source, frame in evidence.read_some((sources[digest], index) for digest, index in keys):
        if not frame.problem:
            yield (source.digest, frame.index), frame.detached()


def _lesson(resolved: ResolvedVerdict, frame: Frame, is_binding: bool, row: int) -> Lesson:
    class_id = NO_PART if resolved.class_id is None else resolved.class_id
    return Lesson(frame, is_binding, np.array([row]), np.array([class_id]), resolved.known)


def _left_out(frame: Frame, verdicts: Sequence[ResolvedVerdict]) -> Array:
    """On a complete frame, a candidate that nobody accepted is no part. The strongest come first."""
    judged = np.array([resolved.corners for resolved in verdicts]).reshape(-1, 4)
    rows = np.flatnonzero(~overlapping(frame.boxes.xyxy, judged, SAME_BOX_IOU))
    return rows[np.argsort(-frame.boxes["proposal_score"][rows], kind="stable")]


def crop_key(resolved: ResolvedVerdict) -> tuple[str, int]:
    return f"{resolved.last.digest} {pixel_bounds(np.array(resolved.corners))}", resolved.last.index
