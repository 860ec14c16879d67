"""The default detector's network, and its loss."""

import math
from collections import OrderedDict

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torchvision.ops import Conv2dNormActivation, FeaturePyramidNetwork

from labelfactory.detector.batches import CELL, Batch
from labelfactory.models.store import RESNET_18, locate
from labelfactory.models.timm_loading import load_timm

_WIDTH = 64
_PRIOR_PROBABILITY = 0.01
# A cell of the backbone's third stage sees 211 px. Parts up to this long do without the fourth, and its time.
_SMALL_PART_SIDE = 128

_BOX_WEIGHT = 2


class Network(nn.Module):
    """Takes RGB from 0 to 1, and gives (batch, 4 + classes, cells): centre x and y, width, height and scores."""

    def __init__(self, classes: int, part_side: float) -> None:
        super().__init__()
        backbone = load_timm(locate(RESNET_18))
        # The first layers find edges and need no training. Skipping their gradients saves a third of each step.
        self.stem = nn.Sequential(backbone.conv1, backbone.bn1, backbone.act1, backbone.maxpool, backbone.layer1)
        self.stem.requires_grad_(False)
        depth = 2 if part_side <= _SMALL_PART_SIDE else 3
        self.stages = nn.ModuleList([backbone.layer2, backbone.layer3, backbone.layer4][:depth])
        self.pyramid = FeaturePyramidNetwork([128, 256, 512][:depth], _WIDTH, norm_layer=nn.BatchNorm2d)
        self.tower = nn.Sequential(Conv2dNormActivation(_WIDTH, _WIDTH), Conv2dNormActivation(_WIDTH, _WIDTH))
        self.head = nn.Conv2d(_WIDTH, 4 + classes, 3, padding=1)
        nn.init.normal_(self.head.weight, std=0.01)
        bias = [math.log(part_side / 4)] * 4 + [math.log(_PRIOR_PROBABILITY / (1 - _PRIOR_PROBABILITY))] * classes
        self.head.bias = nn.Parameter(torch.tensor(bias))
        mean, spread = (torch.tensor(backbone.pretrained_cfg[name]).view(3, 1, 1) for name in ("mean", "std"))
        self.mean, self.spread = nn.Buffer(mean), nn.Buffer(spread)

    def train(self, mode: bool = True) -> "Network":
        super().train(mode)
        self.stem.eval()
        return self

    def dense(self, pixels: torch.Tensor) -> torch.Tensor:
        """Return (batch, 4 + classes, rows, columns): log distances to the box's edges, and logits."""
        features, levels = self.stem((pixels - self.mean) / self.spread), OrderedDict()
        for number, stage in enumerate(self.stages):
            features = levels[str(number)] = stage(features)
        dense: torch.Tensor = self.head(self.tower(self.pyramid(levels)["0"]))
        return dense

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        corners, logits = decode(self.dense(pixels))
        centres, sizes = (corners[..., :2] + corners[..., 2:]) / 2, corners[..., 2:] - corners[..., :2]
        return torch.cat([centres, sizes, logits.sigmoid()], dim=2).transpose(1, 2)


def decode(dense: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the cells' boxes (batch, cells, 4) and logits (batch, cells, classes)."""
    rows, columns = (torch.arange(count, device=dense.device) for count in dense.shape[2:])
    centres = (torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=2).reshape(-1, 2) + 0.5) * CELL
    cells = dense.float().flatten(2).transpose(1, 2)
    reach = cells[..., :4].clamp(max=8).exp()
    return torch.cat([centres - reach[..., :2], centres + reach[..., 2:]], dim=2), cells[..., 4:]


def detection_loss(dense: torch.Tensor, batch: Batch) -> torch.Tensor:
    """No shape in it depends on the data, since a GPU would have to stop to report one."""
    corners, logits = decode(dense)
    boxes, classes, weights, heard = (torch.from_numpy(own).to(dense.device, non_blocking=True) for own in batch[1:])
    on_part, misfit = weights > 0, 1 - _generalized_iou(corners, boxes)
    wanted = torch.zeros_like(logits).scatter(
        2, classes[..., None], ((1 - misfit.detach()).clamp(min=0.1) * on_part)[..., None]
    )
    # Quality focal loss: the many cells that are already right say little.
    errors = binary_cross_entropy_with_logits(logits, wanted, reduction="none") * (logits.sigmoid() - wanted) ** 2
    probability_loss = (errors * heard).sum() / on_part.sum().clamp(min=1)
    box_loss = (misfit * weights).sum() / weights.sum().clamp(min=1)
    return 2 * probability_loss + _BOX_WEIGHT * box_loss


def _generalized_iou(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """torchvision's selects the boxes that overlap, and so waits for the GPU."""

    def area(low: torch.Tensor, high: torch.Tensor) -> torch.Tensor:
        width, height = (high - low).clamp(min=0).unbind(-1)
        return width * height

    (low, high), (other_low, other_high) = first.split(2, -1), second.split(2, -1)  # type: ignore[no-untyped-call]
    shared, hull = (
        area(low.maximum(other_low), high.minimum(other_high)),
        area(low.minimum(other_low), high.maximum(other_high)),
    )
    union = area(low, high) + area(other_low, other_high) - shared
    return shared / union - (hull - union) / hull
