"""How good a run's labels are, by what people have checked."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

import numpy as np
from pydantic import BaseModel, Field

from labelfactory.core.geometry import iou_of_pair
from labelfactory.quality.intervals import Estimate, checks_needed, estimate, estimate_whatever_the_rest
from labelfactory.quality.matching import MATCH_IOU
from labelfactory.run.decisions import Decisions
from labelfactory.run.spare_frames import random_frames
from labelfactory.run.verdicts.apply import matching_rows
from labelfactory.run.verdicts.log import FrameMark, ShownBox, VerdictBatch
from labelfactory.run.verdicts.queues import Queue, QueuedBox
from labelfactory.run.verdicts.resolve import FrameKey, ResolvedVerdict, ResolvedVerdicts

# The share of right labels that the method's paper reports.
DEFAULT_TARGET = 0.979


class Precision(BaseModel):
    precision: float | None = None
    low: float = 0
    high: float = 1
    checked: int = 0
    wrong: int = 0
    effective_checks: float = 0

    @classmethod
    def of(cls, found: Estimate) -> "Precision":
        share, low, high = _rounded(found)
        wrong, effective = found.checked - found.right, round(found.effective, 1)
        return cls(precision=share, low=low, high=high, checked=found.checked, wrong=wrong, effective_checks=effective)


class Recall(BaseModel):
    recall: float
    low: float
    high: float
    frames: int
    parts: int
    # Some of the frames were checked before the labels last changed.
    stale: bool
    by_class: dict[str, "Recall"] = {}


class Audit(Precision):
    by_class: dict[str, Precision] = {}
    # The labels have changed since the sample was drawn.
    stale: bool = False
    # The accepted boxes that nobody had reviewed, the sample of them, and those of it that still have no verdict.
    population: int = 0
    sampled: int = 0
    unanswered: int = 0
    target: float = DEFAULT_TARGET
    # None where more checks cannot show the target: there are none yet, they are stale, or too many were wrong.
    more_checks: int | None = None
    recall: Recall | None = None
    # The frames that recall is measured on, once any frame is complete.
    random_frames: int = 0
    random_frames_complete: int = 0
    verdicts: int = 0
    disputed: int = 0
    complete_frames: int = 0
    test_frames: int = 0
    # In a run of `check`, the labels are someone else's.
    are_given: bool = Field(default=False, exclude=True)
    # The audits of earlier labels, the latest first. They are for grading, and are not shown.
    earlier: list["Audit"] = Field(default_factory=list, exclude=True)
    # Also for grading: the part of the sample that lies in each scene.
    by_scene: dict[str, "Audit"] = Field(default_factory=dict, exclude=True)

    def of_scene(self, name: str) -> "Audit":
        latest, *earlier = (own.by_scene.get(name, Audit()) for own in (self, *self.earlier))
        return latest.model_copy(update={"earlier": earlier})


def audit_of(decisions: Decisions, queues: Sequence[Queue], target: float = DEFAULT_TARGET) -> Audit:
    """Score each sampled box as the machine had labelled it when it was drawn, whatever a person made of it since."""
    verdicts, labels_key = decisions.verdicts, decisions.index.labels_key
    audit = Audit(
        target=target,
        verdicts=sum(1 for _ in verdicts),
        disputed=sum(resolved.disputed for resolved in verdicts),
        complete_frames=len(verdicts.complete),
        test_frames=len(verdicts.test),
        are_given=decisions.job.is_check,
    )
    if verdicts.complete:
        frames = [place.frame_key for place in random_frames(decisions)]
        complete = {
            key: pair
            for key in frames
            if (pair := verdicts.complete.get(key)) and pair[1].run_id == decisions.job.run_id
        }
        audit.random_frames, audit.random_frames_complete = len(frames), len(complete)
        # A frame that was skipped may hide any number of missed parts, so there is no figure until all are complete.
        audit.recall = _recall(decisions, complete) if len(complete) == len(frames) else None
    samples = [queue for queue in queues if queue.purpose == "audit"]
    rounds = defaultdict(list)
    for queue in samples:
        if not queue.only_whole or _is_begun(queue, verdicts):
            rounds[queue.labels_key].append(queue)
    # The current labels' sample if any of it is answered, or else the latest that is.
    keys = dict.fromkeys([labels_key, *reversed(list(rounds))])
    if answered := [own for key in keys if (own := _with_precision(audit, decisions, key, rounds[key]))]:
        return answered[0].model_copy(update={"earlier": answered[1:]})
    for queue in [queue for queue in samples if queue.labels_key == labels_key][-1:]:
        audit.sampled = len(queue.boxes)
        audit.unanswered = audit.sampled - sum(1 for _ in _checks(queue.boxes, labels_key, verdicts))
    return audit


def _with_precision(audit: Audit, decisions: Decisions, labels_key: str, queues: Sequence[Queue]) -> Audit | None:
    """`queues` are the samples of the labels with that key. None where none of their boxes has a verdict."""
    sample = {box.box_id: box for queue in queues for box in queue.boxes}
    if not (checks := list(_checks(sample.values(), labels_key, decisions.verdicts))):
        return None
    answered = {box.box_id for box, _ in checks}
    unanswered = [box for box in sample.values() if box.box_id not in answered]
    overall = _estimate(checks, unanswered)
    audit = _with_figures(audit, checks, unanswered, decisions.job.class_names)
    audit.stale, audit.population = labels_key != decisions.index.labels_key, queues[0].population
    scenes = decisions.scenes
    for name in scenes.names if len(scenes.names) > 1 else ():
        if own := [check for check in checks if scenes.name_of(*check[0].frame_key) == name]:
            rest = [box for box in unanswered if scenes.name_of(*box.frame_key) == name]
            audit.by_scene[name] = _with_figures(Audit(stale=audit.stale), own, rest, decisions.job.class_names)
    audit.sampled, audit.unanswered = len(sample), len(unanswered)
    if not audit.stale and overall.share > audit.target:
        more = checks_needed(overall, audit.target, audit.population)
        audit.more_checks = more and max(more, len(unanswered))
    return audit


def _with_figures(
    audit: Audit, checks: Sequence[tuple[QueuedBox, bool]], unanswered: Sequence[QueuedBox], class_names: Sequence[str]
) -> Audit:
    figures = dict(Precision.of(_estimate(checks, unanswered)))
    audit = audit.model_copy(update=figures | {"by_class": {}, "by_scene": {}})
    for class_id, name in sorted(enumerate(class_names), key=lambda pair: pair[1]):
        if own := [check for check in checks if check[0].machine_class_id == class_id]:
            rest = [box for box in unanswered if box.machine_class_id == class_id]
            audit.by_class[name] = Precision.of(_estimate(own, rest))
    return audit


def _estimate(checks: Sequence[tuple[QueuedBox, bool]], unanswered: Sequence[QueuedBox]) -> Estimate:
    """People skip the boxes that are hard to judge, and those are the likeliest to be wrong."""
    return estimate_whatever_the_rest([(box.group, right) for box, right in checks], [box.group for box in unanswered])


def _is_begun(queue: Queue, verdicts: ResolvedVerdicts) -> bool:
    """The App always offers a sample. It counts once a verdict is given in its view, or all of its boxes have one."""
    ids = {box.box_id for box in queue.boxes}
    on_frames = (
        resolved for key in {box.frame_key for box in queue.boxes} for resolved in verdicts.by_frame.get(key, [])
    )
    if any(
        r.first.purpose == "audit" and r.first.box_id in ids and r.first_labels_key == queue.labels_key
        for r in on_frames
    ):
        return True
    return sum(1 for _ in _checks(queue.boxes, queue.labels_key, verdicts)) == len(queue.boxes)


def _checks(
    sample: Iterable[QueuedBox], labels_key: str, verdicts: ResolvedVerdicts
) -> Iterator[tuple[QueuedBox, bool]]:
    for box in sample:
        # A box that a learning queue offers under later labels is chosen for being hard, and is no random check.
        on_frame = verdicts.by_frame.get(box.frame_key, [])
        own = [r for r in on_frame if r.first.purpose != "learning" or r.first_labels_key == labels_key]
        named = [resolved for resolved in own if resolved.first.box_id == box.box_id]
        matched = [
            resolved for resolved, row in zip(own, matching_rows(np.array([box.shown]), own), strict=True) if row == 0
        ]
        for resolved in (named or matched)[:1]:
            yield box, _stands(box, resolved)


def _stands(box: ShownBox, resolved: ResolvedVerdict) -> bool:
    """Whether the machine's box was right. One that reviewers disagree on is not."""
    if resolved.disputed or box.shown is None or resolved.class_id is None or resolved.class_id != box.machine_class_id:
        return False
    return iou_of_pair(box.shown, resolved.corners) >= MATCH_IOU


def _recall(decisions: Decisions, own: Mapping[FrameKey, tuple[FrameMark, VerdictBatch]]) -> Recall | None:
    """Of the parts on these complete frames, the share that the machine had right before anyone corrected them."""
    checks = [
        (resolved.class_id, mark.moment, _stands(resolved.first, resolved))
        for key, (mark, _) in own.items()
        for resolved in decisions.verdicts.by_frame.get(key, [])
        if resolved.class_id is not None
    ]
    stale = any(batch.labels_key != decisions.index.labels_key for _, batch in own.values())

    def recall_of(class_ids: Container[int]) -> Recall | None:
        if not (parts := [(moment, right) for class_id, moment, right in checks if class_id in class_ids]):
            return None
        share, low, high = _rounded(estimate(parts))
        return Recall(recall=share, low=low, high=high, frames=len(own), parts=len(parts), stale=stale)

    if overall := recall_of(classes := decisions.job.present_classes):
        overall.by_class = {name: recall for key, name in classes.items() if (recall := recall_of([key]))}
    return overall


def _rounded(found: Estimate) -> tuple[float, float, float]:
    """Finely enough that rounding again for print gives what rounding once would."""
    return round(found.share, 8), round(found.low, 8), round(found.high, 8)
