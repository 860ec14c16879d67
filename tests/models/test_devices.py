"""What a GPU needs of the code, as far as a machine without one can show it."""

import os
import pickle
import shutil
import subprocess
import sys
from types import SimpleNamespace

import faiss
import numpy as np
import onnxruntime
import pytest
import tiny_models
import torch
from footage import belt_with, numbered, write_video
from PIL import Image
from places import ROOT, unpack
from scipy.special import expit, logit

from labelfactory.cli import main
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.files import shipped
from labelfactory.core.progress import SILENT
from labelfactory.core.recipe import ProposerSettings, load_recipe
from labelfactory.detector.detector import Detector
from labelfactory.engine.base import LOCAL
from labelfactory.engine.on_ray import _Worker
from labelfactory.labeling.extraction.candidates import FrameInput
from labelfactory.labeling.sources.proposer.calibration import PasteTrial, calibrate_proposals
from labelfactory.labeling.sources.proposer.finder import ProposalFinder
from labelfactory.labeling.sources.proposer.proposal_scores import score_proposals
from labelfactory.media.sampling import Sampling
from labelfactory.models import search
from labelfactory.models.device import Batcher, Device, choose_device, fastest_dtype
from labelfactory.models.proposers import load_proposer
from labelfactory.models.proposers.glip import GlipProposer
from labelfactory.pipeline.install import examine
from labelfactory.pipeline.job import describe_job
from labelfactory.pipeline.request import read_request
from labelfactory.run.folder import Run
from labelfactory.run.plan import STRONG_PROPOSAL

without_a_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="it needs a GPU that does not work")


def tiny(kind, folder, precision="float32"):
    torch.manual_seed(0)
    model = getattr(tiny_models, kind.replace("-", "_"))(folder)
    return load_proposer(ProposerSettings(kind=kind, model=model, tiling="auto"), choose_device("cpu", precision))


@pytest.mark.slow
def test_the_tiles_of_several_frames_fill_their_batches(tmp_path, monkeypatch):
    proposer, sizes = tiny("owlv2", tmp_path), []
    propose = proposer._propose_batch
    monkeypatch.setattr(proposer, "_batcher", Batcher(16))
    monkeypatch.setattr(proposer, "_propose_batch", lambda own, asked: sizes.append(len(own)) or propose(own, asked))
    monkeypatch.setattr(ProposalFinder, "_strong", lambda *_: Boxes([], proposal_score=[]))
    models = SimpleNamespace(proposer=proposer, recipe=load_recipe(), device=choose_device("cpu"))
    source = ProposalFinder(SimpleNamespace(kept_prompts=["gear"], part_sides=(40, 44)), models)
    source.find([FrameInput(SimpleNamespace(roi=None), Image.new("RGB", (641, 359)))] * 8)
    assert (set(sizes[:-2]), sizes[-1]) == ({16}, 8)


@pytest.mark.slow
@without_a_gpu
def test_a_gpu_that_is_listed_but_runs_no_kernel_is_refused_and_doctor_says_so(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla P100")
    with pytest.raises(InputError, match=r"cannot run on cuda.*compute capability"):
        choose_device()
    assert "cannot run on cuda" in examine(load_recipe())[0].remedy


@without_a_gpu
def test_a_gpu_whose_driver_is_too_old_stops_the_work_unless_the_cpu_is_chosen(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)  # It is listed, and not available.
    with pytest.raises(InputError, match=r"cannot run on cuda.*driver.*the device `cpu`"):
        choose_device()
    assert choose_device("cpu").is_cpu


@without_a_gpu
def test_a_ray_worker_that_cannot_use_its_gpu_does_no_work(tmp_path):
    answer = _Worker(lambda *_: "done", tmp_path, has_gpu=True)({"number": 0, "task": pickle.dumps(())})["answer"]
    assert "cannot use the GPU that it was given" in str(pickle.loads(answer))


@pytest.mark.parametrize(
    ("card", "bits"),
    [("NVIDIA GeForce GTX 1660 Ti", 32), ("NVIDIA T1000 8GB", 32), ("Tesla T4", 16), ("RTX A1000", 16)],
)
def test_float16_is_left_out_where_it_is_unreliable(monkeypatch, card, bits):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: card)
    assert 8 * fastest_dtype("cuda:1").itemsize == bits


def test_a_model_that_does_not_fit_gets_a_message():
    class Large(torch.nn.Module):
        def to(self, _):
            raise torch.OutOfMemoryError

    with pytest.raises(InputError, match="Large does not fit in the memory of cuda:1"):
        Device("cuda:1", torch.float16).take(Large())


@pytest.mark.parametrize(("device", "used"), [("cuda:1", [1]), ("auto", [0]), ("cpu", [])])
def test_the_similarity_index_goes_to_the_chosen_gpu(monkeypatch, device, used):
    asked = []
    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 2)
    monkeypatch.setattr(faiss, "index_cpu_to_gpu", lambda _, gpu, index: asked.append(gpu) or index, raising=False)
    monkeypatch.setattr(search, "_gpu_resources", lambda: None)
    search.SimilarityIndex.use_device(device)
    search.SimilarityIndex(np.eye(3))
    assert asked == used


def test_grounding_dino_leaves_a_small_view_small_and_narrows_only_its_backbone(tmp_path):
    proposer, seen = tiny("grounding-dino", tmp_path, "bfloat16"), []
    layers = next(own for own in proposer._model.model.backbone.modules() if isinstance(own, torch.nn.Conv2d))
    layers.register_forward_hook(lambda _, given, made: seen.append((given[0].shape[2:], made.dtype)))
    small = belt_with(("gear", 20, 20), size=(192, 112))[0]
    boxes = proposer.propose([small, small.resize((768, 448))], ["gear"])[0]
    assert seen == [((112, 192), torch.bfloat16), ((128, 220), torch.bfloat16)]
    assert boxes.xyxy.dtype == np.float32


def test_a_proposer_that_returns_only_parts_accepts_the_weaker_ones_and_not_its_background():
    def as_mmdet_scores(probabilities):
        return logit(np.sqrt(probabilities * 0.5)).astype(np.float32)[:, None]

    logits, blank = as_mmdet_scores(expit(np.linspace(-0.3, 1, 9))), np.zeros(9, np.float32)
    columns = {"logits": logits, "feature": np.zeros((9, 0)), "shift": blank, "gain": blank}
    found = Boxes([[0, 0, 9, 9]] * 9, paste=np.arange(9), overlap=blank + 1, **columns)
    trial = PasteTrial([], found, np.arange(9), GlipProposer.background_logit)
    calibration = calibrate_proposals(SimpleNamespace(trial=trial), found, np.zeros(9, int), [""] * 9, [[0]], True)
    assert score_proposals(found, calibration).min() > STRONG_PROPOSAL
    background = found.with_columns(logits=as_mmdet_scores(np.full(9, 0.01)))
    assert score_proposals(background, calibration) == pytest.approx(0, abs=0.01)


@without_a_gpu
def test_where_cuda_does_not_load_the_detector_runs_on_openvino(tmp_path, monkeypatch):
    unpack("detector-format-1.tar.xz", tmp_path)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    assert Detector(tmp_path / "model").runtime.startswith("OpenVINO")


@pytest.mark.parametrize(("device", "used"), [("cuda:1", [1]), ("cuda", [0]), ("auto", [0]), ("cpu", []), ("mps", [])])
def test_the_detector_goes_to_the_chosen_gpu(tmp_path, monkeypatch, device, used):
    def session(_, __, providers, options):
        asked.extend(own["device_id"] for own in options if own)
        return SimpleNamespace(get_providers=lambda: providers)

    asked = []
    unpack("detector-format-1.tar.xz", tmp_path)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    assert Detector(tmp_path / "model", "onnxruntime", device=device).runtime.endswith("CUDA" if used else "CPU")
    assert asked == used


def test_a_long_job_on_cuda_keeps_its_teacher_unless_it_has_begun_to_hand_over(tmp_path, monkeypatch):
    monkeypatch.setattr("labelfactory.pipeline.job.revisions_of", lambda recipe: dict.fromkeys(recipe.models, ""))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    write_video(video := tmp_path / "long.mp4", [numbered(0)] * 200, rate=2)
    run, recipe = Run(tmp_path / "run"), tmp_path / "recipe.yaml"

    def job_on(device, enabled="auto"):
        recipe.write_text(f"device: {device}\nhand_over: {{sample: 10, enabled: {enabled}}}")
        request = read_request(video, shipped("templates"), None, run.folder, recipe, Sampling(), True, SILENT)
        return describe_job(run, request, LOCAL, SILENT)

    begun = job_on("cpu")
    assert [job.recipe.hands_over for job in (begun, job_on("auto"), job_on("cuda:1"))] == [True, False, False]
    assert job_on("cuda", "true").recipe.hands_over
    run.save_job(begun)
    monkeypatch.setattr(Run, "has_decisions", True)
    assert job_on("cuda").recipe.hands_over


def test_a_command_that_runs_out_of_memory_ends_with_a_message(monkeypatch, capfd):
    monkeypatch.setattr(main, "stated_cores", lambda: None)
    monkeypatch.setattr(main, "PasswordFilter", lambda *_, **__: sys.stderr)
    monkeypatch.setattr(main, "app", lambda **_: torch.empty(2**55))
    with pytest.raises(SystemExit, match="2"):
        main.main()
    assert "Memory ran out" in capfd.readouterr().err
    monkeypatch.setattr(main, "app", lambda **_: torch.ones(2) + torch.ones(3))
    with pytest.raises(RuntimeError, match="must match"):
        main.main()


def test_make_leaves_gpu_builds_in_place(tmp_path):
    shutil.copy(ROOT / "Makefile", tmp_path)
    (tmp_path / ".venv/lib/python3.11/site-packages/faiss_gpu_cu12-1.13.dist-info").mkdir(parents=True)
    plain = {"PATH": os.environ["PATH"]}
    commands = subprocess.run(["make", "-n", "install"], cwd=tmp_path, env=plain, capture_output=True, text=True).stdout
    assert commands.count("--no-install-package") == commands.count("--no-install-package faiss-cpu") == 1
