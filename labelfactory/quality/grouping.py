"""Grouping frames into scenes by how they look.

The frames of each place, which is a video or a folder of photos, are first cut into more pieces than there can be
scenes. Pieces are then joined until those that are left lie clearly apart. Footage in which every frame differs has no
such gaps, and so stays whole.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from labelfactory.core.arrays import Array, distances
from labelfactory.media.looks import summary_of

MAX_SCENES = 12
_MIN_FRAMES, _PIECES_A_PLACE, _MAX_COMPARED = 4, 12, 3 * MAX_SCENES
# So many of a group's frames may stray into the gap.
_STRAYS = 0.1


class _Gap(NamedTuple):
    """What it takes for two groups to be apart."""

    frames: int
    # Between their centres: in the units of a look, and in radii of the larger group.
    distance: float
    radii: float
    empty_share: float


# Pieces of one place were cut where they differ most, so it takes more to believe in a gap between them.
_WITHIN_PLACE, _ACROSS_PLACES = _Gap(6, 10, 1.5, 0.55), _Gap(_MIN_FRAMES, 5, 0, 0)


def scene_names(looks: Array, places: Sequence[str]) -> list[str]:
    """The scene of each of up to a few thousand pictures that belong to no run."""
    groups = group_frames(summary_of(looks), np.unique(places, return_inverse=True)[1], np.ones(len(looks)))
    return [f"scene-{group + 1}" for group in groups.tolist()]


def group_frames(summaries: Array, places: Array, weights: Array) -> Array:
    """Number each frame's group, in the order of their first frames. A frame stands for `weights` of the footage's."""
    # A place with a frame or two says nothing, as where each photo has a folder of its own.
    places = np.where(np.bincount(places)[places] < _MIN_FRAMES, -1, places)

    def are_apart(first: Array, second: Array) -> bool:
        gap = _WITHIN_PLACE if np.isin(places[first], places[second]).any() else _ACROSS_PLACES
        smaller, larger = sorted((first, second), key=lambda rows: weights[rows].sum())
        if weights[smaller].sum() < gap.frames:
            return False
        step = np.linalg.norm(summaries[second].mean(axis=0) - summaries[first].mean(axis=0))
        is_far = step > max(gap.distance, gap.radii * np.linalg.norm(summaries[larger].std(axis=0)))
        return bool(is_far and _empty_share(summaries[first], summaries[second]) > gap.empty_share)

    pieces = []
    for place in np.unique(places):
        pieces += _joined(_cut(summaries, np.flatnonzero(places == place)), summaries, are_apart)
    groups = np.zeros(len(summaries), int)
    for number, rows in enumerate(sorted(_joined(pieces, summaries, are_apart), key=min)):
        groups[rows] = number
    return groups


def _cut(summaries: Array, rows: Array) -> list[Array]:
    from scipy.cluster.hierarchy import fcluster, ward  # It is slow to import.

    if len(rows) == 1:
        return [rows]
    pieces = fcluster(ward(summaries[rows]), _PIECES_A_PLACE, "maxclust")
    return [rows[pieces == piece] for piece in np.unique(pieces)]


def _joined(pieces: list[Array], summaries: Array, are_apart: Callable[[Array, Array], bool]) -> list[Array]:
    """Join the nearest pair that is not apart, again and again. While there are too many, any pair will do."""
    centres = np.array([summaries[rows].mean(axis=0) for rows in pieces])
    gaps = distances(centres, centres) + np.diag(np.full(len(pieces), np.inf))
    untested, is_left = np.ones(gaps.shape, bool), np.ones(len(pieces), bool)
    while (count := is_left.sum()) > 1:
        open_gaps = np.where(untested, gaps, np.inf)
        if (is_settled := np.isinf(open_gaps.min())) and count <= MAX_SCENES:
            break
        kept, gone = divmod(int((gaps if is_settled else open_gaps).argmin()), len(pieces))
        if not is_settled and count <= _MAX_COMPARED and are_apart(pieces[kept], pieces[gone]):
            untested[kept, gone] = untested[gone, kept] = False
            continue
        pieces[kept], is_left[gone] = np.concatenate([pieces[kept], pieces[gone]]), False
        centres[kept] = summaries[pieces[kept]].mean(axis=0)
        gaps[kept] = gaps[:, kept] = np.where(is_left, np.linalg.norm(centres - centres[kept], axis=1), np.inf)
        gaps[gone] = gaps[:, gone] = gaps[kept, kept] = np.inf
        untested[kept] = untested[:, kept] = True
    return [rows for rows, stays in zip(pieces, is_left, strict=True) if stays]


def _empty_share(first: Array, second: Array) -> float:
    """Of the way from one group's middle to the other's, along the line that best tells them apart.

    Each frame is placed on a line that was drawn without it, since in many dimensions any few frames can be told apart.
    """
    offsets = [own - own.mean(axis=0) for own in (first, second)]
    variances = np.mean([(own**2).mean(axis=0) for own in offsets], axis=0)
    step, middle = second.mean(axis=0) - first.mean(axis=0), (second.mean(axis=0) + first.mean(axis=0)) / 2
    scales = 1 / (variances + variances.mean() + 1e-3)
    low, high = (
        ((own - middle) * (step - side * offset / max(len(own) - 1, 1))) @ scales
        for own, offset, side in zip((first, second), offsets, (-1, 1), strict=True)
    )
    way = np.median(high) - np.median(low)
    return float((np.quantile(high, _STRAYS) - np.quantile(low, 1 - _STRAYS)) / way) if way > 0 else -1
