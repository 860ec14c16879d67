"""CVAT's own XML, which lists either images with their shapes, or a video's tracks."""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from labelfactory.core.errors import InputError
from labelfactory.core.shapes import Mask, Shape
from labelfactory.formats.image import Images, LabeledImage, Labels, Part, image_of, split_named
from labelfactory.formats.xml import as_text, child, number

ENTRY = "annotations.xml"
_DOUBTFUL = "doubtful"
_AREAS = ("box", "polygon", "ellipse", "mask")
# A few bytes can stand for any number of frames and boxes. These limit how many are made that the file does not spell
# out: empty frames before and after all tracks, and frames and boxes between keyframes.
_MAX_IMPLIED_FRAMES, _MAX_FILLED_IN = 100_000, 500_000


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
    if step < 1:
        raise ValueError(f"its frame_filter has a step of {step}")
    last_named = max((int(number(shape, "frame")) for shape in root.iterfind("track/*[@frame]")), default=0)
    first = int(number(task, "start_frame", 0))
    last = int(number(task, "stop_frame", max(last_named, first + step * (number(task, "size", 0) - 1))))
    stretches = [own for track in root.iterfind("track") for own in _stretches(track, last, step)]
    for own in (own for own in stretches if own.shape.tag not in _AREAS):
        labels.left_out[f"<{own.shape.tag}>"] += len(own.frames)
    stretches = [own for own in stretches if own.shape.tag in _AREAS]
    seen = range(
        min((own.frames[0] for own in stretches), default=0), max((own.frames[-1] + 1 for own in stretches), default=0)
    )
    if sum(len(own.frames) - 1 for own in stretches) + len(seen) // step - len(stretches) > _MAX_FILLED_IN:
        raise InputError(
            f"{labels.path} leaves over {_MAX_FILLED_IN:,} frames and boxes to be filled in between its keyframes. "
            "Check its stop_frame and its frame numbers, or export the task in shorter jobs."
        )
    listed, parts = range(first, last + 1, step), defaultdict(list)
    within = listed[bisect_left(listed, seen.start) : bisect_left(listed, seen.stop)]
    if (implied := len(listed) - len(within)) > _MAX_IMPLIED_FRAMES:
        listed, labels.left_out["frame before or after all tracks"] = within, implied
    for stretch in stretches:
        for index, shape in _interpolated(stretch):
            if part := _part(shape, stretch.name, labels):
                parts[index].append(part)
    stated = next(root.iterfind("meta//original_size"), Element("original_size"))
    empty = image_of(video, [], size := (number(stated, "width", 0), number(stated, "height", 0)))
    for index in sorted({*listed, *parts}):
        yield replace(
            image_of(video, parts[index], size) if index in parts else empty,
            file_name=empty.file_name or f"frame_{index:06d}",
            frame_index=index if video else None,
            status="done" if index in seen else "implied",
        )


class _Stretch(NamedTuple):
    """The frames of a track from one of its shapes until the next."""

    name: str
    frames: range
    shape: Element
    following: Element | None


def _stretches(track: Element, last: int, step: int) -> Iterator[_Stretch]:
    shapes = sorted(track.iterfind("*[@frame]"), key=lambda shape: number(shape, "frame"))
    for shape, following in zip_longest(shapes, shapes[1:]):
        start, end = int(number(shape, "frame")), last + 1 if following is None else int(number(following, "frame"))
        if not number(shape, "outside", 0):
            yield _Stretch(track.get("label", ""), range(start, max(end, start + 1), step), shape, following)


def _interpolated(stretch: _Stretch) -> Iterator[tuple[int, Element]]:
    """CVAT writes every frame of a track, but reads a file that has only keyframes, so some tools write that."""
    _, frames, shape, following = stretch
    for index in frames:
        if index == frames.start or following is None or shape.tag != "box":
            yield index, shape
            continue
        share, keys = (index - frames.start) / (frames.stop - frames.start), ("xtl", "ytl", "xbr", "ybr")
        between = {key: (1 - share) * number(shape, key) + share * number(following, key) for key in keys}
        turn = (number(following, "rotation", 0) - number(shape, "rotation", 0) + 180) % 360 - 180
        between["rotation"] = number(shape, "rotation", 0) + share * turn
        filled_in = Element("box", shape.attrib | {key: str(value) for key, value in between.items()})
        filled_in.extend(shape)
        yield index, filled_in


def _part(shape: Element, name: str, labels: Labels) -> Part | None:
    part = _area(shape, name, labels)
    return part and part.flagged(lambda flag: shape.get(flag) or shape.findtext(f"attribute[@name='{flag}']"))


def _area(shape: Element, name: str, labels: Labels) -> Part | None:
    rotation = number(shape, "rotation", 0)
    match shape.tag:
        case "box":
            part = Part.box(name, [number(shape, key) for key in ("xtl", "ytl", "xbr", "ybr")], rotation)
            return replace(part, flag=shape.findtext(f"attribute[@name='{_DOUBTFUL}']"))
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


def hand_off_files(
    images: Images, class_names: Sequence[str], colours: Sequence[str], notice: str
) -> Iterator[tuple[str, str]]:
    """labels.json is what CVAT's raw editor of labels takes."""
    flag = {"name": _DOUBTFUL, "mutable": False, "input_type": "checkbox", "default_value": "false"}
    configuration = [
        {"name": name, "color": colour, "type": "any", "attributes": [flag | {"values": ["false"]}]}
        for name, colour in zip(class_names, colours, strict=True)
    ]
    yield "labels.json", json.dumps(configuration, indent=1, ensure_ascii=False)
    root = child(None, "annotations", version="1.1")
    task = child(child(root, "meta"), "task", size=sum(1 for _ in images), mode="annotation")
    if notice:
        SubElement(task, "name").text = notice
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
