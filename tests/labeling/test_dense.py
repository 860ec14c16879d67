"""The dense source's geometry, its augmentations and its fit."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from labelfactory.core.recipe import load_recipe
from labelfactory.demo.parts import draw_belt, draw_thing, lay
from labelfactory.labeling.known import KnownFrame
from labelfactory.labeling.sources.dense.examples import Example
from labelfactory.labeling.sources.dense.fitting import fit_head
from labelfactory.labeling.sources.dense.scales import choose_scale, kept_scale
from labelfactory.labeling.sources.dense.separability import bearable, choose_augmentations
from labelfactory.labeling.sources.dense.targets import make_targets
from labelfactory.labeling.sources.dense.windows import Augmentations, Windows, _place, _pose, _relit, project, warped
from labelfactory.labeling.templates.locating import locate_crops
from labelfactory.models.device import Device
from labelfactory.models.model_set import ModelSet
from labelfactory.models.patch_tokens import _spans


@pytest.mark.parametrize("length", range(2, 160, 7))
def test_the_kept_parts_of_tiles_cover_each_patch_once(length):
    assert [patch for start, end, kept in _spans(length) for patch in range(start, end)[kept]] == list(range(length))


@pytest.mark.parametrize("seed", range(20))
def test_a_box_follows_its_pixels_into_a_window(seed):
    random, picture = np.random.default_rng(seed), np.zeros((300, 400, 3), np.uint8)
    corner = random.integers(0, 230, 2)
    box = np.array([*corner, *(corner + random.integers(30, 60, 2))])
    picture[box[1] : box[3], box[0] : box[2]] = 255
    transform = _place(
        _pose(random, Augmentations(True, True, True)) * random.uniform(0.4, 2), box, picture, 196, random
    )
    rows, columns = np.nonzero(warped(picture, transform, 196)[..., 0] > 200)
    moved = project(box[None], transform)[0]
    assert (columns.mean() + 0.5, rows.mean() + 0.5) == pytest.approx((moved[:2] + moved[2:]) / 2, abs=1)
    assert (np.ptp(columns), np.ptp(rows)) == pytest.approx(moved[2:] - moved[:2], rel=0.25)


def test_a_crop_is_found_where_it_was_cut_even_as_a_jpeg_and_a_like_part_is_not(tmp_path):
    random, frames, boxes = np.random.default_rng(0), [], []
    for _ in range(4):
        frames.append(draw_belt((300, 200), random))
        boxes.append(lay(frames[-1], draw_thing("bracket", 80, random), *random.integers(0, 90, 2).tolist()))
    frames[2].crop(boxes[2]).save(tmp_path / "crop.jpg", quality=90)
    crops = [np.asarray(Image.open(tmp_path / "crop.jpg")), np.asarray(frames[3].crop(boxes[3]))]
    found, stranger = locate_crops(crops, map(np.asarray, frames[:3]))
    assert (found.is_found, found.frame, found.xyxy) == (True, 2, boxes[2])
    assert not (stranger and stranger.is_found)


def example_of(picture, parts):
    return Example.of(KnownFrame(SimpleNamespace(roi=None), 0, parts, complete=True), picture, [0, 1])


def test_a_fit_on_the_cpu_leaves_a_gpu_that_cannot_start_alone(monkeypatch):
    def refuse(*_):
        raise RuntimeError("The driver is too old.")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_rng_state", refuse)
    windows = Windows(torch.randn(2, 14, 14, 96), np.zeros(2, int), np.tile(np.eye(2, 3), (2, 1, 1)))
    example = example_of(np.zeros((196, 196, 3), np.uint8), [((20, 20, 80, 80), 0)])
    targets = make_targets(windows, [example], 1)
    assert fit_head(windows, targets, np.arange(2), 1, Device("cpu", torch.float32)).classes == 1


def test_only_the_augmentations_that_are_allowed_are_drawn():
    random, red = np.random.default_rng(0), np.full((8, 8, 3), (200, 40, 40), np.uint8)
    for allowed in (Augmentations(True, True, True), Augmentations(True, False, False)):
        assert any(np.linalg.det(_pose(random, allowed)) < 0 for _ in range(40)) == allowed.mirror
        assert any(_relit(red, random, allowed)[0, 0].argmax() for _ in range(40)) == allowed.recolour


HOOK = [(-24, -24), (-8, -24), (-8, 10), (10, 10), (10, 24), (-24, 24)]
STEEL, RED, BLUE = (190, 190, 190), (210, 40, 40), (40, 40, 210)
DISC = [(22 * np.cos(angle), 22 * np.sin(angle)) for angle in np.linspace(0, 2 * np.pi, 24)]


@pytest.fixture(scope="module")
def backbone(pretrained):
    return ModelSet(load_recipe()).backbone


@pytest.mark.parametrize(
    ("kinds", "may_mirror", "may_recolour"),
    [
        ([(HOOK, STEEL), ([(-x, y) for x, y in HOOK], STEEL)], False, True),
        ([(DISC, RED), (DISC, BLUE)], True, False),
        ([(DISC, RED), (HOOK, BLUE)], True, True),
    ],
    ids=["left and right hands", "colours", "shapes and colours"],
)
def test_parts_are_not_mirrored_or_recoloured_if_that_would_change_their_class(
    backbone, kinds, may_mirror, may_recolour
):
    random, picture, parts = np.random.default_rng(0), Image.new("RGB", (1600, 80), (50, 50, 50)), []
    for slot in range(20):
        (outline, colour), angle = kinds[slot % 2], random.uniform(0, 2 * np.pi)
        turn = random.uniform(0.9, 1.1) * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        points = np.array(outline) @ turn + (80 * slot + 40, 40)
        ImageDraw.Draw(picture).polygon(points.ravel().tolist(), colour)
        parts.append(((*points.min(axis=0), *points.max(axis=0)), slot % 2))
    noisy = (np.asarray(picture) + random.normal(0, 5, (80, 1600, 3))).clip(0, 255).astype(np.uint8)
    assert bearable(backbone, [example_of(noisy, parts)], turn=True) == (may_mirror, may_recolour)


@pytest.mark.parametrize(("degrees", "is_turned"), [(5, False), (180, True)])
def test_parts_that_always_stand_upright_are_seldom_turned(backbone, degrees, is_turned):
    random, examples = np.random.default_rng(0), []
    for _ in range(10):
        picture, angle = Image.new("RGB", (120, 120), (50, 50, 50)), np.radians(random.uniform(-degrees, degrees))
        points = np.array(HOOK) @ [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]] + 60
        ImageDraw.Draw(picture).polygon(points.ravel().tolist(), STEEL)
        examples.append(example_of(np.asarray(picture), [((*points.min(axis=0), *points.max(axis=0)), 0)]))
    assert (choose_augmentations(backbone, examples, turn=True).turn == 1) == is_turned


def test_digits_are_neither_turned_nor_mirrored(backbone):
    examples = []
    for frame in range(8):
        draw = ImageDraw.Draw(picture := Image.new("RGB", (200, 80), (200 - 9 * frame,) * 3))
        written = [((15 + 60 * at + frame, 10), digit) for at, digit in enumerate("247")]
        for own in written:
            draw.text(*own, "black", font_size=40 + frame)
        parts = [(draw.textbbox(*own, font_size=40 + frame), at % 2) for at, own in enumerate(written)]
        examples.append(example_of(np.asarray(picture), parts))
    assert choose_augmentations(backbone, examples, turn=True)[:2] == (0, False)


def test_frames_are_also_seen_small_only_where_sizes_vary_widely():
    sides = ([50, 55, 60, 52], [20, 45, 60, 110])
    scales = [
        choose_scale([example_of(np.zeros((600, 600, 3), np.uint8), [((0, 0, n, n), 0) for n in own])]) for own in sides
    ]
    assert [len(scale.sides) - scale.levels for scale in scales] == [0, 1]


@pytest.mark.parametrize(("side", "levels"), [(60, 1), (400, 2), (12, None)])
def test_a_refit_keeps_its_scale_unless_the_new_parts_are_too_small_for_it(side, levels):
    first, later = (example_of(np.zeros((600, 600, 3), np.uint8), [((0, 0, own, own), 0)] * 4) for own in (50, side))
    scale = choose_scale([first])
    assert kept_scale(scale, [first, later]) == (levels and replace(scale, levels=levels))
