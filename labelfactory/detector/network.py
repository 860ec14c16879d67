"""The default detector's network, and its loss."""

import math
from collections import OrderedDict
from typing import Any, Literal

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, interpolate
from torchvision.ops import Conv2dNormActivation, FeaturePyramidNetwork

from labelfactory.detector.batches import CELL, Batch
from labelfactory.models.store import MOBILENET_V3, RESNET_18, locate
from labelfactory.models.timm_loading import load_timm

_PRIOR_PROBABILITY = 0.01
# A cell at a stride of 16 sees about 210 px. Parts up to this long do without the next stage, and its time.
_SMALL_PART_SIDE = 128
_WIDTH, _NARROW_WIDTH = 64, 48
_BOX_WEIGHT = 2


class Network(nn.Module):
    """Takes RGB from 0 to 1, and gives (batch, 4 + classes, cells): centre x and y, width, height and scores."""

    def __init__(self, classes: int, part_side: float, backbone: Literal["mobilenet", "resnet"] = "mobilenet") -> None:
        super().__init__()
        depth, is_mobile = 2 if part_side <= _SMALL_PART_SIDE else 3, backbone == "mobilenet"
        width = _NARROW_WIDTH if is_mobile and depth == 2 else _WIDTH
        pretrained = load_timm(locate(MOBILENET_V3 if is_mobile else RESNET_18))
        self.architecture = f"{'MobileNetV3' if is_mobile else 'ResNet-18'} with a dense head"
        self.stem, self.stages, self.pyramid = (_mobilenet if is_mobile else _resnet)(pretrained, depth, width)
        # The first layers find edges and need no training. Skipping their gradients saves a third of each step.
        self.stem.requires_grad_(False)
        self.tower = nn.Sequential(Conv2dNormActivation(width, width), Conv2dNormActivation(width, width))
        self.head = nn.Conv2d(width, 4 + classes, 1 if is_mobile else 3, padding=0 if is_mobile else 1)
        nn.init.normal_(self.head.weight, std=0.01)
        bias = [math.log(part_side / 4)] * 4 + [math.log(_PRIOR_PROBABILITY / (1 - _PRIOR_PROBABILITY))] * classes
        self.head.bias = nn.Parameter(torch.tensor(bias))
        mean, spread = (torch.tensor(pretrained.pretrained_cfg[name]).view(3, 1, 1) for name in ("mean", "std"))
        self.mean, self.spread = nn.Buffer(mean), nn.Buffer(spread)

    def train(self, mode: bool = True) -> "Network":
        super().train(mode)
        self.stem.eval()
        return self

    @torch.no_grad()
    def fix_gates(self, pixels: torch.Tensor) -> None:
        """Give each of MobileNet's gates the one value that it has on these crops.

        A gate goes by the mean of the whole picture, so a part would look different in a crop, a frame and a tile.
        """

        def fix(block: nn.Module, _: object, features: torch.Tensor) -> None:
            gate: Any = block.se
            mean = features.mean(dim=(0, 2, 3), keepdim=True)
            block.se = _Gains(gate.gate(gate.conv_expand(gate.act1(gate.conv_reduce(mean)))))

        blocks: list[Any] = [own for own in self.stages.modules() if hasattr(getattr(own, "se", None), "conv_reduce")]
        hooks = [own.bn2.register_forward_hook(lambda *call, own=own: fix(own, *call[1:])) for own in blocks]
        if hooks:
            self.train().dense(pixels)
        for hook in hooks:
            hook.remove()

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


def _mobilenet(net: Any, depth: int, width: int) -> tuple[nn.Module, nn.ModuleList, nn.Module]:
    """The stem, the stages from a stride of 8 on, and what joins them."""
    stages = nn.ModuleList([net.blocks[2], net.blocks[3:5], net.blocks[5]][:depth])
    for layer in stages.modules():
        # A CPU has no quick way to these kernels' gradients, which would take half of each step.
        if isinstance(layer, nn.Conv2d) and layer.groups > 1 and (layer.kernel_size[0] > 3 or layer.stride[0] > 1):
            layer.requires_grad_(False)
    return nn.Sequential(net.conv_stem, net.bn1, net.blocks[:2]), stages, _TopDown([40, 112, 160][:depth], width)


def _resnet(net: Any, depth: int, width: int) -> tuple[nn.Module, nn.ModuleList, nn.Module]:
    stem = nn.Sequential(net.conv1, net.bn1, net.act1, net.maxpool, net.layer1)
    pyramid = FeaturePyramidNetwork([128, 256, 512][:depth], width, norm_layer=nn.BatchNorm2d)
    return stem, nn.ModuleList([net.layer2, net.layer3, net.layer4][:depth]), pyramid


class _Gains(nn.Module):
    def __init__(self, gains: torch.Tensor) -> None:
        super().__init__()
        self.gains = nn.Buffer(gains)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features * self.gains.to(features.dtype)


class _TopDown(nn.Module):
    """A feature pyramid's finest level, without the convolution that would smooth it."""

    def __init__(self, channels: list[int], width: int) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(Conv2dNormActivation(own, width, 1, activation_layer=None) for own in channels)

    def forward(self, levels: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        *finer, joined = (lateral(level) for lateral, level in zip(self.laterals, levels.values(), strict=True))
        for level in reversed(finer):
            joined = level + interpolate(joined, scale_factor=2)
        return {"0": joined}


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
