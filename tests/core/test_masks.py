"""Masks as run lengths, as outlines and at other scales."""

import cv2
import numpy as np
import pytest
from footage import overlap
from pycocotools import mask as rle_codec

from labelfactory.core.shapes import Mask, Shape, as_one_polygon


@pytest.mark.parametrize("seed", range(20))
def test_a_mask_survives_run_lengths_outlines_and_scaling(seed):
    random = np.random.default_rng(seed)
    size = tuple(random.integers(40, 200, 2).tolist())
    whole = cv2.resize(random.normal(size=(5, 5)), size, interpolation=cv2.INTER_CUBIC) > random.uniform(-1, 0.3)
    mask, bounds = Mask.trimmed(whole), (0, 0, *size)
    assert mask.to_rle(size)["counts"] == rle_codec.encode(np.asfortranarray(whole))["counts"].decode()
    assert (Mask.from_rle(mask.to_rle(size)).window(bounds) == whole).all()
    assert overlap(Mask.from_polygons([as_one_polygon(mask.rings())], size).window(bounds), whole) > 0.92
    scale, rest = tuple(random.uniform(0.3, 2, 2)), Mask.trimmed(~whole)
    assert mask.scaled(scale).without(rest.scaled(scale)).area == mask.scaled(scale).area
    assert mask.scaled(scale).area == pytest.approx(mask.area * np.prod(scale), rel=0.15)
    rectangle = Mask.from_polygons([Shape(mask).with_oriented().oriented], size)
    assert mask.without(rectangle).area < 0.02 * mask.area
