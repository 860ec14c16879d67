"""Training a detector on runs: bring their datasets up to date first, and compare it with them afterwards."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from labelfactory.core.arrays import spread
from labelfactory.core.errors import InputError, UnreadableError
from labelfactory.core.files import StrPath, paths_of
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.wording import counted
from labelfactory.detector.card import USEFUL_F1, DetectorCard
from labelfactory.detector.detector import Detector
from labelfactory.detector.examples import lineage_of
from labelfactory.detector.training import FILE_NAMES, DetectorSettings, train_on_datasets
from labelfactory.export.lineage import Lineage
from labelfactory.labeling.extraction.candidates import in_region
from labelfactory.pipeline.export import export_dataset
from labelfactory.pipeline.learning import learn
from labelfactory.pipeline.summary import has_current_dataset
from labelfactory.pipeline.versions import is_run, open_run, version_of
from labelfactory.quality.audit import audit_of
from labelfactory.quality.grades import Grade, grades_of
from labelfactory.run.folder import Run
from labelfactory.run.frames import save_frames
from labelfactory.run.versions.past import PastRun
from labelfactory.training.model_folder import work_folder

_MAX_FRAMES = 300


class Trained(NamedTuple):
    card: DetectorCard
    # For each dataset that is a run and could be compared, how many of its boxes the detector disagrees with.
    contested: dict[Path, int]


def train_detector(
    datasets: StrPath | Iterable[StrPath],
    out: StrPath,
    settings: DetectorSettings | None = None,
    progress: Progress = SILENT,
    media_root: StrPath | None = None,
) -> Trained:
    """Train on runs, their versions or labelled pictures, and write the model folder `out`. Calling it again resumes.

    `media_root` holds the pictures of labels that do not lie with them, or the media of a run if that has moved.
    """
    datasets, out, root = paths_of(datasets), Path(out), None if media_root is None else Path(media_root)
    opened = {path: open_run(own, root) for path in datasets if is_run(own := _run_folder_of(path))}
    opened = {path: run for path, run in opened.items() if run.has_decisions}
    runs, contested = [run for run in opened.values() if not isinstance(run, PastRun)], {}
    for run in runs:
        # An older dataset would lack corrections, and could hold frames that are now the test set's.
        if not has_current_dataset(run, run.sound_decisions()):
            learn(run, progress)
    # Only people's boxes of a failed class are in the dataset, so its other parts would be taught as background.
    settings = settings or DetectorSettings()
    failed = {name for run in opened.values() for name in _failed_in(run)} - set(settings.without)
    if failed:
        progress.say(f"Left out, since they are graded failed: {', '.join(sorted(failed))}.")
        settings = settings.model_copy(update={"without": [*settings.without, *sorted(failed)]})
    lineage = [_lineage_of(path, opened.get(path)) for path in dict.fromkeys(datasets)]
    on_disk = [
        _written(past, out, progress) if isinstance(past := opened.get(own), PastRun) else own for own in datasets
    ]
    card = train_on_datasets(on_disk, out, settings, progress, root, lineage)
    for run in runs if card.overall.f1 >= USEFUL_F1 else []:
        try:
            contested[run.folder] = give_second_opinion(out, run, progress, settings.device)
        except InputError as error:
            progress.say(f"The detector was not compared with {run.folder}: {error}")
    return Trained(card, contested)


def _run_folder_of(path: Path) -> Path:
    """A run's own dataset stands for the run, since it too must have the latest verdicts."""
    folder = path.parent if path.name == "data.yaml" else path
    return folder.parent if Run(folder.parent).dataset == folder else path


def _lineage_of(path: Path, run: Run | None) -> Lineage:
    lineage = Lineage.of(decisions := run.decisions(), version_of(run, decisions)) if run else lineage_of(path)
    folder = run.folder if run else path.parent if path.name == "data.yaml" else path
    return lineage.model_copy(update={"name": folder.resolve().name.encode(errors="replace").decode()})


def _written(run: PastRun, model: Path, progress: Progress) -> Path:
    """A version has no pictures of its own. They are kept for as long as the training is unfinished."""
    dataset = work_folder(model, FILE_NAMES, DetectorCard) / f"dataset-{run.job().run_id}-{run.version.version}"
    export_dataset(run, "yolo", dataset, progress=progress)
    return dataset


def give_second_opinion(model: Path, run: Run, progress: Progress = SILENT, device: str = "auto") -> int:
    """Store the detector's boxes on a spread of the run's frames, and return how many boxes it contests."""
    detector, decisions = Detector(model, device=device), run.decisions()
    ids = {name: class_id for class_id, name in decisions.job.present_classes.items()}
    class_ids = np.array([ids.get(name, -1) for name in detector.card.classes])
    chosen, frames = set(spread(decisions.counts.total.frames, _MAX_FRAMES)), []
    with run.footage() as footage, progress.stage("Comparing with the run", len(chosen), "frames") as advance:
        for source, frame in decisions.frames_at(chosen):
            with suppress(UnreadableError):
                picture = footage.picture(source, frame.index)
                found = in_region(detector.find(picture), source, picture.size)
                found = found.with_columns(class_id=class_ids[found["class_id"]])
                boxes = found.take(found["class_id"] >= 0)
                frames.append(replace(frame, origin=source.digest, boxes=boxes, thumbnail=frame.thumbnail.copy()))
            advance(1)
    # A person has checked the whole of a complete frame, so nothing on it is contested.
    if not (compared := sum((own.origin, own.index) not in decisions.verdicts.complete for own in frames)):
        raise InputError("each frame that was chosen for that is marked complete, or cannot be read.")
    progress.say(f"The detector was compared with {run.folder} on {counted(compared, 'frame')}.")
    save_frames(run.second_opinion, frames)
    decisions = run.decisions()
    stored = decisions.frames(lambda source, index: (source.digest, index) in decisions.verdicts.second_opinion)
    return sum(int(np.count_nonzero(frame.boxes.columns.get("contested", 0))) for _, frame in stored)


def _failed_in(run: Run) -> list[str]:
    if isinstance(run, PastRun):
        return run.decisions().failed
    grades = grades_of(decisions := run.decisions(), audit_of(decisions, run.queues.read()))
    return [name for name, own in grades.items() if own.grade == Grade.FAILED]
