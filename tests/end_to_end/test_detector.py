"""Training a detector on the conveyor's own labels, and running it."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import av
import cv2
import numpy as np
import onnxruntime
import pytest
from decided import ACCEPTED, decided_run, write_photos
from footage import belt_with, write_video
from places import ROOT, unpack
from results import boxes_of
from reviewing import answer, complete, queue_of
from rtsp import camera

from labelfactory.core.errors import InputError
from labelfactory.core.geometry import iou
from labelfactory.core.progress import Progress
from labelfactory.demo.conveyor import render_conveyor, with_rails
from labelfactory.detector.detector import Detector
from labelfactory.detector.training import DetectorSettings, train_on_datasets
from labelfactory.media.sampling import Sampling
from labelfactory.pipeline.detect import detect
from labelfactory.pipeline.expand import expand
from labelfactory.pipeline.learning import learn
from labelfactory.pipeline.review import freeze_test_set
from labelfactory.pipeline.train import give_second_opinion
from labelfactory.quality.evaluation import score_against
from labelfactory.run.folder import Run

SCENE, (GEAR, BRACKET) = belt_with(("gear", 60, 90), ("bracket", 420, 200), seed=7)


@pytest.fixture(scope="module")
def model(finished_conveyor, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    train_on_datasets([finished_conveyor / "run"], folder, DetectorSettings(steps=90))
    return folder


@pytest.fixture(scope="module")
def later(tmp_path_factory):
    folder = tmp_path_factory.mktemp("later")
    render_conveyor(folder / "later.mp4", folder / "truth.json", seconds=10)
    return folder


@pytest.mark.parametrize("runtime", ["openvino", "onnxruntime"])
def test_the_detector_finds_and_tracks_parts_in_later_footage_without_torch(model, later, tmp_path, cli, runtime):
    arguments = ["--out", tmp_path, "--start", 6, "--every-frame", "--runtime", runtime, "--video"]
    imports = cli(
        "detect", model, later / "later.mp4", *arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    ).stderr
    assert f" {runtime}\n" in imports
    assert " torch\n" not in imports
    assert "openvino_telemetry." not in imports
    assert score_against(Run.open(tmp_path).decisions(), later / "truth.json").overall.f1 >= 0.85
    boxes = boxes_of(tmp_path)["annotations"]
    assert len({box["track_id"] for box in boxes}) < len(boxes) / 4
    with av.open(next(tmp_path.glob("drawn-videos/*.mp4"))) as video:
        assert [frame.time for frame in video.decode(video=0)] == pytest.approx(np.arange(40) / 10)


def test_the_folder_has_a_card_and_a_report_that_says_whose_labels_it_scores(model):
    assert sorted(path.name for path in model.glob("[!.]*")) == [
        "card.json",
        "familiarity.safetensors",
        "model-fixed-size.onnx",
        "model.onnx",
        "pictures-seen.safetensors",
        "report.html",
    ]
    page = (model / "report.html").read_text()
    assert all(
        text in page for text in ("machine-made and were not reviewed", "<polyline", "Confusion matrix", "data:image")
    )
    assert not any(str(ROOT).encode() in own.read_bytes() for own in model.glob("*.onnx"))


def require_same_in_opencv(model):
    fixed = str(model / "model-fixed-size.onnx")
    shape, framing = onnxruntime.InferenceSession(fixed).get_inputs()[0].shape, Detector(model).card.preprocessing
    assert shape[3] == framing.long_side > shape[2]
    (network := cv2.dnn.readNetFromONNX(fixed)).setInput(pixels := np.random.default_rng(0).random(shape, np.float32))
    wanted = onnxruntime.InferenceSession(model / "model.onnx").run(None, {"images": pixels})[0]
    np.testing.assert_allclose(network.forward(), wanted, rtol=1e-3, atol=1e-3)


def test_opencv_runs_the_network_as_onnxruntime_does(model):
    require_same_in_opencv(model)


def test_the_manuals_example_runs_with_onnxruntime_alone(model, tmp_path):
    manual = (ROOT / "docs" / "detector.md").read_text()
    example = re.search(r"```python\n(import json.*?)```", manual, re.DOTALL)[1]
    SCENE.save(tmp_path / "scene.png")
    forbidden = "import sys; sys.modules.update(labelfactory=None, torch=None)\n"
    command = [sys.executable, "-c", forbidden + example, model, tmp_path / "scene.png"]
    rows = [
        line.split() for line in subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    ]
    found = {name: [float(edge) for edge in corners] for name, *corners in rows}
    assert len(rows) == 2
    assert np.diag(iou(np.array([found["gear"], found["bracket"]]), np.array([GEAR, BRACKET]))).min() > 0.6


def test_a_stream_of_arrays_gets_boxes_with_steady_tracks(model):
    pictures = (np.asarray(belt_with(("gear", 60 + 12 * step, 90), seed=7)[0]) for step in range(5))
    assert [boxes["track"].tolist() for _, boxes in Detector(model).follow(pictures)] == [[0]] * 5


def test_a_run_of_detect_can_be_reviewed_and_then_has_a_dataset(model, later, tmp_path, finished_conveyor):
    run = Run.open(detect(model, [later / "later.mp4"], tmp_path / "run").run)
    assert not run.dataset.exists()
    box = next(box["box_id"] for box in queue_of(run) if box["state"] == "accepted")
    answer(run, {box: "reject"})
    changes = learn(run)
    assert changes.after.accepted == changes.before.accepted - 1
    assert "MobileNetV3" in (run.dataset / "DATASET_CARD.md").read_text()
    with pytest.raises(InputError, match="is a run of `detect`"):
        expand([later / "later.mp4"], finished_conveyor / "templates", run.folder)
    with pytest.raises(InputError, match="is a run of `expand`"):
        detect(model, [later / "later.mp4"], finished_conveyor / "run")


def test_disagreements_head_the_queue_until_they_have_a_verdict(model, conveyor):
    run = Run.open(conveyor / "run")
    gears = [box["box_id"] for box in boxes_of(run.folder)["annotations"] if box["category_id"] == 2]
    answer(run, dict.fromkeys(gears[:20], "reject"))  # This teaches the run to drop the other gears.
    assert learn(run).lost > 5
    contested = give_second_opinion(model, run)
    assert contested > 5
    queue = queue_of(run, 5, reviewer="first")
    assert {box["box_id"] for box in queue} <= set(gears[20:])
    answer(run, {box["box_id"]: "gear" for box in queue})
    assert give_second_opinion(model, run) == contested - 5


def test_a_comparison_says_how_many_frames_it_covers_and_one_of_none_is_no_agreement(tmp_path):
    unpack("detector-format-1.tar.xz", tmp_path)
    write_photos(tmp_path / "work" / "media", ["a.png", "b.png"])
    run, progress, said = decided_run(tmp_path / "work", lambda *_: [((9, 9, 40, 40), 0, ACCEPTED)]), Progress(), []
    progress.say = said.append
    complete(run, 0)
    give_second_opinion(tmp_path / "model", run, progress)
    assert said == [f"The detector was compared with {run.folder} on 1 frame."]
    complete(run, 1)
    with pytest.raises(InputError, match="marked complete"):
        give_second_opinion(tmp_path / "model", run)


def test_eval_compares_models_on_a_test_set_that_they_have_not_seen(model, later, conveyor, tmp_path, cli):
    owner = Run.open(detect(model, [later / "later.mp4"], tmp_path / "run", Sampling(start=5)).run)
    complete(owner, 0)
    freeze_test_set(owner)
    strict = Path(shutil.copytree(model, tmp_path / "strict"))
    (strict / "card.json").write_text(json.dumps(json.loads((model / "card.json").read_text()) | {"cut": 1}))
    scores = json.loads(cli("eval", model, strict, "--test-set", owner.folder, "--json").stdout)
    assert (scores[str(model)]["f1"], scores[str(strict)]["f1"]) == (1, 0)

    complete(seen := Run.open(conveyor / "run"), 0)
    freeze_test_set(seen)
    assert "was trained on or beside every test frame" in cli("eval", model, "--test-set", seen.folder, code=2).stderr


def test_a_damaged_model_is_refused_before_any_work(model, later, tmp_path, cli):
    broken = Path(shutil.copytree(model, tmp_path / "model"))
    os.truncate(broken / "model.onnx", 1000)
    assert "missing or damaged" in cli("detect", broken, later, "--out", tmp_path / "run", code=2).stderr
    (broken / "card.json").write_text("{")
    assert "is damaged" in cli("detect", broken, later, "--out", tmp_path / "run", code=2).stderr
    assert not (tmp_path / "run").exists()


def test_ultralytics_trains_a_model_that_detect_runs(finished_conveyor, later, tmp_path, cli):
    trainer = ["--trainer", "ultralytics", "--model", "yolo11n.yaml", "--iterations", 1]
    cli("train", "detector", finished_conveyor / "run" / "dataset", "--out", tmp_path / "model", *trainer, cwd=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    detector = Detector(tmp_path / "model")
    assert (detector.card.classes, detector.card.architecture) == (
        ["bracket", "gear"],
        "Ultralytics yolo11n (AGPL-3.0)",
    )
    require_same_in_opencv(tmp_path / "model")
    # Random weights find nothing, but their faint boxes must still cover the picture in its own pixels.
    centres = detector.find(SCENE, threshold=1e-9).xyxy.reshape(-1, 2, 2).mean(axis=1)
    assert np.ptp(centres, axis=0) == pytest.approx(SCENE.size, rel=0.25)
    assert detect(tmp_path / "model", [later / "later.mp4"], tmp_path / "run", Sampling(end=1)).result.total.frames == 2


def test_parts_are_counted_alike_in_a_file_and_on_a_live_stream(model, tmp_path, cli):
    pictures = [belt_with(("gear", np.clip(12 * step - 140, 40, 500), 90), seed=7)[0] for step in range(80)]
    write_video(tmp_path / "belt.mp4", pictures := list(map(with_rails, pictures)))
    cli("detect", model, tmp_path / "belt.mp4", "--out", tmp_path / "run", "--line", "320,0,320,360")
    (row,) = csv.DictReader((tmp_path / "run" / "events.csv").read_text().splitlines())
    assert (row["where"], row["event"], row["class"]) == ("line 1", "cross right", "gear")
    with camera(pictures, "line:s3cret") as server:
        address, out = f"rtsp://line:s3cret@{server.host}/belt", tmp_path / "live"
        done = cli("detect", model, address, "--line", "320,0,320,360", "--end", 5.5, "--out", out)
    (event,) = map(json.loads, done.stdout.splitlines())
    assert (event["event"], event["class"], event["video"]) == ("cross right", "gear", f"rtsp://{server.host}")
    assert 0 < (datetime.now().astimezone() - datetime.fromisoformat(event["time"])).total_seconds() < 60
    assert (out / "events.jsonl").read_text() == done.stdout
    assert "s3cret" not in done.stdout + done.stderr
