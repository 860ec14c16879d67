"""What the log comes to: one ruling for each box that people judged, and the frames that they marked."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.files import fingerprint
from labelfactory.core.geometry import iou
from labelfactory.core.recipe import Region
from labelfactory.run.job import Job, Source
from labelfactory.run.log import Batch, Mark, Verdict

FrameKey = tuple[str, int]

# Stored candidates overlap by no more than this, so a box that overlaps one by more is the same box.
SAME_BOX_IOU = 0.5
# Frames this near to a test frame show much the same, so they are held out with it.
TEST_GAP_S = 1.0


@dataclass(frozen=True)
class Ruling:
    corners: Region
    # None is a rejection.
    class_id: int | None
    disputed: bool
    # The earliest verdict, given before anything was learnt from this box, and the latest.
    first: Verdict
    last: Verdict
    # The classes that the last reviewer could choose from.
    known: frozenset[int]


@dataclass
class _Case:
    """The verdicts on one box: each reviewer's latest, with the newest last."""

    first: Verdict
    ids: set[str] = field(default_factory=set)
    latest: dict[str, tuple[Verdict, Batch]] = field(default_factory=dict)

    def hear(self, verdict: Verdict, batch: Batch) -> None:
        self.ids.add(verdict.box_id)
        self.latest.pop(batch.reviewer, None)
        if not verdict.withdrawn:
            self.latest = ({} if verdict.reopened else self.latest) | {batch.reviewer: (verdict, batch)}

    def overlap(self, verdict: Verdict, reviewer: str) -> float:
        """Above 1 for the very same box, and 0 where the verdict is about another."""
        if verdict.box_id in self.ids:
            return 2
        if not self.latest:
            return 0
        other, batch = next(reversed(self.latest.values()))
        if verdict.shown is not None and np.allclose(verdict.shown, other.corners, atol=0.5):
            return 2
        # A box placed by hand is often meant to replace a loose one, or lies on a neighbour by the same hand.
        placed = verdict.shown != verdict.corners
        if placed != (other.shown != other.corners) or (placed and batch.reviewer == reviewer):
            return 0
        return overlap_of(verdict.corners, other.corners)

    def rulings(self, present: frozenset[int]) -> Iterator[Ruling]:
        if not self.latest:
            return
        verdicts = [verdict for verdict, _ in self.latest.values()]
        known = frozenset(next(reversed(self.latest.values()))[1].classes)
        last, disputed = verdicts[-1], len({verdict.class_id for verdict in verdicts}) > 1
        corners = next((v.corners for v in reversed(verdicts) if v.shown != v.corners), last.corners)
        # A part of a class that has since been removed is none of the remaining ones.
        yield Ruling(corners, last.class_id if last.class_id in present else None, disputed, self.first, last, known)
        if self.first.shown and overlap_of(self.first.shown, corners) <= SAME_BOX_IOU:
            yield Ruling(self.first.shown, None, False, self.first, last, known)  # The place that it was moved from.


class Rulings:
    def __init__(self, batches: Mapping[str, Batch], job: Job) -> None:
        self.batches = dict(batches)
        self.key = fingerprint([[name, len(batch.verdicts)] for name, batch in batches.items()])
        self.sources: dict[str, Source] = {s.digest: s for batch in batches.values() for s in batch.sources}
        self.complete: dict[FrameKey, tuple[Mark, Batch]] = {}
        self.test: dict[FrameKey, Mark] = {}
        cases: dict[FrameKey, list[_Case]] = defaultdict(list)
        for batch in batches.values():
            for verdict in batch.verdicts:
                _case_of(verdict, batch.reviewer, cases[verdict.frame_key]).hear(verdict, batch)
            for mark in batch.marks:
                if mark.state == "test":
                    self.test[mark.frame_key] = mark
                elif mark.state == "complete":
                    self.complete[mark.frame_key] = mark, batch
                else:
                    self.complete.pop(mark.frame_key, None)
        present = frozenset(job.present_classes)
        self.by_frame: dict[FrameKey, list[Ruling]] = {
            key: rulings
            for key, own in sorted(cases.items())
            if (rulings := [ruling for case in own for ruling in case.rulings(present)])
        }
        self._tracks: dict[str, dict[str, list[Ruling]]] = defaultdict(lambda: defaultdict(list))
        for ruling in self:
            if ruling.last.track and not ruling.disputed:
                self._tracks[ruling.last.digest][ruling.last.track].append(ruling)
        self._test_times: dict[str, list[float]] = defaultdict(list)
        for key in sorted(self.test):
            self._test_times[key[0]].append(self.test[key].time_s or 0)

    def __iter__(self) -> Iterator[Ruling]:
        return (ruling for rulings in self.by_frame.values() for ruling in rulings)

    def is_held_out(self, digest: str, time_s: float | None) -> bool:
        """Whether a frame is a test frame or beside one, and so is kept from learning and training."""
        times, now = self._test_times.get(digest, []), time_s or 0
        at = bisect_left(times, now - TEST_GAP_S)
        return at < len(times) and times[at] <= now + TEST_GAP_S

    def teaches(self, ruling: Ruling) -> bool:
        last = ruling.last
        return last.purpose == "learning" and not ruling.disputed and not self.is_held_out(last.digest, last.time_s)

    def touches(self, digest: str, index: int) -> bool:
        """Whether any verdict or mark bears on the frame."""
        if (digest, index) in self.by_frame or (digest, index) in self.complete:
            return True
        return digest in self._tracks and any(True for _ in self.along_tracks(digest, index))

    def along_tracks(self, digest: str, index: int) -> Iterator[tuple[Array, int | None]]:
        """Where each track that was judged as a whole should be on a frame between its boxes, and its class."""
        for track in self._tracks.get(digest, {}).values():
            at = bisect_left(track, index, key=lambda ruling: ruling.last.index)
            if 0 < at < len(track) and track[at].last.index != index:
                before, after = track[at - 1], track[at]
                share = (index - before.last.index) / (after.last.index - before.last.index)
                yield (1 - share) * np.array(before.corners) + share * np.array(after.corners), before.class_id


def overlap_of(first: Region, second: Region) -> float:
    return float(iou(np.array([first]), np.array([second]))[0, 0])


def _case_of(verdict: Verdict, reviewer: str, cases: list[_Case]) -> _Case:
    overlaps = [case.overlap(verdict, reviewer) for case in cases]
    if max(overlaps, default=0) > SAME_BOX_IOU:
        return cases[int(np.argmax(overlaps))]
    cases.append(_Case(verdict))
    return cases[-1]
