"""Frames go out to another tool and come back corrected, and any action can be undone."""

import json
import os
from xml.etree import ElementTree

import numpy as np
import pytest
from decided import ACCEPTED, DOUBTFUL, REJECTED, decided_run, write_photos
from footage import difference, number_of, numbered, save_turned, write_video
from PIL import Image
from results import boxes_of, dataset_files
from reviewing import accepted_on, answer, draw, frame_at, ids_on, queue_of

from labelfactory.cli import review as commands
from labelfactory.core.errors import InputError
from labelfactory.core.recipe import load_recipe
from labelfactory.formats.reading import read_labels
from labelfactory.pipeline.evaluate import evaluate
from labelfactory.pipeline.export import export_dataset
from labelfactory.pipeline.frozen_frames import frozen_frames
from labelfactory.pipeline.learning import learn
from labelfactory.pipeline.review import freeze_test_set, review_history, undo
from labelfactory.pipeline.round_trip import export_for_review, import_review
from labelfactory.review.recording import record
from labelfactory.run.folder import Run
from labelfactory.run.verdicts.log import FrameMark

CLASSES = ("écrou <1>", "bolt")
A, B, C, D = (10, 10, 40, 40), (60, 10, 90, 40), (110, 10, 140, 40), (10, 50, 40, 80)
ROWS = [(A, 0, ACCEPTED), (B, 1, ACCEPTED), (C, 0, DOUBTFUL), (D, 1, REJECTED)]
PHOTOS = ["cam 1/a.jpg", "cam 2/a.jpg", "deep.tiff", "phone.jpg"]


@pytest.fixture
def run(tmp_path):
    write_photos(tmp_path / "media", PHOTOS)
    save_turned(Image.open(tmp_path / "media" / "phone.jpg"), tmp_path / "media" / "phone.jpg", 6, quality=95)
    write_video(tmp_path / "media" / "z.mp4", [numbered(index) for index in range(3)])
    return decided_run(tmp_path, lambda *_: ROWS, CLASSES)


def handed_off(run, tool="coco", **options):
    export_for_review(run, tool, out := run.folder.parent / tool, **options)
    return out


def as_a_tool_saves(labels, path):
    """With other numbers, and without the keys that it does not know."""
    images = [{"id": 50 - own["id"], "file_name": own["file_name"]} for own in labels["images"]]
    boxes = [
        {"image_id": 50 - own["image_id"], "category_id": 9 - own["category_id"], "bbox": own["bbox"]}
        for own in reversed(labels["annotations"])
    ]
    categories = [{"id": 9 - own["id"], "name": own["name"].upper()} for own in labels["categories"]]
    path.write_text(json.dumps({"images": images, "annotations": boxes, "categories": categories}))
    return path


def test_pictures_go_out_untouched_with_their_sources_names_and_doubtful_boxes_flagged(run):
    out, media = handed_off(run), run.folder.parent / "media"
    labels = json.loads((out / "annotations.json").read_text())
    names = [*PHOTOS[:2], "deep.tiff.png", "phone.jpg", *(f"z.mp4_frame_00000{index}.jpg" for index in range(3))]
    assert [image["file_name"] for image in labels["images"]] == names
    assert [box["attributes"]["doubtful"] for box in labels["annotations"]] == [False, False, True] * 7
    assert (out / "images" / PHOTOS[0]).read_bytes() == (media / PHOTOS[0]).read_bytes()
    assert difference(Image.open(out / "images" / "deep.tiff.png"), Image.open(media / "deep.tiff")) == 0
    assert ((phone := Image.open(out / "images" / "phone.jpg")).size, dict(phone.getexif())) == ((160, 96), {})
    assert number_of(Image.open(out / "images" / names[-1])) == 2


def test_corrections_become_verdicts_once_and_can_be_withdrawn(run):
    labels, before = json.loads((handed_off(run) / "annotations.json").read_text()), accepted_on(run, 6)
    moved, renamed, deleted = labels["annotations"][-3:]
    moved["bbox"], renamed["category_id"], deleted["bbox"] = [12, 10, 30, 32], 1, [100, 60, 20, 20]
    path = as_a_tool_saves(labels, run.folder.parent / "back.json")
    counts = import_review(run, path, "Vendor", checked=True)
    assert (counts.frames, counts.kept, counts.moved, counts.renamed, counts.deleted, counts.drawn) == (
        7,
        18,
        1,
        1,
        1,
        1,
    )
    assert accepted_on(run, 6) == [((12, 10, 42, 42), 0), (B, 0), ((100, 60, 120, 80), 0)]
    assert accepted_on(run, 0) == [(A, 0), (B, 1), (C, 0)]
    assert len(run.decisions().verdicts.complete) == 7

    answer(run, {ids_on(run, 0)[0]: "bolt"}, "vendor")
    assert import_review(run, path, "vendor").repeated == 7
    assert accepted_on(run, 0)[0] == (A, 1)
    first, _ = review_history(run)
    assert (first.reviewer, first.what.partition(":")[0]) == ("vendor", "back.json")
    undo(run, first.number)
    assert (accepted_on(run, 6), run.decisions().verdicts.complete) == (before, {})
    assert import_review(run, path, checked=True).frames == 7


def test_cvats_form_is_read_by_another_importer_and_comes_back_unchanged(run):
    from fiftyone.utils.cvat import CVATImageDatasetImporter

    out = handed_off(run, "cvat")
    with CVATImageDatasetImporter(str(out), "images", "annotations.xml") as importer:
        read = [[(box.label, box["doubtful"]) for box in labels["detections"].detections] for *_, labels in importer]
    assert read == [[(CLASSES[0], False), (CLASSES[1], False), (CLASSES[0], True)]] * 7
    configuration = json.loads((out / "labels.json").read_text())
    assert [(own["name"], own["attributes"][0]["name"]) for own in configuration] == [(n, "doubtful") for n in CLASSES]
    assert import_review(run, out, checked=True).kept == 21


def test_a_label_studio_task_that_was_skipped_or_never_opened_is_not_taken_as_empty(run):
    out = handed_off(run, "label-studio")
    tasks, configuration = json.loads((out / "tasks.json").read_text()), ElementTree.parse(out / "label_config.xml")
    assert tuple(label.get("value") for label in configuration.iter("Label")) == CLASSES
    controls = {own.get("name"): own.tag.lower() for own in configuration.iter() if own.get("toName")}
    assert {(own["from_name"], own["type"]) for own in tasks[0]["predictions"][0]["result"]} == set(controls.items())
    for at in (1, 5):
        tasks[at]["annotations"] = [{"result": tasks[at]["predictions"][0]["result"]}]
    tasks[0]["annotations"], tasks[2]["annotations"] = [{"result": [], "was_cancelled": True}], [{"result": []}]
    (path := out.with_name("back.json")).write_text(json.dumps(tasks))
    counts = import_review(run, path)
    assert (counts.frames, counts.kept, counts.deleted) == (3, 6, 3)
    assert [len(accepted_on(run, at)) for at in range(7)] == [2, 3, 0, 2, 2, 3, 2]


def test_an_unknown_class_is_refused_and_nothing_is_taken(run):
    (path := handed_off(run) / "annotations.json").write_text(path.read_text().replace('"bolt"', '"bolts"'))
    with pytest.raises(InputError, match="Did you mean 'bolt'"):
        import_review(run, path)
    assert not review_history(run)
    handed_off(run)
    assert "bolts" in next(path.parent.glob("edited/*/annotations.json")).read_text()


def test_a_corrected_dataset_leaves_the_boxes_that_were_painted_out_in_doubt(run, tmp_path):
    export_dataset(run, "yolo", tmp_path / "set", max_size=80)
    assert evaluate(run.folder, tmp_path / "set").overall.f1 == 1
    assert import_review(run, tmp_path / "set").frames == 0
    counts = import_review(run, tmp_path / "set", checked=True)
    assert counts.frames
    assert (counts.kept, counts.deleted, run.decisions().verdicts.complete) == (2 * counts.frames, 0, {})


def test_size_picks_the_frames_with_the_most_doubt(tmp_path):
    write_photos(tmp_path / "media", [f"{number}.png" for number in range(8)])
    run = decided_run(tmp_path, lambda name, _: ROWS if name in ("2.png", "5.png") else ROWS[:1], CLASSES)
    assert sorted(path.name for path in handed_off(run, size=2).glob("images/*.png")) == ["2.png", "5.png"]


def test_an_import_can_be_a_test_set_and_what_it_rests_on_cannot_be_undone_alone(conveyor, cli):
    run, out = Run(conveyor / "run"), conveyor / "out"
    cli("review", "export", run.folder, "--format", "coco", "--out", out, "--size", 1, "--random")
    assert "Frames in the test set: 1." in cli("review", "import", run.folder, out, "--test", "--checked").stdout
    verdicts = run.decisions().verdicts
    assert (len(verdicts.test), [own for own in verdicts if verdicts.teaches(own)]) == (1, [])
    assert evaluate(run.folder).frames == 1
    undo(run)
    import_review(run, out, checked=True)
    freeze_test_set(run)
    with pytest.raises(InputError, match="frozen afterwards"):
        undo(run, 2)


def test_undoing_a_table_gives_back_the_labels_and_the_log_only_grows(conveyor, cli):
    run = Run(conveyor / "run")
    before, dataset = boxes_of(run.folder), dataset_files(run.folder)
    answer(run, {box["box_id"]: "reject" for box in queue_of(run, 20)})
    learn(run)
    logged = {path: path.read_bytes() for path in run.review.glob("verdicts/*.json")}
    assert boxes_of(run.folder) != before
    assert "Undid action 1, by first: verdicts.csv: rejected" in cli("review", "undo", run.folder).stdout
    assert (boxes_of(run.folder), dataset_files(run.folder)) == (before, dataset)
    assert logged.items() < {path: path.read_bytes() for path in run.review.glob("verdicts/*.json")}.items()
    assert "(undone)" in cli("review", "history", run.folder).stdout
    assert "no action to undo" in cli("review", "undo", run.folder, code=2).stderr


def test_each_reviewer_can_undo_their_own_last_action(run):
    first, second = ids_on(run)[:2]
    answer(run, {first: "reject"}, "one")
    answer(run, {second: "reject"}, "two")
    assert undo(run, reviewer="One").number == 1
    assert accepted_on(run) == [(A, 0)]
    with pytest.raises(InputError, match="undone already"):
        undo(run, 1)


def import_boxes(run, reviewer, *boxes, **options):
    """Each is its corners and its class, on the first photo."""
    annotations = [
        {"image_id": 1, "category_id": class_id, "bbox": [left, top, right - left, bottom - top]}
        for (left, top, right, bottom), class_id in boxes
    ]
    categories = [{"id": class_id, "name": name} for class_id, name in enumerate(CLASSES)]
    content = {"images": [{"id": 1, "file_name": PHOTOS[0]}], "annotations": annotations, "categories": categories}
    (path := run.folder.parent / "back.json").write_text(json.dumps(content))
    return import_review(run, path, reviewer, **options)


def test_an_import_stands_when_an_earlier_one_is_undone(run):
    import_boxes(run, "vendor", (A, 0), (B, 1))
    import_boxes(run, "vendor", (A, 0), (B, 1), (D, 0))
    undo(run, 1)
    assert (accepted_on(run), len(run.decisions().verdicts.complete)) == ([(A, 0), (D, 0), (B, 1)], 1)


def test_a_box_that_an_import_brings_back_can_be_changed_again(run):
    for boxes in ([(B, 1)], [(A, 0), (B, 1)], [(A, 1), (B, 1)], [(B, 1)]):
        import_boxes(run, "vendor", *boxes)
        assert accepted_on(run) == boxes


def test_an_import_that_keeps_another_reviewers_rejection_disputes_it(run):
    answer(run, {ids_on(run)[0]: "reject"}, "first")
    assert import_boxes(run, "vendor", (A, 0), (B, 1)).disputed == 1
    assert accepted_on(run) == [(B, 1)]


def test_a_corrected_test_frame_is_frozen_again(run):
    for boxes in ([(A, 0)], [(B, 1)]):
        import_boxes(run, "vendor", *boxes, test=True)
    (frame,) = frozen_frames(run, run.decisions(), run.footage()).frames.values()
    assert frame.boxes.xyxy.tolist() == [list(B)]


def test_a_frame_is_not_complete_with_a_bad_box_or_after_a_verdict_under_it_is_undone(run):
    answer(run, {ids_on(run)[0]: "reject"})
    source, frame = next((decisions := run.decisions()).frames())
    mark = FrameMark(digest=source.digest, index=frame.index, time_s=None, state="complete")
    record(run, decisions.index, "first", marks=[mark])
    answer(run, {ids_on(run)[1]: "bad box"})
    assert not run.decisions().verdicts.complete
    undo(run)
    assert run.decisions().verdicts.complete
    undo(run, 1)
    assert (run.decisions().verdicts.complete, accepted_on(run)) == ({}, [(A, 0), (B, 1)])


def sent_out(run):
    return json.loads((handed_off(run) / "annotations.json").read_text())


def taken_back(run, labels, reviewer="first", **options):
    (path := run.folder.parent / "back.json").write_text(json.dumps(labels))
    return import_review(run, path, reviewer, **options)


def complete_frames(run):
    return len(run.decisions().verdicts.complete)


@pytest.mark.parametrize("keeps_flags", [True, False])
def test_frames_that_come_back_untouched_are_taken_only_when_they_are_said_to_be_checked(run, tmp_path, keeps_flags):
    labels = sent_out(run)
    del labels["annotations"][2]
    path = as_a_tool_saves(labels, tmp_path / "back.json")
    if keeps_flags:
        path.write_text(json.dumps(labels))
    # The run decides otherwise meanwhile, which is no edit of the vendor's.
    decided_run(tmp_path, lambda *_: [((11, 12, 41, 42), 0, ACCEPTED), (C, 0, DOUBTFUL), (D, 1, ACCEPTED)], CLASSES)
    counts = import_review(run, path)
    assert (complete_frames(run), len(list(run.decisions().verdicts)), accepted_on(run)) == (1, 3, [(A, 0), (B, 1)])
    assert (counts.frames, counts.unchanged) == (1, 6)
    assert import_review(run, path, checked=True).frames == 6
    assert (complete_frames(run), accepted_on(run, 1)) == (7, [(A, 0), (B, 1), (C, 0)])


def test_a_box_that_is_still_flagged_stays_doubtful_and_clearing_its_flag_accepts_it(run):
    labels = sent_out(run)
    labels["annotations"][0]["bbox"] = [12, 10, 30, 30]
    counts = taken_back(run, labels)
    assert (complete_frames(run), accepted_on(run)) == (0, [((12, 10, 42, 40), 0), (B, 1)])
    assert (counts.flagged, frame_at(run, 0)[1].boxes["reason"][2]) == (1, DOUBTFUL)
    labels["annotations"][2]["attributes"]["doubtful"] = False
    taken_back(run, labels)
    assert (complete_frames(run), accepted_on(run)[-1]) == (1, (C, 0))


def test_cvats_flag_is_read_too(run):
    path = handed_off(run, "cvat") / "annotations.xml"
    path.write_text(path.read_text().replace(">true<", ">false<", 1))
    import_review(run, path)
    assert (complete_frames(run), [len(accepted_on(run, at)) for at in range(2)]) == (1, [3, 2])


@pytest.mark.parametrize(("reply", "complete"), [("y\n", 7), ("\n", 0)])
def test_at_a_terminal_the_command_asks_whether_untouched_frames_were_checked(run, monkeypatch, reply, complete):
    monkeypatch.setattr(commands, "_learn", lambda *_: None)
    keyboard, terminal = os.openpty()
    os.write(keyboard, reply.encode())
    with os.fdopen(keyboard), os.fdopen(terminal) as typed:
        monkeypatch.setattr("sys.stdin", typed)
        monkeypatch.setattr("sys.stderr.isatty", lambda: True)
        commands.import_frames(run.folder, handed_off(run))
    assert complete_frames(run) == complete


def test_work_that_was_done_after_the_export_outlives_the_import(run, tmp_path):
    labels, drawn = sent_out(run), (100, 55, 130, 85)
    draw(run, 0, drawn, 1)
    answer(run, {ids_on(run)[0]: "reject", ids_on(run)[1]: CLASSES[0]})
    handed_off(decided_run(tmp_path, lambda *_: ROWS, CLASSES))  # A later hand-off, which the labels are not from.
    del labels["annotations"][2]
    counts = taken_back(run, labels)
    assert (accepted_on(run), complete_frames(run)) == ([(B, 0), (drawn, 1)], 1)
    assert counts.newer == 3
    labels["annotations"].append({"image_id": 1, "category_id": 2, "bbox": [101, 55, 30, 30]})
    taken_back(run, labels)
    assert accepted_on(run) == [(B, 0), ((101, 55, 131, 85), 1)]
    labels["annotations"].pop()
    taken_back(run, labels)
    assert accepted_on(run) == [(B, 0)]


def test_a_drawn_box_can_be_deleted_only_by_labels_that_are_known_to_have_had_it(run, tmp_path):
    draw(run, 0, drawn := (100, 55, 130, 85), 1)
    import_boxes(run, "first", (A, 1))
    assert accepted_on(run) == [(A, 1), (drawn, 1)]
    labels = sent_out(decided_run(tmp_path, lambda *_: ROWS, CLASSES))
    del labels["annotations"][1]
    labels["annotations"][0]["category_id"] = 1
    taken_back(run, labels)
    assert accepted_on(run) == [(A, 0)]


def test_parts_that_lie_across_each_other_come_back_as_they_went_out(tmp_path):
    write_photos(tmp_path / "media", ["a.png"])
    run = decided_run(tmp_path, lambda *_: [(A, 0, ACCEPTED), ((12, 12, 42, 42), 1, ACCEPTED)], CLASSES)
    before = accepted_on(run)
    import_review(run, handed_off(run), checked=True)
    assert (accepted_on(run), complete_frames(run)) == (before, 1)


@pytest.mark.parametrize("tool", ["coco", "cvat"])
def test_frames_are_known_again_whatever_their_files_are_called(tmp_path, tool):
    write_photos(tmp_path / "media", ["new\nline.png", "back\\slash.png"])
    for number, name in enumerate(["new\nline.mp4", "line 3.mp4", "line_3.mp4"]):
        write_video(tmp_path / "media" / name, [numbered(number)])
    run = decided_run(tmp_path, lambda *_: ROWS, CLASSES)
    out = handed_off(run, tool)
    assert import_review(run, out, checked=True).frames == 5
    assert all(path.name.isprintable() for path in out.glob("images/*"))


def test_nothing_outside_the_region_of_interest_goes_out(tmp_path):
    write_photos(tmp_path / "media", ["a.png"])
    (recipe := tmp_path / "recipe.yaml").write_text("cameras: {belt: {paths: ['*.png'], roi: [0, 0, 150, 48]}}")
    out = handed_off(decided_run(tmp_path, lambda *_: ROWS[:3], CLASSES, load_recipe(recipe)))
    sent, photo = (np.asarray(Image.open(folder / "a.png")) for folder in (out / "images", tmp_path / "media"))
    assert (np.unique(sent[48:]).tolist(), np.array_equal(sent[:48, :150], photo[:48, :150])) == ([114], True)


@pytest.mark.parametrize("tool", ["coco", "cvat", "label-studio"])
def test_the_boxes_of_a_pilot_say_so(run, monkeypatch, tool):
    monkeypatch.setattr("labelfactory.run.job.Job.pilot_notice", "This is a pilot: --end 5.")
    (path,) = (own for own in handed_off(run, tool).iterdir() if own.stem in ("annotations", "tasks"))
    assert "This is a pilot" in path.read_text()
    assert len(read_labels(path).images) == 7


def test_a_test_set_is_not_made_of_just_the_frames_that_needed_correcting(run):
    labels = sent_out(run)
    del labels["annotations"][2]
    with pytest.raises(InputError, match="--checked"):
        taken_back(run, labels, test=True)
    assert not review_history(run)
