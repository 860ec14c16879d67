"""Masks, oriented boxes and tightened boxes, with the real SAM 2 on rendered parts."""

import json
import shutil
from itertools import combinations

import numpy as np
import pytest
from decided import ACCEPTED, decided_run
from footage import overlap
from PIL import Image, ImageDraw
from pycocotools import mask as rle_codec
from pycocotools.coco import COCO
from results import boxes_of
from reviewing import answer, draw

from labelfactory.core.errors import InputError
from labelfactory.core.geometry import iou_of_pair
from labelfactory.core.recipe import load_recipe
from labelfactory.core.shapes import Mask, turned
from labelfactory.demo.parts import draw_belt
from labelfactory.models import masking
from labelfactory.pipeline.evaluate import evaluate
from labelfactory.pipeline.export import export_dataset
from labelfactory.pipeline.install import models_of
from labelfactory.pipeline.round_trip import import_review
from labelfactory.run.folder import Run
from labelfactory.run.masks import MaskStore

CLASSES = ("washer", "bar", "cap")
SIZE = (2400, 1600)
BAR = turned(np.array([1500, 380, 1900, 420]), 35)
# Each is a class id and how it is drawn. The caps touch, and the washers are tiny in the frame.
PARTS = [
    *((0, ("ring", (left, 200, left + 40, 240))) for left in (100, 700, 2200)),
    (1, ("polygon", BAR)),
    *((2, ("disc", (left, 1000, left + 120, 1120))) for left in (300, 418, 1500)),
    *((0, ("ring", (left, 600, left + 40, 640))) for left in (100, 700)),
    *((2, ("disc", (left, 1300, left + 120, 1420))) for left in (300, 900)),
]


def true_mask(row):
    kind, where = PARTS[row][1]
    pen = ImageDraw.Draw(picture := Image.new("1", SIZE))
    if kind == "polygon":
        pen.polygon([tuple(corner) for corner in where], 1)
    else:
        pen.ellipse([*where[:2], where[2] - 1, where[3] - 1], 1)
        if kind == "ring":
            pen.ellipse([where[0] + 11, where[1] + 11, where[2] - 12, where[3] - 12], 0)
    return np.asarray(picture)


def loose(row, share=0.06):
    box = np.array(Mask.trimmed(true_mask(row)).bounds, float)
    return tuple((box + np.tile(box[2:] - box[:2], 2) * [-share, -share, share, share]).round().tolist())


@pytest.fixture(scope="module")
def finished(pretrained, tmp_path_factory):
    """On the first photo a person has drawn the washers tightly and the caps loosely. The second is the machine's."""
    (media := tmp_path_factory.mktemp("shapes") / "media").mkdir()
    for number in range(2):
        belt = draw_belt(SIZE, np.random.default_rng(number))
        for row, (class_id, _) in enumerate(PARTS):
            colour = [(200, 200, 210), (230, 130, 30), (200 - 9 * row, 50, 44 + 9 * row)][class_id]
            belt.paste(colour, mask=Image.fromarray(true_mask(row)))
        belt.save(media / f"{number}.jpg", quality=95)
    rows = [(loose(row), class_id, ACCEPTED) for row, (class_id, _) in enumerate(PARTS)]
    run = decided_run(media.parent, lambda name, _: rows * (name == "1.jpg"), CLASSES)
    for row, (class_id, _) in enumerate(PARTS):
        if class_id != 1:
            draw(run, 0, loose(row, 0.1 * (class_id == 2)), class_id)
    decided_run(media.parent, lambda name, _: rows * (name == "1.jpg"), CLASSES)
    export_dataset(run, "boxes", media.parent / "shapes.json", shapes=True)
    return media.parent


@pytest.fixture
def run(finished, tmp_path):
    return Run(shutil.copytree(finished, tmp_path / "work") / "run")


@pytest.fixture
def segmented(monkeypatch):
    """The boxes that the model is asked about."""
    boxes, masks_of = [], masking.masks_of
    monkeypatch.setattr(masking, "masks_of", lambda frames, sam: masks_of(map(noted, frames), sam))

    def noted(frame):
        boxes.extend(frame[1].tolist())
        return frame

    return boxes


def relearn(run, rows_of=None):
    """These runs have no plan to decide from, so their machine's boxes are written again beside the new verdicts."""
    frames = {source.name: frame.boxes for source, frame in run.decisions().machine_frames()}
    own = {name: list(zip(b.xyxy.tolist(), b["class_id"], b["reason"], strict=True)) for name, b in frames.items()}
    decided_run(run.folder.parent, rows_of or (lambda name, _: own[name]), CLASSES)


def shaped(run, image_id=2):
    export_dataset(run, "boxes", path := run.folder.parent / "shapes.json", shapes=True)
    return [box for box in json.loads(path.read_text())["annotations"] if box["image_id"] == image_id]


def pixels_of(box):
    return rle_codec.decode(box["segmentation"]).astype(bool)


def corners_of(box):
    return np.add(box["bbox"], [0, 0, *box["bbox"][:2]]).tolist()


def test_small_parts_get_close_masks_with_their_holes_and_no_two_share_a_pixel(run):
    masks = [pixels_of(box) for box in shaped(run)]
    assert min(overlap(mask, true_mask(row)) for row, mask in enumerate(masks)) > 0.85
    assert not any(masks[row][220, left + 20] for row, left in enumerate((100, 700, 2200)))
    assert not any((first & second).any() for first, second in combinations(masks, 2))


def test_a_turned_bar_gets_its_own_rectangle(run):
    found = np.reshape(shaped(run)[3]["oriented_box"], (4, 2))
    assert np.linalg.norm(found[:, None] - BAR, axis=2).min(axis=0).max() < 8


def test_only_the_machines_boxes_of_a_tightly_framed_class_are_tightened_and_they_keep_their_ids(run):
    plain, boxes = boxes_of(run.folder)["annotations"], [*shaped(run, 1), *shaped(run)]
    assert [box["box_id"] for box in boxes] == [box["box_id"] for box in plain]
    moved = [box for box, before in zip(boxes, plain, strict=True) if box["bbox"] != before["bbox"]]
    assert [(box["image_id"], box["category_id"]) for box in moved] == [(2, 1)] * 5
    assert min(iou_of_pair(corners_of(box), loose(row, 0)) for row, box in enumerate(moved[:3])) > 0.9
    answer(run, {moved[0]["box_id"]: "washer"})
    relearn(run)
    assert corners_of(shaped(run)[0]) == list(loose(0))


def test_only_what_changed_is_segmented_and_damaged_masks_are_made_again(run, segmented):
    before = shaped(run)
    assert segmented == []
    draw(run, 1, (2000, 1400, 2100, 1500), 1)
    relearn(run)
    assert shaped(run)[:-1] == before
    assert segmented == [[2000, 1400, 2100, 1500]]
    source, frame = list(run.decisions().frames())[1]
    run.shapes(run.decisions()).store.path_of((source.digest, frame.index)).write_text("damaged")
    assert min(overlap(pixels_of(a), pixels_of(b)) for a, b in zip(shaped(run), before, strict=False)) > 0.9


def test_an_interrupted_export_keeps_its_masks_and_ends_as_a_clean_one(run, segmented, monkeypatch, fresh_answers):
    clean, add = shaped(run), MaskStore.add
    shutil.rmtree(run.shapes_folder)

    def add_and_stop(self, made):
        add(self, made)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(MaskStore, "add", add_and_stop)
        with pytest.raises(KeyboardInterrupt):
            shaped(run)
    assert shaped(run) == clean
    assert len(segmented) == 2 * len(PARTS) - 1


def test_a_mask_that_disagrees_with_its_box_is_marked_counted_and_shown(run, cli):
    relearn(run, lambda name, _: [((80, 180, 160, 260), 0, ACCEPTED), (loose(1), 0, ACCEPTED)] * (name == "1.jpg"))
    printed = cli("export", run.folder, "--format", "yolo-seg", "--out", out := run.folder.parent / "seg").stdout
    bad, good = shaped(run)
    assert (bad.get("mask_disagrees"), good.get("mask_disagrees"), bad["bbox"]) == (True, None, [80, 180, 80, 80])
    for text in (printed, (out / "DATASET_CARD.md").read_text(), run.report.read_text()):
        assert "disagree badly with their box: 1." in text
    assert run.report.read_text().count('alt="a mask that disagrees with its box"') == 1
    assert '"mask_disagrees": [0]' in (out / "contents.json").read_text()


def test_a_part_that_is_framed_with_a_wide_margin_gets_its_own_mask_and_not_the_grounds(run):
    relearn(run, lambda name, _: [(loose(6, 0.35), 1, ACCEPTED)] * (name == "1.jpg"))
    assert overlap(pixels_of(shaped(run)[0]), true_mask(6)) > 0.9


def test_parts_of_classes_that_nest_share_pixels(run):
    left, top, right, bottom = loose(6, 0)
    inner = (left + 10, top + 10, right - 10, bottom - 10)
    for class_id, shares in ((1, True), (2, False)):
        relearn(
            run, lambda name, _, own=class_id: [(loose(6), 2, ACCEPTED), (inner, own, ACCEPTED)] * (name == "1.jpg")
        )
        first, second = map(pixels_of, shaped(run))
        assert (first & second).any() == shares


def test_outlines_and_oriented_boxes_that_came_with_labels_are_kept(run, segmented):
    outline, entry = [[300.5, 1000.25, 420, 1010, 350, 1120]], {"image_id": 1, "bbox": [300.5, 1000.25, 119.5, 119.75]}
    labels = {
        "images": [{"id": 1, "file_name": "1.jpg"}],
        "categories": [{"id": 1, "name": "cap"}, {"id": 2, "name": "bar"}],
        "annotations": [
            entry | {"category_id": 1, "segmentation": outline},
            {"image_id": 1, "category_id": 2, "bbox": [1500, 380, 400, 40], "attributes": {"rotation": 35}},
        ],
    }
    (path := run.folder.parent / "labels.json").write_text(json.dumps(labels))
    import_review(run, path)
    relearn(run)
    bar, cap = shaped(run)
    assert cap["segmentation"] == outline
    assert np.allclose(bar["oriented_box"], BAR.ravel(), atol=0.001)
    assert overlap(pixels_of(bar), true_mask(3)) > 0.85


@pytest.mark.parametrize("max_size", [None, 1200])
def test_pycocotools_reads_the_masks_of_a_coco_dataset(run, tmp_path, max_size):
    export_dataset(run, "coco", tmp_path / "coco", max_size=max_size, shapes=True)
    files = [COCO(path) for path in (tmp_path / "coco" / "annotations").iterdir()]
    ((coco, image_id),) = [(own, key) for own in files for key in own.imgs if own.imgs[key]["file_name"][0] == "1"]
    for row, box in enumerate(coco.imgToAnns[image_id]):
        step = 2 if max_size else 1
        assert overlap(coco.annToMask(box).astype(bool), true_mask(row)[step - 1 :: step, step - 1 :: step]) > 0.8
        assert box["area"] == coco.annToMask(box).sum()


@pytest.mark.parametrize("task", ["segment", "obb"])
def test_ultralytics_reads_the_shapes_and_trains_on_the_masks(run, tmp_path, monkeypatch, task):
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    # Ultralytics replaces Image.open as it is imported, and would download a font.
    monkeypatch.setattr(Image, "open", Image.open)
    from ultralytics import YOLO
    from ultralytics.data import YOLODataset, utils

    monkeypatch.setattr(utils, "check_font", lambda _: None)
    export_dataset(run, {"segment": "yolo-seg", "obb": "yolo-obb"}[task], tmp_path / "set")
    (entry := tmp_path / "set" / "data.yaml").write_text(entry.read_text().replace("val: images/val", "val: images"))
    data = utils.check_det_dataset(str(entry), autodownload=False)
    (label,) = [own for own in YOLODataset(data["val"], data=data, task=task).labels if len(own["cls"]) == len(PARTS)]
    masks = [utils.polygon2mask(SIZE[::-1], [own * SIZE], 1).astype(bool) for own in label["segments"]]
    assert overlap(masks[3], true_mask(3)) > 0.75
    if task == "segment":
        assert min(overlap(mask, true_mask(row)) for row, mask in enumerate(masks)) > 0.75
        assert not masks[0][220, 120]
        options = {"imgsz": 160, "batch": 2, "workers": 0, "val": False, "plots": False, "amp": False, "device": "cpu"}
        (model := YOLO("yolo11n-seg.yaml")).train(data=str(entry), epochs=1, project=str(tmp_path), **options)
        losses = model.trainer.label_loss_items(model.trainer.tloss)
        assert 0 < losses["train/seg_loss"] < np.inf


def test_eval_scores_masks_only_where_both_sides_have_them(run):
    truth = json.loads((path := run.folder.parent / "shapes.json").read_text())
    assert evaluate(path, path).overall.mask_map == evaluate(run.folder, path).overall.mask_map == 1
    assert evaluate(run.folder, path).by_class["washer"].map < evaluate(path, path).by_class["washer"].map == 1
    for box in truth["annotations"]:
        box["segmentation"] = Mask.filling(tuple(np.rint(corners_of(box)).astype(int).tolist())).to_rle(SIZE)
    (filled := path.with_name("filled.json")).write_text(json.dumps(truth))
    assert evaluate(path, filled).overall.mask_map < 0.5
    shutil.rmtree(run.shapes_folder)
    assert evaluate(run.folder, path).overall.mask_map is None


def test_a_job_that_asks_for_no_shapes_needs_no_such_model(run, tmp_path):
    recipe = load_recipe()
    recipe = recipe.model_copy(update={"shapes": recipe.shapes.model_copy(update={"model": str(tmp_path / "gone")})})
    decided_run(run.folder.parent, lambda *_: [(loose(0), 0, ACCEPTED)], CLASSES, recipe)
    assert export_dataset(run, "yolo", tmp_path / "plain").boxes
    with pytest.raises(InputError, match="gone does not exist"):
        export_dataset(run, "yolo-obb", tmp_path / "shaped")
    assert models_of(recipe)["masks"] == str(tmp_path / "gone")


def test_ray_makes_the_same_masks(run, namespace, tmp_path):
    local = (run.folder.parent / "shapes.json").read_text()
    shutil.rmtree(run.shapes_folder)
    words = ["export", run.folder, "--format", "boxes", "--shapes", "--engine", "ray", "--out", tmp_path / "ray.json"]
    driver = namespace.python("-m", "labelfactory", *words)
    printed = driver.communicate()[0]
    assert (driver.returncode, "Ray: 1 worker" in printed) == (0, True), printed
    pairs = zip(*(json.loads(own)["annotations"] for own in (local, (tmp_path / "ray.json").read_text())), strict=True)
    assert min(overlap(*map(pixels_of, pair)) for pair in pairs) > 0.98


def test_templates_that_are_in_no_frame_still_show_how_their_class_is_framed(conveyor, tmp_path):
    export_dataset(conveyor / "run", "coco", tmp_path / "coco", max_images=2, shapes=True)
    run = Run(conveyor / "run")
    assert not run.job().origins
    assert [framing.is_tight for framing in run.shapes(run.decisions()).index.framings.values()] == [True, True]
