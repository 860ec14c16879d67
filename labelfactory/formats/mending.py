"""Changing some boxes in a label file, and nothing else: ids, attributes and outlines stay as its tool wrote them."""

import json
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, TypeVar
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.files import read_text
from labelfactory.core.geometry import pixel_bounds
from labelfactory.core.shapes import bounds_of, shapes_of
from labelfactory.core.wording import folded, tidied
from labelfactory.formats import coco, cvat, label_studio, labelme, voc, yolo
from labelfactory.formats.image import IN_SHARES, LabeledImage, Labels
from labelfactory.formats.reading import MAX_FILE_MB, parsed
from labelfactory.formats.xml import as_text, child

# A label is read from its entry as it was for the check. One that differs by more is another label.
_SAME_PX = 0.01
# Pascal VOC rounds a box outwards to whole pixels.
_WRITTEN_PX = 1
# Three small boxes, in shares of the picture, from which any scaling and turning of it can be worked out.
_PROBES = np.array([[0.1, 0.1, 0.3, 0.3], [0.6, 0.1, 0.8, 0.3], [0.1, 0.6, 0.3, 0.8]])

# A class and corners.
Label = tuple[str, Array]
Choice = TypeVar("Choice")


@dataclass(frozen=True)
class Mend:
    """What became of one frame's labels, in its upright pixels. A label that is added or removed lacks one side."""

    image: LabeledImage
    size: tuple[int, int]
    changes: list[tuple[Label | None, Label | None]]


def mended_files(labels: Labels, mends: Sequence[Mend]) -> tuple[dict[Path, str], int]:
    """Return the new text of each file that changes, and how many changes found no entry of their own in it.

    The `labels` are as they were written, and each mend's image has its `number` among them.
    """
    files, positions, lost = dict[Path, _File](), _positions(labels), 0
    dataset = _Dataset(labels)
    for mend in mends:
        path, position = mend.image.label_file, positions[mend.image.number]
        assert path
        if path not in files:
            files[path] = _opened(path, dataset)
        file, image = files[path], mend.image
        entries = [(own, replace(image, boxes=boxes).at_size(mend.size).boxes) for own, boxes in file.entries(position)]
        to_file = _from_pixels(image, mend.size)
        olds = [old for old, _ in mend.changes if old]
        kept = [boxes for _, boxes in entries if not any(_is_same(boxes, old) for old in olds)]
        for old, new in mend.changes:
            found = [entry for entry, boxes in entries if old and _is_same(boxes, old)]
            # The files may have been replaced with an earlier export.
            if new and not found and any(_is_same(boxes, new, _WRITTEN_PX) for boxes in kept):
                continue
            lost += bool(old) and not found
            for entry in found[bool(new) :]:  # A row may have been repeated.
                file.remove(position, entry)
            if new and (found or not old):
                is_moved = old is None or not np.array_equal(old[1], new[1])
                corners = bounds_of(np.c_[new[1].reshape(2, 2), [1, 1]] @ to_file) if is_moved else None
                file.write(position, found[0] if found else file.add(position), new[0], corners)
    return {path: file.text() for path, file in files.items()}, lost


def _positions(labels: Labels) -> list[int]:
    """Each image's position within its own file."""
    counts: dict[Path | None, int] = defaultdict(int)
    positions = []
    for image in labels.images:
        positions.append(counts[image.label_file])
        counts[image.label_file] += 1
    return positions


def _is_same(boxes: Boxes, label: Label, within_px: float = _SAME_PX) -> bool:
    return (
        len(boxes) == 1
        and folded(boxes["name"][0]) == folded(label[0])
        and np.abs(boxes.xyxy - label[1]).max() <= within_px
    )


def _from_pixels(image: LabeledImage, size: tuple[int, int]) -> Array:
    """The affine map from the upright picture to the labels' own coordinates."""
    # They lie on the picture whichever way up its size is stated.
    probes = Boxes(_PROBES * min(image.size or size))
    there = replace(image, boxes=probes).at_size(size).boxes
    return np.asarray(np.linalg.solve(np.c_[there.centres, np.ones(3)], probes.centres))


class _Dataset:
    """What a YOLO file's rows mean shows only in the whole set."""

    def __init__(self, labels: Labels) -> None:
        self.labels = labels

    @cached_property
    def images(self) -> dict[Path | None, LabeledImage]:
        return {image.label_file: image for image in self.labels.images}

    @cached_property
    def names(self) -> dict[int, str]:
        return yolo.names_by_number(self.labels.path)

    @cached_property
    def has_outlines(self) -> bool:
        shapes = (shape for image in self.labels.images for shape in shapes_of(image.boxes))
        return any(shape.has_outline or shape.oriented is not None for shape in shapes)

    @cached_property
    def row_length(self) -> int:
        """A pose's row goes on with its keypoints, and a prediction's with its score."""
        path = next(image.label_file for image in self.labels.images if len(image.boxes))
        assert path
        return next(len(own.split()) for own in _lines_of(path) if own.strip() and not own.lstrip().startswith("#"))


class _File(ABC):
    """One label file. A position says which of its images is meant."""

    def __init__(self, content: Any, path: Path, dataset: _Dataset) -> None:
        self._content, self._path, self._dataset = content, path, dataset

    @abstractmethod
    def entries(self, position: int) -> Iterator[tuple[Any, Boxes]]:
        """Each annotation, with what the format's reader makes of it alone."""

    @abstractmethod
    def add(self, position: int) -> Any: ...

    @abstractmethod
    def remove(self, position: int, entry: Any) -> None: ...

    @abstractmethod
    def write(self, position: int, entry: Any, name: str, corners: Array | None) -> None:
        """With new corners, it becomes a level box, since its outline was as wrong as its box."""

    def text(self) -> str:
        if isinstance(self._content, Element):
            return '<?xml version="1.0" encoding="utf-8"?>\n' + as_text(self._content)
        with self._path.open("rb") as file:
            indent = 2 if b"\n " in file.read(200) else None
        return json.dumps(self._content, indent=indent, ensure_ascii=False)


class _Coco(_File):
    def __init__(self, content: Any, path: Path, dataset: _Dataset) -> None:
        super().__init__(content, path, dataset)
        self._by_image, self._removed = defaultdict(list), set[int]()
        for entry in content["annotations"]:
            self._by_image[str(entry["image_id"])].append(entry)
        self._uses = Counter(str(own["category_id"]) for own in content["annotations"])
        self._last_id = max((own["id"] for own in content["annotations"] if isinstance(own.get("id"), int)), default=0)

    def entries(self, position: int) -> Iterator[tuple[Any, Boxes]]:
        image = self._content["images"][position]
        for entry in self._by_image[str(image["id"])]:
            # The size only serves to tell pixels from shares, which one small box cannot.
            alone = {"images": [image | {"width": 1, "height": None}], "annotations": [entry]}
            yield entry, coco.read(self._content | alone, self._path).images[0].boxes

    def add(self, position: int) -> Any:
        self._last_id += 1
        entry = {"id": self._last_id, "image_id": self._content["images"][position]["id"], "iscrowd": 0}
        self._content["annotations"].append(entry)
        return entry

    def remove(self, position: int, entry: Any) -> None:
        self._removed.add(id(entry))

    def write(self, position: int, entry: Any, name: str, corners: Array | None) -> None:
        categories = self._content["categories"]
        # Two categories may have one name, as in Roboflow's files, whose first is never used.
        likeliest = sorted(
            categories, key=lambda own: (str(own["id"]) != str(entry.get("category_id")), -self._uses[str(own["id"])])
        )
        if not (alike := _named(name, likeliest, lambda own: str(own["name"]))):
            last = max((own["id"] for own in categories if isinstance(own["id"], int)), default=0)
            categories.append(alike := {"id": last + 1, "name": name})
        entry["category_id"] = alike["id"]
        if corners is not None:
            own = coco.annotation(0, 0, 0, corners.tolist())
            entry |= {"bbox": own["bbox"], "area": own["area"], "iscrowd": 0, "segmentation": []}
            entry.pop("oriented_box", None)
            if isinstance(entry.get("attributes"), dict):
                entry["attributes"].pop("rotation", None)

    def text(self) -> str:
        self._content["annotations"] = [own for own in self._content["annotations"] if id(own) not in self._removed]
        return super().text()


class _LabelMe(_File):
    def entries(self, position: int) -> Iterator[tuple[Any, Boxes]]:
        for entry in list(self._content["shapes"]):
            yield entry, labelme.read(self._content | {"shapes": [entry]}, self._path).images[0].boxes

    def add(self, position: int) -> Any:
        entry: dict[str, Any] = {"group_id": None, "flags": {}}
        self._content["shapes"].append(entry)
        return entry

    def remove(self, position: int, entry: Any) -> None:
        self._content["shapes"] = [own for own in self._content["shapes"] if own is not entry]

    def write(self, position: int, entry: Any, name: str, corners: Array | None) -> None:
        entry["label"] = name
        if corners is not None:
            entry |= {"points": corners.reshape(2, 2).round(2).tolist(), "shape_type": "rectangle"}
            entry.pop("mask", None)


class _Voc(_File):
    def entries(self, position: int) -> Iterator[tuple[Any, Boxes]]:
        for entry in self._content.findall("object"):
            (alone := Element("annotation")).append(entry)
            yield entry, voc.read(alone, self._path).images[0].boxes

    def add(self, position: int) -> Any:
        return child(self._content, "object", name="", pose="Unspecified", truncated=0, difficult=0)

    def remove(self, position: int, entry: Any) -> None:
        self._content.remove(entry)

    def write(self, position: int, entry: Any, name: str, corners: Array | None) -> None:
        entry.find("name").text = name
        if corners is not None:
            for old in [own for own in entry if own.tag in ("bndbox", "robndbox", "polygon", "segm")]:
                entry.remove(old)
            for rotation in entry.iterfind("attributes/attribute[name='rotation']/value"):
                rotation.text = "0"
            child(entry, "bndbox", **dict(zip(("xmin", "ymin", "xmax", "ymax"), pixel_bounds(corners), strict=True)))


class _Cvat(_File):
    _GEOMETRY = ("points", "rotation", "cx", "cy", "rx", "ry", "rle", "left", "top", "width", "height")

    @cached_property
    def _images(self) -> list[Element]:
        if self._content.find("track") is not None:
            raise InputError(f"{self._path} has tracks, which cannot be mended box by box. Export --format boxes.")
        return list(self._content.iterfind("image"))

    def entries(self, position: int) -> Iterator[tuple[Any, Boxes]]:
        for entry in list(self._images[position]):
            SubElement(alone := Element("annotations"), "image").append(entry)
            yield entry, cvat.read(alone, self._path).images[0].boxes

    def add(self, position: int) -> Any:
        return SubElement(self._images[position], "box", source="manual", occluded="0", z_order="0")

    def remove(self, position: int, entry: Any) -> None:
        self._images[position].remove(entry)

    def write(self, position: int, entry: Any, name: str, corners: Array | None) -> None:
        entry.set("label", _named(name, self._dataset.labels.class_names, str) or name)
        if corners is not None:
            edges = {key: f"{edge:.2f}" for key, edge in zip(("xtl", "ytl", "xbr", "ybr"), corners, strict=True)}
            entry.tag, entry.attrib = "box", {k: v for k, v in entry.attrib.items() if k not in self._GEOMETRY} | edges


class _LabelStudio(_File):
    """An entry is the id of a region, whose label and geometry may be two results."""

    def __init__(self, content: Any, path: Path, dataset: _Dataset) -> None:
        super().__init__(content, path, dataset)
        # By task, as it was read, since the regions that state it may be removed.
        self._sizes: dict[int, dict[str, Any]] = {}

    def _results(self, position: int) -> list[Any]:
        task = self._content[position] if isinstance(self._content, list) else self._content
        annotations = task.get("annotations") or task.get("completions") or [task] * ("result" in task)
        submitted = [own for own in annotations if not (own.get("was_cancelled") or own.get("skipped"))]
        if len(chosen := [own for own in submitted if own.get("ground_truth")] or submitted) != 1:
            raise InputError(
                f"{self._path} is JSON-MIN, or has tasks with several annotations, and cannot be mended in place. "
                "Export --format boxes, or check Label Studio's full JSON with one annotation for each task."
            )
        results: list[Any] = chosen[0].get("result") or []
        chosen[0]["result"] = results
        return results

    def entries(self, position: int) -> Iterator[tuple[Any, Boxes]]:
        results, regions = self._results(position), defaultdict(list)
        stated = self._sizes.setdefault(position, _stated_size(results))
        for result in (own for own in results if "value" in own):
            regions[result.get("id", id(result))].append(result)
        for own in regions.values():
            sized = [result | stated for result in own]
            task = {"data": {"image": "a.jpg"}, "annotations": [{"result": sized}]}
            yield own, label_studio.read(task, self._path).images[0].boxes

    def add(self, position: int) -> Any:
        results, tasks = self._results(position), self._content if isinstance(self._content, list) else [self._content]
        others = (own for task in tasks for each in task.get("annotations") or [] for own in each.get("result") or [])
        like = next(
            (own for own in others if own.get("type") == "rectanglelabels"), {"from_name": "label", "to_name": "image"}
        )
        taken = [own.get("id") for own in results]
        free = next(own for number in count(1) if (own := f"mended{number}") not in taken)
        entry = {"id": free, "type": "rectanglelabels", "value": {"rectanglelabels": []}}
        results.append(entry | {key: like.get(key) for key in ("from_name", "to_name")} | self._sizes[position])
        return results[-1:]

    def remove(self, position: int, entry: Any) -> None:
        results = self._results(position)
        results[:] = [own for own in results if not any(own is part for part in entry)]

    def write(self, position: int, entry: Any, name: str, corners: Array | None) -> None:
        stated = self._sizes[position]
        size = (stated["original_width"], stated["original_height"]) if stated else IN_SHARES
        for value in (result["value"] for result in entry):
            value |= {key: [name] for key in value if key.endswith("labels")}
            if corners is not None:
                left, top, right, bottom = (100 * corners / (size * 2)).tolist()
                if "points" in value:
                    value["points"] = [[left, top], [right, top], [right, bottom], [left, bottom]]
                elif "radiusX" in value:
                    halves = {"radiusX": (right - left) / 2, "radiusY": (bottom - top) / 2}
                    value |= {"x": (left + right) / 2, "y": (top + bottom) / 2, "rotation": 0} | halves
                else:
                    value |= {"x": left, "y": top, "width": right - left, "height": bottom - top, "rotation": 0}


class _Yolo(_File):
    """An entry is a line's fields."""

    def __init__(self, content: Any, path: Path, dataset: _Dataset) -> None:
        super().__init__([[line] if line.lstrip().startswith("#") else line.split() for line in content], path, dataset)
        self._rows = [own for own in self._content if own and not own[0].lstrip().startswith("#")]

    def entries(self, position: int) -> Iterator[tuple[Any, Boxes]]:
        boxes = self._dataset.images[self._path].boxes
        return ((row, boxes.take(slice(at, at + 1))) for at, row in enumerate(self._rows))

    def add(self, position: int) -> Any:
        self._content.append(row := ["0"] * self._dataset.row_length if self._dataset.row_length != 6 else ["1"] * 6)
        return row

    def remove(self, position: int, entry: Any) -> None:
        self._content = [own for own in self._content if own is not entry]

    def write(self, position: int, entry: Any, name: str, corners: Array | None) -> None:
        names = self._dataset.names
        likeliest = sorted(names.items(), key=lambda own: str(own[0]) != entry[0])
        alike = _named(name, likeliest, lambda own: own[1])
        if not alike and (names or not name.removeprefix("class ").isdecimal()):
            raise InputError(f"{self._dataset.labels.path} has no class '{name}'. Add it to its list of classes.")
        entry[0] = str(alike[0]) if alike else name.removeprefix("class ")
        if corners is not None:
            left, top, right, bottom = corners.clip(0, 1).tolist()
            if self._dataset.has_outlines:
                entry[1:] = (f"{own:.6f}" for own in (left, top, right, top, right, bottom, left, bottom))
            else:
                entry[1:5] = (
                    f"{own:.6f}" for own in ((left + right) / 2, (top + bottom) / 2, right - left, bottom - top)
                )

    def text(self) -> str:
        return "".join(f"{' '.join(own)}\n" for own in self._content)


def _opened(path: Path, dataset: _Dataset) -> _File:
    if path.suffix.lower() == ".txt":
        return _Yolo(_lines_of(path) if path.exists() else [], path, dataset)
    content = parsed(path)
    kinds: dict[type[_File], bool] = {_Coco: coco.is_coco(content), _LabelMe: labelme.is_labelme(content)}
    kinds |= {_Cvat: cvat.is_cvat(content), _Voc: voc.is_voc(content), _LabelStudio: True}
    return next(kind for kind, fits in kinds.items() if fits)(content, path, dataset)


def _lines_of(path: Path) -> list[str]:
    return read_text(path, MAX_FILE_MB).splitlines()


def _named(name: str, choices: Sequence[Choice], name_of: Callable[[Choice], str]) -> Choice | None:
    alike = [own for own in choices if folded(name_of(own)) == folded(name)]
    return next((own for own in alike if tidied(name_of(own)) == name), alike[0] if alike else None)


def _stated_size(results: Sequence[Any]) -> dict[str, Any]:
    keys = ("original_width", "original_height")
    return next(({key: own[key] for key in keys} for own in results if all(map(own.get, keys))), {})
