"""Label Studio's JSON and JSON-MIN: a list of tasks, whose regions are in percentages of the picture."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from labelfactory.core.errors import InputError
from labelfactory.formats.image import IN_SHARES, Images, LabeledImage, Labels, Part, image_of
from labelfactory.formats.names import name_in
from labelfactory.formats.xml import as_text
from labelfactory.media.photos import PHOTO_SUFFIXES

ENTRY = "tasks.json"
_DOUBTFUL = "doubtful"

_Result = dict[str, Any]


def is_label_studio(content: object) -> bool:
    first = content[0] if isinstance(content, list) and content else content
    return isinstance(first, dict) and (
        isinstance(first.get("data"), dict) or "annotation_id" in first or {"task", "result"} <= first.keys()
    )


def read(content: Any, path: Path, predictions: bool = False) -> Labels:
    """With `predictions`, a file in which nobody has annotated anything gives its models' boxes."""
    tasks, labels = [_in_full(task) for task in (content if isinstance(content, list) else [content])], Labels(path)
    key = "predictions" if predictions and not any(task.get("annotations") for task in tasks) else "annotations"
    for number, task in enumerate(tasks, 1):
        where = f"{path}, task {task.get('id', number)}"
        name = _picture_of(task["data"], where)
        results = _settled(task.get(key) or [], where)
        image = image_of(name, [], None) if results is None else _image(name, results, labels, where)
        places = tuple(path.parent / folder / own for folder in ("", "images") for own in (name, Path(name).name))
        is_submitted = results is not None
        labels.images.append(
            replace(image, status="done" if is_submitted else "not done", is_submitted=is_submitted, places=places)
        )
    return labels


def _in_full(task: dict[str, Any]) -> dict[str, Any]:
    """JSON-MIN has the data and the regions' values side by side. A storage's export has the task inside."""
    if isinstance(task.get("task"), dict):
        return dict(task["task"]) | {"annotations": [task]}
    if isinstance(task.get("data"), dict):
        return {"annotations": task.get("completions")} | task
    regions = [own for value in task.values() if isinstance(value, list) for own in value if isinstance(own, dict)]
    results = [own | {"value": own} for own in regions]
    return {"id": task.get("id"), "data": task, "annotations": [{"result": results}] * bool(task.get("annotation_id"))}


def _picture_of(data: dict[str, Any], where: str) -> str:
    names = [name_in(value.strip()) for value in data.values() if isinstance(value, str)]
    pictures = [own for own in names if PurePosixPath(own).suffix.lower() in PHOTO_SUFFIXES]
    if len({PurePosixPath(own).name for own in pictures}) != 1:
        raise InputError(
            f"{where} names {len(pictures)} pictures, and boxes are read only from tasks that show one. "
            "For a video, use CVAT's tracks, or label the frames from `review export`."
        )
    return pictures[0]


def _settled(annotations: Sequence[dict[str, Any]], where: str) -> list[_Result] | None:
    """The regions that count, or None where the task was skipped or never submitted."""
    submitted = [own for own in annotations if isinstance(own, dict) and not own.get("was_cancelled")]
    submitted = [own for own in submitted if not own.get("skipped")]
    chosen = [own for own in submitted if own.get("ground_truth")] or submitted
    if len({json.dumps([result.get("value") for result in own.get("result") or []]) for own in chosen}) > 1:
        raise InputError(f"{where} has {len(chosen)} annotations that differ. Mark one as ground truth, or keep one.")
    return list(chosen[0].get("result") or []) if chosen else None


def _image(name: str, results: Sequence[_Result], labels: Labels, where: str) -> LabeledImage:
    """A region's label and its geometry may come as two results with one id."""
    regions: dict[object, _Result] = defaultdict(dict)
    for number, result in enumerate(result for result in results if "value" in result):
        regions[result.get("id", number)] |= {"score": result.get("score")} | result["value"]
    sizes = ((own.get("original_width"), own.get("original_height")) for own in results)
    size, parts = next((own for own in sizes if all(own)), IN_SHARES), []
    for region in regions.values():
        if "rle" in region:
            raise InputError(f"{where} has a brush's mask, which is not read. Draw it as a polygon or a rectangle.")
        if region.get("rotation") and size == IN_SHARES:
            raise InputError(f"{where} has a rotation and no original_width, so its corners cannot be known.")
        if part := _part(region, np.array(size) / 100, where):
            parts.append(replace(part, score=1 if region.get("score") is None else region["score"]))
        else:
            labels.left_out["result that frames no area"] += 1
    return image_of(name, parts, size)


def _part(region: _Result, scale: Any, where: str) -> Part | None:
    if not {"points", "radiusX", "height"} & region.keys():
        return None
    names = {name for key, own in region.items() if key.endswith("labels") for name in own}
    if len(names) != 1:
        raise InputError(f"{where} has a region with {len(names)} labels. Give each region one.")
    name, rotation = str(names.pop()), region.get("rotation") or 0
    if "points" in region:
        return Part.polygon(name, np.array(region["points"]) * scale)
    place = (region["x"], region["y"]) * scale
    if "radiusX" in region:
        return Part.ellipse(name, place, (region["radiusX"], region["radiusY"]) * scale, rotation)
    # It turns about its first corner, and not about its centre.
    return Part.box(name, [*place, *(place + (region["width"], region["height"]) * scale)], rotation, place)


def hand_off_files(
    images: Images, class_names: Sequence[str], colours: Sequence[str], notice: str
) -> Iterator[tuple[str, str]]:
    """The boxes go as predictions, so a task that nobody submits comes back as not done."""
    view = Element("View")
    SubElement(view, "Image", name="image", value="$image", zoom="true", zoomControl="true")
    rectangles = SubElement(view, "RectangleLabels", name="label", toName="image")
    for name, colour in zip(class_names, colours, strict=True):
        SubElement(rectangles, "Label", value=name, background=colour)
    choices = SubElement(view, "Choices", name="flag", toName="image", perRegion="true", choice="multiple")
    SubElement(choices, "Choice", value=_DOUBTFUL)
    yield "label_config.xml", as_text(view)
    tasks = [
        {
            "data": {"image": f"/data/local-files/?d=images/{quote(image.file_name)}"},
            "predictions": [{"model_version": "labelfactory", "result": list(_results(image, number))}],
        }
        | ({"meta": {"notice": notice}} if notice else {})
        for number, image in enumerate(images)
    ]
    yield ENTRY, json.dumps(tasks, indent=1)


def _results(image: LabeledImage, task: int) -> Iterator[_Result]:
    assert image.size
    shared = {"to_name": "image", "original_width": image.size[0], "original_height": image.size[1]}
    for row, (name, corners, _) in enumerate(image.rows()):
        left, top, right, bottom = (100 * np.divide(corners, image.size * 2)).tolist()
        place = {"x": left, "y": top, "width": min(right, 100) - left, "height": min(bottom, 100) - top, "rotation": 0}
        region = shared | {"id": f"t{task}r{row}", "score": round(float(image.boxes["score"][row]), 4)}
        yield region | {"from_name": "label", "type": "rectanglelabels", "value": place | {"rectanglelabels": [name]}}
        if image.boxes.get(_DOUBTFUL)[row]:
            yield region | {"from_name": "flag", "type": "choices", "value": place | {"choices": [_DOUBTFUL]}}
