"""The trial, the choice and the update, with sources that need no model."""

import pytest
from results import boxes_of
from reviewing import complete, draw
from scripted import BLUE, DOUBTFUL, RED, SURE, Guesser, Learner, scripted_run, square_at, use_scripted_sources

from labelfactory.core.errors import InputError
from labelfactory.pipeline.evaluate import evaluate
from labelfactory.pipeline.learning import learn
from labelfactory.pipeline.review import freeze_test_set, release_test_set, undo
from labelfactory.pipeline.summary import summarise
from labelfactory.pipeline.update import update

PHOTOS = [[RED, RED, BLUE]] * 12


@pytest.fixture(autouse=True)
def _scripted_sources(monkeypatch, no_models):
    no_models()
    use_scripted_sources(monkeypatch)
    monkeypatch.setattr(Guesser, "seen", [])


def label(run, photos, positions, only=(RED, BLUE)):
    """Draw the parts of those photos, and mark the photos complete unless some are left out."""
    for position in positions:
        for slot, class_id in enumerate(photos[position]):
            if class_id in only:
                draw(run, position, square_at(slot), class_id)
        if set(photos[position]) <= set(only):
            complete(run, position)


def accepted(run):
    return {name: tally.accepted for name, tally in run.decisions().counts.by_class.items()}


def updated_again(run):
    """As the same `expand` would."""
    with run.writing():
        update(run, run.job())
    return boxes_of(run.folder)["annotations"], summarise(run).grade_details


def test_a_new_source_needs_only_to_be_listed_and_wins_the_class_that_the_first_misses(tmp_path, monkeypatch):
    monkeypatch.setattr(Guesser, "scores", {RED: SURE})
    run = scripted_run(tmp_path, PHOTOS)
    assert accepted(run) == {"red": 24, "blue": 0}
    label(run, PHOTOS, range(3))
    assert learn(run).gained == 9
    assert (run.job().candidate_sources, summarise(run).grades) == (["learner"], {"red": "good", "blue": "good"})


def test_complete_frames_get_a_class_tested_even_if_nothing_on_them_was_wrong(tmp_path):
    run = scripted_run(tmp_path, PHOTOS)
    assert set(summarise(run).grades.values()) == {"weak"}
    for position in range(3):
        complete(run, position)
    learn(run)
    assert set(summarise(run).grades.values()) == {"good"}


def test_a_class_whose_known_parts_lie_on_one_frame_is_untested_and_keeps_its_boxes(tmp_path, monkeypatch):
    monkeypatch.setattr(Guesser, "scores", {RED: SURE})
    run = scripted_run(tmp_path, photos := [[BLUE] * 5, [RED] * 2, [RED] * 2, [RED] * 2, *PHOTOS])
    label(run, photos, range(4))
    learn(run)
    blue = summarise(run).grade_details["blue"]
    assert (blue.grade, "Nothing could be tested" in blue.evidence, accepted(run)["blue"]) == ("weak", True, 5 + 12)


def test_a_failed_class_with_no_known_part_stays_failed_through_a_fit_for_another(tmp_path, monkeypatch):
    monkeypatch.setattr(Guesser, "scores", {BLUE: DOUBTFUL})
    monkeypatch.setattr(Guesser, "hard", {BLUE})
    run = scripted_run(tmp_path, PHOTOS)
    assert summarise(run).failed == ["blue"]
    label(run, PHOTOS, range(3), only=[RED])
    learn(run)
    after_learning = boxes_of(run.folder)["annotations"], summarise(run).grade_details
    assert (summarise(run).failed, accepted(run)["red"], run.decisions().counts.total.doubtful) == (["blue"], 24, 0)
    assert updated_again(run) == after_learning


def test_updating_after_learning_or_an_undo_changes_nothing_and_runs_no_source(tmp_path, monkeypatch):
    monkeypatch.setattr(Guesser, "scores", {RED: SURE})
    run = scripted_run(tmp_path, PHOTOS)
    for change in (lambda: label(run, PHOTOS, range(3)), lambda: label(run, PHOTOS, [3]), lambda: undo(run)):
        change()
        learn(run)
        after_learning, seen = (boxes_of(run.folder)["annotations"], summarise(run).grade_details), len(Guesser.seen)
        assert (updated_again(run), len(Guesser.seen)) == (after_learning, seen)


def test_learning_leaves_a_slow_source_that_gains_weight_to_expand(tmp_path, monkeypatch):
    run = scripted_run(tmp_path, PHOTOS)
    label(run, PHOTOS, range(3))
    learn(run)
    assert run.job().candidate_sources == ["learner"]
    for shard in (run.plan_folder(run.job()) / "shards").iterdir():
        shard.unlink()
    monkeypatch.setattr(Guesser, "frame_s", 600)
    monkeypatch.setattr(Learner, "frame_s", 1)
    monkeypatch.setattr(Learner, "blind", {BLUE})
    Guesser.seen.clear()
    label(run, PHOTOS, [3])
    learn(run)
    assert {name for name, _ in Guesser.seen} == {"learner"}
    with run.writing():
        update(run, run.job(), refit=True)
    assert (run.job().candidate_sources, accepted(run)["blue"]) == (["proposer", "learner"], 12)


def test_a_class_is_not_graded_by_a_source_that_was_too_slow_to_be_used(tmp_path, monkeypatch):
    monkeypatch.setattr(Guesser, "scores", {RED: SURE})
    monkeypatch.setattr("labelfactory.pipeline.choosing._refitting_s", lambda *_: 0)
    monkeypatch.setattr(Learner, "frame_s", 600)
    run = scripted_run(tmp_path, PHOTOS)
    label(run, PHOTOS, range(6), only=[BLUE])
    learn(run)
    assert (run.job().candidate_sources, summarise(run).grades["blue"]) == (["proposer"], "weak")


def with_frozen_labels(folder, monkeypatch):
    monkeypatch.setattr(Guesser, "scores", {RED: SURE})
    run = scripted_run(folder, PHOTOS)
    label(run, PHOTOS, range(3))
    learn(run)
    assert freeze_test_set(run) == (3, 0)
    return run


@pytest.mark.parametrize("take_back", [undo, release_test_set])
def test_a_fit_that_freezing_dropped_comes_back_with_its_frames(tmp_path, monkeypatch, take_back):
    learn(run := with_frozen_labels(tmp_path, monkeypatch))
    assert accepted(run)["blue"] == 3
    take_back(run)
    learn(run)
    assert (accepted(run)["blue"], summarise(run).grades["blue"]) == (12, "good")


def test_learning_leaves_it_to_expand_to_drop_a_fit_for_a_slow_source(tmp_path, monkeypatch):
    run = with_frozen_labels(tmp_path, monkeypatch)
    for shard in (run.plan_folder(run.job()) / "shards").iterdir():
        shard.unlink()
    monkeypatch.setattr(Guesser, "frame_s", 600)
    Guesser.seen.clear()
    learn(run)
    assert not Guesser.seen
    with pytest.raises(InputError, match="learnt from every test frame"):
        evaluate(run.folder)
    updated_again(run)
    assert evaluate(run.folder).frames == 3
