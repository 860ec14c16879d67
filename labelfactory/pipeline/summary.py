"""Where a run stands."""

from pathlib import Path
from typing import Annotated

from labelfactory.core.files import StrPath
from labelfactory.core.stored import KeepsKeys, stored_as
from labelfactory.export.choosing import HELD_BACK, REPEATS_TEST_FRAME, TEST_FRAME
from labelfactory.export.dataset import DatasetCounts, read_contents
from labelfactory.pipeline.versions import open_run
from labelfactory.quality.audit import Audit, audit_of
from labelfactory.quality.curve import LearningCurve, learning_curve
from labelfactory.quality.grades import ClassGrade, Grade, advice_on, grades_of
from labelfactory.quality.scene_table import SceneSummary, scene_summaries, scene_table
from labelfactory.quality.statements import statements
from labelfactory.report.pages import render
from labelfactory.run.decisions import DECIDE_AGAIN, Counts, Decisions, Tally, Thresholds
from labelfactory.run.folder import Run
from labelfactory.run.footage import count_frames
from labelfactory.run.job import Job
from labelfactory.run.plan import Prompt
from labelfactory.run.scenes import NextFrame, Stretch
from labelfactory.run.versions.past import PastRun

_UNFREEZE = "Add footage, or release the test set with `labelfactory review unfreeze`."
_REMEDIES = {
    TEST_FRAME: _UNFREEZE,
    REPEATS_TEST_FRAME: _UNFREEZE,
    HELD_BACK: "Review the doubtful boxes, or add templates, or look-alikes in _not.",
}


class RunResult(KeepsKeys):
    total: Tally
    by_class: dict[str, Tally]
    # Empty unless the recipe names cameras.
    by_camera: dict[str, Tally]
    by_reason: dict[str, int]
    unreadable_frames: int
    # Frames whose boxes were carried from keyframes, and frames that the small detector of a hand-over labelled.
    carried_frames: int
    handed_over_frames: int
    shortcuts: str
    thresholds: Annotated[Thresholds, stored_as("cuts")]
    dataset: DatasetCounts | None
    audit: Audit


class RunSummary(KeepsKeys):
    run: Path
    scenes: list[SceneSummary] = []
    # Each class's grade, with the evidence and the advice for it. They are empty until the run is finished.
    grades: dict[str, Grade] = {}
    grade_details: dict[str, ClassGrade] = {}
    finished: bool
    # The version of its dataset, and whether that was asked for as `RUN@VERSION`.
    version: str = ""
    is_past: bool = False
    # It covers only part of the footage.
    pilot: bool
    classes: list[str]
    sources: int
    frames_sampled: int
    frames_done: Annotated[int, stored_as("frames_looked_at")]
    prompts: dict[str, list[Prompt]]
    # What is wrong with each source that could not be read in full.
    problems: dict[str, str]
    notes: list[str]
    result: RunResult | None
    # It is a run of `detect`.
    is_detected: bool = False
    has_unfamiliar_footage: bool = False
    unfamiliar_stretches: list[Stretch] = []
    next_frames: list[NextFrame] = []
    learning_curve: LearningCurve | None = None

    @property
    def failed(self) -> list[str]:
        return [name for name, grade in self.grades.items() if grade == Grade.FAILED]

    def _repr_html_(self) -> str:
        return render(
            "summary.html",
            summary=self,
            statements=statements,
            table=scene_table(self.scenes),
            advice=advice_on(self.grade_details),
        ).decode()


def summarise(run: Run | StrPath, job: Job | None = None) -> RunSummary:
    """Say how far a run has come, and what it found. `job` stands in for the stored one."""
    run = open_run(run)
    job = job or run.job()
    selection, evidence = run.selection(job), run.all_evidence(job)
    prompts: dict[str, list[Prompt]] = {}
    plan = run.stored_plan(job)
    for prompt in plan.prompts_with_weight if plan else []:
        if job.weight_of(job.first_source, prompt.class_id):
            prompts.setdefault(job.class_names[prompt.class_id], []).append(prompt)
    sampled = count_frames(selection)
    summary = RunSummary(
        run=run.folder,
        finished=job.finished,
        pilot=job.sampling.is_pilot,
        classes=job.class_names,
        sources=len(job.sources),
        frames_sampled=sampled,
        frames_done=sampled - max(sum(len(own.missing(*pair)) for pair in selection) for own in evidence),
        prompts=prompts,
        problems={source.name: source.problem for source in job.sources if source.problem},
        notes=[],
        result=None,
        is_detected=job.command == "detect",
    )
    summary.notes += [
        f"{path} is damaged, and is passed over. It holds no verdict, so you may delete it."
        for path in run.queues.damaged()
    ]
    if job.finished and (decisions := run.sound_decisions()) is None:
        summary.notes.append(f"Something in {run.decisions_folder} is damaged or missing. {DECIDE_AGAIN}")
    elif job.finished and decisions:
        contents = read_contents(run.dataset)
        counts, dataset = decisions.counts, contents.counts if contents else None
        summary.version = contents.lineage.version if contents and contents.lineage else ""
        if isinstance(run, PastRun):
            summary.version, summary.is_past = run.version.version, True
            dataset = DatasetCounts.model_validate(run.version.model_dump())
        audit = audit_of(decisions, run.queues.read())
        summary.problems, summary.grade_details = counts.problems, grades_of(decisions, audit)
        summary.grades = {name: own.grade for name, own in summary.grade_details.items()}
        summary.scenes = scene_summaries(decisions, audit)
        summary.learning_curve = None if job.detector else learning_curve(decisions.job, summary.scenes)
        summary.has_unfamiliar_footage = decisions.scenes.has_unfamiliar_footage
        summary.unfamiliar_stretches = decisions.scenes.survey.stretches
        summary.next_frames = [] if summary.is_past else decisions.listed_frames()
        summary.notes += notes_on(job, counts, dataset) + notes_on_scenes(decisions)
        if not (summary.is_past or has_current_dataset(run, decisions)):
            cause = "older than some verdicts" if contents else "damaged or missing"
            summary.notes.append(f"The dataset is {cause}. Run `labelfactory review pull`, which makes it again.")
        summary.result = RunResult(
            total=counts.total,
            by_class=counts.by_class,
            by_camera=counts.by_camera if job.recipe.cameras else {},
            by_reason={reason.name.lower(): count for reason, count in sorted(counts.by_reason.items())},
            unreadable_frames=counts.unreadable_frames,
            carried_frames=counts.carried_frames,
            handed_over_frames=counts.handed_over_frames,
            shortcuts=counts.shortcuts,
            thresholds=decisions.thresholds,
            dataset=dataset,
            audit=audit,
        )
    return summary


def has_current_dataset(run: Run, decisions: Decisions | None) -> bool:
    """Whether the run's own dataset is whole, and has learnt from every verdict."""
    if decisions is None or run.refreshing.exists() or not decisions.has_learnt_all:
        return False
    if (contents := read_contents(run.dataset)) is None:
        return bool(decisions.job.detector and not decisions.verdicts.batches)  # Such a run has no dataset.
    return contents.log_key == decisions.index.log_key


def notes_on_scenes(decisions: Decisions) -> list[str]:
    """Why it cannot be told whether some footage is familiar."""
    if decisions.job.is_check or all(scene.familiar is not None for scene in decisions.scenes.all):
        return []
    if not decisions.job.detector:
        return ["Frames that an earlier release stored are not grouped into scenes. Run the same `expand` again."]
    return [
        "The detector cannot tell whether footage is unfamiliar, since its folder or this run does not hold what it "
        "was trained on. Train it again, and run `detect` again."
    ]


def notes_on(job: Job, counts: Counts, dataset: DatasetCounts | None) -> list[str]:
    """What the user should know or act on."""
    notes = [job.pilot_notice] if job.pilot_notice else []
    if job.command == "detect" and (absent := [name for name, tally in counts.by_class.items() if not tally.accepted]):
        notes.append(f"The detector finds no {', '.join(absent)} in this footage.")
    if job.choice.is_waiting:
        notes.append("This run was made before there was a dense source. To try it, run `expand` again with --refit.")
    if dataset and counts.total.accepted and not dataset.boxes:
        causes = "; ".join(f"{reason} ({count:,})" for reason, count in dataset.left_out.items())
        remedies = dict.fromkeys(_REMEDIES[reason] for reason in dataset.left_out if reason in _REMEDIES)
        notes.append(" ".join([f"The dataset has no boxes, since these frames were left out: {causes}.", *remedies]))
    elif dataset and counts.total.accepted and not dataset.val and job.recipe.dataset.val_share:
        notes.append("There is too little distinct footage for a validation set. Add more before training.")
    return notes + job.findings
