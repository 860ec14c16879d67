"""Runs as earlier releases stored them. Each archive has its media, the run, and the boxes file that it gave then."""

import json
import tarfile
from pathlib import Path

import pytest
from results import boxes_of
from reviewing import answer, queue_of

from labelfactory.pipeline.learning import learn
from labelfactory.pipeline.summary import summarise
from labelfactory.run.folder import Run


@pytest.mark.parametrize("archive", sorted(Path(__file__).parent.glob("released/*.tar.xz")), ids=lambda path: path.name)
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
