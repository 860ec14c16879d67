"""`diff`, and the same four kinds as a model's errors."""

import json

import pytest
from decided import ACCEPTED, DOUBTFUL, decided_run, write_photos
from footage import numbered, write_video

from labelfactory.core.recipe import Camera, load_recipe
from labelfactory.pipeline.diff import diff, diff_with_page
from labelfactory.pipeline.evaluate import scorings_of
from labelfactory.pipeline.export import export_dataset
from labelfactory.quality.changes import counts_of
from labelfactory.report.changes import write_changes_page
from labelfactory.run.pictures import IGNORE_COLOUR

OLD = [((5, 5, 25, 25), 0), ((35, 5, 55, 25), 0), ((65, 5, 85, 25), 0), ((95, 5, 115, 25), 1), ((5, 40, 25, 60), 1)]
# The same but for rounding, moved, reclassed, removed, and moved so far that it is another box.
NEW = [((5.4, 5, 25.6, 25), 0), ((44, 5, 64, 25), 0), ((66, 5, 86, 25), 1), ((60, 60, 80, 80), 1)]
ON_A_FRAME = {"added": 1, "removed": 2, "moved": 1, "reclassed": 1}


def run_with(folder, boxes, photos=("a.png", "b.png"), recipe=None):
    write_photos(folder / "media", photos)
    write_video(folder / "media" / "c.mp4", [numbered(index) for index in range(2)])
    rows = [(corners, class_id, ACCEPTED) for corners, class_id in boxes]
    return decided_run(folder, lambda *_: [*rows, ((120, 70, 140, 90), 0, DOUBTFUL)], ("gear", "nut"), recipe, True)


def as_file(run):
    export_dataset(run, "boxes", path := run.folder.with_name("boxes.json"))
    return path


def counts(result):
    return {kind: getattr(result, kind) for kind in ON_A_FRAME}


@pytest.mark.parametrize("forms", ["run run", "run file", "file run", "file file"])
def test_each_kind_of_change_is_counted_for_runs_and_label_files_alike(tmp_path, forms):
    runs = run_with(tmp_path / "old", OLD), run_with(tmp_path / "new", NEW)
    result = diff(
        *(run.folder if form == "run" else as_file(run) for run, form in zip(runs, forms.split(), strict=True))
    )
    assert counts(result) == {kind: 4 * count for kind, count in ON_A_FRAME.items()}
    assert (result.unchanged, result.frames, result.frames_added) == (4, 4, 0)
    assert result.by_class["gear"] == {"added": 0, "removed": 0, "moved": 4, "reclassed": 0}
    assert sum(own["removed"] for own in result.by_scene.values()) == 8


@pytest.mark.parametrize("layout", ["yolo", "voc", "coco"])
def test_an_export_differs_from_its_run_only_by_the_frames_that_it_leaves_out(tmp_path, layout):
    run = run_with(tmp_path, NEW)
    export_dataset(run, layout, tmp_path / "out", max_images=3)
    result = diff(run.folder, tmp_path / "out")
    assert (result.frames, result.frames_removed) == (3, 1)
    assert counts(result) == {"added": 0, "removed": len(NEW), "moved": 0, "reclassed": 0}


def test_runs_know_a_renamed_photo_and_label_files_with_no_frame_in_common_differ_wholly(tmp_path):
    old, new = run_with(tmp_path / "old", OLD), run_with(tmp_path / "new", OLD, ["x.png", "y.png", "z.png"])
    result = diff(old.folder, new.folder)
    assert (result.frames, result.frames_added, result.added, result.removed) == (4, 1, len(OLD), 0)
    files = [as_file(run) for run in (old, new)]
    files[1].write_text(files[1].read_text().replace("c.mp4", "d.mp4"))
    assert (diff(*files).frames, diff(*files).removed) == (0, 4 * len(OLD))


def test_a_models_errors_are_of_the_same_kinds_and_each_has_its_picture(tmp_path):
    old, new = run_with(tmp_path / "old", OLD), run_with(tmp_path / "new", NEW)
    truth = json.loads(as_file(old).read_text())
    truth["images"][0]["template_source"] = True
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    with scorings_of([new.folder], tmp_path / "truth.json", None) as (scoring,):
        assert counts_of(scoring.errors()) == {kind: 3 * count for kind, count in ON_A_FRAME.items()}
    with diff_with_page(as_file(old), as_file(new), None, None) as (_, page):
        write_changes_page(tmp_path / "page.html", page)
    text = (tmp_path / "page.html").read_text()
    assert (text.count("<img"), "c.mp4 at 0.10 s" in text, "drawn on grey" in text) == (20, True, False)


def test_a_runs_errors_keep_to_its_region_of_interest_when_it_is_scored_beside_a_run_with_none(tmp_path):
    whole, left = (
        run_with(tmp_path / name, OLD, recipe=load_recipe().model_copy(update={"cameras": {"all": camera}}))
        for name, camera in (("whole", Camera(paths=["*"])), ("left", Camera(paths=["*"], roi=(0, 0, 0.5, 1))))
    )
    truth = json.loads(as_file(whole).read_text())
    truth["images"][0]["template_source"] = True
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    with scorings_of([whole.folder, left.folder], tmp_path / "truth.json", None) as scorings:
        corners = [own.frames[0].ref.picture().getpixel((-1, 0)) for own in scorings]
    assert [own == IGNORE_COLOUR for own in corners] == [False, True]
