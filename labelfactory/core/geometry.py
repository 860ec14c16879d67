"""Overlap between xyxy arrays, and all suppression and matching of boxes."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from labelfactory.core.arrays import Array

# A box with more than this share inside another is a piece of it, or a part that it holds.
NESTED_SHARE = 0.85
# Up to so many, trying every pair is quicker than sorting.
_FEW_PAIRS = 60_000
# Up to so many cells, a whole table is matched more quickly than its pairs.
_SMALL_TABLE = 40_000

# The largest picture that is read, and so the largest mask.
MAX_MEGAPIXELS = 200


def areas(xyxy: Array) -> Array:
    result: Array = (xyxy[:, 2] - xyxy[:, 0]) * (xyxy[:, 3] - xyxy[:, 1])
    return result


def intersections(first: Array, second: Array) -> Array:
    width = np.minimum(first[:, None, 2], second[:, 2]) - np.maximum(first[:, None, 0], second[:, 0])
    height = np.minimum(first[:, None, 3], second[:, 3]) - np.maximum(first[:, None, 1], second[:, 1])
    result: Array = np.maximum(width, 0) * np.maximum(height, 0)
    return result


def iou(first: Array, second: Array) -> Array:
    """Intersection over union of each of `first` (rows) with each of `second` (columns)."""
    shared = intersections(first, second)
    result: Array = shared / np.maximum(areas(first)[:, None] + areas(second) - shared, 1e-9)
    return result


def iou_of_pair(first: Sequence[float], second: Sequence[float]) -> float:
    """For two boxes, where making arrays would be most of the work."""
    width = min(first[2], second[2]) - max(first[0], second[0])
    height = min(first[3], second[3]) - max(first[1], second[1])
    if width <= 0 or height <= 0:
        return 0
    both = sum((right - left) * (bottom - top) for left, top, right, bottom in (first, second))
    return width * height / (both - width * height)


def intersection_over_area(first: Array, second: Array) -> Array:
    """The share of each of `first` (rows) that lies inside each of `second` (columns)."""
    result: Array = intersections(first, second) / np.maximum(areas(first)[:, None], 1e-9)
    return result


def cell_centres(rows: int, columns: int) -> Array:
    """The x and y of each cell of a grid, row by row, in cells."""
    return np.asarray(np.indices((rows, columns))[::-1].reshape(2, -1).T + 0.5)


def inside(points: Array, xyxy: Array, share: float = 1) -> Array:
    """Which points lie in the middle `share` of any box."""
    offsets = np.abs(2 * points[:, None] - xyxy[:, :2] - xyxy[:, 2:])
    within: Array = (offsets < share * (xyxy[:, 2:] - xyxy[:, :2])).all(axis=2).any(axis=1)
    return within


class Overlaps:
    """A row for each box, `own`, and each `other` box that it touches. The rows are sorted by those two.

    Boxes that are apart cost next to nothing, so a crowded frame takes about as long as its boxes spread over many.
    """

    def __init__(self, xyxy: Array, others: Array | None = None, frames: Array | None = None) -> None:
        """Without `others`, the boxes are paired with each other, and `frames` may number the frame of each."""
        self.count, second = len(xyxy), xyxy if others is None else others
        own, other, shared = _touching(xyxy, second, frames)
        rows = (own != other) if others is None else slice(None)
        self.own, self.other, shared = own[rows], other[rows], shared[rows]
        own_area, other_area = areas(xyxy)[self.own], areas(second)[self.other]
        self.iou: Array = shared / (own_area + other_area - shared)
        # The share of the own box that lies inside the other, and the share of the other that it holds.
        self.inside: Array = shared / own_area
        self.around: Array = shared / other_area

    def any(self, rows: Array) -> Array:
        """Mark the own boxes that have one of the marked rows."""
        return np.bincount(self.own[rows], minlength=self.count) > 0

    def greatest(self, values: Array, initial: float = 0) -> Array:
        """For each own box, the greatest of `initial` and its rows' values."""
        result = np.full(self.count, initial, values.dtype)
        np.maximum.at(result, self.own, values)
        return result

    def best(self, values: Array, rows: Array) -> Array:
        """For each own box, the other box of the first of its marked rows with the greatest value, or -1."""
        marked, result = np.flatnonzero(rows), np.full(self.count, -1)
        marked = marked[np.lexsort((-values[marked], self.own[marked]))]
        boxes, first = np.unique(self.own[marked], return_index=True)
        result[boxes] = self.other[marked[first]]
        return result


def _touching(first: Array, second: Array, frames: Array | None) -> tuple[Array, Array, Array]:
    """The pairs that share some area, in order, and that area."""
    if frames is None and len(first) * len(second) <= _FEW_PAIRS:
        table = intersections(first, second).ravel()
        cells = np.flatnonzero(table > 0)
        own = cells // max(len(second), 1)
        return own, cells - own * len(second), table[cells]
    own, other = _near_pairs(first, second, frames)
    shared = np.ones(len(own), np.result_type(first, second, np.float32))
    for low in (0, 1):
        length = np.minimum(first[own, low + 2], second[other, low + 2]) - np.maximum(
            first[own, low], second[other, low]
        )
        touching = length > 0
        own, other, shared = own[touching], other[touching], (shared * length)[touching]
    order = np.argsort(own * len(second) + other)
    return own[order], other[order], shared[order]


def _near_pairs(first: Array, second: Array, frames: Array | None) -> tuple[Array, Array]:
    """The pairs whose spans meet along one axis. It takes the axis on which fewer do, for a row of parts."""
    # Frames are laid side by side, so that one sweep serves them all.
    shift = 0.0 if frames is None else frames[:, None] * (float(np.ptp(first)) + 1 if len(first) else 0)
    sweeps = []
    for axis in (0, 1):
        ours, theirs = (xyxy[:, axis::2].astype(float) + shift for xyxy in (first, second))
        sweeps.append((_starting_within(ours, theirs, "left"), _starting_within(theirs, ours, "right")))
    forward, backward = (_listed(*own) for own in min(sweeps, key=lambda both: both[0][2].sum() + both[1][2].sum()))
    return np.concatenate([forward[0], backward[1]]), np.concatenate([forward[1], backward[0]])


def _starting_within(spans: Array, others: Array, side: Literal["left", "right"]) -> tuple[Array, Array, Array]:
    """The others in the order of their starts, and for each span the first that starts within it, and how many do."""
    order = np.argsort(others[:, 0])
    starts = others[order, 0]
    first = np.searchsorted(starts, spans[:, 0], side)
    return order, first, np.maximum(np.searchsorted(starts, spans[:, 1]) - first, 0)


def _listed(order: Array, first: Array, counts: Array) -> tuple[Array, Array]:
    spans = np.repeat(np.arange(len(counts)), counts)
    return spans, order[np.arange(len(spans)) + (first - counts.cumsum() + counts)[spans]]


def suppress(pairs: Overlaps, clashes: Array, scores: Array) -> Array:
    """Mark the boxes that clash with a better one that stands. `clashes` marks rows whose own box would give way."""
    rank = _ranks(scores)
    rows = np.flatnonzero(clashes & (rank[pairs.other] < rank[pairs.own]))
    # Most boxes give way to one that nothing threatens, which settles them without the loop.
    beaten = pairs.any(rows[~pairs.any(rows)[pairs.other[rows]]])
    rows = rows[~beaten[pairs.own[rows]]]
    rows, lost = rows[np.argsort(rank[pairs.own[rows]])], beaten.tolist()
    for own, other in zip(pairs.own[rows].tolist(), pairs.other[rows].tolist(), strict=True):
        lost[own] = lost[own] or not lost[other]
    return np.array(lost, bool)


def nms(xyxy: Array, scores: Array, max_iou: float) -> Array:
    """Return positions, best first, of the boxes that stand where any two that overlap by more than `max_iou` clash."""
    pairs, order = Overlaps(xyxy), np.argsort(-scores, kind="stable")
    return np.asarray(order[~suppress(pairs, pairs.iou > max_iou, scores)[order]])


def vote(pairs: Overlaps, agrees: Array, voters: Array, scores: Array) -> Array:
    """The mean corners, for each own box, of the other boxes on its marked rows. Surer voters count for much more."""
    other, starts = pairs.other[agrees], np.searchsorted(pairs.own[agrees], np.arange(pairs.count + 1))
    means, weights = np.zeros((pairs.count, 4), scores.dtype), np.zeros(len(voters), scores.dtype)
    # A fit on guessed boxes magnifies rounding, so summing in another order would change what crops lead to.
    for row, own in enumerate(np.split(other, starts[1:])[:-1]):
        weights[own] = scores[own] ** 2
        means[row] = weights @ voters / weights.sum()
        weights[own] = 0
    return means


def match(pairs: Overlaps, allowed: Array, scores: Array) -> Array:
    """Each own box's partner, or -1. By score, each takes the free box on its marked rows that it overlaps most."""
    rows = np.flatnonzero(allowed)
    rows = rows[np.lexsort((-pairs.iou[rows], _ranks(scores)[pairs.own[rows]]))]
    partners, taken = [-1] * pairs.count, set()
    for own, other in zip(pairs.own[rows].tolist(), pairs.other[rows].tolist(), strict=True):
        if partners[own] < 0 and other not in taken:
            partners[own] = other
            taken.add(other)
    return np.array(partners, np.intp)


def _ranks(scores: Array) -> Array:
    """0 is the best, and the earlier box wins a tie."""
    return np.argsort(np.argsort(-scores, kind="stable"))


def assign(pairs: Overlaps, worth: Array) -> Array:
    """Each own box's partner, or -1, so that the rows taken are worth the most in all. No row worth 0 is taken."""
    rows = np.flatnonzero(worth > 0)
    own, other, partners = pairs.own[rows], pairs.other[rows], np.full(pairs.count, -1)
    alone = (np.bincount(own)[own] == 1) & (np.bincount(other)[other] == 1)
    partners[own[alone]] = other[alone]
    if not alone.all():
        (owns, own), (others, other) = (np.unique(side[~alone], return_inverse=True) for side in (own, other))
        own, other = _best_cells(own, other, worth[rows[~alone]].astype(float), (len(owns), len(others)))
        partners[owns[own]] = others[other]
    return partners


def _best_cells(rows: Array, columns: Array, worth: Array, shape: tuple[int, int]) -> tuple[Array, Array]:
    """Of the listed cells of a table, those with the greatest sum that share no row and no column."""
    # SciPy is slow to import, and most frames need none of it.
    from scipy.optimize import linear_sum_assignment
    from scipy.sparse import csgraph, csr_matrix

    if shape[0] * shape[1] <= _SMALL_TABLE:
        table = np.zeros(shape)
        table[rows, columns] = worth
        rows, columns = linear_sum_assignment(table, maximize=True)
        taken = table[rows, columns] > 0
    else:
        # This matcher pairs every row, so each gets a spare column. Whole numbers keep rounding out of its ties.
        spare, weights = np.arange(shape[0]), np.ceil(worth / worth.max() * 2**24)
        cells = np.concatenate([rows, spare]), np.concatenate([columns, shape[1] + spare])
        graph = csr_matrix((np.concatenate([weights, np.zeros(shape[0])]) + 1, cells))
        rows, columns = csgraph.min_weight_full_bipartite_matching(graph, maximize=True)
        taken = columns < shape[1]
    return rows[taken], columns[taken]


def paired_intersections(first: Array, second: Array) -> Array:
    """The area that each of `first` shares with the box in the same row of `second`."""
    sides = np.minimum(first[:, 2:], second[:, 2:]) - np.maximum(first[:, :2], second[:, :2])
    return np.asarray(np.maximum(sides, 0).prod(axis=1))


def paired_iou(first: Array, second: Array) -> Array:
    shared = paired_intersections(first, second)
    return np.asarray(shared / np.maximum(areas(first) + areas(second) - shared, 1e-9))


def overlapping(xyxy: Array, others: Array, min_iou: float) -> Array:
    """Mark the boxes that overlap one of the others by more than `min_iou`."""
    pairs = Overlaps(xyxy, others)
    return pairs.any(pairs.iou > min_iou)


def pixel_bounds(box: Array) -> tuple[int, int, int, int]:
    """Round a box to whole pixels, keeping at least one each way."""
    left, top, right, bottom = (round(float(edge)) for edge in box)
    return left, top, max(right, left + 1), max(bottom, top + 1)


def cut_out(picture: Array, box: Array) -> Array:
    """At least one pixel, even of a box that lies on the picture's edge."""
    left, top, right, bottom = pixel_bounds(box.clip(0, np.tile(picture.shape[1::-1], 2) - [1, 1, 0, 0]))
    return picture[top:bottom, left:right]
