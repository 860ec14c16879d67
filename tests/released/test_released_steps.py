"""Segmenters and procedures of format 2, checks of both formats and a study, as they were once stored."""

import json

import pytest
from places import unpack
from test_released import assert_same_steps

from labelfactory.core.steps import read_steps
from labelfactory.core.stored import read_stored
from labelfactory.media.streams import open_stream
from labelfactory.procedure.checking import ProcedureCheck
from labelfactory.procedure.following import Follower
from labelfactory.segmentation.segmenting import segment
from labelfactory.study.studying import StudySettings, study
from labelfactory.study.summary import StudySummary


def results_of(check):
    return [step.result for attempt in check.attempts for step in attempt.steps]


def test_a_segmenter_with_parts_gives_the_steps_that_it_gave(tmp_path):
    unpack("segmenter-format-2.tar.xz", tmp_path)
    assert_same_steps(segment(tmp_path / "model", [tmp_path / "shift"]).steps, read_steps(tmp_path / "found.csv"))


@pytest.mark.slow
def test_a_procedure_of_two_videos_gives_the_check_that_it_gave(tmp_path):
    unpack("procedure-format-2.tar.xz", tmp_path)
    now = Follower(tmp_path / "procedure", tmp_path / "now.csv").follow(tmp_path / "trainee.mp4")
    assert_same_steps(read_steps(tmp_path / "now.csv"), read_steps(tmp_path / "found.csv"))
    then = read_stored(tmp_path / "found.check.json", ProcedureCheck)
    assert results_of(now) == results_of(then) == ["done", "missed", "done"]


@pytest.mark.slow
@pytest.mark.parametrize(("lost_at", "is_back", "last"), [(4, True, "done"), (2.7, False, "not sure")])
def test_a_step_that_an_outage_may_hide_is_not_called_missed(tmp_path, monkeypatch, lost_at, is_back, last):
    unpack("procedure-format-2.tar.xz", tmp_path)
    waits = []
    monkeypatch.setattr("labelfactory.procedure.following.monotonic", lambda: sum(waits))

    def camera():
        for number, time_s, pixels in open_stream(str(tmp_path / "trainee.mp4"))[1]:
            if time_s > lost_at and not waits:
                waits.append(8)
            if is_back or not waits:
                yield number, time_s + sum(waits), pixels

    check = Follower(tmp_path / "procedure", tmp_path / "now.csv").follow_live(camera(), "camera", lambda _: None)
    assert results_of(check) == ["done", "not sure", last]
    assert check.notes == [f"Not read in full: it has no frames for 8 s from {lost_at:.0f} s on."]


@pytest.mark.slow
def test_a_check_of_format_1_opens_with_the_results_that_it_meant_and_may_be_replaced(tmp_path):
    unpack("procedure-format-2.tar.xz", tmp_path)
    stored = json.loads((tmp_path / "found.check.json").read_text()) | {"format": 1}
    for step in stored["attempts"][0]["steps"]:
        del step["result"]
    (tmp_path / "old.check.json").write_text(json.dumps(stored))
    assert results_of(read_stored(tmp_path / "old.check.json", ProcedureCheck)) == ["done", "missed", "done"]
    Follower(tmp_path / "procedure", tmp_path / "old.csv").follow(tmp_path / "trainee.mp4")
    assert json.loads((tmp_path / "old.check.json").read_text())["format"] == 2


def test_a_study_of_format_1_opens_and_its_table_gives_the_figures_that_it_gave(tmp_path):
    unpack("study-format-1.tar.xz", tmp_path)
    then = read_stored(tmp_path / "study/summary.json", StudySummary)
    now = study(tmp_path / "steps.csv", tmp_path / "study", StudySettings(rating=1.05, allowance=0.12))
    assert (then.format, now.format, now.overall) == (1, 2, then.overall)
