"""Which frames go into a dataset, on which side, and with what painted out."""

import shutil
from collections import Counter

import numpy as np
import pytest
from decided import ACCEPTED, DOUBTFUL, decided_run, write_photos
from footage import numbered, write_video
from PIL import Image

from labelfactory.core.recipe import Camera, load_recipe
from labelfactory.export.choosing import HELD_BACK, IN_GAP, OVER_LIMIT, REPEATED, choose_frames
from labelfactory.pipeline.export import export_dataset
from labelfactory.quality.audit import Audit
from labelfactory.run.pictures import IGNORE_COLOUR

BOX = (10, 50, 40, 80)


def one_box(*_):
    return [(BOX, 0, ACCEPTED)]


def choose(run, **changes):
    choice = choose_frames(run.decisions(), Audit(), load_recipe().dataset.model_copy(update=changes))
    assert len(choice.items) + choice.left_out.total() == run.decisions().counts.total.frames
    return choice


def video(folder, name, first, count, **options):
    return write_video(
        folder / "media" / name, [numbered(first + index) for index in range(count)], **({"rate": 1} | options)
    )


def times(choice, split):
    return np.array([float(item.frame.time) for item in choice.items if item.split == split])


def test_several_recordings_are_split_whole(tmp_path):
    for number in range(5):
        video(tmp_path, f"{number}.mp4", 20 * number, 12)
    sides = {(item.source.name, item.split) for item in choose(decided_run(tmp_path, one_box)).items}
    assert Counter(split for _, split in sides) == {"train": 4, "val": 1}


@pytest.mark.parametrize(("count", "rate", "gap"), [(12, 2, 1), (100, 1, 4.9), (900, 0.5, 10)])
def test_a_single_video_is_split_by_time_with_a_gap(tmp_path, count, rate, gap):
    video(tmp_path, "only.mkv", 0, count, stamps=[round(1000 * index / rate) for index in range(count)])
    choice = choose(decided_run(tmp_path, one_box))
    train, val = times(choice, "train"), times(choice, "val")
    assert len(val) == pytest.approx(count / 5, abs=2)
    assert np.abs(train[:, None] - val).min() > gap
    assert set(choice.left_out) == {IN_GAP}


@pytest.mark.parametrize("near_duplicates", ["drop", "keep"])
@pytest.mark.parametrize("re_encoded", [False, True])
def test_the_same_video_under_two_names_is_never_on_both_sides(tmp_path, near_duplicates, re_encoded):
    original = video(tmp_path, "a.mp4", 0, 40)
    if re_encoded:
        video(tmp_path, "b.mkv", 0, 40, options={"crf": "26"})
    else:
        shutil.copy(original, tmp_path / "media" / "b.mp4")
    choice = choose(decided_run(tmp_path, one_box), near_duplicates=near_duplicates)
    assert times(choice, "val").min() - times(choice, "train").max() > 1
    assert choice.left_out[REPEATED] == (40 if near_duplicates == "drop" else 0)


def test_a_class_is_not_sent_whole_to_validation(tmp_path):
    for number in range(2):
        video(tmp_path, f"{number}.mp4", 50 * number, 20)
    choice = choose(decided_run(tmp_path, lambda name, _: [(BOX, int(name[0]), ACCEPTED)], ("a", "b")))
    assert {(item.split, *item.labels["class_id"]) for item in choice.items} == {
        ("train", 0),
        ("train", 1),
        ("val", 0),
        ("val", 1),
    }


def test_a_class_that_appears_only_in_validation_keeps_its_id(tmp_path):
    video(tmp_path, "only.mp4", 0, 20)
    export_dataset(
        decided_run(tmp_path, lambda _, index: [(BOX, int(index < 18), ACCEPTED)], ("late", "usual")),
        "yolo",
        tmp_path / "out",
    )
    ids = {
        split: {path.read_text()[0] for path in (tmp_path / "out" / "labels" / split).iterdir()}
        for split in ("train", "val")
    }
    assert ids == {"train": {"1"}, "val": {"0", "1"}}


def test_a_still_picture_is_a_duplicate_only_while_its_boxes_stay_put(tmp_path):
    write_video(tmp_path / "media" / "still.mp4", [numbered(0)] * 12)
    run = decided_run(tmp_path, lambda _, index: [((20 * (index // 4), 50, 20 * (index // 4) + 8, 58), 0, ACCEPTED)])
    assert [item.frame.index for item in choose(run, val_share=0).items] == [0, 4, 8]


def test_max_images_is_balanced_by_class_and_camera(tmp_path):
    write_photos(
        tmp_path / "media", [f"busy/{n:03d}.jpg" for n in range(100)] + [f"quiet/{n:03d}.jpg" for n in range(10)]
    )
    recipe = load_recipe().model_copy(update={"cameras": {name: Camera(paths=[name]) for name in ("busy", "quiet")}})
    run = decided_run(
        tmp_path, lambda name, _: [(BOX, int(name.startswith("busy/00")), ACCEPTED)], ("common", "rare"), recipe
    )
    choice = choose(run, max_images=24, val_share=0)
    assert Counter((item.source.camera, *item.labels["class_id"]) for item in choice.items) == {
        ("busy", 0): 8,
        ("busy", 1): 8,
        ("quiet", 0): 8,
    }
    assert choice.left_out == {OVER_LIMIT: 86}
    assert [len(choose(run, max_images=limit).items) for limit in (1, 2, 25, 109, 500)] == [1, 2, 25, 109, 110]


def exported_pixels(run, out):
    export_dataset(run, "yolo", out)
    (path,) = out.glob("images/*/*.jpg")
    with Image.open(path) as image:
        return np.abs(np.asarray(image, int) - IGNORE_COLOUR).max(axis=2) < 12


def test_a_doubtful_box_is_painted_out_but_never_over_a_label(tmp_path):
    write_photos(tmp_path / "media", ["a.jpg"])
    run = decided_run(tmp_path, lambda *_: [((16, 16, 64, 64), 0, ACCEPTED), ((48, 32, 112, 80), 0, DOUBTFUL)])
    is_grey = exported_pixels(run, tmp_path / "out")
    assert is_grey[34:78, 66:110].all()
    assert not is_grey[17:63, 17:63].any()
    assert choose(run, doubtful="hold").left_out == {HELD_BACK: 1}


def test_all_outside_the_region_of_interest_is_painted_out(tmp_path):
    write_photos(tmp_path / "media", ["a.jpg"])
    recipe = load_recipe().model_copy(update={"cameras": {"left": Camera(paths=["*"], roi=(0, 0, 0.5, 1))}})
    is_grey = exported_pixels(decided_run(tmp_path, one_box, recipe=recipe), tmp_path / "out")
    assert is_grey[:, 82:].all()
    assert not is_grey[:, :78].any()


@pytest.mark.parametrize("rows", [[(BOX, 0, DOUBTFUL)], [((0, 0, 90, 90), 0, ACCEPTED), (BOX, 0, DOUBTFUL)]])
def test_a_frame_whose_doubt_cannot_be_hidden_is_held_back(tmp_path, rows):
    write_photos(tmp_path / "media", ["a.jpg"])
    assert choose(decided_run(tmp_path, lambda *_: rows)).left_out == {HELD_BACK: 1}


def test_dense_scenes_with_doubt_in_every_frame_still_give_a_dataset(tmp_path):
    write_photos(tmp_path / "media", [f"{number}.jpg" for number in range(10)])
    grid = [
        ((x, y, x + 18, y + 18), 0, DOUBTFUL if x % 48 == 0 else ACCEPTED)
        for x in range(0, 144, 16)
        for y in range(0, 80, 16)
    ]
    counts = export_dataset(decided_run(tmp_path, lambda *_: grid), "yolo", tmp_path / "out")
    assert (counts.train, counts.val, counts.boxes, counts.masked_boxes) == (8, 2, 300, 150)


def test_idle_footage_is_not_the_whole_validation_set(tmp_path):
    for number, name in enumerate(("0.mp4", "1.mp4", "idle.mp4")):
        video(tmp_path, name, 50 * number, 12 if name == "idle.mp4" else 40)
    run = decided_run(tmp_path, lambda name, _: [] if name == "idle.mp4" else [(BOX, int(name[0]), ACCEPTED)], "ab")
    assert {c for item in choose(run).items if item.split == "val" for c in item.labels["class_id"]} == {0, 1}


def test_a_re_encoded_copy_with_other_labels_is_still_one_recording(tmp_path):
    video(tmp_path, "a.mp4", 0, 40)
    video(tmp_path, "b.mkv", 0, 40, options={"crf": "26"})
    choice = choose(
        decided_run(tmp_path, lambda name, _: [(BOX if name == "a.mp4" else (60, 50, 90, 80), 0, ACCEPTED)])
    )
    assert times(choice, "val").min() - times(choice, "train").max() > 1
