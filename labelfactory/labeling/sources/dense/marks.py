"""Telling apart classes that differ in one mark, by which class has the nearest patches to a candidate's own.

Pooling a crop's tokens drowns a small mark. Here a patch counts only by how much nearer one class is than the next.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
import torch
from torch.nn.functional import normalize

from labelfactory.core.arrays import Array, spread
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import cut_out
from labelfactory.labeling.sources.dense.decoding import shallow, without_repeats
from labelfactory.labeling.sources.dense.examples import Example
from labelfactory.labeling.sources.dense.windows import centred, warped
from labelfactory.models.device import Device
from labelfactory.models.patch_tokens import PATCH, Backbone
from labelfactory.models.positions import Place

# A crop's side in patches, and how far a small part is enlarged.
_MIN_SIDE, _MAX_SIDE, _ENLARGEMENT = 6, 16, 1.5
_PARTS_A_CLASS, _TURNS, _MAX_TOKENS, _MAX_KEPT = 10, 8, 125_000, 48_000
_WIDTH, _RIDGE, _WHITENING_PATCHES = 192, 0.1, 20_000
_MARGIN_POWER = 3
# The head's own opinion of the class counts for this much, as an exponent.
_HEAD_WEIGHT = 0.3
_FROM_SCORE = 0.25


@dataclass(frozen=True)
class Marks:
    side: int
    mean: torch.Tensor
    projection: torch.Tensor
    # Unit vectors, with the class and the fold of each.
    patches: torch.Tensor
    labels: Array
    folds: Array

    @classmethod
    def of(cls, backbone: Backbone, examples: Sequence[Example], folds: Array, turn: bool) -> Self:
        """Each class has as many patches as the next, since a larger bank would hold a nearer patch by chance."""
        parts = Boxes.join([own.boxes.with_columns(at=np.full(len(own.boxes), at)) for at, own in enumerate(examples)])
        side = int(np.clip(_ENLARGEMENT * np.median(parts.sizes.max(axis=1)) / PATCH, _MIN_SIDE, _MAX_SIDE))
        members, turns = [np.flatnonzero(parts["label"] == own) for own in np.unique(parts["label"])], _TURNS**turn
        count = int(np.clip(_MAX_TOKENS // (len(members) * turns * side**2), 3, _PARTS_A_CLASS))
        kept, random = min(_MAX_KEPT // len(members), count * turns * side**2), np.random.default_rng(0)
        banks, labels, owners = [], [], []
        for own in (parts.take(rows[spread(len(rows), count)]) for rows in members):
            crops = [
                _crop(examples[at].picture, box, side, 2 * np.pi * step / turns)
                for box, at in zip(own.xyxy, own["at"], strict=True)
                for step in range(turns)
            ]
            tokens = _tokens(backbone, crops).flatten(0, 1)
            banks.append(tokens[rows := random.permutation(len(tokens))[:kept]])
            labels.append(np.full(len(rows), own["label"][0]))
            owners.append(folds[own["at"]][rows // (turns * side**2)])
        tokens = torch.cat(banks)
        sample = tokens[spread(len(tokens), _WHITENING_PATCHES)].float().cpu()
        variances, axes = torch.linalg.eigh(sample.T.cov())
        projection = (axes * (variances + _RIDGE * variances.mean()) ** -0.5)[:, -_WIDTH:].contiguous()
        mean, projection = sample.mean(dim=0).to(tokens.device), projection.to(tokens.device)
        patches = normalize((tokens - mean) @ projection, dim=1).half().to(backbone.device.dtype)
        return cls(side, mean, projection, patches, np.concatenate(labels), np.concatenate(owners))

    def apply(self, backbone: Backbone, picture: Array, boxes: Boxes, fold: int = -1) -> Boxes:
        """The head only says whether there is a part, by the heat of all classes. The parts of `fold` are not used."""
        totals = boxes["heat"].sum(axis=1).clip(max=1)
        if not len(own := boxes.take(rows := totals >= _FROM_SCORE)):
            return boxes
        banks = [np.flatnonzero((self.labels == label) & (self.folds != fold)) for label in range(own["heat"].shape[1])]
        labels, patches = boxes["label"].copy(), [self.patches[bank].T for bank in banks]
        for row, box, heat in zip(np.flatnonzero(rows), own.xyxy, own["heat"], strict=True):
            tokens = _tokens(backbone, [_crop(picture, box, self.side)])[0]
            query = normalize((tokens - self.mean) @ self.projection, dim=1).to(self.patches.dtype)
            nearest = [(query @ bank).amax(dim=1) if bank.numel() else 0 * query[:, 0] for bank in patches]
            cosines = torch.stack(nearest, dim=1).float().cpu().numpy()
            margins = (cosines - np.sort(cosines, axis=1)[:, -2:-1]).clip(0)
            labels[row] = (((margins**_MARGIN_POWER).sum(axis=0) + 1e-9) * heat**_HEAD_WEIGHT).argmax()
        return without_repeats(boxes.with_columns(label=labels, score=np.where(rows, totals, boxes["score"])))

    def to_arrays(self) -> dict[str, Array]:
        tensors = {"mean": self.mean, "projection": self.projection, "patches": self.patches.half()}
        arrays = {name: own.cpu().numpy() for name, own in tensors.items()} | {"side": np.array([self.side])}
        arrays |= {"labels": self.labels.astype(np.int16), "folds": self.folds.astype(np.int8)}
        return {f"marks.{name}": own for name, own in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], device: Device) -> Self | None:
        if "marks.side" not in arrays:
            return None
        mean, projection, patches = (
            torch.tensor(arrays[f"marks.{name}"], device=device.name) for name in ("mean", "projection", "patches")
        )
        side, labels, folds = (arrays[f"marks.{name}"] for name in ("side", "labels", "folds"))
        return cls(int(side[0]), mean, projection, patches.to(device.dtype), labels, folds)


def _crop(picture: Array, box: Array, side: int, angle: float = 0) -> Array:
    """Only the box is shown, so that a neighbour's mark is not read."""
    part, size = cut_out(picture, box), side * PATCH
    transform = centred(np.array([0, 0, *part.shape[1::-1]]), np.full(2, size / max(part.shape[:2])), size)
    turning = cv2.getRotationMatrix2D((size / 2, size / 2), np.degrees(angle), 1)
    return warped(part, turning @ np.vstack([transform, [0, 0, 1]]), size)


def _tokens(backbone: Backbone, crops: Sequence[Array]) -> torch.Tensor:
    places = [Place(len(crops[0]) // PATCH, 0, 0)] * len(crops)
    return shallow(backbone.tokens(np.stack(crops), places)).flatten(1, 2)
