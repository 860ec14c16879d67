"""What a detector was trained on, kept in its folder so that it can tell footage of another kind."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image, ImageChops

from labelfactory.core.arrays import Array, load_arrays, save_arrays, spread
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import DamagedFileError
from labelfactory.detector.examples import Example
from labelfactory.media.looks import look_of
from labelfactory.media.photos import read_photo
from labelfactory.quality.familiarity import Familiarity
from labelfactory.quality.part_sizes import PartSizes
from labelfactory.run.pictures import IGNORE_COLOUR

LIMITS_NAME = "familiarity.safetensors"
_MAX_IMAGES, _MAX_REGIONS = 600, 4
# The frames of a dataset are in time order, and so many neighbours are left out together.
_NEIGHBOURS = 3
# In grey levels: what saving as JPEG does to flat paint.
_PAINT_TOLERANCE = 12
_WHOLE = (0.0, 0.0, 1.0, 1.0)


@dataclass(frozen=True)
class Limits:
    known: Familiarity
    sizes: PartSizes
    # In shares of a frame, the cameras' regions of interest. A dataset is painted grey outside them.
    regions: list[tuple[float, ...]]

    @classmethod
    def of(cls, examples: Sequence[Example], classes: int, is_for_scans: bool = False) -> Self:
        """Line scans come in any length, so a part's share of one says nothing."""
        looks, regions = [], Counter[tuple[float, ...]]()
        for at in spread(len(examples), _MAX_IMAGES):
            picture = read_photo(examples[at].path)
            regions[region := _unpainted(picture)] += 1
            looks.append(_look_within(picture, region))
        moments = np.arange(len(looks)) // (_NEIGHBOURS if len(looks) > 2 * _NEIGHBOURS else 1)
        usual = [region for region, count in regions.most_common(_MAX_REGIONS) if count > 1 and region != _WHOLE]
        sizes = PartSizes.of([] if is_for_scans else [(own.boxes, max(own.size)) for own in examples], classes)
        return cls(Familiarity.of(np.array(looks), moments), sizes, usual)

    def look_of(self, picture: Image.Image) -> Array:
        """For a frame whose region of interest is not given: that of the whole, or of the region that suits it best."""
        looks = np.array([_look_within(picture, region) for region in (_WHOLE, *self.regions)])
        return np.asarray(looks[self.known.novelty(looks).argmin() if self.regions else 0])

    def novelty(self, picture: Image.Image, found: Boxes) -> float:
        scales = self.sizes.scales_of(found, np.zeros(len(found), int), np.array([max(picture.size)]))
        return float(max(self.known.novelty(self.look_of(picture)[None])[0], self.sizes.novelty(scales)[0]))

    def save(self, folder: Path, model_digest: str) -> None:
        header = {"model_digest": model_digest, "regions": self.regions}
        save_arrays(folder / LIMITS_NAME, header, vars(self.known) | vars(self.sizes))

    @classmethod
    def load(cls, folder: Path, model_digest: str) -> Self | None:
        """None for a model of an earlier release, and where the file is damaged or is another model's."""
        with suppress(DamagedFileError):
            header, arrays = load_arrays(folder / LIMITS_NAME)
            if header["model_digest"] == model_digest:
                sizes = PartSizes(arrays.pop("by_class"), arrays.pop("scales"))
                return cls(Familiarity(**arrays), sizes, list(map(tuple, header["regions"])))
        return None


def _unpainted(picture: Image.Image) -> tuple[float, ...]:
    paint = ImageChops.difference(picture, Image.new("RGB", picture.size, IGNORE_COLOUR)).convert("L")
    bounds = paint.point(lambda level: 255 * (level > _PAINT_TOLERANCE)).getbbox()
    shares = np.divide(bounds or (0, 0, *picture.size), picture.size * 2).round(2)
    return tuple(shares.tolist()) if (shares[2:] > shares[:2]).all() else _WHOLE


def _look_within(picture: Image.Image, shares: Sequence[float]) -> Array:
    left, top, right, bottom = np.multiply(shares, picture.size * 2).tolist()
    return look_of(picture, (left, top, right, bottom))
