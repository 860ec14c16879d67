"""Grounding DINO and MM-Grounding-DINO, which share a processor."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torchvision.ops import box_convert
from transformers import AutoModelForZeroShotObjectDetection, AutoProcessor

from labelfactory.core.boxes import Boxes
from labelfactory.models.device import Device
from labelfactory.models.loading import from_folder, load_model, require_model_type
from labelfactory.models.proposers.base import Proposer, join_prompt_chunks


@dataclass
class Caption:
    """Token ids of `[CLS] phrase . phrase . [SEP]`, and where each phrase lies among them."""

    ids: list[int]
    spans: list[slice]


def build_captions(tokenizer: Any, prompts: Sequence[str], limit: int) -> list[Caption]:
    """Pack the prompts, in order, into as few captions of at most `limit` tokens as hold them."""
    stop = tokenizer.convert_tokens_to_ids(".")
    captions: list[Caption] = []
    for prompt in prompts:
        # A full stop or question mark would split one phrase into two.
        words = re.sub(r"[.?\[\]]", " ", prompt.lower())
        phrase = tokenizer(words, add_special_tokens=False).input_ids[: limit - 3] or [tokenizer.unk_token_id]
        if not captions or len(captions[-1].ids) + len(phrase) + 2 > limit:
            captions.append(Caption([tokenizer.cls_token_id], []))
        caption = captions[-1]
        caption.spans.append(slice(len(caption.ids), len(caption.ids) + len(phrase)))
        caption.ids += [*phrase, stop]
    for caption in captions:
        caption.ids.append(tokenizer.sep_token_id)
    return captions


def phrase_logits(token_logits: torch.Tensor, spans: Sequence[slice]) -> torch.Tensor:
    """Average each phrase's token probabilities. Unused positions hold minus infinity, so never mask by product."""
    probabilities = token_logits.float().sigmoid()
    return torch.stack([probabilities[..., span].mean(dim=-1) for span in spans], dim=-1).logit(eps=1e-5)


def _in_mixed_precision(forward: Callable[..., Any], device: Device, *inputs: Any, **options: Any) -> Any:
    with device.autocast():
        levels = forward(*inputs, **options)
    return [(features.float(), mask) for features, mask in levels]


class GroundingDinoProposer(Proposer):
    """Only its image backbone runs in 16 bits. In the rest, the coordinate grids would be off by up to 15 px at 4K."""

    prompts_interact = True

    def __init__(self, folder: Path, kind: str, device: Device) -> None:
        super().__init__(batch=1 if device.is_cpu else 4)
        require_model_type(folder, kind)
        self._device = device
        self._processor = from_folder(AutoProcessor, folder)
        self._model = device.take(load_model(AutoModelForZeroShotObjectDetection, folder, dtype=torch.float32))
        backbone = self._model.model.backbone.conv_encoder
        backbone.forward = partial(_in_mixed_precision, backbone.forward, device)
        size = self._processor.image_processor.size
        self.input_sides = (size["longest_edge"], size["shortest_edge"])

    @torch.inference_mode()
    def _propose_batch(self, images: Sequence[Image.Image], prompts: Sequence[str]) -> list[Boxes]:
        # The processor would also enlarge a view that is small on purpose, such as the overview beside tiles.
        shrinks = max(images[0].size) > self.input_sides[0] or min(images[0].size) > self.input_sides[1]
        pictures = self._processor.image_processor(list(images), do_resize=shrinks, return_tensors="pt")
        pictures = pictures.to(self._device.name)
        chunks: list[list[Boxes]] = [[] for _ in images]
        for caption in build_captions(self._processor.tokenizer, prompts, self._model.config.max_text_len):
            ids = torch.tensor([caption.ids] * len(images), device=self._device.name)
            text = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "token_type_ids": torch.zeros_like(ids)}
            output = self._model(**pictures, **text)
            corners = box_convert(output.pred_boxes, "cxcywh", "xyxy").cpu().numpy()
            logits = phrase_logits(output.logits, caption.spans).cpu().numpy()
            for number, image in enumerate(images):
                chunks[number].append(Boxes(corners[number], logits=logits[number]).moved(scale=image.size))
        return [join_prompt_chunks(parts) for parts in chunks]
