"""Reading boxes from a user's COCO file."""

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.files import read_text

MAX_COCO_MB = 500


class _Entry(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class _Image(_Entry):
    id: str
    file_name: str
    frame_index: int | None = None
    template_source: bool = False


class _Annotation(_Entry):
    image_id: str
    category_id: str
    bbox: tuple[float, float, float, float]
    iscrowd: bool = False


class _Category(_Entry):
    id: str
    name: str


class _Coco(_Entry):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


@dataclass(frozen=True)
class LabelledFrame:
    file_name: str
    frame_index: int | None
    # With the column `name`.
    boxes: Boxes
    # Templates were cut from it, so scoring it would flatter.
    template_source: bool = False


def read_coco(path: Path) -> list[LabelledFrame]:
    coco = _validated(path)
    names = {category.id: category.name for category in coco.categories}
    rows: dict[str, list[tuple[Any, str]]] = defaultdict(list)
    image_ids = {image.id for image in coco.images}
    for number, annotation in enumerate(coco.annotations, 1):
        if annotation.category_id not in names or annotation.image_id not in image_ids:
            raise InputError(
                f"{path}: annotation {number} names a category_id or image_id that the file does not list."
            )
        left, top, width, height = annotation.bbox
        if not annotation.iscrowd:
            rows[annotation.image_id].append(((left, top, left + width, top + height), names[annotation.category_id]))
    return [
        LabelledFrame(
            image.file_name.replace("\\", "/").removeprefix("./"),
            image.frame_index,
            Boxes([corners for corners, _ in rows[image.id]], name=[name for _, name in rows[image.id]]),
            image.template_source,
        )
        for image in coco.images
    ]


def _validated(path: Path) -> _Coco:
    try:
        return _Coco.model_validate(json.loads(read_text(path, MAX_COCO_MB)))
    except ValidationError as invalid:
        first = invalid.errors()[0]
        raise InputError(
            f"{path} is not a COCO file: {'.'.join(map(str, first['loc'])) or 'its top level'}: {first['msg']}."
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None
