"""Embedders, the captioner, similarity search, devices and the model store."""

import shutil

import numpy as np
import pytest
import tiny_models
import torch
from footage import belt_with

from labelfactory.core.arrays import unit
from labelfactory.core.embeddings import overall
from labelfactory.core.errors import InputError
from labelfactory.labeling.similarity import TemplateSimilarity
from labelfactory.labeling.sources.proposer import prompts
from labelfactory.models.captioner import Captioner
from labelfactory.models.device import Batcher, choose_device
from labelfactory.models.embedders import load_embedder
from labelfactory.models.store import locate, revision

CPU = choose_device("cpu", "float32")
REAL_EMBEDDERS = ["facebook/dinov2-small", "google/vit-base-patch16-224", "timm/vit_small_patch14_dinov2.lvd142m"]


def crop(kind, seed):
    picture, (box,) = belt_with((kind, 10, 10), size=(128, 128), seed=seed)
    return picture.crop(box)


CROPS = [crop("gear", 1), crop("gear", 2), crop("bracket", 3)]


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("model", [*REAL_EMBEDDERS, tiny_models.vit_with_registers])
def test_an_embedder_gives_unit_vectors_at_any_crop_size(model, precision, tmp_path):
    embedder = load_embedder(model if model in REAL_EMBEDDERS else model(tmp_path), choose_device("cpu", precision))
    for side in (84, 130):
        embeddings = embedder.embed(CROPS, side)
        assert np.allclose(np.linalg.norm(embeddings, axis=2), 1, atol=1e-4)
        vectors = overall(embeddings)
        assert overall(embedder.embed(CROPS[2:], side))[0] @ vectors[2] > 0.999
        assert embedder.embed([], side).shape == (0, *embeddings.shape[1:])
        if model in REAL_EMBEDDERS:
            assert vectors[0] @ vectors[1] > vectors[0] @ vectors[2] + 0.1


@pytest.mark.parametrize("language", ["opt", "t5"])
def test_blip2_answers_depend_on_the_crop_and_do_not_repeat_the_question(tmp_path, language):
    torch.manual_seed(0)
    captioner = Captioner(tiny_models.blip2(tmp_path, language), CPU)
    logits = []
    captioner._model.language_model.lm_head.register_forward_hook(lambda *call: logits.append(call[-1]))
    for question in (None, "red gear screw?"):
        logits.clear()
        answers = captioner.describe([CROPS[0], CROPS[2].point(lambda value: 255 - value)], question)
        assert not torch.allclose(*logits[0], atol=1e-3)
        assert all(answer and "red gear screw" not in answer for answer in answers)
        assert captioner.describe(CROPS[:1], question) == answers[:1]


def test_a_blip2_that_would_not_see_the_crop_is_refused(tmp_path):
    with pytest.raises(InputError, match="without image placeholders"):
        Captioner(tiny_models.blip2(tmp_path, placeholders=None), CPU)


@pytest.mark.parametrize(
    ("caption", "phrases"),
    [
        ("A close up of a metal gear on a green table.", ["metal gear", "gear"]),
        ("it's a circuit board, I think", ["circuit board", "board"]),
        ("there is a blurry photo of a hand holding\n", ["hand holding", "holding"]),
        (" screw", ["screw"]),
        ("a photo of", []),
        ("", []),
    ],
)
def test_captions_are_reduced_to_their_subject(caption, phrases):
    assert prompts.from_captions([caption]) == phrases


def test_similarity_equals_its_definition():
    random = np.random.default_rng(0)
    templates, class_ids, queries = (
        unit(random.normal(size=(12, 4, 3, 16))),
        np.repeat([0, 2], 6),
        unit(random.normal(size=(9, 3, 16))),
    )
    similarity = TemplateSimilarity(templates, class_ids)

    def expected(vectors, own_counts):
        best_turn = np.einsum("nd,trd->ntr", overall(vectors), overall(templates)).max(axis=2) - (
            0 if own_counts else 9 * np.eye(12)
        )
        return np.sort(best_turn.reshape(len(vectors), 2, 6))[..., -3:].mean(axis=2)

    assert np.allclose(similarity.by_class(queries), expected(queries, True), atol=1e-5)
    assert np.allclose(similarity.held_out(), expected(templates[:, 0], False), atol=1e-5)


def test_running_out_of_memory_halves_the_batch_and_loses_nothing():
    def double(batch):
        # An allocation that no machine can meet, so the error is torch's own.
        torch.empty(2**55 if len(batch) > 3 else 1)
        return [2 * item for item in batch]

    batcher = Batcher(16)
    assert batcher.map(double, range(20)) == list(range(0, 40, 2))
    assert batcher.size == 2
    with pytest.raises(InputError, match="out of memory on one picture"):
        batcher.map(lambda _: torch.empty(2**55), [1, 2])
    with pytest.raises(RuntimeError, match="must match"):
        batcher.map(lambda _: torch.ones(2) + torch.ones(3), [1, 2])


@pytest.mark.parametrize(("cuda", "mps", "expected"), [(True, True, "cuda, float16"), (False, True, "mps, float32")])
def test_the_best_device_present_is_chosen(monkeypatch, cuda, mps, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "NVIDIA L4")
    monkeypatch.setattr("labelfactory.models.device.require_working", (tried := []).append)
    assert [str(choose_device())] == list(map(str, tried)) == [expected]
    with pytest.raises(InputError, match="cuda:99"):
        choose_device("cuda:99")


@pytest.mark.slow
def test_a_copied_model_folder_is_the_same_model_until_its_weights_change(tmp_path):
    copy = shutil.copytree(locate(REAL_EMBEDDERS[0]), tmp_path / "dino")
    assert revision(str(copy)) == revision(REAL_EMBEDDERS[0])
    (copy / "model.safetensors").write_bytes(b"other")
    assert revision(str(copy)) != revision(REAL_EMBEDDERS[0])
    with pytest.raises(InputError, match="cannot be loaded"):
        load_embedder(str(copy), CPU)
    (copy / "model.safetensors").unlink()
    with pytest.raises(InputError, match="safetensors weights"):
        locate(str(copy))
