"""Extracting candidates on a video's keyframes, and carrying them to the frames between."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

import numpy as np
from PIL import Image

from labelfactory.core.boxes import Boxes
from labelfactory.labeling.extraction.candidates import Candidates, FrameInput, KeyframeCache, thumbnail_of
from labelfactory.labeling.extraction.extractor import CandidateExtractor
from labelfactory.labeling.extraction.keyframes import MAX_STEP_S, BrokenFrame, PendingFrame, Role, batches_of
from labelfactory.media.prefetch import prefetched
from labelfactory.run.footage import Footage
from labelfactory.run.frames import Frame, Shortcut
from labelfactory.run.plan import CANDIDATE_FLOOR, STRONG_PROPOSAL
from labelfactory.run.shards import Shard
from labelfactory.tracking.carrying import carry
from labelfactory.tracking.optical_flow import follow

# Where a track begins or ends, keyframes are brought this close. Its own similarity then says in which frame.
_LOOSE_END_S = Fraction(3, 5)
# Weaker candidates are mostly pieces of background.
_KNOWN_PROPOSAL = 0.65


def extract_and_carry(extractor: CandidateExtractor, shard: Shard, footage: Footage) -> Iterator[Frame]:
    """The shard is of one video. Its result depends on no other shard."""
    before: list[PendingFrame] = []
    for batch in prefetched(batches_of(shard, footage, extractor.part_side, extractor.batch)):
        if isinstance(batch, BrokenFrame):
            before = []
            yield Frame.unreadable(shard.parts[0][0].content_key, batch.index, batch.time, batch.problem)
            continue
        _fill(extractor, before + batch)
        yield from map(_frame_of, batch)
        before = batch[-1:]


def _fill(extractor: CandidateExtractor, frames: list[PendingFrame]) -> None:
    """Each round fills what it can, and then runs the models on all the new keyframes at once."""
    while True:
        for before, frame in pairwise(frames):
            if frame.role == Role.STILL and frame.candidates is None and before.candidates:
                _copy_to_still(before, frame)
        for start, end in pairwise([at for at, frame in enumerate(frames) if frame.candidates]):
            is_gap = {frame.role for frame in frames[start + 1 : end]} == {Role.BETWEEN}
            if is_gap and (doubtful := _carry_across(frames[start : end + 1], CANDIDATE_FLOOR)):
                doubtful.role = Role.KEY
        if not (keys := [at for at, frame in enumerate(frames) if frame.role == Role.KEY and frame.candidates is None]):
            return
        for at, candidates in zip(keys, extractor.source.find([_input_at(frames, at) for at in keys]), strict=True):
            frames[at].candidates, frames[at].raw_frame = candidates, None


def _copy_to_still(before: PendingFrame, frame: PendingFrame) -> None:
    """It becomes a keyframe instead, if a part has been marked or swapped in place."""
    candidates, keyframe = before.result, before.copied_from or before.preview
    if frame.preview.has_new_mark(
        keyframe, candidates.boxes.take(candidates.boxes["proposal_score"] >= _KNOWN_PROPOSAL)
    ):
        frame.role = Role.KEY
    else:
        frame.candidates, frame.raw_frame, frame.copied_from = (
            replace(_carried(candidates.boxes, candidates), cache=candidates.cache),
            None,
            keyframe,
        )


def _carry_across(frames: Sequence[PendingFrame], floor: float) -> PendingFrame | None:
    """Give boxes to the frames between the first and the last, or else return the next keyframe."""
    first, *between, last = frames
    preview, middle, span = first.preview, between[len(between) // 2], last.time - first.time
    shares = np.array([float((frame.time - first.time) / span) for frame in frames])
    start, end = (preview.from_frame(frame.result.boxes) for frame in (first, last))
    carried = carry([frame.preview.pixels for frame in frames], shares, start, end, floor, STRONG_PROPOSAL)
    if carried.has_gap or (carried.has_loose_end and span > _LOOSE_END_S):
        return middle
    # From the middle outwards, so that each keyframe halves what is left.
    for at in sorted(range(len(between)), key=lambda at: abs(at - len(between) // 2)):
        boxes, keyframes = carried.boxes[at], list(zip((first.preview, last.preview), carried.lost[at], strict=True))
        known = np.concatenate([boxes.xyxy[boxes["proposal_score"] >= _KNOWN_PROPOSAL], carried.exits[at]])
        if between[at].preview.shows_more_than(keyframes, known):
            return between[at]
    for frame, boxes in zip(between, carried.boxes, strict=True):
        frame.candidates, frame.raw_frame = _carried(preview.to_frame(boxes), first.result), None
    return None


def _carried(boxes: Boxes, keyframe: Candidates) -> Candidates:
    shortcut = Shortcut.CARRIED | keyframe.shortcut & Shortcut.HANDED_OVER
    return Candidates(boxes.with_columns(carried=np.ones(len(boxes), bool)), 0, shortcut)


def _input_at(frames: Sequence[PendingFrame], at: int) -> FrameInput:
    frame = frames[at]
    assert frame.raw_frame
    return FrameInput(frame.source, frame.raw_frame.picture(), frame.index, frame.preview, _cache_for(frames, at))


def _cache_for(frames: Sequence[PendingFrame], at: int) -> KeyframeCache:
    """That of the last frame that has one, with its embedded boxes followed up to here."""
    start = next((start for start in reversed(range(at)) if frames[start].candidates), None)
    if (
        start is None
        or not (candidates := frames[start].candidates)
        or frames[start].preview.size != frames[at].preview.size
    ):
        return KeyframeCache()
    path, preview, embedded = frames[start : at + 1], frames[at].preview, candidates.cache.embedded
    if path[-1].time - path[-2].time > MAX_STEP_S or any(frame.role != Role.BETWEEN for frame in path[1:-1]):
        return candidates.cache  # Too far to follow. What has not moved is still of use.
    trails = follow([frame.preview.pixels for frame in path], preview.from_frame(embedded).xyxy)
    followed = embedded.with_xyxy(trails.xyxy[-1]).take(trails.similarity[-1] > 0)
    return replace(candidates.cache, embedded=preview.to_frame(followed))


def _frame_of(frame: PendingFrame) -> Frame:
    candidates, thumbnail = frame.result, thumbnail_of(Image.fromarray(frame.preview.pixels))
    key = frame.source.content_key, frame.index, frame.time
    return Frame(
        *key,
        frame.preview.size,
        thumbnail,
        candidates.boxes,
        passed_over=candidates.passed_over,
        shortcut=candidates.shortcut,
        look=frame.look,
    )
