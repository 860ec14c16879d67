"""COCO: one JSON file with images, annotations and categories."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.shapes import NO_SHAPE, Segmentation, Shape
from labelfactory.formats.image import Images, LabeledImage, Labels, Part, image_of, split_named

FOLDERS = ("images/train", "images/val", "annotations")
ENTRY = "annotations/instances_train.json"
# An annotation with any other key that is set may be more than a box.
_PLAIN_KEYS = {"id", "image_id", "category_id", "bbox", "area", "score"}
_PLAIN_KEYS |= {"box_id", "track_id", "carried", "reviewed", "handed_over"}


class _Entry(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class _Image(_Entry):
    id: str
    file_name: str = Field(validation_alias=AliasChoices("file_name", "coco_url", "url"))
    width: float | None = None
    height: float | None = None
    frame_index: int | None = None
    time_s: Any = None
    template_source: bool = False


class _Attributes(_Entry):
    """CVAT's. It gives a turned box as a level one with a rotation."""

    rotation: float | None = 0
    occluded: Any = None
    truncated: Any = None
    difficult: Any = None
    doubtful: Any = None


class _Annotation(_Entry):
    image_id: str
    category_id: str
    bbox: list[float] | None = None
    segmentation: Segmentation | list[float] | list[list[list[float]]] | Literal[""] | None = None
    oriented_box: list[float] | None = None
    iscrowd: bool | None = False
    # What converters make of Pascal VOC's `difficult`.
    ignore: Any = None
    score: float | None = None
    attributes: _Attributes | list[Any] | None = None


class _Category(_Entry):
    id: str
    name: str


class _Coco(_Entry):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def is_coco(content: object) -> bool:
    return isinstance(content, dict) and "images" in content and isinstance(content["images"], list)


def is_results(content: object) -> bool:
    """A detector's boxes as pycocotools takes them, with the ids of another file."""
    return isinstance(content, list) and all(isinstance(own, dict) and "image_id" in own for own in content[:1])


def read(content: Any, path: Path) -> Labels:
    plain = _plain_boxes(content)
    coco = _Coco.model_validate(content if plain is None else content | {"annotations": []})
    names, parts = {category.id: category.name for category in coco.categories}, defaultdict(list)
    labels, images = Labels(path, class_names=list(names.values())), {image.id: image for image in coco.images}
    if len(images) < len(coco.images) or len(names) < len(coco.categories):
        raise InputError(f"{path} gives one id to two images or categories, so its boxes could be on either.")
    for number, annotation in enumerate(coco.annotations, 1):
        if annotation.category_id not in names or annotation.image_id not in images:
            raise InputError(f"{path}: annotation {number} names a category_id or image_id that is not listed.")
        _require_same_size(annotation, images[annotation.image_id])
        if part := _part(annotation, names[annotation.category_id]):
            parts[annotation.image_id].append(part)
        else:
            labels.left_out["annotation with no box or outline"] += 1
    edges = [edge for own in parts.values() for part in own for edge in part.corners]
    farthest = max(edges, default=0) if plain is None else plain.xyxy.max()
    if 0 < farthest <= 1.5 and all(image.width != 1 for image in coco.images):
        raise InputError(f"{path}: COCO boxes are in pixels, and these look like shares of the picture.")
    subset = path.stem.partition("_")[2] or path.stem
    folders = [path.parent / own for own in ("", "images", "data", f"../images/{subset}", f"../{subset}", "../images")]
    split = split_named(path.stem if subset.casefold() != "annotations.coco" else path.parent.name)
    counts = [] if plain is None else np.bincount(plain["image"], minlength=len(images)).tolist()
    of_images = [] if plain is None else plain.only("name", "score").split(counts)

    # Making these is most of the work for an image, and a video's frames share them.
    @lru_cache(1)
    def blank_of(file_name: str, width: float | None, height: float | None) -> LabeledImage:
        own = image_of(file_name, [], (width, height))
        return replace(own, places=tuple(folder / own.file_name for folder in folders))

    for at, image in enumerate(coco.images):
        own = blank = blank_of(image.file_name, image.width, image.height)
        if parts.get(image.id):
            own = image_of(image.file_name, parts[image.id], (image.width, image.height))
        time_s = image.time_s if isinstance(image.time_s, int | float) and math.isfinite(image.time_s) else None
        details: dict[str, Any] = {"frame_index": image.frame_index, "template_source": image.template_source}
        details |= {"boxes": of_images[at] if of_images else own.boxes, "time_s": time_s}
        labels.images.append(replace(own, split=split, places=blank.places, label_file=path, **details))
    return labels


def _plain_boxes(content: Any) -> Boxes | None:
    """A file of nothing but sound, level boxes is read all at once, and any other is None here.

    They are in the order of their images, whose positions are the column `image`.
    """
    with suppress(KeyError, TypeError, ValueError, AttributeError, OverflowError):
        entries = content["annotations"]
        if any(any(own.get(key) for own in entries) for key in set().union(*entries) - _PLAIN_KEYS):
            return None
        positions = {image["id"]: at for at, image in enumerate(content["images"])}
        numbers = {category["id"]: at for at, category in enumerate(content["categories"])}
        names = np.array([str(category["name"]) for category in content["categories"]])
        places = np.array([own["bbox"] for own in entries], float).reshape(len(entries), 4)
        boxes = Boxes(
            np.hstack([places[:, :2], places[:, :2] + places[:, 2:]]),
            name=names[[numbers[own["category_id"]] for own in entries]],
            score=np.array([own.get("score", 1) for own in entries], float),
            image=np.array([positions[own["image_id"]] for own in entries]),
        )
        is_sound = len(boxes) and (places[:, 2:] > 0).all() and np.isfinite(boxes["score"]).all()
        return boxes.take(np.argsort(boxes["image"], kind="stable")) if is_sound else None
    return None


def read_results(results: Any, truth: Any, path: Path) -> Labels:
    """Ultralytics gives a picture's name without its ending where the id would be, and lately its file's name too."""
    by_id, by_stem = {str(image["id"]): image["id"] for image in truth["images"]}, defaultdict(list)
    for image in truth["images"]:
        by_stem[Path(image["file_name"]).stem].append(image["id"])

    def id_of(result: Any) -> Any:
        given = str(result["image_id"])
        if len(ids := by_stem.get(Path(result.get("file_name", "")).stem, [])) == 1:
            return ids[0]
        return by_id.get(given, ids[0] if len(ids := by_stem.get(given, [])) == 1 else None)

    named = [own | {"image_id": id_of(own)} for own in results]
    if lost := [own for own, found in zip(results, named, strict=True) if found["image_id"] is None]:
        raise InputError(f"{path} has boxes on the image {lost[0]['image_id']}, which the truth does not list.")
    return read(truth | {"annotations": named}, path)


def _require_same_size(annotation: _Annotation, image: _Image) -> None:
    """Run lengths cover the whole picture, so on another size the mask would lie elsewhere."""
    if annotation.segmentation and isinstance(annotation.segmentation, dict) and image.width and image.height:
        height, width = annotation.segmentation["size"]
        if (width, height) != (round(image.width), round(image.height)):
            raise ValueError(
                f"a mask of {width} x {height} is on {image.file_name}, which is {image.width:g} x {image.height:g}"
            )


def _part(annotation: _Annotation, name: str) -> Part | None:
    outline: Any = annotation.segmentation or None
    if isinstance(outline, list):
        outline = [np.ravel(own).tolist() for own in outline] if isinstance(outline[0], list) else [outline]
    shape = Shape.from_coco(outline, annotation.oriented_box)
    attributes = annotation.attributes if isinstance(annotation.attributes, _Attributes) else _Attributes()
    if annotation.bbox and (any(annotation.bbox) or shape.bounds is None):
        left, top, width, height = annotation.bbox
        part = Part.box(name, (left, top, left + width, top + height), rotation := attributes.rotation or 0)
        part = part if rotation % 360 and not shape.has_outline else _with_shape(part, shape)
    elif shape.bounds is not None:
        part = Part.of(name, shape)
    else:
        return None
    # CVAT calls every painted mask a crowd.
    is_crowd = bool(annotation.iscrowd) and attributes.occluded is None
    score = 1 if annotation.score is None else annotation.score
    part = part.flagged((vars(attributes) | {"difficult": annotation.ignore or attributes.difficult}).get)
    return replace(part, score=score, is_crowd=is_crowd, flag=attributes.doubtful)


def _with_shape(part: Part, shape: Shape) -> Part:
    """The outline of a turned box is already turned, and says best where the part is."""
    return replace(part, shape=shape) if part.shape is NO_SHAPE else Part.of(part.name, shape)


def image_path(image: LabeledImage) -> str:
    return f"images/{image.split}/{image.file_name}"


def categories(class_names: Sequence[str]) -> list[dict[str, Any]]:
    """Ids start at 1, since CVAT takes 0 for no label and Ultralytics' converter subtracts 1."""
    return [{"id": number, "name": name} for number, name in enumerate(class_names, 1)]


def annotation(number: int, image_id: int, class_id: int, corners: Sequence[float]) -> dict[str, Any]:
    left, top, right, bottom = (round(edge, 2) for edge in corners)
    width, height = round(right - left, 2), round(bottom - top, 2)
    return {
        "id": number,
        "image_id": image_id,
        "category_id": class_id + 1,
        "bbox": [left, top, width, height],
        "area": round(width * height, 2),
        "iscrowd": 0,
    }


def shape_keys(shape: Shape, size: tuple[int, int]) -> dict[str, Any]:
    """What an annotation gains from its shape."""
    keys: dict[str, Any] = {}
    if shape.has_outline:
        keys |= {"segmentation": shape.segmentation(size), "area": shape.pixels(size).area}
    if shape.oriented is not None:
        keys["oriented_box"] = shape.oriented.round(3).ravel().tolist()
    return keys | ({"mask_disagrees": True} if shape.disagrees else {})


def label_files(images: Images, class_names: Sequence[str], notice: str = "") -> Iterator[tuple[str, str]]:
    ids = {name: class_id for class_id, name in enumerate(class_names)}
    entries: dict[str, list[dict[str, Any]]] = {"val": [], "train": []}
    annotations: dict[str, list[dict[str, Any]]] = {"val": [], "train": []}
    for image_id, image in enumerate(images, 1):
        assert image.size
        (width, height), own = image.size, annotations[image.split]
        entries[image.split].append({"id": image_id, "file_name": image.file_name, "width": width, "height": height})
        for name, corners, shape in image.rows():
            own.append(annotation(len(own) + 1, image_id, ids[name], corners) | shape_keys(shape, image.size))
    for split in entries:
        content = {"info": {"description": notice} if notice else {}, "images": entries[split]}
        content |= {"annotations": annotations[split], "categories": categories(class_names)}
        yield f"annotations/instances_{split}.json", json.dumps(content)


def hand_off_files(
    images: Images, class_names: Sequence[str], _: Sequence[str], notice: str
) -> Iterator[tuple[str, str]]:
    ids = {name: class_id for class_id, name in enumerate(class_names)}
    entries, annotations = [], list[dict[str, Any]]()
    for image_id, image in enumerate(images, 1):
        assert image.size
        entry = {"id": image_id, "file_name": image.file_name, "width": image.size[0], "height": image.size[1]}
        entries.append(entry if image.frame_index is None else entry | {"frame_index": image.frame_index})
        for (name, corners, _shape), doubtful in zip(image.rows(), image.boxes["doubtful"].tolist(), strict=True):
            flags = {"segmentation": [], "attributes": {"doubtful": doubtful}}
            annotations.append(annotation(len(annotations) + 1, image_id, ids[name], corners) | flags)
    description = f"labelfactory hand-off, model-labelled. {notice}".strip()
    content = {"info": {"description": description}, "licenses": [], "images": entries}
    yield "annotations.json", json.dumps(content | {"annotations": annotations, "categories": categories(class_names)})
