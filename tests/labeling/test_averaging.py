"""Putting the boxes of several sources of candidates together."""

import numpy as np
import pytest

from labelfactory.core.boxes import Boxes
from labelfactory.labeling.deciding.averaging import average
from labelfactory.run.outcomes import Reason, State, in_state, states


def decided(*rows):
    """Each row is a box's left edge, class and score. The thresholds are 0.6 and 0.5."""
    lefts, class_ids, scores = np.array(rows, float).reshape(-1, 3).T
    boxes = Boxes(
        [(left, 0, left + 40, 40) for left in lefts],
        class_id=class_ids.astype(int),
        score=scores,
        reason=np.select(
            [scores >= 0.6, scores >= 0.5], [Reason.LIKE_TEMPLATES, Reason.BETWEEN_CUTS], Reason.UNLIKE_TEMPLATES
        ),
        part_probability=scores,
        class_probability=np.ones(len(rows)),
        track=np.full(len(rows), -1),
    )
    return boxes


def combined(weights, proposed, dense):
    table = np.array([(1 - weight, weight) for weight in weights])
    return average([decided(*proposed), decided(*dense)], np.full(2, 0.6), table)


def test_the_leading_source_decides_alone_and_the_other_tips_close_cases():
    boxes = combined([0.7], [(0, 0, 0.8), (100, 0, 0.8), (300, 0, 0.8)], [(4, 0, 0.8), (200, 0, 0.8), (300, 0, 0.57)])
    assert sorted(in_state(boxes, State.ACCEPTED).xyxy[:, 0]) == [2, 200, 300]
    assert states(boxes)[1] == State.REJECTED
    assert boxes["part_probability"][1] > 0.2  # So the queue can ask whether a part is missing there.


@pytest.mark.parametrize("seed", range(20))
def test_no_two_boxes_of_different_sources_stand_on_one_part(seed):
    random = np.random.default_rng(seed)
    rows = [
        [
            (100 * place + random.uniform(0, 4), random.integers(3), random.uniform(0.4, 0.9))
            for place in range(9)
            if random.random() < 0.7
        ]
        for _ in range(2)
    ]
    boxes = combined([0, 0.4, 1], *rows)
    places = boxes.xyxy[states(boxes) != State.REJECTED, 0] // 100
    assert len(boxes) == len(rows[0]) + len(rows[1])
    assert len(set(places)) == len(places) > 0


@pytest.mark.parametrize("weight", [0, 0.3, 1])
def test_an_unusual_place_stays_doubtful_whichever_source_leads(weight):
    unusual = decided((0, 0, 0.55)).with_columns(reason=[Reason.UNUSUAL])
    boxes = average([decided(), unusual], np.full(2, 0.6), np.array([[1 - weight, weight]]))
    assert boxes["reason"].tolist() == [Reason.UNUSUAL]


def test_two_of_three_sources_outvote_the_third():
    by_source = [decided((0, 0, 0.8), (100, 0, 0.8)), decided((2, 0, 0.8)), decided((200, 0, 0.8))]
    boxes = average(by_source, np.full(3, 0.6), np.full((1, 3), 1 / 3))
    assert in_state(boxes, State.ACCEPTED).xyxy[:, 0].tolist() == [1]
