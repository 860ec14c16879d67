"""How far each class's labels can be trusted, in each scene and in all, and what to do about it."""

from collections import defaultdict
from collections.abc import Mapping
from enum import StrEnum

from pydantic import BaseModel

from labelfactory.core.wording import counted
from labelfactory.quality.audit import Audit, Precision
from labelfactory.run.choice import Choice, ClassChoice, Tested, TrialCounts
from labelfactory.run.decisions import Decisions, Tally
from labelfactory.run.job import Job
from labelfactory.run.scenes import Scene

# Of the F1 of one source's boxes against the other's.
_UNRELATED, _SUPPORTING, AGREEING = 0.3, 0.7, 0.9
_GOOD_F1, GOOD_RECALL, _FAILED_SCORE = 0.75, 0.8, 0.25
_MIN_EXAMPLES, _SEEING_RECALL, SURE_RECALL = 5, 0.4, 0.9
# Doubtful boxes for each accepted one.
_CLEAR_CUT, _MUDDLED = 0.1, 0.5
# In known parts, and in boxes on all of the trial's frames for each of them.
_RARE_BELOW, _FLOOD = 7, 5
_MOSTLY_WRONG, _FEW_EXAMPLES = 0.5, 3
# Under the first mean IoU, boxes only just count as right. Three or four parts vouch for a class only over the second.
_LOOSE_IOU, _TIGHT_IOU = 0.65, 0.8
# A class is good only if under these shares of the footage are unfamiliar or poor, and are familiar but untested.
_MAX_POOR_SHARE, _MAX_UNTESTED_SHARE = 0.02, 0.25
_DRAW = "Box every part on a few more frames and mark them complete, either in review or in a file for --labels."


class Grade(StrEnum):
    GOOD = "good"
    WEAK = "weak"
    FAILED = "failed"


class ClassGrade(BaseModel):
    grade: Grade
    # Both are sentences. A good class needs no advice.
    evidence: str
    advice: str = ""
    # The footage probably shows parts of it that have no box.
    misses_parts: bool = False


def is_blind(trial: TrialCounts, other: TrialCounts, agreement: float) -> bool:
    """Whether a source misses the known parts that the other one finds, and its boxes are elsewhere."""
    return other.recall >= max(_SEEING_RECALL, 2 * trial.recall) and agreement < _UNRELATED


def is_clear_cut(accepted: int, doubtful: int) -> bool:
    """Where the proposer goes wrong, many of its scores fall between the thresholds."""
    return accepted >= _MIN_EXAMPLES and doubtful <= _CLEAR_CUT * accepted


def graded(choice: Choice) -> dict[int, Grade]:
    """For each class that has been tried."""
    last = [[*own.counts.values()][-1] for own in choice.by_class.values() if len(own.counts) > 1 and own.is_tested]
    is_sure = sum(own.found for own in last) >= SURE_RECALL * sum(own.examples for own in last)
    return {class_id: _graded(own, is_sure) for class_id, own in choice.by_class.items()}


def _graded(own: ClassChoice, last_is_sure: bool) -> Grade:
    """`last_is_sure` says that the source which was tried last finds nearly all known parts, of all classes."""
    leading, trials = own.leading, list(own.counts.values())
    if not own.is_tested:
        return Grade.WEAK
    if not leading.examples:  # Such a class is tried only if its pasted templates were barely found.
        is_muddled = leading.doubtful >= max(_MIN_EXAMPLES, _MUDDLED * leading.accepted)
        return Grade.FAILED if is_muddled else Grade.WEAK
    best = max(trial.f1 if own.is_complete else trial.recall for trial in trials)
    # A few parts may nearly all be missed by chance, but not by a source that also puts many boxes elsewhere.
    is_astray = _FEW_EXAMPLES <= leading.examples < max(trial.accepted for trial in trials) and best <= _FAILED_SCORE
    is_missed = is_astray or (leading.examples >= _MIN_EXAMPLES and best < _FAILED_SCORE)
    # A fold's fit has few of a rare class's parts. The final fit may do far better, if it has about the right number.
    is_plausible = leading.examples < _RARE_BELOW and leading.examples < leading.accepted <= _FLOOD * leading.examples
    if is_missed and not is_plausible and own.agreement < _UNRELATED:
        return Grade.FAILED
    tested = Tested.total(own.by_frame.values())
    is_flawless = own.is_complete and leading.f1 == 1 and tested.overlap >= _TIGHT_IOU * tested.found
    if leading.examples < (_FEW_EXAMPLES if is_flawless else _MIN_EXAMPLES) or _is_loose(tested):
        return Grade.WEAK
    if own.is_complete:
        return Grade.GOOD if leading.f1 >= _GOOD_F1 else Grade.WEAK
    last, recall = [*own.counts][-1], max(own.counts[source].recall for source in own.weights)
    # Crops say nothing of precision, so that needs another witness.
    if len(trials) == 1:
        is_precise = is_clear_cut(leading.accepted, leading.doubtful)
    else:
        shared = own.agreement * sum(trial.accepted for trial in trials) / 2
        is_confirmed = shared >= _SUPPORTING * leading.accepted > 0 and leading.recall >= GOOD_RECALL
        is_precise = own.agreement >= _SUPPORTING or is_confirmed or (own.weights.get(last) == 1 and last_is_sure)
    return Grade.GOOD if is_precise and recall >= GOOD_RECALL else Grade.WEAK


def _is_loose(tested: Tested) -> bool:
    return tested.overlap < _LOOSE_IOU * tested.found


def _by_f1(tested: Tested) -> Grade:
    """One frame cannot fail a scene: it was labelled by a fit that had seen nothing of it."""
    if tested.parts >= _MIN_EXAMPLES and tested.frames > 1 and tested.score < _FAILED_SCORE:
        return Grade.FAILED
    is_good = tested.parts >= _MIN_EXAMPLES and tested.score >= _GOOD_F1 and not _is_loose(tested)
    return Grade.GOOD if is_good else Grade.WEAK


def failed_classes(job: Job) -> set[int]:
    """These are known before deciding, which rejects their boxes."""
    return {class_id for class_id, grade in graded(job.choice).items() if grade == Grade.FAILED}


def grades_of(decisions: Decisions, audit: Audit) -> dict[str, ClassGrade]:
    """By class name, for all of the footage. A run of `detect` has none, since its model's card has its scores."""
    tested = _where_tested(decisions)
    by_scene = {scene.name: _grades_in(scene, decisions, tested, audit) for scene in decisions.scenes.all}
    return {name: _audited(_covering(own, name, decisions, by_scene), name, audit) for name, own in tested.items()}


def scene_grades(decisions: Decisions, audit: Audit) -> dict[str, dict[str, Grade]]:
    """By scene, and then by class name."""
    tested = _where_tested(decisions)
    by_scene = {scene.name: _grades_in(scene, decisions, tested, audit) for scene in decisions.scenes.all}
    return {scene: _all_audited(grades, audit) for scene, grades in by_scene.items()}


def is_tested(scene: Scene, decisions: Decisions) -> bool:
    job, scenes = decisions.job, decisions.scenes
    if scene.tested or (scenes.is_surveyed and job.choice.results()):
        return any(own.parts for own in scene.tested.values())
    # A trial of an earlier release does not say on which frames it counted.
    known = [*decisions.verdicts.complete, *((own.digest, own.index) for own in job.origins)]
    has_frames = len(scenes.all) == 1 or any(scenes.name_of(*key) == scene.name for key in known)
    return has_frames and any(own.is_tested and own.leading.examples for own in job.choice.by_class.values())


def _where_tested(decisions: Decisions) -> dict[str, ClassGrade]:
    """Each class's grade on the frames that it was tested on, whatever the rest of the footage is like."""
    job, grades, tried = decisions.job, {}, graded(decisions.job.choice)
    for class_id, name in ({} if job.detector else job.present_classes).items():
        own = job.choice.by_class.get(class_id)
        grade = _from_trials(own, tried[class_id]) if own else _untested(job, class_id, decisions.counts.by_class[name])
        grades[name] = _with_later(grade, own, decisions.scenes.survey.later.get(class_id, Tested()))
    return grades


def _with_later(grade: ClassGrade, own: ClassChoice | None, later: Tested) -> ClassGrade:
    """Frames that were completed after the trial join its complete frames, and may raise a grade or lower it."""
    tried = [each for each in own.by_frame.values() if each.is_complete] if own and own.is_tested else []
    pooled = Tested.total([later, *tried])
    if grade.grade == Grade.FAILED or not any(later) or pooled.boxes_and_parts < 2 * _MIN_EXAMPLES:
        return grade
    has_slipped = later.boxes_and_parts >= 2 * _MIN_EXAMPLES and later.score < _GOOD_F1
    new = Grade.WEAK if has_slipped and _by_f1(pooled) == Grade.GOOD else _by_f1(pooled)
    evidence = f"On frames completed later, it found {later.found} of {counted(later.parts, 'part')}"
    evidence += f", with an F1 of {later.score:.2f}.{_looseness(later)}"
    return ClassGrade(
        grade=new,
        evidence=f"{grade.evidence} {evidence}" if own and own.is_tested else evidence,
        advice=_DRAW * (new != Grade.GOOD),
        misses_parts=new != Grade.GOOD and pooled.found < GOOD_RECALL * pooled.parts,
    )


def _grades_in(scene: Scene, decisions: Decisions, tested: Mapping[str, ClassGrade], audit: Audit) -> dict[str, Grade]:
    is_trusted, grades = is_tested(scene, decisions) and not scene.has_unfamiliar_footage, {}
    for class_id, name in decisions.job.present_classes.items() if tested else ():
        own = tested[name].grade if len(decisions.scenes.all) == 1 else _in_scene(scene, class_id, tested[name].grade)
        grades[name] = Grade.WEAK if own == Grade.GOOD and not is_trusted else own
    return _all_audited(grades, audit.of_scene(scene.name))


def _in_scene(scene: Scene, class_id: int, overall: Grade) -> Grade:
    """A class with few parts in the scene has its grade from elsewhere, unless the scene's parts are poorly found."""
    own, pooled = scene.tested.get(class_id, Tested()), Tested.total(scene.tested.values())
    if overall == Grade.FAILED:
        return overall
    if own.parts >= _MIN_EXAMPLES and own.is_complete:
        return _by_f1(own)
    is_poor = pooled.score < _GOOD_F1 or _is_loose(pooled) or (own.parts > 1 and own.score < _MOSTLY_WRONG)
    return Grade.WEAK if pooled.parts and is_poor else overall


def _covering(
    own: ClassGrade, name: str, decisions: Decisions, by_scene: Mapping[str, Mapping[str, Grade]]
) -> ClassGrade:
    """A class is good only if it is good on nearly all of the footage."""
    scenes = [scene for scene in decisions.scenes.all if by_scene[scene.name][name] != Grade.GOOD]
    unfamiliar = [scene for scene in scenes if scene.has_unfamiliar_footage]
    rest = [scene for scene in scenes if not scene.has_unfamiliar_footage]
    poor, untested = ([scene for scene in rest if is_tested(scene, decisions) == was] for was in (True, False))
    for lacking, frames, limit, fault in (
        (unfamiliar, sum(scene.unfamiliar_frames for scene in unfamiliar), _MAX_POOR_SHARE, "is unfamiliar"),
        (poor, sum(scene.frames for scene in poor), _MAX_POOR_SHARE, "is labelled less well"),
        (untested, sum(scene.frames for scene in untested), _MAX_UNTESTED_SHARE, "has not been tested"),
    ):
        if own.grade == Grade.GOOD and (share := frames / max(decisions.counts.total.frames, 1)) > limit:
            where = ", ".join(scene.name for scene in lacking)
            evidence = f"{own.evidence} But {share:.0%} of the footage {fault} ({where})."
            return own.model_copy(update={"grade": Grade.WEAK, "evidence": evidence, "advice": _DRAW})
    return own


def _looseness(tested: Tested) -> str:
    return f" Its boxes are loose, with a mean IoU of {tested.overlap / tested.found:.2f}." if _is_loose(tested) else ""


def _all_audited(grades: Mapping[str, Grade], audit: Audit) -> dict[str, Grade]:
    return {name: _audited(ClassGrade(grade=own, evidence=""), name, audit).grade for name, own in grades.items()}


def _audited(own: ClassGrade, name: str, latest: Audit) -> ClassGrade:
    """An audit can only lower a grade. A poor result counts until a later audit has checked enough of the class."""
    if own.grade == Grade.FAILED:
        return own
    for audit in (audit for audit in (latest, *latest.earlier) if name in audit.by_class):
        figure = audit.by_class[name]
        # One wrong box may be chance, unless the other classes are poor too.
        if _is_poor(figure) and (figure.wrong > 1 or (_is_poor(audit) and audit.wrong > 1)):
            fails = figure.high < _MOSTLY_WRONG
            which = "An audit of earlier labels" if audit.stale else "The audit"
            return ClassGrade(
                grade=Grade.FAILED if fails else Grade.WEAK,
                evidence=f"{which} found {figure.wrong} of {counted(figure.checked, 'box')} wrong. {own.evidence}",
                advice="Audit the run again." if audit.stale else _DRAW,
                misses_parts=own.misses_parts or fails,
            )
        if figure.checked >= _MIN_EXAMPLES:
            break
    recall = latest.recall.by_class.get(name) if latest.recall and not latest.recall.stale else None
    if recall and recall.high < GOOD_RECALL:
        evidence = f"It had {recall.recall:.0%} of the parts on the frames that were checked in full. {own.evidence}"
        return ClassGrade(grade=Grade.WEAK, evidence=evidence, advice=_DRAW, misses_parts=True)
    return own


def _is_poor(figure: Precision) -> bool:
    return figure.checked - figure.wrong < _GOOD_F1 * figure.checked


def _from_trials(own: ClassChoice, grade: Grade) -> ClassGrade:
    leading = own.leading
    evidence = f"Finds {leading.found} of {counted(leading.examples, 'held-out part')}."
    if not own.is_tested:
        evidence = "Nothing could be tested, since all of its known parts lie together."
    elif not leading.examples:
        evidence = "The proposer barely finds its templates when they are pasted on the footage."
    elif own.is_complete:
        evidence += f" F1 is {leading.f1:.2f} on held-out frames."
    elif len(own.weights) > 1 and [*own.weights.values()][-1] < 1:
        evidence += f" The two sources agree on {own.agreement:.0%} of boxes."
    return ClassGrade(
        grade=grade,
        evidence=evidence + _looseness(Tested.total(own.by_frame.values())) * own.is_tested,
        advice=_DRAW * (grade != Grade.GOOD),
        misses_parts=grade != Grade.GOOD and leading.recall < GOOD_RECALL,
    )


def _untested(job: Job, class_id: int, tally: Tally) -> ClassGrade:
    """However sure its scores are, they may be sure of the wrong thing."""
    if source := job.users_source_of(class_id):
        evidence = f"Its boxes are from your {source}. Nothing has been tested."
        return ClassGrade(grade=Grade.WEAK, evidence=evidence, advice=_DRAW, misses_parts=True)
    if (is_sure := job.classes[class_id].guess_is_sure) is not None:
        found = (
            "It was found by its name alone"
            if is_sure
            else "Its name finds nothing for sure, so its boxes are doubtful"
        )
        return ClassGrade(
            grade=Grade.WEAK, evidence=f"{found}. Nothing has been tested.", advice=_DRAW, misses_parts=True
        )
    if not job.recipe.fits_dense:
        reason, advice = "the recipe turns off the dense source, and the trial with it", "An audit measures its labels."
    elif job.choice.is_waiting:
        reason, advice = "the run was made before classes were tried", "Run the same `expand` with --refit."
    else:
        reason, advice = "too few parts of it are known in the footage", _DRAW
    evidence = f"Nothing could be tested, since {reason}."
    if not tally.accepted and not tally.doubtful:
        advice = f"The footage may not show it. If it does, it is being missed. {advice}"
        evidence = f"Nothing resembles its templates. {evidence}"
    misses_parts = tally.doubtful > _MUDDLED * tally.accepted
    return ClassGrade(grade=Grade.WEAK, evidence=evidence, advice=advice, misses_parts=misses_parts)


def advice_on(grades: Mapping[str, ClassGrade]) -> list[str]:
    """Each piece of advice once, with the classes that it is for."""
    classes = defaultdict(list)
    for name, own in grades.items():
        if own.advice:
            classes[own.advice].append(name)
    return [f"For {', '.join(names)}: {advice}" for advice, names in classes.items()]
