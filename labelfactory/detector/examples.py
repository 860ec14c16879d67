"""What a detector learns from: the datasets of runs, or any labelled pictures, joined by class name."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError, suggest
from labelfactory.core.files import file_digest, fingerprint
from labelfactory.core.progress import Progress
from labelfactory.core.recipe import Region
from labelfactory.export.dataset import CONTENTS_NAME, read_contents
from labelfactory.export.lineage import Lineage
from labelfactory.formats.image import IN_SHARES, LabeledImage
from labelfactory.formats.names import Disk
from labelfactory.formats.pictures import with_pictures
from labelfactory.formats.reading import read_labels
from labelfactory.formats.yolo import DATA_FILES
from labelfactory.media.photos import photo_size
from labelfactory.run.folder import WITHHELD_ENTRY

_ENTRY_NAMES = (*DATA_FILES, "dataset/data.yaml")
# Labels that name no validation set give their last pictures to one, if there are enough.
_VAL_SHARE, _MIN_TO_SPLIT = 0.2, 10
_STRETCH_S = 2
_USUAL_FPS = 30
# An image's dataset, its split and its path.
_Listed = tuple[Path, str, Path]


class NoBoxesError(InputError):
    """Some class has nothing to learn from."""


class Video(BaseModel):
    name: str
    fps: float


@dataclass(frozen=True)
class Example:
    path: Path
    size: tuple[int, int]
    # In pixels, with the column `class_id`.
    boxes: Boxes
    # Regions that may hold parts with no label.
    ignored: Array
    # The classes that its dataset labels. It says nothing about the others.
    class_ids: tuple[int, ...]
    # How many of its labels labelfactory made and nobody reviewed, or None in another program's dataset.
    machine_labels: int | None


@dataclass(frozen=True)
class Examples:
    classes: list[str]
    train: list[Example]
    val: list[Example]
    fingerprint: str
    # The times of the images' frames in each source, by its digest. Another tool's picture is its own source.
    frames: dict[str, list[float]]
    videos: dict[str, Video]
    # Some dataset is a pilot's.
    from_pilot: bool
    # The commonest, before a dataset shrank or tiled its frames.
    frame_size: tuple[int, int] | None = None

    @property
    def checked(self) -> list[Example]:
        """What the model is scored on: the training images, where no validation image has a box."""
        return self.val if self.has_val else self.train

    @property
    def has_val(self) -> bool:
        return any(len(example.boxes) for example in self.val)

    @property
    def box_counts(self) -> Counter[int]:
        return Counter(class_id for example in self.train for class_id in example.boxes["class_id"].tolist())


def read_examples(
    datasets: Sequence[Path], without: Sequence[str], progress: Progress, media_root: Path | None = None
) -> Examples:
    entries = list(dict.fromkeys(_entry_of(path).resolve() for path in datasets))
    contained = {entry: _read_dataset(entry, media_root, progress) for entry in entries}
    names_of = {entry: names for entry, (names, _) in contained.items()}
    images = {place: image for _, pictures in contained.values() for place, image in pictures.items()}
    classes = list(dict.fromkeys(name for names in names_of.values() for name in names))
    for name in without:
        if name not in classes:
            raise InputError(f"--without {name} names no class. {suggest(name, classes)}")
    classes, listed = [name for name in classes if name not in without], list(images)
    origins = {entry: _origins_in(_folder_of(entry)) for entry in entries}
    listed = _without_leaks(listed, origins)
    by_split: dict[str, list[Example]] = {"train": [], "val": []}
    contents: dict[str, list[object]] = {"train": [], "val": []}
    trained_on, frames, videos = set(), defaultdict(list), {}
    with progress.stage("Reading the dataset", len(listed), "images") as advance:
        # Training images first, so that one which is on both sides is left out of validation.
        for entry, split, path in sorted(listed, key=lambda item: item[1]):
            example = _example(path, images[entry, split, path], names_of[entry], classes, origins[entry].get(path))
            digest = file_digest(path)
            if split == "train" or digest not in trained_on:
                by_split[split].append(example)
                contents[split].append([digest, example.boxes.xyxy.tolist(), example.boxes["class_id"].tolist()])
            trained_on |= {digest} if split == "train" else set()
            if not ((origin := origins[entry].get(path)) and origin.digest):
                frames[digest] = [0.0]
            advance(1)
    for origin in (origin for own in origins.values() for origin in own.values() if origin.digest):
        frames[origin.digest].append(origin.time_s)
        if origin.frame_index is not None and (origin.time_s or origin.digest not in videos):
            fps = origin.frame_index / origin.time_s if origin.frame_index and origin.time_s else _USUAL_FPS
            videos[origin.digest] = Video(name=origin.file_name, fps=fps)
    from_pilot = any((own := read_contents(_folder_of(entry))) and own.pilot for entry in entries)
    key = fingerprint([classes, contents])
    sizes = Counter((own.width, own.height) for known in origins.values() for own in known.values() if own.width)
    sizes = sizes or Counter(example.size for example in by_split["train"])
    size = max(sizes, key=sizes.__getitem__, default=None)
    examples = Examples(classes, by_split["train"], by_split["val"], key, dict(frames), videos, from_pilot, size)
    _require_boxes(examples, entries)
    return examples


def lineage_of(dataset: Path) -> Lineage:
    contents = read_contents(_folder_of(_entry_of(dataset)))
    return contents.lineage if contents and contents.lineage else Lineage()


def _require_boxes(examples: Examples, entries: Sequence[Path]) -> None:
    counts, where = examples.box_counts, ", ".join(map(str, entries))
    if not counts:
        raise NoBoxesError(f"{where} has no boxes to train on. Label footage that shows the parts first.")
    if empty := [name for class_id, name in enumerate(examples.classes) if not counts[class_id]]:
        raise NoBoxesError(
            f"{where} has no training boxes of {', '.join(empty)}. Add footage that shows them, "
            "or leave them out with --without NAME."
        )


def _entry_of(path: Path) -> Path:
    for folder in (path, path / "dataset") if path.is_dir() else (path.parent,):
        if (folder / WITHHELD_ENTRY).exists():
            raise InputError(f"{folder} lacks the latest verdicts of its run. Run `labelfactory review pull` on that.")
    if path.is_file():
        return path
    for name in _ENTRY_NAMES:
        if (entry := Disk().spelt(path / name)).is_file():
            return entry
    if (path / "run.json").is_file():
        raise InputError(f"{path} has no dataset yet. Finish its `expand`, or if `detect` made it, review it first.")
    return path


def _folder_of(entry: Path) -> Path:
    folder = entry if entry.is_dir() else entry.parent
    return folder.parent if folder.name.casefold() == "annotations" else folder


def _read_dataset(
    entry: Path, media_root: Path | None, progress: Progress
) -> tuple[list[str], dict[_Listed, LabeledImage]]:
    """Its class names, and its pictures with their labels."""
    labels = read_labels(entry, by_splits=True, is_ours=read_contents(_folder_of(entry)) is not None)
    if labels.images and all(image.size == IN_SHARES and len(image.places) == 1 for image in labels.images):
        return labels.class_names, {(entry, image.split, image.places[0]): image for image in labels.images}
    if not labels.images:
        return labels.class_names, {}
    pairs = with_pictures(labels, media_root, progress)
    if len({own.image.split for own in pairs}) == 1:  # A word in a file's name, such as `test_rig`, splits nothing.
        pairs = [replace(own, image=replace(own.image, split="train")) for own in pairs]
    pairs = [own for own in pairs if own.image.split != "test"]
    if video := next((own.source.name for own in pairs if own.source.is_video), None):
        raise InputError(
            f"{entry} labels frames of {video}. Give it to `labelfactory expand --labels`, and train on that run."
        )
    splits = [own.image.split for own in pairs]
    if "val" not in splits and len(pairs) >= _MIN_TO_SPLIT:
        cut = round(len(pairs) * (1 - _VAL_SHARE))
        trained = {name for own in pairs[:cut] for name in own.image.boxes["name"]}
        splits[cut:] = ["val" if set(own.image.boxes["name"]) <= trained else "train" for own in pairs[cut:]]
    # A list of categories often has some that no box uses.
    used = dict.fromkeys(name for own in pairs for name in own.image.boxes["name"].tolist())
    names = [name for name in dict.fromkeys([*labels.class_names, *sorted(used)]) if name in used]
    return names, {
        (entry, split, Path(str(own.source.path))): own.image for own, split in zip(pairs, splits, strict=True)
    }


class _Origin(BaseModel):
    masked: list[Region]
    reviewed_boxes: int = 0
    digest: str = ""
    time_s: float = 0
    file_name: str = ""
    frame_index: int | None = None
    width: int = 0
    height: int = 0


def _without_leaks(listed: list[_Listed], origins: dict[Path, dict[Path, _Origin]]) -> list[_Listed]:
    """Datasets are split on their own, so one may validate on a stretch of footage that another trains on."""
    known = {(entry, split, path): own for entry, split, path in listed if (own := origins[entry].get(path))}
    trained_by = defaultdict(set)
    for (entry, split, _), origin in known.items():
        if split == "train" and origin.digest:
            trained_by[origin.digest, origin.time_s // _STRETCH_S].add(entry)
    leaks = {
        (entry, split, path)
        for (entry, split, path), origin in known.items()
        for near in (-1, 0, 1)
        if split == "val" and trained_by[origin.digest, origin.time_s // _STRETCH_S + near] - {entry}
    }
    return [own for own in listed if own not in leaks]


def _origins_in(folder: Path) -> dict[Path, _Origin]:
    """What is known of each image, where labelfactory wrote the dataset."""
    try:
        images = json.loads((folder / CONTENTS_NAME).read_bytes())["images"]
        return {folder / name: _Origin.model_validate(image) for name, image in images.items()}
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return {}


def _example(path: Path, image: LabeledImage, names: list[str], classes: list[str], origin: _Origin | None) -> Example:
    try:
        size = photo_size(path)
    except InputError as error:
        raise InputError(f"{path} cannot be trained on: {error}. Remove it, or export the dataset again.") from None
    labels = (image := image.at_size(size)).boxes
    ids = {name: class_id for class_id, name in enumerate(classes)}
    class_ids = np.array([ids.get(name, -1) for name in labels["name"].tolist()], int)
    boxes = Boxes(labels.xyxy, class_id=class_ids).take(class_ids >= 0)
    ignored = np.vstack([Boxes(origin.masked if origin else []).xyxy, labels.xyxy[class_ids < 0], image.crowds.xyxy])
    labelled = tuple(ids[name] for name in names if name in ids)
    return Example(path, size, boxes, ignored, labelled, max(0, len(boxes) - origin.reviewed_boxes) if origin else None)
