"""Any tool's predictions against any truth, with no pictures at hand."""

from dataclasses import dataclass, replace
from pathlib import Path

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.wording import folded
from labelfactory.formats.image import IN_SHARES, LabeledImage, Labels
from labelfactory.formats.pairing import as_before_upload, pair, video_and_index
from labelfactory.formats.reading import read_labels
from labelfactory.formats.roboflow import original_name
from labelfactory.quality.evaluation import Scoring, classes_in
from labelfactory.quality.scoring import UNKNOWN_SIZE, FrameRef, Pictures, ScoredFrame, with_class_ids

# Where both sides are in shares of the picture. IoU is the same at any size.
_NOMINAL_SIZE = (1000, 1000)


@dataclass(frozen=True)
class _Named:
    name: str
    is_video: bool


def predictions_scoring(path: Path, truth: Labels, pictures: Pictures | None, progress: Progress = SILENT) -> Scoring:
    """Where the predictions' format writes nothing about an empty frame, a frame that they lack has no boxes."""
    predictions = read_labels(path, truth)
    sources = common_sources(truth, predictions)
    true, found = (
        {(own.source, own.index): own.image for own in pair(labels, sources, told, with_implied=True)}
        for labels, told in ((truth, SILENT), (predictions, progress))
    )
    used = {name for labels in (truth, predictions) for image in labels.images for name in image.boxes["name"].tolist()}
    theirs = classes_in(predictions)
    true_names = {folded(name) for image in truth.images for name in image.boxes["name"].tolist()}
    if theirs and true_names and true_names.isdisjoint(map(folded, theirs)):
        raise InputError(
            f"{path} has the classes {', '.join(sorted(theirs))}, and the truth has {', '.join(sorted(true_names))}. "
            "Make the names agree. YOLO labels take theirs from a classes.txt or data.yaml beside them."
        )
    names = list({folded(name): name for name in sorted(used)}.values())
    nothing = LabeledImage("", Boxes([], name=[], score=[]))

    frames = []
    for (source, index), image in true.items():
        if not image.template_source and ((source, index) in found or not predictions.lists_empty_frames):
            size = common_size(image, own := found.get((source, index), replace(nothing, size=image.size)))
            ref = FrameRef.of_image(image, pictures)
            ref = replace(ref, name=source.name, index=index if source.is_video else None)
            ref = ref if ref.time_s is not None else replace(ref, time_s=own.time_s)
            frames.append(
                ScoredFrame(size, with_class_ids(own.at_size(size).boxes, names), image, "default", ref, image.number)
            )
    if not frames:
        raise InputError(f"{path} and {truth.path} have no frame in common. Check the names of their pictures.")
    marked, listed = (
        sum(own.template_source for own in truth.images),
        sum(own.status != "not done" for own in truth.images),
    )
    return Scoring(frames, names, str(truth.path), classes_in(truth), listed - marked - len(frames), marked)


def common_sources(first: Labels, second: Labels) -> list[_Named]:
    """The side that names the videos is the one that the other's frames can be found in. So is one that keeps names."""

    def rank(sources: list[_Named]) -> tuple[int, bool]:
        return sum(own.is_video for own in sources), not any(original_name(own.name) for own in sources)

    return max(_sources_of(first), _sources_of(second), key=rank)


def _sources_of(labels: Labels) -> list[_Named]:
    def source(image: LabeledImage, name: str) -> _Named:
        frame = video_and_index(name)
        return _Named(frame[0], True) if frame else _Named(name, image.frame_index is not None)

    return list(dict.fromkeys(map(source, labels.images, as_before_upload(labels.images))))


def common_size(true: LabeledImage, found: LabeledImage) -> tuple[int, int]:
    sizes = [own.size for own in sorted((true, found), key=lambda own: own.is_stretched)]
    if known := next((size for size in sizes if size and size != IN_SHARES), None):
        return known
    if IN_SHARES in sizes and None in sizes:
        raise InputError(f"The size of {true.file_name} is given on neither side, and one is in shares of it. Add it.")
    return _NOMINAL_SIZE if IN_SHARES in sizes else UNKNOWN_SIZE
