"""Runs and models as they were once stored. Each archive also has their input, and the result that they gave then."""

import json
import tarfile
from pathlib import Path

import pytest
from results import boxes_of
from reviewing import answer, queue_of

from labelfactory.actions.classifying import classify
from labelfactory.core.steps import read_steps
from labelfactory.pipeline.learning import learn
from labelfactory.pipeline.summary import summarise
from labelfactory.run.folder import Run


@pytest.mark.parametrize(
    "archive", sorted(Path(__file__).parent.glob("released/run-*.tar.xz")), ids=lambda path: path.name
)
def test_a_released_run_opens_whole_and_can_be_reviewed(archive, tmp_path):
    with tarfile.open(archive) as stored:
        stored.extractall(tmp_path, filter="data")
    run, then = Run.open(tmp_path / "run"), json.loads((tmp_path / "boxes.json").read_text())
    then["annotations"] = [{"carried": False} | box for box in then["annotations"]]
    assert boxes_of(run.folder) == then
    assert summarise(run).result.total.accepted == len(then["annotations"])

    box = next(box for box in queue_of(run, 100) if box["state"] == "accepted")
    assert [box["box_id"] for box in boxes_of(run.folder)["annotations"]] == [b["box_id"] for b in then["annotations"]]
    answer(run, {box["box_id"]: "reject"})
    assert learn(run).after.accepted < len(then["annotations"])


def test_a_released_action_model_gives_the_labels_that_it_gave(tmp_path):
    with tarfile.open(Path(__file__).parent / "released/actions-format-1.tar.xz") as stored:
        stored.extractall(tmp_path, filter="data")
    then, now = (
        read_steps(tmp_path / "found.csv"),
        classify(tmp_path / "model", tmp_path / "takes", tmp_path / "found.csv"),
    )
    assert [step.label for step in now] == [step.label for step in then]
    assert [step.confidence for step in now] == pytest.approx([step.confidence for step in then], abs=0.02)
