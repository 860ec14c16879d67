import numpy as np
import pytest

from labelfactory.core.boxes import Boxes
from labelfactory.core.shapes import NO_SHAPE, Mask, Shape, with_shapes
from labelfactory.quality import coco_metrics

SIZE = (200, 200)


def outlined(random, corners):
    """Scores often tie. Most boxes have a ragged mask, which may reach past the box."""
    boxes = Boxes(corners, class_id=random.integers(0, 2, len(corners)), score=random.integers(1, 4, len(corners)))
    masks = [Mask.trimmed(random.random((y2 - y1, x2 - x1 + 2)) < 0.9, x1, y1) for x1, y1, x2, y2 in corners.tolist()]
    return with_shapes(boxes, [Shape(mask=mask) if random.random() < 0.9 else NO_SHAPE for mask in masks])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["bbox", "segm"])
def test_crowded_frames_score_the_same_in_portions_as_whole(seed, kind, monkeypatch):
    random, metrics = np.random.default_rng(seed), coco_metrics.CocoMetrics()
    for count in (90, 5, 60):
        true = np.tile(random.integers(5, 150, (count, 2)), 2) + np.array([0, 0, 20, 20])
        found = true[random.integers(0, count, 2 * count)] + random.integers(-2, 3, (2 * count, 4))
        crowds = Boxes([[0, 0, 200, 60], [0, 0, 60, 200]], class_id=[0, 1])
        metrics.add(SIZE, outlined(random, found), outlined(random, true), crowds)
    in_portions = metrics.average_precisions(kind, 2)
    monkeypatch.setattr(coco_metrics, "_PARTS_A_PORTION", 1000)
    assert in_portions.min() > 0.05
    assert in_portions.tolist() == metrics.average_precisions(kind, 2).tolist()
