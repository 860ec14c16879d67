"""Deciding on made-up evidence, where the right answer is known."""

from fractions import Fraction

import numpy as np
import pytest

from labelfactory.core.arrays import unit
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import Overlaps, intersection_over_area, iou, suppress
from labelfactory.labeling.decider import SourceDecider
from labelfactory.labeling.deciding.batch import CandidateBatch
from labelfactory.labeling.deciding.classifier import PartClassifier
from labelfactory.labeling.deciding.scorer import Scorer
from labelfactory.labeling.sources.proposer.scoring import FusedScorer, find_thresholds
from labelfactory.review.ranking import uncertainty
from labelfactory.run.frames import Frame
from labelfactory.run.outcomes import Reason
from labelfactory.run.plan import Plan, ProposalCalibration, TemplateEmbeddings
from labelfactory.tracking.appearance import AppearanceTracker

WIDTH = 32
COMMON, *MARKS = unit(np.random.default_rng(0).normal(size=(5, 3, WIDTH)))


def embedding(random, *weights):
    """A part, with each class's mark in the given strength."""
    marks = sum(weight * mark for weight, mark in zip(weights, MARKS, strict=False))
    return unit(COMMON + 0.4 * marks + random.normal(0, 0.05, (3, WIDTH)))


def examples(turns_of):
    random, class_ids = np.random.default_rng(1), np.repeat([0, 1], 10)
    embeddings = np.array([[embedding(random, *weights) for weights in turns_of(class_id)] for class_id in class_ids])
    return TemplateEmbeddings([""] * 20, class_ids, embeddings, np.ones(20, bool), np.zeros(0))


EXAMPLES = examples(lambda class_id: [np.eye(2)[class_id]] * 4)
NOTHING = np.zeros(0, np.float32)
PLAN = Plan(
    [],
    EXAMPLES,
    ProposalCalibration(*[NOTHING] * 6),
    unit(np.random.default_rng(2).normal(size=(32, 3, WIDTH))),
    NOTHING,
    84,
    (40, 40),
    0.5,
)


def decide(rows_by_frame, fps=10):
    """A row is (left, proposal score, strengths of the marks). Returns each frame's (class id, reason)."""
    random, frames = np.random.default_rng(3), []
    for index, rows in enumerate(rows_by_frame):
        boxes = Boxes(
            [(left, 0, left + 40, 40) for left, _, _ in rows],
            proposal_score=[proposal_score for _, proposal_score, _ in rows],
            feature=np.zeros((len(rows), 0)),
            embedding=np.reshape([embedding(random, *marks) for _, _, marks in rows], (-1, 3, WIDTH)),
        )
        frames.append(Frame("video", index, Fraction(index, fps), (640, 480), NOTHING, boxes))
    decider = SourceDecider(FusedScorer(PLAN, CandidateBatch([])), 0, uses_tracks=True)
    return [
        list(zip(f.boxes["class_id"].tolist(), f.boxes["reason"].tolist(), strict=True))
        for f in decider.decide(iter(frames))
    ]


SURE, WEAK, FIRST, SECOND, EITHER = 1.0, 0.5, (1, 0), (0, 1), (0.5, 0.5)


def test_an_unusual_place_is_doubtful_and_is_asked_about_before_an_even_doubt():
    boxes = Boxes(
        [(left, 0, left + 40, 40) for left in (0, 100, 200)],
        proposal_score=[0.745, 0.7, 0.6],
        unusual=[False, True, True],
        class_id=[0] * 3,
        embedding=[COMMON] * 3,
    )
    decider = SourceDecider(Scorer(np.arange(1), CandidateBatch([])), 0, uses_tracks=False)
    (frame,) = decider.decide(iter([Frame("photo", 0, None, (640, 480), NOTHING, boxes)]))
    assert frame.boxes["reason"].tolist() == [Reason.BETWEEN_CUTS, Reason.UNUSUAL, Reason.UNLIKE_TEMPLATES]
    assert uncertainty(frame.boxes).argmax() == 1


def test_a_track_settles_a_wrong_or_unclear_class():
    marks = [FIRST, FIRST, SECOND, FIRST, FIRST, EITHER, FIRST]
    assert decide([[(5 * n, SURE, mark)] for n, mark in enumerate(marks)]) == [[(0, Reason.LIKE_TEMPLATES)]] * 7


def test_a_lasting_change_of_class_along_a_track_is_kept():
    decided = decide([[(0, SURE, mark)] for mark in [FIRST] * 10 + [SECOND] * 10])
    assert [frame[0][0] for frame in decided] == [0] * 10 + [1] * 10


def test_a_box_midway_between_classes_is_doubtful_without_a_track():
    reasons = [frame[0][1] for frame in decide([[(200 * n, SURE, EITHER)] for n in range(40)])]
    assert reasons.count(Reason.CLASS_UNCLEAR) >= 20


def test_a_sure_track_lifts_a_weak_box_even_at_the_edge_of_a_block():
    decided = decide([[(0, WEAK if n in (3, 511, 512) else SURE, FIRST)] for n in range(520)])
    assert [n for n, frame in enumerate(decided) if frame[0][1] != Reason.LIKE_TEMPLATES] == [3, 511, 512]
    assert decided[512] == [(0, Reason.SURE_TRACK)]


@pytest.mark.parametrize(
    ("proposal_score", "fps", "reason"),
    [(WEAK, 10, Reason.FLICKER), (WEAK, 1, Reason.BETWEEN_CUTS), (SURE, 10, Reason.LIKE_TEMPLATES)],
)
def test_flicker_is_dropped_only_when_weak_and_frames_are_close(proposal_score, fps, reason):
    assert decide([[], [(0, proposal_score, FIRST)], []], fps) == [[], [(0, reason)], []]


def test_turned_copies_are_used_unless_pose_is_the_class():
    assert PartClassifier(EXAMPLES).turns == 4
    upside_down = PartClassifier(examples(lambda class_id: np.roll(np.eye(4), 2 * class_id, axis=0)))
    assert upside_down.turns == 1
    assert (upside_down.held_out_guesses == EXAMPLES.class_ids).all()


def outdone(xyxy, scores, frames=None, class_ids=None, nests=()):
    pairs, scorer = Overlaps(xyxy, frames=frames), FusedScorer(PLAN, CandidateBatch([]), nests=nests)
    return suppress(
        pairs, scorer.clashes(pairs, scores, np.zeros(len(xyxy)) if class_ids is None else class_ids), scores
    )


@pytest.mark.parametrize("scores", [(0.95, 1.0, 0.8), (1.0, 0.85, 0.8)], ids=["the cap is better", "the bottle is"])
def test_classes_that_nest_on_known_frames_both_stand_and_a_piece_still_does_not(scores):
    bottle_cap_and_piece = np.array([[0, 0, 40, 100], [10, 0, 30, 15], [5, 50, 35, 90]], float)
    found = outdone(bottle_cap_and_piece, np.array(scores), class_ids=np.array([0, 1, 0]), nests=[(1, 0)])
    assert found.tolist() == [False, False, True]


def test_pieces_and_groups_are_outdone_but_a_sure_part_inside_another_stays():
    xyxy = np.array([[0, 0, 100, 100], [10, 10, 30, 30], [0, 0, 300, 300], [60, 60, 80, 80], [5, 5, 100, 100]], float)
    scores = np.array([1.1, 0.8, 0.95, 1.0, 1.05])
    assert outdone(xyxy, scores).tolist() == [False, True, True, False, True]


@pytest.mark.parametrize("seed", range(5))
def test_outdoing_many_frames_at_once_equals_a_greedy_pass_over_each(seed):
    random = np.random.default_rng(seed)
    counts = random.integers(0, 40, 8)
    corners = random.uniform(0, 100, (counts.sum(), 2))
    xyxy, scores = (
        np.hstack([corners, corners + random.uniform(5, 60, corners.shape)]),
        random.uniform(0.5, 1.2, len(corners)),
    )
    frame_of, kept = np.repeat(np.arange(8), counts), np.zeros(len(xyxy), bool)
    inside = intersection_over_area(xyxy, xyxy) > 0.85
    clashes = ((iou(xyxy, xyxy) > 0.45) | inside.T | inside & (scores < 0.9)[:, None]) & (frame_of == frame_of[:, None])
    for row in np.argsort(-scores):
        kept[row] = not (clashes[row] & kept).any()
    assert (outdone(xyxy, scores, frame_of) == ~kept).all()


@pytest.mark.parametrize("seed", range(5))
def test_the_threshold_parts_the_pile_from_the_clutter_however_rare_the_part(seed):
    random = np.random.default_rng(seed)
    clutter = 0.5 + random.exponential(0.05, 20_000)
    for count in (50, 500, 20_000):
        parts = random.normal(1, 0.05, count)
        threshold = find_thresholds(np.concatenate([clutter, parts])).accept
        assert (parts >= threshold).mean() > 0.8
        assert (clutter >= threshold).sum() < 0.15 * count
    assert (clutter >= find_thresholds(clutter).accept).sum() <= 6


def test_crossing_parts_keep_their_tracks():
    tracker, looks = AppearanceTracker(), unit(np.array([[1, 0.6], [0.6, 1]]))
    for step in range(12):
        lefts = np.array([15 * step, 165 - 15 * step])
        xyxy = np.stack([lefts, [0, 0], lefts + 40, [40, 40]], axis=1).astype(np.float32)
        assert tracker.link(Fraction(step, 10), xyxy, looks).tolist() == [0, 1]
    assert tracker.link(Fraction(60), xyxy, looks).tolist() == [2, 3]
