"""The highest-ranked boxes of a run of any size, in one pass and bounded memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from heapq import nlargest

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.review.shown import shown_boxes
from labelfactory.run.decisions import Decisions
from labelfactory.run.frames import Frame
from labelfactory.run.job import Source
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


def distinct_frames(decisions: Decisions) -> Iterator[tuple[Source, Frame]]:
    """A verdict holds for every copy of a file, so only one copy is reviewed."""
    names = {source.look_key: source.name for source in reversed(decisions.job.sources)}
    return ((source, frame) for source, frame in decisions.frames() if names[source.look_key] == source.name)


def shortlist(
    decisions: Decisions, ranks_of: Callable[[Source, Frame], Array], size: int, one_a_track: bool
) -> list[Pick]:
    """Best first. A box with a rank of 0 is never listed."""
    best: dict[object, Pick] = {}
    bar = 0.0
    for source, frame in distinct_frames(decisions):
        ranks = ranks_of(source, frame)
        if not len(rows := np.flatnonzero(ranks > bar)):
            continue
        kept = frame.detached()
        for row in rows.tolist():
            track = int(frame.boxes["track"][row])
            key = track if one_a_track and track >= 0 else (source.name, frame.index, row)
            if key not in best or ranks[row] > best[key].rank:
                best[key] = Pick(source, kept, row, float(ranks[row]))
        if len(best) >= 2 * size:
            best = dict(nlargest(size, best.items(), key=lambda item: item[1].rank))
            bar = min(pick.rank for pick in best.values())
    return nlargest(size, best.values(), key=lambda pick: pick.rank)
