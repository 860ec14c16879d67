"""The dense source's backbone on a CPU: its compiled versions, and its cache of tokens."""

import numpy as np
import pytest
import tiny_models
import torch
import transformers
from footage import belt_with

from labelfactory.core.arrays import save_arrays
from labelfactory.core.errors import InputError
from labelfactory.core.recipe import load_recipe
from labelfactory.models import compiling
from labelfactory.models.device import choose_device
from labelfactory.models.patch_tokens import LIMIT_VARIABLE, Backbone
from labelfactory.models.positions import Place
from labelfactory.models.store import locate

PICTURES = np.stack([belt_with(("gear", 20, 30), size=(224, 168), seed=seed)[0] for seed in range(2)])
EXACT = choose_device("cpu", "float32")
on_x86 = pytest.mark.skipif(not compiling.find_spec("nncf"), reason="only an x86 CPU compiles the backbone")


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    return tiny_models.vit_with_registers(tmp_path_factory.mktemp("vit"))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LABELFACTORY_CACHE", str(tmp_path))
    return tmp_path


def noise(seed, count):
    return np.random.default_rng(seed).integers(0, 256, (count, 56, 56, 3), np.uint8)


def passes_of(backbone):
    backbone._network.register_forward_pre_hook(lambda *_: passes.append(1))
    return (passes := [])


def test_no_picture_goes_through_twice_and_a_damaged_file_changes_nothing(vit, cache):
    first = Backbone(vit, EXACT).tokens(PICTURES)
    passes = passes_of(later := Backbone(vit, EXACT))
    assert (torch.equal(later.tokens(PICTURES), first), len(passes), later.token_s) == (True, 0, 0)
    damaged = next(cache.rglob("*.tokens"))
    damaged.write_bytes(damaged.read_bytes()[:-8] + b"12345678")
    assert (torch.equal(later.tokens(PICTURES), first), len(passes), later.token_s > 0) == (True, 1, True)


def test_the_cache_keeps_its_limit_and_a_long_job_keeps_its_start(vit, cache, monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, "0.0004")
    for seed in range(4):
        Backbone(vit, EXACT).tokens(noise(seed, 80))
    assert 200_000 < sum(path.stat().st_size for path in cache.rglob("*.tokens")) <= 400_000
    passes = passes_of(again := Backbone(vit, EXACT))
    again.tokens(noise(3, 80)[:20])
    assert not passes


def test_a_cache_that_is_off_or_cannot_be_written_costs_only_time(vit, cache, monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, "0")
    expected = Backbone(vit, EXACT).tokens(PICTURES)
    assert not list(cache.iterdir())
    monkeypatch.setenv(LIMIT_VARIABLE, "4 GB")
    with pytest.raises(InputError, match="number of gigabytes"):
        Backbone(vit, EXACT)
    monkeypatch.delenv(LIMIT_VARIABLE)
    (cache / "file").touch()
    monkeypatch.setenv("LABELFACTORY_CACHE", str(cache / "file"))
    assert torch.equal(Backbone(vit, choose_device("cpu", "float32")).tokens(PICTURES), expected)
    assert compiling.compiled_backbone(vit, choose_device("cpu")) is None


def test_a_compiled_backbone_that_has_lost_a_file_is_made_again(tmp_path, monkeypatch):
    def compile_(*_, **__):
        for name in ("float.xml", "float.bin", "int8.xml", "int8.bin"):
            (tmp_path / name).touch()
        save_arrays(tmp_path / "check.safetensors", {}, {})
        compiled.append(1)

    compiled = []
    monkeypatch.setattr(compiling.subprocess, "run", compile_)
    for _ in range(2):
        compiling._made(tmp_path, tmp_path)
    (tmp_path / "int8.bin").unlink()
    compiling._made(tmp_path, tmp_path)
    assert len(compiled) == 2


@on_x86
@pytest.mark.slow
def test_the_compiled_backbone_agrees_with_torch_at_any_size():
    folder = locate(load_recipe().dense.model)
    exact, quick = Backbone(folder, EXACT), Backbone(folder, choose_device("cpu"))
    assert quick.is_int8 == any(map(torch.cpu.get_capabilities().get, compiling._INT8_CAPABILITIES))
    for places in ([], [Place(24, 2, 5)] * len(PICTURES)):
        found, expected = (own.tokens(PICTURES, places).float() for own in (quick, exact))
        assert torch.cosine_similarity(found, expected, dim=3).mean() > 0.95


@pytest.mark.parametrize("kind", ["Dinov2", "Dinov2WithRegisters"])
def test_a_whole_picture_gets_the_tokens_that_transformers_gives_and_a_piece_gets_others(tmp_path, kind):
    config = getattr(transformers, f"{kind}Config")(
        hidden_size=32, num_attention_heads=2, num_hidden_layers=3, patch_size=14
    )
    (model := getattr(transformers, f"{kind}Model")(config).eval()).save_pretrained(tmp_path)
    transformers.BitImageProcessor().save_pretrained(tmp_path)
    backbone, picture = Backbone(tmp_path, EXACT), PICTURES[:1, :42, :56]
    pixels = (torch.tensor(picture) - backbone._network.mean) / backbone._network.std
    last = model(pixels.permute(0, 3, 1, 2), output_hidden_states=True).hidden_states[-1]
    expected = torch.nn.functional.layer_norm(last, [32])
    assert torch.allclose(backbone.all_tokens(picture)[..., -32:], expected, atol=1e-4)
    assert not torch.allclose(backbone.all_tokens(picture, [Place(9, 5, 0)])[..., -32:], expected, atol=0.02)


@on_x86
@pytest.mark.slow
def test_int8_that_gives_wrong_sums_on_this_machine_is_not_used(monkeypatch):
    compile_with_openvino = compiling.compile_with_openvino

    def overflowing(path, *settings, **more):
        precision, run = compile_with_openvino(path, *settings, **more)
        return precision, (lambda *inputs: [run(*inputs)[0].clip(-1, 1)]) if path.stem == "int8" else run

    monkeypatch.setattr(compiling, "compile_with_openvino", overflowing)
    monkeypatch.setattr(compiling, "_INT8_CAPABILITIES", ["architecture"])
    assert " float " in compiling.compiled_backbone(locate(load_recipe().dense.model), choose_device("cpu")).name
