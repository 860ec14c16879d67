"""The Pascal VOC layout. Corners are whole pixels counted from 0, as LabelImg and FiftyOne have them."""

from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

import numpy as np

from labelfactory.core.geometry import pixel_bounds
from labelfactory.export.choosing import Items
from labelfactory.export.items import Item

FOLDERS = ("JPEGImages", "Annotations", "ImageSets/Main")
ENTRY = "labels.txt"


def image_name(item: Item) -> str:
    return f"JPEGImages/{item.stem}.jpg"


def label_files(items: Items, class_names: Sequence[str]) -> Iterator[tuple[str, str]]:
    for item in items:
        root = _element(None, "annotation", folder="JPEGImages", filename=f"{item.stem}.jpg")
        _element(root, "size", width=item.size[0], height=item.size[1], depth=3)
        for class_id, corners in item.rows():
            left, top, right, bottom = pixel_bounds(np.array(corners))
            part = _element(root, "object", name=class_names[class_id], pose="Unspecified", truncated=0, difficult=0)
            _element(part, "bndbox", xmin=left, ymin=top, xmax=right, ymax=bottom)
        ElementTree.indent(root)
        yield f"Annotations/{item.stem}.xml", ElementTree.tostring(root, encoding="unicode") + "\n"
    for split in ("train", "val"):
        yield f"ImageSets/Main/{split}.txt", "".join(f"{item.stem}\n" for item in items if item.split == split)
    yield ENTRY, "".join(f"{name}\n" for name in class_names)


def _element(parent: ElementTree.Element | None, tag: str, **children: object) -> ElementTree.Element:
    element = ElementTree.Element(tag) if parent is None else ElementTree.SubElement(parent, tag)
    for name, value in children.items():
        ElementTree.SubElement(element, name).text = str(value)
    return element
