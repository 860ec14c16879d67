"""`check`: anyone's labels become a run, whose queue is their likely errors."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from labelfactory.core.errors import InputError
from labelfactory.core.files import StrPath, fingerprint
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.recipe import Recipe, recipe_of
from labelfactory.core.wording import counted
from labelfactory.engine.base import LOCAL
from labelfactory.export.boxes_file import require_replaceable
from labelfactory.formats.image import Labels
from labelfactory.formats.pairing import Paired, pair
from labelfactory.formats.reading import read_labels
from labelfactory.labeling.templates.folder import check_class_name
from labelfactory.labeling.trial import FOLDS
from labelfactory.media.sampling import Sampling
from labelfactory.media.sources import Media, MediaFile, find_media
from labelfactory.pipeline.given_boxes import given_boxes, used_classes
from labelfactory.pipeline.job import require_frames, sources_of
from labelfactory.pipeline.suspecting import TooFewFramesError, check_frames, labelled_frames
from labelfactory.pipeline.update import update
from labelfactory.review import queue_file
from labelfactory.run.decisions import Decisions
from labelfactory.run.folder import Run
from labelfactory.run.given_boxes import GIVEN_NAME, GivenBoxes
from labelfactory.run.job import Job, PartClass, TrainedDetector
from labelfactory.run.verdicts.resolve import FrameKey
from labelfactory.run.verdicts.suspects import LIKELY, Problem, save_suspects

# Under this F1, the fits are wrong more often than right, and so are their suspicions.
USEFUL_F1 = 0.5
# A vendor's frames are worth a fit of their own from so many up.
_FRAMES_WORTH_A_FIT = 10


@dataclass(frozen=True)
class CheckResult:
    run: Path
    # It lists the suspects, with the likeliest error first.
    suspects_file: Path
    frames: int
    labels: int
    # By problem: all that are listed, and those whose suspicion is high.
    suspects: dict[str, int]
    likely: dict[str, int]
    # How well the fits agree with the labels on frames that they did not see.
    f1: float
    # What is wrong with each source that could not be read in full.
    problems: dict[str, str]


def check(
    media: Media, labels: StrPath, out: StrPath, recipe: Recipe | StrPath | None = None, progress: Progress = SILENT
) -> CheckResult:
    """Rank the likely errors in labels, and make the run `out`, in which they are reviewed and mended.

    Of the recipe, only `cameras`, `dataset`, `dense` and `device` apply.
    """
    run, settings, given = Run(out), recipe_of(recipe), read_labels(Path(labels))
    files = find_media(media, skip=[run.dataset])
    pairs = pair(given, files, progress)
    if (with_boxes := sum(bool(len(own.image.boxes)) for own in pairs)) < FOLDS:
        raise TooFewFramesError(with_boxes)
    if unlabelled := len(files) - len({own.source.name for own in pairs}):
        progress.say(f"Not checked: {counted(unlabelled, 'file')} of the media that the labels say nothing about.")
    require_replaceable(run.suspects_file, queue_file.KIND)
    with run.writing():
        job, boxes = _describe(run, given, pairs, settings, progress)
        boxes.save(run.plan_folder(job) / GIVEN_NAME)
        run.save_job(job)
        update(run, job, progress=progress)
        return _checked(run, run.decisions(), None, progress)


def check_import(run: Run | StrPath, progress: Progress = SILENT) -> CheckResult | None:
    """Check the frames of the run's last import, once it has learnt from them. None if they are too few for that."""
    run = Run.open(run)
    decisions, imports = run.decisions(), [batch for batch in run.log.read().values() if batch.imported]
    frames = {place.frame_key for batch in imports[-1:] for place in (*batch.marks, *batch.verdicts)}
    if not frames or (len(frames) < _FRAMES_WORTH_A_FIT and "dense" not in decisions.job.choice.fits):
        return None
    require_replaceable(run.suspects_file, queue_file.KIND)
    try:
        return _checked(run, decisions, frames, progress)
    except TooFewFramesError:
        return None


def _checked(run: Run, decisions: Decisions, frames: set[FrameKey] | None, progress: Progress) -> CheckResult:
    checked = check_frames(run, decisions, labelled_frames(decisions, frames), progress)
    # In a run of `check`, a box that has been reviewed is not asked about again. An import's have all been reviewed.
    save_suspects(run.suspects, checked.suspects, max(decisions.verdicts.batches, default="") if frames else "")
    listed = queue_file.write_suspects_file(run.decisions(), run.suspects_file)

    def counts(least: float) -> dict[str, int]:
        problems = Counter(listed["problem"][listed["contested"] >= least].tolist())
        return {problem.name.lower(): problems[problem] for problem in Problem}

    found = checked.frames, checked.labels, counts(0), counts(LIKELY), checked.f1
    return CheckResult(run.folder, run.suspects_file, *found, dict(decisions.counts.problems))


def _describe(
    run: Run, labels: Labels, pairs: Sequence[Paired[MediaFile]], recipe: Recipe, progress: Progress
) -> tuple[Job, GivenBoxes]:
    earlier = run.earlier_job()
    if earlier and not earlier.is_check:
        raise InputError(
            f"{run.folder} is not a run of `check`, and its labels would be replaced. Choose another --out."
        )
    classes = used_classes(labels)
    for name in classes:
        check_class_name(name)
    sources = sources_of(list(dict.fromkeys(own.source for own in pairs)), [], recipe, run, earlier, LOCAL, progress)
    with run.footage() as footage:
        boxes = given_boxes(labels, pairs, {own.name: own for own in sources}, classes, footage, progress)
    sure = {key: own.with_columns(score=np.ones(len(own), np.float32)) for key, own in boxes.frames.items()}
    boxes, labeled_frames = replace(boxes, frames=sure), defaultdict(list)
    for digest, index in sorted(boxes.frames):
        labeled_frames[digest].append(index)
    # Earlier classes keep their ids, which verdicts refer to.
    given = [PartClass(name=name, crops=[]) for name in classes]
    run_id, known = (earlier.run_id, earlier.classes) if earlier else run.log.restore_ids(given)
    digest, path = boxes.digest, labels.path.absolute()
    job = Job(
        run_id=run_id or fingerprint(["check", digest]),
        classes=[PartClass(name=name, crops=[]) for name in dict.fromkeys(part.name for part in (*known, *given))],
        look_alikes=[],
        sources=sorted(sources, key=lambda own: own.name),
        sampling=Sampling(fps=None),
        recipe=recipe,
        revisions={},
        labeled_frames=dict(labeled_frames),
        detector=TrainedDetector(
            path=path, digest=digest, architecture="given labels", classes=classes, threshold=0.5, is_labels=True
        ),
    )
    require_frames(job, run.selection(job))
    return job, boxes
