"""BLIP-2: what a crop shows, in words."""

from collections.abc import Sequence

import torch
from PIL import Image, ImageOps
from transformers import AutoConfig, AutoProcessor, Blip2ForConditionalGeneration

from labelfactory.core.errors import InputError
from labelfactory.models.device import Batcher, Device
from labelfactory.models.loading import from_folder, load_model, require_model_type
from labelfactory.models.store import locate

_MAX_NEW_TOKENS = 16


class Captioner:
    def __init__(self, model: str, device: Device) -> None:
        folder = locate(model)
        require_model_type(folder, "blip-2")
        self._device, self._dtype = device, device.dtype
        is_flan_t5 = not from_folder(AutoConfig, folder).use_decoder_only_language_model
        # The Flan-T5 variants overflow in float16.
        if device.dtype == torch.float16 and (is_flan_t5 or device.is_cpu):
            self._dtype = torch.bfloat16 if device.has_bfloat16 else torch.float32
        self._processor = from_folder(AutoProcessor, folder)
        self._model = device.take(load_model(Blip2ForConditionalGeneration, folder, dtype=self._dtype))
        config = self._model.config
        if self._processor.num_query_tokens != config.num_query_tokens or config.image_token_index is None:
            raise InputError(
                f"The captioner {model} was saved without image placeholders, so it would answer without seeing "
                "the crops. Download its current revision."
            )
        self._batcher = Batcher(2 if device.is_cpu else 8)

    def describe(self, crops: Sequence[Image.Image], question: str | None = None) -> list[str]:
        """Caption each crop, or answer one question about each. An answer may be empty."""
        return self._batcher.map(lambda batch: self._describe_batch(batch, question), crops)

    @torch.inference_mode()
    def _describe_batch(self, crops: Sequence[Image.Image], question: str | None) -> list[str]:
        # The processor would stretch a long part into a square.
        squares = [ImageOps.pad(crop, (max(crop.size),) * 2, color="grey") for crop in crops]
        text = [f"Question: {question} Answer:" if question else ""] * len(crops)
        inputs = self._processor(images=squares, text=text, return_tensors="pt").to(self._device.name, self._dtype)
        tokens = self._model.generate(**inputs, max_new_tokens=_MAX_NEW_TOKENS, do_sample=False)
        if self._model.config.use_decoder_only_language_model:
            tokens = tokens[:, inputs.input_ids.shape[1] :]  # These repeat the prompt before the answer.
        return [answer.strip() for answer in self._processor.batch_decode(tokens, skip_special_tokens=True)]
