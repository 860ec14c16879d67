"""The two kinds of features that are learnt from single labelled frames."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from labelfactory.core.arrays import Array

_FRAMES_A_BATCH = 64
_HEAD_WIDTHS = (2048, 512)
_SCRATCH_WIDTHS = (16, 32, 64, 128)


class Encoder(nn.Module):
    """`body` gives the features. `rest` takes them on to the classes, and is used only in training."""

    body: nn.Module
    rest: nn.Module
    width: int
    rate: float

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        features: torch.Tensor = self.body(values)
        return features

    def varied(self, values: torch.Tensor) -> torch.Tensor:
        return values


class TunedHead(Encoder):
    """Three dense layers on the frozen backbone's features."""

    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        (self.width, hidden), self.rate = _HEAD_WIDTHS, 3e-4
        self.body = nn.Sequential(nn.BatchNorm1d(inputs), nn.Linear(inputs, self.width), nn.ReLU())
        self.rest = nn.Sequential(
            nn.Dropout(), nn.Linear(self.width, hidden), nn.ReLU(), nn.Dropout(), nn.Linear(hidden, classes)
        )


class Scratch(Encoder):
    """A small residual network on the pixels."""

    def __init__(self, classes: int) -> None:
        from timm.models.resnet import BasicBlock, ResNet

        super().__init__()
        self.width, self.rate = _SCRATCH_WIDTHS[-1], 3e-3
        self.body = ResNet(BasicBlock, (1, 1, 1, 1), num_classes=0, channels=_SCRATCH_WIDTHS)  # type: ignore[arg-type]
        self.rest = nn.Linear(self.width, classes)

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return super().forward(values.permute(0, 3, 1, 2) / 128 - 1)

    def varied(self, values: torch.Tensor) -> torch.Tensor:
        light = 1 + 0.15 * torch.randn_like(values[:, :1, :1])
        return (values * light).roll(torch.randint(-4, 5, (2,)).tolist(), dims=(1, 2))


def encoder_for(block: str, shape: list[int], classes: int) -> Encoder | None:
    kind = block.partition("/")[0]
    return TunedHead(shape[0], classes) if kind == "tuned" else Scratch(classes) if kind == "scratch" else None


def frame_loss(
    encoder: Encoder, values: Array, labels: Array, rows: Array
) -> Callable[[np.random.Generator], torch.Tensor]:
    """On a batch from among `rows`."""
    device = next(encoder.parameters()).device

    def loss(random: np.random.Generator) -> torch.Tensor:
        batch = random.choice(rows, _FRAMES_A_BATCH)
        given = torch.from_numpy(values[batch]).to(device).float()
        logits = encoder.rest(encoder(encoder.varied(given) if encoder.training else given))
        return cross_entropy(logits, torch.from_numpy(labels[batch]).to(device))

    return loss
