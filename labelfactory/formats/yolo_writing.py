"""Writing YOLO datasets as Ultralytics reads them, with a box, a polygon or an oriented box in each row."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

import numpy as np
import yaml

from labelfactory.core.shapes import Shape, as_one_polygon
from labelfactory.formats.image import IN_SHARES, Images, LabeledImage

_STEPS = 1_000_000


@dataclass(frozen=True)
class YoloFormat:
    row: Literal["box", "polygon", "oriented"]

    FOLDERS = ("images/train", "images/val", "labels/train", "labels/val")
    ENTRY = "data.yaml"

    def image_path(self, image: LabeledImage) -> str:
        return f"images/{image.split}/{image.file_name}"

    def label_files(self, images: Images, class_names: Sequence[str], notice: str = "") -> Iterator[tuple[str, str]]:
        ids = {name: class_id for class_id, name in enumerate(class_names)}
        for image in images:
            size = image.size or IN_SHARES
            if self.row == "box":
                lines = label_lines(((ids[name], corners) for name, corners, _ in image.rows()), size)
            else:
                lines = "".join(f"{ids[name]} {self._points(shape, size)}\n" for name, _, shape in image.rows())
            yield f"labels/{image.split}/{PurePosixPath(image.file_name).stem}.txt", lines
        # With no `path`, readers start from this file's folder, so the dataset can move.
        # Names are quoted, since YAML would read a class called no or 1 as something else.
        names = "".join(f"  {number}: {_quoted(name)}\n" for number, name in enumerate(class_names))
        comment = f"# {notice}\n" if notice else ""
        yield self.ENTRY, f"{comment}train: images/train\nval: images/val\nnc: {len(class_names)}\nnames:\n{names}"

    def _points(self, shape: Shape, size: tuple[int, int]) -> str:
        points = as_one_polygon(shape.rings()) if self.row == "polygon" else shape.oriented
        assert points is not None
        # Ultralytics drops a whole image if a point lies outside it, as an oriented box's corner can.
        return " ".join(f"{share:.6f}" for share in np.clip(points / size, 0, 1).ravel())


def label_lines(rows: Iterable[tuple[int, Sequence[float]]], size: tuple[int, int]) -> str:
    """Each row is a class id, and corners in pixels."""
    lines = []
    for class_id, (left, top, right, bottom) in rows:
        (x, width), (y, height) = _span(left / size[0], right / size[0]), _span(top / size[1], bottom / size[1])
        lines.append(f"{class_id} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n")
    return "".join(lines)


def _span(low: float, high: float) -> tuple[float, float]:
    """Its centre and length, rounded so that a reader who adds them up stays within 0 to 1, in float32 too."""
    low, high = max(low, 0), min(high, 1)
    centre = min(max(round((low + high) / 2 * _STEPS), 1), _STEPS - 1)
    return centre / _STEPS, max(1, min(round((high - low) * _STEPS), 2 * centre, 2 * (_STEPS - centre) - 1)) / _STEPS


def _quoted(name: str) -> str:
    return yaml.safe_dump(name, default_style='"', allow_unicode=True, width=10_000).strip()
