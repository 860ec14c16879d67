"""Defects as departures from good parts: the places that a Gaussian on normal patches' tokens makes unlikely.

PatchCore and AnomalyDINO take the distance to the nearest normal patch. Among a few frames' patches, the Mahalanobis
distance finds several times as many defects, and needs no bank.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import ndimage

from labelfactory.core.arrays import Array, spread
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import Overlaps, areas, cell_centres, inside
from labelfactory.core.recipe import Region
from labelfactory.labeling.sources.dense.decoding import Features, shallow
from labelfactory.labeling.sources.dense.folds import Folds
from labelfactory.models.device import Device

# Defects are rare: they cover at most this share of the known frames, and at least this share of them stand out.
_MAX_COVER, _MIN_FOUND = 0.05, 0.3
# How many normal places on a left-out frame may stand out, and how many places on any frame are put forward.
_FALSE_A_FRAME, _MAX_A_FRAME = 0.5, 4
_PATCHES_A_FRAME, _RIDGE = 2000, 0.1
# In patches: how far apart two peaks must be. A peak's region reaches down to this share of its height.
_APART, _REGION_SHARE = 5, 0.7


class _Moments(NamedTuple):
    patches: int
    total: Array
    products: Array

    def plus(self, other: "_Moments") -> "_Moments":
        return _Moments(self.patches + other.patches, self.total + other.total, self.products + other.products)


@dataclass(frozen=True)
class Normality:
    mean: torch.Tensor
    whitening: torch.Tensor
    # The departure from which a place stands out.
    level: float = np.inf
    # The least side of a known defect's box, as a share of the frame's side.
    least_side: float = 0

    def departures(self, features: Features, device: Device) -> Array:
        """For each patch, the log of its distance over a normal patch's. A new scene's own median is taken off."""
        with device.autocast():
            whitened = (shallow(features.levels[0]).float() - self.mean) @ self.whitening
        distances = np.log(whitened.float().norm(dim=2).cpu().numpy() + 1e-6)
        return np.asarray(distances - max(0, np.median(distances)))

    def marked(
        self, boxes: Boxes, accepted: Boxes, features: Features, device: Device, region: Region | None = None
    ) -> Boxes:
        """Add `unusual`, which is over 1 for a box on each place that stands out and has no accepted box.

        The head's best box there serves, since it frames things as the user does. Otherwise a new one is added.
        """
        departures = self.departures(features, device)
        peaks = _peaks(departures, features).within(region or (0, 0, *features.size))
        pairs = Overlaps(peaks.xyxy, accepted.xyxy)
        peaks = peaks.take((peaks["height"] > self.level) & ~pairs.any(pairs.inside > 0)).take(slice(_MAX_A_FRAME))
        boxes, added = boxes.with_columns(unusual=np.zeros(len(boxes), np.float32)), []
        pairs = Overlaps(peaks.xyxy, boxes.xyxy)
        for at, row in enumerate(pairs.best(boxes["score"][pairs.other], pairs.inside > 0.5).tolist()):
            height = peaks["height"][at] / self.level
            if row >= 0:
                boxes["unusual"][row] = max(boxes["unusual"][row], height)
            else:
                added.append(boxes.blanks_at([self._extent(departures, peaks["cell"][at], features)], unusual=height))
        return Boxes.join([boxes, *added]).clipped(*features.size)

    def _extent(self, departures: Array, cell: Array, features: Features) -> Array:
        regions = ndimage.label(departures >= _REGION_SHARE * departures[*cell], np.ones((3, 3)))[0]
        cells = np.argwhere(regions == regions[*cell])[:, ::-1]
        low, high = (own * _patch_size(departures, features) for own in (cells.min(axis=0), cells.max(axis=0) + 1))
        half = np.maximum(high - low, self.least_side * np.sqrt(np.prod(features.size))) / 2
        return np.concatenate([(low + high) / 2 - half, (low + high) / 2 + half])

    def to_arrays(self) -> dict[str, Array]:
        levels = np.array([self.level, self.least_side])
        return {
            "normal.mean": self.mean.cpu().numpy(),
            "normal.whitening": self.whitening.cpu().numpy(),
            "normal": levels,
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], device: Device) -> Self | None:
        if "normal" not in arrays:
            return None
        mean, whitening = (torch.tensor(arrays[f"normal.{name}"], device=device.name) for name in ("mean", "whitening"))
        return cls(mean, whitening, *arrays["normal"].tolist())


def fit_normality(folds: Folds, others: Iterable[tuple[Features, Boxes]]) -> Normality | None:
    """None unless the job's parts are defects, which stand out on frames that were left out.

    The `others` are unlabelled frames with their likely defects. They show far more of what is normal, and the few
    defects that they still hold hardly move a Gaussian.
    """
    examples, features, device = folds.examples, folds.features, folds.backbone.device
    rows = [at for at, example in enumerate(examples) if example.complete]
    sides = np.concatenate([np.sqrt(areas(example.boxes.xyxy)) / example.side for example in examples])
    if not rows or (sides**2).sum() > _MAX_COVER * len(examples):
        return None
    by_fold: dict[int, _Moments] = {}
    frames = ((folds.numbers[at], features[at], examples[at].boxes) for at in rows)
    for fold, own, parts in chain(frames, ((-1, *own) for own in others)):
        by_fold[fold] = by_fold[fold].plus(_moments(own, parts)) if fold in by_fold else _moments(own, parts)
    if len(by_fold) < 2:
        return None
    normal, of_parts = [], []
    for fold in np.unique(folds.numbers):
        rest = _gaussian([own for other, own in by_fold.items() if other != fold], device)
        for at in np.flatnonzero(folds.numbers == fold).tolist():
            peaks = _peaks(Normality(*rest).departures(features[at], device), features[at])
            pairs = Overlaps(examples[at].boxes.xyxy, peaks.xyxy)
            of_parts += pairs.greatest(peaks["height"][pairs.other]).tolist()
            is_normal = ~np.isin(np.arange(len(peaks)), pairs.other) & ~examples[at].is_ignored(peaks)
            normal += peaks["height"][is_normal & examples[at].complete].tolist()
    level = max(np.sort(normal)[::-1][int(_FALSE_A_FRAME * len(rows)) :].max(initial=0), 1e-3)
    if np.mean(np.array(of_parts) > level) < _MIN_FOUND:
        return None
    return Normality(*_gaussian(by_fold.values(), device), float(level), float(np.quantile(sides, 0.25)))


def _patch_size(grid: Array | torch.Tensor, features: Features) -> Array:
    return np.asarray(np.divide(features.size, grid.shape[1::-1]))


def _moments(features: Features, parts: Boxes) -> _Moments:
    tokens = shallow(features.levels[0])
    size = _patch_size(tokens, features)
    points = cell_centres(*tokens.shape[:2]) * size
    rows = np.flatnonzero(~inside(points, parts.xyxy + np.concatenate([-size, size]) / 2))
    normal = tokens.flatten(0, 1)[rows[spread(len(rows), _PATCHES_A_FRAME)]].float()
    return _Moments(len(normal), normal.sum(dim=0).cpu().double().numpy(), (normal.T @ normal).cpu().double().numpy())


def _gaussian(each: Iterable[_Moments], device: Device) -> tuple[torch.Tensor, torch.Tensor]:
    moments = reduce(_Moments.plus, each)
    mean = moments.total / max(moments.patches, 1)
    covariance = moments.products / max(moments.patches, 1) - np.outer(mean, mean)
    ridge = (_RIDGE * covariance.trace() / len(mean) + 1e-6) * np.eye(len(mean))
    whitening = np.linalg.inv(np.linalg.cholesky(covariance + ridge)).T.copy()
    whitening /= np.sqrt(((covariance @ whitening) * whitening).sum() + 1e-6)  # A normal patch lies 1 away.
    as_tensor = partial(torch.tensor, dtype=torch.float32, device=device.name)
    return as_tensor(mean), as_tensor(whitening)


def _peaks(departures: Array, features: Features) -> Boxes:
    """The patches that depart more than any near them, with `cell` and `height`, highest first."""
    cells = np.argwhere((departures == ndimage.maximum_filter(departures, _APART)) & (departures > 0))
    cells, size = cells[np.argsort(-departures[*cells.T], kind="stable")], _patch_size(departures, features)
    return Boxes(
        np.hstack([cells[:, ::-1] * size, (cells[:, ::-1] + 1) * size]), cell=cells, height=departures[*cells.T]
    )
