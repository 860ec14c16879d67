"""Training, classifying and recognising, on made-up landmarks."""

import json
import re
import shutil
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gestures import ACTIONS, recording, write_recordings

import labelfactory as lf
from labelfactory.actions.card import read_card
from labelfactory.actions.classifying import classify
from labelfactory.actions.landmarks import Landmarks, load_landmarks
from labelfactory.actions.learning.networks import ConvGtn, load_network, probabilities_of
from labelfactory.actions.learning.objectives import _reconstruct
from labelfactory.actions.learning.splitting import split_spans
from labelfactory.actions.learning.surroundings import Surroundings
from labelfactory.actions.prior import ActionPrior
from labelfactory.actions.recognizing import actions_in, at_even_rate
from labelfactory.actions.recordings import Span
from labelfactory.actions.settings import ActionSettings
from labelfactory.actions.training import pretrain, train_actions
from labelfactory.actions.windows import WindowDataset, Windowing, vote
from labelfactory.core.errors import InputError
from labelfactory.core.steps import Step, read_steps
from labelfactory.training import loop
from labelfactory.training.drift import DriftControl

WINDOWING = Windowing(window=16, step=1, fps=20, hands=1, joints="all")


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("actions")
    write_recordings(folder / "takes", folder / "train.csv", range(8), rates=(20, 20, 30))
    write_recordings(folder / "later", folder / "test.csv", range(10, 13), rates=(10, 25, 60), hands=2)
    return folder


@pytest.fixture(scope="module")
def lstm(work):
    train_actions(work / "takes", work / "train.csv", work / "lstm", ActionSettings(steps=120))
    return work / "lstm"


def accuracy(model, work):
    pairs = zip(classify(model, work / "later", work / "test.csv"), read_steps(work / "test.csv"), strict=True)
    return np.mean([found.label == true.label for found, true in pairs])


def test_the_lstm_labels_spans_at_other_frame_rates_and_with_two_hands(lstm, work, cli):
    cli("classify", lstm, work / "later", "--steps", work / "test.csv", "--out", work / "found.csv")
    found, truth = read_steps(work / "found.csv"), read_steps(work / "test.csv")
    assert [(step.video, step.label, step.subject) for step in found] == [(s.video, s.label, s.subject) for s in truth]
    assert [step.start_s for step in found] == pytest.approx([step.start_s for step in truth], abs=1e-6)
    assert (
        "Choose another"
        in cli(
            "classify", lstm, work / "later", "--steps", work / "test.csv", "--out", work / "test.csv", code=2
        ).stderr
    )


def test_a_model_numbers_its_subjects_and_names_nobody(lstm):
    assert set(read_card(lstm, "actions").validation.by_subject) < {f"subject {number}" for number in range(1, 5)}
    assert not re.search(r"(person|take) \d", (lstm / "card.json").read_text() + (lstm / "report.html").read_text())


def test_validation_holds_out_a_subject_and_the_report_keeps_labels_as_text(lstm):
    checked, page = read_card(lstm, "actions").validation, (lstm / "report.html").read_text()
    assert [tally.spans for tally in checked.by_subject.values()] == [18]
    assert np.trace(checked.confusion) == checked.overall.right >= 17
    assert all(
        text in page for text in ("Held out by subject", "Confusion matrix", "=rest &lt;b&gt;", *checked.by_subject)
    )


@pytest.mark.parametrize("settings", [{"joints": "thumb-index", "window": 8, "step": 2}, {"window": 0}])
def test_other_windows_and_joints_learn_too(work, tmp_path, settings):
    train_actions(work / "takes", work / "train.csv", tmp_path, ActionSettings(steps=100, **settings))
    assert accuracy(tmp_path, work) >= 0.85


def test_a_killed_training_resumes_to_the_same_model(work, lstm, tmp_path, monkeypatch):
    monkeypatch.setattr("labelfactory.training.loop._SAVE_EVERY_S", 0)
    with monkeypatch.context() as patch:
        patch.setattr("labelfactory.training.loop._cosine", partial(stop_at_half, loop._cosine))
        with pytest.raises(KeyboardInterrupt):
            train_actions(work / "takes", work / "train.csv", tmp_path, ActionSettings(steps=120))
    card = train_actions(work / "takes", work / "train.csv", tmp_path, ActionSettings(steps=120))
    assert card.model_digest == read_card(lstm, "actions").model_digest


def stop_at_half(schedule, spent):
    if spent > 0.5:
        raise KeyboardInterrupt
    return schedule(spent)


def test_convgtn_is_pretrained_on_two_hands_and_fine_tuned_on_one_with_drift_control(work, tmp_path, cli):
    base = pretrain(work / "later", tmp_path / "base", settings=ActionSettings(steps=80, window=16))
    assert base.reconstruction.r2 > 0.3
    options = ["--pretrained", tmp_path / "base", "--drift", "page-hinkley", "--iterations", 100]
    cli("train", "actions", work / "takes", "--steps", work / "train.csv", "--out", tmp_path / "tuned", *options)
    card = read_card(tmp_path / "tuned", "actions")
    assert (card.architecture, card.pretrained_digest, card.windowing.window) == ("convgtn", base.model_digest, 16)
    assert [sum(weights) for weights in card.validation.gates.values()] == pytest.approx([1] * 3)
    assert all(text in (tmp_path / "tuned" / "report.html").read_text() for text in ("Gate weights", "Drift events"))
    assert accuracy(tmp_path / "tuned", work) >= 0.9
    with pytest.raises(InputError, match="not a model from `labelfactory train actions`"):
        classify(tmp_path / "base", work / "later", work / "test.csv")


def test_pretraining_scores_only_hidden_values_of_hands_that_are_there_and_does_not_see_them():
    windowing = WINDOWING.model_copy(update={"hands": 2})
    network, points = ConvGtn(windowing, 0).eval(), np.nan_to_num(recording(0, hands=1)[0][:17], nan=0.5)
    windows = np.tile(np.concatenate([np.full_like(points, np.nan), points], axis=1), (40, 1, 1, 1, 1))
    given = []
    network.convolve.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0]))
    values = _reconstruct(network, windows, np.random.default_rng(0))[1]
    whole = network.features(torch.from_numpy(windows))
    assert len(values) / (whole.numel() / 2) == pytest.approx(0.75, abs=0.04)
    assert float(values.abs().sum() + given[0].abs().sum()) == pytest.approx(float(whole.abs().sum()), rel=1e-4)


@pytest.mark.parametrize(("name", "jump"), [("adwin", np.ones(60)), ("page-hinkley", np.array([3.0]))])
def test_drift_control_defers_a_rise_replays_it_and_leaves_a_fall_alone(name, jump):
    events, random = [], np.random.default_rng(0)
    control, falling = DriftControl(name, events), np.linspace(2, 0.2, 400)
    losses = np.concatenate([falling, np.full(200, 0.2), 0.2 + jump]) + random.normal(0, 0.01, 600 + len(jump))
    refused = [step for step, loss in enumerate(losses) if not control.admits(step, loss)]
    assert not [step for step in refused if step < 400]
    assert [step for step in refused if step >= 600]
    assert any(not event.deferred for event in events) == (name == "adwin")
    replayed = []
    for _ in range(2):
        control.replay(lambda step: replayed.append(step) or 0.2)
    assert replayed == refused


def test_the_usual_order_settles_a_close_call_and_overrules_nothing():
    usual = [Step("a", at, at + 1, "abcd"[at % 4]) for at in range(200)]
    prior, done = ActionPrior.of(usual, list("abcd")), np.arange(40) % 4
    done[[9, 10]], done[20] = done[[10, 9]], 2
    probabilities = 0.1 + 0.6 * np.eye(4)[done]
    probabilities[30] = [0.42, 0.1, 0.38, 0.1]
    assert (prior.applied(usual[:40], probabilities).argmax(axis=1) == done).all()
    dropped = [replace(step, start_s=at, end_s=at + 1) for at, step in enumerate(usual[:39])]
    assert (prior.applied(dropped, np.delete(probabilities, 2, axis=0)).argmax(axis=1) == np.delete(done, 2)).all()


def test_pretraining_asks_for_the_motion_around_a_frame_within_its_own_recording():
    still = np.tile(np.nan_to_num(recording(0, hands=1)[0][0], nan=0.5), (100, 1, 1, 1))
    moving = still + np.float32(0.01) * np.arange(100, dtype=np.float32).clip(60, 80)[:, None, None, None]
    moving[40] = np.nan
    surroundings = Surroundings(WindowDataset([Landmarks(moving, 20), Landmarks(still, 20)], WINDOWING))
    speeds = surroundings.at(np.array([50, 95])).reshape(2, 9, -1)[..., 0]
    # The fast part lies one and a half windows after frame 50, and frame 40 has no hand.
    assert (np.nanargmax(speeds[0]) >= 7, np.flatnonzero(np.isnan(speeds[0])).tolist()) == (True, [2])
    assert np.isnan(speeds[1]).tolist() == [False] * 5 + [True] * 4


def test_a_hundred_frames_give_a_window_each_and_the_majority_wins():
    dataset = WindowDataset([Landmarks(np.ones((n, 1, 21, 3), np.float32), 20) for n in (5, 100)], WINDOWING)
    positions = dataset.positions(dataset.layout(Span(Step("", 0, 5, ""), 1, 0, 100)))
    assert (positions.shape, positions.min(), positions.max()) == ((100, 17), 5, 104)
    assert vote(np.array([[0.6, 0.4], [0.6, 0.4], [0, 1]])) == (0, pytest.approx(0.4))


def test_actions_are_recognised_as_they_happen_and_not_where_the_hand_is_away(lstm):
    card, (points, rows), taken = read_card(lstm, "actions"), recording(21, fps=30), []
    timed = enumerate(np.concatenate([points, np.full((90, 1, 21, 3), np.nan, np.float32)]))
    moments = at_even_rate((taken.append(n / 30) or (n / 30, own) for n, own in timed), card.windowing.fps)
    network = load_network(lstm, card)
    found = [
        (step, taken[-1]) for step in actions_in(moments, card, lambda w: probabilities_of(network, w[None])[0], "x")
    ]
    long = [step for step, _ in found if step.end_s - step.start_s > 0.25]
    assert [step.label for step in long] == [label for *_, label in rows]
    assert [step.end_s for step in long] == pytest.approx([end for _, end, _ in rows], abs=0.3)
    assert all(0 <= now - step.end_s < 0.8 for step, now in found)


def test_an_outage_has_no_action_and_gives_the_network_nothing_to_catch_up_on():
    card = SimpleNamespace(classes=["pick"], windowing=Windowing(window=16, step=1, fps=10, hands=1, joints="all"))
    timed, asked = [(at / 10, np.ones((1, 21, 3), np.float32)) for at in (*range(20), *range(620, 640))], []
    found = list(actions_in(at_even_rate(timed, 10), card, lambda window: asked.append(1) or np.ones(1), "x"))
    assert [time for step in found for time in (step.start_s, step.end_s)] == pytest.approx([0, 2, 62, 64], abs=0.5)
    assert len(asked) < 60


def test_spans_and_recordings_with_no_hand_get_no_action(lstm, work, tmp_path):
    points = recording(3)[0]
    points[:40] = 0
    np.savez(tmp_path / "a.npz", points=points, fps=20)
    np.savez(tmp_path / "b.npz", points=points * np.nan, fps=20)
    (tmp_path / "a.csv").write_text("video,start_s,end_s\na,0,2\na,2,3")
    (tmp_path / "b.csv").write_text("video,start_s,end_s,label\nb,0,2,x\nb,2,3,y")
    empty, seen = classify(lstm, tmp_path, tmp_path / "a.csv")
    assert (empty.label, empty.confidence, seen.label in ACTIONS) == ("background", 0, True)
    for command in (partial(classify, lstm), lambda *given: train_actions(*given, tmp_path / "model")):
        with pytest.raises(InputError, match="no hands"):
            command(tmp_path, tmp_path / "b.csv")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"points": np.ones((9, 21, 3)), "fps": 20}, "must have the shape"),
        ({"points": np.ones((9, 1, 21, 3)), "fps": 0}, "above 0"),
        ({"points": np.array([{}]), "fps": 20}, "not a landmarks file"),
        ({"points": np.ones((9, 1, 21, 3)), "fps": 20, "format": 9}, "format 9"),
    ],
)
def test_a_wrong_landmarks_file_is_named(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        load_landmarks(tmp_path / "a.npz")


def test_copies_and_other_spellings_of_a_recording_are_on_one_side_of_the_split():
    recordings = [Landmarks(recording(seed)[0], 20) for seed in (0, 0, 1, 2, 3)]
    names = [(0, "a"), (0, "a.mp4"), (1, "a copy"), (2, "b"), (2, "b"), (3, "c"), (3, "c"), (4, "d"), (4, "d")]
    spans = [Span(Step(name, at, at + 1, "reach"), number, at, at + 1) for at, (number, name) in enumerate(names)]
    held = [split_spans(spans, recordings, seed)[1] for seed in range(20)]
    assert {sum(span.recording < 2 for span in own) for own in held} == {0, 3}


def test_copies_of_a_recording_under_two_subjects_are_on_one_side_of_the_split():
    recordings = [Landmarks(recording(seed)[0], 20) for seed in (0, 0, 1, 2, 3)]
    spans = [Span(Step(name, 0, 1, "reach", name), number, 0, 20) for number, name in enumerate("abcde")]
    held = [split_spans(spans, recordings, seed)[1] for seed in range(20)]
    assert {sum(span.recording < 2 for span in own) for own in held} == {0, 2}


def test_pretraining_goes_on_past_broken_files_and_names_them(work, tmp_path, cli):
    takes = shutil.copytree(work / "takes", tmp_path / "takes")
    (takes / "empty.mp4").touch()
    np.savez_compressed(takes / "rotten.npz", points=recording(0)[0], fps=20)
    whole = (takes / "rotten.npz").read_bytes()
    (takes / "rotten.npz").write_bytes(whole[:70] + b"\xff" * 200 + whole[270:])
    predicted = cli("pretrain", takes, "--out", tmp_path / "base", "--iterations", 1, code=3).stderr
    assert (predicted.count("Not read in full"), "empty.mp4" in predicted, "rotten.npz" in predicted) == (2, True, True)
    assert read_card(tmp_path / "base", "pretrained").reconstruction


def test_a_training_that_failed_gives_no_leave_to_overwrite_a_file(work, tmp_path):
    (tmp_path / "wrong.csv").write_text("video,start_s,end_s,label\nnone,0,1,x\nnone,1,2,y")
    with pytest.raises(InputError, match="there is no 'none'"):
        train_actions(work / "takes", tmp_path / "wrong.csv", tmp_path)
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match="would be overwritten"):
        train_actions(work / "takes", work / "train.csv", tmp_path, ActionSettings(steps=1))


@pytest.mark.slow
def test_paths_may_be_strings_and_a_stream_plain_tuples_and_the_card_keeps_its_keys(work, tmp_path, monkeypatch):
    monkeypatch.chdir(work)
    base, model = str(tmp_path / "base"), str(tmp_path / "model")
    lf.pretrain("takes", base, "train.csv", lf.ActionSettings(steps=1))
    lf.train_actions("takes", "train.csv", model, lf.ActionSettings(steps=1, pretrained=base))
    assert len(lf.classify(model, "later", "test.csv")) == len(read_steps("test.csv"))
    assert json.loads((tmp_path / "model" / "card.json").read_text())["habits"]["follows"]
    recognizer, stream = lf.Recognizer(model), ((at, at / 20, np.zeros((48, 64, 3), np.uint8)) for at in range(3))
    assert (list(recognizer.actions(stream, "dark")), recognizer.frames) == ([], 3)
