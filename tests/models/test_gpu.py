"""The CUDA paths, against the CPU. None of this depends on the weights being trained."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import tiny_models
import torch
from decided import ACCEPTED, decided_run
from footage import belt_with
from results import boxes_of, command

from labelfactory.core.files import shipped
from labelfactory.core.geometry import iou
from labelfactory.core.progress import SILENT
from labelfactory.core.recipe import ProposerSettings, load_recipe
from labelfactory.demo.conveyor import render_conveyor
from labelfactory.detector.training import DetectorSettings, train_on_datasets
from labelfactory.labeling.known import KnownFrame
from labelfactory.labeling.sources.dense import training
from labelfactory.labeling.sources.dense.examples import Example
from labelfactory.models.captioner import Captioner
from labelfactory.models.device import choose_device
from labelfactory.models.embedders import load_embedder
from labelfactory.models.patch_tokens import Backbone
from labelfactory.models.proposers import load_proposer
from labelfactory.models.sam import SIDE, Sam
from labelfactory.models.store import locate
from labelfactory.pipeline.export import export_dataset
from labelfactory.run.folder import Run

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")]

CPU = choose_device("cpu", "float32")
PICTURES = [belt_with(("gear", 60, 40), ("bracket", 300, 200), seed=seed)[0] for seed in range(3)]


@pytest.mark.parametrize("kind", ["owlvit", "owlv2", "grounding-dino", "mm-grounding-dino"])
def test_a_proposer_in_mixed_precision_gives_the_cpus_boxes_in_float32(kind, tmp_path):
    torch.manual_seed(0)
    model = "google/owlvit-base-patch32" if kind == "owlvit" else getattr(tiny_models, kind.replace("-", "_"))(tmp_path)
    settings, device = ProposerSettings(kind=kind, model=model, tiling="auto"), choose_device()
    assert str(device) == "cuda, float16"
    on_cpu, on_gpu = (load_proposer(settings, own).propose(PICTURES, ["gear", "screw"]) for own in (CPU, device))
    for expected, found in zip(on_cpu, on_gpu, strict=True):
        assert {found.xyxy.dtype, *(column.dtype for column in found.columns.values())} == {np.dtype("float32")}
        nearest = iou(expected.xyxy, found.xyxy).argmax(axis=1)
        assert np.quantile(np.abs(expected.xyxy - found.xyxy[nearest]), 0.95) < 0.5
        assert np.median(np.abs(expected["logits"] - found["logits"][nearest])) < 0.1


@pytest.mark.parametrize("model", ["facebook/dinov2-small", "timm/vit_small_patch14_dinov2.lvd142m"])
def test_an_embedder_in_mixed_precision_agrees_with_the_cpu(model):
    on_cpu, on_gpu = (load_embedder(model, device).embed(PICTURES, 112) for device in (CPU, choose_device()))
    assert (on_cpu * on_gpu).sum(axis=2).min() > 0.999


def test_the_dense_source_finds_the_parts_of_a_frame_that_it_was_not_fitted_on(fresh_answers):
    examples, backbone = [], Backbone(locate(load_recipe().dense.model), choose_device())
    for seed in range(3):
        picture, boxes = belt_with(("gear", 20 + 20 * seed, 30), ("bracket", 190, 60), size=(320, 192), seed=seed)
        frame = KnownFrame(SimpleNamespace(roi=None), 0, [(boxes[0], 0), (boxes[1], 1)], complete=True)
        examples.append(Example.of(frame, np.asarray(picture), [0, 1]))
    model = training.fit_heads(backbone, examples[:2], np.arange(2), 2, True, 1, SILENT)[0].model
    (found,) = model.propose(backbone, [examples[2].picture])
    best = [found.xyxy[found["label"] == label][0] for label in (0, 1)]
    assert iou(np.array(best), examples[2].boxes.xyxy).diagonal().min() > 0.6


def test_masks_in_a_batch_agree_with_the_cpus():
    prompted = [
        (own.resize((SIDE, SIDE)), np.array([[30, 40, 160, 200]] * count)) for count, own in enumerate(PICTURES, 1)
    ]
    on_cpu, on_gpu = (Sam(locate(load_recipe().shapes.model), own).logits(prompted) for own in (CPU, choose_device()))
    for expected, found in zip(on_cpu, on_gpu, strict=True):
        assert ((expected > 0) == (found > 0)).mean() > 0.99


def test_the_captioner_answers(tmp_path):
    assert len(Captioner(tiny_models.blip2(tmp_path), choose_device()).describe(PICTURES, "What is it?")) == 3


def test_a_detector_trains(tmp_path):
    render_conveyor(tmp_path / "media" / "conveyor.mp4", tmp_path / "truth.json", seconds=12)
    truth = json.loads((tmp_path / "truth.json").read_text())["annotations"]

    def rows_of(_, index):
        own = [(box["bbox"], box["category_id"] - 1) for box in truth if box["image_id"] == index]
        return [((x, y, x + width, y + height), class_id, ACCEPTED) for (x, y, width, height), class_id in own]

    export_dataset(decided_run(tmp_path, rows_of, ("bracket", "gear")), "yolo", tmp_path / "dataset")
    assert train_on_datasets([tmp_path / "dataset"], tmp_path / "model", DetectorSettings(steps=400)).overall.f1 > 0.85


def test_a_ray_worker_takes_the_gpu_and_gives_the_local_result(namespace, tmp_path, cli):
    for name in ("ray", "local"):
        render_conveyor(tmp_path / name / "media" / "conveyor.mp4", tmp_path / "truth.json", seconds=3)
        shutil.copytree(shipped("templates"), tmp_path / name / "templates")
    assert "(cuda, float16)" in cli(*command(tmp_path / "local", "--every-frame")).stderr
    driver = namespace.python("-m", "labelfactory", *command(tmp_path / "ray", "--every-frame", "--engine", "ray"))
    printed = driver.communicate()[0]
    assert driver.returncode == 0, printed
    assert "1 worker with a GPU" in printed
    on_ray, local = (
        [f.boxes.xyxy.tolist() for _, f in Run(tmp_path / n / "run").decisions().frames()] for n in ("ray", "local")
    )
    assert any(local)
    assert on_ray == local
    assert boxes_of(tmp_path / "ray" / "run") == boxes_of(tmp_path / "local" / "run")
