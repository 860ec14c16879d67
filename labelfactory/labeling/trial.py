"""The trial: each source of candidates labels frames that it has not learnt from, and is weighed by how it did.

The known frames are divided into folds, and a source labels each fold from the others alone. It also labels a few other
frames, of which nothing is known. A source may afford only some of the frames, so all are counted on those that all
have labelled. The counts set each source's weight for each class here, and the class's grade in `quality.grades`.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from labelfactory.core.boxes import Boxes
from labelfactory.labeling.known import KnownFrame, covering
from labelfactory.quality.grades import AGREEING, GOOD_RECALL, SURE_RECALL, is_blind, is_clear_cut
from labelfactory.quality.matching import right_boxes
from labelfactory.run.choice import ClassChoice, Fitted, Tested, TrialCounts
from labelfactory.run.job import Job
from labelfactory.run.verdicts.resolve import FrameKey

FOLDS = 3
# With fewer known parts than this, nothing can be both fitted and tested.
MIN_PARTS = 3
# Where two sources have a say, the lesser has at least this much.
_MINOR_WEIGHT = 0.3
# A fold's fit sees only part of the examples, so the final fit is better than its F1 says.
_CLEAR_LEAD, _NEAR_PERFECT, _MORE_BOXES = 0.1, 0.95, 1.15
# About what the folds cost a fit, in F1.
_FOLDS_COST = 0.03
# In boxes: how far the F1 of a class with few examples leans on that of all classes.
PRIOR_BOXES = 20
# The same for its recall, in crops.
_PRIOR_CROPS = 5


@dataclass(frozen=True)
class TrialFrames:
    known: list[KnownFrame]
    others: list[KnownFrame]
    # A source that goes on from an earlier fit keeps each frame in the fold that it had then.
    kept_folds: Mapping[FrameKey, int] = field(default_factory=dict)

    def narrowed(self, count: int) -> Self:
        """For a source that cannot afford all of the known frames."""
        return replace(self, known=covering(self.known, count))

    @cached_property
    def folds(self) -> list[tuple[KnownFrame, int]]:
        """Each known frame with its fold. Each class is spread over the folds, the rarest first."""
        is_alone = sum(bool(frame.parts) for frame in self.known) == 1
        frames = [own for frame in self.known for own in (frame.halves() if is_alone and frame.parts else [frame])]
        classes = sorted({class_id for frame in frames for _, class_id in frame.parts})
        if not classes:
            return [(frame, 0) for frame in frames]
        counts = np.array([(frame.boxes["class_id"][:, None] == classes).sum(axis=0) for frame in frames])
        shares = counts / counts.sum(axis=0) + 0.01
        filled, folds = np.zeros((min(FOLDS, len(frames)), len(classes))), [0] * len(frames)
        for at in np.lexsort([-shares.max(axis=1), [frame.key not in self.kept_folds for frame in frames]]):
            folds[at] = self.kept_folds.get(frames[at].key, int(np.argmin(filled @ shares[at])))
            filled[folds[at]] += shares[at]
        return list(zip(frames, folds, strict=True))


@dataclass
class HeldOut:
    """What a source says of the frames that it was tried on."""

    # With the columns `class_id`, `score`, and `accepted`, which is false for a doubtful box.
    boxes: dict[FrameKey, Boxes] = field(default_factory=dict)
    # What it has then learnt from all of them. Only a job's first source may have none.
    fit: Fitted | None = None

    def add(self, frame: KnownFrame, boxes: Boxes) -> None:
        """The two halves of a frame are put together again."""
        own = boxes.only("class_id", "score", "accepted").take(frame.shows(boxes))
        self.boxes[frame.key] = Boxes.join([self.boxes.get(frame.key, own.take(slice(0))), own])


@dataclass
class Trial:
    frames: TrialFrames
    # By source, in the order in which they were tried.
    held_out: dict[str, HeldOut] = field(default_factory=dict)

    def add(self, source: str, held_out: HeldOut) -> None:
        """A frame that one source has not labelled counts for none."""
        self.held_out[source] = held_out
        known = [frame for frame in self.frames.known if frame.key in held_out.boxes]
        self.frames = TrialFrames(known, [frame for frame in self.frames.others if frame.key in held_out.boxes])

    def counts(self, source: str, class_id: int) -> TrialCounts:
        total = Tested.total(self.by_frame(source, class_id).values())
        counts = TrialCounts(
            examples=total.parts, found=total.found, right=total.right, boxes_and_parts=total.boxes_and_parts
        )
        for frame in (*self.frames.known, *self.frames.others):
            boxes, accepted = self.held_out[source].boxes[frame.key], self._accepted(source, frame, class_id)
            counts.accepted += int((right_boxes(accepted, frame.boxes) | ~frame.is_unsettled(accepted)).sum())
            counts.doubtful += int((~boxes["accepted"] & (boxes["class_id"] == class_id)).sum())
        return counts

    def by_frame(self, source: str, class_id: int) -> dict[str, Tested]:
        """For each known frame that says something of the class."""
        tested = ((own, own.test(self._accepted(source, own, class_id), class_id)) for own in self.frames.known)
        return {f"{frame.source.digest} {frame.index}": own for frame, own in tested if any(own)}

    def agreement(self, sources: Sequence[str], class_id: int) -> float:
        """The F1 of one source's boxes against another's."""
        frames = (*self.frames.known, *self.frames.others)
        pairs = [[self._accepted(source, frame, class_id) for source in sources] for frame in frames]
        shared = sum(int(right_boxes(*pair).sum()) for pair in pairs)
        return 2 * shared / max(sum(len(boxes) for pair in pairs for boxes in pair), 1)

    def of_class(self, class_id: int) -> ClassChoice | None:
        """All that the trial says of a class, with no weights yet. None where it has no known part."""
        parts = [
            (frame.complete, fold) for frame, fold in self.frames.folds for _, own in frame.parts if own == class_id
        ]
        if not parts:
            return None
        complete, folds = zip(*parts, strict=True)
        counts = {source: self.counts(source, class_id) for source in self.held_out}
        return ClassChoice(counts=counts, is_complete=np.mean(complete) >= 0.5, is_tested=len(set(folds)) > 1)

    def _accepted(self, source: str, frame: KnownFrame, class_id: int) -> Boxes:
        boxes = self.held_out[source].boxes[frame.key]
        return boxes.take(boxes["accepted"] & (boxes["class_id"] == class_id))


def run_trial(
    job: Job, frames: TrialFrames, sources: Sequence[str], fit: Callable[[str, TrialFrames], HeldOut], may_stop: bool
) -> Trial:
    """`fit` tries a source. With `may_stop`, the later ones are not even fitted once one needs no help."""
    trial = Trial(frames)
    for source in sources:
        trial.add(source, fit(source, frames))
        if may_stop and all(_needs_no_help(trial.of_class(class_id), source) for class_id in job.present_classes):
            break
    return trial


def _needs_no_help(own: ClassChoice | None, source: str) -> bool:
    """Whether the source finds nearly every known part, and is seldom in doubt."""
    if own is None or not own.is_tested:
        return False
    counts = own.counts[source]
    return counts.recall >= SURE_RECALL and is_clear_cut(counts.accepted, counts.doubtful)


def choose(job: Job, trial: Trial, among: Collection[str] | None = None) -> dict[int, ClassChoice]:
    """Weigh the sources for each class with known parts. Each in turn takes a share from those before it."""
    first, *later = (source for source in trial.held_out if among is None or source in among)
    by_class = {class_id: own for class_id in job.present_classes if (own := trial.of_class(class_id))}
    for own in by_class.values():
        own.weights = {first: 1.0}
    for source in later:
        for class_id, own in by_class.items():
            own.agreement = trial.agreement([own.leader, source], class_id)
        shares = {key: _share_in(job, key, source, own, by_class.values()) for key, own in by_class.items()}
        # Where either will do, the class goes to whichever the other classes need, or half to each if they need both.
        settled = {shares.get(class_id, 0) for class_id in job.present_classes} - {None}
        either = 1.0 if settled == {1} else 0.5 if any(settled) else 0.0
        for class_id, own in by_class.items():
            share = either if (given := shares[class_id]) is None else float(given)
            own.weights = {name: (1 - share) * weight for name, weight in own.weights.items()} | {source: share}
    for class_id, own in by_class.items():
        own.by_frame = trial.by_frame(own.leader, class_id)
    return by_class


def _share_in(
    job: Job, class_id: int, source: str, own: ClassChoice, all_classes: Collection[ClassChoice]
) -> float | None:
    """A source that the user brought may lack a class. Where it has one, the better of the two takes all of it."""
    if not (job.can_label(source, class_id) and job.can_label(own.leader, class_id)):
        return float(job.can_label(source, class_id))
    if own.is_tested and own.is_complete and {own.leader, source} & job.users_sources.keys():
        lead = _steadied_f1(own.leader, own, all_classes) - _steadied_f1(source, own, all_classes)
        return float(lead <= (0 if source in job.users_sources else _FOLDS_COST))
    return share_of(source, own, all_classes)


def share_of(source: str, own: ClassChoice, all_classes: Collection[ClassChoice]) -> float | None:
    """How much of a class a source wins from the one that leads so far. None where either will do."""
    old, new = own.leading, own.counts[source]
    if not own.is_tested:
        # The new source has learnt from parts that no fold could show it. The leader stays only if it finds those.
        return float(old.f1 < _NEAR_PERFECT if own.is_complete else old.recall < GOOD_RECALL)
    if is_blind(new, old, own.agreement):
        return 0
    if is_blind(old, new, own.agreement):
        return 1
    if own.is_complete:
        lead = _steadied_f1(own.leader, own, all_classes) - _steadied_f1(source, own, all_classes)
        # If a near-perfect leader finds more on the other frames, they show scenes that the labelled ones do not.
        sees_more = old.f1 >= _NEAR_PERFECT and old.accepted > _MORE_BOXES * new.accepted
        return _MINOR_WEIGHT if lead > _CLEAR_LEAD or sees_more else 1
    if own.agreement >= AGREEING:
        return None
    # Recall over the number of boxes is precision, times a number of true parts that is the same for both.
    first, second = (
        _steadied_recall(name, own, all_classes) / (own.counts[name].accepted + 1) for name in (own.leader, source)
    )
    # In a crowd, the leader may be precise because it misses so much. So recall counts too, once it is beyond doubt.
    if new.recall >= SURE_RECALL:
        second *= (new.found + 1) / (old.found + 1)
    if first > second and old.recall >= GOOD_RECALL:
        return 0
    return float(np.clip(second / (first + second), _MINOR_WEIGHT, 1 - _MINOR_WEIGHT))


def _steadied_recall(source: str, own: ClassChoice, all_classes: Collection[ClassChoice]) -> float:
    """Three crops say little of a source, and so its recall of the other classes counts too."""
    tested, counts = [each.counts[source] for each in all_classes if each.is_tested], own.counts[source]
    pooled = (sum(each.found for each in tested) + 1) / (sum(each.examples for each in tested) + 2)
    return (counts.found + _PRIOR_CROPS * pooled) / (counts.examples + _PRIOR_CROPS)


def _steadied_f1(source: str, own: ClassChoice, all_classes: Collection[ClassChoice]) -> float:
    tested, counts = [each.counts[source] for each in all_classes if each.is_tested], own.counts[source]
    pooled = 2 * sum(each.right for each in tested) / max(sum(each.boxes_and_parts for each in tested), 1)
    return (2 * counts.right + PRIOR_BOXES * pooled) / (counts.boxes_and_parts + PRIOR_BOXES)
