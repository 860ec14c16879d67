"""Scoring runs, trained detectors and predictions, against true boxes or on a run's test set."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError, UnreadableError
from labelfactory.core.files import StrPath
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.shapes import shapes_of
from labelfactory.detector.detector import FLOOR_SHARE, Detector
from labelfactory.detector.seen import SeenFrames
from labelfactory.engine.base import LOCAL
from labelfactory.formats.image import LabeledImage, Labels
from labelfactory.formats.pairing import pair
from labelfactory.formats.pictures import with_pictures
from labelfactory.formats.reading import read_labels
from labelfactory.labeling.extraction.candidates import in_region
from labelfactory.media.looks import look_of
from labelfactory.pipeline.frozen_frames import (
    FrozenSet,
    frozen_frames,
    learnt_by_detector_of,
    on_test_set,
    template_frame_test,
)
from labelfactory.pipeline.label_pictures import LabelPictures, pictures_of
from labelfactory.pipeline.learning import Need, decisions_of
from labelfactory.pipeline.shapes import make_shapes
from labelfactory.pipeline.versions import is_run, open_run
from labelfactory.quality.comparing import Comparison, compared, on_same_frames
from labelfactory.quality.evaluation import ALL_LEARNT, Evaluation, Scoring, classes_in, read_truth, run_scoring
from labelfactory.quality.grouping import scene_names
from labelfactory.quality.predictions import predictions_scoring
from labelfactory.quality.scoring import FrameRef, ScoredFrame, with_class_ids
from labelfactory.run.folder import Run
from labelfactory.run.footage import Footage
from labelfactory.run.job import Source
from labelfactory.run.versions.past import PastRun
from labelfactory.training.model_folder import CARD_NAME

# With more frames than this and no run to say what their scenes are, each video or folder is one.
_MAX_GROUPED_FRAMES = 4000


def evaluate(
    scored: StrPath, truth: StrPath | None = None, test_set: StrPath | None = None, progress: Progress = SILENT
) -> Evaluation:
    """Score a run, a model or any tool's predictions against true labels, or on a run's test set."""
    with scorings_of([scored], truth, test_set, None, progress) as (scoring,):
        return scoring.evaluation


def compare(
    new: StrPath,
    baseline: StrPath,
    truth: StrPath | None = None,
    test_set: StrPath | None = None,
    progress: Progress = SILENT,
) -> Comparison:
    """Score both on the same frames, and say whether the new one is `better`, `worse` or `not shown` to be either."""
    with scorings_of([new, baseline], truth, test_set, None, progress) as scorings:
        return comparison_of(*scorings)


def comparison_of(new: Scoring, baseline: Scoring) -> Comparison:
    return compared(new, baseline, _scenes_of([frame.ref for frame in new.frames]))


@contextmanager
def scorings_of(
    scored: Sequence[StrPath],
    truth: StrPath | None,
    test_set: StrPath | None,
    media_root: Path | None = None,
    progress: Progress = SILENT,
) -> Iterator[list[Scoring]]:
    """All are on the same frames, whose pictures can be read within the block.

    With neither `truth` nor `test_set`, the test set is the one that the first run has now.
    """
    if truth and test_set:
        raise InputError("Give --truth or --test-set, not both.")
    paths = list(map(Path, scored))
    runs = {path: open_run(path, media_root) for path in paths if is_run(path)}
    if lost := next((path for path in paths if path not in runs and not path.exists()), None):
        raise InputError(f"{lost} does not exist. Check the path.")
    with ExitStack() as stack:
        score: Callable[[Path], Scoring]
        if truth:
            labels, pictures = read_truth(Path(truth)), stack.enter_context(pictures_of(Path(truth), media_root))
            score = partial(_against_truth, runs, labels, pictures, media_root, stack, progress)
        else:
            owner = open_run(test_set, media_root) if test_set else _first_of(runs)
            footage = stack.enter_context(owner.footage())
            score = partial(_on_test_set, runs, frozen_frames(owner, decisions_of(owner, Need.SEEN), footage), progress)
        yield on_same_frames(list(map(score, paths)))


def _first_of(runs: dict[Path, Run]) -> Run:
    if not runs:
        raise InputError("Only a run has a test set of its own. Name that run with --test-set, or give --truth.")
    return run.present if isinstance(run := next(iter(runs.values())), PastRun) else run


def _is_model(path: Path) -> bool:
    return (path / CARD_NAME).exists()


def _against_truth(
    runs: dict[Path, Run],
    truth: Labels,
    pictures: LabelPictures,
    media_root: Path | None,
    stack: ExitStack,
    progress: Progress,
    path: Path,
) -> Scoring:
    if path in runs:
        return _run_against(runs[path], truth, stack.enter_context(runs[path].footage()), progress)
    if _is_model(path):
        return _model_against(path, truth, pictures, media_root, progress)
    return predictions_scoring(path, truth, pictures, progress)


def _run_against(run: Run, truth: Labels, footage: Footage, progress: Progress) -> Scoring:
    decisions = decisions_of(run, Need.LEARNT, progress)
    has_outlines = any(shape.has_outline for image in truth.images for shape in shapes_of(image.boxes))
    job = decisions.job
    has_media = all(footage.is_there(source) for source in job.sources if source.readable)
    if not (has_media or job.detector or job.origins_key or any(own.template_source for own in truth.images)):
        raise InputError(
            f"The media of {run} is not all there, and the run does not know which frames its templates were cut "
            "from, which would flatter it. Give --media-root, or mark those frames of the truth with "
            '"template_source": true.'
        )
    make = partial(make_shapes, run, decisions, footage, LOCAL, progress, is_export=False)
    make_if_wanted = make if has_media and has_outlines and run.shapes(decisions) else None
    tests = template_frame_test(run, job, footage), learnt_by_detector_of(job, footage, progress)
    return run_scoring(decisions, truth, footage, *tests, make_if_wanted, progress)


def _model_against(
    model: Path, truth: Labels, pictures: LabelPictures, media_root: Path | None, progress: Progress
) -> Scoring:
    detector = Detector(model)
    pairs = sorted(with_pictures(truth, media_root, progress), key=lambda own: (own.source.name, own.index))
    wanted, footage, frames = [own for own in pairs if not own.image.template_source], pictures.footage, []
    for own, source in zip(wanted, pictures.sources_of([own.source for own in wanted]), strict=True):
        if not source.readable or (source.is_video and not 0 <= own.index < len(footage.timeline(source))):
            raise InputError(f"A frame of {source.name} that {truth.path} labels cannot be read.")
        time_s = float(footage.timeline(source).time(own.index)) if source.is_video else None
        ref = FrameRef.of_source(source, own.index, time_s, footage)
        ref = ref if source.is_video else replace(FrameRef.of_image(own.image, None), picture=ref.picture)
        frames.append(
            (source, own.index, time_s, ScoredFrame((0, 0), Boxes([]), own.image, "default", ref, own.image.number))
        )
    if not (unseen := list(_detected(model, detector, frames, footage, progress))):
        raise InputError(ALL_LEARNT.format(truth=truth.path))
    lost = sum(image.status != "not done" for image in truth.images) - len(pairs)
    left_out = lost, len(pairs) - len(wanted), len(wanted) - len(unseen)
    return Scoring(unseen, detector.card.classes, str(truth.path), classes_in(truth), *left_out)


def _detected(
    model: Path,
    detector: Detector,
    frames: Sequence[tuple[Source, int, float | None, ScoredFrame]],
    footage: Footage,
    progress: Progress,
) -> Iterator[ScoredFrame]:
    """Those of the frames that the detector was not trained on or beside, with its boxes as `detect` gives them."""
    seen, threshold = SeenFrames(model, detector.card), detector.card.threshold
    with progress.stage("Running the detector", len(frames), "frames") as advance:
        for source, index, time_s, frame in frames:
            if not (seen.has_frame(source.digest, time_s) or seen.has_name(source.name)):
                picture = _picture(footage, source, index)
                if not seen.has_copy(picture, frame.truth.at_size(picture.size).boxes.xyxy):
                    found = in_region(detector.find(picture, FLOOR_SHARE * threshold), source, picture.size)
                    yield replace(frame, size=picture.size, found=found.take(found["score"] >= threshold))
            advance(1)


def _picture(footage: Footage, source: Source, index: int) -> Image.Image:
    try:
        return footage.picture(source, index)
    except UnreadableError as error:
        raise InputError(f"A test frame of {source.name} cannot be read: {error}.") from None


def _on_test_set(runs: dict[Path, Run], truth: FrozenSet, progress: Progress, path: Path) -> Scoring:
    if path in runs:
        return on_test_set(runs[path], decisions_of(runs[path], Need.LEARNT, progress), truth, progress)
    if not _is_model(path):
        return _labels_on_test_set(read_labels(path), truth)
    detector = Detector(path)
    frames = [
        (own.source, key[1], own.time_s, own.scored((0, 0), Boxes([]))) for key, own in sorted(truth.frames.items())
    ]
    if not (unseen := list(_detected(path, detector, frames, truth.footage, progress))):
        raise InputError(f"{path} was trained on or beside every test frame. Train it again, now that they are frozen.")
    return truth.scoring(unseen, detector.card.classes, learnt_frames=len(frames) - len(unseen))


def _labels_on_test_set(labels: Labels, truth: FrozenSet) -> Scoring:
    sources = list({own.source.name: own.source for own in truth.frames.values()}.values())
    given = {(own.source.digest, own.index): own.image for own in pair(labels, sources, SILENT, with_implied=True)}
    names, nothing, frames = sorted(classes_in(labels)), LabeledImage("", Boxes([], name=[], score=[])), []
    for key, own in sorted(truth.frames.items()):
        if key in given or not labels.lists_empty_frames:
            size = _picture(truth.footage, own.source, key[1]).size
            frames.append(own.scored(size, with_class_ids(given.get(key, nothing).at_size(size).boxes, names)))
    if not frames:
        raise InputError(f"{labels.path} has none of the test frames. Check the names of its pictures.")
    return truth.scoring(frames, names, not_sampled=len(truth.frames) - len(frames))


def _scenes_of(refs: Sequence[FrameRef]) -> list[str]:
    """A run's scenes, or else those that the pictures show, or else the videos and folders."""
    if any(ref.scene for ref in refs):
        return [ref.scene or ref.place for ref in refs]
    places, looks = [ref.place for ref in refs], []
    for ref in refs if len(refs) <= _MAX_GROUPED_FRAMES else ():
        if (picture := ref.picture()) is None:
            break
        looks.append(look_of(picture))
    if len(looks) < len(refs):
        return places
    groups, members = scene_names(np.stack(looks), places), defaultdict(list)
    for group, ref in zip(groups, refs, strict=True):
        members[group].append(ref)
    names = {}
    for group, own in members.items():
        is_one_place = len({ref.place for ref in own}) == 1 < len(members) and len(own) == places.count(own[0].place)
        names[group] = own[0].place if is_one_place else f"{group}, as on {own[0].in_words}"
    return [names[group] for group in groups]
