"""What follows the dense head: thresholds, tightening, pieces, marks, anomalies and guesses on unlabelled frames."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import paired_iou
from labelfactory.core.recipe import load_recipe
from labelfactory.labeling.known import KnownFrame
from labelfactory.labeling.sources.dense.anomalies import Normality, fit_normality
from labelfactory.labeling.sources.dense.close_look import CloseLook
from labelfactory.labeling.sources.dense.decoding import Features
from labelfactory.labeling.sources.dense.examples import Example
from labelfactory.labeling.sources.dense.marks import Marks
from labelfactory.labeling.sources.dense.pseudo_labels import crowded_classes, with_guesses
from labelfactory.labeling.sources.dense.refining import Refinement, choose_refinement, joined
from labelfactory.labeling.sources.dense.scales import Scale
from labelfactory.labeling.sources.dense.self_training import missed_between
from labelfactory.labeling.sources.dense.thresholds import thresholds_by_f1, thresholds_by_recall, without_floods
from labelfactory.labeling.sources.dense.tightening import fit_tightener, moves_of
from labelfactory.labeling.sources.dense.validation import CLEAR_GAIN, Validation, compare, gain_of
from labelfactory.labeling.sources.dense.windows import Augmentations
from labelfactory.models.device import Device
from labelfactory.models.model_set import ModelSet

CPU, ANY_POSE, BLANK = Device("cpu", torch.float32), Augmentations(1, True, True), np.zeros((280, 280, 3), np.uint8)


def example_of(boxes, labels=None, picture=BLANK, complete=True):
    parts = list(zip(map(tuple, boxes), labels or [0] * len(boxes), strict=True))
    return Example.of(KnownFrame(SimpleNamespace(roi=None), 0, parts, complete=complete), picture, [0, 1])


def found_at(boxes, scores=0.8, labels=0):
    return Boxes(boxes, score=np.zeros(len(boxes), np.float32) + scores, label=np.zeros(len(boxes), int) + labels)


def held_out(wanted, *groups):
    """Each group is a label, some scores, and whether those boxes are right, wrong, or unknown (None)."""
    rows = [(label, score, bool(hit), hit is not None) for label, scores, hit in groups for score in scores]
    columns = dict(zip(("label", "score", "hit", "checked"), map(np.array, zip(*rows, strict=True)), strict=True))
    return Validation(Boxes(np.zeros((len(rows), 4)), **columns), np.array(wanted))


def test_a_class_with_three_examples_borrows_its_threshold_and_one_with_a_hundred_has_its_own():
    usual = [(0, [0.8] * 200, True), (0, [0.4] * 200, False)]
    few, many = (thresholds_by_f1(held_out([200, n], *usual, (1, [0.25] * n, True))) for n in (3, 100))
    assert few[0] - few[1] < 0.1
    assert many[1] < 0.3 < 0.5 < many[0]


def test_from_crops_the_threshold_lies_between_the_known_parts_and_a_mass_of_weaker_boxes():
    held = held_out([10], (0, np.linspace(0.7, 0.9, 10), True), (0, [0.35] * 100, None))
    assert 0.4 < thresholds_by_recall(held, np.array([False]))[0] < 0.7
    assert thresholds_by_recall(held_out([10], (0, [0.9] * 10, True)), np.array([False]))[0] > 0.5


def test_a_class_cannot_flood_the_footage_but_a_real_crowd_is_let_through():
    held, box = held_out([10], (0, np.linspace(0.6, 0.9, 10), True)), [[0, 0, 9, 9]]
    for scores, least, most in ((np.linspace(0.5, 0.7, 30), 10, 25), (np.linspace(0.6, 0.9, 30), 300, 300)):
        (threshold,) = without_floods(np.array([0.5]), held, 10, [found_at(box * 30, scores)] * 10)
        assert least <= 10 * (scores > threshold).sum() <= most


@pytest.mark.parametrize("finds_its_crops", [True, False])
def test_unlabelled_boxes_are_learnt_as_a_crowd_only_by_a_head_that_finds_the_known_parts(finds_its_crops):
    row = [[20 * at, 0, 20 * at + 15, 15] for at in range(12)]
    examples, found = [example_of(row[:1], complete=False)] * 3, [found_at(row[not finds_its_crops :], 1.0)] * 3
    crowded = crowded_classes(held := compare(found, examples, 1))
    assert crowded.tolist() == [finds_its_crops]
    assert len(with_guesses(examples, found, held, crowded)[0].guessed) == 11 * finds_its_crops


def test_a_change_is_a_clear_gain_only_if_several_frames_show_it():
    parts = [[0, 0, 20, 20], [50, 50, 70, 70]]
    examples, half, whole = [example_of(parts)] * 6, [found_at(parts[:1])] * 6, [found_at(parts)] * 6
    assert gain_of(half, whole, examples) > CLEAR_GAIN
    assert gain_of(whole, half, examples) < -CLEAR_GAIN
    assert 0 < gain_of(half, whole[:1] + half[1:], examples) < CLEAR_GAIN
    assert gain_of(half, whole, [replace(own, complete=False) for own in examples]) == 0


def specks(seed):
    """Faint ones of under ten pixels, on noise."""
    random = np.random.default_rng(seed)
    picture, corners = random.normal(120, 3, (60, 300, 3)), np.c_[20 + 30 * np.arange(9), np.full(9, 25)]
    boxes = np.hstack([corners, corners + random.integers(5, 10, (9, 2))])
    for left, top, right, bottom in boxes:
        picture[top:bottom, left:right] -= 20
    return example_of(boxes, picture=picture.astype(np.uint8))


def test_loose_boxes_on_faint_specks_are_tightened_and_the_networks_are_stored_whole():
    tightener, unseen = fit_tightener([specks(0), specks(1)], ANY_POSE, 50, CPU, None), specks(2)
    loose = found_at(unseen.boxes.xyxy + np.random.default_rng(0).normal(0, 0.9, (9, 4)))
    refinement = Refinement.from_arrays(Refinement(None, [tightener], 1, np.zeros(2)).to_arrays(), CPU)
    tight = refinement.apply(None, None, None, unseen.picture, loose)
    assert np.allclose(tight.xyxy, loose.xyxy + moves_of([tightener], unseen.picture, loose))
    assert paired_iou(tight.xyxy, unseen.boxes.xyxy).mean() > paired_iou(loose.xyxy, unseen.boxes.xyxy).mean() + 0.08


def chosen_for(parts, found):
    folds = SimpleNamespace(examples=[example_of(parts)] * 3, numbers=np.arange(3), backbone=None)
    idle = fit_tightener([], ANY_POSE, 0, CPU, None)
    return choose_refinement(folds, [], [found_at(found)] * 3, [idle] * 3, views=0)


def test_a_users_habit_of_drawing_to_one_side_is_learnt():
    parts = np.array([[30 * at, 10, 30 * at + 10, 20] for at in range(5)])
    refinement, found = chosen_for(parts + np.array([2, 0, 2, 0]), parts)
    assert refinement.shift == pytest.approx([0.2, 0])
    assert found[0].xyxy == pytest.approx(parts + np.array([2, 0, 2, 0]))


def test_pieces_are_joined_where_known_parts_come_in_pieces_and_never_where_parts_touch():
    crack, pieces = [0, 0, 10, 100], [[0, 25 * at, 10, min(25 * at + 30, 100)] for at in range(4)]
    assert joined(found_at([*pieces, [50, 0, 60, 30]])).xyxy.tolist() == [crack, [50, 0, 60, 30]]
    assert chosen_for([crack], pieces)[0].joins_pieces
    assert not chosen_for([crack], [crack])[0].joins_pieces
    assert not chosen_for([crack, [100, 0, 120, 20], [115, 0, 135, 20]], pieces)[0].joins_pieces


class RedFinder:
    """A backbone and a head in one, which finds the red pixels of a view."""

    classes, device = 2, CPU

    def tokens(self, pictures, _):
        self.pictures = pictures
        return torch.zeros(len(pictures), pictures.shape[1] // 14, pictures.shape[2] // 14, 1)

    def __call__(self, tokens):
        outputs = torch.full((len(tokens), 4 * tokens.shape[1] ** 2, 6), -9.0)
        for own, picture in zip(outputs, self.pictures, strict=True):
            if len(points := np.argwhere(picture[..., 0] > 200)[:, ::-1]):
                own[0] = torch.tensor([-9, 9, *(3.5 - points.min(axis=0)), *(points.max(axis=0) - 2.5)])
        return outputs

    def distances(self, outputs, _):
        return outputs[:, 2:]


def test_a_close_look_settles_the_class_moves_the_box_and_lowers_the_score_of_a_ghost():
    picture, finder = BLANK.copy(), RedFinder()
    picture[40:80, 40:80, 0] = 255
    boxes = found_at([[48, 40, 88, 80], [200, 200, 240, 240]], 0.5).with_columns(heat=np.array([[0.5, 0]] * 2))
    boxes = CloseLook(np.full(2, 40 / 280), mirror=True, views=2).apply(
        finder, finder, Scale(20, 14, 1), picture, boxes
    )
    assert boxes["label"].tolist() == [1, 0]
    assert boxes["score"] == pytest.approx([2 / 3, 1 / 6], abs=0.01)
    assert boxes.xyxy[0] == pytest.approx([40 + 8 / 3, 40, 80 + 8 / 3, 80], abs=1)


def tokens_of(seed, *flaws):
    """Normal patches vary much along a few channels, and a flaw varies a little along another."""
    random = np.random.default_rng(seed)
    tokens = random.normal(0, 1, (20, 20, 48)) * np.tile([5] * 4 + [0.1] * 12, 3)
    for row, column, channel in flaws:
        tokens[row, column, channel] += 6
    return Features((280, 280), [torch.tensor(tokens, dtype=torch.float32)])


@pytest.mark.parametrize("stands_out", [True, False])
def test_a_kind_of_defect_that_nobody_has_labelled_is_marked_where_the_known_kinds_stand_out(stands_out):
    known, features = [70, 70, 84, 84], [tokens_of(seed, *[(5, 5, 8)] * stands_out) for seed in range(6)]
    folds = SimpleNamespace(examples=[example_of([known])] * 6, features=features, numbers=np.arange(6) % 3)
    folds.backbone = SimpleNamespace(device=CPU)
    normality = fit_normality(folds, [])
    assert (normality is not None) == stands_out
    if stands_out:
        normality, accepted = Normality.from_arrays(normality.to_arrays(), CPU), found_at([known])
        marked = normality.marked(accepted, accepted, tokens_of(9, (5, 5, 8), (15, 10, 12)), CPU)
        assert marked["unusual"][0] == 0
        assert marked.xyxy[marked["unusual"].argmax()].tolist() == [140, 210, 154, 224]
        elsewhere = normality.marked(accepted, accepted, tokens_of(9, (15, 10, 12)), CPU, (0, 0, 100, 280))
        assert elsewhere.xyxy[:, 2].max() < 140


@pytest.mark.parametrize("good_frames", [0, 3])
def test_crops_of_defects_need_some_complete_frames_of_good_parts_to_say_what_is_normal(good_frames):
    examples = [example_of([[70, 70, 84, 84]], complete=False)] * 3 + [example_of([])] * good_frames
    features = [tokens_of(seed, *[(5, 5, 8)] * (seed < 3)) for seed in range(len(examples))]
    folds = SimpleNamespace(examples=examples, features=features, numbers=np.arange(len(examples)) % 3)
    folds.backbone = SimpleNamespace(device=CPU)
    assert (fit_normality(folds, []) is not None) == bool(good_frames)


def test_a_part_that_is_sure_before_and_after_a_frame_is_taught_on_it():
    def sure(*lefts):
        return found_at([[left, 0, left + 20, 20] for left in lefts]).with_columns(strength=np.ones(len(lefts)))

    assert missed_between(sure(104), sure(0, 100, 200), sure(8, 108)).xyxy.tolist() == [[4, 0, 24, 20]]


def tag(mark, random):
    """Tags differ at random in their print, and by class in a small mark in one corner."""
    picture = Image.new("RGB", (110, 110), (230, 230, 220))
    draw = ImageDraw.Draw(picture)
    for centre in random.integers(45, 95, (3, 2)).tolist():
        draw.circle(centre, 10, tuple(random.integers(0, 200, 3).tolist()))
    draw.text(random.integers(5, 10, 2).tolist(), mark, "black", font_size=24)
    return np.asarray(picture)


def test_classes_that_differ_in_one_mark_are_told_apart(pretrained):
    random, backbone, box = np.random.default_rng(0), ModelSet(load_recipe()).backbone, [[0, 0, 110, 110]]
    examples = [example_of(box, [at % 2], tag("KQ"[at % 2], random)) for at in range(14)]
    marks = Marks.from_arrays(Marks.of(backbone, examples, np.arange(14) % 3, turn=False).to_arrays(), backbone.device)
    torn = found_at(box, 0.4).with_columns(heat=np.full((1, 2), 0.4))
    found = Boxes.join([marks.apply(backbone, tag("KQ"[at % 2], random), torn) for at in range(10)])
    assert found["label"].tolist() == [0, 1] * 5
    assert found["score"] == pytest.approx(0.8)
