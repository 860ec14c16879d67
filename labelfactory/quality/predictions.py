"""Any tool's predictions against any truth, with no pictures at hand."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.progress import SILENT, Progress
from labelfactory.formats.image import IN_SHARES, LabeledImage, Labels
from labelfactory.formats.pairing import as_before_upload, pair, video_and_index
from labelfactory.formats.reading import read_labels
from labelfactory.quality.evaluation import Evaluation, ScoredFrame, score_frames, with_class_ids

# Where both sides are in shares of the picture. IoU is the same at any size.
_NOMINAL_SIZE = (1000, 1000)
# Where neither side gives a size. Run lengths are counted in 32 bits, so it can be no larger.
_UNBOUNDED_SIDE = 40_000


@dataclass(frozen=True)
class _Named:
    name: str
    is_video: bool


def score_predictions(path: Path, truth: Labels, progress: Progress = SILENT) -> Evaluation:
    """Where the predictions' format writes nothing about an empty frame, a frame that they lack has no boxes."""
    predictions = read_labels(path, truth)
    # The side that names the videos is the one that the other's frames can be found in.
    sources = max(_sources_of(truth), _sources_of(predictions), key=lambda own: sum(each.is_video for each in own))
    true, found = (
        {(own.source, own.index): own.image for own in pair(labels, sources, told, with_implied=True)}
        for labels, told in ((truth, SILENT), (predictions, progress))
    )
    used = {name for labels in (truth, predictions) for image in labels.images for name in image.boxes["name"].tolist()}
    theirs = {
        *predictions.class_names,
        *(name for image in predictions.images for name in image.boxes["name"].tolist()),
    }
    true_names = {name.casefold() for image in truth.images for name in image.boxes["name"].tolist()}
    if theirs and true_names and true_names.isdisjoint(map(str.casefold, theirs)):
        raise InputError(
            f"{path} has the classes {', '.join(sorted(theirs))}, and the truth has {', '.join(sorted(true_names))}. "
            "Make the names agree. YOLO labels take theirs from a classes.txt or data.yaml beside them."
        )
    names = list({name.casefold(): name for name in sorted(used)}.values())
    nothing = LabeledImage("", Boxes([], name=[], score=[]))

    def frames() -> Iterator[ScoredFrame]:
        for key, image in true.items():
            if not image.template_source and (key in found or not predictions.lists_empty_frames):
                size = _size_of(image, own := found.get(key, replace(nothing, size=image.size)))
                yield ScoredFrame(size, with_class_ids(own.at_size(size).boxes, names), image)

    result, marked = score_frames(frames(), names, str(truth.path)), sum(own.template_source for own in truth.images)
    if not result.frames:
        raise InputError(f"{path} and {truth.path} have no frame in common. Check the names of their pictures.")
    listed = sum(image.status != "not done" for image in truth.images)
    return replace(result, template_frames=marked, frames_not_sampled=listed - marked - result.frames)


def _sources_of(labels: Labels) -> list[_Named]:
    def source(image: LabeledImage, name: str) -> _Named:
        frame = video_and_index(name)
        return _Named(frame[0], True) if frame else _Named(name, image.frame_index is not None)

    return list(dict.fromkeys(map(source, labels.images, as_before_upload(labels.images))))


def _size_of(true: LabeledImage, found: LabeledImage) -> tuple[int, int]:
    sizes = [true.size, found.size]
    if known := next((size for size in sizes if size and size != IN_SHARES), None):
        return known
    if IN_SHARES in sizes and None in sizes:
        raise InputError(f"The size of {true.file_name} is given on neither side, and one is in shares of it. Add it.")
    return _NOMINAL_SIZE if IN_SHARES in sizes else (_UNBOUNDED_SIDE, _UNBOUNDED_SIDE)
