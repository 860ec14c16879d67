"""Verdicts on one box form a case, which comes to one ruling."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from labelfactory.core.geometry import iou_of_pair
from labelfactory.core.recipe import Region
from labelfactory.run.log import Batch, Verdict

# Stored candidates overlap by no more than this, so a box that overlaps one by more is the same box.
SAME_BOX_IOU = 0.5
_VERY_SAME_IOU = 0.999

_Heard = tuple[Verdict, Batch]


@dataclass(frozen=True)
class Ruling:
    corners: Region
    # None is a rejection.
    class_id: int | None
    disputed: bool
    # The earliest verdict, given before anything was learnt from this box, and the labels that it was given on.
    first: Verdict
    first_labels_key: str
    last: Verdict
    # The classes that the last reviewer could choose from.
    known: frozenset[int]


@dataclass
class _Case:
    heard: list[_Heard] = field(default_factory=list)
    # Each reviewer's verdict that still counts, with the newest last.
    standing: dict[str, _Heard] = field(default_factory=dict)

    def hear(self, verdict: Verdict, batch: Batch) -> None:
        if not verdict.withdrawn:
            self.heard.append((verdict, batch))
            self._weigh(verdict, batch)
            return
        self.heard = [(v, b) for v, b in self.heard if (v.box_id, b.sitting) != (verdict.box_id, batch.sitting)]
        self.standing = {}
        for earlier in self.heard:
            self._weigh(*earlier)

    @property
    def disputed(self) -> bool:
        return len({verdict.class_id for verdict, _ in self.standing.values()}) > 1

    def overlap(self, verdict: Verdict, reviewer: str) -> float:
        """0 where the verdict must be about another box."""
        if not self.heard:
            return 0
        corners, (other, batch) = self._corners(), self.heard[-1]
        if verdict.shown and iou_of_pair(verdict.shown, corners) > _VERY_SAME_IOU:
            return 1
        # A box placed by hand often replaces a loose one that is rejected, or lies on a neighbour by the same hand.
        by_hand = verdict.is_placed or other.is_placed
        if by_hand and (batch.reviewer == reviewer or verdict.class_id is None or other.class_id is None):
            return 0
        return iou_of_pair(verdict.corners, corners)

    def ruling(self, present: frozenset[int]) -> Ruling:
        (first, first_batch), (last, batch) = self.heard[0], self.heard[-1]
        # A part of a class that has since been removed is none of the remaining ones.
        class_id = last.class_id if last.class_id in present else None
        return Ruling(
            self._corners(), class_id, self.disputed, first, first_batch.labels_key, last, frozenset(batch.classes)
        )

    def _weigh(self, verdict: Verdict, batch: Batch) -> None:
        outdated = any(batch.classes.keys() - earlier.classes.keys() for _, earlier in self.standing.values())
        if verdict.reopened and (self.disputed or outdated):
            self.standing = {}
        self.standing.pop(batch.reviewer, None)
        self.standing[batch.reviewer] = verdict, batch

    def _corners(self) -> Region:
        verdicts = [verdict for verdict, _ in reversed(self.standing.values())]
        return next((verdict for verdict in verdicts if verdict.is_placed), verdicts[0]).corners


class FrameCases:
    """One frame's cases. Verdicts must be heard in the order that they were given."""

    def __init__(self) -> None:
        self._cases: list[_Case] = []
        self._by_id: dict[str, _Case] = {}

    def hear(self, verdict: Verdict, batch: Batch) -> None:
        """A box that is moved off its place is two verdicts: the old place is wrong, and a new box is drawn."""
        moved_id = f"{verdict.box_id} moved in {batch.sitting or batch.at}"
        if verdict.shown and not verdict.withdrawn and iou_of_pair(verdict.shown, verdict.corners) <= SAME_BOX_IOU:
            self._file(verdict.model_copy(update={"corners": verdict.shown, "class_id": None}), batch)
            self._file(verdict.model_copy(update={"box_id": moved_id, "shown": None, "track": ""}), batch)
            return
        if moved_id in self._by_id:
            self._file(verdict.model_copy(update={"box_id": moved_id, "withdrawn": True}), batch)
        self._file(verdict, batch)

    def rulings(self, present: frozenset[int]) -> Iterator[Ruling]:
        return (case.ruling(present) for case in self._cases if case.heard)

    def _file(self, verdict: Verdict, batch: Batch) -> None:
        if verdict.box_id not in self._by_id:
            overlaps = [case.overlap(verdict, batch.reviewer) for case in self._cases]
            if max(overlaps, default=0) <= SAME_BOX_IOU:
                self._cases.append(_Case())
                overlaps.append(1)
            self._by_id[verdict.box_id] = self._cases[overlaps.index(max(overlaps))]
        self._by_id[verdict.box_id].hear(verdict, batch)
