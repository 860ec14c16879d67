"""Found boxes against true ones."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.geometry import Overlaps
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.wording import counted
from labelfactory.formats.image import LabeledImage, Labels
from labelfactory.formats.pairing import pair
from labelfactory.formats.reading import read_labels
from labelfactory.quality.coco_metrics import CocoMetrics
from labelfactory.quality.matching import MATCH_IOU, average_precision, right_boxes
from labelfactory.run.decisions import Decisions
from labelfactory.run.frames import Frame
from labelfactory.run.job import Source
from labelfactory.run.outcomes import State, in_state
from labelfactory.run.shapes import Frames, Shapes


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

    @property
    def not_scored(self) -> list[str]:
        """What was left out, a phrase for each reason. It goes wherever the scores are shown."""
        frames = {
            "of the truth that it did not sample": self.frames_not_sampled,
            "that templates were cut from": self.template_frames,
            "that it has learnt from, or beside": self.learnt_frames,
        }
        phrases = [f"{counted(count, 'frame')} {reason}" for reason, count in frames.items() if count]
        return phrases + [f"classes that it lacks ({', '.join(self.other_classes)})"] * bool(self.other_classes)


@dataclass(frozen=True)
class ScoredFrame:
    size: tuple[int, int]
    # With the columns `class_id` and `score`.
    found: Boxes
    truth: LabeledImage
    camera: str = "default"


def score_against(
    decisions: Decisions,
    truth: Path | Labels,
    is_template_frame: Callable[[Source, Frame, Boxes], bool] | None = None,
    make_shapes: Callable[[Frames], Shapes] | None = None,
    progress: Progress = SILENT,
) -> Evaluation:
    """Score the accepted boxes, reviewers' included, on the frames that both the run and the truth have.

    Frames that templates were cut from are left out. `is_template_frame` is asked unless the truth marks them.
    With `make_shapes`, the masks are scored too, and the boxes stay as they were decided.
    """
    labels = read_labels(truth) if isinstance(truth, Path) else truth
    pairs = pair(labels, [source for source in decisions.job.sources if source.readable], progress, with_implied=True)
    images = {(own.source.name, own.index): own.image for own in pairs if not own.image.template_source}
    marked, found = sum(image.template_source for image in labels.images), []

    def frames() -> Iterator[tuple[Source, Frame]]:
        return decisions.frames(lambda source, index: (source.name, index) in images)

    def shared(shapes: Shapes | None) -> Iterator[ScoredFrame]:
        for source, frame in frames():
            true, boxes = images[source.name, frame.index], in_state(frame.boxes, State.ACCEPTED)
            if is_template_frame and not marked and is_template_frame(source, frame, true.at_size(frame.size).boxes):
                found.append(frame.index)
            else:
                boxes = shapes.of(source, frame).with_xyxy(boxes.xyxy) if shapes else boxes
                yield ScoredFrame(frame.size, boxes, true, source.camera)

    result = score_frames(shared(make_shapes and make_shapes(frames)), decisions.job.class_names, str(labels.path))
    if found and not result.frames:
        raise InputError(
            f"Every frame of {labels.path} shows one of the run's templates, pixel for pixel. Label other frames, "
            'or mark the ones that templates were cut from with "template_source": true.'
        )
    if not result.frames:
        raise InputError(
            f"No frame of {labels.path} is among the run's sampled frames. Check its file_name and frame_index."
        )
    template_frames, listed = marked + len(found), sum(image.status != "not done" for image in labels.images)
    return replace(result, template_frames=template_frames, frames_not_sampled=listed - template_frames - result.frames)


def score_frames(frames: Iterable[ScoredFrame], names: Sequence[str], truth_name: str) -> Evaluation:
    """A box is right at IoU 0.5 with the right class. One that lies on a crowd is neither right nor wrong."""
    marks: dict[tuple[str, str], list[tuple[float, bool]]] = defaultdict(list)
    true: Counter[tuple[str, str]] = Counter()
    metrics, cameras, other_classes = CocoMetrics(), [], set()
    for frame in frames:
        image, found = frame.truth.at_size(frame.size), frame.found
        labelled, crowds = with_class_ids(image.boxes, names), _crowds_by_class(image.crowds, names)
        other_classes.update(labelled["name"][labelled["class_id"] < 0].tolist())
        wanted = labelled.take(labelled["class_id"] >= 0)
        metrics.add(frame.size, found, wanted, crowds)
        cameras.append(frame.camera)
        for class_id in wanted["class_id"].tolist():
            true.update(_groups(names[class_id], frame.camera))
        pairs = Overlaps(found.xyxy, crowds.xyxy)
        alike = found["class_id"][pairs.own] == crowds["class_id"][pairs.other]
        found = found.with_columns(right=right_boxes(found, wanted))
        found = found.take(found["right"] | ~pairs.any(alike & (pairs.inside >= MATCH_IOU)))
        for class_id, score, right in zip(found["class_id"], found["score"], found["right"], strict=True):
            for group in _groups(names[class_id], frame.camera):
                marks[group].append((float(score), bool(right)))
    if other_classes and not true:
        raise InputError(
            f"{truth_name} has the classes {', '.join(sorted(other_classes))}, "
            f"and what is scored has {', '.join(names)}. Make the names agree."
        )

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
    scores = {group: scored(group) for group in sorted({("all", ""), *marks, *true})}
    by_class, by_camera = (
        {name: score for (kind, name), score in scores.items() if kind == wanted_kind}
        for wanted_kind in ("class", "camera")
    )
    return Evaluation(scores["all", ""], by_class, by_camera, len(cameras), sorted(other_classes))


def with_class_ids(boxes: Boxes, names: Sequence[str]) -> Boxes:
    """-1 for a class that is not among the names. Letter case counts only to break a tie."""
    ids = {name.casefold(): at for at, name in enumerate(names)} | {name: at for at, name in enumerate(names)}
    class_ids = [ids.get(name, ids.get(name.casefold(), -1)) for name in boxes["name"].tolist()]
    return boxes.with_columns(class_id=np.array(class_ids, int))


def _crowds_by_class(crowds: Boxes, names: Sequence[str]) -> Boxes:
    """A region with no class is a crowd of each."""
    named, unnamed = with_class_ids(crowds, names).only("class_id"), crowds.take(crowds["name"] == "").xyxy
    of_each = Boxes(np.tile(unnamed, (len(names), 1)), class_id=np.repeat(np.arange(len(names)), len(unnamed)))
    return Boxes.join([named.take(named["class_id"] >= 0), of_each])


def _mean(values: Array) -> float | None:
    return None if np.isnan(values).all() else round(float(np.nanmean(values)), 3)


def _groups(class_name: str, camera: str) -> list[tuple[str, str]]:
    return [("all", ""), ("class", class_name), ("camera", camera)]
