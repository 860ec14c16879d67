"""What each cell should say. Cells near a part's centre learn its box, and how well they fit it as their chance."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits
from torchvision.ops import generalized_box_iou_loss

from labelfactory.core.arrays import Array
from labelfactory.detector.augmenting import Crop
from labelfactory.detector.network import CELL, decode

# A part's cells lie within this share of its size from its centre, and within so many cells.
_CENTRE_SHARE, _CENTRE_CELLS = 0.25, 2.0
_BOX_WEIGHT = 2


def detection_loss(dense: torch.Tensor, crops: Sequence[Crop]) -> torch.Tensor:
    centres, corners, logits = decode(dense)
    parts = [_targets(crop, centres.cpu().numpy(), logits.shape[2]) for crop in crops]
    boxes, classes, weights, heard = (
        torch.from_numpy(np.stack(own)).to(dense.device) for own in zip(*parts, strict=True)
    )
    on_part = weights > 0
    misfit = generalized_box_iou_loss(corners[on_part], boxes[on_part])
    wanted = torch.zeros_like(logits)
    wanted[on_part, classes[on_part]] = (1 - misfit.detach()).clamp(min=0.1)
    # Quality focal loss: the many cells that are already right say little.
    errors = binary_cross_entropy_with_logits(logits, wanted, reduction="none") * (logits.sigmoid() - wanted) ** 2
    chance_loss = (errors * heard).sum() / on_part.sum().clamp(min=1)
    box_loss: torch.Tensor = (misfit * weights[on_part]).sum() / weights.sum().clamp(min=1)
    return 2 * chance_loss + _BOX_WEIGHT * box_loss


def _targets(crop: Crop, centres: Array, class_count: int) -> tuple[Array, Array, Array, Array]:
    """For each cell: its box, its class, its share of that box's weight, and which of its logits count."""
    count = len(centres)
    boxes, classes, weights = np.zeros((count, 4), np.float32), np.zeros(count, np.int64), np.zeros(count, np.float32)
    if len(crop.boxes):
        reach = np.minimum(_CENTRE_SHARE * crop.boxes.sizes, _CENTRE_CELLS * CELL).clip(CELL / 2)
        middles = crop.boxes.xyxy.reshape(-1, 2, 2).mean(axis=1)
        apart = (np.abs(centres[:, None] - middles) / reach).max(axis=2)
        owner, near = apart.argmin(axis=1), apart.min(axis=1) <= 1
        boxes, classes = crop.boxes.xyxy[owner], crop.boxes["class_id"][owner].astype(np.int64)
        weights[near] = 1 / np.bincount(owner[near])[owner[near]]
    inside = (centres[:, None] >= crop.ignored[:, :2]) & (centres[:, None] <= crop.ignored[:, 2:])
    ignored = np.asarray(inside[..., 0] & inside[..., 1]).sum(axis=1) > 0
    heard = (~ignored[:, None] & np.isin(np.arange(class_count), crop.class_ids)) | (weights > 0)[:, None]
    return boxes, classes, weights, heard
