"""Tiny random models from the real config classes, with real processors, for adapters whose weights cannot be had."""

import string
import sys
from pathlib import Path

import torch
import transformers as hf

from labelfactory.models.store import locate

_SMALL = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


def bert_tokenizer():
    words = [f"[unused{number}]" for number in range(1100)]
    for position, word in {
        0: "[PAD]",
        100: "[UNK]",
        101: "[CLS]",
        102: "[SEP]",
        103: "[MASK]",
        1012: ".",
        1029: "?",
    }.items():
        words[position] = word
    letters = string.ascii_lowercase + string.digits
    words += [*letters, *(f"##{letter}" for letter in letters), "red", "gear", "screw"]
    return hf.BertTokenizer(vocab={word: number for number, word in enumerate(words)})


def owlv2(folder):
    tokenizer = hf.AutoTokenizer.from_pretrained(locate("google/owlvit-base-patch32"))
    vision = _SMALL | {"image_size": 128, "patch_size": 16}
    model = hf.Owlv2ForObjectDetection(hf.Owlv2Config(text_config=_SMALL, vision_config=vision, projection_dim=32))
    for layer in model.box_head.modules():  # The default start saturates the boxes.
        if isinstance(layer, torch.nn.Linear):
            layer.reset_parameters()
    return _saved(
        folder, model, hf.Owlv2Processor(hf.Owlv2ImageProcessor(size={"height": 128, "width": 128}), tokenizer)
    )


def grounding_dino(folder, config=hf.GroundingDinoConfig, model=hf.GroundingDinoForObjectDetection):
    tokenizer = bert_tokenizer()
    backbone = hf.SwinConfig(embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, window_size=2, out_indices=[2, 3, 4])
    settings = config(
        backbone_config=backbone,
        text_config=hf.BertConfig(vocab_size=len(tokenizer), **_SMALL).to_dict(),
        d_model=64,
        encoder_layers=1,
        decoder_layers=2,
        encoder_ffn_dim=32,
        decoder_ffn_dim=32,
        num_queries=400,
    )
    pictures = hf.GroundingDinoImageProcessor(size={"shortest_edge": 128, "longest_edge": 224})
    return _saved(folder, model(settings), hf.GroundingDinoProcessor(pictures, tokenizer))


def mm_grounding_dino(folder):
    return grounding_dino(folder, hf.MMGroundingDinoConfig, hf.MMGroundingDinoForObjectDetection)


def blip2(folder, language="opt", placeholders=4):
    tokenizer = bert_tokenizer()
    tokenizer.model_input_names = ["input_ids", "attention_mask"]
    processor = hf.Blip2Processor(
        hf.BlipImageProcessor(size={"height": 32, "width": 32}), tokenizer, num_query_tokens=placeholders
    )
    shared = {
        "model_type": language,
        "vocab_size": len(tokenizer),
        "pad_token_id": 0,
        "bos_token_id": 101,
        "eos_token_id": 102,
    }
    text = {
        "opt": {
            "hidden_size": 32,
            "ffn_dim": 32,
            "word_embed_proj_dim": 32,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
        },
        "t5": {"d_model": 32, "d_ff": 32, "d_kv": 16, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0},
    }[language]
    config = hf.Blip2Config(
        vision_config=_SMALL | {"image_size": 32, "patch_size": 16},
        qformer_config=_SMALL,
        text_config=shared | text,
        num_query_tokens=4,
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
    )
    model = hf.Blip2ForConditionalGeneration(config)
    # Larger weights than the default, so that a random model's words depend on its input.
    for weight in model.parameters():
        if weight.ndim > 1:
            torch.nn.init.normal_(weight, std=0.5)
    return _saved(folder, model, processor)


def vit_with_registers(folder):
    model = hf.Dinov2WithRegistersModel(hf.Dinov2WithRegistersConfig(**_SMALL, image_size=56, patch_size=14))
    return _saved(folder, model, hf.BitImageProcessor())


def glip_python(folder):
    """A Python whose `mmdet` is stand_in_mmdet. It tests the process and its protocol, and nothing of GLIP."""
    folder.mkdir(parents=True, exist_ok=True)
    script = folder / "python"
    script.write_text(
        f'#!/bin/sh\nshift\nPYTHONPATH="{Path(__file__).with_name("stand_in_mmdet")}" exec "{sys.executable}" -P "$@"\n'
    )
    script.chmod(0o755)
    return str(script)


def _saved(folder, model, processor):
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)
