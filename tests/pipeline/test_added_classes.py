"""A class that is added to a run while labelling."""

import shutil

import pytest
from decided import ACCEPTED, decided_run, write_photos
from reviewing import accepted_on, complete, draw
from run_editor import editor_on

from labelfactory.core.errors import InputError
from labelfactory.core.progress import SILENT
from labelfactory.labeling.templates.folder import Templates
from labelfactory.pipeline.added_classes import add_class, with_added_classes
from labelfactory.pipeline.forecast import forecast
from labelfactory.pipeline.learning import learn
from labelfactory.pipeline.request import read_request
from labelfactory.pipeline.summary import summarise
from labelfactory.review.editor.frames import FrameState
from labelfactory.run.folder import Run

BOX = (100, 20, 130, 60)


@pytest.fixture
def run(tmp_path):
    write_photos(tmp_path / "media", ["a.png", "b.png"])
    return decided_run(tmp_path, lambda *_: [((10, 10, 40, 40), 0, ACCEPTED)])


def test_its_boxes_are_labels_at_once_and_complete_frames_are_open_again(run):
    complete(run, 0)
    editor, plan = editor_on(run), run.job().plan_key
    assert (editor.add_class(" spare  nut "), editor.add_class("GEAR")) == ("spare nut", "gear")
    draw(run, 1, BOX, 1)
    assert (BOX, 1) in accepted_on(run, 1)
    assert (editor.standing().examples, editor.standing().complete_frames) == ({"gear": 1, "spare nut": 1}, 0)
    assert (run.job().plan_key, run.job().candidate_sources) == (plan, ["proposer"])


@pytest.mark.parametrize("name", ["", "reject", "_not", "a\x00b", "x" * 201])
def test_a_name_that_no_class_may_have_changes_nothing(run, name):
    with pytest.raises(InputError):
        editor_on(run).add_class(name)
    assert run.job().class_names == ["gear"]


def test_it_gets_templates_from_its_boxes_even_if_only_the_review_folder_is_left(run, tmp_path):
    add_class(run, "nut")
    draw(run, 1, BOX, 1)
    shutil.copytree(run.review, tmp_path / "again" / "review")
    (tmp_path / "media").rename(tmp_path / "moved")
    request = read_request(
        [tmp_path / "moved"], None, None, tmp_path / "again", None, None, True, SILENT, classes="gear"
    )
    assert request.templates == Templates({}, [])
    (crop,) = with_added_classes(Run(tmp_path / "again"), request).templates.classes["nut"]
    assert crop.size == (30, 40)


def test_a_forecast_is_for_a_job_that_has_it(run, tmp_path, monkeypatch):
    def describe_job(run, request, *_):
        raise InputError(", ".join(request.templates.classes))

    add_class(run, "nut")
    draw(run, 1, BOX, 1)
    write_photos(tmp_path / "crops", ["gear/a.png"])
    monkeypatch.setattr("labelfactory.pipeline.forecast.describe_job", describe_job)
    with pytest.raises(InputError, match="gear, nut"):
        forecast(tmp_path / "media", tmp_path / "crops", run.folder)


def test_the_run_learns_it_at_its_next_fit(conveyor):
    add_class(run := Run.open(conveyor / "run"), "plate")
    editor, given = editor_on(run), 0
    for frame in editor.lists()["chosen"].frames[::3]:
        opened = editor.open(frame)
        boxes = [box.model_copy(update={"name": box.name.replace("bracket", "plate")}) for box in opened.state.boxes]
        editor.save(frame, FrameState(boxes=boxes, complete=True), opened.revision, "page", 1)
        given += sum(box.name == "plate" for box in boxes)
    learn(run)
    assert run.decisions().counts.by_class["plate"].accepted > 1.5 * given > 0
    assert "plate" in summarise(run).grades
