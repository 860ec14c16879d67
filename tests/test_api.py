"""The public API, as docs/python.md describes it."""

import importlib
import io
import os
import pkgutil
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from places import ROOT
from results import boxes_of
from reviewing import answer

import labelfactory as lf

# Programs that were written before there was `lf` import these.
DEEP_IMPORTS = """
core.errors.InputError core.steps.read_steps core.steps.write_steps core.steps.Step media.sampling.Sampling
run.folder.Run run.outcomes.State run.outcomes.in_state pipeline.expand.expand pipeline.forecast.forecast
pipeline.review.write_queue pipeline.review.take_verdicts pipeline.learning.learn detector.detector.Detector
actions.hands.extracting.find_hands actions.training.train_actions actions.training.pretrain
actions.classifying.classify actions.recognizing.Recognizer segmentation.training.train_segmenter
segmentation.segmenting.segment study.studying.study procedure.building.build procedure.following.Follower
demo.conveyor.render_templates
"""


@pytest.mark.parametrize("path", DEEP_IMPORTS.split())
def test_a_documented_import_is_where_the_thing_is_defined(path):
    module, _, name = f"labelfactory.{path}".rpartition(".")
    assert getattr(importlib.import_module(module), name).__module__ == module


def test_every_public_name_resolves_is_documented_and_is_no_subpackage():
    manual = (ROOT / "docs" / "python.md").read_text()
    assert sorted(lf._ORIGINS) == sorted(lf.__all__)
    assert not set(lf.__all__) & {module.name for module in pkgutil.iter_modules(lf.__path__)}
    assert [name for name in lf.__all__ if not callable(getattr(lf, name)) or f"lf.{name}" not in manual] == []
    assert Path(lf.__file__).with_name("py.typed").exists()
    with pytest.raises(AttributeError):
        lf.expnad  # noqa: B018


def test_importing_the_package_and_naming_its_functions_loads_no_torch():
    code = "import sys, labelfactory as lf; assert 'numpy' not in sys.modules; [getattr(lf, n) for n in lf.__all__]; "
    subprocess.run([sys.executable, "-c", code + "assert not {'torch', 'fiftyone'} & set(sys.modules)"], check=True)


@pytest.mark.parametrize(
    ("modules", "slow"),
    [
        ("cli.main", {"numpy", "pydantic"}),
        ("cli.tables pipeline.summary", {"scipy.linalg", "scipy.sparse", "scipy.spatial"}),
        ("pipeline.evaluate pipeline.export pipeline.review", {"onnx", "scipy.stats", "sklearn"}),
    ],
)
def test_commands_that_read_a_run_start_without_slow_imports_that_they_do_not_need(modules, slow):
    imports = "".join(f"import labelfactory.{name}; " for name in modules.split())
    subprocess.run([sys.executable, "-c", f"{imports}import sys; sys.exit({slow} & set(sys.modules) or 0)"], check=True)


@pytest.mark.parametrize("spell", [str, Path, lambda name: [name]], ids=["string", "path", "list"])
def test_media_may_be_one_string_or_path_or_several(conveyor, monkeypatch, spell, no_models):
    no_models()
    monkeypatch.chdir(conveyor)
    assert lf.expand(spell("media"), "templates", "run", recipe="default").sources == 1
    assert lf.evaluate("run", truth="truth.json").overall.f1 > 0.9
    assert (
        lf.write_queue("run", 3, "queue.json", sheet="round")
        == lf.take_verdicts("run", "round/verdicts.csv").blank_rows
    )
    assert (lf.learn("run").gained, lf.audit("run").precision, lf.summarise("run").finished) == (0, None, True)
    with pytest.raises(lf.InputError, match="Choose one of yolo, yolo-seg, yolo-obb, coco"):
        lf.export_dataset("run", "cocoa", "out")


def test_a_rate_given_as_a_float_is_the_decimal_that_was_typed():
    assert lf.Sampling(fps=0.1, end=2.3) == lf.Sampling(fps=Fraction(1, 10), end=Fraction(23, 10))


def test_labels_and_the_table_hold_what_the_boxes_file_does(conveyor):
    run = lf.Run.open(os.fspath(conveyor / "run"))
    answer(run, {boxes_of(run.folder)["annotations"][0]["box_id"]: "gear"})
    with pytest.raises(lf.InputError, match="has not learnt"):
        run.labels()
    exported, table = boxes_of(run.folder)["annotations"], run.table()
    boxes = lf.Boxes.join([frame.boxes for _, frame in run.labels()])
    assert table["box_id"].tolist() == [box["box_id"] for box in exported]
    assert (
        table["name"].tolist()
        == boxes["name"].tolist()
        == [["bracket", "gear"][b["category_id"] - 1] for b in exported]
    )
    assert table[["x1", "y1"]].to_numpy() == pytest.approx(np.array([box["bbox"][:2] for box in exported]), abs=0.01)
    assert table["reviewed"].sum() == 1
    assert run.table(accepted_only=False)["state"].value_counts()["rejected"] == lf.summarise(run).result.total.rejected


def test_a_frame_shows_as_a_picture_and_a_summary_and_boxes_as_tables_whose_names_stay_text(conveyor):
    (conveyor / "templates" / "gear").rename(conveyor / "templates" / "<i>gear")
    summary = lf.expand(conveyor / "media", conveyor / "templates", conveyor / "run")
    _, frame = next(lf.Run.open(summary.run).labels())
    shown = np.asarray(Image.open(io.BytesIO(frame._repr_jpeg_())).resize(frame.size), int)
    left, top, right, _ = frame.boxes.xyxy[0].round().astype(int)
    assert np.abs(shown - frame.picture())[top + 1, left:right].mean() > 20
    for page in (summary._repr_html_(), frame.boxes._repr_html_()):
        assert "<table" in page
        assert "&lt;i&gt;gear" in page


@pytest.mark.parametrize("count", [0, 3])
def test_boxes_go_to_supervision_and_back(count):
    import supervision

    rows = np.arange(count)
    boxes = lf.Boxes(rows[:, None] + [0, 0, 5, 9], score=rows / 4, class_id=rows, track=rows + 7, name=rows.astype(str))
    detections = boxes.with_columns(reviewed=rows > 0).to_supervision()
    assert detections.area.tolist() == [45] * count
    assert (detections.tracker_id.tolist(), detections["class_name"].tolist()) == (
        [7, 8, 9][:count],
        ["0", "1", "2"][:count],
    )
    back = lf.Boxes.from_supervision(detections[detections.confidence > 0])
    assert back.xyxy.tolist() == boxes.xyxy[1:].tolist()
    assert all(back[name].tolist() == column[1:].tolist() for name, column in boxes.columns.items())
    assert not lf.Boxes.from_supervision(supervision.Detections(boxes.xyxy)).columns


def test_a_tracker_follows_each_box_also_when_its_class_wavers():
    tracker, corners = lf.Tracker(), np.array([[0, 0, 20, 20], [100, 0, 120, 20]])
    assert tracker.update(lf.Boxes(corners, class_id=[0, 0]), 0)["track"].tolist() == [0, 1]
    assert tracker.update(lf.Boxes(corners[::-1] + 3, class_id=[0, 1]), 0.1)["track"].tolist() == [1, 0]
