"""Known frames, their folds, what the trial counts, and the rules that weigh the sources and grade a class."""

from types import SimpleNamespace

import numpy as np
import pytest

from labelfactory.core.boxes import Boxes
from labelfactory.labeling.known import KnownFrame, covering, nested_classes
from labelfactory.labeling.trial import HeldOut, Trial, TrialFrames, choose, run_trial
from labelfactory.quality.grades import Grade, graded
from labelfactory.run.choice import Choice, ClassChoice, TrialCounts


def frame_with(number, *class_ids, complete=True):
    parts = [((50 * slot, 0, 50 * slot + 40, 40), class_id) for slot, class_id in enumerate(class_ids)]
    return KnownFrame(SimpleNamespace(digest=str(number)), 0, parts, complete=complete)


def finding_all(frames):
    found = {own.key: own.boxes for own in frames}
    return HeldOut(
        {key: own.with_columns(score=np.ones(len(own)), accepted=np.ones(len(own), bool)) for key, own in found.items()}
    )


def test_sources_are_counted_only_on_the_frames_that_all_of_them_labelled():
    trial = Trial(TrialFrames(known := [frame_with(number, 0, 0) for number in range(9)], []))
    trial.add("first", finding_all(known[:6]))
    trial.add("second", finding_all(known[2:]))
    assert trial.counts("first", 0) == trial.counts("second", 0)
    assert (trial.counts("first", 0).examples, trial.counts("first", 0).f1) == (8, 1)


def test_the_frames_that_are_kept_teach_and_test_every_class():
    known = [frame_with(number, 0, *[1] * (number in (6, 8, 9))) for number in range(10)]
    assert [own.key[0] for own in covering(known, 6)] == list("012368")
    assert covering(known[:6], 4) == known[:4]


@pytest.mark.parametrize("seed", range(10))
def test_a_class_on_several_frames_is_in_several_folds(seed):
    random = np.random.default_rng(seed)
    known = [frame_with(number, *[0] * random.integers(1, 9)) for number in range(12)]
    for at in random.choice(12, 2, replace=False):
        known[at].parts.append(((0, 50, 9, 59), 1))
    folds = TrialFrames(known, []).folds
    assert len({fold for frame, fold in folds if 1 in frame.boxes["class_id"]}) == 2
    assert {fold for _, fold in folds} == {0, 1, 2}


def test_a_single_frame_is_tried_as_two_halves():
    (left, first), (right, second) = TrialFrames([whole := frame_with(0, 0, 0, 0, 0)], []).folds
    assert (left.parts + right.parts, len(left.parts), first != second) == (whole.parts, 2, True)
    assert left.shows(whole.boxes).tolist() == (~right.shows(whole.boxes)).tolist() == [True, True, False, False]


def test_classes_nest_if_they_usually_do():
    def bottles(capped):
        frame = frame_with(0, *[0] * 6)
        frame.parts += [
            ((50 * n + 10, 5 + 60 * (n >= capped), 50 * n + 20, 15 + 60 * (n >= capped)), 1) for n in range(6)
        ]
        return [frame]

    assert (nested_classes(bottles(5)), nested_classes(bottles(1))) == ([(1, 0)], [])


def choice_of(first, second, agreement, weight, **more):
    weights, counts = {"first": 1 - weight, "second": weight}, {"first": first, "second": second}
    return ClassChoice(weights=weights, counts=counts, agreement=agreement, **more)


def from_crops(first, second, agreement, weight=0):
    """Each source is how many of ten crops it finds, and how many boxes it has."""
    counts = (TrialCounts(examples=10, found=found, accepted=boxes) for found, boxes in (first, second))
    return choice_of(*counts, agreement, weight)


def from_frames(first, second, agreement, weight=1):
    """Each source is how many of twenty parts it finds, with twenty boxes."""
    counts = (TrialCounts(examples=20, found=own, right=own, boxes_and_parts=40) for own in (first, second))
    return choice_of(*counts, agreement, weight, is_complete=True)


def weights_of(*choices):
    """The second source's, for each class."""
    trial = SimpleNamespace(
        held_out=["first", "second"], of_class=choices.__getitem__, agreement=lambda _, at: choices[at].agreement
    )
    trial.by_frame = lambda *_: {}
    job = SimpleNamespace(present_classes=range(len(choices)), users_sources={}, can_label=lambda *_: True)
    by_class = choose(job, trial)
    assert all(sum(own.weights.values()) == pytest.approx(1) for own in by_class.values())
    return [own.weights["second"] for own in by_class.values()]


def test_the_source_with_fewer_boxes_for_what_it_finds_leads():
    assert weights_of(from_crops((9, 90), (9, 30), 0.4)) == [0.7]
    assert weights_of(from_crops((6, 30), (6, 90), 0.4)) == [0.3]
    assert weights_of(from_crops((9, 30), (9, 90), 0.4)) == [0]


def test_a_class_with_three_crops_goes_to_the_source_that_finds_the_other_classes():
    rare = choice_of(
        TrialCounts(examples=3, found=1, accepted=8), TrialCounts(examples=3, found=1, accepted=10), 0.4, 0
    )
    assert weights_of(rare)[0] < 0.5 < weights_of(rare, from_crops((1, 30), (9, 30), 0.4))[0]


def test_a_class_that_either_source_labels_goes_to_one_that_has_to_run():
    agreed, defect = from_crops((10, 30), (10, 30), 0.95), from_crops((0, 50), (8, 30), 0)
    assert weights_of(agreed, defect) == [1, 1]
    assert weights_of(agreed) == [0]


def test_on_complete_frames_the_first_source_runs_only_if_it_adds_something():
    assert weights_of(from_frames(19, 19, 0.95)) == [1]
    assert weights_of(from_frames(18, 17, 0.6)) == [1]
    assert weights_of(from_frames(19, 14, 0.7)) == [0.3]
    elsewhere = from_frames(20, 20, 0.7)
    elsewhere.counts["first"].accepted, elsewhere.counts["second"].accepted = 60, 35
    assert weights_of(elsewhere) == [0.3]


@pytest.mark.parametrize(("found", "doubtful", "skips"), [(10, 2, True), (7, 2, False), (10, 12, False)])
def test_no_second_source_is_fitted_if_the_first_finds_the_crops_and_is_sure(found, doubtful, skips):
    frames = TrialFrames([frame_with(number, 0, complete=False) for number in range(10)], [frame_with(10)])
    held_out = finding_all(frames.known)
    for frame in frames.known[found:]:
        held_out.boxes[frame.key] = held_out.boxes[frame.key].take(slice(0))
    is_sure = np.arange(30 + doubtful) < 30
    held_out.boxes["10", 0] = Boxes(
        [(0, 0, 9, 9)] * len(is_sure), class_id=0 * is_sure, score=1.0 * is_sure, accepted=is_sure
    )
    trial = run_trial(SimpleNamespace(present_classes=[0]), frames, ["first", "second"], lambda *_: held_out, True)
    assert ("second" not in trial.held_out) == skips


@pytest.mark.parametrize(
    ("choice", "grade"),
    [
        (from_frames(5, 17, 0.3), Grade.GOOD),
        (from_frames(5, 11, 0.3), Grade.WEAK),
        (from_frames(1, 3, 0.1), Grade.FAILED),
        (from_crops((9, 40), (9, 40), 0.85), Grade.GOOD),
        (from_crops((10, 160), (9, 40), 0.3, weight=0.7), Grade.GOOD),  # The first source confirms 30 of the 40.
        (from_crops((10, 160), (9, 40), 0.2, weight=0.7), Grade.WEAK),
        (from_crops((2, 40), (1, 40), 0.5), Grade.WEAK),
        (from_crops((0, 40), (1, 40), 0.05), Grade.FAILED),
        *(
            (ClassChoice(weights={"first": 1}, counts={"first": TrialCounts(examples=6, accepted=boxes)}), grade)
            for boxes, grade in ((2, Grade.FAILED), (12, Grade.WEAK), (60, Grade.FAILED))
        ),
        (ClassChoice(weights={"first": 1}, counts={"first": TrialCounts(accepted=100, doubtful=150)}), Grade.FAILED),
        (ClassChoice(weights={"first": 1}, counts={"first": TrialCounts()}), Grade.WEAK),
    ],
)
def test_grades(choice, grade):
    assert graded(Choice(by_class={0: choice})) == {0: grade}


def test_a_frame_with_no_part_does_not_keep_the_only_labelled_one_from_being_tested():
    trial = Trial(TrialFrames(known := [frame_with(0, 0, 0, 0, 0), frame_with(1)], []))
    trial.add("first", finding_all(known))
    assert trial.of_class(0).is_tested


def test_a_known_part_is_found_even_inside_a_doubtful_box_where_a_wrong_box_is_let_off():
    frames = [frame_with(number, 0, 0) for number in range(3)]
    held_out = finding_all(frames)
    for frame in frames:
        frame.unsettled.append((-50, -50, 150, 100))
        frame.parts.pop()
    trial = Trial(TrialFrames(frames, []))
    trial.add("first", held_out)
    assert (trial.counts("first", 0).found, trial.counts("first", 0).f1) == (3, 1)
