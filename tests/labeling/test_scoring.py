"""The part scorer and the Gaussian process that learns from verdicts, each alone, on made-up candidates."""

from fractions import Fraction

import numpy as np
import pytest

from labelfactory.core.arrays import unit
from labelfactory.core.boxes import Boxes
from labelfactory.labeling.deciding.batch import CandidateBatch
from labelfactory.labeling.deciding.residual_gp import ResidualGP
from labelfactory.labeling.sources.proposer.scoring import FusedScorer
from labelfactory.run.decisions import Thresholds
from labelfactory.run.frames import Frame
from labelfactory.run.plan import Plan, ProposalCalibration, TemplateEmbeddings

WIDTH, NOTHING = 48, np.zeros(0, np.float32)
PART, LOOK_ALIKE, ODD_PART, CLUTTER = unit(np.random.default_rng(0).normal(size=(4, 3, WIDTH)))
THRESHOLDS = Thresholds(accept=0.8, reject=0.68)


def embeddings(centre, count, seed, noise=0.04):
    return unit(centre + np.random.default_rng(seed).normal(0, noise, (count, 3, WIDTH)))


TEMPLATES = TemplateEmbeddings(
    [""] * 10, np.zeros(10, int), np.repeat(embeddings(PART, 10, 1)[:, None], 4, axis=1), np.ones(10, bool), NOTHING
)
PLAN = Plan([], TEMPLATES, ProposalCalibration(*[NOTHING] * 6), embeddings(0, 32, 2), NOTHING, 84, (40, 40), 0.5)


def batch_of(*groups, first_frame=0):
    """Each group is (embeddings, proposal scores). Every box has a frame and a place of its own."""
    rows = [
        row for vectors, scores in groups for row in zip(vectors, np.broadcast_to(scores, len(vectors)), strict=True)
    ]
    frames = []
    for index, (vector, score) in enumerate(rows, first_frame):
        boxes = Boxes(
            [np.array([0, 0, 40, 40]) + 50 * index], proposal_score=[score], feature=[NOTHING], embedding=[vector]
        )
        frames.append(Frame("video", index, Fraction(index), (640, 480), NOTHING, boxes))
    return CandidateBatch(frames)


def scorer_on(sample):
    return FusedScorer(PLAN, sample)


def test_a_usual_template_scores_one_and_the_background_zero():
    scorer = scorer_on(CandidateBatch([]))
    assert np.median(scorer.score(batch_of((embeddings(PART, 50, 3), 1)))) == pytest.approx(1, abs=0.05)
    assert np.median(scorer.score(batch_of((embeddings(0, 50, 4), 0)))) == pytest.approx(0, abs=0.05)


def test_neither_a_word_nor_similarity_alone_makes_a_part():
    by_word, by_similarity = scorer_on(CandidateBatch([])).score(
        batch_of((embeddings(CLUTTER, 1, 3), 1), (embeddings(PART, 1, 4), 0.2))
    )
    assert max(by_word, by_similarity) < 0.7


def test_the_steadier_of_the_two_scores_gets_more_weight():
    def worth_of_proposal_score(proposal_scores, noise):
        vectors = np.concatenate([embeddings(PART, 1, seed, own) for seed, own in enumerate(noise, 10)])
        scorer = scorer_on(batch_of((vectors, proposal_scores)))
        return np.diff(scorer.score(batch_of((embeddings(PART, 1, 5).repeat(2, axis=0), [0, 1]))))[0]

    steady_word = worth_of_proposal_score(1, np.linspace(0.02, 0.1, 60))
    steady_similarity = worth_of_proposal_score(np.linspace(0.8, 1.3, 60), np.full(60, 0.04))
    assert steady_similarity < 0.5 < 0.75 < steady_word


def test_the_runs_own_boxes_widen_the_gap_between_parts_and_clutter_that_the_word_also_finds():
    near = unit(PART + 1.5 * CLUTTER)
    sample = batch_of((embeddings(PART, 60, 3), 1), (embeddings(near, 60, 4), 0.5))
    new = batch_of((embeddings(PART, 1, 5), 0.8), (embeddings(near, 1, 6), 0.8), first_frame=200)
    unfitted, fitted = (-np.diff(scorer_on(own).score(new))[0] for own in (CandidateBatch([]), sample))
    assert fitted > unfitted + 0.1


KINDS = (PART, unit(PART + 0.9 * LOOK_ALIKE), unit(PART + 0.9 * ODD_PART))


def corrected(verdicts):
    """`verdicts` gives (count, is a part) for kinds. Return a new box of each kind's score and probability."""
    scores = np.array([0.95, 0.9, 0.72])
    sample = batch_of(
        *((embeddings(kind, 20, seed), score) for seed, (kind, score) in enumerate(zip(KINDS, scores, strict=True)))
    )
    process = ResidualGP(sample, THRESHOLDS)
    if verdicts:
        judged = batch_of(
            *((embeddings(KINDS[kind], count, 10 + kind), scores[kind]) for kind, (count, _) in verdicts.items())
        )
        is_part = np.concatenate([np.full(count, answer) for count, answer in verdicts.values()])
        process.fit(process.describe(judged, judged.boxes["proposal_score"]), is_part, TEMPLATES.embeddings[:, 0])
    new = batch_of(
        *((embeddings(kind, 1, 20), score) for kind, score in zip(KINDS, scores, strict=True)), first_frame=100
    )
    return process.correct(new, scores)


def test_with_no_verdicts_scores_stay_and_the_probability_follows_them():
    scores, probabilities = corrected({})
    assert scores.tolist() == [0.95, 0.9, 0.72]
    assert probabilities[0] > probabilities[1] > 0.5 > probabilities[2]


def test_rejecting_a_look_alike_rejects_its_kind_and_spares_the_part():
    scores, probabilities = corrected({1: (6, False)})
    assert scores[1] < THRESHOLDS.reject < THRESHOLDS.accept < scores[0]
    assert probabilities[1] < corrected({})[1][1] / 2


def test_accepting_weak_boxes_accepts_their_kind():
    assert corrected({2: (6, True)})[0][2] > THRESHOLDS.accept


def test_more_verdicts_move_a_kind_further():
    probabilities = [corrected({1: (count, False)})[1][1] for count in (1, 3, 12)]
    assert corrected({})[1][1] > probabilities[0] > probabilities[1] > probabilities[2]
