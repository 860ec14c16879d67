import json
import shutil

import pytest
from footage import belt_with, difference, number_of, numbered, save_turned, write_video
from PIL import Image

from labelfactory.core.errors import InputError
from labelfactory.core.files import shipped
from labelfactory.core.recipe import load_recipe
from labelfactory.labeling.templates.cutting import cuts_from_file, save_cuts
from labelfactory.labeling.templates.folder import load_templates
from labelfactory.pipeline.check import check_folder
from labelfactory.run.job import PartClass, assign_class_ids

PHOTO, (GEAR, BRACKET) = belt_with(("gear", 60, 40), ("bracket", 420, 220))


def crops(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        numbered(int(name.rpartition("/")[2][:-4])).save(folder / name)
    return folder


def test_a_flat_folder_is_one_class_named_after_it(tmp_path):
    folder = crops(tmp_path / "M2.5 screw", "1.png", "2.JPG", "_NOT/3.png")
    for clutter in (".DS_Store", "._1.png", "Thumbs.db", "notes.txt"):
        (folder / clutter).write_text("x")
    templates = load_templates(folder)
    assert {name: len(own) for name, own in templates.classes.items()} == {"M2.5 screw": 2}
    assert len(templates.look_alikes) == 1


def test_a_turned_template_is_upright(tmp_path):
    save_turned(PHOTO.crop(BRACKET), tmp_path / "1.jpg", 6, quality=95)
    assert difference(load_templates(tmp_path).crops[0].image, PHOTO.crop(BRACKET)) < 4


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "holds no crops"),
        (["_not/1.png"], "holds no crops"),
        (["Reject/1.png"], "No class may be called"),
        (["1.png", "a/2.png"], "loose crops"),
    ],
)
def test_an_unusable_folder_is_refused(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        load_templates(crops(tmp_path, *names))


def test_an_empty_class_and_a_broken_crop_are_named(tmp_path):
    (crops(tmp_path, "bolt/1.png") / "washer").mkdir()
    with pytest.raises(InputError, match="washer holds no images"):
        load_templates(tmp_path)
    (tmp_path / "washer" / "1.jpg").touch()
    with pytest.raises(InputError, match=r"1\.jpg cannot be used"):
        load_templates(tmp_path)


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        (["a/9.png", "b/1.png", "c/2.png"], ["b", "c", "a"]),
        (["z/1.png", "z/8.png", "c/7.png"], ["z", "c"]),
        (["c/1.png", "b/2.png"], ["c", "b"]),
        (["c/2.png", "d/5.png"], ["b", "c", "d"]),
        (["b/2.png"], ["b (removed 0)", "b"]),
    ],
)
def test_class_ids_follow_the_crops_through_changes(tmp_path, later, expected):
    def classes_in(*layout):
        classes = load_templates(crops(*layout)).classes
        return [PartClass(name=name, crops=sorted({crop.digest for crop in own})) for name, own in classes.items()]

    earlier = classes_in(tmp_path / "then", "b/1.png", "c/2.png")
    assert [part.name for part in assign_class_ids(classes_in(tmp_path / "now", *later), earlier)] == expected


def assert_cut_both(out, names=("no", "1")):
    classes = load_templates(out).classes
    for name, box in zip(names, (GEAR, BRACKET), strict=True):
        (crop,) = classes[name]
        assert difference(crop.image, PHOTO.crop(box)) < 4


def test_cutting_from_coco_twice_gives_each_crop_once(cli, tmp_path):
    save_turned(PHOTO, tmp_path / "a.jpg", 8, quality=95)
    boxes = [
        {"image_id": 7, "category_id": n, "bbox": [b[0], b[1], b[2] - b[0], b[3] - b[1]]}
        for n, b in enumerate((GEAR, BRACKET))
    ]
    coco = {
        "images": [{"id": 7, "file_name": "images\\a.jpg"}],
        "annotations": boxes,
        "categories": [{"id": 0, "name": "no"}, {"id": 1, "name": 1}],
    }
    (tmp_path / "coco.json").write_text(json.dumps(coco), encoding="utf-8-sig")
    for _ in range(2):
        cli("templates", "cut", tmp_path, "--boxes", tmp_path / "coco.json", "--out", tmp_path / "crops")
    assert_cut_both(tmp_path / "crops")


@pytest.fixture
def yolo(tmp_path):
    for folder in ("images", "labels"):
        (tmp_path / folder / "train").mkdir(parents=True)
    PHOTO.save(tmp_path / "images/train/a.1.png")
    lines = [
        f"{n} {(b[0] + b[2]) / 1280} {(b[1] + b[3]) / 768}\t{(b[2] - b[0]) / 640} {(b[3] - b[1]) / 384}"
        for n, b in enumerate((GEAR, BRACKET))
    ]
    (tmp_path / "labels/train/a.1.txt").write_text("\r\n\r\n".join(lines))
    (tmp_path / "data.yaml").write_text("names: [no, 1]")
    return tmp_path


@pytest.mark.parametrize("boxes", ["data.yaml", ".", "labels", "labels/train/a.1.txt"])
def test_cutting_from_yolo_labels(yolo, boxes):
    save_cuts(cuts_from_file([yolo / "images"], yolo / boxes, 10, yolo / "crops"), yolo / "crops")
    assert_cut_both(yolo / "crops")


@pytest.mark.parametrize(
    ("line", "message"),
    [("0 60 40 80 80", "look like pixels"), ("5 .5 .5 .1 .1", "class 5"), ("gear .5 .5 .1 .1", "expected numbers")],
)
def test_a_bad_yolo_line_is_named(yolo, line, message):
    (yolo / "labels/train/a.1.txt").write_text(f"\n{line}")
    with pytest.raises(InputError, match=f"line 2.*{message}"):
        cuts_from_file([yolo / "images"], yolo, 10, yolo / "crops")


def test_a_class_name_cannot_write_outside_the_folder(yolo):
    (yolo / "data.yaml").write_text("names: [fine, ../escape]")
    with pytest.raises(InputError, match="cannot be a folder's name"):
        save_cuts(cuts_from_file([yolo / "images"], yolo, 10, yolo / "crops"), yolo / "crops")
    assert not (yolo / "crops").exists()


def test_cutting_at_a_time_takes_the_frame_then_shown(cli, tmp_path):
    video = write_video(tmp_path / "a.mp4", [numbered(index) for index in range(30)])
    arguments = ["templates", "cut", video, "--class", "bars", "--out", tmp_path / "crops"]
    cli(*arguments, "--time", "0:01,25", "--box", "0, 0, 160, 80")
    assert number_of(load_templates(tmp_path / "crops").crops[0].image) == 12
    assert "past the end" in cli(*arguments, "--time", "9", "--box", "0,0,9,9", code=2).stderr
    assert "lies outside" in cli(*arguments, "--time", "1", "--box", "500,0,600,9", code=2).stderr


@pytest.mark.slow
def test_the_shipped_templates_pass_the_check(cli):
    assert cli("templates", "check", shipped("templates")).stdout == "Nothing wrong was found.\n"


@pytest.mark.slow
def test_check_names_odd_tiny_duplicate_and_confusable_crops(tmp_path):
    folder = shutil.copytree(shipped("templates"), tmp_path / "crops")
    (folder / "twin").mkdir()
    for number in range(1, 6):
        (folder / "gear" / f"{number:02d}.jpg").rename(folder / "twin" / f"{number:02d}.jpg")
    numbered(5).save(folder / "bracket" / "stray.png")
    with Image.open(folder / "bracket" / "01.jpg") as first:
        first.save(folder / "bracket" / "again.png")
    PHOTO.crop(BRACKET).resize((10, 10)).save(folder / "bracket" / "speck.png")
    found = {(finding.kind, finding.message.split()[0]) for finding in check_folder(folder, load_recipe())}
    expected = {
        ("odd", "bracket/stray.png"),
        ("tiny", "bracket/speck.png"),
        ("duplicate", "bracket/again.png"),
        ("confused", "gear"),
    }
    assert found - {("odd", "bracket/speck.png")} == expected


def test_labels_of_a_namesake_in_another_folder_are_not_used(yolo):
    (yolo / "labels/val").mkdir()
    (yolo / "labels/val/a.1.txt").write_text("0 .5 .5 .1 .1")
    save_cuts(cuts_from_file([yolo / "images/train"], yolo / "data.yaml", 10, yolo / "crops"), yolo / "crops")
    assert_cut_both(yolo / "crops")


def test_thousands_of_class_folders_are_refused_before_any_is_read(tmp_path):
    for number in range(3000):
        (tmp_path / str(number)).mkdir()
        (tmp_path / str(number) / "1.png").touch()
    with pytest.raises(InputError, match="3,000 class folders, over the limit of 500"):
        load_templates(tmp_path)
