"""Trying each source of candidates on examples that it has not seen, and weighing the two for each class."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from labelfactory.core.boxes import Boxes
from labelfactory.core.progress import SILENT
from labelfactory.labeling.decider import decider_on, sample_of
from labelfactory.labeling.deciding.reviewed import gather_reviewed
from labelfactory.labeling.known import KnownFrame
from labelfactory.quality.grades import AGREEING, GOOD_RECALL, SURE_RECALL, is_blind, is_clear_cut
from labelfactory.quality.matching import right_boxes
from labelfactory.run.folder import Run
from labelfactory.run.footage import Selection, thinned
from labelfactory.run.job import ClassChoice, Job, Trial
from labelfactory.run.outcomes import State, in_state
from labelfactory.run.verdicts.resolve import FrameKey

# A source's boxes by frame, with `class_id`, `score`, and `accepted` to tell those from doubtful ones.
Found = Mapping[FrameKey, Boxes]

_FOLDS = 3
# Where both sources have a say, the lesser has at least this much.
_MINOR_WEIGHT = 0.3
# The folds' heads see only part of the examples, so the final head is better than their F1 says.
_CLEAR_LEAD, _NEAR_PERFECT, _MORE_BOXES = 0.1, 0.95, 1.15
# In boxes: how far a class's F1 leans on that of all classes.
_PRIOR_BOXES = 20
_MIN_PASTED_AP, _UNKNOWN_FRAMES = 0.3, 100


def try_proposer(run: Run, job: Job, known: Sequence[KnownFrame], tried: Selection) -> Found:
    """Decide each tried frame without the templates and the verdicts of its own fold."""
    plan, verdicts, evidence = run.plan(job), run.verdicts(job), run.evidence(job)
    sample, all_reviewed = sample_of(evidence, tried, verdicts), gather_reviewed(run, job, plan, verdicts, SILENT)
    keys = {frame.key for frame in known}
    others = [
        KnownFrame(source, index)
        for source, own in tried
        for index in own.tolist()
        if (source.digest, index) not in keys
    ]
    on_tried = {(source.digest, index) for source, own in tried for index in own.tolist()}
    found = {}
    for fold in filter(None, (*(known[first::_FOLDS] for first in range(_FOLDS)), others)):
        usable = plan.examples.usable & ~np.isin(
            plan.examples.digests, [crop for frame in fold for crop in frame.crops]
        )
        # A class needs some templates, even if they flatter it.
        usable |= plan.examples.usable & ~np.isin(plan.examples.class_ids, plan.examples.class_ids[usable])
        left_out = {(key, frame.index) for frame in fold for key in (frame.source.digest, frame.source.content_key)}
        taught = [own for own in all_reviewed if (own.frame.origin, own.frame.index) not in left_out]
        decider = decider_on(
            replace(plan, examples=replace(plan.examples, usable=usable)), sample, job.recipe.deciding, taught
        )
        for source, frame in evidence.read_some((own.source, own.index) for own in fold if own.key in on_tried):
            if not frame.problem:
                boxes = next(decider.decide(iter([frame]))).boxes
                parts = [in_state(boxes, state).only("class_id", "score") for state in (State.ACCEPTED, State.DOUBTFUL)]
                accepted = np.repeat([True, False], list(map(len, parts)))
                found[source.digest, frame.index] = Boxes.join(parts).with_columns(accepted=accepted)
    return found


def evidence_of(
    job: Job, known: Sequence[KnownFrame], by_proposer: Found, by_dense: Found | None = None
) -> dict[int, ClassChoice]:
    """For each class that has known parts. No weight is set yet."""
    by_class, compared = {}, {key for key in by_proposer if not by_dense or key in by_dense} or set(by_dense or ())
    for class_id in job.present_classes:
        parts = np.array([frame.complete for frame in known for _, own in frame.parts if own == class_id])
        if len(parts):
            by_class[class_id] = ClassChoice(
                proposer=_trial(by_proposer, known, compared, class_id),
                dense=_trial(by_dense, known, compared, class_id) if by_dense else None,
                is_complete=parts.mean() >= 0.5,
                agreement=_agreement(by_proposer, by_dense or {}, class_id),
            )
    return by_class


def needs_no_help(job: Job, by_class: Mapping[int, ClassChoice]) -> bool:
    """Whether the proposer finds nearly every known part and is seldom in doubt, so that a fit would add nothing."""
    return by_class.keys() == job.present_classes.keys() and all(
        own.proposer.recall >= SURE_RECALL and is_clear_cut(own.proposer.accepted, own.proposer.doubtful)
        for own in by_class.values()
    )


def weighed(job: Job, by_class: Mapping[int, ClassChoice]) -> dict[int, ClassChoice]:
    """A class on which the sources agree goes to those that have to run anyway."""
    weights = {class_id: _dense_weight(own, list(by_class.values())) for class_id, own in by_class.items()}
    needed = {weights.get(class_id, 0) for class_id in job.present_classes} - {None}
    either = 1 if needed == {1} else 0.5 if any(needed) else 0
    return {
        class_id: own.model_copy(update={"dense_weight": either if (weight := weights[class_id]) is None else weight})
        for class_id, own in by_class.items()
    }


def _dense_weight(own: ClassChoice, all_classes: Sequence[ClassChoice]) -> float | None:
    """None where either source will do."""
    proposer, dense = own.proposer, own.dense
    if dense is None or is_blind(dense, proposer, own.agreement):
        return 0
    if is_blind(proposer, dense, own.agreement):
        return 1
    if own.is_complete:
        lead = _steadied_f1(proposer, [each.proposer for each in all_classes]) - _steadied_f1(
            dense, [each.dense for each in all_classes if each.dense]
        )
        # If a near-perfect proposer finds more on the other frames, they show scenes that the labelled ones do not.
        sees_more = proposer.f1 >= _NEAR_PERFECT and proposer.accepted > _MORE_BOXES * dense.accepted
        return _MINOR_WEIGHT if lead > _CLEAR_LEAD or sees_more else 1
    if own.agreement >= AGREEING:
        return None
    # Recall over the number of boxes is precision, times a number of true parts that is the same for both.
    first, second = ((each.found + 1) / (each.examples + 2) / (each.accepted + 1) for each in (proposer, dense))
    # In a crowd, the proposer is precise because it misses so much. So recall counts too, once it is beyond doubt.
    if dense.recall >= SURE_RECALL:
        second *= (dense.found + 1) / (proposer.found + 1)
    if first > second and proposer.recall >= GOOD_RECALL:
        return 0
    return float(np.clip(second / (first + second), _MINOR_WEIGHT, 1 - _MINOR_WEIGHT))


def _steadied_f1(own: Trial, all_classes: Sequence[Trial]) -> float:
    pooled = 2 * sum(each.right for each in all_classes) / max(sum(each.boxes_and_parts for each in all_classes), 1)
    return (2 * own.right + _PRIOR_BOXES * pooled) / (own.boxes_and_parts + _PRIOR_BOXES)


def _accepted(boxes: Boxes, class_id: int) -> Boxes:
    return boxes.take(boxes["accepted"] & (boxes["class_id"] == class_id))


def _trial(found: Found, known: Sequence[KnownFrame], compared: Collection[FrameKey], class_id: int) -> Trial:
    """Boxes are counted on the `compared` frames. Only on a complete frame is a box on no known part wrong."""
    trial = Trial()
    for boxes in (found[key] for key in compared if key in found):
        trial.accepted += len(_accepted(boxes, class_id))
        trial.doubtful += int((~boxes["accepted"] & (boxes["class_id"] == class_id)).sum())
    for frame in (frame for frame in known if frame.key in found):
        own, true = _accepted(found[frame.key], class_id), frame.boxes.take(frame.boxes["class_id"] == class_id)
        right = int(right_boxes(own, true).sum())
        trial.examples, trial.found = trial.examples + len(true), trial.found + right
        if frame.complete:
            trial.right, trial.boxes_and_parts = trial.right + right, trial.boxes_and_parts + len(own) + len(true)
    return trial


def _agreement(first: Found, second: Found, class_id: int) -> float:
    pairs = [(_accepted(first[key], class_id), _accepted(second[key], class_id)) for key in first if key in second]
    return (
        2
        * sum(int(right_boxes(*pair).sum()) for pair in pairs)
        / max(sum(len(own) + len(other) for own, other in pairs), 1)
    )


def with_unknown_classes(run: Run, job: Job, selection: Selection) -> Job:
    """Try the classes that have no known part, and whose templates the proposer barely finds when they are pasted."""
    if not job.recipe.fits_dense or job.choice.is_waiting:
        return job
    prompts, by_class = (
        run.plan(job).prompts,
        {key: own for key, own in job.choice.by_class.items() if own.leading.examples},
    )
    suspects = [
        class_id
        for class_id in job.present_classes.keys() - by_class.keys()
        if max((prompt.score for prompt in prompts if prompt.class_id == class_id), default=1) < _MIN_PASTED_AP
    ]
    found = try_proposer(run, job, [], thinned(selection, _UNKNOWN_FRAMES)) if suspects else {}
    by_class |= {class_id: ClassChoice(proposer=_trial(found, [], found, class_id)) for class_id in suspects}
    return job.updated(choice=job.choice.model_copy(update={"by_class": by_class}))
