"""LabelMe, and the tools that took its format: a JSON file for each picture."""

import base64
import io
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field

from labelfactory.core.shapes import Mask, Shape, bounds_of, require_picture_size
from labelfactory.formats.image import Labels, Part, image_of, named_after

_IGNORED_REGION, _BACKGROUND = "__ignore__", "_background_"


class _Shape(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    label: str
    points: list[tuple[float, float]] = Field(min_length=1)
    shape_type: str | None = None
    group_id: str | None = None
    mask: str | None = None
    score: float | None = None
    flags: dict[str, Any] | None = None
    # X-AnyLabeling's.
    difficult: Any = None


class _File(BaseModel):
    shapes: list[_Shape]
    imagePath: str = ""
    imageWidth: float | None = None
    imageHeight: float | None = None


def is_labelme(content: object) -> bool:
    return isinstance(content, dict) and isinstance(content.get("shapes"), list) and "imagePath" in content


def read(content: Any, path: Path) -> Labels:
    file, labels, parts = _File.model_validate(content), Labels(path, lists_empty_frames=False), []
    for shape in (shape for shape in file.shapes if shape.label != _BACKGROUND):
        if not (part := _part(shape)):
            labels.left_out[f"{shape.shape_type} shape"] += 1
        elif shape.label == _IGNORED_REGION:
            parts.append(replace(part, name="", is_crowd=True))
        else:
            part = part.flagged(({"difficult": shape.difficult} | (shape.flags or {})).get)
            parts.append(replace(part, group=shape.group_id, score=1 if shape.score is None else shape.score))
    image = image_of(file.imagePath, parts, (file.imageWidth, file.imageHeight))
    labels.images.append(named_after(path, image, ("",)))
    return labels


def _part(shape: _Shape) -> Part | None:
    name, points = shape.label, np.array(shape.points)
    match shape.shape_type or "polygon":
        case "polygon":
            return Part.polygon(name, points)
        case "rectangle":
            return Part(name, bounds_of(points))
        case "oriented_rectangle" | "rotation":
            return Part.of(name, Shape(oriented=points.reshape(4, 2)))
        case "circle":
            centre, on_edge = shape.points
            return Part.ellipse(name, centre, (math.dist(centre, on_edge),) * 2)
        case "mask":
            with Image.open(io.BytesIO(base64.b64decode(shape.mask or ""))) as picture:
                require_picture_size(picture.size)
                left, top = points.min(axis=0).astype(int).tolist()
                return Part.of(name, Shape(Mask.trimmed(np.asarray(picture.convert("L")) > 0, left, top)))
    return None
