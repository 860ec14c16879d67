"""Runs, models and procedures as they were once stored. Each archive also has an input, and the result it gave then."""

import json

import numpy as np
import pytest
from places import RELEASED, unpack
from results import boxes_of
from reviewing import answer, queue_of

from labelfactory import list_versions
from labelfactory.actions.classifying import classify
from labelfactory.core.arrays import load_arrays
from labelfactory.core.steps import read_steps
from labelfactory.labeling.sources.dense.model import DenseModel
from labelfactory.labeling.sources.dense.training import FittedHeads
from labelfactory.labeling.templates.picked import read_picked
from labelfactory.models.device import choose_device
from labelfactory.pipeline.detect import detect
from labelfactory.pipeline.expand import expand
from labelfactory.pipeline.export import export_dataset
from labelfactory.pipeline.learning import learn
from labelfactory.pipeline.review import review_history
from labelfactory.pipeline.summary import summarise
from labelfactory.procedure.following import Follower
from labelfactory.run.fit import FIT_NAME, Fit
from labelfactory.run.folder import Run
from labelfactory.run.frames import load_frames
from labelfactory.segmentation.segmenting import segment


def released_boxes(path):
    """Format 1 of the boxes file numbers its categories from 0."""
    boxes = json.loads(path.read_text())
    shift = int(boxes["info"]["format"] == 1)
    boxes["categories"] = [category | {"id": category["id"] + shift} for category in boxes["categories"]]
    boxes["annotations"] = [box | {"category_id": box["category_id"] + shift} for box in boxes["annotations"]]
    return boxes


def assert_same_steps(now, then):
    assert [step.label for step in now] == [step.label for step in then]
    assert [step.end_s for step in now] == pytest.approx([step.end_s for step in then], abs=0.25)
    assert [step.confidence for step in now] == pytest.approx([step.confidence for step in then], abs=0.02)


@pytest.mark.parametrize("archive", sorted(RELEASED.glob("run-*.tar.xz")), ids=lambda path: path.name)
def test_a_released_run_opens_whole_and_can_be_reviewed(archive, tmp_path):
    unpack(archive.name, tmp_path)
    run, then = Run.open(tmp_path / "run"), released_boxes(tmp_path / "boxes.json")
    then["annotations"] = [{"carried": False} | box for box in then["annotations"]]
    assert boxes_of(run.folder) | {"info": None} == then | {"info": None}
    assert summarise(run).result.total.accepted == len(then["annotations"])

    box = next(box for box in queue_of(run, 100) if box["state"] == "accepted")
    assert [box["box_id"] for box in boxes_of(run.folder)["annotations"]] == [b["box_id"] for b in then["annotations"]]
    answer(run, {box["box_id"]: "reject"})
    assert learn(run).after.accepted < len(then["annotations"])


@pytest.mark.parametrize("archive", sorted(RELEASED.glob("run-*.tar.xz")), ids=lambda path: path.name)
def test_a_released_job_still_names_its_evidence_and_is_stored_with_the_same_keys(archive, tmp_path):
    """A new field in the recipe's settings could change the plan's key, and so discard every run's evidence."""
    unpack(archive.name, tmp_path)
    run = Run.open(tmp_path / "run")
    assert run.job().plan_key == "bd855cd29403d0dc"
    files = [run.decisions_folder / "index.json", *run.review.glob("verdicts/*.json")]
    keys = [set(json.loads(path.read_text())) for path in files]
    answer(run, {boxes_of(run.folder)["annotations"][-1]["box_id"]: "reject"})
    learn(run)
    assert keys[0] <= set(json.loads(files[0].read_text()))
    assert set().union(*keys[1:]) <= set(json.loads(max(run.review.glob("verdicts/*.json")).read_text()))
    assert {"part_chance", "class_chance"} <= set(load_arrays(next(run.decisions_folder.glob("*/0*")), 3)[1])
    status = summarise(run).model_dump()
    assert (status["frames_looked_at"], set(status["result"]["cuts"])) == (
        status["frames_sampled"],
        {"accept", "reject"},
    )


def test_a_run_with_a_dense_fit_and_picked_frames_opens_whole_and_is_decided_alike(tmp_path, no_models):
    unpack("dense-run-format-4.tar.xz", tmp_path)
    no_models()
    run, then = Run.open(tmp_path / "run"), released_boxes(tmp_path / "boxes.json")
    assert run.job().candidate_sources == ["dense"]
    head = Fit.load(run.evidence_folder(run.job(), "dense") / FIT_NAME)
    assert len(DenseModel.from_arrays(head.arrays, choose_device("cpu")).thresholds) == 2
    assert [frame.complete_for for frame in read_picked(tmp_path / "templates")] == [["fracture", "gear"]] * 4
    learn(run)
    assert boxes_of(run.folder)["annotations"] == then["annotations"]
    assert summarise(run).grades == {"fracture": "good", "gear": "good"}


def test_a_run_with_held_out_boxes_a_redo_and_a_hand_off_opens_whole_and_is_decided_alike(tmp_path, no_models):
    unpack("dense-run-format-5.tar.xz", tmp_path)
    no_models()
    run = Run.open(tmp_path / "run")
    learn(run)
    assert boxes_of(run.folder)["annotations"] == released_boxes(tmp_path / "boxes.json")["annotations"]
    assert [action.is_undone for action in review_history(run)] == [False, False]
    assert len(Fit.load(run.evidence_folder(run.job(), "dense") / FIT_NAME).held_out) > 5
    assert len(run.plan(run.job()).calibration.pasted_crops) > 20
    assert [len(load_frames(path)) for path in run.hand_offs.iterdir()] == [2]


def test_a_run_with_no_plan_keeps_its_scenes_its_versions_and_the_heads_of_its_folds(tmp_path, no_models):
    unpack("dense-run-format-6.tar.xz", tmp_path)
    no_models()
    run = Run.open(tmp_path / "run")
    learn(run)
    assert boxes_of(run.folder)["annotations"] == released_boxes(tmp_path / "boxes.json")["annotations"]
    assert [(scene.frames, scene.familiar) for scene in summarise(run).scenes] == [(10, True)]
    first, _ = list_versions(run)
    export_dataset(f"{run.folder}@{first.version}", "boxes", tmp_path / "again.json")
    again, then = (released_boxes(tmp_path / name)["annotations"] for name in ("again.json", "first.json"))
    assert [(box["box_id"], box["bbox"]) for box in again] == [(box["box_id"], box["bbox"]) for box in then]
    fit = Fit.load(run.evidence_folder(run.job(), "dense") / FIT_NAME)
    heads = FittedHeads.from_arrays(fit.arrays, choose_device("cpu"))
    assert (len(heads.model.head.members), len(heads.of_folds), len(fit.taught)) == (2, 3, 4)


def test_a_run_that_mixes_its_sources_and_was_handed_over_gives_the_same_labels_with_no_model(tmp_path, no_models):
    unpack("mixed-hand-over-format-4.tar.xz", tmp_path)
    no_models()
    run, then = Run.open(tmp_path / "run"), released_boxes(tmp_path / "boxes.json")["annotations"]
    assert run.job().candidate_sources == ["proposer", "dense"]
    assert run.student(run.job()).is_trusted
    assert any(box.get("handed_over") for box in then)
    again = {"labels": tmp_path / "start.json", "out": run.folder, "recipe": tmp_path / "recipe.yaml"}
    for command in (lambda: learn(run), lambda: expand(tmp_path / "media", **again)):
        command()
        assert boxes_of(run.folder)["annotations"] == then


@pytest.mark.slow
def test_a_log_with_an_import_a_bad_box_and_an_undo_gives_its_boxes_and_its_stored_masks(tmp_path, monkeypatch):
    unpack("verdicts-format-3.tar.xz", tmp_path)
    monkeypatch.setattr("labelfactory.models.masking.masks_of", None)
    assert [action.is_undone for action in review_history(tmp_path / "run")] == [False, False, True]
    export_dataset(tmp_path / "run", "boxes", tmp_path / "now.json", shapes=True)
    now, then = (released_boxes(tmp_path / name)["annotations"] for name in ("now.json", "boxes.json"))
    assert now == then
    assert {type(box["segmentation"]) for box in then} == {list, dict}


def test_a_released_detector_finds_the_boxes_that_it_found(tmp_path):
    unpack("detector-format-1.tar.xz", tmp_path)
    now, then = (
        boxes_of(detect(tmp_path / "model", tmp_path / "new.mp4", tmp_path / "now").run),
        boxes_of(tmp_path / "run"),
    )
    assert len(then["annotations"]) > 10
    # The archive was made in bfloat16, which moves a side by a pixel or two with the number of threads.
    for key, tolerance in {"category_id": 0, "bbox": 3, "score": 0.02}.items():
        found, stored = (np.array([box[key] for box in boxes["annotations"]]) for boxes in (now, then))
        assert found == pytest.approx(stored, abs=tolerance)
    # A track's number is only its name. What counts is which boxes share one.
    found, stored = ([box["track_id"] for box in boxes["annotations"]] for boxes in (now, then))
    assert list(map(found.index, found)) == list(map(stored.index, stored))
    assert "cut" in json.loads((tmp_path / "now" / "run.json").read_text())["detector"]


def test_a_released_action_model_gives_the_labels_that_it_gave(tmp_path):
    unpack("actions-format-1.tar.xz", tmp_path)
    then = tmp_path / "found.csv"
    found, alone = (classify(tmp_path / "model", tmp_path / "takes", then, alone=own) for own in (False, True))
    assert [(step.label, step.end_s) for step in found] == [(step.label, step.end_s) for step in read_steps(then)]
    # The stored confidences gave the usual order more weight than it has now. These were the same release's `alone`.
    assert [step.confidence for step in alone] == pytest.approx(
        [0.955, 0.948, 0.973, 0.968, 0.973, 0.981, 0.947, 0.974, 0.966], abs=0.02
    )


def test_a_released_segmenter_gives_the_steps_that_it_gave(tmp_path):
    unpack("segmenter-format-1.tar.xz", tmp_path)
    assert_same_steps(segment(tmp_path / "model", [tmp_path / "shift"]).steps, read_steps(tmp_path / "found.csv"))


@pytest.mark.slow
def test_a_released_procedure_finds_the_steps_that_it_found(tmp_path):
    unpack("procedure-format-1.tar.xz", tmp_path)
    Follower(tmp_path / "procedure", tmp_path / "now.csv").follow(tmp_path / "trainee.mp4")
    assert_same_steps(read_steps(tmp_path / "now.csv"), read_steps(tmp_path / "found.csv"))
