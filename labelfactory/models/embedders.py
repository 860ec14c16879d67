"""Crops to vectors, with any ViT from transformers or timm."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel

from labelfactory.core.arrays import Array
from labelfactory.core.errors import InputError
from labelfactory.models.cpu_tuning import choose_attention, pack_linear_layers
from labelfactory.models.device import Batcher, Device
from labelfactory.models.loading import from_folder, load_model
from labelfactory.models.pixels import normalised
from labelfactory.models.pooling import summarise
from labelfactory.models.store import is_from_timm, locate

_DETAIL_DEPTHS = (1 / 2, 2 / 3, 5 / 6)
# Parts that no token passes through. A ViT that was saved with a classifier has no pooler.
_UNUSED_PARTS = {"pooler", "mask_token", "text_model", "text_projection", "visual_projection", "logit_scale"}


class Embedder(ABC):
    _patch: int
    _width: int
    _depth: int
    _mean: Sequence[float]
    _std: Sequence[float]

    def __init__(self, device: Device) -> None:
        self._device = device
        self._batcher = Batcher(16 if device.is_cpu else 256)

    def embed(self, crops: Sequence[Image.Image], side: int) -> Array:
        """Return float32 (crops, 3, width): three unit vectors a crop, as `core.embeddings` describes.

        A crop is stretched to about `side` pixels square, since a centre crop would cut the ends off long parts.
        """
        side = self._patch * max(1, round(side / self._patch))
        vectors = self._batcher.map(lambda batch: self._embed_batch(batch, side), crops)
        return np.array(vectors, np.float32).reshape(len(crops), 3, self._width)

    @torch.inference_mode()
    def _embed_batch(self, crops: Sequence[Image.Image], side: int) -> list[Array]:
        squares = self._device.prepare(lambda crop: crop.resize((side, side), Image.Resampling.BICUBIC), crops)
        with self._device.autocast():
            pixels = normalised(squares, self._mean, self._std, self._device.name)
            tokens, middle = self._tokens(pixels, sorted({max(1, round(self._depth * at)) for at in _DETAIL_DEPTHS}))
        return summarise(tokens, middle, (side // self._patch) ** 2)

    @abstractmethod
    def _tokens(self, pixels: torch.Tensor, depths: list[int]) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """Return the last layer's tokens, and those after each given number of layers: normalised, patches last."""


class TransformersEmbedder(Embedder):
    def __init__(self, folder: Path, device: Device) -> None:
        super().__init__(device)
        model = load_model(AutoModel, folder, _shapes_tokens, dtype=torch.float32)
        self._model = device.take(getattr(model, "vision_model", model))
        if not isinstance(getattr(self._model.config, "patch_size", None), int):
            raise InputError(f"The embedder in {folder} is not a vision transformer. Name a ViT in `embedder.model`.")
        device.narrow(self._model)
        pack_linear_layers(self._model, device)
        processor = from_folder(AutoImageProcessor, folder)
        self._mean, self._std = processor.image_mean, processor.image_std
        self._patch, self._width = self._model.config.patch_size, self._model.config.hidden_size
        self._depth = self._model.config.num_hidden_layers
        norms = (layer for layer in self._model.children() if isinstance(layer, torch.nn.LayerNorm))
        self._norm = [torch.nn.Identity(), *norms][-1]
        must_ask = "interpolate_pos_encoding" in inspect.signature(self._model.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if must_ask else {}

    def _tokens(self, pixels: torch.Tensor, depths: list[int]) -> tuple[torch.Tensor, list[torch.Tensor]]:
        choose_attention(self._model, (pixels.shape[-1] // self._patch) ** 2, self._device)
        output = self._model(pixel_values=pixels, output_hidden_states=True, **self._options)
        return output.last_hidden_state, [self._norm(output.hidden_states[depth]) for depth in depths]


def _shapes_tokens(weight_name: str) -> bool:
    return _UNUSED_PARTS.isdisjoint(weight_name.split("."))


class TimmEmbedder(Embedder):
    def __init__(self, folder: Path, device: Device) -> None:
        # timm is slow to import, and most runs do not need it.
        from labelfactory.models.timm_loading import load_timm

        super().__init__(device)
        try:
            model = load_timm(folder, dynamic_img_size=True)
        except TypeError:
            raise InputError(
                f"The embedder in {folder} is not a vision transformer. Name a ViT in `embedder.model`."
            ) from None
        self._model = device.take(model.eval())
        device.narrow(self._model)
        pack_linear_layers(self._model, device)
        self._mean, self._std = self._model.pretrained_cfg["mean"], self._model.pretrained_cfg["std"]
        self._patch, self._width = self._model.patch_embed.patch_size[0], self._model.num_features
        self._depth = len(self._model.blocks)

    def _tokens(self, pixels: torch.Tensor, depths: list[int]) -> tuple[torch.Tensor, list[torch.Tensor]]:
        tokens, middle = self._model.forward_intermediates(
            pixels, [depth - 1 for depth in depths], norm=True, output_fmt="NLC"
        )
        return tokens, middle


def load_embedder(model: str, device: Device) -> Embedder:
    folder = locate(model)
    return (TimmEmbedder if is_from_timm(folder) else TransformersEmbedder)(folder, device)
