"""Found boxes against true ones."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.wording import counted
from labelfactory.formats.image import Labels
from labelfactory.formats.pairing import pair
from labelfactory.formats.reading import read_labels
from labelfactory.quality.changes import changes_between, side_by_side
from labelfactory.quality.coco_metrics import CocoMetrics
from labelfactory.quality.matching import average_precision
from labelfactory.quality.scoring import FrameRef, Judged, ScoredFrame, class_ids_of, scene_in
from labelfactory.run.decisions import Decisions
from labelfactory.run.footage import Footage
from labelfactory.run.frames import Frame
from labelfactory.run.job import Source
from labelfactory.run.outcomes import State, in_state
from labelfactory.run.shapes import Frames, Shapes

ALL_LEARNT = "The detector was trained on or beside every frame of {truth}. Label other footage."
# A wrong box that overlaps a missed part of its class by this much is a bad box of that part.
_BAD_BOX_IOU = 0.1


@dataclass(frozen=True)
class Score:
    precision: float
    recall: float
    f1: float
    ap50: float
    found: int
    true: int

    @classmethod
    def of(cls, marks: list[tuple[float, bool]], true: int) -> Self:
        scores, right = np.array([score for score, _ in marks]), np.array([hit for _, hit in marks], bool)
        hits, found = int(right.sum()), len(marks)
        shares = (hits / max(found, 1), hits / max(true, 1), 2 * hits / max(found + true, 1))
        precision, recall, f1 = (round(share, 3) for share in shares)
        return cls(precision, recall, f1, round(average_precision(scores, right, true), 3), found, true)


@dataclass(frozen=True)
class FullScore(Score):
    # COCO's mAP50-95 of the boxes, and of the masks where both sides have some. None with no true box.
    map: float | None
    mask_map: float | None


@dataclass(frozen=True)
class Evaluation:
    overall: FullScore
    by_class: dict[str, FullScore]
    by_camera: dict[str, FullScore]
    frames: int
    # Truth that was not scored: classes that the run lacks, and frames that it did not sample or has learnt from.
    other_classes: list[str]
    frames_not_sampled: int = 0
    template_frames: int = 0
    learnt_frames: int = 0
    # In a comparison: frames that could not score another, and its own classes that the truth says nothing of.
    unshared_frames: int = 0
    unlabelled_classes: list[str] = field(default_factory=list)

    @property
    def not_scored(self) -> list[str]:
        """What was left out, a phrase for each reason. It goes wherever the scores are shown."""
        frames = {
            "of the truth that it did not sample": self.frames_not_sampled,
            "that templates were cut from": self.template_frames,
            "that it has learnt from, or beside": self.learnt_frames,
            "that could not score what it is compared with": self.unshared_frames,
        }
        classes = {"that it lacks": self.other_classes, "that the truth lacks": self.unlabelled_classes}
        phrases = [f"{counted(count, 'frame')} {reason}" for reason, count in frames.items() if count]
        return phrases + [f"classes {reason} ({', '.join(own)})" for reason, own in classes.items() if own]


@dataclass(frozen=True)
class Scoring:
    """The frames that score one model, and the counts of those that do not."""

    frames: list[ScoredFrame]
    # The classes that are scored.
    names: list[str]
    truth_name: str
    # Those that the truth labels, even if it has no box of them.
    true_names: Collection[str]
    frames_not_sampled: int = 0
    template_frames: int = 0
    learnt_frames: int = 0
    unshared_frames: int = 0
    unlabelled_classes: Sequence[str] = ()

    def __post_init__(self) -> None:
        used = sorted({name for frame in self.frames for name in frame.truth.boxes["name"].tolist()})
        if used and (class_ids_of(used, self.names) < 0).all():
            raise InputError(
                f"{self.truth_name} has the classes {', '.join(used)}, "
                f"and what is scored has {', '.join(self.names)}. Make the names agree."
            )

    @cached_property
    def judged(self) -> list[Judged]:
        return [Judged.of(frame, self.names) for frame in self.frames]

    @cached_property
    def evaluation(self) -> Evaluation:
        scores = _scores_of(self)
        by_class, by_camera = (
            {name: score for (kind, name), score in scores.items() if kind == wanted_kind}
            for wanted_kind in ("class", "camera")
        )
        others = sorted({name for own in self.judged for name in own.other_classes})
        left_out = self.frames_not_sampled, self.template_frames, self.learnt_frames, self.unshared_frames
        overall = scores["all", ""]
        return Evaluation(overall, by_class, by_camera, len(self.frames), others, *left_out, [*self.unlabelled_classes])

    def errors(self) -> Boxes:
        """As changes from the true boxes that were not found to the found ones that are not right."""
        missed = [own.wanted.take(~own.wanted["is_found"]) for own in self.judged]
        wrong = [own.found.take(~own.found["right"]) for own in self.judged]
        return changes_between(side_by_side(missed, "class_id"), side_by_side(wrong, "class_id", "score"), _BAD_BOX_IOU)


def read_truth(path: Path) -> Labels:
    labels = read_labels(path)
    return replace(labels, images=[replace(image, number=number) for number, image in enumerate(labels.images)])


def classes_in(labels: Labels) -> set[str]:
    return {*labels.class_names, *(name for image in labels.images for name in image.boxes["name"].tolist())}


def score_against(decisions: Decisions, truth: Path) -> Evaluation:
    return run_scoring(decisions, read_truth(truth)).evaluation


def run_scoring(
    decisions: Decisions,
    labels: Labels,
    footage: Footage | None = None,
    is_template_frame: Callable[[Source, Frame, Boxes], bool] | None = None,
    is_learnt: Callable[[Source, Frame, Boxes], bool] | None = None,
    make_shapes: Callable[[Frames], Shapes] | None = None,
    progress: Progress = SILENT,
) -> Scoring:
    """The accepted boxes, reviewers' included, on the frames that both the run and the truth have.

    Frames that templates were cut from are left out. `is_template_frame` is asked unless the truth marks them.
    With `make_shapes`, the masks are scored too, and the boxes stay as they were decided.
    """
    pairs = pair(labels, [source for source in decisions.job.sources if source.readable], progress, with_implied=True)
    images = {(own.source.name, own.index): own.image for own in pairs if not own.image.template_source}
    marked, found, learnt, scored = sum(image.template_source for image in labels.images), 0, 0, []

    def frames() -> Iterator[tuple[Source, Frame]]:
        return decisions.frames(lambda source, index: (source.name, index) in images)

    shapes = make_shapes(frames) if make_shapes else None
    for source, frame in frames():
        true, boxes = images[source.name, frame.index], in_state(frame.boxes, State.ACCEPTED)
        if is_template_frame and not marked and is_template_frame(source, frame, true.at_size(frame.size).boxes):
            found += 1
        elif is_learnt and is_learnt(source, frame, true.at_size(frame.size).boxes):
            learnt += 1
        else:
            boxes = shapes.of(source, frame).with_xyxy(boxes.xyxy) if shapes else boxes
            ref = FrameRef.of_source(
                source, frame.index, frame.time_s, footage, scene_in(decisions, source, frame.index)
            )
            scored.append(ScoredFrame(frame.size, boxes, true, source.camera, ref, true.number))
    if learnt and not scored:
        raise InputError(ALL_LEARNT.format(truth=labels.path))
    if found and not scored:
        raise InputError(
            f"Every frame of {labels.path} shows one of the run's templates, pixel for pixel. Label other frames, "
            'or mark the ones that templates were cut from with "template_source": true.'
        )
    if not scored:
        raise InputError(
            f"No frame of {labels.path} is among the run's sampled frames. Check its file_name and frame_index."
        )
    others = sum(image.status != "not done" for image in labels.images) - marked - found - learnt - len(scored)
    names = decisions.job.class_names
    return Scoring(scored, names, str(labels.path), classes_in(labels), others, marked + found, learnt)


def _scores_of(scoring: Scoring) -> dict[tuple[str, str], FullScore]:
    marks: dict[tuple[str, str], list[tuple[float, bool]]] = defaultdict(list)
    true: Counter[tuple[str, str]] = Counter()
    metrics, names, cameras = CocoMetrics(), scoring.names, [frame.camera for frame in scoring.frames]
    for frame, judged in zip(scoring.frames, scoring.judged, strict=True):
        metrics.add(frame.size, frame.found, judged.wanted, judged.crowds)
        for class_id in judged.wanted["class_id"].tolist():
            true.update(_groups(names[class_id], frame.camera))
        found = judged.found
        for class_id, score, right in zip(found["class_id"], found["score"], found["right"], strict=True):
            for group in _groups(names[class_id], frame.camera):
                marks[group].append((float(score), bool(right)))

    def precisions(camera: str | None = None) -> list[Array]:
        places = [at for at, own in enumerate(cameras) if camera in (None, own)]
        nothing = np.full(len(names), np.nan)
        return [
            metrics.average_precisions("bbox", len(names), places) if true else nothing,
            metrics.average_precisions("segm", len(names), places) if metrics.has_masks else nothing,
        ]

    def scored(group: tuple[str, str]) -> FullScore:
        kind, name = group
        own = precisions(name) if kind == "camera" and len(set(cameras)) > 1 else overall
        box_map, mask_map = (_mean(each[[names.index(name)]] if kind == "class" else each) for each in own)
        return FullScore(**asdict(Score.of(marks[group], true[group])), map=box_map, mask_map=mask_map)

    overall = precisions()
    return {group: scored(group) for group in sorted({("all", ""), *marks, *true})}


def _mean(values: Array) -> float | None:
    return None if np.isnan(values).all() else round(float(np.nanmean(values)), 3)


def _groups(class_name: str, camera: str) -> list[tuple[str, str]]:
    return [("all", ""), ("class", class_name), ("camera", camera)]
