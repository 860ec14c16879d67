"""Looking at a video's keyframes, carrying boxes to the frames between, and looking again where that fails."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

import numpy as np
from PIL import Image

from labelfactory.core.boxes import Boxes
from labelfactory.labeling.looking.decoding import thumbnail_of
from labelfactory.labeling.looking.keyframes import MAX_STEP_S, Broken, Role, Step, batches_of
from labelfactory.labeling.looking.looker import Looker
from labelfactory.labeling.looking.sights import Memory, Seen, Sight
from labelfactory.media.prefetch import prefetched
from labelfactory.run.footage import Footage
from labelfactory.run.frames import Frame, Shortcut
from labelfactory.run.shards import Shard
from labelfactory.tracking.carrying import carry
from labelfactory.tracking.following import follow

# Where a track begins or ends, keyframes are brought this close. Its own likeness then says in which frame.
_LOOSE_END_S = Fraction(3, 5)
# Weaker candidates are mostly pieces of background.
_KNOWN_CUE = 0.65


def look_and_carry(looker: Looker, shard: Shard, footage: Footage) -> Iterator[Frame]:
    """The shard is of one video. Its result depends on no other shard."""
    before: list[Step] = []
    for batch in prefetched(batches_of(shard, footage, looker.plan.part_sides[0], looker.batch)):
        if isinstance(batch, Broken):
            before = []
            yield Frame.unreadable(shard.parts[0][0].look_key, batch.index, batch.time, batch.problem)
            continue
        _fill(looker, before + batch)
        yield from map(_frame_of, batch)
        before = batch[-1:]


def _fill(looker: Looker, steps: list[Step]) -> None:
    """Each round fills what it can, and then looks at all the new keyframes at once."""
    while True:
        for before, step in pairwise(steps):
            if step.role == Role.STILL and step.seen is None and before.seen:
                _copy_to_still(before, step)
        for start, end in pairwise([at for at, step in enumerate(steps) if step.seen]):
            is_gap = {step.role for step in steps[start + 1 : end]} == {Role.BETWEEN}
            if is_gap and (doubtful := _carry_across(steps[start : end + 1], looker.plan.floor)):
                doubtful.role = Role.KEY
        if not (keys := [at for at, step in enumerate(steps) if step.role == Role.KEY and step.seen is None]):
            return
        for at, seen in zip(keys, looker.see([_sight(steps, at) for at in keys]), strict=True):
            steps[at].seen, steps[at].shot = seen, None


def _copy_to_still(before: Step, step: Step) -> None:
    """It becomes a keyframe instead, if a part has been marked or swapped in place."""
    seen, keyframe = before.result, before.copied_from or before.glance
    if step.glance.has_new_mark(keyframe, seen.boxes.take(seen.boxes["cue"] >= _KNOWN_CUE)):
        step.role = Role.KEY
    else:
        step.seen, step.shot, step.copied_from = replace(_carried(seen.boxes, seen), memory=seen.memory), None, keyframe


def _carry_across(steps: Sequence[Step], floor: float) -> Step | None:
    """Give boxes to the steps between the first and the last, or else return the one to look at next."""
    first, *between, last = steps
    glance, middle, span = first.glance, between[len(between) // 2], last.time - first.time
    shares = np.array([float((step.time - first.time) / span) for step in steps])
    start, end = (glance.from_frame(step.result.boxes) for step in (first, last))
    carried = carry([step.glance.pixels for step in steps], shares, start, end, floor)
    if carried.has_gap or (carried.has_loose_end and span > _LOOSE_END_S):
        return middle
    # From the middle outwards, so that each look halves what is left.
    for at in sorted(range(len(between)), key=lambda at: abs(at - len(between) // 2)):
        boxes, keyframes = carried.boxes[at], list(zip((first.glance, last.glance), carried.lost[at], strict=True))
        known = np.concatenate([boxes.xyxy[boxes["cue"] >= _KNOWN_CUE], carried.exits[at]])
        if between[at].glance.shows_more_than(keyframes, known):
            return between[at]
    for step, boxes in zip(between, carried.boxes, strict=True):
        step.seen, step.shot = _carried(glance.to_frame(boxes), first.result), None
    return None


def _carried(boxes: Boxes, keyframe: Seen) -> Seen:
    shortcut = Shortcut.CARRIED | keyframe.shortcut & Shortcut.HANDED_OVER
    return Seen(boxes.with_columns(carried=np.ones(len(boxes), bool)), 0, shortcut)


def _sight(steps: Sequence[Step], at: int) -> Sight:
    step = steps[at]
    assert step.shot
    return Sight(step.source, step.shot.picture(), step.index, step.glance, _memory_for(steps, at))


def _memory_for(steps: Sequence[Step], at: int) -> Memory:
    """That of the last frame that has one, with its embedded boxes followed up to here."""
    start = next((start for start in reversed(range(at)) if steps[start].seen), None)
    if start is None or not (seen := steps[start].seen) or steps[start].glance.size != steps[at].glance.size:
        return Memory()
    path, glance, embedded = steps[start : at + 1], steps[at].glance, seen.memory.embedded
    if path[-1].time - path[-2].time > MAX_STEP_S or any(step.role != Role.BETWEEN for step in path[1:-1]):
        return seen.memory  # Too far to follow. What has not moved is still of use.
    trails = follow([step.glance.pixels for step in path], glance.from_frame(embedded).xyxy)
    followed = Boxes(trails.xyxy[-1], **embedded.columns).take(trails.likeness[-1] > 0)
    return replace(seen.memory, embedded=glance.to_frame(followed))


def _frame_of(step: Step) -> Frame:
    seen, thumbnail = step.result, thumbnail_of(Image.fromarray(step.glance.pixels))
    key = step.source.look_key, step.index, step.time
    return Frame(*key, step.glance.size, thumbnail, seen.boxes, passed_over=seen.passed_over, shortcut=seen.shortcut)
