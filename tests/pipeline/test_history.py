"""Undoing and redoing, and commands that are killed or run at once. No model is needed."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from decided import ACCEPTED, decided_run, write_photos
from places import unpack
from results import boxes_of
from reviewing import accepted_on, answer, complete, ids_on, queue_of

import labelfactory as lf
from labelfactory.cli import review as commands
from labelfactory.core.progress import SILENT
from labelfactory.detector.examples import read_examples
from labelfactory.pipeline.review import freeze_test_set
from labelfactory.review.recording import record, shown_boxes
from labelfactory.review.verdict_table import verdict_on
from labelfactory.run.verdicts import log

A, B = (10, 10, 40, 40), (60, 10, 90, 40)


@pytest.fixture
def run(tmp_path):
    write_photos(tmp_path / "media", [f"{number}.png" for number in range(6)])
    return decided_run(tmp_path, lambda *_: [(A, 0, ACCEPTED), (B, 0, ACCEPTED)])


@pytest.fixture
def learning_run(tmp_path):
    """It has the evidence to learn from, a dataset, and no verdicts."""
    unpack("run-format-1.tar.xz", tmp_path)
    lf.learn(run := lf.Run.open(tmp_path / "run"))
    return run


def undone(run):
    return [action.is_undone for action in lf.review_history(run)]


def killed_in(monkeypatch, function, command, *arguments):
    def kill(*_, **__):
        raise SystemExit

    with monkeypatch.context() as patch:
        patch.setattr(function, kill)
        with pytest.raises(SystemExit):
            command(*arguments)


def test_redo_brings_actions_back_with_the_last_undone_first(run):
    for box, reviewer in zip(ids_on(run), ["one", "two"], strict=True):
        answer(run, {box: "reject"}, reviewer)
    with pytest.raises(lf.InputError, match="no action to redo"):
        lf.redo(run)
    lf.undo(run), lf.undo(run)
    assert (lf.redo(run).number, accepted_on(run)) == (1, [(B, 0)])
    with pytest.raises(lf.InputError, match="is not undone"):
        lf.redo(run, 1)
    lf.undo(run)
    assert (lf.redo(run, reviewer="two").number, accepted_on(run), undone(run)) == (2, [(A, 0)], [True, False])


def test_a_frame_is_complete_only_with_the_verdicts_that_stood_when_it_was_marked(run):
    answer(run, {ids_on(run)[0]: "reject"})
    complete(run, 0)
    lf.undo(run, 1)
    lf.redo(run)
    assert run.decisions().verdicts.complete
    lf.undo(run, 1)
    complete(run, 0)
    lf.redo(run)
    assert not run.decisions().verdicts.complete


def test_redo_does_not_change_frames_that_were_frozen_meanwhile(run):
    answer(run, {ids_on(run)[0]: "reject"})
    lf.undo(run)
    complete(run, 0)
    freeze_test_set(run)
    with pytest.raises(lf.InputError, match="frozen afterwards"):
        lf.redo(run)


def test_running_a_killed_undo_or_redo_again_finishes_it_and_touches_no_other_action(learning_run, monkeypatch):
    run, before = learning_run, undone(learning_run)
    for box in boxes_of(run.folder)["annotations"][:2]:
        answer(run, {box["box_id"]: "reject"})
    killed_in(monkeypatch, "labelfactory.pipeline.learning.learn", commands.undo, run.folder)
    commands.undo(run.folder)
    assert (undone(run), run.decisions().has_learnt_all) == ([*before, False, True], True)
    commands.undo(run.folder)
    killed_in(monkeypatch, "labelfactory.pipeline.learning.learn", commands.redo, run.folder)
    commands.redo(run.folder)
    assert (undone(run), run.decisions().has_learnt_all) == ([*before, False, True], True)


def twice_at_once(monkeypatch, run, work):
    """Each write is slow, so that without a lock both have read the log before either writes."""
    write = log.write_stored
    monkeypatch.setattr(log, "write_stored", lambda *given: (time.sleep(0.3), write(*given)))
    with ThreadPoolExecutor() as pool:
        return list(pool.map(work, [run.folder] * 2))


def test_two_undos_at_once_withdraw_an_action_each(run, monkeypatch):
    for box in ids_on(run):
        answer(run, {box: "reject"})
    assert {action.number for action in twice_at_once(monkeypatch, run, lf.undo)} == {1, 2}


def test_two_imports_of_one_file_at_once_are_logged_once(run, tmp_path, monkeypatch):
    lf.export_for_review(run, "coco", tmp_path / "out")
    (path := tmp_path / "out" / "annotations.json").write_text(path.read_text().replace("[10.0, 10.0,", "[12, 12,"))
    counts = twice_at_once(monkeypatch, run, lambda folder: lf.import_review(folder, path))
    assert (sorted(own.frames for own in counts), undone(run)) == ([0, 6], [False])


def rows_in(dataset):
    return sum(len(path.read_text().splitlines()) for path in dataset.glob("labels/*/*.txt"))


def test_a_dataset_that_lacks_verdicts_has_no_entry_for_a_trainer(learning_run, tmp_path, monkeypatch):
    run, before = learning_run, rows_in(learning_run.dataset)
    monkeypatch.setattr("labelfactory.run.decisions._LARGE_FROM_BOXES", 10)
    rows = "".join(f"{box['box_id']},reject\n" for box in queue_of(run, 200) if box["state"] == "accepted")
    (tmp_path / "table.csv").write_text(f"box_id,verdict\n{rows}")
    commands.apply(run.folder, tmp_path / "table.csv")
    assert (run.next_round() is not None, list(run.dataset.glob("*.yaml"))) == (True, [])
    commands.pull(run.folder)
    assert [path.name for path in run.dataset.glob("data*")] == ["data.yaml"]
    assert (rows_in(run.dataset) < before, (run.dataset / "edited").exists()) == (True, False)


def test_an_import_that_is_killed_before_its_dataset_is_written_is_finished_by_running_it_again(
    learning_run, tmp_path, monkeypatch
):
    run, entry = learning_run, learning_run.dataset / "data.yaml"
    entry.write_text(entry.read_text() + "# A note of the user's.\n")
    labels = boxes_of(run.folder)
    (path := tmp_path / "back.json").write_text(json.dumps(labels | {"annotations": labels["annotations"][::2]}))
    killed_in(monkeypatch, "labelfactory.export.ledger.Ledger.commit", commands.import_frames, run.folder, path)
    assert not entry.exists()
    commands.import_frames(run.folder, path)
    assert (entry.exists(), lf.summarise(run).result.dataset.boxes <= len(labels["annotations"][::2])) == (True, True)
    assert "A note" in next(run.dataset.glob("edited/*/data*")).read_text()


def test_a_table_that_is_applied_again_is_still_one_action(run):
    for _ in range(2):
        answer(run, {ids_on(run)[0]: "reject"})
    lf.undo(run)
    assert accepted_on(run) == [(A, 0), (B, 0)]
    answer(run, {ids_on(run)[0]: "reject"})
    assert accepted_on(run) == [(B, 0)]


def test_a_large_run_that_learns_in_part_from_the_app_has_no_entry_for_a_trainer(learning_run, monkeypatch):
    run, decisions = learning_run, learning_run.decisions()
    monkeypatch.setattr("labelfactory.run.decisions._LARGE_FROM_BOXES", 10)
    record(run, decisions.index, "first", [verdict_on(shown_boxes(*next(decisions.frames()))[0], None)], session="one")
    assert lf.learn(run, for_next_round=True).is_partial
    assert not (run.dataset / "data.yaml").exists()


@pytest.mark.parametrize("name", ["", "data.yaml", "data.yaml.stale"])
def test_a_copy_of_a_dataset_that_lacks_verdicts_is_not_trained_on(learning_run, tmp_path, name):
    answer(learning_run, {boxes_of(learning_run.folder)["annotations"][0]["box_id"]: "reject"})
    with pytest.raises(lf.InputError, match="lacks the latest verdicts"):
        read_examples([shutil.copytree(learning_run.dataset, tmp_path / "copy") / name], [], SILENT)


@pytest.mark.parametrize("within", ["", "dataset", "dataset/data.yaml"])
def test_training_on_a_run_by_any_name_brings_its_dataset_up_to_date(learning_run, tmp_path, monkeypatch, within):
    run, before = learning_run, rows_in(learning_run.dataset)
    answer(run, {box["box_id"]: "reject" for box in boxes_of(run.folder)["annotations"][::2]})
    training = "labelfactory.pipeline.train.train_on_datasets"
    killed_in(monkeypatch, training, lf.train_detector, run.folder / within, tmp_path / "model")
    assert (rows_in(run.dataset) < before, (run.dataset / "data.yaml").exists()) == (True, True)
