"""The dense source's backbone as one torch module, which a GPU runs and from which a CPU's version is compiled."""

from pathlib import Path

import torch
from torch.nn.functional import layer_norm
from transformers import AutoModel

from labelfactory.models.loading import load_model

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# Early layers keep edges and small marks, and the last says what a thing is.
_DEPTHS = (1 / 3, 2 / 3, 1)


class TokenNetwork(torch.nn.Module):
    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.model = load_model(AutoModel, folder, dtype=torch.float32)
        self.register_buffer("mean", 255 * torch.tensor(_MEAN))
        self.register_buffer("std", 255 * torch.tensor(_STD))

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        """Turn uint8 (n, height, width, 3) into (n, tokens, channels). The class token is first, and patches last."""
        pixels = ((pictures.float() - self.mean) / self.std).permute(0, 3, 1, 2).to(self.model.dtype)
        states = self.model(pixels, output_hidden_states=True).hidden_states
        layers = [states[round(depth * (len(states) - 1))] for depth in _DEPTHS]
        return torch.cat([layer_norm(layer, [self.model.config.hidden_size]) for layer in layers], 2)
