"""No loader runs a model with weights that its checkpoint did not fill."""

import importlib
import json
import os
import shutil
from functools import partial

import numpy as np
import pytest
import tiny_models
import torch
from decided import write_dataset
from gestures import write_recordings
from safetensors.torch import load_file, save_file

from labelfactory.actions.classifying import classify
from labelfactory.actions.settings import ActionSettings
from labelfactory.actions.training import pretrain, train_actions
from labelfactory.core.errors import InputError
from labelfactory.core.files import file_digest
from labelfactory.core.recipe import ProposerSettings
from labelfactory.detector.network import Network
from labelfactory.detector.training import DetectorSettings, train_on_datasets
from labelfactory.models.backbones import Backbone
from labelfactory.models.captioner import Captioner
from labelfactory.models.device import choose_device
from labelfactory.models.embedders import load_embedder
from labelfactory.models.proposers import load_proposer
from labelfactory.models.store import RESNET_18, locate
from labelfactory.segmentation.segmenting import segment
from labelfactory.segmentation.settings import SegmenterSettings
from labelfactory.segmentation.training import train_segmenter

CPU = choose_device("cpu", "float32")
REFUSAL = "has 1 weight missing or of the wrong shape, such as "
each_fault = pytest.mark.parametrize("fault", ["missing", "misshapen"])


def spoil(folder, part, fault):
    """Spoil the first matrix whose name has `part`. A card is made to agree, as if the model had been written so."""
    weights = load_file(folder / "model.safetensors")
    tensor = weights.pop(name := min(name for name in weights if part in name and weights[name].ndim > 1))
    save_file(weights | ({name: tensor[1:].clone()} if fault == "misshapen" else {}), folder / "spoilt")
    (folder / "spoilt").replace(folder / "model.safetensors")
    if (card := folder / "card.json").exists():
        digest = file_digest(folder / "model.safetensors")
        card.write_text(json.dumps(json.loads(card.read_text()) | {"model_digest": digest}))


def copy_of(name, folder):
    shutil.copytree(locate(name), folder)


def proposer(kind, model, device):
    return load_proposer(ProposerSettings(kind=kind, model=model, tiling="auto"), device)


@pytest.mark.slow
@each_fault
@pytest.mark.parametrize(
    ("make", "part", "load"),
    [
        (tiny_models.vit_with_registers, "mlp", load_embedder),
        (tiny_models.owlv2, "box_head", partial(proposer, "owlv2")),
        (tiny_models.grounding_dino, "text_projection", partial(proposer, "grounding-dino")),
        (tiny_models.blip2, "language_projection", Captioner),
        (partial(copy_of, "timm/vit_small_patch14_dinov2.lvd142m"), "mlp", load_embedder),
        (partial(copy_of, RESNET_18), "layer3", lambda model, device: Backbone(model, -1, device)),
        (partial(copy_of, RESNET_18), "layer3", lambda *_: Network(2, 40, "resnet")),
    ],
    ids=["embedder", "owl", "grounding dino", "captioner", "timm embedder", "backbone", "detector"],
)
def test_a_pretrained_model_with_a_spoilt_weight_is_refused(tmp_path, monkeypatch, make, part, load, fault):
    make(folder := tmp_path / RESNET_18)
    spoil(folder, part, fault)
    monkeypatch.setenv("LABELFACTORY_MODELS", str(tmp_path))
    with pytest.raises(InputError, match=f"{folder} {REFUSAL}.*{part}"):
        load(str(folder), CPU)


@each_fault
def test_our_own_models_with_a_spoilt_weight_are_refused(tmp_path, fault):
    takes, table = tmp_path / "takes", tmp_path / "steps.csv"
    write_recordings(takes, table, range(3), rates=(20,))
    pretrain(takes, base := tmp_path / "base", settings=ActionSettings(steps=1))
    train_actions(takes, table, actions := tmp_path / "actions", ActionSettings(steps=1))
    train_segmenter(takes, table, segmenter := tmp_path / "segmenter", SegmenterSettings(steps=1))
    for folder, part in ((base, "time"), (actions, "head"), (segmenter, "networks")):
        spoil(folder, part, fault)
    with pytest.raises(InputError, match=f"{base} {REFUSAL}"):
        train_actions(takes, table, tmp_path / "tuned", ActionSettings(steps=1, pretrained=base))
    with pytest.raises(InputError, match=f"{actions} {REFUSAL}"):
        classify(actions, takes, table)
    with pytest.raises(InputError, match=f"{segmenter} {REFUSAL}"):
        segment(segmenter, [takes])


@pytest.mark.parametrize("fault", ["missing", "misshapen", None])
def test_ultralytics_starts_only_from_a_whole_checkpoint(tmp_path, monkeypatch, cli, fault):
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    from ultralytics.nn.tasks import DetectionModel

    network = DetectionModel("yolo11n.yaml", verbose=False)
    if fault:
        layer = network.model[1].conv
        layer.weight = torch.nn.Parameter(layer.weight[1:]) if fault == "misshapen" else None
    torch.save({"model": network, "train_args": {}}, tmp_path / "start.pt")
    dataset = write_dataset(tmp_path / "data", "[nut]", ["0 .5 .5 .5 .5"] * 2)
    options = ["--out", tmp_path / "model", "--trainer", "ultralytics", "--model", tmp_path / "start.pt"]
    said = cli("train", "detector", dataset, *options, "--iterations", 1, code=2 if fault else 0).stderr
    assert (f"{REFUSAL}model.1.conv.weight" in " ".join(said.split())) == bool(fault)


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("is_imported", [False, True])
def test_code_in_a_yolo_checkpoint_is_not_run(tmp_path, monkeypatch, cli, is_imported):
    torch.save({"model": MakesAFolder(tmp_path / "ran")}, start := tmp_path / "start.pt")
    dataset = write_dataset(tmp_path / "data", "[nut]", ["0 .5 .5 .5 .5"] * 2)
    if is_imported:
        monkeypatch.setattr(os, "environ", os.environ | {"YOLO_CONFIG_DIR": str(tmp_path)})
        importlib.import_module("ultralytics")
        with pytest.raises(InputError, match="cannot load"):
            train_on_datasets([dataset], tmp_path / "model", DetectorSettings(ultralytics=str(start)))
    else:
        cli(
            "train",
            "detector",
            dataset,
            "--out",
            tmp_path / "model",
            "--trainer",
            "ultralytics",
            "--model",
            start,
            code=2,
        )
    assert not (tmp_path / "ran").exists()


def test_ultralytics_refuses_datasets_that_would_teach_a_class_as_background(tmp_path):
    datasets = [write_dataset(tmp_path / name, f"[{name}]", ["0 .5 .5 .5 .5"] * 2) for name in ("nut", "bolt")]
    with pytest.raises(InputError, match="do not all label nut, bolt"):
        train_on_datasets(datasets, tmp_path / "model", DetectorSettings(ultralytics="missing.yaml"))


@pytest.mark.parametrize(
    ("weights", "message"),
    [(None, "has no checkpoint"), ({}, "head.bias is missing"), ({"head.bias": np.zeros(3)}, "of the wrong shape")],
)
def test_glips_process_refuses_weights_that_mmdet_would_leave_random(tmp_path, weights, message):
    np.savez(stored := tmp_path / "weights.npz", other=np.zeros(1), **weights or {})
    choices = {"python": tiny_models.glip_python(tmp_path), "weights": None if weights is None else str(stored)}
    with pytest.raises(InputError, match=message):
        load_proposer(ProposerSettings(kind="glip", model="config.py", tiling="auto", **choices), CPU)
