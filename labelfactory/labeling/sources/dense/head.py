"""The head: from tokens to a heat map and four distances for each class, at two cells a patch."""

from collections.abc import Sequence
from itertools import count, takewhile
from typing import Self

import torch
from torch import nn
from torch.nn import functional

from labelfactory.core.arrays import Array
from labelfactory.models.device import Device
from labelfactory.models.patch_tokens import PATCH
from labelfactory.models.weights import weights_of, with_weights

CELL = PATCH // 2
_WIDTH, _FINE_WIDTH = 96, 32
_DILATIONS = (1, 2, 3)
_DROPOUT = 0.25


class Head(nn.Module):
    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.classes = classes
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("std", torch.ones(channels))
        self.reduce = nn.Linear(channels, _WIDTH)
        self.blocks = nn.ModuleList(nn.Conv2d(_WIDTH, _WIDTH, 3, padding=step, dilation=step) for step in _DILATIONS)
        self.expand = nn.Linear(_WIDTH, 4 * _FINE_WIDTH)
        # Each class adds its own distances to shared ones, so nested parts may have one centre.
        self.output = nn.Linear(_FINE_WIDTH, 5 * classes + 4)
        with torch.no_grad():
            self.output.weight.mul_(0.1)
            self.output.bias.zero_()[:classes] = -4

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """Return (n, cells, outputs). The first outputs are the classes' logits, and `distances` reads the rest."""
        batch, rows, columns, _ = tokens.shape
        # Standardising and dropping channels in the weights saves two passes over the tokens.
        weight = self.reduce.weight * functional.dropout(1 / self.std, _DROPOUT, self.training)
        features = functional.linear(tokens, weight, self.reduce.bias - (weight * self.mean).sum(dim=1))
        for block in self.blocks:
            features = features + block(_activated(features).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        fine = self.expand(_activated(features)).view(batch, rows, columns, 2, 2, -1).transpose(2, 3)
        outputs: torch.Tensor = self.output(fine.relu().reshape(batch, 4 * rows * columns, -1))
        return outputs.float()

    def to_arrays(self, prefix: str) -> dict[str, Array]:
        return weights_of(self, prefix)

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], prefix: str, device: Device) -> Self:
        head = cls(len(arrays[f"{prefix}.mean"]), (len(arrays[f"{prefix}.output.bias"]) - 4) // 5)
        return with_weights(head, arrays, prefix).to(device.name)

    def distances(self, outputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Pixels from each of some cells to the left, top, right and bottom of a box of the given class."""
        sides = outputs[:, self.classes :].reshape(len(outputs), self.classes + 1, 4)
        return 2 * PATCH * (sides[:, -1] + sides[torch.arange(len(labels)), labels]).clamp(max=4).exp()


class Ensemble:
    """Heads that were fitted apart, and answer as one does. Their errors differ, so together they make fewer."""

    def __init__(self, members: Sequence[Head]) -> None:
        self.members, self.classes, self.distances = list(members), members[0].classes, members[0].distances

    def __call__(self, tokens: torch.Tensor) -> torch.Tensor:
        outputs = torch.stack([member(tokens) for member in self.members])
        heat = outputs[..., : self.classes].sigmoid().mean(dim=0)
        return torch.cat([heat.logit(), outputs[..., self.classes :].mean(dim=0)], dim=2)

    def to_arrays(self, prefix: str) -> dict[str, Array]:
        named = (member.to_arrays(f"{prefix}{at or ''}") for at, member in enumerate(self.members))
        return {name: array for arrays in named for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], prefix: str, device: Device) -> Self:
        names = takewhile(lambda name: f"{name}.mean" in arrays, (f"{prefix}{at or ''}" for at in count()))
        return cls([Head.from_arrays(arrays, name, device) for name in names])


def _activated(features: torch.Tensor) -> torch.Tensor:
    return functional.layer_norm(features, features.shape[-1:]).relu()
