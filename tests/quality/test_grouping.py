"""Looks, and what is made of them: scenes, novelty and stretches."""

import numpy as np
import pytest
from footage import write_video
from PIL import Image, ImageEnhance, ImageFilter

from labelfactory.core.boxes import Boxes
from labelfactory.core.progress import SILENT
from labelfactory.core.recipe import Camera
from labelfactory.labeling.extraction.candidates import look_at
from labelfactory.labeling.extraction.keyframes import batches_of
from labelfactory.media.looks import look_of
from labelfactory.media.sources import find_media
from labelfactory.quality.familiarity import Familiarity
from labelfactory.quality.grouping import MAX_SCENES, scene_names
from labelfactory.quality.part_sizes import PartSizes
from labelfactory.quality.stretches import stretches_in
from labelfactory.run.footage import Footage, take_in
from labelfactory.run.shards import Shard

CHANGES = {
    "darker": lambda own: ImageEnhance.Brightness(own).enhance(0.4),
    "blurred": lambda own: own.filter(ImageFilter.GaussianBlur(3)),
    "recoloured": lambda own: Image.fromarray(np.asarray(own)[..., [2, 0, 1]]),
}


def bench(seed, size=(320, 240), grain_side=4):
    """A fixed view of a grainy table, with three orange parts somewhere on it."""
    grain = np.random.default_rng(0).integers(120, 180, (size[1] // grain_side, size[0] // grain_side), np.uint8)
    picture = Image.fromarray(grain).resize(size, Image.Resampling.NEAREST).convert("RGB")
    for left, top in np.random.default_rng(seed).integers(0, 180, (3, 2)).tolist():
        picture.paste((230, 120, 20), (left, top, left + 50, top + 50))
    return picture


def looks_of(pictures):
    return np.array([look_of(own) for own in pictures])


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_of_look_within_one_video_is_another_scene_and_is_unfamiliar(change):
    usual, changed = looks_of(map(bench, range(30))), looks_of(CHANGES[change](bench(seed)) for seed in range(30, 40))
    assert scene_names(np.concatenate([usual, changed]), ["video"] * 40) == ["scene-1"] * 30 + ["scene-2"] * 10
    known = Familiarity.of(usual[:6], np.arange(6))
    assert known.novelty(usual[6:]).max() < 1 < known.novelty(changed).min()


@pytest.mark.parametrize("folders", [1, 100])
def test_photos_that_all_differ_are_one_scene(folders):
    blotches = (np.random.default_rng(seed).integers(0, 256, (3, 3, 3), np.uint8) for seed in range(100))
    looks = looks_of(Image.fromarray(own).resize((128, 128), Image.Resampling.BICUBIC) for own in blotches)
    assert set(scene_names(looks, [str(at % folders) for at in range(100)])) == {"scene-1"}


def test_sixty_unlike_videos_make_a_table_that_can_still_be_read():
    colours = np.random.default_rng(0).integers(0, 256, (60, 3)).tolist()
    looks = looks_of(Image.new("RGB", (16, 16), tuple(own)) for own in colours).repeat(5, axis=0)
    assert len(set(scene_names(looks, [str(at // 5) for at in range(300)]))) == MAX_SCENES


def test_one_labelled_frame_of_another_kind_does_not_make_everything_familiar():
    looks = looks_of([*map(bench, range(5)), CHANGES["darker"](bench(5)), CHANGES["recoloured"](bench(6))])
    assert Familiarity.of(looks[:6], np.arange(6)).novelty(looks[6:]) > 1


@pytest.mark.parametrize(("known_near", "is_unfamiliar"), [(0, True), (6, False)])
def test_a_nearer_camera_is_unfamiliar_by_its_sizes_only_until_some_of_its_frames_are_known(known_near, is_unfamiliar):
    sizes = PartSizes(np.zeros(1), np.sort([*np.linspace(-0.2, 0.2, 30), *np.linspace(0.3, 0.36, known_near)]))
    novelty = sizes.novelty(np.linspace(0.28, 0.4, 20))
    assert novelty.min() > 1 if is_unfamiliar else novelty.max() < 0.5


def test_a_known_frames_own_boxes_give_the_scale_that_it_is_known_by():
    frames = [Boxes([[0, 0, side, side] for side in own], class_id=[0] * 4) for own in ([9] * 4, [9, 9, 30, 30])]
    sizes = PartSizes.of([(own, 100) for own in frames], 1)
    assert sizes.scales_of(Boxes.join(frames), np.repeat([0, 1], 4), np.array([100, 100])) == pytest.approx(
        sizes.scales, abs=1e-6
    )


@pytest.mark.parametrize("roi", [None, (0.1, 0.1, 0.35, 0.4)])
def test_a_frame_whose_boxes_are_carried_has_the_look_of_the_same_frame_at_full_size(tmp_path, roi):
    write_video(tmp_path / "a.mp4", [bench(0, (1280, 720), 7)])
    (source,) = take_in(find_media([tmp_path]), {"all": Camera(paths=["*"], roi=roi)}, tmp_path / "run", [], SILENT)
    with Footage(tmp_path / "run") as footage:
        ((carried,),) = batches_of(Shard([(source, np.array([0]))]), footage, 200, 1)
        known = Familiarity.of(look_at(footage, source, 0)[None], np.zeros(1))
    assert known.novelty(carried.look[None]) < 0.5


@pytest.mark.parametrize(
    ("frames", "stretches"),
    [("..x....x...x", []), ("..xxxx.xxx............xxxxx", [(1, 4.5), (11, 13)]), ("xxxxx", [(0, 2)]), ("x", [])],
)
def test_a_stretch_needs_seconds_of_unfamiliar_frames_and_outlasts_a_short_gap(frames, stretches):
    assert stretches_in((at / 2, own == "x") for at, own in enumerate(frames)) == stretches
