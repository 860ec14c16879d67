"""From the head's maps to scored boxes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch.nn import functional

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import Overlaps, cell_centres, suppress, vote
from labelfactory.labeling.sources.dense.head import CELL, Ensemble, Head
from labelfactory.labeling.sources.dense.scales import Scale, pyramid
from labelfactory.models.device import Device
from labelfactory.models.patch_tokens import PATCH, Backbone

MIN_SCORE = 0.06
_MAX_IOU, _MAX_IOU_ACROSS_CLASSES, _VOTING_IOU, _MAX_INSIDE = 0.45, 0.6, 0.6, 0.9


@dataclass(frozen=True)
class Features:
    """A frame after the backbone."""

    size: tuple[int, int]  # Width and height.
    levels: list[torch.Tensor]


def extract_features(backbone: Backbone, pictures: Sequence[Array], scale: Scale) -> Iterator[Features]:
    maps = backbone.token_maps(level for picture in pictures for level in pyramid(picture, scale))
    return (Features((own.shape[1], own.shape[0]), list(islice(maps, len(scale.sides)))) for own in pictures)


def shallow(tokens: torch.Tensor) -> torch.Tensor:
    """Without the last depth, which says what a thing is, and hardly changes with a small mark or flaw."""
    return tokens[..., : 2 * tokens.shape[-1] // 3]


@torch.no_grad()
def read_cells(head: Head | Ensemble, tokens: torch.Tensor, device: Device, from_score: float = 1) -> Iterator[Boxes]:
    """For each map of tokens, a box from each cell for its likeliest class, and for any other with such a score."""
    with device.autocast():
        batch = head(tokens.to(device.dtype))
    points = cell_centres(2 * tokens.shape[1], 2 * tokens.shape[2]) * CELL
    for outputs in batch.cpu():
        heat = outputs[:, : head.classes].sigmoid()
        cells, labels = (heat >= heat.amax(dim=1, keepdim=True).clamp(max=from_score)).nonzero().T
        distances, own = head.distances(outputs[cells], labels).numpy(), points[cells.numpy()]
        xyxy = np.hstack([own - distances[:, :2], own + distances[:, 2:]])
        yield Boxes(xyxy, label=labels.numpy(), score=heat[cells, labels].numpy())


@torch.no_grad()
def decode(head: Head | Ensemble, features: Features, device: Device) -> Boxes:
    """Candidates with `label`, `score`, and the `heat` of every class in their place, best first."""
    found = []
    for tokens in features.levels:
        with device.autocast():
            outputs = head(tokens[None].to(device.dtype))[0]
        height, width = tokens.shape[0] * PATCH, tokens.shape[1] * PATCH
        heat = outputs[:, : head.classes].sigmoid().T.unflatten(1, (height // CELL, width // CELL))
        peaks = (heat >= MIN_SCORE) & (heat >= 0.8 * functional.max_pool2d(heat, 3, 1, 1))
        labels, rows, columns = peaks.nonzero().T
        distances = head.distances(outputs[rows * heat.shape[2] + columns], labels)
        points = (torch.stack([columns, rows], dim=1) + 0.5) * CELL
        xyxy = torch.hstack([points - distances[:, :2], points + distances[:, 2:]]).cpu().numpy()
        is_peak = (heat == functional.max_pool2d(heat, 3, 1, 1))[peaks].cpu().numpy()
        boxes = Boxes(xyxy, label=labels.cpu().numpy(), score=heat[peaks].cpu().numpy(), peak=is_peak)
        boxes = boxes.with_columns(heat=heat[:, rows, columns].T.cpu().numpy())
        found.append(boxes.moved((features.size[0] / width, features.size[1] / height)))
    return _nms(Boxes.join(found).clipped(*features.size))


def without_repeats(boxes: Boxes) -> Boxes:
    """The best of the boxes on each part, best first."""
    boxes = boxes.take(np.argsort(-boxes["score"], kind="stable"))
    pairs = Overlaps(boxes.xyxy)
    alike = boxes["label"][pairs.own] == boxes["label"][pairs.other]
    # Only a part of the same class is a piece: one of another class may nest.
    clashes = np.where(
        alike, (pairs.iou > _MAX_IOU) | (pairs.inside > _MAX_INSIDE), pairs.iou > _MAX_IOU_ACROSS_CLASSES
    )
    return boxes.take(~suppress(pairs, clashes, boxes["score"]))


def _nms(cells: Boxes) -> Boxes:
    """Keep the best of overlapping peaks, each moved to the mean of the cells that agree with it."""
    kept = without_repeats(cells.take(cells["peak"]).only("label", "score", "heat"))
    pairs = Overlaps(kept.xyxy, cells.xyxy)
    agrees = (pairs.iou > _VOTING_IOU) & (kept["label"][pairs.own] == cells["label"][pairs.other])
    return kept.with_xyxy(vote(pairs, agrees, cells.xyxy, cells["score"]))
