import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment
from torchvision import ops

from labelfactory.core.arrays import spread
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import (
    Overlaps,
    assign,
    intersection_over_area,
    iou,
    iou_of_pair,
    match,
    nms,
    paired_iou,
    vote,
)
from labelfactory.models.tiling import views_of


def random_boxes(random, count):
    corners = random.uniform(0, 100, (count, 2))
    return np.hstack([corners, corners + random.uniform(1, 60, (count, 2))]).astype(np.float32)


@pytest.mark.parametrize("seed", range(10))
def test_overlap_and_suppression_agree_with_torchvision(seed):
    random = np.random.default_rng(seed)
    boxes, scores = random_boxes(random, 60), random.random(60).astype(np.float32)
    tensor = torch.from_numpy(boxes)
    assert np.allclose(iou(boxes, boxes), ops.box_iou(tensor, tensor), atol=1e-5)
    assert nms(boxes, scores, 0.4).tolist() == ops.nms(tensor, torch.from_numpy(scores), 0.4).tolist()
    assert (intersection_over_area(boxes, boxes) >= iou(boxes, boxes) - 1e-6).all()


def test_boxes_past_the_edge_are_clipped_and_empty_or_nan_ones_dropped():
    rows = [
        [-5, -5, 10, 10],
        [5, 5, 5, 9],
        [np.nan, 0, 4, 4],
        [0, 0, np.inf, 4],
        [120, 0, 130, 9],
        [9, 9, 2, 2],
        [90, 40, 110, 60],
    ]
    kept = Boxes(rows, number=range(7)).clipped(100, 50)
    assert kept.xyxy.tolist() == [[0, 0, 10, 10], [90, 40, 100, 50]]
    assert kept["number"].tolist() == [0, 6]


def test_a_column_of_the_wrong_length_is_refused():
    with pytest.raises(ValueError, match="score must have 1 rows"):
        Boxes([[0, 0, 1, 1]], score=[0.1, 0.2])


@pytest.mark.parametrize(("count", "wanted"), [(0, 3), (3, 0), (3, 5), (10, 9), (1000, 7)])
def test_spread_gives_distinct_positions(count, wanted):
    positions = spread(count, wanted)
    assert len(set(positions)) == min(count, wanted)
    assert all(0 <= position < count for position in positions)


def test_only_small_parts_are_tiled():
    def count(part_side, tile=True):
        return len(views_of((0, 0, 3840, 2160), (768, 768), (part_side, part_side), tile))

    assert count(400) == count(40, tile=False) == 1
    assert 1 < count(60) < count(30)


@pytest.mark.parametrize("seed", range(40))
def test_every_part_is_whole_in_some_view_and_maps_back_to_its_place(seed):
    random = np.random.default_rng(seed)
    left, top = random.integers(0, 300, 2).tolist()
    width, height = random.integers(400, 5000, 2).tolist()
    side = random.uniform(12, 90)
    views = views_of((left, top, left + width, top + height), (768, 768), (side, side), tile=True)
    assert all(max(view.size) <= 770 for view in views)
    sizes = random.uniform(side / 2, 380, (300, 1)) * np.ones(2)
    corners = random.uniform(0, [width, height] - sizes) + np.array([left, top])
    parts, found = Boxes(np.hstack([corners, corners + sizes]), number=range(300)), set()
    for view in views:
        x0, y0, x1, y1 = view.bounds
        seen = (
            parts.moved(shift=(-x0, -y0))
            .moved((view.size[0] / (x1 - x0), view.size[1] / (y1 - y0)))
            .clipped(*view.size)
        )
        back = view.to_frame(seen)
        assert np.allclose(back.xyxy, parts.xyxy[back["number"]], atol=0.05)
        found.update(back["number"].tolist())
    assert len(found) == 300


def test_the_overlap_of_a_pair_is_that_of_the_table():
    corners = np.sort(np.random.default_rng(0).uniform(0, 50, (30, 2, 2)), axis=1).reshape(-1, 4)
    assert np.allclose([[iou_of_pair(first, second) for second in corners] for first in corners], iou(corners, corners))


def test_new_corners_keep_every_column_and_blanks_keep_each_columns_shape():
    boxes = Boxes([[0, 0, 4, 4]], score=[0.5], embedding=np.ones((1, 3, 2)))
    moved = boxes.with_xyxy([[1, 1, 5, 5]])
    assert (moved.xyxy.tolist(), moved["score"].tolist(), boxes.xyxy.tolist()) == (
        [[1, 1, 5, 5]],
        [0.5],
        [[0, 0, 4, 4]],
    )
    assert Boxes.join([boxes, boxes.blanks_at([[2, 2, 3, 3]] * 2)])["embedding"].sum(axis=(1, 2)).tolist() == [6, 0, 0]
    with pytest.raises(ValueError, match="must have 2 rows"):
        boxes.with_xyxy([[0, 0, 1, 1]] * 2)


def scattered(random, count):
    """On whole pixels, so that edges and scores often tie."""
    corners = random.integers(0, 60, (count, 2))
    return np.hstack([corners, corners + random.integers(0, 25, (count, 2))]).astype(np.float32)


@pytest.mark.parametrize("seed", range(12))
def test_overlaps_lists_exactly_the_pairs_that_touch(seed):
    random = np.random.default_rng(seed)
    first, second = (scattered(random, count) for count in random.choice([0, 1, 9, 300, 400], 2))
    frames = np.sort(random.integers(0, 4, len(first)))
    within = iou(first, first) * ~np.eye(len(first), dtype=bool)
    for pairs, table in (
        (Overlaps(first, second), iou(first, second)),
        (Overlaps(first), within),
        (Overlaps(first, frames=frames), within * (frames == frames[:, None])),
    ):
        assert np.array_equal([pairs.own, pairs.other], np.nonzero(table))
        assert np.array_equal(pairs.iou, table[table > 0])
        best = np.where(table.any(axis=1), table.argmax(axis=1), -1) if table.size else np.full(len(first), -1)
        assert np.array_equal(pairs.best(pairs.iou, pairs.iou > 0), best)


@pytest.mark.parametrize("seed", range(8))
def test_suppressing_and_matching_equal_a_greedy_pass(seed):
    random = np.random.default_rng(seed)
    found, truth, scores = scattered(random, 120), scattered(random, 90), random.integers(0, 20, 120)
    kept, partners, free = [], np.full(120, -1), iou(found, truth)
    for row in np.argsort(-scores, kind="stable").tolist():
        kept += [row] * (not (iou(found[[row]], found[kept]) > 0.2).any())
        if free[row].max() >= 0.3:
            partners[row] = free[row].argmax()
            free[:, partners[row]] = 0
    assert nms(found, scores, 0.2).tolist() == kept
    pairs = Overlaps(found, truth)
    assert np.array_equal(match(pairs, pairs.iou >= 0.3, scores), partners)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("counts", [(0, 5), (5, 0), (4, 6), (60, 40), (500, 400), (300, 600)])
def test_assigning_is_worth_as_much_as_the_best_assignment_of_the_whole_table(seed, counts):
    random = np.random.default_rng(seed)
    first, second = (scattered(random, count) for count in counts)
    pairs, least, table = Overlaps(first, second), (0, 0.2, 0.5)[seed % 3], iou(first, second).astype(float)
    table[table <= least] = 0
    partners = assign(pairs, table[pairs.own, pairs.other])
    own = np.flatnonzero(partners >= 0)
    taken = table[own, partners[own]]
    assert (len(partners), len(set(partners[own])), taken.all()) == (len(first), len(own), True)
    assert taken.sum() == pytest.approx(table[linear_sum_assignment(table, maximize=True)].sum())
    assert np.array_equal(paired_iou(first[own], second[partners[own]]), taken)


def test_a_vote_is_the_mean_of_the_boxes_that_agree_by_their_squared_scores():
    voters = np.array([[0, 0, 10, 10], [1, 0, 11, 10], [8, 0, 18, 10], [50, 0, 60, 10]], np.float32)
    pairs = Overlaps(voters[[0, 3]], voters)
    means = vote(pairs, pairs.iou > 0.6, voters, np.array([1, 0.5, 1, 0.2], np.float32))
    assert means == pytest.approx(np.array([[0.2, 0, 10.2, 10], [50, 0, 60, 10]]))
