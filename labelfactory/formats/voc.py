"""Pascal VOC: an XML file for each picture. Corners are pixels counted from 0, as LabelImg and FiftyOne have them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from xml.etree.ElementTree import Element

import numpy as np

from labelfactory.core.geometry import pixel_bounds
from labelfactory.formats.image import Images, LabeledImage, Labels, Part, image_of, named_after
from labelfactory.formats.xml import as_text, child, number

FOLDERS = ("JPEGImages", "Annotations", "ImageSets/Main")
ENTRY = "labels.txt"


def is_voc(content: object) -> bool:
    return isinstance(content, Element) and content.tag == "annotation"


def read(root: Element, path: Path) -> Labels:
    """The XML of the first LabelMe, which CVAT also writes, differs only in its size and its points."""
    labels, parts = Labels(path, lists_empty_frames=False), []
    for element in root.iterfind("object"):
        if number(element, "deleted", 0):
            continue
        if part := _part(element, (element.findtext("name") or "").strip()):
            parts.append(part.flagged(element.findtext))
        else:
            labels.left_out["object with no box"] += 1
    sides = (("size/width", "imagesize/ncols"), ("size/height", "imagesize/nrows"))
    width, height = (number(root, ours, 0) or number(root, theirs, 0) for ours, theirs in sides)
    image = image_of((root.findtext("filename") or "").strip(), parts, (width, height))
    labels.images.append(named_after(path, image, ("", "../JPEGImages", "../images")))
    return labels


def _part(element: Element, name: str) -> Part | None:
    if not name:
        raise ValueError("an <object> has no <name>")
    if (turned := element.find("robndbox")) is not None:  # roLabelImg's.
        x, y, width, height, angle = (number(turned, key) for key in ("cx", "cy", "w", "h", "angle"))
        return Part.box(name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2), math.degrees(angle))
    if points := [(number(point, "x"), number(point, "y")) for point in element.iterfind("polygon/pt")]:
        outline = Part.polygon(name, points)
        return Part(name, outline.corners) if element.findtext("type") == "bounding_box" else outline
    if (box := element.find("bndbox")) is None and (box := element.find("segm/box")) is None:
        return None
    rotation = element.find("attributes/attribute[name='rotation']")  # CVAT's.
    corners = [number(box, key) for key in ("xmin", "ymin", "xmax", "ymax")]
    part = Part.box(name, corners, 0 if rotation is None else number(rotation, "value", 0))
    if (polygon := element.find("polygon")) is not None and len(polygon) >= 6:  # Roboflow's: x1, y1, x2 and so on.
        return replace(part, shape=Part.polygon(name, np.array([number(polygon, own.tag) for own in polygon])).shape)
    return part


def image_path(image: LabeledImage) -> str:
    return f"JPEGImages/{image.file_name}"


def label_files(images: Images, class_names: Sequence[str], notice: str = "") -> Iterator[tuple[str, str]]:
    stems: dict[str, list[str]] = {"train": [], "val": []}
    for image in images:
        assert image.size
        stem = PurePosixPath(image.file_name).stem
        root = child(None, "annotation", folder="JPEGImages", filename=image.file_name)
        child(root, "size", width=image.size[0], height=image.size[1], depth=3)
        for name, corners, _ in image.rows():
            left, top, right, bottom = pixel_bounds(np.array(corners))
            part = child(root, "object", name=name, pose="Unspecified", truncated=0, difficult=0)
            child(part, "bndbox", xmin=left, ymin=top, xmax=right, ymax=bottom)
        stems[image.split].append(stem)
        yield f"Annotations/{stem}.xml", as_text(root)
    for split, own in stems.items():
        yield f"ImageSets/Main/{split}.txt", "".join(f"{stem}\n" for stem in own)
    yield ENTRY, "".join(f"{name}\n" for name in class_names)
