"""The learning curve, and what it advises."""

from types import SimpleNamespace

import pytest

from labelfactory.quality.curve import learning_curve
from labelfactory.run.choice import Choice, ClassChoice, Fitted

SCENE = {"name": "belt", "has_unfamiliar_footage": False, "tested": True, "grades": {"gear": "good"}}


def trial(frames, f1, half_f1=None, leader="dense"):
    """Each frame has a hundred parts, and as many boxes."""
    right = round(100 * f1)
    by_frame = {f"video {index}": (1, 100, right, right, right, 200) for index in range(frames)}
    own = ClassChoice(weights={leader: 1}, counts={}, by_frame=by_frame)
    return Choice(fits={"dense": Fitted(key="", half_f1=half_f1)}, by_class={0: own})


def curve_of(*choices, **scene):
    job = SimpleNamespace(earlier_choices=choices[:-1], choice=choices[-1])
    return learning_curve(job, [SimpleNamespace(**SCENE | scene)])


def test_the_curve_has_each_trial_and_the_fit_on_half_of_the_first():
    points = curve_of(Choice(), trial(10, 0.7, 0.6), trial(16, 0.78)).points
    assert [(own.frames, own.f1) for own in points] == [(5, 0.6), (10, 0.7), (16, 0.78)]


def test_one_source_on_half_of_the_frames_is_not_compared_with_another_on_all():
    assert [own.frames for own in curve_of(trial(10, 0.9, 0.4, leader="model")).points] == [10]


@pytest.mark.parametrize(
    ("choices", "scene", "can_stop"),
    [
        ([trial(10, 0.97)], {}, True),
        ([trial(10, 0.97)], {"has_unfamiliar_footage": True}, False),
        ([trial(10, 0.97)], {"grades": {"gear": "good", "nut": "weak"}}, False),
        ([trial(15, 0.8), trial(30, 0.86)], {}, False),
        ([trial(15, 0.86), trial(30, 0.86)], {}, True),
        ([trial(15, 0.86), trial(30, 0.7)], {}, False),
        ([trial(15, 0.4), trial(30, 0.4)], {"grades": {"gear": "weak"}}, False),
        ([trial(8, 0.86, 0.86)], {}, False),
        ([Choice()], {}, False),
    ],
)
def test_it_says_to_stop_only_once_all_footage_is_good_and_f1_is_high_or_flat(choices, scene, can_stop):
    assert curve_of(*choices, **scene).can_stop == can_stop
