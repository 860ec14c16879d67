"""One image of a dataset, and what is painted out of it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.shapes import shapes_of, with_shapes
from labelfactory.formats.image import LabeledImage
from labelfactory.formats.pairing import readable_name
from labelfactory.media.cameras import region_in_pixels
from labelfactory.run.frames import Frame
from labelfactory.run.job import Source
from labelfactory.run.pictures import painted_out


@dataclass
class DatasetImage:
    source: Source
    frame: Frame
    labels: Boxes
    ignore_regions: Boxes
    max_size: int | None = None
    # Whether the ignore regions are painted grey, or only listed in contents.json.
    paints: bool = True
    split: str = "train"

    @property
    def stem(self) -> str:
        """Unique within a run. `formats.pairing` finds the frame again from it."""
        index = f"-{self.frame.index:07d}" if self.source.is_video else ""
        return f"{readable_name(self.source.name)}-{self.source.digest[:10]}{self.source.copy_tag}{index}"

    @property
    def size(self) -> tuple[int, int]:
        width, height = self.frame.size
        shrink = min(1, (self.max_size or max(width, height)) / max(width, height))
        return max(1, round(width * shrink)), max(1, round(height * shrink))

    @property
    def painted_regions(self) -> Array:
        return self.ignore_regions.xyxy[: None if self.paints else 0]

    def in_exported_pixels(self, boxes: Boxes) -> Boxes:
        return boxes.moved(scale=(self.size[0] / self.frame.size[0], self.size[1] / self.frame.size[1]))

    def labeled(self, class_names: Sequence[str]) -> LabeledImage:
        """As a format takes it, in the exported image's pixels."""
        boxes = self.in_exported_pixels(self.labels)
        named = Boxes(np.minimum(boxes.xyxy, self.size * 2), name=np.array(class_names)[boxes["class_id"]])
        scale = (self.size[0] / self.frame.size[0], self.size[1] / self.frame.size[1])
        shapes = [shape.scaled(scale) for shape in shapes_of(boxes)]
        return LabeledImage(f"{self.stem}.jpg", with_shapes(named, shapes), self.size, split=self.split)

    def painted(self, picture: Image.Image) -> Image.Image:
        """Hide doubtful boxes and all outside the region of interest: either may hold parts that have no label."""
        region = region_in_pixels(self.source.roi, picture.size)
        return painted_out(picture, self.painted_regions, self.labels.xyxy, region).resize(
            self.size, Image.Resampling.LANCZOS
        )
