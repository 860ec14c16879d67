"""The training loop, and what a detector is fed. No pretrained model is needed."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from decided import write_dataset
from PIL import Image
from scipy import ndimage

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.geometry import iou
from labelfactory.core.progress import SILENT
from labelfactory.detector import augmenting
from labelfactory.detector.augmenting import Cropper, TrainingCrop
from labelfactory.detector.batches import Batches
from labelfactory.detector.examples import read_examples
from labelfactory.detector.framing import Framing, framing_for
from labelfactory.detector.inference import find_boxes
from labelfactory.detector.network import detection_loss
from labelfactory.models.device import choose_device
from labelfactory.training import loop
from labelfactory.training.history import Budget


def fit_line(checkpoint, die_at=None, qualities=None, outputs=1, bias=True):
    torch.manual_seed(0)
    model, calls = torch.nn.Linear(3, outputs, bias), iter(range(10**6))

    def loss(random):
        if next(calls) == die_at:
            raise KeyboardInterrupt
        points = torch.tensor(random.normal(size=(8, 3)), dtype=torch.float32)
        return (model(points)[:, 0] - points.sum(dim=1)).square().mean()

    scores = iter(qualities or [1] * 8)
    task = loop.Task(model, torch.optim.AdamW(model.parameters(), 0.1), loss, lambda: next(scores), "line")
    history = loop.train(task, Budget(steps=80), choose_device("cpu", "float32"), checkpoint, 0, SILENT)
    return history, model.weight.tolist(), next(calls)


def test_training_that_is_killed_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_SAVE_EVERY_S", -1)
    with pytest.raises(KeyboardInterrupt):
        fit_line(tmp_path / "killed", die_at=35)
    _, weights, steps = fit_line(tmp_path / "killed")
    assert (weights, steps) == (fit_line(tmp_path / "whole")[1], 45)
    assert weights[0] == pytest.approx([1, 1, 1], abs=0.05)


@pytest.mark.parametrize(("before", "after"), [({}, {"outputs": 2}), ({}, {"bias": False}), ({"bias": False}, {})])
def test_a_checkpoint_whose_weights_do_not_fit_counts_as_none(tmp_path, before, after):
    fit_line(tmp_path / "other", **before)
    assert fit_line(tmp_path / "other", **after)[1:] == fit_line(tmp_path / "none", **after)[1:]


def test_earlier_weights_are_kept_only_if_clearly_better(tmp_path):
    worse, noisy = (fit_line(tmp_path / str(last), qualities=[0.5, 0.9] + [last] * 6) for last in (0.8, 0.89))
    assert (worse[0].best_step, noisy[0].best_step) == (20, 80)
    assert worse[1] != noisy[1]


def test_datasets_join_by_class_name_and_each_speaks_only_for_its_own(tmp_path):
    first = write_dataset(tmp_path / "a", "[no, nut]", ["0 .5 .5 .5 .5\n1 .1 .1 .1 .1", ""])
    second = write_dataset(tmp_path / "b", "[nut]", ["0 .5 .5 .2 .2"], "path: /elsewhere\ntrain: ../images/train\n")
    examples = read_examples([first, second / "data.yaml"], [], SILENT)
    assert examples.classes == ["no", "nut"]
    assert [(e.boxes["class_id"].tolist(), e.class_ids) for e in examples.train] == [
        ([0, 1], (0, 1)),
        ([], (0, 1)),
        ([1], (1,)),
    ]
    assert examples.train[0].boxes.xyxy[0].tolist() == [40, 24, 120, 72]
    assert read_examples([first], ["no"], SILENT).train[0].ignored.tolist() == [[40, 24, 120, 72]]


@pytest.mark.parametrize(
    ("labels", "entry", "message"),
    [
        ([""], "train: images/train\n", "has no boxes to train on"),
        (["0 .5 .5 .5 .5"], "train: images/train\n", "has no training boxes of nut"),
        (["2 .5 .5 .5 .5"], "train: images/train\n", "line 1: the class 2 is not among"),
        (["0 .5 .5 .5 .5"], "train: pictures\n", "names 'pictures' as its train images"),
    ],
)
def test_a_dataset_that_cannot_teach_is_refused(tmp_path, labels, entry, message):
    with pytest.raises(InputError, match=message):
        read_examples([write_dataset(tmp_path, "[bolt, nut]", labels, entry)], [], SILENT)


def test_a_crops_boxes_stay_on_their_parts_through_every_turn_and_mirror(tmp_path):
    folder = write_dataset(tmp_path, "[nut]", ["0 .25 .25 .25 .2", "0 .75 .5 .1 .5"])
    for number, corners in enumerate([(50, 45, 150, 105), (280, 75, 320, 225)]):
        picture = Image.new("RGB", (400, 300))
        picture.paste("white", corners)
        picture.save(folder / "images" / "train" / f"{number}.png")
    examples = read_examples([folder], [], SILENT).train
    cropper, random, checked = Cropper(examples, framing_for(examples)), np.random.default_rng(0), 0
    assert cropper.turns
    assert cropper.mirrors
    for crop in (cropper.draw(random) for _ in range(60)):
        if len(crop.boxes):
            rows, columns = np.nonzero(crop.pixels.min(axis=2) > 150 * (crop.pixels.max() / 255) + 50)
            assert (
                iou(crop.boxes.xyxy, np.array([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]])) > 0.85
            )
            checked += 1
    assert checked > 30


def test_batches_made_ahead_are_the_same_and_a_dataset_too_large_for_memory_is_gone_through(tmp_path, monkeypatch):
    monkeypatch.setattr(augmenting, "_CACHED_BYTES", 0)
    examples, read = read_examples([write_dataset(tmp_path, "[nut]", ["0 .5 .5 .5 .5"] * 20)], [], SILENT).train, []
    ahead = Batches(Cropper(examples, framing_for(examples)), 32, 1, seed=3, ahead=4)
    expected = [ahead.at(step) for step in (0, 1, 2)][-1]
    ahead.close()
    monkeypatch.setattr(augmenting, "read_photo", lambda path: read.append(path) or Image.open(path))
    batches = Batches(Cropper(examples, framing_for(examples)), 32, 1, seed=3, ahead=0)
    assert all(map(np.array_equal, [batches.at(step) for step in range(16)][2], expected))
    assert len(set(read)) == 20 > len(read) - 5


def test_the_loss_never_reads_a_value_back_from_its_device():
    crop = TrainingCrop(np.zeros(0), Boxes([[8, 8, 40, 40]], class_id=[1]), np.zeros((0, 4)), (0, 1))
    batch = Batches(SimpleNamespace(side=64, draw=lambda *_: crop), 2, 2, seed=0, ahead=0).at(0)
    # This device holds no values, so reading one raises.
    assert detection_loss(torch.zeros(2, 4 + 2, 8, 8, device="meta"), batch).shape == ()


def test_doubtful_regions_and_unlabelled_classes_are_not_taught_as_background():
    dense = torch.zeros(1, 4 + 2, 8, 8, requires_grad=True)
    crop = TrainingCrop(np.zeros(0), Boxes([], class_id=np.zeros(0, int)), np.array([[0, 0, 32, 64]]), (0,))
    batch = Batches(SimpleNamespace(side=64, draw=lambda *_: crop), 1, 2, seed=0, ahead=0).at(0)
    detection_loss(dense, batch).backward()
    pushed = dense.grad[0, 4:] != 0
    assert pushed[0, :, 4:].all()
    assert not pushed[0, :, :4].any()
    assert not pushed[1].any()


@pytest.mark.parametrize("seed", range(8))
def test_tiles_find_each_part_once_wherever_the_seams_fall(seed):
    def infer(pixels):
        """Boxes each white square that it sees, whole or cut."""
        found = ndimage.find_objects(ndimage.label(pixels[0, 0] > 0.9)[0])
        rows = [
            [(x.start + x.stop) / 2, (y.start + y.stop) / 2, x.stop - x.start, y.stop - y.start, 0.9] for y, x in found
        ]
        return np.reshape(rows, (-1, 5)).T[None]

    picture, shift = Image.new("RGB", (1000, 700)), np.random.default_rng(seed).integers(0, 50, 2)
    parts = np.array([[x, y, x + 40, y + 40] for x in range(0, 900, 61) for y in range(0, 600, 67)]) + np.tile(shift, 2)
    for corners in parts.tolist():
        picture.paste("white", corners)
    found = find_boxes(picture, infer, Framing(long_side=1000, tile_side=320, part_side=40), 0.5)
    assert sorted(found.xyxy.tolist()) == sorted(parts.tolist())


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("\n  0: screw #4\n  1: screw #6", "line 3: the # after 'screw'"),
        ("[null, nut]", "line 2: names: one is empty"),
        ("bolt", "line 2: names: give the class names as a list"),
    ],
)
def test_class_names_that_yaml_would_lose_are_refused_by_line(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        read_examples([write_dataset(tmp_path, names, ["0 .5 .5 .5 .5"])], [], SILENT)


def test_no_dataset_validates_on_footage_that_another_trains_on(tmp_path):
    def dataset(name, **times):
        entry = "train: images/train\nval: images/val\n"
        folder = write_dataset(tmp_path / name, "[nut]", ["0 .5 .5 .5 .5"], entry)
        (folder / "images" / "val").mkdir()
        Image.new("RGB", (64, 64), name).save(folder / "images" / "val" / "0.png")
        images = {f"images/{split}/0.png": {"masked": [], "digest": "d", "time_s": at} for split, at in times.items()}
        (folder / "contents.json").write_text(json.dumps({"images": images}))
        return folder

    examples = read_examples([dataset("red", train=0, val=30), dataset("blue", train=31, val=32)], [], SILENT)
    assert [example.path.parts[-4] for example in examples.val] == ["blue"]
