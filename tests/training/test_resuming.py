"""A checkpoint outlives each change that does not affect the training, and no other."""

import json
from dataclasses import replace

import pytest
from decided import write_dataset
from gestures import write_recordings
from PIL import Image
from safetensors.torch import load, save_file

from labelfactory.actions.settings import ActionSettings
from labelfactory.actions.training import pretrain, train_actions
from labelfactory.core.arrays import load_arrays
from labelfactory.core.steps import read_steps, write_steps
from labelfactory.detector.training import DetectorSettings, train_on_datasets
from labelfactory.segmentation.settings import SegmenterSettings
from labelfactory.segmentation.training import train_segmenter
from labelfactory.training import loop


@pytest.fixture
def batches_found(monkeypatch):
    """Call a training, and kill it at its first checkpoint. Return how many batches it resumed from."""
    resume, save, found = loop.resume, loop.save_checkpoint, []

    def spied(*arguments):
        history, best = resume(*arguments)
        found.append(history.steps)
        return history, best

    def save_and_die(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    def run(train, *arguments):
        with pytest.raises(KeyboardInterrupt):
            train(*arguments)
        return found[-1]

    for name, value in {"resume": spied, "save_checkpoint": save_and_die, "_SAVE_EVERY_S": -1}.items():
        monkeypatch.setattr(loop, name, value)
    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "kept"),
    [({"without": ["c", "b"]}, 1), ({"minutes": 15}, 1), ({"without": ["b"]}, 0), ({"seed": 1}, 0)],
)
def test_the_detectors_checkpoint(tmp_path, batches_found, change, kept):
    dataset = write_dataset(tmp_path / "data", "[a, b, c]", [f"{at} .5 .5 .2 .2" for at in range(3)])
    for choices, expected in (({}, 0), (change, kept)):
        settings = DetectorSettings(**{"without": ["b", "c"]} | choices)
        assert batches_found(train_on_datasets, [dataset], tmp_path / "model", settings) == expected


def renamed_subject(step):
    return replace(step, subject=step.subject.title())


def shortened(step):
    return replace(step, end_s=step.end_s - 0.2)


@pytest.mark.parametrize(
    ("train", "settings", "change", "edit", "kept"),
    [
        (train_actions, ActionSettings, {"model": "lstm"}, replace, 1),
        (train_actions, ActionSettings, {}, renamed_subject, 1),
        (train_actions, ActionSettings, {"seed": 1}, replace, 0),
        (train_actions, ActionSettings, {}, shortened, 0),
        (train_segmenter, SegmenterSettings, {"trials": 1}, replace, 1),
        (train_segmenter, SegmenterSettings, {}, renamed_subject, 1),
        (train_segmenter, SegmenterSettings, {"seed": 1}, replace, 0),
        (train_segmenter, SegmenterSettings, {}, shortened, 0),
    ],
)
def test_the_checkpoints_of_actions_and_steps(tmp_path, batches_found, train, settings, change, edit, kept):
    table = write_recordings(tmp_path / "takes", tmp_path / "steps.csv", range(4))
    write_steps(tmp_path / "edited.csv", [edit(step) for step in read_steps(table)])
    takes, out = tmp_path / "takes", tmp_path / "model"
    assert batches_found(train, takes, table, out, settings()) == 0
    assert batches_found(train, takes, tmp_path / "edited.csv", out, settings(**change)) == kept


@pytest.mark.slow
@pytest.mark.parametrize(
    ("train", "settings", "name", "key"),
    [
        (train_on_datasets, DetectorSettings(backbone="resnet"), "checkpoint", "cf8e1005a42c8a57, 2 stages"),
        (train_actions, ActionSettings(), "checkpoint", "68f8c3498d25f77f"),
        (train_segmenter, SegmenterSettings(), "2ade92740a2fd799", "2ade92740a2fd799"),
    ],
)
def test_a_checkpoint_under_an_earlier_releases_key_resumes(tmp_path, batches_found, train, settings, name, key):
    if train is train_on_datasets:
        inputs = [[write_dataset(tmp_path / "data", "[a]", ["0 .5 .5 .2 .2"])]]
        # The key covers the picture's bytes, which in this format are the same everywhere.
        (photo := tmp_path / "data" / "images" / "train" / "0.png").unlink()
        Image.new("RGB", (160, 96), "grey").save(photo.with_suffix(".bmp"))
    else:
        inputs = [tmp_path / "takes", write_recordings(tmp_path / "takes", tmp_path / "steps.csv", range(4))]
    batches_found(train, *inputs, tmp_path / "model", settings)
    (path,) = (tmp_path / "model").glob("*/*.safetensors")
    header, tensors = load_arrays(path, header_only=True)[0] | {"format": 1, "key": key}, load(path.read_bytes())
    save_file(tensors, path.rename(path.with_stem(name)), {"header": json.dumps(header)})
    assert batches_found(train, *inputs, tmp_path / "model", type(settings)()) == 1


def test_an_earlier_releases_unfinished_pretraining_gives_its_weights(tmp_path, batches_found):
    write_recordings(tmp_path / "takes", tmp_path / "steps.csv", range(4))
    batches_found(pretrain, tmp_path / "takes", tmp_path / "model")
    (path,) = (tmp_path / "model").glob("*/*.safetensors")
    header = load_arrays(path, header_only=True)[0] | {"format": 1, "key": "c8d2aa44cabb34e2"}
    # It held the network alone, without the head for the surrounding motion.
    tensors = {name.replace("/0.", "/"): own for name, own in load(path.read_bytes()).items() if "model/0." in name}
    tensors["model/gate.bias"][:] = 7
    save_file(tensors, path, {"header": json.dumps(header)})
    assert batches_found(pretrain, tmp_path / "takes", tmp_path / "model") == 0
    assert load(path.read_bytes())["model/0.gate.bias"].tolist() == pytest.approx([7, 7], abs=0.01)
