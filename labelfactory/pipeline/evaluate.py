"""Scoring runs, trained detectors and predictions, against true boxes or on a run's test set."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from labelfactory.core.errors import InputError
from labelfactory.core.files import StrPath
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.shapes import shapes_of
from labelfactory.detector.card import DetectorCard
from labelfactory.detector.detector import Detector
from labelfactory.engine.base import LOCAL
from labelfactory.formats.image import Labels
from labelfactory.formats.pictures import with_pictures
from labelfactory.formats.reading import read_labels
from labelfactory.labeling.sources.detector import detected_frames
from labelfactory.pipeline.frozen_frames import (
    extracted_test_frames,
    frozen_frames,
    score_on_test_set,
    scored_on_test_frames,
    template_frame_test,
)
from labelfactory.pipeline.learning import Need, decisions_of
from labelfactory.pipeline.shapes import make_shapes
from labelfactory.quality.evaluation import Evaluation, ScoredFrame, score_against, score_frames
from labelfactory.quality.predictions import score_predictions
from labelfactory.run.folder import Run
from labelfactory.run.footage import Footage, take_in
from labelfactory.run.outcomes import Reason
from labelfactory.run.verdicts.log import Place
from labelfactory.run.verdicts.resolve import nearness_to
from labelfactory.training.model_folder import CARD_NAME


def evaluate(
    scored: StrPath, truth: StrPath | None = None, test_set: StrPath | None = None, progress: Progress = SILENT
) -> Evaluation:
    """Score a run, a model or any tool's predictions against true labels, or a run or a model on a run's test set."""
    true, owner = (None if path is None else Path(path) for path in (truth, test_set))
    return score_all([Path(scored)], true, owner, None, progress)[Path(scored)]


def score_all(
    paths: Sequence[Path],
    truth: Path | None,
    test_set: Path | None,
    media_root: Path | None = None,
    progress: Progress = SILENT,
) -> dict[Path, Evaluation]:
    """With neither `truth` nor `test_set`, the test set is the first run's."""
    if truth and test_set:
        raise InputError("Give --truth or --test-set, not both.")
    if truth:
        labels = read_labels(truth)
        return {path: _against_truth(path, labels, media_root, progress) for path in paths}
    runs = {path: Run.open(path, media_root) for path in paths if not _is_model(path)}
    if (owner := Run.open(test_set, media_root) if test_set else next(iter(runs.values()), None)) is None:
        raise InputError("A model has no test set of its own. Name the run that has one, with --test-set.")
    return {
        path: evaluate_on_test_set(runs[path], owner, progress)
        if path in runs
        else evaluate_model(path, owner, progress)
        for path in paths
    }


def _is_model(path: Path) -> bool:
    return not Run(path).has_job and (path / CARD_NAME).exists()


def _against_truth(path: Path, truth: Labels, media_root: Path | None, progress: Progress) -> Evaluation:
    if _is_model(path):
        return _model_against(Detector(path), truth, media_root, progress)
    if not Run(path).has_job:
        return score_predictions(path, truth, progress)
    decisions = decisions_of(run := Run(path, media_root), Need.LEARNT, progress)
    has_outlines = any(shape.has_outline for image in truth.images for shape in shapes_of(image.boxes))
    job = decisions.job
    with run.footage() as footage:
        has_media = all(footage.is_there(source) for source in job.sources if source.readable)
        if not (has_media or job.detector or job.origins_key or any(own.template_source for own in truth.images)):
            raise InputError(
                f"The media of {path} is not all there, and the run does not know which frames its templates were cut "
                "from, which would flatter it. Give --media-root, or mark those frames of the truth with "
                '"template_source": true.'
            )
        make = partial(make_shapes, run, decisions, footage, LOCAL, progress, is_export=False)
        make_if_wanted = make if has_media and has_outlines and run.shapes(decisions) else None
        return score_against(decisions, truth, template_frame_test(run, job, footage), make_if_wanted, progress)


def _model_against(detector: Detector, truth: Labels, media_root: Path | None, progress: Progress) -> Evaluation:
    """Frames that it was trained on or beside are left out, where it knows them."""
    pairs = sorted(with_pictures(truth, media_root, progress), key=lambda own: (own.source.name, own.index))
    is_learnt, wanted = _learnt_by(detector.card), [own for own in pairs if not own.image.template_source]

    def frames(scratch: Path, footage: Footage) -> Iterator[ScoredFrame]:
        files = list(dict.fromkeys(own.source for own in wanted))
        sources = dict(zip(files, take_in(files, {}, scratch, [], SILENT), strict=True))
        with progress.stage("Running the detector", len(wanted), "frames") as advance:
            for own in wanted:
                source = sources[own.source]
                if not source.readable or (source.is_video and not 0 <= own.index < len(footage.timeline(source))):
                    raise InputError(f"A frame of {source.name} that {truth.path} labels cannot be read.")
                time_s = float(footage.timeline(source).time(own.index)) if source.is_video else None
                if not is_learnt(source.digest, time_s):
                    picture = footage.picture(source, own.index)
                    yield ScoredFrame(picture.size, detector.find(picture), own.image)
                advance(1)

    with tempfile.TemporaryDirectory() as scratch, Footage(Path(scratch)) as footage:
        result = score_frames(frames(Path(scratch), footage), detector.card.classes, str(truth.path))
    if not result.frames:
        raise InputError(f"The detector was trained on or beside every frame of {truth.path}. Label other footage.")
    return replace(result, template_frames=len(pairs) - len(wanted), learnt_frames=len(wanted) - result.frames)


def _learnt_by(card: DetectorCard) -> Callable[[str, float | None], bool]:
    return nearness_to(
        Place(digest=digest, index=0, time_s=time) for digest, times in card.frames_seen.items() for time in times
    )


def evaluate_on_test_set(run: Run, owner: Run, progress: Progress = SILENT) -> Evaluation:
    decisions = decisions_of(run, Need.LEARNT, progress)
    return score_on_test_set(run, decisions, owner, frozen_frames(owner, decisions_of(owner, Need.SEEN)), progress)


def evaluate_model(model: Path, owner: Run, progress: Progress = SILENT) -> Evaluation:
    """Score a trained detector on a run's test set, apart from any frames that it was trained on or beside."""
    truth, detector = frozen_frames(owner, decisions_of(owner, Need.SEEN)), Detector(model)
    card, is_learnt = detector.card, _learnt_by(detector.card)
    wanted = {key: frame for key, frame in truth.items() if not is_learnt(key[0], frame.time_s)}
    if not wanted:
        raise InputError(
            f"{model} was trained on or beside every test frame. Train it again, now that they are frozen."
        )
    decided = []
    for seen, test in extracted_test_frames(partial(detected_frames, detector), owner, wanted, progress):
        boxes = seen.boxes.take(seen.boxes["score"] >= card.threshold)
        decided.append(
            (test.source, replace(seen, boxes=boxes.with_columns(reason=np.full(len(boxes), Reason.DETECTED))), test)
        )
    return scored_on_test_frames(decided, card.classes, owner, len(truth) - len(wanted))
