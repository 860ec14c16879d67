"""One contract for every proposer, then what is particular to each."""

from contextlib import closing

import numpy as np
import pytest
import tiny_models
import torch
import transformers
from footage import belt_with
from PIL import Image

from labelfactory.core.errors import InputError
from labelfactory.core.geometry import iou
from labelfactory.core.recipe import ProposerSettings
from labelfactory.models.device import Batcher, choose_device
from labelfactory.models.proposers import load_proposer
from labelfactory.models.proposers.base import NO_SIGN
from labelfactory.models.proposers.grounding_dino import build_captions, phrase_logits
from labelfactory.models.store import locate

CPU = choose_device("cpu", "float32")
LANDSCAPE, (BRACKET,) = belt_with(("bracket", 210, 40), size=(320, 192))
PORTRAIT, _ = belt_with(("bracket", 20, 200), size=(161, 333))
BUILDERS = {
    "owlv2": tiny_models.owlv2,
    "grounding-dino": tiny_models.grounding_dino,
    "mm-grounding-dino": tiny_models.mm_grounding_dino,
}


def settings_for(kind, folder):
    torch.manual_seed(0)
    model = BUILDERS[kind](folder) if kind in BUILDERS else "google/owlvit-base-patch32"
    return ProposerSettings(
        kind=kind, model=model, tiling="auto", python=tiny_models.glip_python(folder) if kind == "glip" else None
    )


@pytest.fixture(scope="module", params=["owlvit", *BUILDERS, "glip"])
def proposer(pretrained, request, tmp_path_factory):
    with closing(load_proposer(settings_for(request.param, tmp_path_factory.mktemp("model")), CPU)) as loaded:
        yield loaded


def test_boxes_are_finite_inside_their_picture_and_have_every_column(proposer):
    pictures = [LANDSCAPE, PORTRAIT, Image.new("RGB", (1500, 700))]
    for boxes, picture in zip(proposer.propose(pictures, ["gear", "M2.5 screw?", "螺母"]), pictures, strict=True):
        assert len(boxes)
        assert (boxes.xyxy >= 0).all()
        assert (boxes.xyxy <= picture.size * 2).all()
        assert (boxes.sizes >= 1).all()
        assert boxes["logits"].shape == (len(boxes), 3)
        assert set(boxes.columns) == {"logits", "feature", "shift", "gain"}
        assert all(column.dtype == np.float32 and np.isfinite(column).all() for column in boxes.columns.values())


def test_a_hundred_prompts_and_an_overlong_one_are_all_searched(proposer):
    prompts = [f"part number {number}" for number in range(100)] + ["very " * 400 + "long"]
    logits = proposer.propose([LANDSCAPE], prompts)[0]["logits"]
    assert logits.shape[1] == 101
    assert (logits != NO_SIGN).any(axis=0).all()


def test_a_batch_agrees_with_single_pictures_and_pictures_matter(proposer, monkeypatch):
    pictures = [LANDSCAPE, LANDSCAPE.rotate(180)]
    singly = [proposer.propose([picture], ["gear"])[0] for picture in pictures]
    monkeypatch.setattr(proposer, "_batcher", Batcher(2))
    for alone, batched in zip(singly, proposer.propose(pictures, ["gear"]), strict=True):
        assert np.allclose(alone.xyxy, batched.xyxy, atol=0.05)
        assert np.allclose(alone["logits"], batched["logits"], atol=1e-2)
    assert not np.array_equal(singly[0].xyxy, singly[1].xyxy)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["owlvit", "owlv2"])
def test_owl_equals_the_transformers_pass_on_a_full_square(kind, tmp_path):
    settings = settings_for(kind, tmp_path)
    ours = load_proposer(settings, CPU)
    square, _ = belt_with(("gear", 20, 30), size=ours.input_sides)
    processor = transformers.AutoProcessor.from_pretrained(locate(settings.model))
    model = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(locate(settings.model))
    with torch.inference_mode():
        output = model(**processor(text=[["a photo of a gear"]], images=square, return_tensors="pt"))
    theirs = processor.post_process_grounded_object_detection(output, threshold=-1, target_sizes=[square.size])[0]
    boxes = ours.propose([square], ["gear"])[0]
    assert np.allclose(boxes.xyxy, theirs["boxes"].clip(0, square.width), atol=0.1)
    assert np.allclose(boxes["logits"], output.logits[0], atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_owlvit_puts_a_tight_box_on_a_part_in_a_wide_picture(precision, tmp_path):
    boxes = load_proposer(settings_for("owlvit", tmp_path), choose_device("cpu", precision)).propose(
        [LANDSCAPE], ["metal part"]
    )[0]
    assert iou(boxes.xyxy[[boxes["logits"].argmax()]], np.array([BRACKET])) > 0.8


def test_grounding_dino_captions_match_the_processors_and_keep_shared_words_apart():
    tokenizer = tiny_models.bert_tokenizer()
    (caption,) = build_captions(tokenizer, ["Red gear", "red screw", "M2.5 screw"], 256)
    assert caption.ids == tokenizer("red gear. red screw. m2 5 screw.").input_ids
    tokens = torch.full((1, 256), -torch.inf)
    tokens[0, : len(caption.ids)] = -9.0
    tokens[0, caption.spans[1]] = 2.0
    assert phrase_logits(tokens, caption.spans)[0].tolist() == pytest.approx([-9, 2, -9], abs=0.01)


def test_glip_is_sent_its_colours_in_the_order_that_mmdet_expects(tmp_path):
    with closing(load_proposer(settings_for("glip", tmp_path), CPU)) as glip:
        boxes = glip.propose([LANDSCAPE], ["bracket"])[0]
    assert iou(boxes.xyxy[[boxes["logits"].argmax()]], np.array([BRACKET])) > 0.85


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"python": None}, "environment of its own"),
        ({"python": "/no/such/python"}, "cannot be run"),
        ({"model": "broken"}, "no such checkpoint"),
    ],
)
def test_glip_failures_say_what_to_do(tmp_path, change, message):
    with pytest.raises(InputError, match=f"(?s){message}.*proposer.python"):
        load_proposer(settings_for("glip", tmp_path).model_copy(update=change), CPU)


@pytest.mark.slow
def test_a_model_of_another_kind_is_refused():
    with pytest.raises(InputError, match="kind 'dinov2', and the recipe needs 'owlv2'"):
        load_proposer(ProposerSettings(kind="owlv2", model="facebook/dinov2-small", tiling="auto"), CPU)
