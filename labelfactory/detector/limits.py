"""What a detector was trained on, kept in its folder so that it can tell footage of another kind."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops

from labelfactory.core.arrays import Array, load_arrays, save_arrays, spread
from labelfactory.core.errors import DamagedFileError
from labelfactory.detector.examples import Example
from labelfactory.media.looks import look_of
from labelfactory.media.photos import read_photo
from labelfactory.quality.familiarity import Familiarity
from labelfactory.run.pictures import IGNORE_COLOUR

LIMITS_NAME = "familiarity.safetensors"
_MAX_IMAGES = 600
# The frames of a dataset are in time order, and so many neighbours are left out together.
_NEIGHBOURS = 3
# In grey levels: what saving as JPEG does to flat paint.
_PAINT_TOLERANCE = 12


def familiarity_of(examples: Sequence[Example]) -> Familiarity:
    looks = np.array([_look_of(read_photo(examples[at].path)) for at in spread(len(examples), _MAX_IMAGES)])
    return Familiarity.of(looks, np.arange(len(looks)) // (_NEIGHBOURS if len(looks) > 2 * _NEIGHBOURS else 1))


def _look_of(picture: Image.Image) -> Array:
    """A dataset is painted grey outside a camera's region of interest, and `detect` looks only inside that."""
    paint = ImageChops.difference(picture, Image.new("RGB", picture.size, IGNORE_COLOUR)).convert("L")
    return look_of(picture, paint.point(lambda level: 255 * (level > _PAINT_TOLERANCE)).getbbox())


def store_familiarity(known: Familiarity, folder: Path, model_digest: str) -> None:
    save_arrays(folder / LIMITS_NAME, {"model_digest": model_digest}, vars(known))


def stored_familiarity(folder: Path, model_digest: str) -> Familiarity | None:
    """None for a model of an earlier release, and where the file is damaged or is another model's."""
    with suppress(DamagedFileError):
        header, arrays = load_arrays(folder / LIMITS_NAME)
        if header["model_digest"] == model_digest:
            return Familiarity(**arrays)
    return None
