"""Finding the frame that a template was cut from."""

import numpy as np
import pytest
from footage import belt_with
from PIL import Image, ImageOps

from labelfactory.quality.template_frames import OriginFinder


@pytest.mark.parametrize("seed", range(12))
def test_a_crop_is_found_in_its_own_frame_however_it_was_cut_and_saved_and_in_no_other(tmp_path, seed):
    random, kind = np.random.default_rng(seed), ("gear", "bracket")[seed % 2]
    (own, boxes), (other, others) = (belt_with((kind, 60, 40), (kind, 300, 200), seed=seed + n) for n in (0, 100))
    crop = own.crop(tuple(np.array(boxes[1]) + np.array([-1, -1, 1, 1]) * random.integers(-3, 15, 4)))
    ImageOps.scale(crop, random.choice([1, 1, 0.75, 2])).save(tmp_path / "crop.jpg", quality=85)
    finder = OriginFinder(np.asarray(ImageOps.pad(Image.open(tmp_path / "crop.jpg"), (96, 96), color="white"))[None])
    assert finder.is_origin(own, np.array(boxes, float))
    assert not finder.is_origin(other, np.array(others, float))
