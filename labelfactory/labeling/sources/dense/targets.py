"""What the head should say of each window."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from labelfactory.core.arrays import Array
from labelfactory.core.geometry import areas, inside
from labelfactory.labeling.known import IGNORED_SHARE
from labelfactory.labeling.sources.dense.examples import Example
from labelfactory.labeling.sources.dense.head import CELL
from labelfactory.labeling.sources.dense.windows import Windows, project
from labelfactory.models.patch_tokens import PATCH

# A bump's standard deviation, as a share of its box's side.
_SPREAD = 0.14
_PLATEAU = 1.3
# A part that the window cuts by more is ignored: only the frame's own edges show whether the user labels such parts.
_MIN_VISIBLE = 0.75
_MIN_SIZE = 8


@dataclass(frozen=True)
class Target:
    heat: torch.Tensor  # (cells, classes)
    weight: torch.Tensor  # (cells, classes)
    unknown: torch.Tensor  # (cells, 1): probably background, but nobody has said so.
    cells: torch.Tensor  # The cells that learn a box, with its class, the distances to its sides and a weight.
    labels: torch.Tensor
    distances: torch.Tensor
    shares: torch.Tensor


def make_targets(windows: Windows, examples: Sequence[Example], classes: int) -> list[Target]:
    side = windows.tokens.shape[1] * PATCH
    ticks = (np.arange(side // CELL, dtype=np.float32) + 0.5) * CELL
    points = np.stack(np.meshgrid(ticks, ticks), axis=2).reshape(-1, 2)
    return [
        Target(*(torch.from_numpy(array).to(windows.tokens.device) for array in arrays))
        for source, transform in zip(windows.sources, windows.transforms, strict=True)
        for arrays in [_target(examples[source], transform, points, side, classes)]
    ]


def _target(example: Example, transform: Array, points: Array, side: int, classes: int) -> tuple[Array, ...]:
    parts = example.parts
    whole = project(parts.xyxy, transform).astype(np.float32)
    xyxy = whole.clip(0, side)
    taught = (areas(xyxy) >= _MIN_VISIBLE * areas(whole)) & (areas(xyxy) >= _MIN_SIZE**2)
    heat, weight = np.zeros((len(points), classes), np.float32), np.ones((len(points), classes), np.float32)
    weight[inside(points, project(example.ignored.xyxy, transform), IGNORED_SHARE)] = 0
    for box, label in zip(xyxy[~taught], parts["label"][~taught], strict=True):
        weight[inside(points, box[None]), label] = 0
    rejected = inside(points, project(example.rejected.xyxy, transform), 0.6)
    unknown = ~(rejected | inside(points, xyxy[taught], 0.8) | example.complete)

    xyxy, labels = xyxy[taught], parts["label"][taught]
    spread = np.maximum(_SPREAD * (xyxy[:, 2:] - xyxy[:, :2]), 0.55 * CELL)
    offsets = (points[:, None] - (xyxy[:, :2] + xyxy[:, 2:]) / 2) / spread
    bumps = np.exp(-(offsets**2).sum(axis=2) / 2)
    bumps /= bumps.max(axis=0)
    masses = bumps.sum(axis=0)
    owned = np.zeros(bumps.shape, bool)
    for label in np.unique(labels):
        own = np.where(labels == label, bumps, 0)
        heat[:, label] = np.minimum(1, _PLATEAU * own.max(axis=1))
        owned[np.arange(len(points)), own.argmax(axis=1)] |= own.max(axis=1) > 0.1
    cells, owners = np.nonzero(owned)
    # A small part has few cells, and would otherwise be drowned by the large ones.
    weight[cells, labels[owners]] = np.maximum(1, np.sqrt(12 / masses[owners]))
    distances = np.hstack([points[cells] - xyxy[owners, :2], xyxy[owners, 2:] - points[cells]]).clip(0.5)
    return heat, weight, unknown[:, None], cells, labels[owners], distances, bumps[cells, owners] / masses[owners]
