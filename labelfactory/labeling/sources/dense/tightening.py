"""A small network on a candidate's own pixels, which moves its edges. Tokens place them only to half a patch."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from labelfactory.core.arrays import Array, spread
from labelfactory.core.boxes import Boxes
from labelfactory.labeling.sources.dense.examples import Example
from labelfactory.labeling.sources.dense.windows import Augmentations, centred, warped
from labelfactory.models.device import Device

# A crop's side in pixels, and in sides of its box. Those that are fitted on are larger, to leave room for a wrong box.
_SIDE, _VIEW = 32, 1.8
_STORED_SIDE, _STORED_VIEW = 48, 3
_WIDTH, _BATCH, _RATE, _MAX_PARTS = 24, 48, 6e-3, 1500
# How far the edges of a box are put out to be learnt from: the least and the most deviation, as shares of its side.
_MIN_JITTER, _MAX_JITTER = 0.03, 0.16
_GAIN = 5
_CORNERS = torch.tensor([-0.5, -0.5, 0.5, 0.5])


class Tightener(nn.Module):
    """It is too small to gain from a GPU, and stays on the CPU."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for given, made, stride in (
            (3, _WIDTH, 2),
            (_WIDTH, 2 * _WIDTH, 2),
            (2 * _WIDTH, 2 * _WIDTH, 1),
            (2 * _WIDTH, 2 * _WIDTH, 2),
        ):
            layers += [nn.Conv2d(given, made, 2 + stride, stride, 1, bias=False), nn.BatchNorm2d(made), nn.ReLU()]
        self.layers, self.output = nn.Sequential(*layers), nn.Linear(2 * _WIDTH * (_SIDE // 8) ** 2, 4)
        self.output.weight.data *= 0.1

    def forward(self, crops: torch.Tensor) -> torch.Tensor:
        """How far to move each edge, as a share of the box's side. Contrast is evened out, so faint edges count too."""
        crops = crops - crops.mean(dim=(2, 3), keepdim=True)
        crops = crops / (crops.square().mean(dim=(1, 2, 3), keepdim=True).sqrt() + 4)
        moves: torch.Tensor = self.output(self.layers(crops.contiguous(memory_format=torch.channels_last)).flatten(1))
        return moves.float() / _GAIN


@torch.no_grad()
def moves_of(tighteners: Sequence[Tightener], picture: Array, boxes: Boxes) -> Array:
    """The mean move of each edge, in pixels."""
    if not len(boxes):
        return boxes.xyxy
    crops = _crops([(picture, box) for box in boxes.xyxy], _SIDE, _VIEW)
    return np.asarray(np.mean([own(crops).numpy() for own in tighteners], axis=0) * np.tile(boxes.sizes, 2))


def fit_tightener(
    examples: Sequence[Example], allowed: Augmentations, steps: int, device: Device, start: Tightener | None
) -> Tightener:
    """It learns to undo random errors in the known boxes. With none of those, it moves nothing."""
    parts = [(example.picture, box) for example in examples for box in example.boxes.xyxy]
    precision = device if device.is_cpu and device.dtype == torch.bfloat16 else Device("cpu", torch.float32)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(sum(example.seed for example in examples))
        network = copy.deepcopy(start) if start else Tightener()
        if not parts:
            for weights in network.output.parameters():
                nn.init.zeros_(weights)
            return network.eval()
        rows = spread(len(parts), _MAX_PARTS)
        labels = np.concatenate([example.boxes["label"] for example in examples])[rows]
        crops, odds = (
            _crops([parts[row] for row in rows], _STORED_SIDE, _STORED_VIEW),
            np.bincount(labels)[labels] ** -0.5,
        )
        adam = torch.optim.AdamW(network.train().parameters(), weight_decay=0.05, fused=True)
        for step in range(steps):
            shown, wanted = _put_out(_posed(crops[torch.multinomial(torch.tensor(odds), _BATCH, True)], allowed))
            with precision.autocast():
                moves = network(shown)
            adam.zero_grad()
            torch.autograd.backward(functional.smooth_l1_loss(_GAIN * moves, _GAIN * wanted, beta=0.1))
            adam.param_groups[0]["lr"] = _RATE * min((step + 1) / (0.15 * steps), 1 - step / steps)
            adam.step()
    return network.eval()


def _crops(parts: Sequence[tuple[Array, Array]], side: int, view: float) -> torch.Tensor:
    """Each box is stretched to a square."""
    crops = [
        warped(picture, centred(box, side / view / np.maximum(box[2:] - box[:2], 1), side), side)
        for picture, box in parts
    ]
    return torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2).float()


def _posed(crops: torch.Tensor, allowed: Augmentations) -> torch.Tensor:
    def some(changed: torch.Tensor) -> torch.Tensor:
        return torch.where(torch.rand(len(crops), 1, 1, 1) < 0.5, changed, crops)

    if allowed.mirror:
        crops = some(crops.flip(3))
    if allowed.turn == 1:
        crops = some(crops.flip(2, 3))
        crops = some(crops.rot90(1, (2, 3)))
    return crops * (1 + 0.2 * torch.randn(len(crops), 3, 1, 1))


def _put_out(crops: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Crops around wrong boxes, and the moves that would put those right."""
    wrong = _CORNERS + torch.empty(len(crops), 1).uniform_(_MIN_JITTER, _MAX_JITTER) * torch.randn(len(crops), 4)
    centres, sizes = (wrong[:, :2] + wrong[:, 2:]) / 2, (wrong[:, 2:] - wrong[:, :2]).clamp(min=0.4)
    transforms = torch.cat([torch.diag_embed(sizes * _VIEW), 2 * centres[..., None]], dim=2) / _STORED_VIEW
    grid = functional.affine_grid(transforms, [len(crops), 3, _SIDE, _SIDE], align_corners=False)
    shown = functional.grid_sample(crops, grid, padding_mode="border", align_corners=False)
    return shown, (_CORNERS - centres.repeat(1, 2)) / sizes.repeat(1, 2) - _CORNERS
