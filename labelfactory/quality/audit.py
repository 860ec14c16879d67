"""How good a run's labels are, by what people have checked."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from pydantic import BaseModel

from labelfactory.core.geometry import iou_of_pair
from labelfactory.quality.intervals import Estimate, checks_needed, estimate
from labelfactory.quality.matching import MATCH_IOU
from labelfactory.run.cases import Ruling
from labelfactory.run.decisions import Decisions
from labelfactory.run.log import ShownBox
from labelfactory.run.overruling import matching_rows
from labelfactory.run.queues import Queue, QueuedBox
from labelfactory.run.rulings import Rulings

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


class Audit(Precision):
    by_class: dict[str, Precision] = {}
    # The labels have changed since the sample was drawn.
    stale: bool = False
    # The accepted boxes that nobody had reviewed, and those of the sample that still have no verdict.
    population: int = 0
    unanswered: int = 0
    target: float = DEFAULT_TARGET
    # None where more checks cannot show the target: there are none yet, they are stale, or too many were wrong.
    more_checks: int | None = None
    recall: Recall | None = None
    verdicts: int = 0
    disputed: int = 0
    complete_frames: int = 0
    test_frames: int = 0


def audit_of(decisions: Decisions, queues: Sequence[Queue], target: float = DEFAULT_TARGET) -> Audit:
    """Score each sampled box as the machine had labelled it when it was drawn, whatever a person made of it since."""
    rulings, labels_key = decisions.rulings, decisions.index.labels_key
    audit = Audit(
        target=target,
        recall=_recall(decisions),
        verdicts=sum(1 for _ in rulings),
        disputed=sum(ruling.disputed for ruling in rulings),
        complete_frames=len(rulings.complete),
        test_frames=len(rulings.test),
    )
    rounds = defaultdict(list)
    for queue in queues:
        if queue.purpose == "audit" and not (
            queue.only_whole and len(list(_checks(queue.boxes, queue.labels_key, rulings))) < len(queue.boxes)
        ):
            rounds[queue.labels_key].append(queue)
    # The current labels' sample if any of it is answered, or else the latest that is.
    for key in [labels_key, *reversed(list(rounds))]:
        sample = {box.box_id: box for queue in rounds[key] for box in queue.boxes}
        if checks := list(_checks(sample.values(), key, rulings)):
            break
    else:
        return audit
    first, overall = rounds[key][0], estimate([(box.group, right) for box, right in checks])
    by_class = defaultdict(list)
    for box, right in checks:
        by_class[decisions.job.class_names[box.machine_class_id or 0]].append((box.group, right))
    audit = audit.model_copy(update=dict(Precision.of(overall)))
    audit.by_class = {name: Precision.of(estimate(own)) for name, own in sorted(by_class.items())}
    audit.stale, audit.population, audit.unanswered = key != labels_key, first.population, len(sample) - len(checks)
    if not audit.stale and overall.share > target:
        audit.more_checks = checks_needed(overall, target, first.population)
    return audit


def _checks(sample: Iterable[QueuedBox], labels_key: str, rulings: Rulings) -> Iterator[tuple[QueuedBox, bool]]:
    for box in sample:
        # A box that a learning queue offers under later labels is chosen for being hard, and is no random check.
        on_frame = rulings.by_frame.get(box.frame_key, [])
        own = [r for r in on_frame if r.first.purpose != "learning" or r.first_labels_key == labels_key]
        named = [ruling for ruling in own if ruling.first.box_id == box.box_id]
        matched = [
            ruling for ruling, row in zip(own, matching_rows(np.array([box.shown]), own), strict=True) if row == 0
        ]
        for ruling in (named or matched)[:1]:
            yield box, _stands(box, ruling)


def _stands(box: ShownBox, ruling: Ruling) -> bool:
    """Whether the machine's box was right. One that reviewers disagree on is not."""
    if ruling.disputed or box.shown is None or ruling.class_id is None or ruling.class_id != box.machine_class_id:
        return False
    return iou_of_pair(box.shown, ruling.corners) >= MATCH_IOU


def _recall(decisions: Decisions) -> Recall | None:
    """Of the parts on complete frames, the share that the machine had right before anyone corrected them."""
    rulings, job = decisions.rulings, decisions.job
    own = {key: pair for key, pair in rulings.complete.items() if pair[1].run_id == job.run_id}
    checks = [
        (mark.moment, _stands(ruling.first, ruling))
        for key, (mark, _) in own.items()
        for ruling in rulings.by_frame.get(key, [])
        if ruling.class_id is not None
    ]
    if not checks:
        return None
    share, low, high = _rounded(estimate(checks))
    stale = any(batch.labels_key != decisions.index.labels_key for _, batch in own.values())
    return Recall(recall=share, low=low, high=high, frames=len(own), parts=len(checks), stale=stale)


def _rounded(found: Estimate) -> tuple[float, float, float]:
    return round(found.share, 4), round(found.low, 4), round(found.high, 4)
