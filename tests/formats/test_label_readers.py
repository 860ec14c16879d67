"""One part, labelled as each tool saves it, is read as the same part."""

import base64
import io
import json
import zipfile
from contextlib import nullcontext
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from decided import write_photos
from footage import numbered, overlap, write_video
from PIL import Image

from labelfactory.core.errors import InputError
from labelfactory.core.progress import Progress
from labelfactory.core.shapes import Mask, bounds_of, turned
from labelfactory.detector.examples import read_examples
from labelfactory.formats.pairing import pair
from labelfactory.formats.reading import read_labels
from labelfactory.formats.yolo_writing import label_lines
from labelfactory.labeling.templates.cutting import choose_cuts
from labelfactory.media.photos import read_photo
from labelfactory.media.sources import find_media
from labelfactory.pipeline.evaluate import evaluate

SIZE, BOX = (200, 100), [40, 20, 100, 60]
TRIANGLE = [[40, 20], [100, 20], [70, 60]]
TURNED = turned(np.array(BOX), 30)
NAMES = {"data.yaml": "names: [nut]"}


class Said(Progress):
    def __init__(self):
        self.text = ""

    def say(self, message):
        self.text += f"{message}\n"


def coco(name="a b.png", size=SIZE, **own):
    annotation = {"image_id": 0, "category_id": 0, "bbox": [40, 20, 60, 40]} | own
    images = [{"id": 0, "file_name": name, "width": size[0], "height": size[1]}]
    return {"x.json": {"images": images, "annotations": [annotation], "categories": [{"id": 0, "name": "nut"}]}}


def yolo(*values, more=NAMES):
    return {"labels/a b.txt": f"0 {' '.join(map(str, values))}\n", **more}


def voc(shape="<bndbox><xmin>40</xmin><ymin>20,0</ymin><xmax>100.0</xmax><ymax>60</ymax></bndbox>", name="a b.png"):
    size = "<size><width>0</width><height>0</height></size>"
    return {
        "a b.xml": f"<annotation><filename>{name}</filename>{size}<object><name>nut</name>{shape}</object></annotation>"
    }


def labelme(*shapes):
    shapes = [{"label": "nut", "shape_type": kind, "points": points, **more} for kind, points, more in shapes]
    return {"a b.json": {"shapes": shapes, "imagePath": "..\\media\\a b.png", "imageWidth": 200, "imageHeight": 100}}


def cvat(shapes):
    image = f'<image id="0" name="a b.png" width="200" height="100">{shapes}</image>'
    return {"annotations.xml": f"<annotations><version>1.1</version>{image}</annotations>"}


def task(*values, url="/data/upload/3/0a1b2c3d-a_b.png", **annotation):
    results = [{"id": "r", "original_width": 200, "original_height": 100, "value": value} for value in values]
    return {"id": 1, "data": {"photo": url}, "annotations": [{"result": results, **annotation}]}


def png_text(size):
    Image.new("1", size, 1).save(buffer := io.BytesIO(), "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


RECTANGLE = {"x": 20, "y": 20, "width": 30, "height": 40, "rectanglelabels": ["nut"]}
CVAT_BOX = '<box label="nut" xtl="40" ytl="20" xbr="100" ybr="60" {}/>'
BOXES = {
    "coco": coco(),
    "coco, drawn at twice the size": coco(size=(400, 200), bbox=[80, 40, 120, 80]),
    "coco, dragged backwards": coco(bbox=[100, 60, -60, -40]),
    "coco, of another ending and folder": coco("D:\\work\\a b.JPG"),
    "coco, from Label Studio": coco("images/0a1b2c3d__a_b.png", segmentation=[], ignore=0),
    "coco, with empty and foreign fields": coco(segmentation={}, attributes={"occluded": "partly", "rotation": None}),
    "coco, with an empty text for an outline": coco(segmentation=""),
    "yolo": yolo(0.35, 0.4, 0.3, 0.4),
    "yolo, beside a log": yolo(0.35, 0.4, 0.3, 0.4, more={"parts.yaml": "names: [nut]", "log.json": "{}\n{}"}),
    "yolo, with a score": yolo(0.35, 0.4, 0.3, 0.4, 0.9),
    "yolo, darknet": {"obj_train_data/a b.txt": "0 .35 .4 .3 .4", "obj.names": "nut", "day 1.txt": "data/a b.png"},
    "yolo, pose": yolo(0.35, 0.4, 0.3, 0.4, 0.3, 0.3, 0, 0, more={"data.yaml": "names: [nut]\nkpt_shape: [2, 2]"}),
    "yolo, pose with no kpt_shape": yolo(0.35, 0.4, 0.3, 0.4, 0.3, 0.3, 2, 0, 0, 0),
    "voc": voc(),
    "voc, renamed since": voc(name="IMG_7.jpg"),
    "voc, with a piece inside": voc(
        "<part><bndbox/></part>" + voc()["a b.xml"].split("</name>")[1].split("</object>")[0]
    ),
    "labelme": labelme(("rectangle", [[100, 20], [40, 60]], {})),
    "cvat": cvat(CVAT_BOX.format("")),
    "label studio": {"t.json": [task(RECTANGLE)]},
    "label studio, a local file": {"t.json": [task(RECTANGLE, url="/data/local-files/?d=media/a%20b.png")]},
    "label studio, label apart": {"t.json": [task(RECTANGLE | {"rectanglelabels": []}, {"labels": ["nut"]})]},
    "label studio, min": {"t.json": [{"image": "s3://plant/a b.png?v=1", "label": [RECTANGLE], "annotation_id": 4}]},
    "label studio, a storage's": {"1.json": task(RECTANGLE)["annotations"][0] | {"task": {"data": task()["data"]}}},
}
OUTLINES = {
    "coco": coco(bbox=None, segmentation=[np.ravel(TRIANGLE).tolist()]),
    "coco, as pairs": coco(segmentation=[TRIANGLE]),
    "coco, CVAT's mask": coco(segmentation=Mask.filling(BOX).to_rle(SIZE), iscrowd=1, attributes={"occluded": False}),
    "yolo": yolo(*np.ravel(np.divide(TRIANGLE, SIZE))),
    "yolo, with a score": yolo(*np.ravel(np.divide(TRIANGLE, SIZE)), 0.5),
    "labelme": labelme((None, TRIANGLE, {})),
    "labelme, in pieces": labelme(
        *(
            ("polygon", own, {"group_id": 1})
            for own in ([[40, 20], [60, 20], [50, 60]], [[80, 20], [100, 20], [90, 40]])
        )
    ),
    "labelme, mask": labelme(("mask", [[40, 20], [99, 59]], {"mask": png_text((60, 40))})),
    "labelme, as XML": voc(f"<polygon>{''.join(f'<pt><x>{x}</x><y>{y}</y></pt>' for x, y in TRIANGLE)}</polygon>"),
    "cvat": cvat('<polygon label="nut" points="40,20;100,20;70,60"/>'),
    "cvat, ellipse": cvat('<ellipse label="nut" cx="70" cy="40" rx="20" ry="30" rotation="90"/>'),
    "cvat, mask": cvat('<mask label="nut" rle="60, 2400" left="40" top="19" width="60" height="41"/>'),
    "label studio": {"t.json": [task({"points": [[20, 20], [50, 20], [35, 60]], "polygonlabels": ["nut"]})]},
    "label studio, ellipse": {
        "t.json": [task({"x": 35, "y": 40, "radiusX": 15, "radiusY": 20, "ellipselabels": ["nut"]})]
    },
}
ORIENTED = {
    "coco": coco(attributes={"rotation": 30, "occluded": False}),
    "yolo": yolo(*np.ravel(TURNED / SIZE)),
    "voc": voc("<robndbox><cx>70</cx><cy>40</cy><w>60</w><h>40</h><angle>0.523599</angle></robndbox>"),
    "labelme": labelme(("oriented_rectangle", TURNED.tolist(), {})),
    "cvat": cvat(CVAT_BOX.format('rotation="30"')),
    "label studio": {"t.json": [task(RECTANGLE | {"x": TURNED[0, 0] / 2, "y": TURNED[0, 1], "rotation": 30})]},
}


def saved(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


@pytest.fixture
def paired(tmp_path):
    write_photos(tmp_path / "media", ["a b.png", "c.png"], SIZE)
    return lambda files, said=None: pair(
        read_labels(saved(tmp_path / "given", files)), find_media(tmp_path / "media"), said or Said()
    )


def the_part(pairs):
    (own,) = pairs
    ((name, corners, shape),) = own.image.at_size(SIZE).rows()
    assert (own.source.name, name) == ("a b.png", "nut")
    return corners, shape


@pytest.mark.parametrize("files", BOXES.values(), ids=BOXES)
def test_a_box(paired, files):
    corners, shape = the_part(paired(files))
    assert (corners, shape.bounds) == (pytest.approx(BOX, abs=0.01), None)


@pytest.mark.parametrize("files", OUTLINES.values(), ids=OUTLINES)
def test_an_outline(paired, files):
    corners, shape = the_part(paired(files))
    assert (corners, shape.has_outline) == (pytest.approx(BOX, abs=0.01), True)


@pytest.mark.parametrize("files", ORIENTED.values(), ids=ORIENTED)
def test_an_oriented_box(paired, files):
    corners, shape = the_part(paired(files))
    assert (corners, shape.oriented) == (pytest.approx(bounds_of(TURNED), abs=0.01), pytest.approx(TURNED, abs=0.01))
    # Clockwise on the screen: the top edge's right end has gone down.
    assert shape.oriented[1, 1] > shape.oriented[0, 1]


def test_a_zip_is_read_as_its_folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "task.zip", "w") as packed:
        packed.writestr("annotations.xml", cvat(CVAT_BOX.format(""))["annotations.xml"])
        packed.writestr("__MACOSX/._annotations.xml", "\0")
    assert read_labels(tmp_path / "task.zip").images[0].boxes.xyxy.tolist() == [BOX]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (coco(bbox=[0.2, 0.2, 0.3, 0.4]), "look like shares"),
        (coco(category_id=5), "annotation 1 names a category_id"),
        (coco(bbox=[1, 2, 3]), "is not a COCO file"),
        (coco() | voc(), "holds labels in .* Give the file or folder of just one"),
        (voc("<bndbox><xmin>left</xmin></bndbox>"), "the xmin of a <bndbox> is 'left'"),
        ({"a.xml": "<annotation>"}, "is not valid XML"),
        ({"notes.json": {"about": "nothing"}}, "holds no labels"),
        ({"labels/a b.txt": "0 .6 .5 .2 .2 .55 .45 .65 .5\n" * 3}, "could be polygons, or boxes with keypoints"),
        (yolo(*[0.3] * 7, more={"data.yaml": "names: [nut]\nkpt_shape: [3, 3]"}), "as `kpt_shape` says"),
        (
            {"t.json": [task(RECTANGLE) | {"annotations": task()["annotations"] + task(RECTANGLE)["annotations"]}]},
            "differ",
        ),
        ({"t.json": [task({"rle": [0], "brushlabels": ["nut"]})]}, "brush"),
        ({"t.json": [task(RECTANGLE, url="/a.mp4")]}, "For a video"),
        ({"t.json": [task(RECTANGLE, was_cancelled=True)]}, "no frame that is marked as done"),
        (coco("other.png"), "names such as other.png"),
    ],
)
def test_a_bad_or_ambiguous_file_is_refused_with_its_cause(paired, files, message):
    with pytest.raises(InputError, match=message):
        paired(files)


@pytest.mark.parametrize(
    ("files", "sentence"),
    [
        (
            yolo(0.35, 0.4, 0.3, 0.4) | {"labels/lost.txt": ""},
            "1 labelled picture that the media lacks, such as labels/lost",
        ),
        (cvat(CVAT_BOX.format("") + '<points label="nut" points="3,4"/>'), "<points> (1)"),
        (coco(bbox=[40, 20, 0, 9]), "1 box of no width"),
        (coco(iscrowd=1), "1 region marked as a crowd"),
        ({"t.json": [task(RECTANGLE), {"data": {"photo": "c.png"}, "annotations": []}]}, "not taken as empty: 1 frame"),
        (
            yolo(0.35, 0.4, 0.3, 0.4, more={"data.yaml": "names: [nut]\ntrain: ../media"}),
            "not taken as empty: 2 frames",
        ),
    ],
)
def test_whatever_is_left_out_is_counted(paired, files, sentence):
    said = Said()
    assert [own.source.name for own in paired(files, said)] == ["a b.png"]
    assert sentence in said.text


def test_cvats_tracks_give_a_box_on_each_frame_until_they_are_outside(tmp_path):
    write_video(tmp_path / "media" / "belt.mp4", [numbered(index) for index in range(12)])
    box = '<box frame="{}" outside="{}" keyframe="1" xtl="{}" ytl="10" xbr="90" ybr="50"/>'.format
    meta = "<task><start_frame>2</start_frame><stop_frame>10</stop_frame><frame_filter>step=2</frame_filter></task>"
    track = f'<track label="nut">{box(2, 0, 10)}{box(6, 0, 30)}{box(8, 1, 30)}</track>'
    labels = read_labels(saved(tmp_path / "given", {"a.xml": f"<annotations><meta>{meta}</meta>{track}</annotations>"}))
    pairs = pair(labels, find_media(tmp_path / "media"), Said(), with_implied=True)
    assert {own.index: own.image.boxes.xyxy[:, 0].tolist() for own in pairs} == {
        2: [10],
        4: [20],
        6: [30],
        8: [],
        10: [],
    }
    write_video(tmp_path / "media" / "other.mp4", [numbered(0)] * 3)
    with pytest.raises(InputError, match=r"could be of belt\.mp4 or of other\.mp4"):
        pair(labels, find_media(tmp_path / "media"), Said())


@pytest.mark.parametrize("predicted", ["coco", "yolo", "voc", "labelme", "cvat", "label studio"])
@pytest.mark.parametrize("true", ["coco", "yolo", "cvat", "label studio"])
def test_any_predictions_are_scored_against_any_truth(tmp_path, true, predicted):
    truth, found = saved(tmp_path / "truth", BOXES[true]), saved(tmp_path / "found", BOXES[predicted])
    if (true, predicted) == ("yolo", "voc"):
        with pytest.raises(InputError, match="given on neither side"):
            evaluate(found, truth)
        return
    scores = evaluate(found, truth).overall
    assert (scores.f1, scores.map, scores.found) == (1, 1, 1)


def test_a_detectors_results_are_scored_by_the_truths_ids_and_crowds_count_neither_way(tmp_path):
    truth = coco()["x.json"]
    truth["images"].append({"id": 1, "file_name": "c.png", "width": 200, "height": 100})
    truth["annotations"] += [
        {"image_id": 1, "category_id": 0, "bbox": [0, 0, 9, 9]},
        {"image_id": 0, "category_id": 0, "bbox": [120, 0, 80, 100], "iscrowd": 1},
    ]
    boxes = ([40, 20, 60, 30], [130, 10, 20, 20])
    results = [{"image_id": 0, "category_id": 0, "bbox": box, "score": 0.8} for box in boxes]
    saved(tmp_path, {"truth.json": truth, "results.json": results})
    scores = evaluate(tmp_path / "results.json", tmp_path / "truth.json").overall
    # An IoU of 0.75 passes six of the ten thresholds, and half of the parts are found.
    assert (scores.precision, scores.recall, scores.map) == (1, 0.5, pytest.approx(0.3, abs=0.005))


@pytest.mark.parametrize(
    ("files", "picture", "entry"),
    [
        ({"annotations/instances_default.json": coco()["x.json"]}, "images/default/a b.png", "."),
        ({"annotations/instances_default.json": coco()["x.json"]}, "images/default/a b.png", "annotations"),
        ({"Annotations/a b.xml": voc()["a b.xml"]}, "JPEGImages/a b.png", "."),
        (BOXES["cvat"], "images/a b.png", "annotations.xml"),
        (BOXES["yolo, darknet"], "obj_train_data/a b.png", "."),
        (
            {"labels/train/a b.txt": "0 .35 .4 .3 .4", "train.txt": "data/images/train/a b.png\n"}
            | {"data.yaml": "names: [nut]\npath: .\ntrain: train.txt"},
            "images/train/a b.png",
            ".",
        ),
    ],
)
def test_a_detector_learns_from_each_tools_layout(tmp_path, files, picture, entry):
    write_photos(saved(tmp_path, files), [picture], SIZE)
    examples = read_examples([tmp_path / entry], [], Said())
    assert (examples.classes, examples.train[0].boxes.xyxy.round(2).tolist()) == (["nut"], [BOX])


def test_training_says_how_to_name_pictures_that_lie_apart(tmp_path):
    write_photos(tmp_path / "elsewhere", ["a b.png"], SIZE)
    with pytest.raises(InputError, match="--media-root"):
        read_examples([saved(tmp_path / "given", coco())], [], Said())
    assert len(read_examples([tmp_path / "given"], [], Said(), tmp_path / "elsewhere").train) == 1


def test_pictures_with_awkward_names_each_get_their_own_labels(tmp_path):
    stems = ["test", "test.1", "default", "img (1)", "img_1"]
    write_photos(tmp_path / "media", [f"{stem}.png" for stem in stems], SIZE)
    files = {f"{stem}.txt": f"0 .5 .5 .{number} .2" for number, stem in enumerate(stems, 1)}
    labels = read_labels(saved(tmp_path / "given", files | NAMES | {"README.dataset.txt": "Made in 2026"}))
    pairs = pair(labels, find_media(tmp_path / "media"), Said())
    widths = {own.source.name: round(10 * own.image.boxes.sizes[0, 0]) for own in pairs}
    assert widths == {f"{stem}.png": number for number, stem in enumerate(stems, 1)}


def test_a_numbered_frame_goes_only_to_the_video_that_its_folder_names(tmp_path):
    write_video(tmp_path / "media" / "line1.mp4", [numbered(0)] * 3)
    files = {f"line{number}/frame_00000{number}.txt": "0 .5 .5 .2 .2" for number in (1, 2)}
    pairs = pair(read_labels(saved(tmp_path / "given", files | NAMES)), find_media(tmp_path / "media"), Said())
    assert [own.index for own in pairs] == [1]


def test_a_cvat_project_that_numbers_two_videos_as_one_is_refused(paired):
    tasks = "".join(f"<task><id>{number}</id><source>{number}.mp4</source></task>" for number in (1, 2))
    image = '<image name="frame_000004" task_id="2"/>'
    with pytest.raises(InputError, match="Export each task by itself"):
        paired({"a.xml": f"<annotations><meta><project><tasks>{tasks}</tasks></project></meta>{image}</annotations>"})


@pytest.mark.parametrize("names", [("2.jpg", "1.jpg"), ("20260101-a.jpg", "20260102-a.jpg")])
def test_numbers_in_a_name_are_neither_ids_nor_an_uploads_prefix(tmp_path, names):
    images = [{"id": number, "file_name": name} for number, name in enumerate(names, 1)]
    boxes = [{"image_id": own["id"], "category_id": 0, "bbox": [50 * own["id"], 0, 9, 9]} | own for own in images]
    saved(tmp_path, {"truth.json": coco()["x.json"] | {"images": images, "annotations": boxes}, "results.json": boxes})
    scores = evaluate(tmp_path / "results.json", tmp_path / "truth.json")
    assert (scores.frames, scores.overall.f1) == (2, 1)


def test_a_test_split_is_scored_but_not_trained_on(tmp_path):
    write_photos(tmp_path / "yolo", ["images/a b.png", "images/empty.png"], SIZE)
    saved(tmp_path / "yolo", yolo(0.35, 0.4, 0.3, 0.4, more={"data.yaml": "names: [nut]\ntest: images"}))
    assert len(read_labels(tmp_path / "yolo").images) == 2
    write_photos(tmp_path / "voc", ["JPEGImages/a.png", "JPEGImages/b.png"], SIZE)
    files = {f"Annotations/{stem}.xml": voc(name=f"{stem}.png")["a b.xml"] for stem in "ab"}
    examples = read_examples([saved(tmp_path / "voc", files | {"ImageSets/Main/test.txt": "b"})], [], Said())
    assert [own.path.name for own in examples.train + examples.val] == ["a.png"]
    saved(tmp_path / "yolo", {"leak_test_rig.json": coco()["x.json"]})
    assert len(read_examples([tmp_path / "yolo" / "leak_test_rig.json"], [], Said()).train) == 1


def test_an_outline_that_leaves_the_picture_by_far_is_cut_off_and_keeps_its_pixels(paired):
    _, shape = the_part(paired(coco(segmentation=[[40, 20, 2e8, 20, 2e8, 60, 40, 60]])))
    assert shape.bounds.max() < 1000
    assert shape.pixels(SIZE).bounds == (40, 20, 200, 60)
    stored = Mask.from_polygons([np.array([[40, 20], [2e8, 20], [2e8, 60], [40, 60]])], SIZE)
    assert (stored.bounds, stored.area) == ((40, 20, 200, 60), 160 * 40)


def blank_png(side):
    Image.new("1", (side, side)).save(buffer := io.BytesIO(), "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (lambda: coco(segmentation={"size": [300, 300], "counts": [50, 9, 89_941]}), "a mask of 300 x 300 is on"),
        (lambda: coco(size=(0, 0), segmentation={"size": [10**6] * 2, "counts": [5, 10**12 - 5]}), "megapixels"),
        (lambda: coco(size=(0, 0), segmentation={"size": [10**6] * 2, "counts": "5"}), "megapixels"),
        (lambda: coco(size=(10**6, 10**6)), "megapixels"),
        (lambda: coco(segmentation=[[40, 20, float("nan"), 20, 70, 60]]), "cannot be a coordinate"),
        (lambda: coco(oriented_box=[1e300] * 8), "cannot be a coordinate"),
        (lambda: cvat(f'<mask label="a" left="0" top="0" width="1e6" height="1e6" rle="0,{10**12}"/>'), "megapixels"),
        (lambda: labelme(("mask", [[0, 0], [9, 9]], {"mask": blank_png(14_200)})), "megapixels"),
    ],
)
def test_an_absurd_size_or_point_is_refused_with_the_files_name(tmp_path, files, message):
    with pytest.raises(InputError, match=rf"\.(json|xml) .*{message}"):
        read_labels(saved(tmp_path, files()))


def long_task(folder, last_box):
    box = '<box frame="{}" outside="{}" xtl="10" ytl="10" xbr="90" ybr="50"/>'.format
    meta = "<task><source>belt.mp4</source><stop_frame>999999</stop_frame></task>"
    track = f'<track label="nut">{box(2, 0)}{box(*last_box)}</track>'
    return saved(folder, {"a.xml": f"<annotations><meta>{meta}</meta>{track}</annotations>"})


def test_a_very_long_cvat_task_gives_only_the_frames_that_its_tracks_span(tmp_path):
    labels = read_labels(long_task(tmp_path, (4, 1)))
    assert ([own.frame_index for own in labels.images], labels.left_out.total()) == ([2, 3], 999_998)


@pytest.mark.parametrize("last_box", [(4, 0), (999_000, 1)])
def test_a_few_keyframes_that_stand_for_too_many_boxes_are_refused(tmp_path, last_box):
    with pytest.raises(InputError, match=r"a\.xml .*stop_frame"):
        read_labels(long_task(tmp_path, last_box))


HASHES = "3fa85c1e" * 4, "b7d2094a" * 4
ROW, MIRRORED_ROW = "0 .35 .4 .3 .4", "0 .65 .4 .3 .4"
IN_A_BUCKET = base64.urlsafe_b64encode(b"s3://parts/media/a b.png").decode().rstrip("=")


def roboflow(*rows, notes="", split="train"):
    files = {f"{split}/labels/a-b_png.rf.{name}.txt": row for name, row in zip(HASHES, rows, strict=False)} | NAMES
    return files | {"README.roboflow.txt": f"The following pre-processing was applied to each image:\n{notes}"}


FLIPPED = "The following augmentation was applied:\n* 50% probability of horizontal flip"
AS_TOOLS_WRITE = {
    "roboflow": roboflow(ROW),
    "roboflow, twice": coco(f"a-b_png-rf-{HASHES[0]}_jpg.rf.{HASHES[1]}.jpg"),
    "roboflow, copies that differ in colour": roboflow(ROW, ROW),
    "roboflow, never augmented": roboflow(ROW, notes=FLIPPED, split="valid"),
    "roboflow, stretched": coco(f"a-b_png.rf.{HASHES[0]}.jpg", (640, 640), bbox=[128, 128, 192, 256])
    | {"README.roboflow.txt": roboflow(notes="* Resize to 640x640 (Stretch)")["README.roboflow.txt"]},
    "signed address": coco("https://store.invalid/parts/media/a%20b.png?Expires=60&Signature=a%2Fb"),
    "address with an encoded path": coco("https://store.invalid/o/media%2Fa%20b.png?alt=media"),
    "local files": coco("/data/local-files/?d=media%5Ca%20b.png"),
    "upload in a query": {
        "t.json": [task(RECTANGLE, url="/storage-data/uploaded/?filepath=upload/7/3fa85c1e-a_b.png")]
    },
    "base64": {"t.json": [task(RECTANGLE, url=f"/tasks/1/resolve/?fileuri={IN_A_BUCKET}")]},
    "encoded file name": {"labels/3fa85c1e__a%20b.txt": ROW} | NAMES,
    "repeated row": {"labels/a b.txt": f"{ROW}\n{ROW}0\n"} | NAMES,
    "repeated task": {"t.json": [task(RECTANGLE)] * 2},
    "spaces in a file's name": coco(" a\u00a0b.png "),
    "spaces in a class": {"x.json": coco()["x.json"] | {"categories": [{"id": 0, "name": "\ufeffnut\u00a0 "}]}},
    "capitals": {"Labels/a b.TXT": ROW, "Classes.txt": "nut"},
}


@pytest.mark.parametrize("files", AS_TOOLS_WRITE.values(), ids=AS_TOOLS_WRITE)
def test_a_box_as_tools_really_write_it(paired, files):
    assert the_part(paired(files))[0] == pytest.approx(BOX, abs=0.01)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (roboflow(ROW, MIRRORED_ROW), "2 copies of a-b.png whose boxes differ"),
        (roboflow(MIRRORED_ROW, notes=FLIPPED), "horizontal flip"),
        (roboflow(MIRRORED_ROW) | {"README.roboflow.txt": FLIPPED}, "horizontal flip"),
        (roboflow(ROW, notes="* Resize to 640x640 (Fit (black edges))"), "black edges"),
    ],
)
def test_roboflows_labels_are_refused_for_originals_that_they_do_not_fit(paired, files, cause):
    with pytest.raises(InputError, match=cause):
        paired(files)


def test_roboflows_names_keep_their_numbers_apart(tmp_path):
    write_photos(tmp_path / "media", ["cam 1 11.png", "cam 11 1.png", "cam 1 12.png"], SIZE)
    files = {f"labels/cam-{name}_png.rf.{HASHES[0]}.txt": ROW for name in ("1-11", "11-2")} | NAMES
    pairs = pair(read_labels(saved(tmp_path / "given", files)), find_media(tmp_path / "media"), Said())
    assert [own.source.name for own in pairs] == ["cam 1 11.png"]


def test_roboflows_labels_score_predictions_on_the_original_pictures(tmp_path):
    saved(tmp_path / "truth", AS_TOOLS_WRITE["roboflow, stretched"])
    assert evaluate(saved(tmp_path / "found", coco()), tmp_path / "truth").overall.f1 == 1


def test_class_names_that_look_the_same_are_one_class(tmp_path):
    for side, name in (("truth", "hex\u00a0bolt "), ("found", "Hex  bolt")):
        saved(tmp_path / side, {"x.json": coco()["x.json"] | {"categories": [{"id": 0, "name": name}]}})
    assert evaluate(tmp_path / "found", tmp_path / "truth").overall.f1 == 1


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("as_mask", [False, True])
def test_labels_on_a_photos_stored_pixels_are_turned_with_it(tmp_path, orientation, as_mask):
    outline = Mask.from_polygons([np.array(TRIANGLE, float)], SIZE)
    (exif := Image.Exif())[0x0112] = orientation
    Image.fromarray(outline.window((0, 0, *SIZE)) * np.uint8(255)).save(tmp_path / "a b.png", exif=exif)
    files = coco(segmentation=outline.to_rle(SIZE) if as_mask else [np.ravel(TRIANGLE).tolist()])
    (own,) = pair(read_labels(saved(tmp_path / "given", files)), find_media(tmp_path / "a b.png"), Said())
    shown = Mask.trimmed(np.asarray(read_photo(tmp_path / "a b.png").convert("L")) > 0)
    ((_, corners, shape),) = own.image.at_size(SIZE[::-1]).rows()
    assert corners == pytest.approx(shown.bounds, abs=1)
    assert overlap(*(mask.window((0, 0, 100, 200)) for mask in (shape.pixels(SIZE[::-1]), shown))) > 0.95


@pytest.mark.parametrize(
    ("others", "corners"),
    [([[10, 150, 30, 30]], BOX), ([[150, 10, 30, 30]], [40, 40, 80, 100]), ([], [40, 40, 80, 100])],
)
def test_one_photo_shows_for_all_whether_the_tool_turned_them(tmp_path, others, corners):
    (exif := Image.Exif())[0x0112] = 6
    files = {}
    for number, bbox in enumerate([[40, 20, 60, 40], *others]):
        Image.new("L", SIZE, number).save(tmp_path / f"{number}.png", exif=exif)
        files[f"{number}.json"] = coco(f"{number}.png", bbox=bbox)["x.json"]
    pairs = pair(read_labels(saved(tmp_path / "given", files)), find_media(tmp_path), Said())
    assert pairs[0].image.at_size(SIZE[::-1]).boxes.xyxy.tolist() == [corners]


def test_labels_on_a_videos_stored_pixels_are_stretched_with_it(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    write_video(tmp_path / "belt.mp4", [numbered(0, SIZE)] * 2, prepare=widen)
    for size, is_stored in ((SIZE, True), ((200, 200), False)):
        files = coco("belt.mp4_frame_000001.jpg", size)
        (own,) = pair(read_labels(saved(tmp_path / "given", files)), find_media(tmp_path / "belt.mp4"), Said())
        with nullcontext() if is_stored else pytest.raises(InputError, match="upright it is 300 x 100"):
            assert own.image.at_size((300, 100)).boxes.xyxy.tolist() == [[60, 20, 150, 60]]


VOC_BOX = "<bndbox><xmin>40</xmin><ymin>20</ymin><xmax>100</xmax><ymax>60</ymax></bndbox>"


@pytest.mark.parametrize(
    "truth",
    [
        voc(f"{VOC_BOX}<difficult>1</difficult>"),
        coco(ignore=1),
        coco(attributes={"difficult": True}),
        labelme(("rectangle", [BOX[:2], BOX[2:]], {"flags": {"difficult": True}})),
        labelme(
            ("polygon", [[40, 20], [60, 20], [60, 60]], {"group_id": 1, "flags": {"difficult": True}}),
            ("polygon", [[80, 20], [100, 20], [100, 60]], {"group_id": 1}),
        ),
        cvat(CVAT_BOX.format("").replace("/>", '><attribute name="difficult">true</attribute></box>')),
    ],
)
def test_a_difficult_part_is_learnt_from_but_counts_neither_way_in_a_score(paired, tmp_path, truth):
    assert the_part(paired(truth))[0] == BOX
    scores = evaluate(saved(tmp_path / "found", coco()), tmp_path / "given").overall
    assert (scores.found, scores.true) == (0, 0)


def test_a_template_is_cut_from_a_part_that_its_label_does_not_call_hidden(paired, tmp_path):
    clear = CVAT_BOX.format('occluded="0"').replace('"40"', '"140"').replace('"100"', '"190"')
    hidden = [CVAT_BOX.format('occluded="1"'), '<box label="nut" xtl="1" ytl="1" xbr="30" ybr="30" occluded="1"/>']
    pairs = paired(
        cvat("".join([*hidden, clear]) + hidden[1].replace('ytl="1"', 'ytl="70"').replace('ybr="30"', 'ybr="99"'))
    )
    assert [cut.image.boxes.xyxy[0, 0] for cut in choose_cuts(pairs, tmp_path, 1)] == [140]


@pytest.mark.parametrize(
    ("files", "picture"),
    [
        ({"Train/Labels/a b.txt": ROW, "data.yaml": "names: [nut]\ntrain: Train/Images"}, "Train/Images/a b.png"),
        ({"TRAIN/labels/A B.txt": ROW, "Data.yaml": "names: [nut]\ntrain: train/images"}, "TRAIN/Images/a b.png"),
    ],
)
def test_a_dataset_from_a_disk_that_ignores_letter_case_is_learnt_from(tmp_path, files, picture):
    write_photos(saved(tmp_path, files), [picture], SIZE)
    assert read_examples([tmp_path], [], Said()).train[0].boxes.xyxy.round(2).tolist() == [BOX]


@pytest.mark.parametrize("number", [Decimal, float, np.float32])
def test_no_yolo_row_passes_the_pictures_edge(number):
    sides = np.random.default_rng(0).uniform(1, 300, 500)
    rows = [(0, corners) for side in sides for corners in ((0, 0, side, side), (641 - side, 479 - side, 641, 479))]
    values = np.array([[*map(number, line.split()[1:])] for line in label_lines(rows, (641, 479)).splitlines()])
    edges = np.hstack([values[:, :2] - values[:, 2:] / 2, values[:, :2] + values[:, 2:] / 2])
    assert 0 <= edges.min() < edges.max() <= 1
    assert edges.astype(float) * (641, 479, 641, 479) == pytest.approx(np.array([own for _, own in rows]), abs=0.002)
