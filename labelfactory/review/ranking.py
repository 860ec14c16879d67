"""Which boxes to ask about: the uncertain ones that stand for many others, found in one pass over a run."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from heapq import nlargest

import numpy as np

from labelfactory.core.arrays import Array, unit
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.geometry import iou, overlapping
from labelfactory.review.recording import shown_boxes
from labelfactory.run.decisions import Decisions
from labelfactory.run.evidence import Evidence, appearances
from labelfactory.run.frames import Frame, FrameFile
from labelfactory.run.job import Source
from labelfactory.run.outcomes import Reason, State, reopened, reviewed, states
from labelfactory.run.verdicts.apply import apply_verdicts
from labelfactory.run.verdicts.queues import QueuedBox
from labelfactory.run.verdicts.suspects import LIKELY

# Above any doubt: boxes that were sent back come first, and then those that a detector or a check contests.
_REOPENED_RANK, _CONTESTED_RANK = 10.0, 5.0
# An unusual place may be a kind of defect that nobody has seen, which matters more than an even doubt.
_UNUSUAL_RANK = 0.5
# A wrong label harms more than a missing one.
_WRONG_LABEL_WEIGHT = 0.3
_RIVAL_IOU = 0.25
_COSINE_REACH = 0.4
_CROWD_POWER = 0.3
# How much of its doubt a box loses when one just like it is queued.
_ANSWERED_BY_TWIN = 0.7


@dataclass(frozen=True)
class RankedBox:
    source: Source
    frame: Frame
    row: int
    rank: float

    @cached_property
    def boxes(self) -> Boxes:
        """The one row."""
        return self.frame.boxes.take(np.array([self.row]))

    @cached_property
    def box(self) -> QueuedBox:
        return shown_boxes(self.source, replace(self.frame, boxes=self.boxes))[0]


def shortlist(
    decisions: Decisions,
    ranks_of: Callable[[Boxes], Array],
    size: int,
    one_a_track: bool = False,
    is_closed: Callable[[Source, Frame], Array] | None = None,
) -> list[RankedBox]:
    """Best first, leaving out boxes that have a rank of 0, or that `is_closed` marks on their frame.

    `ranks_of` sees each box once, with its place in the run as `number`: a frame with verdicts alone, the rest in bulk.
    """
    best: dict[object, RankedBox] = {}
    bar, numbered = 0.0, 0
    for file in decisions.files():
        ranked, frame_at = ranks_in(decisions, file, numbered, ranks_of), cache(partial(_frame_at, decisions, file))
        numbered += len(file.boxes)
        ranked = ranked.take(np.argsort(-ranked["rank"], kind="stable")[: int((ranked["rank"] > bar).sum())])
        for rank, at, row, track, reason in zip(
            *(ranked[name].tolist() for name in ("rank", "at", "row", "track", "reason")), strict=True
        ):
            # No other box of its track can answer for one that a reviewer set apart from it.
            by_track = one_a_track and track >= 0 and reason != Reason.LEFT_OUT_OF_TRACK
            key = track if by_track else (*file.keys[at], row)
            if rank <= bar or (key in best and rank <= best[key].rank):
                continue
            source, frame = frame_at(at)
            if is_closed is None or not is_closed(source, frame)[row]:
                best[key] = RankedBox(source, frame, row, rank)
            if len(best) >= 2 * size:
                best = dict(nlargest(size, best.items(), key=lambda item: item[1].rank))
                bar = min(pick.rank for pick in best.values())
    return nlargest(size, best.values(), key=lambda pick: pick.rank)


def _frame_at(decisions: Decisions, file: FrameFile, at: int) -> tuple[Source, Frame]:
    source = decisions.sources[file.keys[at][0]]
    return source, apply_verdicts(file.frame(at).detached(), source.digest, decisions.verdicts)


def ranks_in(decisions: Decisions, file: FrameFile, numbered: int, ranks_of: Callable[[Boxes], Array]) -> Boxes:
    """Each box's rank and track, its frame's position in the file, and its row in that frame."""
    sources = [decisions.sources[name] for name, _ in file.keys]
    distinct = np.array([source.name in decisions.distinct_sources for source in sources])
    touched = np.array(
        [decisions.verdicts.touches(s.digest, key[1]) for s, key in zip(sources, file.keys, strict=True)]
    )
    at = np.repeat(np.arange(len(sources)), file.counts)
    in_bulk = file.boxes.with_columns(at=at, row=np.arange(len(at)) - np.array(file.starts)[at])
    parts = [in_bulk.take((distinct & ~touched)[at])]
    for position in np.flatnonzero(distinct & touched).tolist():
        boxes = _frame_at(decisions, file, position)[1].boxes
        parts.append(boxes.with_columns(at=np.full(len(boxes), position), row=np.arange(len(boxes))))
    starts = numbered + np.array(file.starts)
    return Boxes.join(
        [part.with_columns(rank=ranks_of(part.with_columns(number=starts[part["at"]] + part["row"]))) for part in parts]
    )


def uncertainty(boxes: Boxes) -> Array:
    """How likely a verdict is to correct each box, and 0 where it is settled."""
    part, right = boxes["part_probability"], boxes["part_probability"] * boxes["class_probability"]
    risk = np.minimum(right, 1 - right) + _WRONG_LABEL_WEIGHT * (1 - right) * (states(boxes) == State.ACCEPTED)
    settled = reviewed(boxes)
    if settled.any():
        # A reviewer who sees such a box alone may accept it, and the part would then have two.
        beside = overlapping(boxes.xyxy, boxes.xyxy[boxes["reason"] == Reason.REVIEWER_ACCEPTED], _RIVAL_IOU)
        settled |= beside & (states(boxes) == State.REJECTED)
    contested = boxes.columns.get("contested", 0)
    # A vendor's label has a verdict, and is asked about again only if it is a likely error.
    settled = settled & ((boxes.get("problem") == 0) | (contested < LIKELY))
    doubt = np.where(boxes["reason"] == Reason.UNUSUAL, _UNUSUAL_RANK + part, np.maximum(risk, part - right))
    rank = np.where(contested > 0, _CONTESTED_RANK + contested, doubt.clip(1e-6))
    return np.where(reopened(boxes), _REOPENED_RANK, rank * ~settled)


def most_informative(pool: Sequence[RankedBox], evidence: Sequence[Evidence], size: int) -> list[RankedBox]:
    first = [pick for pick in pool if pick.rank >= _CONTESTED_RANK][:size]
    pool = [pick for pick in pool if pick.rank < _CONTESTED_RANK]
    if not pool or len(first) == size:
        return first
    appearance = _appearances_of(pool, evidence)
    appearance = unit(appearance - appearance.mean(axis=0))
    alike = np.exp((appearance @ appearance.T - 1) / _COSINE_REACH)
    left = np.array([pick.rank for pick in pool], np.float32)
    corners = np.array([pick.frame.boxes.xyxy[pick.row] for pick in pool])
    frames = np.array([id(pick.frame) for pick in pool])
    chosen: list[RankedBox] = first
    while len(chosen) < size and left.any():
        best = int((left * (alike @ left) ** _CROWD_POWER).argmax())
        chosen.append(pool[best])
        left = np.where(left > 0, (left * (1 - _ANSWERED_BY_TWIN * alike[best])).clip(1e-12), 0)
        left[(frames == frames[best]) & (iou(corners[[best]], corners)[0] > _RIVAL_IOU)] = 0
    return chosen


def _appearances_of(picks: Sequence[RankedBox], evidence: Sequence[Evidence]) -> Array:
    """Each box's stored unit vector."""
    on_frame = defaultdict(list)
    for at, pick in enumerate(picks):
        on_frame[pick.source, pick.frame.index].append(at)
    appearance = {
        at: vectors[picks[at].row].copy()
        for source, index, vectors in appearances(evidence, on_frame)
        for at in on_frame[source, index]
    }
    if len(appearance) < len(picks):
        raise InputError("Some of the run's evidence is missing. Run `labelfactory expand` again to remake it.")
    return np.stack([appearance[at] for at in range(len(picks))])
