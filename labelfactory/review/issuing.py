"""Issuing a reviewer's queue: for learning, or as an audit's random sample."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.review.ranking import RankedBox, most_informative, shortlist, uncertainty
from labelfactory.run.decisions import Decisions
from labelfactory.run.folder import Run
from labelfactory.run.frames import Frame, box_ids
from labelfactory.run.job import Source
from labelfactory.run.outcomes import State, reopened, reviewed, states
from labelfactory.run.verdicts.queues import Queue, QueuedBox

MAX_QUEUE_SIZE = 2000
# A queue is chosen from this many times its size of the most doubtful boxes, within limits.
_POOL_TIMES, _POOL_RANGE = 12, (600, 4000)
# A reviewer's latest queue is theirs alone for so long.
_RESERVED_FOR = timedelta(days=1)


def learning_queue(run: Run, decisions: Decisions, size: int, reviewer: str) -> list[RankedBox]:
    require_size(size)
    labels_key, verdicts = decisions.index.labels_key, decisions.verdicts
    with run.queues.issuing() as earlier:
        reserved = _reserved(earlier, reviewer)
        audits = _audits_of(earlier, decisions)
        is_taken = _finder(box for queue in reserved + audits if not queue.only_whole for box in queue.boxes)
        is_taken_again = _finder(box for queue in reserved for box in queue.boxes if box.reopened)
        # Track numbers mean something only under the same labels.
        rivals = [queue for queue in reserved if queue.purpose == "learning" and queue.labels_key == labels_key]
        tracks = [int(box.group) for queue in rivals for box in queue.boxes if box.group.isdigit()]

        def ranks_of(boxes: Boxes) -> Array:
            return np.where(np.isin(boxes["track"], tracks) & ~reopened(boxes), 0, uncertainty(boxes))

        def is_closed(source: Source, frame: Frame) -> Array:
            closed = is_taken(source, frame) | verdicts.is_held_out(source.digest, frame.time_s)
            return np.where(reopened(frame.boxes), is_taken_again(source, frame), closed)

        pool_size = int(np.clip(_POOL_TIMES * size, *_POOL_RANGE))
        pool = shortlist(decisions.only_learnt(), ranks_of, pool_size, one_a_track=True, is_closed=is_closed)
        picks = most_informative(pool, run.all_evidence(decisions.job), size)
        run.queues.add(_queue("learning", picks, decisions, reviewer))
    return picks


def audit_queue(run: Run, decisions: Decisions, size: int, reviewer: str, only_whole: bool = False) -> list[RankedBox]:
    """Every accepted box that nobody has reviewed is as likely as any other.

    The labels fix the order, so asking again cannot find a luckier sample: it gives the unanswered boxes, then more.
    """
    require_size(size)
    seed = int(decisions.index.labels_key, 16)
    eligible_counts = []
    with run.queues.issuing() as earlier:
        reserved = _reserved(_audits_of(earlier, decisions), reviewer)
        is_taken = _finder(box for queue in reserved for box in queue.boxes)

        def ranks_of(boxes: Boxes) -> Array:
            eligible = (states(boxes) == State.ACCEPTED) & ~reviewed(boxes)
            eligible_counts.append(int(eligible.sum()))
            return np.where(eligible, lots(seed, boxes["number"]), 0)

        picks = shortlist(decisions, ranks_of, size, is_closed=is_taken)
        queue = _queue("audit", picks, decisions, reviewer)
        queue.population, queue.only_whole = sum(eligible_counts), only_whole
        run.queues.add(queue)
    return picks


def lots(seed: int, numbers: Array) -> Array:
    """A random number in (0, 1] for each of `numbers`, which stays the same whichever others are asked for."""
    first = int(numbers.min()) if len(numbers) else 0
    stream = np.random.Generator(np.random.PCG64(seed).advance(first))
    return np.asarray(1 - stream.random(int(numbers.max(initial=first)) - first + 1)[numbers - first])


def require_size(size: int) -> None:
    if not 1 <= size <= MAX_QUEUE_SIZE:
        raise InputError(f"A queue holds from 1 to {MAX_QUEUE_SIZE:,} boxes. Short rounds teach the most, so try 50.")


def _audits_of(earlier: Sequence[Queue], decisions: Decisions) -> list[Queue]:
    return [queue for queue in earlier if queue.purpose == "audit" and queue.labels_key == decisions.index.labels_key]


def _reserved(earlier: Sequence[Queue], reviewer: str) -> list[Queue]:
    latest = {(queue.reviewer, queue.purpose): queue for queue in earlier if queue.reviewer != reviewer}
    return [queue for queue in latest.values() if datetime.now(UTC) - queue.at < _RESERVED_FOR]


def _finder(boxes: Iterable[QueuedBox]) -> Callable[[Source, Frame], Array]:
    """Return a function that marks those of a frame's boxes that are among `boxes`."""
    listed = defaultdict(set)
    for box in boxes:
        listed[box.frame_key].add(box.box_id)

    def marks(source: Source, frame: Frame) -> Array:
        if ids := listed.get((source.digest, frame.index)):
            return np.array([box_id in ids for box_id in box_ids(source, frame, frame.boxes)], bool)
        return np.zeros(len(frame.boxes), bool)

    return marks


def _queue(
    purpose: Literal["learning", "audit"], picks: Sequence[RankedBox], decisions: Decisions, reviewer: str
) -> Queue:
    return Queue(
        purpose=purpose,
        reviewer=reviewer,
        labels_key=decisions.index.labels_key,
        sources=list(dict.fromkeys(pick.source for pick in picks)),
        boxes=[pick.box for pick in picks],
    )
