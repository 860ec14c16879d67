"""Cutting templates from boxes that the user already has."""

import hashlib
import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import groupby
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from labelfactory.core.arrays import spread
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError, UnreadableError
from labelfactory.core.files import short_digest, write_atomically
from labelfactory.core.geometry import Overlaps, pixel_bounds
from labelfactory.core.outputs import OUTPUT_MARKER, mark_as_output
from labelfactory.core.progress import SILENT, Progress
from labelfactory.formats.image import LabeledImage
from labelfactory.formats.pairing import Paired, pair
from labelfactory.formats.reading import read_labels
from labelfactory.labeling.templates.folder import LOOK_ALIKE_FOLDER, MAX_CLASSES, Crop, Templates, check_class_name
from labelfactory.media.photos import read_photo
from labelfactory.media.sources import MediaFile, find_media
from labelfactory.media.timeline import read_timeline
from labelfactory.media.video import VideoReader

# A box with more than this share under another makes a poor example.
_CROWDED = 0.2
CROPS_A_CLASS = 10


@dataclass(frozen=True)
class CropRequest:
    file: MediaFile
    # With the one box.
    image: LabeledImage
    # Another box overlaps it, or its label says that it is hard to see.
    crowded: bool = False

    @property
    def frame_index(self) -> int:
        return self.image.frame_index or 0

    @property
    def class_name(self) -> str:
        return str(self.image.boxes["name"][0])


def cuts_from_file(
    media: Sequence[Path], boxes_path: Path, per_class: int, out: Path, progress: Progress = SILENT
) -> list[CropRequest]:
    """Choose boxes of each class, spread over the labels, and uncrowded where there are enough."""
    files = find_media(media, skip=[out])
    return choose_cuts(pair(read_labels(boxes_path), files, progress), boxes_path, per_class)


def choose_cuts(labeled: Sequence[Paired[MediaFile]], path: Path, per_class: int) -> list[CropRequest]:
    by_class = defaultdict(list)
    for cut in (cut for own in labeled for cut in _cuts_of(own.source, own.image)):
        by_class[cut.class_name].append(cut)
    if not by_class:
        raise InputError(f"{path} has no box on any of the media. Check that it is the right file.")
    chosen = []
    for cuts in by_class.values():
        clear, crowded = ([cut for cut in cuts if cut.crowded == wanted] for wanted in (False, True))
        chosen += [clear[position] for position in spread(len(clear), per_class)]
        chosen += [crowded[position] for position in spread(len(crowded), max(0, per_class - len(clear)))]
    return chosen


def with_crops_from(templates: Templates, labeled: Sequence[Paired[MediaFile]], path: Path) -> Templates:
    """Add templates for each class of the labels that has none, as `save_cuts` would cut them."""
    cuts = [cut for cut in choose_cuts(labeled, path, CROPS_A_CLASS) if cut.class_name not in templates.classes]
    if (count := len({cut.class_name for cut in cuts}) + len(templates.classes)) > MAX_CLASSES:
        raise InputError(f"{path} makes {count:,} classes, over the limit of {MAX_CLASSES}.")
    classes = defaultdict(list, templates.classes)
    for cut, picture in _with_pictures(cuts):
        check_class_name(cut.class_name)
        classes[cut.class_name].append(unsaved_crop(picture, _in_pixels(cut, picture), cut.file.name, cut.class_name))
    look_alikes = [*templates.look_alikes, *classes.pop(LOOK_ALIKE_FOLDER, [])]
    return Templates(dict(sorted(classes.items())), look_alikes, templates.unread)


def unsaved_crop(picture: Image.Image, corners: Sequence[float], source_name: str, class_name: str) -> Crop:
    """With the name and the digest that its file would have."""
    path, content = crop_file(picture, corners, source_name, Path(class_name))
    digest = short_digest(hashlib.sha256(content).hexdigest())
    return Crop.of(path.as_posix(), digest, picture.crop(pixel_bounds(np.array(corners))))


def cut_at(media: Path, time: Fraction | None, corners: tuple[float, ...], class_name: str) -> CropRequest:
    """One box, on a photo or on the frame that a video shows at `time`."""
    files = find_media([media])
    if len(files) > 1:
        raise InputError(f"--box needs one video or photo, and {media} holds {len(files)}.")
    image = LabeledImage(files[0].name, Boxes([corners], name=[class_name]))
    if not files[0].is_video:
        return CropRequest(files[0], image)
    if time is None:
        raise InputError(f"{media} is a video. Say when the box is seen, with --time.")
    try:
        timeline = read_timeline(files[0].path)
    except UnreadableError as error:
        raise InputError(f"No template can be cut from {media}: {error}.") from None
    last = timeline.time(len(timeline) - 1)
    if time > last + last / max(1, len(timeline) - 1):
        raise InputError(
            f"--time {float(time):g} is past the end of {media}, whose last frame is at {float(last):.2f} s."
        )
    shown = np.searchsorted(timeline.stamps - timeline.stamps[0], time // timeline.time_base, side="right") - 1
    return CropRequest(files[0], replace(image, frame_index=int(shown)))


def save_cuts(cuts: Sequence[CropRequest], out: Path) -> dict[str, list[Path]]:
    """Add each crop to its class's folder. Names come from the content, so nothing is overwritten or saved twice."""
    for name in {cut.class_name for cut in cuts}:
        check_folder_name(name)
    files = [
        crop_file(picture, _in_pixels(cut, picture), cut.file.name, out / cut.class_name)
        for cut, picture in _with_pictures(cuts)
    ]
    saved = defaultdict(list)
    for path, content in files:
        save_crop(path, content)
        saved[path.parent.name].append(path)
    return dict(saved)


def check_folder_name(name: str) -> None:
    check_class_name(name)
    if "/" in name or "\\" in name or name.startswith("."):
        raise InputError(
            f"The class '{name}' cannot be a folder's name: it has a slash, or starts with a dot. Rename it."
        )


def crop_file(picture: Image.Image, corners: Sequence[float], source_name: str, folder: Path) -> tuple[Path, bytes]:
    buffer = io.BytesIO()
    picture.crop(pixel_bounds(np.array(corners))).save(buffer, "PNG")
    content = buffer.getvalue()
    return folder / f"{PurePosixPath(source_name).stem[:60]}-{hashlib.sha256(content).hexdigest()[:8]}.png", content


def save_crop(path: Path, content: bytes) -> None:
    if not path.parent.exists():
        mark_as_output(path.parent)
    write_atomically(path, content)


def remove_crop(path: Path) -> None:
    """A class's folder that was made for it goes too, since `expand` refuses an empty one."""
    path.unlink(missing_ok=True)
    if [file.name for file in path.parent.glob("*")] == [OUTPUT_MARKER]:
        (path.parent / OUTPUT_MARKER).unlink()
        path.parent.rmdir()


def _cuts_of(file: MediaFile, image: LabeledImage) -> Iterator[CropRequest]:
    boxes = image.boxes.take(np.isfinite(image.boxes.xyxy).all(axis=1) & (image.boxes.sizes > 0).all(axis=1))
    pairs = Overlaps(boxes.xyxy)
    is_unclear = pairs.any(pairs.inside > _CROWDED) | boxes.get("difficult") | boxes.get("obscured")
    for row, is_crowded in enumerate(is_unclear.tolist()):
        yield CropRequest(file, replace(image, boxes=boxes.take(slice(row, row + 1))), is_crowded)


def _with_pictures(cuts: Sequence[CropRequest]) -> Iterator[tuple[CropRequest, Image.Image]]:
    for file, own in groupby(sorted(cuts, key=lambda cut: (cut.file.name, cut.frame_index)), key=lambda cut: cut.file):
        try:
            if not file.is_video:
                photo = read_photo(file.path)
                yield from ((cut, photo) for cut in own)
                continue
            with closing(VideoReader(file.path, read_timeline(file.path))) as reader:
                for cut in own:
                    picture = reader.read(cut.frame_index) if 0 <= cut.frame_index < len(reader.timeline) else None
                    if picture is None:
                        raise UnreadableError(f"it has no readable frame {cut.frame_index}")
                    yield cut, picture
        except UnreadableError as error:
            raise InputError(f"No template can be cut from {file.name}: {error}.") from None


def _in_pixels(cut: CropRequest, picture: Image.Image) -> list[float]:
    if not len(box := cut.image.at_size(picture.size).boxes):
        corners = cut.image.boxes.xyxy[0].round(2).tolist()
        raise InputError(
            f"The box {corners} lies outside {cut.file.name}, which is {picture.width} x {picture.height}."
        )
    return list(box.xyxy[0])
