"""OWL-ViT and OWLv2."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import torch
from PIL import Image
from torch.nn.functional import normalize
from torchvision.ops import box_convert
from transformers import AutoModelForZeroShotObjectDetection, AutoProcessor

from labelfactory.core.boxes import Boxes
from labelfactory.models.cpu_tuning import choose_attention, pack_linear_layers
from labelfactory.models.device import Batcher, Device
from labelfactory.models.loading import from_folder, load_model, require_model_type
from labelfactory.models.pixels import normalised
from labelfactory.models.proposers.base import Proposer


class OwlProposer(Proposer):
    """Sees a picture as the top left of the model's square, and leaves out the patches that would be padding.

    That keeps the picture's aspect and costs only the patches in use. Interpolating the position
    embeddings instead costs the same, but gives looser boxes and misses many small parts.
    """

    prompts_interact = False

    def __init__(self, folder: Path, kind: str, device: Device) -> None:
        super().__init__(batch=1 if device.is_cpu else 16)
        require_model_type(folder, kind)
        self._device = device
        self._processor = from_folder(AutoProcessor, folder)
        self._model = device.take(load_model(AutoModelForZeroShotObjectDetection, folder, dtype=torch.float32))
        self._towers = getattr(self._model, kind)
        device.narrow(self._towers.vision_model.encoder)
        device.narrow(self._towers.text_model.encoder)
        vision = self._model.config.vision_config
        self._patch, self._grid = vision.patch_size, vision.image_size // vision.patch_size
        pack_linear_layers(self._towers.vision_model.encoder, device)
        choose_attention(self._model, self._grid**2, device)
        self.input_sides = (vision.image_size, vision.image_size)
        self._queries = lru_cache(maxsize=2)(self._embed_prompts)

    @torch.inference_mode()
    def _propose_batch(self, images: Sequence[Image.Image], prompts: Sequence[str]) -> list[Boxes]:
        width, height = images[0].size
        shrink = min(1, self.input_sides[0] / max(width, height))
        columns, rows = (max(1, round(side * shrink / self._patch)) for side in (width, height))
        size = columns * self._patch, rows * self._patch
        fitted = self._device.prepare(lambda image: image.resize(size, Image.Resampling.BICUBIC), images)
        cells = (torch.arange(rows)[:, None] * self._grid + torch.arange(columns)).flatten().to(self._device.name)
        tokens = self._tokens(fitted, cells)

        # The heads stay float32: half precision would move a box by several pixels.
        centred = torch.sigmoid(self._model.box_head(tokens) + self._model.box_bias[cells])
        square = torch.tensor([width * self._grid / columns, height * self._grid / rows] * 2, device=tokens.device)
        head = self._model.class_head
        feature = normalize(head.dense0(tokens), dim=-1)
        shift, gain = head.logit_shift(tokens), head.elu(head.logit_scale(tokens)) + 1
        logits = (feature @ self._queries(tuple(prompts)).T + shift) * gain
        outputs = (box_convert(centred, "cxcywh", "xyxy") * square, logits, feature, shift[..., 0], gain[..., 0])
        return [
            Boxes(xyxy, logits=logits, feature=feature, shift=shift, gain=gain)
            for xyxy, logits, feature, shift, gain in zip(*(output.cpu().numpy() for output in outputs), strict=True)
        ]

    def _tokens(self, images: Sequence[Image.Image], cells: torch.Tensor) -> torch.Tensor:
        vision, pictures = self._towers.vision_model, self._processor.image_processor
        pixels = normalised(images, pictures.image_mean, pictures.image_std, self._device.name)
        positions = vision.embeddings.position_embedding.weight
        patches = vision.embeddings.patch_embedding(pixels).flatten(2).transpose(1, 2) + positions[1 + cells]
        summary = (vision.embeddings.class_embedding + positions[0]).expand(len(images), 1, -1)
        hidden = vision.pre_layernorm(torch.cat([summary, patches], dim=1))
        with self._device.autocast():
            hidden = vision.encoder(inputs_embeds=hidden).last_hidden_state
        hidden = vision.post_layernorm(hidden.float())
        tokens: torch.Tensor = self._model.layer_norm(hidden[:, 1:] * hidden[:, :1])
        return tokens

    def _embed_prompts(self, prompts: tuple[str, ...]) -> torch.Tensor:
        return torch.stack(Batcher(64).map(self._embed_prompt_batch, prompts))

    def _embed_prompt_batch(self, prompts: Sequence[str]) -> list[torch.Tensor]:
        text = self._processor.tokenizer(
            [f"a photo of a {prompt}" for prompt in prompts],
            padding=True,
            truncation=True,
            max_length=self._model.config.text_config.max_position_embeddings,
            return_tensors="pt",
        ).to(self._device.name)
        with self._device.autocast():
            pooled = self._towers.text_model(text.input_ids, attention_mask=text.attention_mask).pooler_output
        return list(normalize(self._towers.text_projection(pooled.float()), dim=-1))
