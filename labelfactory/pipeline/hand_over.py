"""The first half of a hand-over: the teacher labels a sample, and a small detector is trained on it."""

import shutil
from functools import partial

from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.recipe import HandOverSettings
from labelfactory.detector.card import DetectorCard
from labelfactory.detector.examples import NoBoxesError, read_examples
from labelfactory.detector.training import DetectorSettings, train_on_datasets
from labelfactory.engine.base import Engine
from labelfactory.export.dataset import write_dataset
from labelfactory.pipeline.deciding import decide
from labelfactory.pipeline.extracting import extract_candidates
from labelfactory.pipeline.worker import Worker
from labelfactory.quality.audit import Audit
from labelfactory.run.folder import Run
from labelfactory.run.footage import Selection, count_frames, thinned
from labelfactory.run.job import Job
from labelfactory.run.student import Student

# With fewer frames left than this many samples, the teacher is done sooner alone.
_WORTH_IT_FROM = 2


def train_student(run: Run, job: Job, worker: Worker, engine: Engine, progress: Progress) -> None:
    """Do nothing where the job does not hand over, has its student, or has too little left to need one."""
    if job.detector or not job.recipe.hands_over:
        return
    settings, student, selection = job.recipe.hand_over, run.student(job), run.selection(job)

    def left_of(frames: Selection) -> int:
        return max(sum(map(len, run.unfinished(job, frames, name))) for name in job.candidate_sources)

    if not left_of(selection):
        return
    if not student.is_made:
        sample = job.model_copy(
            update={
                "carry": False,
                "labeled_frames": {},
                "sampling": job.sampling.model_copy(update={"sample": settings.sample}),
                "recipe": job.recipe.model_copy(update={"hand_over": HandOverSettings()}),
            }
        )
        # The sample's frames count as left, or a kill after they are processed could change the answer.
        left = left_of(selection) + settings.sample - left_of(thinned(selection, settings.sample))
        if min(left, count_frames(selection)) < _WORTH_IT_FROM * settings.sample:
            progress.say(f"No hand-over: it pays only with {_WORTH_IT_FROM * settings.sample:,} frames to do.")
            return
        progress.say(f"Hand-over: the teacher labels {settings.sample:,} frames for a small detector to learn from.")
        sample = extract_candidates(run, sample, worker, engine, None, progress)
        student.finish(sample, _teach(run, sample, settings, student, engine, progress))
        for scaffold in ("decisions", "dataset"):
            shutil.rmtree(student.folder / scaffold)
    if refusal := student.refusal():
        progress.say(f"No hand-over: {refusal}. A larger hand_over.sample, or more minutes, would try again.")


def _teach(
    run: Run,
    sample: Job,
    settings: HandOverSettings,
    student: Student,
    engine: Engine,
    progress: Progress,
) -> str:
    """Return why the student cannot be trusted, if it cannot."""
    recipe = sample.recipe
    decisions = decide(run, sample, progress, into=student.folder / "decisions")
    dataset, whole = student.folder / "dataset", recipe.dataset.model_copy(update={"max_images": None})
    with run.footage() as footage:
        write_dataset(decisions, Audit(), footage, "yolo", dataset, whole, progress, engine)
    removed = [name for name in sample.class_names if name not in sample.present_classes.values()]
    training = DetectorSettings(
        minutes=settings.minutes,
        steps=settings.steps,
        device=recipe.device,
        precision=recipe.precision,
        without=removed,
    )
    train = partial(train_on_datasets, [dataset.absolute()], student.model.absolute(), training)
    try:
        examples = read_examples([dataset], removed, SILENT)
        held_out = {class_id for example in examples.val for class_id in example.boxes["class_id"].tolist()}
        if unscored := [name for class_id, name in enumerate(examples.classes) if class_id not in held_out]:
            return (
                f"the sample has no validation boxes of {', '.join(unscored)}, so nothing could test the small detector"
            )
        return _weakness(engine.call(train, recipe.device, progress), settings.min_agreement)
    except NoBoxesError:
        return "the sample has no training boxes of some class"


def _weakness(card: DetectorCard, min_agreement: float) -> str:
    weak = [name for name, score in card.by_class.items() if score.f1 < min_agreement]
    return f"the small detector does not find {', '.join(weak)} as the teacher does" if weak else ""
