"""Pictures to maps of patch tokens, with a frozen DINOv2."""

import math
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import layer_norm
from transformers import AttentionInterface, AutoModel

from labelfactory.core.arrays import Array
from labelfactory.models.cpu_tuning import pack_linear_layers
from labelfactory.models.device import Device
from labelfactory.models.loading import load_model

PATCH = 14
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# Early layers keep edges and small marks, and the last says what a thing is.
_DEPTHS = (1 / 3, 2 / 3, 1)
# In patches. Attention is quadratic, so a large picture goes through in tiles, whose margins are thrown away.
_TILE, _MARGIN = 24, 2


class Backbone:
    def __init__(self, folder: Path, device: Device) -> None:
        self.device = device
        self._model = device.take(load_model(AutoModel, folder, dtype=torch.float32).to(device.dtype))
        pack_linear_layers(self._model, device)
        if device.is_cpu and device.dtype == torch.bfloat16:
            AttentionInterface.register("by_head", _attention_by_head)
            self._model.set_attn_implementation("by_head")

    @torch.no_grad()
    def tokens(self, pictures: Array) -> torch.Tensor:
        """Turn uint8 (n, height, width, 3), in whole patches, into (n, rows, columns, channels)."""
        rows, columns = pictures.shape[1] // PATCH, pictures.shape[2] // PATCH
        mean, std = (torch.tensor(values, device=self.device.name) for values in (_MEAN, _STD))
        pixels = (torch.tensor(pictures, device=self.device.name) / 255 - mean) / std
        states = self._model(pixels.permute(0, 3, 1, 2).to(self.device.dtype), output_hidden_states=True).hidden_states
        # Counting from the end skips the class token and the registers.
        layers = [states[round(depth * (len(states) - 1))][:, -rows * columns :] for depth in _DEPTHS]
        joined = torch.cat([layer_norm(layer, layer.shape[-1:]) for layer in layers], 2)
        return joined.view(len(pictures), rows, columns, -1)

    def token_map(self, picture: Array) -> torch.Tensor:
        """(rows, columns, channels) for a picture of any size. Tiles are joined here, so no box meets a seam."""
        down, across = (_spans(length // PATCH) for length in picture.shape[:2])
        tiles = [
            self.tokens(picture[None, top * PATCH : bottom * PATCH, left * PATCH : right * PATCH])[0][rows, columns]
            for (top, bottom, rows), (left, right, columns) in product(down, across)
        ]
        return torch.cat([torch.cat(tiles[at : at + len(across)], 1) for at in range(0, len(tiles), len(across))])


def _attention_by_head(
    _: torch.nn.Module, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *__: object, **___: object
) -> tuple[torch.Tensor, None]:
    """One head's table fits the CPU's cache, which makes this twice as fast as torch's fused kind in bfloat16."""
    heads = zip((query * query.shape[-1] ** -0.5).unbind(1), key.unbind(1), value.unbind(1), strict=True)
    return torch.stack([(q @ k.mT).softmax(dim=-1) @ v for q, k, v in heads], dim=2), None


def _spans(length: int) -> list[tuple[int, int, slice]]:
    """Each tile's start and end along one side, and the part of it that is kept."""
    edges = np.linspace(0, length, math.ceil(length / _TILE) + 1).round().astype(int).tolist()
    return [
        (first := max(0, start - _MARGIN), min(length, end + _MARGIN), slice(start - first, end - first))
        for start, end in pairwise(edges)
    ]
