"""Reading a file, folder or zip of labels, whose format is known from its content."""

import gc
import json
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from pydantic import ValidationError

from labelfactory.core.errors import InputError
from labelfactory.core.files import read_text
from labelfactory.core.wording import tidied
from labelfactory.formats import coco, cvat, label_studio, labelme, roboflow, voc, yolo
from labelfactory.formats.image import LabeledImage, Labels, split_named
from labelfactory.formats.names import Disk
from labelfactory.media.sources import MEDIA_SUFFIXES, is_clutter, walk

MAX_FILE_MB = 500
_ROW_BYTES = 4 * np.float32().nbytes
_STRUCTURED = frozenset({".json", ".xml"})
_KNOWN = "COCO, YOLO, Pascal VOC, LabelMe, CVAT's XML or Label Studio's JSON"
_COCO, _YOLO, _LABEL_STUDIO = "COCO", "YOLO", "Label Studio"
# Each format's test of a file's content, and its reader.
_FORMATS: dict[str, tuple[Callable[[object], bool], Callable[[Any, Path], Labels]]] = {
    _COCO: (coco.is_coco, coco.read),
    "LabelMe": (labelme.is_labelme, labelme.read),
    _LABEL_STUDIO: (label_studio.is_label_studio, label_studio.read),
    "CVAT": (cvat.is_cvat, cvat.read),
    "Pascal VOC": (voc.is_voc, voc.read),
}


class _UnparsedError(InputError):
    """A file is not the JSON or XML that its ending says."""


def read_labels(path: Path, truth: Labels | None = None, by_splits: bool = False, is_ours: bool = False) -> Labels:
    """Given the `truth`, these are a detector's predictions, which may lean on it for their ids and class names.

    With `by_splits`, a YOLO dataset gives just the pictures that its data.yaml lists. Class names lose their stray
    spaces, unless the dataset `is_ours`, and so has them as its run does.
    """
    labels = _as_written(path, truth, by_splits)
    for at, image in enumerate(labels.images if not is_ours else ()):
        labels.images[at] = _without_repeats(_with_tidy_names(image))
        labels.repeated_rows += len(image.boxes) - len(labels.images[at].boxes)
    labels.class_names = list(dict.fromkeys(labels.class_names if is_ours else map(tidied, labels.class_names)))
    labels.roboflow_notes = labels.roboflow_notes or roboflow.notes_near(path)
    return labels


def _with_tidy_names(image: LabeledImage) -> LabeledImage:
    for key, boxes in (("boxes", image.boxes), ("crowds", image.crowds)):
        names = boxes["name"].tolist()
        if any(tidied(name) != name for name in set(names)):
            changed: dict[str, Any] = {key: boxes.with_columns(name=np.array(list(map(tidied, names)), str))}
            image = replace(image, **changed)
    return image


def _without_repeats(image: LabeledImage) -> LabeledImage:
    """Tools repeat a row when a file is saved twice, or two are joined."""
    corners = image.boxes.xyxy.tobytes()
    if len({corners[at : at + _ROW_BYTES] for at in range(0, len(corners), _ROW_BYTES)}) == len(image.boxes):
        return image
    return replace(image, boxes=image.boxes.take(np.sort(np.unique(image.row_keys(), return_index=True)[1])))


def _as_written(path: Path, truth: Labels | None, by_splits: bool) -> Labels:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.suffix.lower() == ".zip":
        with unpacked(path) as folder:
            return replace(read_labels(folder, truth), path=path)
    if path.is_file() and path.suffix.lower() in _STRUCTURED:
        if (found := _read_file(path, truth)) is None:
            raise InputError(f"{path} is not a file of labels in {_KNOWN}.")
        return found[1]
    read_yolo = partial(yolo.read, path, truth.class_names if truth and not truth.lists_empty_frames else (), by_splits)
    if path.is_file() or (by_splits and any(Disk().spelt(path / name).is_file() for name in yolo.DATA_FILES)):
        return read_yolo()
    has_yolo = any(map(yolo.has_rows, walk(path, frozenset({".txt"}))))
    by_format = _read_folder(path, truth, has_yolo)
    if has_yolo or not by_format:
        by_format[_YOLO] = read_yolo()
    if len(by_format) > 1:
        raise InputError(f"{path} holds labels in {' and in '.join(by_format)}. Give the file or folder of just one.")
    if not (labels := next(iter(by_format.values()))).images:
        raise InputError(f"{path} holds no labels in {_KNOWN}.")
    return labels


def _read_folder(folder: Path, truth: Labels | None, has_yolo: bool) -> dict[str, Labels]:
    by_format: dict[str, Labels] = defaultdict(lambda: Labels(folder))
    sets = Disk().spelt(folder / "ImageSets" / "Main")
    lists = [
        (split, file) for split in ("test", "val") for file in sets.glob("*") if file.name.lower().startswith(split)
    ]
    listed = {stem: split for split, file in lists for stem in read_text(file, MAX_FILE_MB).split()}
    for file in walk(folder, _STRUCTURED):
        try:
            found = _read_file(file, truth)
        except _UnparsedError:
            if not has_yolo:  # Beside YOLO's labels, it is some other program's file.
                raise
            found = None
        if found:
            name, labels = found
            if not labels.lists_empty_frames:  # It is one picture's file, so its folders say which picture.
                within = file.parent.relative_to(folder)
                split = listed.get(file.stem) or split_named(within.as_posix())
                labels.images = [
                    replace(own, file_name=(within / own.file_name).as_posix(), split=split) for own in labels.images
                ]
            by_format[name].add(labels)
    return dict(by_format)


def _read_file(path: Path, truth: Labels | None) -> tuple[str, Labels] | None:
    """The format's name and the labels, or None for a file that is about something else."""
    with without_collecting_garbage():
        if (found := _read_content(parsed(path), path, truth)) and found[0] != _COCO:
            found[1].images = [replace(image, label_file=path) for image in found[1].images]
    return found


@contextmanager
def without_collecting_garbage() -> Iterator[None]:
    """Millions of new objects that are all in use would be gone through again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _read_content(content: Any, path: Path, truth: Labels | None) -> tuple[str, Labels] | None:
    name = next((name for name, (is_own, _) in _FORMATS.items() if is_own(content)), None)
    with _explained(path, name or _COCO):
        if name == _LABEL_STUDIO:
            return name, label_studio.read(content, path, predictions=truth is not None)
        if name:
            return name, _FORMATS[name][1](content, path)
        if not coco.is_results(content) or not (truth or content):
            return None
        if not (truth and truth.path.suffix.lower() == ".json" and coco.is_coco(listing := parsed(truth.path))):
            raise InputError(
                f"{path} has a detector's results by COCO ids, so it can only be scored against a COCO file."
            )
        return _COCO, coco.read_results(content, listing, path)


def parsed(path: Path) -> object:
    is_json = path.suffix.lower() == ".json"
    if not is_json and path.stat().st_size > MAX_FILE_MB * 1_000_000:
        raise InputError(f"{path} is over the limit of {MAX_FILE_MB} MB for this kind of file.")
    try:
        return json.loads(read_text(path, MAX_FILE_MB)) if is_json else ElementTree.parse(path).getroot()
    except (ValueError, RecursionError, LookupError, ElementTree.ParseError) as error:
        raise _UnparsedError(f"{path} is not valid {'JSON' if is_json else 'XML'}: {error}.") from None


@contextmanager
def _explained(path: Path, format_name: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as invalid:
        first = invalid.errors()[0]
        place = ".".join(map(str, first["loc"])) or "its top level"
        raise InputError(f"{path} is not a {format_name} file: {place}: {first['msg']}.") from None
    except KeyError as error:
        raise InputError(f"{path} is not a {format_name} file: an entry lacks {error}.") from None
    except (ValueError, TypeError, AttributeError, OverflowError, OSError) as error:
        raise InputError(f"{path} is not a {format_name} file: {error}.") from None


@contextmanager
def unpacked(archive: Path) -> Iterator[Path]:
    """Its labels, without its pictures. Messages name the files as if the archive were a folder."""
    with tempfile.TemporaryDirectory(prefix="labelfactory-") as folder:
        try:
            with zipfile.ZipFile(archive) as packed:
                names = [Path(own.filename) for own in packed.infolist()]
                wanted = [
                    own
                    for own, name in zip(packed.infolist(), names, strict=True)
                    if name.suffix.lower() not in MEDIA_SUFFIXES and not any(map(is_clutter, name.parts))
                ]
                if sum(own.file_size for own in wanted) > MAX_FILE_MB * 1_000_000:
                    raise InputError(f"{archive} holds over {MAX_FILE_MB} MB of labels, which is the limit for a zip.")
                packed.extractall(folder, wanted)
            inside = list(Path(folder).iterdir())
            yield inside[0] if len(inside) == 1 and inside[0].is_dir() else Path(folder)
        except (zipfile.BadZipFile, RuntimeError, NotImplementedError) as error:
            raise InputError(f"{archive} cannot be unpacked: {error}.") from None
        except InputError as error:
            raise InputError(str(error).replace(folder, str(archive))) from None
