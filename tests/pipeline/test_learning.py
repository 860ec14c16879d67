"""Learning from verdicts, on the conveyor with the real models."""

import json
import os
import shutil

import pytest
from results import boxes_of, dataset_files, run_on
from reviewing import accepted_on, answer, complete, draw, ids_on, queue_of

from labelfactory.core.errors import InputError
from labelfactory.core.recipe import load_recipe
from labelfactory.demo.conveyor import render_conveyor
from labelfactory.media.sampling import Sampling
from labelfactory.pipeline.evaluate import evaluate
from labelfactory.pipeline.expand import expand
from labelfactory.pipeline.learning import learn
from labelfactory.pipeline.review import freeze_test_set
from labelfactory.pipeline.summary import summarise
from labelfactory.review.recording import shown_boxes
from labelfactory.run.folder import Run
from labelfactory.run.outcomes import State, in_state

BRACKET, GEAR = 0, 1


@pytest.fixture
def run(conveyor):
    return Run.open(conveyor / "run")


def ids_of(run, class_id):
    return [box["box_id"] for box in boxes_of(run.folder)["annotations"] if box["category_id"] == class_id + 1]


def reject_half_the_gears(run):
    """As if gears were a look-alike that the user does not want."""
    answer(run, dict.fromkeys(ids_of(run, GEAR)[::2], "reject") | dict.fromkeys(ids_of(run, BRACKET)[::3], "bracket"))


def test_rejections_teach_the_boxes_that_nobody_reviewed_with_no_model(run, no_models):
    no_models()
    gears, brackets, before = ids_of(run, GEAR), ids_of(run, BRACKET), dataset_files(run.folder)
    reject_half_the_gears(run)
    assert "older than some verdicts" in summarise(run).notes[-1]
    changes = learn(run)
    assert len(ids_of(run, GEAR)) <= 1
    assert set(brackets) <= set(ids_of(run, BRACKET))
    assert changes.lost == len(gears[1::2]) - len(ids_of(run, GEAR))
    assert dataset_files(run.folder) != before
    assert "reviewed in part" in run.report.read_text()
    assert not any("older than" in note for note in summarise(run).notes)


def test_the_papers_filter_learns_too(conveyor):
    recipe = load_recipe()
    recipe = recipe.model_copy(update={"deciding": recipe.deciding.model_copy(update={"method": "cosine"})})
    run = Run.open(run_on(conveyor, recipe=recipe, sampling=Sampling(start=3)).run)
    reject_half_the_gears(run)
    assert learn(run).lost > 0


def test_audit_verdicts_correct_their_boxes_and_teach_nothing(run, cli):
    key, sample = run.decisions().index.labels_key, queue_of(run, 10, audit=True)
    assert not {box["box_id"] for box in sample} & {box["box_id"] for box in queue_of(run, 200)}
    answer(run, {box["box_id"]: "reject" for box in sample})
    changes = learn(run)
    assert (changes.before.accepted - changes.after.accepted, changes.lost) == (10, 0)
    assert run.decisions().index.labels_key == key
    assert "Precision 0.0%" in run.report.read_text()
    assert "Precision 0.0%" in (run.dataset / "DATASET_CARD.md").read_text()


def test_a_queue_has_one_box_a_track_and_never_asks_twice(run):
    first = queue_of(run, 15, reviewer="first")
    tracks = [box["track_id"] for box in first if "track_id" in box]
    assert len(first) == 15
    assert len(tracks) == len(set(tracks)) > 0
    names = run.job().class_names
    answer(run, {b["box_id"]: names[b["category_id"] - 1] if b["state"] == "accepted" else "reject" for b in first})
    assert not {box["box_id"] for box in first} & {box["box_id"] for box in queue_of(run, 200, reviewer="first")}


def test_verdicts_outlive_other_sampling_and_another_plan_and_a_drawn_box_is_embedded_once(conveyor, run, no_models):
    corners, rejected = (100, 4, 160, 40), ids_of(run, GEAR)[-1]
    draw(run, 1, corners, GEAR)
    answer(run, {rejected: "reject"})
    expected = accepted_on(run, 1), len(accepted_on(run, -1))
    next((conveyor / "templates" / "gear").iterdir()).unlink()
    run_on(conveyor, sampling=Sampling(fps=1, end=3))
    run_on(conveyor)
    assert (corners, GEAR) in accepted_on(run, 1)
    assert (len(accepted_on(run, 1)), len(accepted_on(run, -1))) == (len(expected[0]), expected[1])
    no_models()
    assert learn(run).lost == 0


def test_new_footage_and_a_new_run_gain_even_when_the_reviewed_footage_is_gone(conveyor, run, tmp_path):
    # With only half rejected, the templates hold the other gears right at the cut, where rounding decides.
    answer(run, dict.fromkeys(ids_of(run, GEAR), "reject") | dict.fromkeys(ids_of(run, BRACKET)[::3], "bracket"))
    learn(run)
    shutil.rmtree(conveyor / "media")
    render_conveyor(tmp_path / "later.mp4", tmp_path / "later.json", seconds=4)
    truth = json.loads((tmp_path / "later.json").read_text())
    assert sum(box["category_id"] == GEAR + 1 for box in truth["annotations"]) > 5 * 5  # Every fifth frame is sampled.
    other = expand([tmp_path / "later.mp4"], conveyor / "templates", tmp_path / "other", verdicts=[run.folder])
    for summary in (other, run_on(conveyor, tmp_path / "later.mp4")):
        assert summary.result.by_class["gear"].accepted == 0
        assert summary.result.by_class["bracket"].accepted > 1


def test_a_frozen_test_set_is_kept_from_learning_and_training_and_scores_any_run(conveyor, run, tmp_path, cli):
    with pytest.raises(InputError, match="no complete frame"):
        freeze_test_set(run)
    parts = len(accepted_on(run, 9))
    draw(run, 9, (100, 4, 160, 40), GEAR)
    complete(run, 9)
    learn(run)
    learner = Run.open(shutil.copytree(run.folder, tmp_path / "learner"))
    cli("review", "freeze", run.folder)
    times = [image["time_s"] for image in json.loads((run.dataset / "contents.json").read_text())["images"].values()]
    assert times
    assert all(abs(time - 4.5) > 1 for time in times)
    assert not any(map(run.decisions().verdicts.teaches, run.decisions().verdicts))
    assert len(accepted_on(run, 9)) == parts + 1

    answer(run, {ids_on(run, 9)[-1]: "reject"})  # Frozen means that this changes no score.
    learn(run)
    scores = json.loads(cli("eval", run.folder, "--json").stdout)
    assert (scores["found"], scores["true"], scores["precision"]) == (parts, parts + 1, 1)
    with pytest.raises(InputError, match="has learnt from"):
        evaluate(learner.folder, test_set=run.folder)
    shutil.rmtree(learner.review)
    expand([conveyor / "media"], conveyor / "templates", learner.folder, sampling=Sampling(end=2))
    overall = evaluate(learner.folder, test_set=run.folder).overall
    assert (overall.found, overall.true, overall.precision) == (parts, parts + 1, 1)


@pytest.mark.parametrize("fits", [False, True])
def test_marking_frames_complete_after_an_audit_makes_it_stale_only_if_a_fit_changes_the_labels(conveyor, fits):
    (recipe := conveyor / "recipe.yaml").write_text(f"dense: {{enabled: {fits}}}")
    run = Run.open(run_on(conveyor, recipe=recipe).run)
    names = run.job().class_names
    answer(run, {box["box_id"]: names[box["category_id"] - 1] for box in queue_of(run, 20, audit=True)})
    before = run.decisions().index.boxes_key
    position, doubtful = next(
        (at, box.box_id)
        for at, (source, frame) in enumerate(run.decisions().frames())
        for box in shown_boxes(source, frame.with_boxes(in_state(frame.boxes, State.DOUBTFUL)))
    )
    answer(run, {doubtful: "bracket"})
    complete(run, position)
    changes = learn(run)
    assert (changes.gained, changes.lost, changes.reclassified) == (0, 0, 0)
    assert run.decisions().index.boxes_key != before
    assert summarise(run).result.audit.stale == ("dense" in run.job().candidate_sources) == fits


def test_apply_and_audit_need_neither_fiftyone_nor_torch(run, cli):
    (run.folder / "table.csv").write_text(f"box_id,verdict\n{ids_of(run, GEAR)[0]},reject\n")
    for words in (
        ["review", "apply", run.folder, run.folder / "table.csv"],
        ["review", "pull", run.folder],
        ["audit", run.folder],
    ):
        imports = cli(*words, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
        assert " typer\n" in imports
        assert not any(f" {name}\n" in imports for name in ("torch", "fiftyone", "pymongo"))


def test_a_large_run_learns_a_stretch_for_its_next_queue_and_ends_with_the_labels_of_a_full_pass(run, monkeypatch, cli):
    monkeypatch.setattr("labelfactory.run.decisions._FRAMES_A_FILE", 3)
    monkeypatch.setattr("labelfactory.run.decisions._LARGE_FROM_BOXES", 10)
    learn(run)
    reject_half_the_gears(run)
    at_once = Run.open(shutil.copytree(run.folder, run.folder.with_name("at once")))
    learn(at_once)
    monkeypatch.setattr("labelfactory.pipeline.deciding._DECIDED_BOXES", 1)
    dataset, changes = dataset_files(run.folder), learn(run, for_next_round=True)
    learnt = {frame.index: frame for _, frame in run.next_round().only_learnt().frames()}
    assert (changes.is_partial, changes.lost > 0, len(learnt)) == (True, True, 3)
    in_full = {frame.index: frame for _, frame in at_once.decisions().frames()}
    # The two passes agree to the last place or two of float32.
    assert all(own.boxes["score"] == pytest.approx(in_full[at].boxes["score"], abs=1e-6) for at, own in learnt.items())
    queue = queue_of(run, 5)
    assert {int(box["box_id"].split("-")[1]) for box in queue} <= learnt.keys()
    assert (len(queue) > 0, dataset_files(run.folder)) == (True, dataset)
    assert "review pull" in cli("status", run.folder).stdout

    queue_of(run, 5, audit=True)
    assert run.next_round() is None
    assert boxes_of(run.folder)["annotations"] == boxes_of(at_once.folder)["annotations"]
    assert dataset_files(run.folder).keys() == dataset_files(at_once.folder).keys()
