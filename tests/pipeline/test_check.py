"""`check`, with a stand-in for the fits that finds squares by their colour."""

import json

import numpy as np
import pytest
from PIL import Image, ImageDraw
from reviewing import answer, queue_of
from run_editor import editor_on
from scripted import BLUE, COLOURS, RED, Guesser, square_at

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.geometry import iou, pixel_bounds
from labelfactory.core.progress import SILENT
from labelfactory.formats import cvat, label_studio, voc
from labelfactory.formats.image import LabeledImage
from labelfactory.formats.yolo_writing import label_lines
from labelfactory.labeling.checking.witness import Sighting
from labelfactory.pipeline import check_labels, suspecting
from labelfactory.pipeline.check_labels import check, check_import
from labelfactory.pipeline.diff import diff
from labelfactory.pipeline.export import export_dataset
from labelfactory.pipeline.learning import learn
from labelfactory.pipeline.round_trip import import_review
from labelfactory.pipeline.suspecting import checked_by, labelled_frames
from labelfactory.review.recording import record
from labelfactory.run.folder import Run
from labelfactory.run.verdicts.log import Verdict
from labelfactory.run.verdicts.suspects import LIKELY, Problem

NAMES, SIZE, PHOTOS = list(COLOURS), (240, 60), 12
TRUE = [(square_at(slot), NAMES[class_id]) for slot, class_id in enumerate([RED, BLUE, RED, BLUE, RED])]
LOOSE, NOTHING = (17, 20, 37, 40), (200, 20, 220, 40)
# By photo: the problem, the labels that it has, and the suspect's corners.
ERRORS = {
    1: ("missing", TRUE[1:], TRUE[0][0]),
    4: ("extra", [*TRUE, (NOTHING, "red")], NOTHING),
    6: ("class", [(TRUE[0][0], "blue"), *TRUE[1:]], TRUE[0][0]),
    9: ("box", [(LOOSE, "red"), *TRUE[1:]], LOOSE),
}


@pytest.fixture
def media(tmp_path, monkeypatch):
    def check_frames(run, decisions, frames, progress):
        def sighting_of(frame):
            picture, random = (
                footage.picture(frame.source, frame.index),
                np.random.default_rng(int(frame.source.name[:2])),
            )
            found = Guesser._squares(Guesser.__new__(Guesser), picture, {RED: 1, BLUE: 1})
            class_ids = np.array([decisions.job.class_names.index(name) for name in NAMES])[found["class_id"]]
            found = Boxes(
                found.xyxy + random.normal(0, 0.5, (5, 4)), class_id=class_ids, score=random.uniform(0.6, 0.9, 5)
            )

            def embed(boxes):
                return np.reshape(
                    [np.mean(picture.crop(pixel_bounds(box)), (0, 1)) / 255 for box in boxes.xyxy], (-1, 3)
                )

            return Sighting(found, SIZE, int(frame.source.name[:2]) % 3, embed)

        with run.footage() as footage:
            return checked_by(sighting_of, frames, [], (), len(NAMES), progress)

    monkeypatch.setattr(check_labels, "check_frames", check_frames)
    (tmp_path / "media").mkdir()
    for number in range(PHOTOS + 1):
        pen = ImageDraw.Draw(picture := Image.new("RGB", SIZE, (100 + 8 * number,) * 3))
        for (left, top, right, bottom), name in TRUE:
            pen.rectangle((left, top, right - 1, bottom - 1), COLOURS[name])
        picture.save(tmp_path / "media" / f"{number:02d}.png")
    return tmp_path / "media"


def images(errors=ERRORS, scale=1):
    """The last photo has no labels at all."""
    for number in range(PHOTOS):
        corners, names = zip(*(errors[number][1] if number in errors else TRUE), strict=True)
        boxes = Boxes(np.array(corners) * scale, name=names, score=np.ones(len(names)))
        yield LabeledImage(f"{number:02d}.png", boxes, (SIZE[0] * scale, SIZE[1] * scale))


def as_coco(folder, errors=ERRORS):
    """On pictures of twice the size, with a key of the vendor's on every box."""
    own = list(images(errors, scale=2))
    content = {
        "images": [{"id": at, "file_name": each.file_name, "width": 480, "height": 120} for at, each in enumerate(own)],
        "categories": [{"id": 7 + at, "name": name} for at, name in enumerate(NAMES)],
        "annotations": [
            {"id": 10 * at + row, "image_id": at, "category_id": 7 + NAMES.index(name), "by": "the vendor"}
            | {"bbox": [left, top, right - left, bottom - top]}
            for at, each in enumerate(own)
            for row, (name, (left, top, right, bottom), _) in enumerate(each.rows())
        ],
    }
    return written(folder, {"vendor.json": json.dumps(content)}) / "vendor.json"


def as_yolo(folder):
    rows = {own.file_name[:2]: [(NAMES.index(name), at) for name, at, _ in own.rows()] for own in images()}
    files = {f"labels/{stem}.txt": f"# the vendor\n{label_lines(own, SIZE)}" for stem, own in rows.items()}
    return written(folder, files | {"classes.txt": "\n".join(NAMES)})


def as_voc(folder):
    files = dict(voc.label_files(list(images()), NAMES))
    return written(folder, {name: text.replace("Unspecified", "the vendor") for name, text in files.items()})


def as_cvat(folder):
    text = dict(cvat.hand_off_files(list(images()), NAMES, ["#000"] * 2, ""))[cvat.ENTRY]
    return written(folder, {"vendor.xml": text.replace('"auto"', '"the vendor"')}) / "vendor.xml"


def as_label_studio(folder):
    tasks = json.loads(dict(label_studio.hand_off_files(list(images()), NAMES, ["#000"] * 2, ""))[label_studio.ENTRY])
    for task in tasks:
        task["annotations"] = [{"result": [own | {"by": "the vendor"} for own in task.pop("predictions")[0]["result"]]}]
    return written(folder, {"tasks.json": json.dumps(tasks)}) / "tasks.json"


def as_labelme(folder):
    def file_of(image):
        rings = [(name, [[x1, y1], [x2, y1], [x2, y2], [x1, y2]]) for name, (x1, y1, x2, y2), _ in image.rows()]
        shapes = [{"label": name, "points": ring, "description": "the vendor"} for name, ring in rings]
        return json.dumps({"imagePath": image.file_name, "imageWidth": 240, "imageHeight": 60, "shapes": shapes})

    return written(folder, {f"{own.file_name[:2]}.json": file_of(own) for own in images()})


def written(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def suspects_of(run):
    """By photo, for as many as there are errors."""
    listed = json.loads(run.suspects_file.read_text())
    numbers = {own["id"]: int(own["file_name"][:2]) for own in listed["images"]}
    return {numbers[own["image_id"]]: own for own in listed["annotations"][: len(ERRORS)]}


def text_of(path):
    return "".join(own.read_text() for own in ([path] if path.is_file() else sorted(path.rglob("[!.]*.*"))))


def test_each_kind_of_error_heads_the_list_and_the_queue_until_it_is_judged(media, tmp_path):
    result = check(media, as_coco(tmp_path / "given"), tmp_path / "run")
    suspects, run = suspects_of(Run(tmp_path / "run")), Run.open(tmp_path / "run")
    assert (result.frames, result.labels) == (PHOTOS, 5 * PHOTOS)
    assert {number: own["problem"] for number, own in suspects.items()} == {key: own[0] for key, own in ERRORS.items()}
    for number, (_, _, (left, top, right, bottom)) in ERRORS.items():
        assert suspects[number]["bbox"] == pytest.approx([left, top, right - left, bottom - top], abs=2)
    assert (suspects[6]["likely_category_id"], suspects[9]["likely_bbox"]) == (
        1,
        pytest.approx([10, 20, 20, 20], abs=2),
    )
    order = [own["box_id"] for own in suspects.values()]
    assert [own["box_id"] for own in queue_of(run, 4)] == order
    assert diff(tmp_path / "given" / "vendor.json", run.folder).unchanged == result.labels
    answer(run, {order[0]: "reject"})
    assert [own["box_id"] for own in queue_of(run, 3)] == order[1:]
    export_dataset(run, "coco", tmp_path / "dataset")
    assert "odel-labelled" not in text_of(tmp_path / "dataset" / "DATASET_CARD.md")


def test_the_editor_opens_the_frames_with_the_likeliest_errors_and_marks_them(media, tmp_path):
    run = Run.open(check(media, as_coco(tmp_path / "given"), tmp_path / "run").run)
    editor = editor_on(run)
    frames = {int(frame.source.name[:2]): frame for frame in editor.lists()["next"].frames[: len(ERRORS)]}
    assert frames.keys() == ERRORS.keys()
    for number, frame in frames.items():
        doubtful = [box.corners for box in editor.open(frame).state.boxes if box.state == "doubtful"]
        assert iou(np.array([ERRORS[number][2]]), np.array(doubtful)).max() > 0.8


@pytest.mark.parametrize("write", [as_coco, as_yolo, as_voc, as_cvat, as_label_studio, as_labelme])
def test_the_mended_labels_are_the_given_files_with_only_the_errors_changed(media, tmp_path, write):
    given = write(tmp_path / "given")
    before, suspects = text_of(given), suspects_of(run := Run.open(check(media, given, tmp_path / "run").run))
    answer(run, {suspects[1]["box_id"]: "red", suspects[4]["box_id"]: "reject", suspects[6]["box_id"]: "red"})
    place = {"digest": run.job().sources[9].digest, "index": 0, "time_s": None, "box_id": suspects[9]["box_id"]}
    record(
        run,
        run.decisions().index,
        "first",
        [Verdict(**place, shown=LOOSE, corners=(12, 20, 31, 40), class_id=run.job().class_names.index("red"))],
    )
    counts = export_dataset(run, "given", out := tmp_path / ("mended" + given.suffix))
    assert (counts.added + counts.changed, counts.removed + counts.changed, counts.not_found) == (3, 3, 0)
    result = diff(as_coco(tmp_path / "true", {}), out)
    assert (result.added, result.removed, result.reclassed, result.unchanged + result.moved) == (0, 0, 0, 5 * PHOTOS)
    assert (result.moved <= 2, text_of(given)) == (True, before)
    assert before.count("the vendor") - 2 <= text_of(out).count("the vendor") <= before.count("the vendor")
    with pytest.raises(InputError, match="would change the labels"):
        export_dataset(run, "given", given)


def test_a_label_that_is_moved_far_in_the_editor_keeps_its_entry_and_two_in_one_place_become_one(media, tmp_path):
    far = (19, 20, 39, 40)
    errors = {9: ("box", [(far, "red"), *TRUE[1:], (TRUE[1][0], "red")], far)}
    run = Run.open(check(media, as_coco(tmp_path / "given", errors), tmp_path / "run").run)
    editor = editor_on(run)
    opened = editor.open(frame := editor.lists()["chosen"].frames[9])
    assert [box.state for box in opened.state.boxes if box.corners == TRUE[1][0]] == ["doubtful"]
    moved = {"corners": TRUE[0][0], "state": "own"}
    boxes = [box.model_copy(update=moved) if box.corners == far else box for box in opened.state.boxes]
    editor.save(frame, opened.state.model_copy(update={"boxes": boxes, "complete": True}), opened.revision, "page", 1)
    export_dataset(run, "given", out := tmp_path / "mended.json")
    assert diff(as_coco(tmp_path / "true", {}), out).unchanged == text_of(out).count("the vendor") == 5 * PHOTOS
    assert len(json.loads(out.read_text())["annotations"]) == 5 * PHOTOS


def test_a_vendors_corrections_are_checked_too_and_their_suspects_return_to_the_queue(media, tmp_path):
    run = Run.open(check(media, as_coco(tmp_path / "true", {}), tmp_path / "run").run)
    import_review(run, as_coco(tmp_path / "given"), "vendor", checked=True)
    learn(run)
    assert check_import(run).frames == PHOTOS
    suspects = suspects_of(run)
    assert {number: own["problem"] for number, own in suspects.items()} == {key: own[0] for key, own in ERRORS.items()}
    likely = [own["box_id"] for own in suspects.values() if own["suspicion"] >= LIKELY]
    assert 0 < len(likely) < len(ERRORS)
    assert [own["box_id"] for own in queue_of(run, 4)] == likely


def test_too_few_frames_are_refused_before_any_work(media, tmp_path):
    given = as_yolo(tmp_path / "given")
    for path in sorted(given.glob("labels/*"))[2:]:
        path.unlink()
    with pytest.raises(InputError, match="takes 3 frames with boxes"):
        check(media, given, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_runs_own_folds_check_its_labelled_frames_and_find_the_label_that_was_dropped(finished_cracked):
    decisions = (run := Run.open(finished_cracked / "run")).decisions()
    frames = labelled_frames(decisions, decisions.verdicts.complete)
    gear = decisions.job.class_names.index("gear")
    frames[0].parts.remove(dropped := next(part for part in frames[0].parts if part[1] == gear))
    suspects = suspecting.check_frames(run, decisions, frames, SILENT).suspects[frames[0].key]
    first = suspects.take(np.argsort(-suspects["suspicion"])[:1])
    assert (first["problem"].tolist(), iou(first.xyxy, np.array([dropped[0]]))[0, 0] > 0.5) == ([Problem.MISSING], True)
    assert not list(run.folder.glob("evidence/check-*"))
