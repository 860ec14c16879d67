"""Reading boxes from a user's YOLO label files."""

from pathlib import Path, PurePosixPath

import numpy as np

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.files import read_text
from labelfactory.labeling.templates.data_yaml import read_data_yaml
from labelfactory.media.sources import walk

_MAX_FILE_MB = 10
_NAME_FILES = ("data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names")
_NOT_LABELS = {
    "classes.txt",
    "train.txt",
    "val.txt",
    "valid.txt",
    "test.txt",
    "notes.txt",
    "license.txt",
    "licence.txt",
}


def read_yolo(path: Path) -> dict[str, Boxes]:
    """Read a label file, a folder of them or a data.yaml.

    Keys are from `label_key`. Boxes are in shares of the picture, with the column `name`.
    """
    folder = path if path.is_dir() else path.parent
    is_one_file = path.is_file() and path.suffix.lower() == ".txt"
    labels_folder = folder / "labels" if (folder / "labels").is_dir() else folder
    files = [path] if is_one_file else walk(labels_folder, frozenset({".txt"}))
    places = [place / name for place in (folder, *folder.absolute().parents[:2]) for name in _NAME_FILES]
    names_file = (
        path if path.is_file() and not is_one_file else next((place for place in places if place.is_file()), None)
    )
    names = read_class_names(names_file) if names_file else None
    return {
        label_key(file.relative_to(folder).as_posix()): read_labels(file, names)
        for file in files
        if _is_label_file(file)
    }


def label_key(name: str) -> str:
    """What a picture's path and its label's path have in common."""
    return "/".join(
        part for part in PurePosixPath(name).with_suffix("").parts if part.lower() not in ("images", "labels")
    )


def _is_label_file(path: Path) -> bool:
    return path.name.lower() not in _NOT_LABELS and not path.name.lower().startswith("readme.")


def read_class_names(path: Path) -> dict[int, str]:
    if path.suffix.lower() in (".yaml", ".yml"):
        return read_data_yaml(path).names
    return dict(enumerate(line.strip() for line in read_text(path, _MAX_FILE_MB).splitlines() if line.strip()))


def read_labels(path: Path, names: dict[int, str] | None) -> Boxes:
    corners, classes = [], []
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
        if len(values) in (4, 5):  # A fifth is a confidence.
            centre, size = np.array(values[:2]), np.array(values[2:4])
            box = np.concatenate([centre - size / 2, centre + size / 2])
        elif len(values) >= 6 and len(values) % 2 == 0:
            points = np.reshape(values, (-1, 2))
            box = np.concatenate([points.min(axis=0), points.max(axis=0)])
        else:
            raise InputError(f"{where}: expected a class and then a box's four numbers, or a polygon's points.")
        if box.max() > 1.5:
            raise InputError(
                f"{where}: YOLO boxes are in shares of the picture, from 0 to 1, and these look like pixels."
            )
        if not class_id.is_integer() or (names is not None and int(class_id) not in names):
            raise InputError(f"{where}: the class {class_id:g} is not among the class names.")
        corners.append(box)
        classes.append(names[int(class_id)] if names else f"class {int(class_id)}")
    return Boxes(corners, name=classes)
