"""CVAT's own XML, which lists either images with their shapes, or a video's tracks."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from labelfactory.core.errors import InputError
from labelfactory.core.shapes import Mask, Shape
from labelfactory.formats.image import Images, LabeledImage, Labels, Part, image_of, split_named
from labelfactory.formats.xml import as_text, child, number

ENTRY = "annotations.xml"
_DOUBTFUL = "doubtful"
_MAX_TRACKED_FRAMES = 1_000_000


def is_cvat(content: object) -> bool:
    return isinstance(content, Element) and content.tag == "annotations"


def read(root: Element, path: Path) -> Labels:
    labels = Labels(path, class_names=[(own.text or "").strip() for own in root.iterfind("meta/*/labels/label/name")])
    tasks = root.findall("meta/project/tasks/task") or root.findall("meta/task") or root.findall("meta/job")
    videos = {task.findtext("id"): source for task in tasks if (source := (task.findtext("source") or "").strip())}
    only_video = (root.findtext("meta/source") or "").strip() or (next(iter(videos.values()), "") * (len(tasks) == 1))
    for element in root.iterfind("image"):
        parts = [part for shape in element if (part := _part(shape, shape.get("label", ""), labels))]
        image = image_of(element.get("name", ""), parts, (number(element, "width", 0), number(element, "height", 0)))
        subset = element.get("subset", "")
        places = tuple(path.parent / folder / image.file_name for folder in ("images", f"images/{subset}", ""))
        image = replace(image, split=split_named(subset), places=places)
        # The frames of a video's task are called frame_000012.
        if (video := videos.get(element.get("task_id"), only_video)) and image.file_name.startswith("frame_"):
            _require_one(tasks, path)
            index = int(Path(image.file_name).stem.removeprefix("frame_"))
            image = replace(image, file_name=video, frame_index=index)
        labels.images.append(image)
    if root.find("track") is not None:
        _require_one(tasks, path)
        labels.images += _tracked(root, tasks[0] if tasks else Element("task"), only_video, labels)
        labels.has_tracks = True
    return labels


def _require_one(tasks: Sequence[Element], path: Path) -> None:
    if len(tasks) > 1:
        raise InputError(f"{path} has frames from {len(tasks)} tasks, numbered as one. Export each task by itself.")


def _tracked(root: Element, task: Element, video: str, labels: Labels) -> Iterator[LabeledImage]:
    step = int((task.findtext("frame_filter") or "").partition("step=")[2] or 1)
    last_named = max((int(number(shape, "frame")) for shape in root.iterfind("track/*[@frame]")), default=0)
    first = int(number(task, "start_frame", 0))
    last = int(number(task, "stop_frame", max(last_named, first + step * (number(task, "size", 0) - 1))))
    if max(last, last_named) - first > step * _MAX_TRACKED_FRAMES:
        raise InputError(f"{labels.path} covers more frames than the limit of {_MAX_TRACKED_FRAMES:,}.")
    parts = defaultdict(list)
    for track in root.iterfind("track"):
        for index, shape in _interpolated(track, last, step):
            if part := _part(shape, track.get("label", ""), labels):
                parts[index].append(part)
    size = next(root.iterfind("meta//original_size"), Element("original_size"))
    seen = range(min(parts, default=0), max(parts, default=-1) + 1)
    for index in sorted({*range(first, last + 1, step), *parts}):
        image = image_of(
            video or f"frame_{index:06d}", parts[index], (number(size, "width", 0), number(size, "height", 0))
        )
        yield replace(image, frame_index=index if video else None, status="done" if index in seen else "implied")


def _interpolated(track: Element, last: int, step: int) -> Iterator[tuple[int, Element]]:
    """CVAT writes every frame of a track, but reads a file that has only keyframes, so some tools write that."""
    shapes = sorted(track.iterfind("*[@frame]"), key=lambda shape: number(shape, "frame"))
    for shape, following in zip_longest(shapes, shapes[1:]):
        start, end = int(number(shape, "frame")), last + 1 if following is None else int(number(following, "frame"))
        for index in () if number(shape, "outside", 0) else range(start, max(end, start + 1), step):
            if index == start or following is None or shape.tag != "box":
                yield index, shape
                continue
            share, keys = (index - start) / (end - start), ("xtl", "ytl", "xbr", "ybr")
            between = {key: (1 - share) * number(shape, key) + share * number(following, key) for key in keys}
            turn = (number(following, "rotation", 0) - number(shape, "rotation", 0) + 180) % 360 - 180
            between["rotation"] = number(shape, "rotation", 0) + share * turn
            yield index, Element("box", {key: str(value) for key, value in between.items()})


def _part(shape: Element, name: str, labels: Labels) -> Part | None:
    rotation = number(shape, "rotation", 0)
    match shape.tag:
        case "box":
            return Part.box(name, [number(shape, key) for key in ("xtl", "ytl", "xbr", "ybr")], rotation)
        case "polygon":
            points = np.array([point.split(",") for point in shape.get("points", "").split(";")], float)
            return replace(Part.polygon(name, points), group=shape.get("group_id", "").lstrip("0") or None)
        case "ellipse":
            x, y, *radii = (number(shape, key) for key in ("cx", "cy", "rx", "ry"))
            return Part.ellipse(name, (x, y), radii, rotation)
        case "mask":
            left, top, width, height = (int(number(shape, key)) for key in ("left", "top", "width", "height"))
            mask = Mask.from_runs([int(run) for run in shape.get("rle", "").split(",")], (width, height), by_rows=True)
            return Part.of(name, Shape(Mask(left + mask.left, top + mask.top, mask.pixels)))
    labels.left_out[f"<{shape.tag}>"] += 1
    return None


def hand_off_files(images: Images, class_names: Sequence[str], colours: Sequence[str]) -> Iterator[tuple[str, str]]:
    """labels.json is what CVAT's raw editor of labels takes."""
    flag = {"name": _DOUBTFUL, "mutable": False, "input_type": "checkbox", "default_value": "false"}
    configuration = [
        {"name": name, "color": colour, "type": "any", "attributes": [flag | {"values": ["false"]}]}
        for name, colour in zip(class_names, colours, strict=True)
    ]
    yield "labels.json", json.dumps(configuration, indent=1, ensure_ascii=False)
    root = child(None, "annotations", version="1.1")
    task = child(child(root, "meta"), "task", size=sum(1 for _ in images), mode="annotation")
    listed = child(task, "labels")
    for name, colour in zip(class_names, colours, strict=True):
        child(child(child(listed, "label", name=name, color=colour), "attributes"), "attribute", **flag, values="false")
    for image_id, image in enumerate(images):
        assert image.size
        width, height = map(str, image.size)
        element = SubElement(root, "image", id=str(image_id), name=image.file_name, width=width, height=height)
        for (name, corners, _), is_doubtful in zip(image.rows(), image.boxes.get(_DOUBTFUL).tolist(), strict=True):
            edges = {key: f"{edge:.2f}" for key, edge in zip(("xtl", "ytl", "xbr", "ybr"), corners, strict=True)}
            box = SubElement(element, "box", {"label": name, "source": "auto", "occluded": "0", "z_order": "0"} | edges)
            SubElement(box, "attribute", name=_DOUBTFUL).text = str(is_doubtful).lower()
    yield ENTRY, '<?xml version="1.0" encoding="utf-8"?>\n' + as_text(root)
