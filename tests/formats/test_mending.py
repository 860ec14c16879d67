"""Changing single boxes in other tools' label files."""

import json
from dataclasses import replace

import numpy as np

from labelfactory.formats.mending import Mend, mended_files
from labelfactory.formats.reading import read_labels
from labelfactory.media.stored_pixels import StoredPixels

SIZE = (400, 400)
HERE, NEAR, THERE = (np.array(own, float) for own in ([0, 0, 200, 200], [0, 0, 180, 200], [240, 240, 320, 320]))


def mend(path, *changes):
    """Change the labels of the first picture in place. Return its boxes, and how many changes were not made."""
    labels = read_labels(path, is_ours=True)
    texts, lost = mended_files(labels, [Mend(replace(labels.images[0], number=0), SIZE, list(changes))])
    for file, text in texts.items():
        file.write_text(text)
    rows = read_labels(path, is_ours=True).images[0].at_size(SIZE).rows()
    return [(name, np.round(corners).tolist()) for name, corners, _ in rows], lost


def coco_file(folder, categories, *boxes):
    content = {
        "images": [{"id": 1, "file_name": "a.png", "width": SIZE[0], "height": SIZE[1]}],
        "categories": [{"id": at, "name": name} for at, name in enumerate(categories)],
        "annotations": [
            {"id": at, "image_id": 1, "category_id": own, "bbox": box} for at, (own, box) in enumerate(boxes)
        ],
    }
    (path := folder / "labels.json").write_text(json.dumps(content))
    return path


def label_studio_file(folder, *ids):
    """Each region is the one before it, moved by a tenth of the picture."""
    results = [
        {"id": own, "type": "rectanglelabels", "original_width": SIZE[0], "original_height": SIZE[1]}
        | {"value": {"x": 10 * at, "y": 0, "width": 50, "height": 50, "rectanglelabels": ["bolt"]}}
        for at, own in enumerate(ids)
    ]
    task = {"data": {"image": "a.png"}, "annotations": [{"result": results}]}
    (path := folder / "tasks.json").write_text(json.dumps([task]))
    return path


def test_yolo_rows_get_the_numbers_of_data_yaml_though_it_skips_some_or_repeats_a_name(tmp_path):
    (tmp_path / "data.yaml").write_text("names: {1: bolt, 2: bolt, 5: nut}\n")
    (tmp_path / "a.txt").write_text("2 0.25 0.25 0.5 0.5\n")
    mend(tmp_path, (("bolt", HERE), ("bolt", NEAR)), (None, ("nut", THERE)))
    assert [line.split()[0] for line in (tmp_path / "a.txt").read_text().splitlines()] == ["2", "5"]


def test_coco_boxes_stay_out_of_an_unused_category_that_has_their_name(tmp_path):
    path = coco_file(tmp_path, ["bolt", "bolt"], (1, [0, 0, 200, 200]))
    mend(path, (("bolt", HERE), ("bolt", NEAR)), (None, ("bolt", THERE)))
    assert [own["category_id"] for own in json.loads(path.read_text())["annotations"]] == [1, 1]


def test_removing_one_of_two_labels_that_differ_by_a_pixel_keeps_the_other(tmp_path):
    path = coco_file(tmp_path, ["bolt"], (0, [0, 0, 200, 200]), (0, [0, 0, 201, 200]), (0, [0, 0, 200, 200]))
    assert mend(path, (("bolt", HERE), None)) == ([("bolt", [0, 0, 201, 200])], 0)


def test_mending_files_that_are_mended_already_adds_no_box_twice(tmp_path):
    path = coco_file(tmp_path, ["bolt"], (0, [0, 0, 200, 200]))
    changes = (("bolt", HERE), ("bolt", NEAR)), (None, ("bolt", THERE))
    assert mend(path, *changes) == mend(path, *changes) == ([("bolt", NEAR.tolist()), ("bolt", THERE.tolist())], 0)


def test_a_label_studio_task_that_loses_its_only_box_gets_the_new_one_in_its_place(tmp_path):
    path = label_studio_file(tmp_path, "only")
    assert mend(path, (("bolt", HERE), None), (None, ("bolt", THERE))) == ([("bolt", THERE.tolist())], 0)


def test_a_new_label_studio_region_takes_no_id_from_an_earlier_mending(tmp_path):
    boxes, _ = mend(label_studio_file(tmp_path, "first", "mended1"), (("bolt", HERE), None), (None, ("bolt", THERE)))
    assert boxes == [("bolt", [40, 0, 240, 200]), ("bolt", THERE.tolist())]


def test_a_turned_photo_that_was_labelled_upright_under_its_stored_size_is_mended_upright(tmp_path):
    path = coco_file(tmp_path, ["bolt"], (0, [0, 0, 200, 200]), (0, [0, 500, 100, 100]))
    path.write_text(path.read_text().replace('"width": 400', '"width": 600'))
    labels, stored = read_labels(path, is_ours=True), StoredPixels((600, 400), True, (True, False))
    image = replace(labels.images[0], number=0, stored=lambda: stored, is_upright=True)
    texts, lost = mended_files(labels, [Mend(image, (400, 600), [(("bolt", HERE), None), (None, ("bolt", THERE))])])
    assert ([own["bbox"] for own in json.loads(texts[path])["annotations"]], lost) == (
        [[0, 500, 100, 100], [240, 240, 80, 80]],
        0,
    )
