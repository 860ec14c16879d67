"""Roboflow's exports, whose pictures are renamed copies, and whether their labels still fit the originals."""

import io
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from labelfactory.core.errors import InputError
from labelfactory.formats.image import LabeledImage

NOTES_NAME, _MAX_NOTES = "README.roboflow.txt", 100_000
# bench.jpg becomes bench_jpg.rf.HASH.jpg. If that is uploaded again, its dots become dashes.
_RENAMED = re.compile(r"(?P<stem>.+?)(?:_(?P<ending>[a-z]{3,4}))?[.-]rf[.-][a-z\d]{20,32}(?:[._].*)?", re.I | re.DOTALL)
_PREPARING, _AUGMENTING = "The following pre-processing", "The following augmentation"
# Words of the steps after which a box is no longer at the same share of the picture.
_MOVES_BOXES = re.compile(r"edges|crop|\btile|isolate|flip|rotat|shear|mosaic", re.IGNORECASE)


def original_name(name: str) -> str:
    """As far as it can be told: spaces and signs have become dashes. Nothing for a name that is not Roboflow's."""
    path = PurePosixPath(name)
    found = _RENAMED.fullmatch(path.name)
    return f"{found['stem']}.{found['ending'] or 'jpg'}" if found else ""


def for_originals(images: Sequence[LabeledImage], notes: str, path: Path) -> list[LabeledImage]:
    """The labels of renamed copies, for the pictures that those were made from. `notes` are the export's, if any."""
    opening, _, augmenting = notes.partition(_AUGMENTING)
    preparing = opening.partition(_PREPARING)[2]
    # Only the training split is augmented.
    steps = (preparing + augmenting * any(image.split == "train" for image in images)).splitlines()
    cause = next((f"its {NOTES_NAME} says '{step.strip('* ')}'" for step in steps if _MOVES_BOXES.search(step)), "")
    copies = defaultdict(list)
    for image in images:
        copies[original_name(image.file_name)].append(image)
    for name, (first, *others) in copies.items():
        if not all(map(first.has_same_labels, others)):
            cause = cause or f"it has {len(others) + 1} copies of {name} whose boxes differ"
    if cause:
        raise InputError(
            f"The boxes of {path} do not fit the original pictures, since {cause}. Give the export's own pictures as "
            "the media, or export it again with no augmentation, and no resizing other than Stretch."
        )
    return [replace(image, is_stretched="(Stretch)" in preparing) for image in images]


def notes_near(path: Path) -> str:
    """They lie at the export's top, which may be two folders above the labels."""
    folder = path.absolute() if path.is_dir() else path.absolute().parent
    notes = next((own / NOTES_NAME for own in (folder, *folder.parents[:2]) if (own / NOTES_NAME).is_file()), None)
    with notes.open(encoding="utf-8", errors="replace") if notes else io.StringIO() as file:
        return file.read(_MAX_NOTES)
