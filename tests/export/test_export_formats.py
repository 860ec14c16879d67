"""Other programs read the exports back to the same boxes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from decided import ACCEPTED, REJECTED, decided_run, write_photos
from footage import difference, save_turned
from PIL import Image

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.files import file_digest
from labelfactory.export import ledger
from labelfactory.formats import FORMATS
from labelfactory.formats.image import LabeledImage
from labelfactory.formats.reading import read_labels
from labelfactory.pipeline.export import export_dataset
from labelfactory.run.folder import Run

CLASSES = ("no", "1", "M2.5 screw", "PN-4471", "écrou 螺母", "<b>x</b>", "=1+1", 'a "b": #c', "unused")
NAMES = [f"{camera}/{number:04d}.jpg" for camera in ("Línea 1", "相机 2") for number in range(6)]
SIZE = (320, 200)


def rows_of(name, _):
    random = np.random.default_rng(NAMES.index(name))
    corners = random.uniform(0, [230, 120], (NAMES.index(name) % 4, 2))
    boxes = np.hstack([corners, corners + random.uniform(10, 80, corners.shape)])
    accepted = [(box, (NAMES.index(name) + number) % 8, ACCEPTED) for number, box in enumerate(boxes)]
    return [*accepted, ((0, 0, 50, 50), 0, REJECTED)]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    write_photos(folder / "media", NAMES, SIZE)
    return decided_run(folder, rows_of, CLASSES)


@pytest.fixture
def moved_export(run, tmp_path):
    def export(layout, **options):
        export_dataset(run, layout, tmp_path / "first place", **options)
        return (tmp_path / "first place").rename(tmp_path / "données")

    return export


def assert_same_boxes(folder, read, tolerance=0.02):
    """`read` maps each image's file name to (class name, corners in the source's pixels)."""
    contents = json.loads((folder / "contents.json").read_text())["images"]
    assert sorted(entry["file_name"] for entry in contents.values()) == NAMES
    assert set(read) == {Path(image).name for image in contents}
    for image, entry in contents.items():
        expected = sorted(
            (CLASSES[class_id], list(box))
            for box, class_id, reason in rows_of(entry["file_name"], 0)
            if reason == ACCEPTED
        )
        found = sorted(read[Path(image).name])
        assert [name for name, _ in found] == [name for name, _ in expected]
        assert np.allclose([box for _, box in found], [box for _, box in expected], atol=tolerance)


@pytest.mark.parametrize("max_size", [None, 100])
def test_ultralytics_reads_a_moved_yolo_dataset(moved_export, tmp_path, monkeypatch, max_size):
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    # Ultralytics replaces Image.open as it is imported, and would download a font.
    monkeypatch.setattr(Image, "open", Image.open)
    from ultralytics.data import YOLODataset, utils

    monkeypatch.setattr(utils, "check_font", lambda _: None)
    folder, read = moved_export("yolo", max_size=max_size), {}
    data = utils.check_det_dataset(str(folder / "data.yaml"), autodownload=False)
    assert tuple(data["names"].values()) == CLASSES
    for split in ("train", "val"):
        for label in YOLODataset(img_path=data[split], data=data, augment=False).labels:
            assert max(label["shape"]) == (max_size or SIZE[0])
            centres, sizes = label["bboxes"][:, :2], label["bboxes"][:, 2:]
            corners = np.hstack([centres - sizes / 2, centres + sizes / 2]) * (SIZE * 2)
            read[Path(label["im_file"]).name] = [
                (data["names"][int(c)], box) for (c,), box in zip(label["cls"], corners.tolist(), strict=True)
            ]
    assert_same_boxes(folder, read)


def test_pycocotools_reads_a_moved_coco_dataset(moved_export):
    from pycocotools.coco import COCO

    folder, read = moved_export("coco"), {}
    for split in ("train", "val"):
        coco = COCO(folder / "annotations" / f"instances_{split}.json")
        assert {number: category["name"] for number, category in coco.cats.items()} == dict(enumerate(CLASSES, 1))
        for image_id, image in coco.imgs.items():
            assert (folder / "images" / split / image["file_name"]).is_file()
            boxes = [(coco.cats[a["category_id"]]["name"], a["bbox"]) for a in coco.imgToAnns[image_id]]
            read[image["file_name"]] = [(name, [x, y, x + w, y + h]) for name, (x, y, w, h) in boxes]
    assert_same_boxes(folder, read)


@pytest.mark.parametrize("layout", ["yolo", "coco", "voc"])
def test_fiftyone_reads_a_moved_dataset(moved_export, layout):
    from fiftyone.utils import coco, voc, yolo

    folder, read = moved_export(layout), {}
    importers = {
        "yolo": lambda: [yolo.YOLOv5DatasetImporter(str(folder), "data.yaml", split) for split in ("train", "val")],
        "coco": lambda: [
            coco.COCODetectionDatasetImporter(
                str(folder), f"images/{split}", f"annotations/instances_{split}.json", label_types="detections"
            )
            for split in ("train", "val")
        ],
        "voc": lambda: [voc.VOCDetectionDatasetImporter(str(folder), "JPEGImages", "Annotations")],
    }
    for importer in importers[layout]():
        with importer:
            for path, _, labels in importer:
                boxes = [
                    (d.label, np.array(d.bounding_box) * (SIZE * 2)) for d in (labels.detections if labels else [])
                ]
                read[Path(path).name] = [(name, [x, y, x + w, y + h]) for name, (x, y, w, h) in boxes]
    assert_same_boxes(folder, read, tolerance=0.51 if layout == "voc" else 0.02)


def test_the_boxes_file_lists_every_frame_and_only_accepted_boxes(run, tmp_path):
    export_dataset(run, "boxes", tmp_path / "boxes.json")
    boxes = json.loads((tmp_path / "boxes.json").read_text())
    assert [(image["file_name"], image["width"], image["height"]) for image in boxes["images"]] == [
        (name, *SIZE) for name in NAMES
    ]
    assert [category["name"] for category in boxes["categories"]] == list(CLASSES)
    assert len({box["box_id"] for box in boxes["annotations"]}) == len(boxes["annotations"]) == 18


def test_a_frame_with_nothing_in_it_has_an_empty_label_file(moved_export):
    assert [path.read_text() for path in moved_export("yolo").glob("labels/*/*1_0000-*.txt")] == [""]


def test_exported_images_are_upright_and_need_no_exif(tmp_path):
    write_photos(tmp_path, ["upright.png"])
    upright = Image.open(tmp_path / "upright.png")
    (tmp_path / "media").mkdir()
    save_turned(upright, tmp_path / "media" / "phone.jpg", 6)
    export_dataset(decided_run(tmp_path, lambda *_: []), "yolo", tmp_path / "out")
    (path,) = (tmp_path / "out").glob("images/*/*.jpg")
    with Image.open(path) as exported:
        assert not exported.getexif()
        assert difference(exported, upright) < 3


def test_exporting_again_removes_only_its_own_stale_files_and_keeps_edits(run, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    export_dataset(run, "yolo", tmp_path)
    (tmp_path / "images" / "train" / "added.jpg").write_text("mine")
    edited = next(tmp_path.glob("labels/train/*.txt"))
    edited.write_text("0 0.5 0.5 0.1 0.1\n")
    export_dataset(run, "yolo", tmp_path, max_images=4)
    assert len(list(tmp_path.glob("labels/*/*.txt"))) == 4
    assert len(list(tmp_path.glob("images/*/*.jpg"))) == 5
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert [path.read_text() for path in tmp_path.glob("edited/**/*.txt")] == ["0 0.5 0.5 0.1 0.1\n"]


@pytest.mark.parametrize(
    ("layout", "theirs", "out"),
    [("yolo", "images/a.jpg", "."), ("yolo", "data.yaml", "."), ("boxes", "truth.json", "truth.json")],
)
def test_an_export_never_takes_the_place_of_the_users_file(run, tmp_path, layout, theirs, out):
    (tmp_path / theirs).parent.mkdir(exist_ok=True)
    (tmp_path / theirs).write_text("mine")
    with pytest.raises(InputError, match="Choose another --out"):
        export_dataset(run, layout, tmp_path / out)
    assert (tmp_path / theirs).read_text() == "mine"


def test_moved_media_is_found_by_content_under_media_root(tmp_path):
    write_photos(tmp_path / "old" / "media", NAMES[:3])
    decided_run(tmp_path / "old", rows_of, CLASSES)
    together = (tmp_path / "old").rename(tmp_path / "together")
    assert export_dataset(Run.open(together / "run"), "voc", tmp_path / "a").boxes == 3
    shutil.move(together / "media" / "Línea 1", tmp_path / "archive")
    (tmp_path / "archive" / "0001.jpg").rename(tmp_path / "archive" / "renamed.jpg")
    with pytest.raises(InputError, match="--media-root"):
        export_dataset(Run.open(together / "run"), "voc", tmp_path / "b")
    assert export_dataset(Run.open(together / "run", tmp_path / "archive"), "voc", tmp_path / "b").boxes == 3


def test_an_export_never_replaces_that_of_another_run_or_format(run, tmp_path):
    write_photos(tmp_path / "media", NAMES[:2])
    export_dataset(run, "yolo", tmp_path / "out")
    for other, layout in ((run, "coco"), (decided_run(tmp_path, rows_of, CLASSES), "yolo")):
        with pytest.raises(InputError, match="another run or format"):
            export_dataset(other, layout, tmp_path / "out")
    assert len(list(tmp_path.glob("out/labels/*/*.txt"))) == len(NAMES)


def test_exporting_again_reads_no_unchanged_image_and_still_notices_an_edit(run, tmp_path, monkeypatch):
    export_dataset(run, "yolo", tmp_path)
    image, read = next(tmp_path.glob("images/train/*.jpg")), []
    image.write_bytes(b"mine")
    monkeypatch.setattr(ledger, "file_digest", lambda path: read.append(path) or file_digest(path))
    export_dataset(run, "yolo", tmp_path)
    assert {path for path in read if path.is_relative_to(tmp_path / "images")} == {image}
    assert [path.read_bytes() for path in tmp_path.glob("edited/**/*.jpg")] == [b"mine"]


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("layout", ["yolo", "coco", "voc"])
def test_a_format_reads_back_the_images_that_it_wrote(tmp_path, layout, seed):
    random, images, module = np.random.default_rng(seed), [], FORMATS[layout]
    for number in range(4):
        size = tuple(random.integers(20, 4000, 2).tolist())
        corners = np.sort(random.uniform(0, np.subtract(size, 3), (number, 2, 2)), axis=1).reshape(-1, 4) + np.array(
            [0, 0, 3, 3]
        )
        images.append(LabeledImage(f"{number}.jpg", Boxes(corners, name=random.choice(CLASSES, number)), size))
    for name, text in module.label_files(images, CLASSES):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for written, found in zip(images, read_labels(tmp_path).images, strict=True):
        assert found.boxes["name"].tolist() == written.boxes["name"].tolist()
        assert found.at_size(written.size).boxes.xyxy == pytest.approx(
            written.boxes.xyxy, abs=0.5 if layout == "voc" else 0.02
        )
