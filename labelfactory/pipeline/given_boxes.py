"""A label file's boxes, put on the frames of a run's sources."""

from collections.abc import Mapping, Sequence

import numpy as np

from labelfactory.core.errors import InputError, UnreadableError
from labelfactory.core.progress import Progress
from labelfactory.core.wording import counted
from labelfactory.formats.image import Labels
from labelfactory.formats.pairing import Paired
from labelfactory.media.photos import photo_size
from labelfactory.media.sources import MediaFile
from labelfactory.quality.scoring import class_ids_of
from labelfactory.run.footage import Footage
from labelfactory.run.given_boxes import GivenBoxes
from labelfactory.run.job import Source


def used_classes(labels: Labels) -> list[str]:
    """Those that have a box, in the order of the format's own list."""
    used = {name for image in labels.images for name in image.boxes["name"].tolist()}
    return [name for name in dict.fromkeys([*labels.class_names, *sorted(used)]) if name in used]


def given_boxes(
    labels: Labels,
    pairs: Sequence[Paired[MediaFile]],
    sources: Mapping[str, Source],
    classes: Sequence[str],
    footage: Footage,
    progress: Progress,
) -> GivenBoxes:
    """`sources` are by name. Boxes of other classes, and frames that cannot be read, are left out."""
    frames, sizes, copies = {}, dict[str, tuple[int, int] | None](), 0
    for own in pairs:
        if (source := sources.get(own.source.name)) is None or not source.readable:
            continue
        if source.is_video and not 0 <= own.index < (count := len(footage.timeline(source))):
            raise InputError(
                f"{labels.path} names frame {own.index} of {source.name}, which has {counted(count, 'frame')}."
            )
        if source.digest not in sizes:
            sizes[source.digest] = _size_of(source, own.index, footage)
        if (source.digest, own.index) in frames:
            copies += 1
        elif size := sizes[source.digest]:
            boxes = own.image.at_size(size).boxes
            class_ids = class_ids_of(boxes["name"].tolist(), classes).astype(np.int32)
            boxes = boxes.only().with_columns(score=boxes["score"].astype(np.float32), class_id=class_ids)
            frames[source.digest, own.index] = boxes.take(class_ids >= 0)
    if copies:
        progress.say(f"Copies of another picture, which take its boxes in place of their own: {copies:,}.")
    return GivenBoxes(list(classes), frames, labels.lists_empty_frames)


def _size_of(source: Source, index: int, footage: Footage) -> tuple[int, int] | None:
    try:
        return footage.picture(source, index).size if source.is_video else photo_size(footage.locate(source))
    except UnreadableError:
        return None
