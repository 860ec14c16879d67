"""The dense source's backbone as one torch module, which a GPU runs and from which a CPU's version is compiled."""

import math
from pathlib import Path

import torch
from torch.nn.functional import layer_norm
from transformers import AutoModel

from labelfactory.core.errors import InputError
from labelfactory.models.loading import load_model
from labelfactory.models.positions import Positions

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# Early layers keep edges and small marks, and the last says what a thing is.
_DEPTHS = (1 / 3, 2 / 3, 1)


class TokenNetwork(torch.nn.Module):
    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.model = load_model(AutoModel, folder, dtype=torch.float32)
        if not self.model.config.model_type.startswith("dinov2"):
            raise InputError(f"dense.model must be a DINOv2, and {folder} is a {self.model.config.model_type}.")
        self._has_registers = hasattr(self.model.embeddings, "register_tokens")
        table = self.model.embeddings.position_embeddings.detach()[0, 1:].clone()
        self.positions = Positions(table.unflatten(0, (math.isqrt(len(table)), -1)), antialias=self._has_registers)
        self.register_buffer("mean", 255 * torch.tensor(_MEAN))
        self.register_buffer("std", 255 * torch.tensor(_STD))

    def forward(self, pictures: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        """Turn uint8 (n, height, width, 3) into (n, tokens, channels). The class token is first, and patches last.

        `positions` is (n, patches, width).
        """
        pixels = ((pictures.float() - self.mean) / self.std).permute(0, 3, 1, 2).to(self.model.dtype)
        embeddings, layers = self.model.embeddings, self.model.encoder.layer
        first = [embeddings.cls_token + embeddings.position_embeddings[:, :1]]
        first += [embeddings.register_tokens] if self._has_registers else []
        patches = embeddings.patch_embeddings(pixels) + positions.to(pixels.dtype)
        states = [torch.cat([torch.cat(first, 1).expand(pixels.shape[0], -1, -1), patches], 1)]
        for layer in layers:
            states.append(layer(states[-1]))
        kept = [states[round(depth * len(layers))] for depth in _DEPTHS]
        return torch.cat([layer_norm(state, [self.model.config.hidden_size]) for state in kept], 2)
