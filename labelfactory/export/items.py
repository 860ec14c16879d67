"""One image of a dataset, and what is painted out of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.shapes import Bounds, shapes_of, with_shapes
from labelfactory.export.tiles import in_tile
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
    # Those of a very long frame. In the image of one of them, `tile` is its number, and the boxes are in its pixels.
    tiles: Sequence[Bounds] = ()
    tile: int | None = None

    @property
    def stem(self) -> str:
        """Unique within a run. Unless it is a tile's, `formats.pairing` finds the frame again from it."""
        index = f"-{self.frame.index:07d}" if self.source.is_video else ""
        tile = "" if self.tile is None else f"-tile{self.tile:03d}"
        return f"{readable_name(self.source.name)}-{self.source.digest[:10]}{self.source.copy_tag}{index}{tile}"

    @property
    def window(self) -> Bounds:
        return (0, 0, *self.frame.size) if self.tile is None else self.tiles[self.tile]

    @property
    def size(self) -> tuple[int, int]:
        """All the tiles of a frame are shrunk alike."""
        longest = max((max(_size_of(tile)) for tile in self.tiles), default=max(self.frame.size))
        (width, height), shrink = _size_of(self.window), min(1, (self.max_size or longest) / longest)
        return max(1, round(width * shrink)), max(1, round(height * shrink))

    @property
    def painted_regions(self) -> Array:
        return self.ignore_regions.xyxy[: None if self.paints else 0]

    @property
    def _scale(self) -> tuple[float, float]:
        (width, height), (own_width, own_height) = self.size, _size_of(self.window)
        return width / own_width, height / own_height

    def images(self) -> list["DatasetImage"]:
        """Itself, or one for each of its tiles."""
        return [
            replace(
                self,
                labels=in_tile(self.labels, tile, self.frame.size),
                ignore_regions=in_tile(self.ignore_regions, tile, self.frame.size),
                tile=number,
            )
            for number, tile in enumerate(self.tiles)
        ] or [self]

    def in_exported_pixels(self, boxes: Boxes) -> Boxes:
        return boxes.moved(scale=self._scale)

    def labeled(self, class_names: Sequence[str]) -> LabeledImage:
        """As a format takes it, in the exported image's pixels."""
        boxes, scale = self.in_exported_pixels(self.labels), self._scale
        named = Boxes(np.minimum(boxes.xyxy, self.size * 2), name=np.array(class_names)[boxes["class_id"]])
        shapes = [shape.scaled(scale) for shape in shapes_of(boxes)]
        return LabeledImage(f"{self.stem}.jpg", with_shapes(named, shapes), self.size, split=self.split)

    def painted(self, picture: Image.Image) -> Image.Image:
        """Hide doubtful boxes and all outside the region of interest: either may hold parts that have no label."""
        region = region_in_pixels(self.source.roi, picture.size)
        if self.tile is not None:
            picture = picture.crop(self.window)
            left, top, right, bottom = np.subtract(region, self.window[:2] * 2).clip(0, picture.size * 2).tolist()
            region = left, top, right, bottom
        return painted_out(picture, self.painted_regions, self.labels.xyxy, region).resize(
            self.size, Image.Resampling.LANCZOS
        )


def _size_of(bounds: Bounds) -> tuple[int, int]:
    return bounds[2] - bounds[0], bounds[3] - bounds[1]
