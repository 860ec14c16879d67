"""What the log comes to: one resolved verdict for each box that people judged, and the frames that they marked."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.files import fingerprint
from labelfactory.core.geometry import Overlaps, iou_of_pair, overlapping
from labelfactory.core.recipe import Region
from labelfactory.run.frames import Frame
from labelfactory.run.job import Job, PartClass, Source
from labelfactory.run.verdicts.log import GIVEN_LABELS, FrameMark, Place, Verdict, VerdictBatch

# A box that overlaps another by more than this is the same box, unless the two were shown together.
SAME_BOX_IOU = 0.5
_VERY_SAME_IOU = 0.999
# A box that overlaps a bad box by more than this replaces it.
REDRAWN_IOU = 0.3
_ROUNDING = 1e-6
# In the id of a box that was moved off its place, between its old id and the session.
MOVED_IN = " moved in "
# Up to so many on a frame, trying each is quicker than finding those that are near.
_FEW_BOXES = 8

_Given = tuple[Verdict, VerdictBatch]

FrameKey = tuple[str, int]

# Frames this near to a test frame show much the same, so they are held out with it.
TEST_GAP_S = 1.0


@dataclass(frozen=True)
class ResolvedVerdict:
    # The verdict whose corners and shapes count.
    placed_by: Verdict
    # None is a rejection.
    class_id: int | None
    disputed: bool
    # The earliest verdict, given before anything was learnt from this box, and the labels that it was given on.
    first: Verdict
    first_labels_key: str
    last: Verdict
    # The classes that the last reviewer could choose from.
    known: frozenset[int]
    # Its class has since been split, so it may be of either half.
    outdated: bool = False

    @property
    def corners(self) -> Region:
        return self.placed_by.corners

    @property
    def beside(self) -> list[Region]:
        """The boxes that were shown across it. One that a person placed may be meant to replace those."""
        return [] if self.placed_by.is_placed else self.last.beside

    @property
    def is_bad_box(self) -> bool:
        return self.last.bad_box and not self.disputed

    @property
    def is_open(self) -> bool:
        """It must be judged again."""
        return self.disputed or self.outdated


@dataclass
class _BoxHistory:
    given: list[_Given] = field(default_factory=list)
    # Each reviewer's verdict that still counts, with the newest last.
    standing: dict[str, _Given] = field(default_factory=dict)

    def add(self, verdict: Verdict, batch: VerdictBatch) -> None:
        if not verdict.withdrawn:
            self.given.append((verdict, batch))
            self._weigh(verdict, batch)
            return
        self.given = [(v, b) for v, b in self.given if (v.box_id, b.session) != (verdict.box_id, batch.session)]
        self.standing = {}
        for earlier in self.given:
            self._weigh(*earlier)

    @property
    def disputed(self) -> bool:
        return len({verdict.class_id for verdict, _ in self.standing.values()}) > 1

    def overlap(self, verdict: Verdict, its_batch: VerdictBatch) -> float:
        """0 where the verdict must be about another box."""
        if not self.given:
            return 0
        corners, (other, batch) = self._placed_by().corners, self.given[-1]
        if verdict.shown and iou_of_pair(verdict.shown, corners) > _VERY_SAME_IOU:
            return 1
        if any(_were_shown_together((verdict, its_batch), earlier) for earlier in self.given):
            return 0
        # A box placed by hand often replaces a loose one that is rejected, or lies on a neighbour by the same hand.
        by_hand = verdict.is_placed or other.is_placed
        if by_hand and (batch.reviewer == its_batch.reviewer or verdict.class_id is None or other.class_id is None):
            return 0
        return iou_of_pair(verdict.corners, corners)

    def resolved(self, present: Mapping[int, PartClass]) -> ResolvedVerdict:
        (first, first_batch), (last, batch) = self.given[0], self.given[-1]
        # A part of a class that has since been removed is none of the remaining ones.
        class_id = last.class_id if last.class_id in present else None
        outdated = class_id is not None and any(
            part.split_from == class_id and key not in batch.classes for key, part in present.items()
        )
        return ResolvedVerdict(
            self._placed_by(),
            class_id,
            self.disputed,
            first,
            first_batch.labels_key,
            last,
            frozenset(batch.classes),
            outdated,
        )

    def _weigh(self, verdict: Verdict, batch: VerdictBatch) -> None:
        outdated = any(batch.classes.keys() - earlier.classes.keys() for _, earlier in self.standing.values())
        if verdict.reopened and (self.disputed or outdated):
            self.standing = {}
        # A reviewer who corrects a label that the job was started with is not disputing it.
        self.standing.pop(GIVEN_LABELS, None)
        self.standing.pop(batch.reviewer, None)
        self.standing[batch.reviewer] = verdict, batch

    def _placed_by(self) -> Verdict:
        verdicts = [verdict for verdict, _ in reversed(self.standing.values())]
        chosen = next((verdict for verdict in verdicts if verdict.is_placed), verdicts[0])
        # Confirming or renaming a box that a person placed leaves it theirs, with its shapes.
        same = (own for own, _ in reversed(self.given) if iou_of_pair(own.corners, chosen.corners) > _VERY_SAME_IOU)
        return next((own for own in same if own.is_placed or own.has_shape), chosen)


def _were_shown_together(first: _Given, second: _Given) -> bool:
    (one, its_batch), (other, batch) = first, second
    if not (one.shown and other.shown) or iou_of_pair(one.shown, other.shown) > _VERY_SAME_IOU:
        return False
    is_one_sitting = its_batch is batch or (bool(batch.session) and its_batch.session == batch.session)
    return is_one_sitting or one.shown in other.beside or other.shown in one.beside


class _FrameHistory:
    """One frame's histories, from its verdicts in the order that they were given."""

    def __init__(self, given: Sequence[_Given]) -> None:
        self._given = given
        self._histories: list[_BoxHistory] = []
        # Positions among the histories: by box id, and by the corners that their verdicts have.
        self._by_id: dict[str, int] = {}
        self._by_corners: dict[Region, set[int]] = defaultdict(set)
        for verdict, batch in given:
            self._add(verdict, batch)

    def verdicts(self, present: Mapping[int, PartClass]) -> Iterator[ResolvedVerdict]:
        return (history.resolved(present) for history in self._histories if history.given)

    def _add(self, verdict: Verdict, batch: VerdictBatch) -> None:
        """A box that is moved off its place is two verdicts: the old place is wrong, and a new box is drawn."""
        moved_id = f"{verdict.box_id}{MOVED_IN}{batch.session or batch.at}"
        if verdict.shown and not verdict.withdrawn and iou_of_pair(verdict.shown, verdict.corners) <= SAME_BOX_IOU:
            self._assign(verdict.model_copy(update={"corners": verdict.shown, "class_id": None}), batch)
            self._assign(verdict.model_copy(update={"box_id": moved_id, "shown": None, "track": ""}), batch)
            return
        if moved_id in self._by_id:
            self._assign(verdict.model_copy(update={"box_id": moved_id, "withdrawn": True}), batch)
        self._assign(verdict, batch)

    def _assign(self, verdict: Verdict, batch: VerdictBatch) -> None:
        if verdict.box_id not in self._by_id:
            overlaps = {at: self._histories[at].overlap(verdict, batch) for at in self._histories_near(verdict)}
            if max(overlaps.values(), default=0) <= SAME_BOX_IOU:
                overlaps[len(self._histories)] = 1
                self._histories.append(_BoxHistory())
            self._by_id[verdict.box_id] = max(overlaps, key=overlaps.__getitem__)
        self._histories[self._by_id[verdict.box_id]].add(verdict, batch)
        self._by_corners[verdict.corners].add(self._by_id[verdict.box_id])

    def _histories_near(self, verdict: Verdict) -> Sequence[int]:
        """Every history that the verdict could belong to, oldest first."""
        if len(self._histories) <= _FEW_BOXES:
            return range(len(self._histories))
        places = (near for own in (verdict.corners, verdict.shown) if own for near in self._same_places[own])
        return sorted({at for place in places for at in self._by_corners.get(place, ())})

    @cached_property
    def _same_places(self) -> dict[Region, list[Region]]:
        """For the corners of each box in the verdicts, all those that could be of the same box."""
        same = {own: [own] for verdict, _ in self._given for own in (verdict.corners, verdict.shown) if own}
        places, pairs = list(same), Overlaps(np.array(list(same)))
        near = pairs.iou > SAME_BOX_IOU - _ROUNDING
        for own, other in zip(pairs.own[near].tolist(), pairs.other[near].tolist(), strict=True):
            same[places[own]].append(places[other])
        return same


class ResolvedVerdicts:
    def __init__(self, batches: Mapping[str, VerdictBatch], job: Job, detected: Iterable[Frame] = ()) -> None:
        """`detected` are a trained detector's boxes, on frames whose origin is a digest."""
        self.batches = dict(batches)
        # Those of the last check that are still open. Like a second opinion, they change no label.
        self.suspects: dict[FrameKey, Boxes] = {}
        self.key = key_of(batches)
        self.sources: dict[str, Source] = {s.digest: s for batch in batches.values() for s in batch.sources}
        self.complete: dict[FrameKey, tuple[FrameMark, VerdictBatch]] = {}
        self.test = frozen_marks(batches.values())
        self.left_out: dict[FrameKey, list[Region]] = {}
        given: dict[FrameKey, list[_Given]] = defaultdict(list)
        for batch in batches.values():
            for verdict in batch.verdicts:
                given[verdict.frame_key].append((verdict, batch))
            for box in batch.left_out:
                self.left_out.setdefault(box.frame_key, []).extend([box.shown] if box.shown else [])
            for mark in batch.marks:
                if mark.state == "complete":
                    self.complete[mark.frame_key] = mark, batch
                elif mark.state == "incomplete":
                    self.complete.pop(mark.frame_key, None)
        present = {class_id: job.classes[class_id] for class_id in job.present_classes}
        self.second_opinion = {
            (frame.origin, frame.index): frame.boxes.take(np.isin(frame.boxes["class_id"], list(present)))
            for frame in detected
        }
        self.by_frame: dict[FrameKey, list[ResolvedVerdict]] = {
            key: verdicts for key in sorted(given) if (verdicts := list(_FrameHistory(given[key]).verdicts(present)))
        }
        for key in [key for key in self.complete if _lacks_a_box(self.by_frame.get(key, []))]:
            del self.complete[key]
        self._tracks: dict[str, dict[str, list[ResolvedVerdict]]] = defaultdict(lambda: defaultdict(list))
        for resolved in self:
            if resolved.last.track and not resolved.is_open:
                self._tracks[resolved.last.digest][resolved.last.track].append(resolved)
        # Test frames and those beside them are kept from learning and training.
        self.is_held_out = nearness_to(self.test.values())

    def __iter__(self) -> Iterator[ResolvedVerdict]:
        return (resolved for verdicts in self.by_frame.values() for resolved in verdicts)

    def teaches(self, resolved: ResolvedVerdict) -> bool:
        last = resolved.last
        is_settled = not (resolved.is_open or resolved.is_bad_box)
        return is_settled and last.purpose != "audit" and not self.is_held_out(last.digest, last.time_s)

    def taught_since(self, earlier: Container[str]) -> list[ResolvedVerdict]:
        """Those that teach, and were last given in a batch that is not among the `earlier` ones."""
        later = {
            id(verdict) for name, batch in self.batches.items() if name not in earlier for verdict in batch.verdicts
        }
        return [resolved for resolved in self if id(resolved.last) in later and self.teaches(resolved)]

    @property
    def taught_complete(self) -> list[FrameMark]:
        return [mark for mark, _ in self.complete.values() if not self.is_held_out(mark.digest, mark.time_s)]

    def touches(self, digest: str, index: int) -> bool:
        """Whether any verdict, mark, second opinion or suspect bears on the frame."""
        known = (self.by_frame, self.left_out, self.complete, self.second_opinion, self.suspects)
        if any((digest, index) in own for own in known):
            return True
        return digest in self._tracks and any(True for _ in self.along_tracks(digest, index))

    def along_tracks(self, digest: str, index: int) -> Iterator[tuple[Array, int | None]]:
        """Where each track that was judged as a whole should be on a frame between its boxes, and its class."""
        for track in self._tracks.get(digest, {}).values():
            at = bisect_left(track, index, key=lambda resolved: resolved.last.index)
            if 0 < at < len(track) and track[at].last.index != index:
                before, after = track[at - 1], track[at]
                share = (index - before.last.index) / (after.last.index - before.last.index)
                yield (1 - share) * np.array(before.corners) + share * np.array(after.corners), before.class_id


def key_of(batches: Mapping[str, VerdictBatch]) -> str:
    return fingerprint([[name, len(batch.verdicts)] for name, batch in batches.items()])


def _lacks_a_box(verdicts: Sequence[ResolvedVerdict]) -> bool:
    """A bad box shows a part, so its frame is not complete until that part has a box."""
    parts = [own.corners for own in verdicts if own.class_id is not None]
    bad = [own.corners for own in verdicts if own.is_bad_box]
    return bool(bad) and not overlapping(np.array(bad), np.reshape(parts, (-1, 4)), REDRAWN_IOU).all()


def frozen_marks(batches: Iterable[VerdictBatch]) -> dict[FrameKey, FrameMark]:
    """The frames that are frozen, and have not been released since."""
    marks = {mark.frame_key: mark for batch in batches for mark in batch.marks if mark.state in ("test", "released")}
    return {key: mark for key, mark in marks.items() if mark.state == "test"}


def nearness_to(places: Iterable[Place]) -> Callable[[str, float | None], bool]:
    """Return a test of whether a source's frame at some time is one of these, or beside one."""
    by_source: dict[str, list[float]] = defaultdict(list)
    for place in sorted(places, key=lambda place: place.time_s or 0):
        by_source[place.digest].append(place.time_s or 0)

    def is_near(digest: str, time_s: float | None) -> bool:
        times, now = by_source.get(digest, []), time_s or 0
        at = bisect_left(times, now - TEST_GAP_S)
        return at < len(times) and times[at] <= now + TEST_GAP_S

    return is_near
