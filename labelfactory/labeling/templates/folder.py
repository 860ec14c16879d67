"""Reading a templates folder."""

import math
import os
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from labelfactory.core.errors import InputError, UnreadableError
from labelfactory.core.files import file_digest
from labelfactory.media.photos import PHOTO_SUFFIXES, read_photo
from labelfactory.media.sources import is_clutter, walk

LOOK_ALIKE_FOLDER = "_not"
# It holds the frames that `templates pick` was drawn on.
FRAMES_FOLDER = "_frames"
FRAMES_FILE = f"{FRAMES_FOLDER}/frames.json"
MAX_CLASSES, MAX_CROPS_A_CLASS, MAX_CROPS = 500, 500, 10_000
# No model sees a crop larger than this, so a folder of full-size photos need not fill memory.
_KEPT_SIDE = 448
# Notes and other such files are passed over in silence, but these were surely meant as crops.
_UNREAD_SUFFIXES = frozenset(
    {
        *(".gif", ".jp2", ".j2k", ".jxl", ".tga", ".pbm", ".pnm", ".exr", ".hif", ".psd", ".xcf", ".svg"),
        *(".dng", ".raw", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"),
    }
)


@dataclass(frozen=True)
class Crop:
    # Its path within the templates folder.
    name: str
    digest: str
    # The size as saved, which says how large the part is in the footage. `image` may be smaller.
    size: tuple[int, int]
    image: Image.Image

    @classmethod
    def of(cls, name: str, digest: str, image: Image.Image) -> "Crop":
        size = image.size
        image.thumbnail((_KEPT_SIDE, _KEPT_SIDE), Image.Resampling.LANCZOS)
        return cls(name, digest, size, image)


@dataclass(frozen=True)
class Templates:
    classes: dict[str, list[Crop]]
    look_alikes: list[Crop]
    # Pictures among the crops whose format is not read.
    unread: Sequence[str] = ()
    # The classes whose crops the proposer cut for their names, and whether it was sure of them.
    guessed: Mapping[str, bool] = field(default_factory=dict)

    @property
    def given(self) -> "Templates":
        """Without the classes whose crops are guesses."""
        classes = {name: crops for name, crops in self.classes.items() if name not in self.guessed}
        return Templates(classes, self.look_alikes, self.unread)

    @property
    def crops(self) -> list[Crop]:
        return [crop for crops in (*self.classes.values(), self.look_alikes) for crop in crops]


def load_templates(folder: Path) -> Templates:
    """Read a folder a class, or a flat folder of crops as one class named after the folder."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. --templates needs a folder with about ten crops of each part.")
    entries = sorted(path for path in folder.iterdir() if not is_clutter(path.name))
    loose = [path for path in entries if not path.is_dir() and path.suffix.lower() in PHOTO_SUFFIXES]
    folders = [path for path in entries if path.is_dir() and not holds_frames(path)]
    if (count := sum(path.name.lower() != LOOK_ALIKE_FOLDER for path in folders)) > MAX_CLASSES:
        raise InputError(
            f"{folder} holds {count:,} class folders, over the limit of {MAX_CLASSES}. "
            "Check that it is the templates folder, or share the classes among several runs."
        )
    unread = [path.relative_to(folder).as_posix() for path in walk(folder, _UNREAD_SUFFIXES)]
    subfolders = {path.name: list(walk(path, PHOTO_SUFFIXES)) for path in folders}
    look_alike_folders = [name for name in subfolders if name.lower() == LOOK_ALIKE_FOLDER]
    look_alikes = [path for name in look_alike_folders for path in subfolders.pop(name)]
    if loose and any(subfolders.values()):
        raise InputError(
            f"{folder} holds class folders and also loose crops, such as {loose[0].name}. "
            "Move each into a class's folder."
        )
    classes = {Path(os.path.abspath(folder)).name: loose} if loose else subfolders
    if not classes:
        _refuse_unread(folder, unread)
        raise InputError(f"{folder} holds no crops of a part. Add a folder for each class, with about ten crops in it.")
    for name, paths in classes.items():
        check_class_name(name)
        if not paths:
            _refuse_unread(folder, [own for own in unread if own.startswith(f"{name}/")])
            raise InputError(f"{folder / name} holds no images. Add about ten crops of the part, or remove the folder.")
    for name, paths in (classes | {LOOK_ALIKE_FOLDER: look_alikes}).items():
        if len(paths) > MAX_CROPS_A_CLASS:
            raise InputError(
                f"{name} has {len(paths)} crops, over the limit of {MAX_CROPS_A_CLASS}. About ten are enough."
            )
    if (count := sum(map(len, classes.values())) + len(look_alikes)) > MAX_CROPS:
        raise InputError(f"{folder} holds {count:,} crops, over the limit of {MAX_CROPS:,}. Ten a class are enough.")
    return Templates(
        {name: [_read_crop(path, folder) for path in paths] for name, paths in classes.items()},
        [_read_crop(path, folder) for path in look_alikes],
        unread,
    )


def _refuse_unread(folder: Path, unread: Sequence[str]) -> None:
    if unread:
        raise InputError(f"{folder / unread[0]} is in a format that is not read. Save the crops as PNG or JPEG.")


def holds_frames(subfolder: Path) -> bool:
    return subfolder.name == FRAMES_FOLDER and (subfolder.parent / FRAMES_FILE).is_file()


def check_class_name(name: str) -> None:
    if name.strip().casefold() == "reject":
        raise InputError(f"No class may be called '{name}', since that word rejects a box in review. Rename it.")
    if not name.strip() or any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):
        raise InputError(
            f"The class name {name!r} is blank, or has control characters or bytes that are not UTF-8. Rename it."
        )


def _read_crop(path: Path, folder: Path) -> Crop:
    try:
        image = read_photo(path)
    except UnreadableError as error:
        raise InputError(f"The template {path} cannot be used: {error}. Save it again, or remove it.") from None
    return Crop.of(path.relative_to(folder).as_posix(), file_digest(path), image)


def part_sides_of(classes: Collection[Sequence[Crop]]) -> tuple[float, float]:
    """The typical side of the smaller parts, and the longest side of the larger ones."""
    smaller = min(float(np.quantile([math.sqrt(math.prod(crop.size)) for crop in crops], 0.25)) for crops in classes)
    return smaller, float(np.quantile([max(crop.size) for crops in classes for crop in crops], 0.9))
