"""The code for a GPU, on a pretend one and against the CPU. The weights are tiny and random."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import tiny_models
import torch
from decided import write_dataset
from footage import belt_with
from gestures import write_recordings
from pretend_gpu import NAME, PretendGpu, plugged_in

from labelfactory.actions.settings import ActionSettings
from labelfactory.actions.training import train_actions
from labelfactory.core.errors import InputError
from labelfactory.core.progress import SILENT
from labelfactory.core.recipe import ProposerSettings
from labelfactory.detector import fitting, network
from labelfactory.detector.examples import read_examples
from labelfactory.detector.framing import Framing
from labelfactory.labeling.known import KnownFrame
from labelfactory.labeling.sources.dense import training
from labelfactory.labeling.sources.dense.examples import Example
from labelfactory.labeling.sources.dense.fitting import fit_head
from labelfactory.labeling.sources.dense.head import Ensemble, Head
from labelfactory.labeling.sources.dense.model import DenseModel
from labelfactory.labeling.sources.dense.scales import Scale
from labelfactory.labeling.sources.dense.targets import make_targets
from labelfactory.labeling.sources.dense.windows import Windows
from labelfactory.models.captioner import Captioner
from labelfactory.models.device import Device
from labelfactory.models.embedders import load_embedder
from labelfactory.models.patch_tokens import Backbone
from labelfactory.models.proposers import load_proposer
from labelfactory.segmentation.settings import SegmenterSettings
from labelfactory.segmentation.training import train_segmenter
from labelfactory.training.history import Budget
from labelfactory.training.model_folder import CARD_NAME

CPU = Device("cpu", torch.float32)
GPU, GPU_IN_FLOAT16 = PretendGpu(NAME, torch.float32), PretendGpu(NAME, torch.float16)
SCENES = [belt_with(("gear", 20, 30), ("bracket", 170, 60), size=(320, 192), seed=seed) for seed in range(2)]
PICTURES = [picture for picture, _ in SCENES]
FRAMES = [np.asarray(picture) for picture in PICTURES]
EXAMPLES = [
    Example.of(KnownFrame(SimpleNamespace(roi=None), 0, [(gear, 0), (bracket, 1)], complete=True), frame, [0, 1])
    for frame, (_, (gear, bracket)) in zip(FRAMES, SCENES, strict=True)
]


@pytest.fixture
def fetched():
    torch.manual_seed(0)
    with plugged_in() as sizes:
        yield sizes


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    torch.manual_seed(0)
    return tiny_models.vit_with_registers(tmp_path_factory.mktemp("vit"))


def watched(backbone, room=np.inf):
    """Return a list that gets the size of each pass. One of more than `room` pictures runs out of memory."""
    sizes = []

    def watch(_, given):
        if len(given[0]) > room:
            raise torch.OutOfMemoryError
        sizes.append(len(given[0]))

    backbone._network.register_forward_pre_hook(watch)
    return sizes


def unfitted(device):
    """Its frames have two levels, and the first has two tiles of one size. It finds a few boxes in each."""
    torch.manual_seed(0)
    head = Head(96, 1)
    head.output.bias.data[0] = -2.75
    return DenseModel(
        Scale(22, 14, 2), Ensemble([head.to(device.name).eval()]), np.ones((1, 32), np.float32), np.ones(1)
    )


def test_it_refuses_what_cuda_refuses(fetched):
    held = torch.arange(3.0, device=NAME)
    with pytest.raises(RuntimeError, match="same device"):
        held + torch.ones(3)
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(3)[held.long()]
    with pytest.raises((TypeError, RuntimeError), match="numpy"):
        held.numpy()
    assert (held[torch.tensor([2])] * torch.tensor(2)).cpu().numpy().tolist() == [4]


def test_the_dense_source_is_fitted_and_stored_as_on_the_cpu(vit, fetched, fresh_answers):
    def fitted(device):
        model = training.fit_heads(Backbone(vit, device), EXAMPLES, np.arange(2), 2, True, 0.005, SILENT)[0].model
        return DenseModel.from_arrays(model.to_arrays(), device).to_arrays()

    expected, found = fitted(CPU), fitted(GPU)
    assert all(np.allclose(found[name], expected[name], atol=1e-3) for name in expected)


@pytest.mark.parametrize(("room", "passes"), [(np.inf, [4, 2]), (3, [2, 2, 2])])
def test_the_tiles_of_several_frames_share_passes_that_fit_in_memory(vit, fetched, fresh_answers, room, passes):
    on_cpu, on_gpu = Backbone(vit, CPU), Backbone(vit, GPU)
    cpu_passes, gpu_passes = watched(on_cpu), watched(on_gpu, room)
    expected, found = (list(unfitted(own.device).propose(own, FRAMES)) for own in (on_cpu, on_gpu))
    assert (cpu_passes, gpu_passes) == ([1] * 6, passes)
    for wanted, boxes in zip(expected, found, strict=True):
        assert len(boxes)
        assert np.allclose(boxes.xyxy, wanted.xyxy, atol=0.01)
        assert np.allclose(boxes["embedding"], wanted["embedding"], atol=1e-4)


def test_crops_of_one_size_share_a_pass_and_only_their_means_leave_the_gpu(vit, fetched):
    crops = [FRAMES[0][:60, :60], FRAMES[0][:30, :90], FRAMES[1][20:100, 20:100]]
    passes = watched(backbone := Backbone(vit, GPU))
    found = unfitted(GPU).embed_alone(backbone, crops, 3)
    assert (passes, sum(fetched)) == ([2, 1], found.size)
    assert np.allclose(found, unfitted(CPU).embed_alone(Backbone(vit, CPU), crops, 3), atol=1e-4)


def test_a_backbone_with_no_room_for_one_tile_gets_a_message(vit, fetched):
    watched(backbone := Backbone(vit, GPU), room=0)
    with pytest.raises(InputError, match="out of memory on one picture"):
        backbone.tokens(FRAMES[0][None, :28, :28])


def test_the_head_loses_no_gradient_to_float16(fetched):
    tokens = torch.randn(2, 14, 14, 96).half()

    def weights(device):
        windows = Windows(tokens.to(device.name, device.dtype), np.arange(2), np.tile(np.eye(2, 3), (2, 1, 1)))
        head = fit_head(windows, make_targets(windows, EXAMPLES, 2), np.arange(2), 2, device)
        return torch.cat([weight.detach().flatten() for weight in head.parameters()]).cpu()

    assert torch.equal(weights(GPU_IN_FLOAT16), weights(GPU))


def test_the_embedder_agrees_with_the_cpu(vit, fetched):
    assert np.allclose(*(load_embedder(vit, device).embed(PICTURES, 56) for device in (CPU, GPU)), atol=1e-4)


@pytest.mark.parametrize("kind", ["grounding-dino", pytest.param("owlv2", marks=pytest.mark.slow)])
def test_a_proposer_agrees_with_the_cpu(tmp_path, kind):
    torch.manual_seed(0)
    settings = ProposerSettings(kind=kind, model=getattr(tiny_models, kind.replace("-", "_"))(tmp_path), tiling="auto")
    expected = load_proposer(settings, CPU).propose(PICTURES[:1], ["gear"])[0]
    with plugged_in():
        found = load_proposer(settings, GPU).propose(PICTURES[:1], ["gear"])[0]
    assert np.allclose(np.sort(found.xyxy, axis=0), np.sort(expected.xyxy, axis=0), atol=0.05)


@pytest.mark.parametrize(("language", "dtype"), [("opt", torch.float16), ("t5", torch.float32)])
def test_without_bfloat16_blip2_takes_float16_unless_it_would_overflow(tmp_path, monkeypatch, language, dtype):
    monkeypatch.setattr("labelfactory.models.captioner._MAX_NEW_TOKENS", 2)
    torch.manual_seed(0)
    model = tiny_models.blip2(tmp_path, language)
    with plugged_in():
        captioner = Captioner(model, GPU_IN_FLOAT16)
        assert captioner._model.language_model.dtype == dtype
        assert all(captioner.describe(PICTURES))


@pytest.mark.parametrize(
    ("train", "settings", "trainer"),
    [
        (train_actions, ActionSettings(steps=2, model="convgtn"), "labelfactory.actions.learning.trainer"),
        (train_segmenter, SegmenterSettings(steps=2, trials=1), "labelfactory.segmentation.learning.trainer"),
    ],
    ids=["actions", "segmenter"],
)
def test_a_model_of_landmarks_trains_as_on_the_cpu(tmp_path, monkeypatch, train, settings, trainer):
    table = write_recordings(tmp_path / "takes", tmp_path / "steps.csv", range(4))

    def losses(device, out):
        monkeypatch.setattr(f"{trainer}.choose_device", lambda *_: device)
        train(tmp_path / "takes", table, out, settings)
        return [check["loss"] for check in json.loads((out / CARD_NAME).read_text())["training"]["checks"]]

    expected = losses(CPU, tmp_path / "cpu")
    with plugged_in() as fetched:
        assert losses(GPU, tmp_path / "gpu") == pytest.approx(expected, rel=0.05)
    assert fetched


@pytest.fixture
def fit_detector(tmp_path, monkeypatch):
    """Train for two batches with room for so many crops. Return the history, and each tried batch's size."""
    monkeypatch.setattr(network, "locate", str)
    monkeypatch.setattr(network, "load_timm", lambda _: timm.create_model("mobilenetv3_large_100", num_classes=0))
    monkeypatch.setattr("labelfactory.detector.augmenting._CROP_SIDES", (64, 64))
    monkeypatch.setattr(fitting, "_PIXELS_A_BATCH", dict.fromkeys((True, False), 16 * 64**2))
    examples = read_examples([write_dataset(tmp_path / "data", "[a]", ["0 .5 .5 .2 .2"])], [], SILENT)

    def fit(device, room):
        def loss(dense, batch):
            sizes.append(len(dense))
            if len(dense) > room:
                raise torch.OutOfMemoryError
            return network.detection_loss(dense, batch)

        monkeypatch.setattr(fitting, "detection_loss", loss)
        sizes, framing = [], Framing(long_side=160, tile_side=160, part_side=32)
        checkpoint = tmp_path / f"{device.is_cpu}.safetensors"
        return fitting.fit(examples, framing, None, Budget(steps=2), device, checkpoint, "", "", 0, SILENT)[1], sizes

    return fit


def test_a_detector_trains_as_on_the_cpu(fit_detector):
    expected = fit_detector(CPU, 16)[0].checks[0].loss
    with plugged_in():
        assert fit_detector(GPU, 16)[0].checks[0].loss == pytest.approx(expected, rel=1e-3)


def test_a_detectors_batch_is_halved_until_it_fits_or_is_too_small(fit_detector, fetched):
    with pytest.raises(torch.OutOfMemoryError):
        fit_detector(GPU, 5)
    history, sizes = fit_detector(GPU, 8)
    assert (history.steps, sizes) == (2, [16, 8, 8])
