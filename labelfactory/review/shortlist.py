"""The highest-ranked boxes of a run of any size, in one pass and bounded memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from heapq import nlargest

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.review.shown import shown_boxes
from labelfactory.run.decisions import Decisions
from labelfactory.run.frames import Frame, FrameFile
from labelfactory.run.job import Source
from labelfactory.run.overruling import overrule
from labelfactory.run.queues import QueuedBox


@dataclass(frozen=True)
class Pick:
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
) -> list[Pick]:
    """Best first, leaving out boxes that have a rank of 0, or that `is_closed` marks on their frame.

    `ranks_of` sees each box once, with its place in the run as `number`: a frame with verdicts alone, the rest in bulk.
    """
    best: dict[object, Pick] = {}
    bar, numbered = 0.0, 0
    for file in decisions.files():
        ranked, frame_at = _ranked(decisions, file, numbered, ranks_of), cache(partial(_frame_at, decisions, file))
        numbered += len(file.boxes)
        ranked = ranked.take(np.argsort(-ranked["rank"], kind="stable")[: int((ranked["rank"] > bar).sum())])
        for rank, at, row, track in zip(
            *(ranked[name].tolist() for name in ("rank", "at", "row", "track")), strict=True
        ):
            key = track if one_a_track and track >= 0 else (*file.keys[at], row)
            if rank <= bar or (key in best and rank <= best[key].rank):
                continue
            source, frame = frame_at(at)
            if is_closed is None or not is_closed(source, frame)[row]:
                best[key] = Pick(source, frame, row, rank)
            if len(best) >= 2 * size:
                best = dict(nlargest(size, best.items(), key=lambda item: item[1].rank))
                bar = min(pick.rank for pick in best.values())
    return nlargest(size, best.values(), key=lambda pick: pick.rank)


def frames_on_tracks(decisions: Decisions, tracks: list[int]) -> Iterator[tuple[Source, Frame]]:
    for file in decisions.files():
        rows = np.flatnonzero(np.isin(file.boxes["track"], tracks))
        yield from (_frame_at(decisions, file, at) for at in np.unique(np.searchsorted(file.starts, rows, "right") - 1))


def _frame_at(decisions: Decisions, file: FrameFile, at: int) -> tuple[Source, Frame]:
    source = decisions.sources[file.keys[at][0]]
    return source, overrule(file.frame(at).detached(), source.digest, decisions.rulings)


def _ranked(decisions: Decisions, file: FrameFile, numbered: int, ranks_of: Callable[[Boxes], Array]) -> Boxes:
    """Each box's rank and track, its frame's position in the file, and its row in that frame."""
    sources = [decisions.sources[name] for name, _ in file.keys]
    distinct = np.array([source.name in decisions.distinct_sources for source in sources])
    touched = np.array([decisions.rulings.touches(s.digest, key[1]) for s, key in zip(sources, file.keys, strict=True)])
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
