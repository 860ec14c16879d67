"""Pictures to maps of patch tokens, with a frozen DINOv2."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise, product
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import layer_norm
from transformers import AttentionInterface, AutoModel

from labelfactory.core.arrays import Array
from labelfactory.models.cpu_tuning import pack_linear_layers
from labelfactory.models.device import Batcher, Device
from labelfactory.models.loading import load_model

PATCH = 14
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# Early layers keep edges and small marks, and the last says what a thing is.
_DEPTHS = (1 / 3, 2 / 3, 1)
# In patches. Attention is quadratic, so a large picture goes through in tiles, whose margins are thrown away.
_TILE, _MARGIN = 24, 2
# On a GPU: the tokens in one pass, and the pictures whose tiles are sorted into passes together.
_GPU_TOKENS, _GPU_PICTURES = 24_000, 128


class Backbone:
    def __init__(self, folder: Path, device: Device) -> None:
        self.device, self._batchers = device, dict[tuple[int, int], Batcher]()
        self._model = device.take(load_model(AutoModel, folder, dtype=torch.float32).to(device.dtype))
        pack_linear_layers(self._model, device)
        if device.is_cpu and device.dtype == torch.bfloat16:
            AttentionInterface.register("by_head", _attention_by_head)
            self._model.set_attn_implementation("by_head")

    def tokens(self, pictures: Array) -> torch.Tensor:
        """Turn uint8 (n, height, width, 3), in whole patches, into (n, rows, columns, channels)."""
        if self.device.is_cpu:
            return self._one_pass(pictures)
        rows, columns = pictures.shape[1] // PATCH, pictures.shape[2] // PATCH
        batcher = self._batchers.setdefault((rows, columns), Batcher(max(1, _GPU_TOKENS // (rows * columns))))
        return torch.stack(batcher.map(lambda own: self._one_pass(np.stack(own)).unbind(), list(pictures)))

    @torch.no_grad()
    def _one_pass(self, pictures: Array) -> torch.Tensor:
        rows, columns = pictures.shape[1] // PATCH, pictures.shape[2] // PATCH
        mean, std = (torch.tensor(values, device=self.device.name) for values in (_MEAN, _STD))
        pixels = (torch.tensor(pictures, device=self.device.name) / 255 - mean) / std
        states = self._model(pixels.permute(0, 3, 1, 2).to(self.device.dtype), output_hidden_states=True).hidden_states
        # Counting from the end skips the class token and the registers.
        layers = [states[round(depth * (len(states) - 1))][:, -rows * columns :] for depth in _DEPTHS]
        joined = torch.cat([layer_norm(layer, layer.shape[-1:]) for layer in layers], 2)
        return joined.view(len(pictures), rows, columns, -1)

    def token_maps(self, pictures: Iterable[Array]) -> Iterator[torch.Tensor]:
        """(rows, columns, channels) for each picture, of any size. Tiles are joined here, so no box meets a seam."""
        waiting = iter(pictures)
        while group := list(islice(waiting, 1 if self.device.is_cpu else _GPU_PICTURES)):
            spans = [[_spans(length // PATCH) for length in picture.shape[:2]] for picture in group]
            tiles = [
                picture[top * PATCH : bottom * PATCH, left * PATCH : right * PATCH]
                for picture, own in zip(group, spans, strict=True)
                for (top, bottom, _), (left, right, _) in product(*own)
            ]
            tokens = self._tokens_of_tiles(tiles)
            for down, across in spans:
                bands = [torch.cat([next(tokens)[rows, columns] for *_, columns in across], 1) for *_, rows in down]
                yield torch.cat(bands)

    def _tokens_of_tiles(self, tiles: Sequence[Array]) -> Iterator[torch.Tensor]:
        """A CPU gains nothing from batches, and alone a tile's last digits do not depend on the others."""
        if self.device.is_cpu:
            return (self.tokens(tile[None])[0] for tile in tiles)
        by_shape = {
            shape: iter(self.tokens(np.stack([tile for tile in tiles if tile.shape == shape])).unbind())
            for shape in dict.fromkeys(tile.shape for tile in tiles)
        }
        return (next(by_shape[tile.shape]) for tile in tiles)


def mean_tokens(token_map: torch.Tensor, bounds: Array) -> Array:
    """The float32 mean within each of some bounds, which are in patches. Only the means leave a GPU."""
    regions = [np.s_[top:bottom, left:right] for left, top, right, bottom in bounds.tolist()]
    if not regions:
        return np.zeros((0, token_map.shape[2]), np.float32)
    if token_map.is_cpu:
        tokens = token_map.float().numpy()
        return np.array([tokens[region].mean(axis=(0, 1)) for region in regions])
    return torch.stack([token_map[region].mean(dim=(0, 1), dtype=torch.float32) for region in regions]).cpu().numpy()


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
