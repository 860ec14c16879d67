"""Training and running a segmenter on features, landmarks and real video files."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from footage import belt_with, write_video
from gestures import write_recordings

import labelfactory as lf
from labelfactory.core.errors import InputError
from labelfactory.core.steps import Step, read_steps, write_steps
from labelfactory.media.catalogue import by_recording
from labelfactory.segmentation.dataset import find_labeled_files, held_out
from labelfactory.segmentation.decoding import StepPrior, Weights, decode, segments_of, without_unseen_steps
from labelfactory.segmentation.features.extractor import FeatureExtractor
from labelfactory.segmentation.grid import load_grid, run_grid
from labelfactory.segmentation.learning.trainer import SegmenterTrainer
from labelfactory.segmentation.metrics import score_labels, score_steps
from labelfactory.segmentation.segmenting import segment
from labelfactory.segmentation.settings import FeatureSettings, SegmenterSettings
from labelfactory.segmentation.stillness import Stillness
from labelfactory.segmentation.stretches import known_frames, longest_pause_s, stretches_of_one_look
from labelfactory.segmentation.training import train_segmenter

LABELS = ("pick", "place", "=screw <b>", "check")


def write_features(folder, name, order, seed=0):
    """At two columns a second. Return the steps."""
    random = np.random.default_rng(seed)
    labels = np.repeat(order, random.integers(12, 20, len(order)))
    folder.mkdir(exist_ok=True)
    np.save(folder / f"{name}.npy", (2 * np.eye(8)[labels] + random.normal(0, 1, (len(labels), 8))).T)
    return [Step(name, start / 2, end / 2, LABELS[at], f"person {seed % 3}") for at, start, end in segments_of(labels)]


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("segmenting")
    takes = [write_features(folder / "features", f"take {seed}", [0, 1, 2, 3] * 2, seed) for seed in range(6)]
    write_steps(folder / "steps.csv", [step for own in takes for step in own])
    return folder


def trained(work, out, **choices):
    return train_segmenter(work / "features", work / "steps.csv", out, SegmenterSettings(fps=2, steps=30, **choices))


@pytest.fixture(scope="module")
def tcn(work):
    trained(work, work / "tcn")
    return work / "tcn"


def accuracy(truth, found, fps=2):
    return score_steps(by_recording(truth, Path()), by_recording(found, Path()), fps).accuracy


def test_a_skipped_step_is_not_invented_and_the_table_goes_on_to_a_study(tcn, tmp_path, cli):
    order = [0, 1, 2, 3, 0, 2, 3, 0, 1, 2, 3]
    truth = write_features(tmp_path, "shift", order, 10)
    cli("segment", tcn, tmp_path / "shift.npy", "--out", tmp_path / "found.csv", "--subject", "night")
    found = read_steps(tmp_path / "found.csv")
    assert [step.label for step in found] == [LABELS[at] for at in order]
    assert accuracy(truth, found) > 90
    assert all(0 < step.confidence <= 1 and step.subject == "night" for step in found)
    cli("study", tmp_path / "found.csv", "--out", tmp_path / "study")
    summary = json.loads((tmp_path / "study" / "summary.json").read_text())
    assert (summary["cycles"], [own["missing"] for own in summary["irregular"]]) == (3, [["place"]])
    assert "=screw &lt;b&gt;" in (tcn / "report.html").read_text()


def test_a_recording_of_several_pieces_at_another_rate_keeps_its_times(tcn, tmp_path):
    truth = write_features(tmp_path, "shift", [0, 1, 2, 3] * 60, 11)
    np.save(tmp_path / "shift.npy", np.load(tmp_path / "shift.npy").repeat(3, axis=1))
    assert accuracy(truth, segment(tcn, [tmp_path], fps=6).steps) > 90


@pytest.mark.parametrize("model", ["bilstm", "transformer"])
def test_the_other_models_learn_with_a_subject_left_out(work, tmp_path, model):
    card = trained(work, tmp_path, model=model, leave_out="person 1")
    assert list(card.validation.by_subject) == ["subject 2"]
    assert "person 1" not in (tmp_path / "card.json").read_text() + (tmp_path / "report.html").read_text()
    # The network alone, without the linear model or the decoder.
    assert card.training.checks[-1].quality > 0.6


def test_a_search_tries_other_shapes_and_keeps_the_best(work, tmp_path):
    card = train_segmenter(work / "features", work / "steps.csv", tmp_path, SegmenterSettings(fps=2, steps=3, trials=2))
    assert len({str(trial.config) for trial in card.trials}) == 3
    assert card.config == max(card.trials, key=lambda trial: trial.objective).config


def test_a_stopped_training_resumes_to_the_same_model(work, tcn, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(SegmenterTrainer, "finish", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            trained(work, tmp_path)
    trained(work, tmp_path)
    assert (tmp_path / "model.safetensors").read_bytes() == (tcn / "model.safetensors").read_bytes()


def test_an_ms_tcn_folder_needs_no_table_and_only_its_split_is_read(tmp_path):
    for name in ("groundTruth", "splits"):
        (tmp_path / name).mkdir()
    for seed in range(3):
        steps = write_features(tmp_path / "features", f"v{seed}", [0, 1, 3], seed)
        lines = [step.label for step in steps for _ in range(round(2 * (step.end_s - step.start_s)))]
        (tmp_path / "groundTruth" / f"v{seed}.txt").write_text("\n".join(lines) + "\n")
    (tmp_path / "features" / "v2.npy").write_text("not in the split")
    (tmp_path / "splits" / "train.split2.bundle").write_text("v0.txt\r\nv1.txt\r\n")
    card = train_segmenter(tmp_path, None, tmp_path / "model", SegmenterSettings(steps=5), split=2)
    assert card.classes == ["background", "check", "pick", "place"]


def test_wrong_features_are_named(work, tcn, tmp_path):
    with pytest.raises(InputError, match="Give --fps"):
        train_segmenter(work / "features", work / "steps.csv", tmp_path / "model")
    with pytest.raises(InputError, match=r"row \d+ runs to .* Check --fps"):
        train_segmenter(work / "features", work / "steps.csv", tmp_path / "model", SegmenterSettings(fps=15))
    np.save(tmp_path / "turned.npy", np.zeros((100, 8)))
    with pytest.raises(InputError, match="has 100 dimensions, instead of 8"):
        segment(tcn, [tmp_path / "turned.npy"])
    (tmp_path / "broken.npy").write_text("no array")
    found = segment(tcn, [tmp_path / "broken.npy", work / "features" / "take 0.npy"])
    assert (len(found.problems), len(found.steps)) == (1, 8)


def test_landmarks_at_several_rates_are_segmented_and_no_hands_give_no_steps(tmp_path):
    table = write_recordings(tmp_path / "in", tmp_path / "steps.csv", range(6), rates=(20, 30))
    train_segmenter(tmp_path / "in", table, tmp_path / "model", SegmenterSettings(steps=40))
    truth = read_steps(write_recordings(tmp_path / "new", tmp_path / "truth.csv", [7], rates=(25,)))
    np.savez(tmp_path / "new" / "nobody.npz", points=np.full((50, 1, 21, 3), np.nan), fps=20)
    (tmp_path / "new" / "empty.npz").touch()
    segmented = segment(tmp_path / "model", [tmp_path / "new"])
    found, problems = segmented.steps, segmented.problems
    assert ["empty.npz" in problem for problem in problems] == [True]
    assert {step.video for step in found} == {"take 7.npz"}
    assert accuracy(truth, found, 20) > 75


def write_take(path, kinds, seed, blank=0):
    """Two seconds of each kind of thing, crossing the belt."""
    things = [()] * blank + [((kind, 10 + 5 * at, 20),) for kind in kinds for at in range(10)]
    write_video(path, [belt_with(*own, size=(160, 96), seed=seed, side=50)[0] for own in things], rate=5)
    return [Step(path.name, 2 * at, 2 * at + 2, kind) for at, kind in enumerate(kinds)]


@pytest.fixture(scope="module")
def videos(pretrained, tmp_path_factory):
    folder, kinds = tmp_path_factory.mktemp("videos"), ["gear", "cap", "tag"]
    takes = [write_take(folder / "in" / f"take{seed}.mp4", kinds, seed) for seed in range(3)]
    write_steps(folder / "steps.csv", [step for own in takes for step in own])
    return folder


def test_videos_are_segmented_by_what_they_show_and_their_features_are_cached(videos, tmp_path, cli, monkeypatch):
    model = tmp_path / "model"
    cli("train", "segmenter", videos / "in", "--steps", videos / "steps.csv", "--out", model, "--iterations", 10)
    truth = write_take(tmp_path / "new.mp4", ["tag", "gear", "cap"], 5)
    found = segment(model, [tmp_path / "new.mp4"]).steps
    assert accuracy(truth, found, 5) > 85
    monkeypatch.delattr(FeatureExtractor, "for_batches")
    assert segment(model, [tmp_path / "new.mp4"]).steps == found


@pytest.mark.slow
def test_a_second_camera_is_paired_by_name_and_shifted_by_its_offset(tmp_path):
    def take(name, kinds, seed):
        write_video(tmp_path / f"{name}-top.mp4", [belt_with(size=(160, 96))[0]] * 30, rate=5)
        side = write_take(tmp_path / f"{name}-side.mp4", kinds, seed, blank=10)
        return [replace(step, video=f"{name}-top.mp4") for step in side]

    write_steps(tmp_path / "steps.csv", take("a", ["gear", "cap", "tag"], 0) + take("b", ["cap", "gear", "tag"], 1))
    features = FeatureSettings(kinds=["frozen"], views=["overview"], cameras={"top": 0, "side": 2})
    train_segmenter(tmp_path, tmp_path / "steps.csv", tmp_path / "model", SegmenterSettings(features=features, steps=5))
    truth = take("c", ["tag", "cap", "gear"], 2)
    assert accuracy(truth, segment(tmp_path / "model", [tmp_path / "c-top.mp4"]).steps, 5) > 85
    (tmp_path / "c-side.mp4").unlink()
    with pytest.raises(InputError, match="no partner from the camera 'side'"):
        segment(tmp_path / "model", [tmp_path / "c-top.mp4"])


def test_a_recipe_ranks_its_grid_of_learnt_features(videos, tmp_path):
    assert len(load_grid("paper").features) == 3
    (tmp_path / "grid.yaml").write_text(
        "Features: [tuned, [scratch, landmarks]]\nviews: [[overview, hands]]\nmodels: TCN"
    )
    grid = load_grid(str(tmp_path / "grid.yaml"))
    cells, _ = run_grid(videos / "in", videos / "steps.csv", tmp_path / "grid", grid, SegmenterSettings(steps=12))
    assert {cell.features for cell in cells} == {"tuned", "scratch+landmarks"}
    assert cells[0].scores.f1[50] >= cells[1].scores.f1[50]
    assert cells[0].scores.accuracy > 80


@pytest.mark.parametrize("seed", range(5))
def test_decoding_removes_flicker_and_needs_a_step_to_be_seen(seed):
    random, prior = np.random.default_rng(seed), StepPrior.of([np.repeat([0, 1, 2, 3], 20)] * 30, 4)
    truth = np.repeat([0, 1, 3], 20)
    noisy = np.where(random.random(60) < 0.1, random.choice([0, 1, 3], 60), truth)
    labels = decode(np.eye(4)[noisy, :, None] / 2, prior, Weights(), np.eye(4, dtype=bool)[noisy])
    assert [label for label, _, _ in segments_of(labels)] == [0, 1, 3]


def test_steps_that_look_alike_are_told_apart_by_the_order_of_their_parts():
    prior, rising = StepPrior.of([np.repeat([0, 1], 12), np.repeat([1, 0], 12)], 2), np.eye(3).repeat(4, axis=0)
    shown = np.vstack([rising[::-1], rising[::-1], rising])
    labels = decode(np.stack([shown, shown[:, ::-1]], axis=1), prior, Weights(), np.ones((36, 2), bool))
    assert segments_of(labels) == [(1, 0, 24), (0, 24, 36)]


def test_a_step_that_fits_worse_than_its_neighbours_is_shared_out_between_them():
    truth, found = np.repeat([0, 2, 3], [16, 17, 11]), np.repeat(range(4), 11)
    assert (without_unseen_steps(found, np.eye(4)[truth, :, None]) == truth).all()


def test_held_out_recordings_lower_the_weight_of_an_order_that_they_do_not_keep(tmp_path):
    def take(name, order, seed):
        steps = write_features(tmp_path, name, order, seed)
        values = np.load(tmp_path / f"{name}.npy")
        np.save(tmp_path / f"{name}.npy", values + np.random.default_rng(seed).normal(0, 3, values.shape))
        return [replace(step, subject=name) for step in steps]

    write_steps(tmp_path / "steps.csv", take("usual", [0, 1, 2, 3] * 40, 0) + take("other", [3, 2, 1, 0] * 12, 1))
    settings = SegmenterSettings(fps=2, steps=5, leave_out="other")
    assert train_segmenter(tmp_path, tmp_path / "steps.csv", tmp_path / "model", settings).weights.order < 1


def test_another_persons_offset_and_a_long_step_do_not_upset_the_features_scale(tcn, tmp_path):
    truth = write_features(tmp_path, "offset", [0, 1, 2, 3] * 3, 12)
    np.save(tmp_path / "offset.npy", np.load(tmp_path / "offset.npy") + 3 * np.eye(8)[:, [1]])
    truth += write_features(tmp_path, "long", [0, 1, 2, 3] * 2 + [0] * 60, 13)
    found = segment(tcn, [tmp_path]).steps
    for name in ("offset", "long"):
        assert accuracy(*([step for step in own if step.video.startswith(name)] for own in (truth, found))) > 90


def test_a_change_of_person_within_a_features_file_costs_little(tcn, tmp_path):
    truth = write_features(tmp_path, "shift", [0, 1, 2, 3] * 9, 14)
    values, starts = np.load(tmp_path / "shift.npy"), [round(2 * step.start_s) for step in truth]
    values[1, starts[12] : starts[24]] += 6
    values[2, starts[24] :] += 6
    for name, own in zip(("shift", *"abc"), (values, *np.hsplit(values, starts[12::12])), strict=True):
        np.save(tmp_path / f"{name}.npy", own)
    found, zeros = segment(tcn, [tmp_path]).steps, dict(zip("abc", np.divide(starts[::12], 2), strict=True))
    pieces = [
        Step("shift", s.start_s + zeros[s.video[0]], s.end_s + zeros[s.video[0]], s.label)
        for s in found
        if s.video[0] in zeros
    ]
    assert accuracy(truth, found) > accuracy(truth, pieces) - 3 > 85


def test_a_segmenter_that_saw_no_idle_time_gives_a_still_bench_no_step(tcn, tmp_path):
    truth = write_features(tmp_path, "shift", [0, 1, 2, 3] * 4, 15)
    values, at = np.load(tmp_path / "shift.npy"), round(2 * truth[8].start_s)
    still = values[:, [at - 1]] + np.random.default_rng(0).normal(0, 0.02, (8, 600))
    np.save(tmp_path / "shift.npy", np.hstack([values[:, :at], still, values[:, at:]]))
    truth[8:] = [replace(step, start_s=step.start_s + 300, end_s=step.end_s + 300) for step in truth[8:]]
    found = segment(tcn, [tmp_path]).steps
    assert ([step.label for step in found], accuracy(truth, found) > 97) == ([*LABELS] * 4, True)


def test_a_step_in_which_nothing_moved_in_training_may_be_as_still_later():
    random, labels = np.random.default_rng(0), np.repeat([1, 2, 1], [100, 40, 100])
    values = random.normal(0, 1, (240, 8)) * (labels == 1)[:, None]
    stillness = Stillness.of([(values, labels)], 5)
    assert not stillness.pauses(values, 5).any()
    assert stillness.pauses(np.insert(values, [120] * 100, 0, axis=0), 5).sum() == pytest.approx(140, abs=3)


def test_a_split_keeps_every_label_in_training():
    recordings = [[Step("", 0, 1, "rare" if at == 3 else "usual", f"s{at % 2}")] for at in range(10)]
    for seed in range(20):
        held, _ = held_out(recordings, None, seed)
        assert len(held) == 2
        assert 3 not in held


def test_the_metrics_of_a_worked_example():
    scores = score_labels([(np.array([1] * 10 + [2] * 10), np.array([1] * 3 + [2] + [1] * 2 + [2] * 14))])
    assert (scores.accuracy, scores.edit) == (75, 50)
    assert list(scores.f1.values()) == pytest.approx([200 / 3, 200 / 3, 100 / 3])


def test_a_recording_with_a_copy_is_never_held_out(tmp_path):
    steps = [step for name in "abcd" for step in write_features(tmp_path, name, [0, 1], int(name == "d"))]
    write_steps(tmp_path / "steps.csv", steps)
    labelled = find_labeled_files(tmp_path, tmp_path / "steps.csv", SegmenterSettings())
    assert [held_out([*labelled.files.values()], None, seed, labelled.copies)[0] for seed in range(9)] == [[3]] * 9


def test_a_subject_is_left_out_with_the_copies_of_their_recordings(tmp_path):
    takes = {name: write_features(tmp_path, name, [0, 1], seed) for name, seed in {"a": 0, "b": 0, "c": 1}.items()}
    write_steps(tmp_path / "steps.csv", [replace(step, subject=name) for name in takes for step in takes[name]])
    labelled = find_labeled_files(tmp_path, tmp_path / "steps.csv", SegmenterSettings())
    assert held_out([*labelled.files.values()], "a", 0, labelled.copies)[0] == [0, 1]


def test_scores_pair_recordings_as_training_does_and_name_those_left_out(tmp_path, cli):
    write_steps(tmp_path / "true.csv", [Step(name, 0, 2, "pick") for name in ("a", "b.mp4", "c.mp4", "d.mp4")])
    write_steps(tmp_path / "found.csv", [Step(name, 0, 2, "pick") for name in ("a.mp4", "day2/b.npz", "C.mp4")])
    done = cli("steps", "score", tmp_path / "found.csv", "--truth", tmp_path / "true.csv", "--json")
    assert (json.loads(done.stdout)["accuracy"], "has no rows of d" in done.stderr) == (75, True)


def test_paths_may_be_strings_and_the_card_keeps_its_keys(work, tmp_path, monkeypatch):
    monkeypatch.chdir(work)
    lf.train_segmenter("features", "steps.csv", str(tmp_path), lf.SegmenterSettings(fps=2, steps=3))
    assert {step.video for step in lf.segment(str(tmp_path), "features/take 0.npy").steps} == {"take 0.npy"}
    card = json.loads((tmp_path / "card.json").read_text())
    assert (card["intake"]["source"], card["intake"]["looks"], card["shape"]["architecture"]) == (
        "features",
        None,
        "tcn",
    )
    assert card["routine"]["follows"]


def test_the_unmarked_rest_of_a_recording_is_not_learnt_as_background(tmp_path):
    truth = write_features(tmp_path, "shift", [0, 1, 2, 3] * 40)
    write_steps(tmp_path / "steps.csv", truth[100:108])
    train_segmenter(tmp_path, tmp_path / "steps.csv", tmp_path / "model", SegmenterSettings(fps=2, steps=3))
    assert accuracy(truth, segment(tmp_path / "model", [tmp_path]).steps) > 85


def test_pauses_between_scattered_steps_are_background_and_a_long_rest_is_not():
    steps = [Step("a", 60 * at, 60 * at + 2, LABELS[at % 2]) for at in range(5)]
    assert known_frames(steps, 900, 1, longest_pause_s([steps])).tolist() == [True] * 242 + [False] * 658


@pytest.mark.parametrize(("offset", "cuts"), [(0, [0]), (1.5, [0, 80, 200])])
def test_a_recording_is_cut_where_the_same_steps_come_to_look_different(offset, cuts):
    steps = np.tile(np.repeat(range(4), 10), 7)
    values = 3 * np.eye(8)[steps] + np.random.default_rng(0).normal(0, 1, (280, 8))
    values[80:200] += offset
    assert [own.start for own in stretches_of_one_look(values, steps, 40)] == pytest.approx(cuts, abs=1)
