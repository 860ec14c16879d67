"""Reading YOLO labels: a text file for each picture, with class names in a data.yaml or a list."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import BaseModel, field_validator

from labelfactory.core.arrays import Array
from labelfactory.core.errors import InputError
from labelfactory.core.files import read_text
from labelfactory.core.shapes import Shape
from labelfactory.core.yaml_file import YamlFile
from labelfactory.formats.image import IN_SHARES, Labels, Part, image_of, split_named
from labelfactory.formats.names import Disk
from labelfactory.media.photos import PHOTO_SUFFIXES
from labelfactory.media.sources import walk

_MAX_FILE_MB, _MAX_LIST_MB = 10, 100
DATA_FILES = ("data.yaml", "data.yml", "dataset.yaml")
_NAME_FILES = (*DATA_FILES, "classes.txt", "obj.names", "classes.names", "_darknet.labels")
_NOT_LABELS = {"classes", "labels", "labelmap", "train", "trainval", "val", "valid", "validation", "test", "default"}
_NOT_LABELS |= {"notes", "license", "licence", "readme"}
_ROW = re.compile(r"[\d.,e+-]+(\s+[\d.,e+-]+){4,}")
# In shares of the picture. The sides of an oriented box are parallel to within this.
_PARALLEL = 0.004


class DataYaml(BaseModel):
    names: dict[int, str]
    path: str | None = None
    train: list[str] = []
    val: list[str] = []
    test: list[str] = []
    # For poses: how many keypoints follow the box, and how many numbers each has.
    kpt_shape: tuple[int, int] | None = None

    @field_validator("names", mode="before")
    @classmethod
    def _by_number(cls, given: object) -> object:
        names = dict(enumerate(given)) if isinstance(given, list) else given
        if not names or not isinstance(names, dict):
            raise ValueError("give the class names as a list, or by number")
        if None in names.values():
            raise ValueError("one is empty. If it is called null, put quotes around it")
        return names

    @field_validator("train", "val", "test", mode="before")
    @classmethod
    def _as_list(cls, given: object) -> object:
        return [own for own in (given if isinstance(given, list) else [given]) if own]


@dataclass(frozen=True)
class _Row:
    name: str
    values: Array
    where: str


def is_label_file(path: Path) -> bool:
    """Notes and lists of pictures lie among the labels, and a picture may be called test.jpg."""
    if path.suffix.lower() != ".txt":
        return False
    if not (line := _first_line(path)):
        return path.stem.casefold() not in _NOT_LABELS
    is_listing = path.name.casefold().partition(".")[0] in _NOT_LABELS or Path(line).suffix.lower() in PHOTO_SUFFIXES
    return has_rows(path) or not is_listing


def has_rows(path: Path) -> bool:
    return bool(_ROW.fullmatch(_first_line(path)))


def _first_line(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(4096).strip().partition("\n")[0].strip()


def read(path: Path, class_names: Sequence[str] = (), by_splits: bool = False) -> Labels:
    """Read a label file, a folder of them or a data.yaml. `class_names` serve where it has none of its own.

    With `by_splits`, it gives just the pictures that the data.yaml lists, and each of its splits must be there.
    """
    folder, disk = path if path.is_dir() else path.parent, Disk()
    is_one_file = path.is_file() and is_label_file(path)
    names_file = _names_file_for(path, disk)
    settings = _settings_in(names_file) if names_file else None
    names = settings.names if settings else dict(enumerate(class_names))
    listed = []
    if settings and names_file and names_file.parent == folder and not is_one_file:
        splits = ("train", "val") if by_splits else ("train", "val", "test")
        listed = [(own, picture) for own in splits for picture in _pictures(names_file, settings, own, by_splits, disk)]
    entries: list[tuple[Path, str | None, Path | None]] = [
        (_label_file_of(own, disk), split, own) for split, own in listed
    ]
    if not (by_splits and listed):
        labels_folder = inner if (inner := disk.spelt(folder / "labels")).is_dir() else folder
        files = [path] if is_one_file else filter(is_label_file, walk(labels_folder, frozenset({".txt"})))
        # A picture may be listed for both splits, and a label file for neither.
        distinct: dict[str, tuple[Path, str | None, Path | None]] = {}
        for entry in [*entries, *((file, None, None) for file in files)]:
            distinct.setdefault(os.path.abspath(entry[0]), entry)
        entries = list(distinct.values())
    rows = [list(_rows(file, names)) if file.is_file() else None for file, *_ in entries]
    parts = iter(_parts([row for own in rows for row in own or []], settings.kpt_shape if settings else None))
    labels = Labels(path, class_names=[names[key] for key in sorted(names)], lists_empty_frames=False)
    for (file, split, picture), own in zip(entries, rows, strict=True):
        name = os.path.relpath(picture or file, folder)
        image = image_of(name, [next(parts) for _ in own or []], IN_SHARES)
        image = replace(image, split=split or split_named(str(Path(name).parent)), places=(picture,) if picture else ())
        labels.images.append(replace(image, status="implied" if own is None else "done", label_file=file))
    return labels


def names_by_number(path: Path) -> dict[int, str]:
    """Numbers may be skipped, and two may have one name. It is empty for labels that come with no names."""
    return _settings_in(file).names if (file := _names_file_for(path, Disk())) else {}


def _names_file_for(labels: Path, disk: Disk) -> Path | None:
    if labels.is_file() and labels.suffix.lower() != ".txt":
        return labels
    folder = labels if labels.is_dir() else labels.parent
    places = [place / name for place in (folder, *folder.absolute().parents[:2]) for name in _NAME_FILES]
    if usual := next((place for place in map(disk.spelt, places) if place.is_file()), None):
        return usual
    named = [own for own in folder.glob("*.y*ml") if re.search(r"^names:", read_text(own, _MAX_FILE_MB), re.MULTILINE)]
    if len(named) > 1:
        raise InputError(f"{folder} has class names in {named[0].name} and in {named[1].name}. Give one of the two.")
    return named[0] if named else None


def _settings_in(path: Path) -> DataYaml:
    if path.suffix.lower() not in (".yaml", ".yml"):
        lines = [line.strip() for line in read_text(path, _MAX_FILE_MB).splitlines()]
        return DataYaml.model_construct(names=dict(enumerate(filter(None, lines))))
    file = YamlFile(path)
    content = file.validated(DataYaml)
    uses = Counter(content.names.values())
    for place in file.cut_short:
        if place[0] == "names" and uses[name := content.names[int(place[1])]] > 1:
            raise file.mistake(place, f"the # after '{name}' begins a comment. Put quotes around the whole name.")
    return content


def _pictures(entry: Path, settings: DataYaml, split: str, must_exist: bool, disk: Disk) -> Iterator[Path]:
    """A split is a folder, a list of pictures in a text file, or several of these."""
    for name in (name.replace("\\", "/") for name in getattr(settings, split)):
        # `path` is often another machine's.
        place = _nearest(entry.parent / (settings.path or ""), name, disk, True) or _nearest(entry.parent, name, disk)
        if place is None and must_exist:
            raise InputError(f"{entry} names '{name}' as its {split} images, and that does not exist.")
        if place and place.is_dir():
            yield from walk(place, PHOTO_SUFFIXES)
        elif place:
            lines = [line.strip() for line in read_text(place, _MAX_LIST_MB).replace("\\", "/").splitlines()]
            found = (
                _nearest(place.parent, line, disk) or (must_exist and place.parent / line) for line in lines if line
            )
            yield from filter(None, found)


def _nearest(folder: Path, name: str, disk: Disk, whole: bool = False) -> Path | None:
    """Roboflow writes ../train/images and CVAT data/images/a.png, for what lies beside the file without those."""
    parts = Path(name).parts
    tails = [Path(*parts[start:]) for start in range(1 if whole else max(1, len(parts) - 1))]
    return next((place for tail in tails if (place := disk.spelt(folder / tail)).exists()), None)


def _label_file_of(picture: Path, disk: Disk) -> Path:
    def spelt(file: Path) -> Path:
        own = disk.spelt(file)
        is_anothers = own.stem != picture.stem and picture.with_stem(own.stem).exists()
        return own.with_name(file.name) if is_anothers else own

    beside = picture.with_suffix(".txt")
    if not (found := re.fullmatch(r"(.*)/images/(.*)", f"/{beside.as_posix()}", re.IGNORECASE | re.DOTALL)):
        return spelt(beside)
    apart = spelt(Path(f"{found[1]}/labels/{found[2]}"[1:]))
    return apart if apart.is_file() or not (beside := spelt(beside)).is_file() else beside


def _rows(path: Path, names: dict[int, str]) -> Iterator[_Row]:
    for number, line in enumerate(read_text(path, _MAX_FILE_MB).splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        where = f"{path}, line {number}"
        try:
            class_id, *values = (float(field.replace(",", ".")) for field in line.split())
        except ValueError:
            raise InputError(
                f"{where}: expected numbers with spaces between them: class, centre x, centre y, width, height."
            ) from None
        if not class_id.is_integer() or (names and int(class_id) not in names):
            raise InputError(f"{where}: the class {class_id:g} is not among the class names.")
        if len(values) < 4:
            raise InputError(f"{where}: expected a class and then a box's four numbers, or a polygon's points.")
        yield _Row(names[int(class_id)] if names else f"class {int(class_id)}", np.array(values), where)


def _parts(rows: Sequence[_Row], kpt_shape: tuple[int, int] | None) -> list[Part]:
    """What a long row means shows only in the whole set. Any kind of row may end with a detector's score."""
    long = [row.values for row in rows if len(row.values) > 5]
    keypoints = kpt_shape[0] * kpt_shape[1] if kpt_shape else _flagged_keypoints(long)
    is_oriented = all(len(own) in (8, 9) for own in long) and 2 * sum(map(_is_parallelogram, long)) > len(long)
    if not (keypoints or is_oriented) and len(long) > 2 and len({*map(len, long)}) == 1 and all(map(_holds_rest, long)):
        raise InputError(
            f"{rows[0].where}: these rows could be polygons, or boxes with keypoints. If they are poses, give their "
            "`kpt_shape` in data.yaml. If they are polygons, export them as COCO."
        )
    return [_part(row, keypoints, is_oriented) for row in rows]


def _part(row: _Row, keypoints: int, is_oriented: bool) -> Part:
    values = row.values
    if keypoints and len(values) > 5:
        if len(values) - keypoints not in (4, 5):
            raise InputError(f"{row.where}: expected a box and {keypoints} numbers of keypoints, as `kpt_shape` says.")
        values = np.delete(values, slice(4, 4 + keypoints))
    geometry, score = (values[:-1], values[-1]) if len(values) % 2 else (values, 1)
    if len(geometry) == 4:
        part = Part(row.name, _corners(geometry))
    elif is_oriented:
        part = Part.of(row.name, Shape(oriented=geometry.reshape(4, 2)))
    else:
        part = Part.polygon(row.name, geometry)
    if max(part.corners) > 1.5:
        raise InputError(
            f"{row.where}: YOLO boxes are in shares of the picture, from 0 to 1, and these look like pixels."
        )
    return replace(part, score=float(score))


def _corners(values: Array) -> Array:
    return np.concatenate([values[:2] - values[2:4] / 2, values[:2] + values[2:4] / 2])


def _flagged_keypoints(rows: Sequence[Array]) -> int:
    """How many numbers the keypoints take, where each ends with a visibility of 0, 1 or 2, as no polygon does."""
    count = len(rows[0]) - 4 if rows else 0
    if count % 3 or any(len(row) != count + 4 or not np.isin(row[6::3], (0, 1, 2)).all() for row in rows):
        return 0
    return count if count > 3 or any(row[6] == 2 for row in rows) else 0


def _is_parallelogram(values: Array) -> bool:
    return bool(np.abs(values[0:2] + values[4:6] - values[2:4] - values[6:8]).max() < _PARALLEL)


def _holds_rest(values: Array) -> bool:
    """Whether the first four numbers, read as a box, hold all the other points."""
    box, points = _corners(values), values[4 : len(values) // 2 * 2].reshape(-1, 2)
    points = points[points.any(axis=1)]
    inside = (points >= box[:2] - _PARALLEL).all() and (points <= box[2:] + _PARALLEL).all()
    # A polygon's second point is beside the others. A box's width and height usually are not.
    return bool(inside and not ((values[2:4] >= box[:2]) & (values[2:4] <= box[2:])).all())
