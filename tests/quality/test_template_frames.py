"""Finding the frame that a template was cut from."""

import cv2
import numpy as np
import pytest
from footage import belt_with
from PIL import Image, ImageOps

from labelfactory.quality.template_frames import CoarseSearch, OriginFinder


@pytest.mark.parametrize("seed", range(12))
def test_a_crop_is_found_in_its_own_frame_however_it_was_cut_and_saved_and_in_no_other(tmp_path, seed):
    random, kind = np.random.default_rng(seed), ("gear", "bracket")[seed % 2]
    (own, boxes), (other, others) = (belt_with((kind, 60, 40), (kind, 300, 200), seed=seed + n) for n in (0, 100))
    crop = own.crop(tuple(np.array(boxes[1]) + np.array([-1, -1, 1, 1]) * random.integers(-3, 15, 4)))
    ImageOps.scale(crop, random.choice([1, 1, 0.75, 2])).save(tmp_path / "crop.jpg", quality=85)
    finder = OriginFinder(np.asarray(ImageOps.pad(Image.open(tmp_path / "crop.jpg"), (96, 96), color="white"))[None])
    assert finder.is_origin(own, np.array(boxes, float))
    assert not finder.is_origin(other, np.array(others, float))


def test_only_a_place_that_is_roughly_the_same_is_aligned_at_full_size(monkeypatch):
    (own, boxes), (other, others) = (belt_with(("gear", 60, 40), ("gear", 300, 200), seed=seed) for seed in (0, 100))
    finder = OriginFinder(np.asarray(ImageOps.pad(own.crop(boxes[1]), (96, 96), color="white"))[None])
    align, sides = cv2.findTransformECC, set()
    monkeypatch.setattr(cv2, "findTransformECC", lambda crop, *rest: sides.add(max(crop.shape)) or align(crop, *rest))
    assert not finder.is_origin(other.point(lambda level: level + 20), np.array(others, float))
    assert sides == {48}


def test_the_coarse_search_finds_what_opencv_does_in_every_window():
    random = np.random.default_rng(0)
    windows = random.integers(0, 256, (40, 44, 44)).astype(np.float32)
    windows[0], windows[1, :30] = 255, 200
    shapes = [[(16, 9), (34, 20)], [(2, 16), (16, 9)]]
    crops = [[windows[39, 5 : 5 + height, 7 : 7 + width] for height, width in sizes] for sizes in shapes]
    for sizes, correlations, places in zip(crops, *CoarseSearch(crops).best_places(windows), strict=True):
        for window, correlation, (left, top, right, bottom) in zip(windows, correlations, places, strict=True):
            maps = {own.shape: cv2.matchTemplate(window, own, cv2.TM_CCOEFF_NORMED) for own in sizes}
            assert correlation == pytest.approx(max(own.max() for own in maps.values()), abs=2e-3)
            assert correlation == pytest.approx(maps[bottom - top, right - left][top, left], abs=2e-3)
