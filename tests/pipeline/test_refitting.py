"""Learn gives its next round at once, and a refit goes on in a process of its own."""

import subprocess
import sys

import psutil
import pytest
from browser import wait_until
from held_refit import held_refit
from places import SUPPORT
from reviewing import answer, complete, draw, ids_on
from run_editor import editor_on
from scripted import BLUE, RED, SURE, Guesser, Learner, scripted_run, square_at

from labelfactory.labeling.sources import registry
from labelfactory.pipeline import refitting
from labelfactory.pipeline.learning import Need, decisions_of
from labelfactory.pipeline.refitting import BackgroundLearner
from labelfactory.review.app.editing import Editing
from labelfactory.review.editor.frames import EditorBox, FrameState
from labelfactory.review.learner import Refit


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Twelve photos whose blue squares are missed."""
    for name in list(registry.SOURCES):
        monkeypatch.delitem(registry.SOURCES, name)
    for source in (Guesser, Learner):
        monkeypatch.setitem(registry.SOURCES, source.name, source)
    monkeypatch.setattr(Guesser, "scores", {RED: SURE})
    monkeypatch.setattr(refitting, "_refit", held_refit)
    return scripted_run(tmp_path, [[RED, RED, BLUE]] * 12)


def start_refit(run, learner, into):
    for position in range(3):
        draw(run, position, square_at(2), BLUE)
        complete(run, position)
    learnt = learner.next_round(into)
    wait_until(lambda: learner.refit == Refit("running", "Fitting", 0.5))
    return learnt


def accepted(decisions):
    return [tally.accepted for tally in decisions.counts.by_class.values()]


def test_verdicts_that_need_no_fit_are_learnt_at_once_and_can_be_audited(run, tmp_path):
    answer(run, {ids_on(run)[0]: "reject"})
    with BackgroundLearner(run) as learner:
        learnt = learner.next_round(tmp_path / "round", run.decisions().copied_to(tmp_path / "before"))
        assert (learnt.is_final, learner.refit, run.decisions().has_learnt_all) == (True, Refit(), True)
    assert "Accepted boxes went from 24 to 23" in learnt.changes


def test_rounds_go_on_during_a_refit_and_its_labels_then_come_with_the_verdicts_given_meanwhile(run, tmp_path):
    with BackgroundLearner(run) as learner:
        assert not start_refit(run, learner, tmp_path / "first").is_final
        answer(run, {ids_on(run, 5)[0]: "reject"})
        meanwhile = learner.next_round(tmp_path / "second")
        assert (accepted(meanwhile.decisions)[RED], meanwhile.is_final, learner.refit.state) == (23, False, "running")
        (tmp_path / "go on").touch()
        wait_until(lambda: learner.refit.state != "running")
        assert learner.refit == Refit("ready", "The new fit is ready.")
        last = learner.next_round(tmp_path / "third")
        assert (accepted(last.decisions), last.is_final, learner.refit) == ([23, 12], True, Refit())


def test_a_frame_that_is_completed_during_a_refit_gets_the_next_one(run, tmp_path):
    with BackgroundLearner(run) as learner:
        start_refit(run, learner, tmp_path / "first")
        draw(run, 3, square_at(2), BLUE)
        complete(run, 3)
        (tmp_path / "go on").touch()
        wait_until(lambda: learner.refit.state != "running")
        assert not learner.next_round(tmp_path / "second").is_final
        wait_until(lambda: learner.refit.state != "running")
        assert learner.next_round(tmp_path / "third").is_final
    assert run.decisions().job.choice.batches == list(run.log.read())


def test_a_refit_that_is_killed_is_reported_and_the_next_command_does_it(run, tmp_path):
    with BackgroundLearner(run) as learner:
        start_refit(run, learner, tmp_path / "first")
        psutil.Process(int((tmp_path / "process").read_text())).kill()
        wait_until(lambda: learner.refit.state == "failed")
    assert accepted(decisions_of(run, Need.LEARNT)) == [24, 12]


def test_the_editor_lists_more_frames_once_the_refit_on_its_list_has_ended(run, tmp_path):
    editor = editor_on(run)
    with BackgroundLearner(run) as learner:
        editing, listed = Editing(editor, editor.store, learner), editor.lists()["next"].frames
        for frame in listed:
            opened, drawn = editor.open(frame), EditorBox(id="d", corners=square_at(2), name="blue", state="own")
            editor.save(frame, FrameState(boxes=[*opened.state.boxes, drawn], complete=True), opened.revision, "", 1)
        editing.learn()
        assert (editing.refit().state, editor.lists()["next"].frames) == ("running", listed)
        (tmp_path / "go on").touch()
        wait_until(lambda: editing.refit().state == "ready")
    first = editor.lists()["next"].frames[len(listed)]
    assert sorted(box.name for box in editor.open(first).state.boxes) == ["blue", "red", "red"]


def test_background_work_ends_when_its_command_is_killed():
    program = (
        "from held_refit import busy; from labelfactory.core.background import Background\n"
        "Background(busy, print); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], cwd=SUPPORT, **pipes) as command:
        command.stdout.readline()
        (child,) = psutil.Process(command.pid).children()
        command.kill()
    assert wait_until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)
