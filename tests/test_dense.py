"""The dense source's geometry, and the rules that weigh the two sources and grade a class."""

import numpy as np
import pytest
import torch
from PIL import Image

from labelfactory.core.boxes import Boxes
from labelfactory.core.recipe import load_recipe
from labelfactory.demo.parts import draw_belt, draw_thing, lay
from labelfactory.labeling.deciding.combining import Combiner
from labelfactory.labeling.sources.dense.examples import Example
from labelfactory.labeling.sources.dense.fitting import fit_head
from labelfactory.labeling.sources.dense.targets import make_targets
from labelfactory.labeling.sources.dense.windows import Windows, _place, _pose, _warped, project
from labelfactory.labeling.templates.locating import locate_crops
from labelfactory.labeling.trial import needs_no_help, weighed
from labelfactory.media.sampling import Sampling
from labelfactory.models.device import Device
from labelfactory.models.patch_tokens import _spans
from labelfactory.quality.grades import Grade, graded
from labelfactory.run.decisions import Thresholds
from labelfactory.run.frames import Frame
from labelfactory.run.job import Choice, ClassChoice, Job, PartClass, Trial
from labelfactory.run.outcomes import Reason, State, in_state, states


@pytest.mark.parametrize("length", range(2, 160, 7))
def test_the_kept_parts_of_tiles_cover_each_patch_once(length):
    assert [patch for start, end, kept in _spans(length) for patch in range(start, end)[kept]] == list(range(length))


@pytest.mark.parametrize("seed", range(20))
def test_a_box_follows_its_pixels_into_a_window(seed):
    random, picture = np.random.default_rng(seed), np.zeros((300, 400, 3), np.uint8)
    corner = random.integers(0, 230, 2)
    box = np.array([*corner, *(corner + random.integers(30, 60, 2))])
    picture[box[1] : box[3], box[0] : box[2]] = 255
    transform = _place(_pose(random, turn=True) * random.uniform(0.4, 2), box, picture, 196, random)
    rows, columns = np.nonzero(_warped(picture, transform, 196)[..., 0] > 200)
    moved = project(box[None], transform)[0]
    assert (columns.mean() + 0.5, rows.mean() + 0.5) == pytest.approx((moved[:2] + moved[2:]) / 2, abs=1)
    assert (np.ptp(columns), np.ptp(rows)) == pytest.approx(moved[2:] - moved[:2], rel=0.25)


def test_a_crop_is_found_where_it_was_cut_even_as_a_jpeg_and_a_like_part_is_not(tmp_path):
    random, frames, boxes = np.random.default_rng(0), [], []
    for _ in range(4):
        frames.append(draw_belt((300, 200), random))
        boxes.append(lay(frames[-1], draw_thing("bracket", 80, random), *random.integers(0, 90, 2).tolist()))
    frames[2].crop(boxes[2]).save(tmp_path / "crop.jpg", quality=90)
    crops = [np.asarray(Image.open(tmp_path / "crop.jpg")), np.asarray(frames[3].crop(boxes[3]))]
    found, stranger = locate_crops(crops, map(np.asarray, frames[:3]))
    assert (found.is_found, found.frame, found.xyxy) == (True, 2, boxes[2])
    assert not (stranger and stranger.is_found)


def test_a_fit_on_the_cpu_leaves_a_gpu_that_cannot_start_alone(monkeypatch):
    def refuse(*_):
        raise RuntimeError("The driver is too old.")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_rng_state", refuse)
    windows = Windows(torch.randn(2, 14, 14, 8), np.zeros(2, int), np.tile(np.eye(2, 3), (2, 1, 1)))
    example = Example(np.zeros((196, 196, 3), np.uint8), Boxes([[20, 20, 80, 80]], label=[0]))
    targets = make_targets(windows, [example], 1)
    assert fit_head(windows, targets, np.arange(2), 1, Device("cpu", torch.float32)).classes == 1


def job_with(*choices):
    return Job(
        run_id="run",
        classes=[PartClass(name=str(number), crops=[str(number)]) for number in range(len(choices))],
        look_alikes=[],
        sources=[],
        sampling=Sampling(),
        recipe=load_recipe(),
        revisions={},
        choice=Choice(fit="fit", by_class=dict(enumerate(choices))),
    )


def from_crops(proposer, dense, agreement, weight=0):
    """Each source is how many of ten crops it finds, and how many boxes it has."""
    first, second = (Trial(examples=10, found=found, accepted=boxes) for found, boxes in (proposer, dense))
    return ClassChoice(proposer=first, dense=second, agreement=agreement, dense_weight=weight)


def from_frames(proposer, dense, agreement, weight=1):
    """Each source is how many of twenty parts it finds, with twenty boxes."""
    first, second = (Trial(examples=20, found=own, right=own, boxes_and_parts=40) for own in (proposer, dense))
    return ClassChoice(proposer=first, dense=second, agreement=agreement, is_complete=True, dense_weight=weight)


def weights_of(*choices):
    job = job_with(*choices)
    return [own.dense_weight for own in weighed(job, job.choice.by_class).values()]


def test_the_source_with_fewer_boxes_for_what_it_finds_leads():
    assert weights_of(from_crops((9, 90), (9, 30), 0.4)) == [0.7]
    assert weights_of(from_crops((6, 30), (6, 90), 0.4)) == [0.3]
    assert weights_of(from_crops((9, 30), (9, 90), 0.4)) == [0]


def test_a_class_that_either_source_labels_goes_to_one_that_has_to_run():
    agreed, defect = from_crops((10, 30), (10, 30), 0.95), from_crops((0, 50), (8, 30), 0)
    assert weights_of(agreed, defect) == [1, 1]
    assert weights_of(agreed) == [0]


def test_on_complete_frames_the_proposer_runs_only_if_it_adds_something():
    assert weights_of(from_frames(19, 19, 0.95)) == [1]
    assert weights_of(from_frames(18, 17, 0.6)) == [1]
    assert weights_of(from_frames(19, 14, 0.7)) == [0.3]
    elsewhere = from_frames(20, 20, 0.7)
    elsewhere.proposer.accepted, elsewhere.dense.accepted = 60, 35
    assert weights_of(elsewhere) == [0.3]


@pytest.mark.parametrize(("found", "doubtful", "skips"), [(10, 2, True), (7, 2, False), (10, 12, False)])
def test_no_fit_is_made_for_a_proposer_that_finds_the_crops_and_is_sure(found, doubtful, skips):
    job = job_with(ClassChoice(proposer=Trial(examples=10, found=found, accepted=40, doubtful=doubtful)))
    assert needs_no_help(job, job.choice.by_class) == skips


@pytest.mark.parametrize(
    ("choice", "grade"),
    [
        (from_frames(5, 17, 0.3), Grade.GOOD),
        (from_frames(5, 11, 0.3), Grade.WEAK),
        (from_frames(1, 3, 0.1), Grade.FAILED),
        (from_crops((9, 40), (9, 40), 0.85), Grade.GOOD),
        (from_crops((10, 160), (9, 40), 0.3, weight=0.7), Grade.GOOD),  # The proposer confirms 30 of the 40.
        (from_crops((10, 160), (9, 40), 0.2, weight=0.7), Grade.WEAK),
        (from_crops((2, 40), (1, 40), 0.5), Grade.WEAK),
        (from_crops((0, 40), (1, 40), 0.05), Grade.FAILED),
        (ClassChoice(proposer=Trial(accepted=100, doubtful=150)), Grade.FAILED),
        (ClassChoice(proposer=Trial()), Grade.WEAK),
    ],
)
def test_grades(choice, grade):
    assert graded(Choice(by_class={0: choice})) == {0: grade}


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
    return Frame("a.png", 0, None, (999, 40), np.zeros((16, 16), np.uint8), boxes)


def combined(weights, proposed, dense):
    job = job_with(*(from_crops((6, 30), (6, 30), 0.5, weight) for weight in weights))
    return Combiner(job, [Thresholds(accept=0.6, reject=0.5)] * 2).combine([decided(*proposed), decided(*dense)]).boxes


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
