"""A small detector takes over from the foundation models, and gives the job back where it fails."""

import shutil

import numpy as np
import pytest
from footage import belt_with, numbered, write_video
from PIL import ImageChops
from results import boxes_of, run_on
from reviewing import answer, queue_of

from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import iou
from labelfactory.core.progress import SILENT
from labelfactory.core.recipe import load_recipe
from labelfactory.demo.conveyor import render_conveyor
from labelfactory.detector.detector import Detector
from labelfactory.engine.base import LOCAL
from labelfactory.labeling.extraction.candidates import FrameInput, KeyframeCache
from labelfactory.labeling.extraction.student import changed_cells
from labelfactory.media.sampling import Sampling
from labelfactory.pipeline.job import describe_job
from labelfactory.pipeline.learning import learn
from labelfactory.pipeline.request import read_request
from labelfactory.quality.evaluation import score_against
from labelfactory.run.folder import Run
from labelfactory.run.frames import Shortcut
from labelfactory.run.outcomes import State, in_state
from labelfactory.tracking.previews import Preview

EVERY_FRAME = Sampling(fps=None)


def recipe_in(folder, settings):
    (folder / "recipe.yaml").write_text(f"based_on: hand-over\nhand_over: {{{settings}}}")
    return load_recipe(folder / "recipe.yaml")


@pytest.fixture(scope="module")
def handed_over(finished_conveyor, tmp_path_factory):
    folder = shutil.copytree(finished_conveyor, tmp_path_factory.mktemp("hand-over") / "work")
    render_conveyor(folder / "media" / "conveyor.mp4", folder / "truth.json", seconds=8, seed=5)
    run_on(folder, recipe=recipe_in(folder, "sample: 14, steps: 90"), sampling=EVERY_FRAME)
    return folder


def test_the_student_labels_what_the_teacher_did_not(handed_over):
    decisions = Run.open(handed_over / "run").decisions()
    assert "trained on a pilot" in next(handed_over.glob("run/evidence/*/student-*/model/card.json")).read_text()
    assert decisions.counts.handed_over_frames == 80 - 14
    assert score_against(decisions, handed_over / "truth.json").overall.f1 >= 0.9
    assert {box.get("handed_over", False) for box in boxes_of(handed_over / "run")["annotations"]} == {True, False}


def test_the_student_looks_only_at_the_band_that_changed_and_keeps_the_other_parts(handed_over, monkeypatch):
    detector, bands, cells = Detector(next(handed_over.glob("run/evidence/*/student-*/model"))), [], {}
    find_within = detector.find_within
    monkeypatch.setattr(detector, "find_within", lambda *given: bands.append(given[1]) or find_within(*given))
    for left in (60, 200):
        picture, true = belt_with(("gear", left, 20), ("bracket", 420, 520), seed=1, size=(640, 640))
        preview = Preview(picture.reduce(4), picture.size, (0, 0, 640, 640), 70)
        cells = changed_cells(detector, FrameInput(None, picture, 0, preview, KeyframeCache(cells)))
        found = Boxes.join([own.strong for own in cells.values()])
        assert iou(np.array(true), found.xyxy).max(axis=1).min() > 0.5
    assert (bands[0], bands[1][:3], bands[1][3] < 500) == ((0, 0, 640, 640), (0, 0, 640), True)


def test_the_teacher_takes_over_on_footage_where_the_student_fails(handed_over, tmp_path):
    folder = shutil.copytree(handed_over, tmp_path / "work")
    scene = belt_with(("gear", 60, 40), ("bracket", 420, 220), ("gear", 260, 150), side=190, size=(700, 480))[0]
    write_video(folder / "media" / "close-up.mp4", [ImageChops.offset(scene, 6 * n, 0) for n in range(6)])
    run_on(folder, recipe=load_recipe(folder / "recipe.yaml"), sampling=EVERY_FRAME)
    new = [frame for source, frame in Run(folder / "run").decisions().frames() if source.name == "close-up.mp4"]
    assert [Shortcut.HANDED_OVER & frame.shortcut for frame in new] == [0] * 6
    assert all(len(in_state(frame.boxes, State.ACCEPTED)) for frame in new)


def test_a_check_in_which_no_box_was_compared_does_not_pass(handed_over, tmp_path):
    folder = shutil.copytree(handed_over, tmp_path / "work")
    empty = belt_with(size=(640, 384))[0]
    frames = [ImageChops.offset(empty, 40 * n, 0).point(lambda level, n=n: level + 12 * n) for n in range(5)]
    write_video(folder / "media" / "gap.mp4", frames)
    run_on(folder, recipe=load_recipe(folder / "recipe.yaml"), sampling=EVERY_FRAME)
    new = [frame for source, frame in Run(folder / "run").decisions().frames() if source.name == "gap.mp4"]
    assert [Shortcut.HANDED_OVER & frame.shortcut for frame in new] == [0] * 5


def test_a_student_is_not_trained_unless_it_can_be_scored_on_frames_that_it_has_not_seen(conveyor):
    (conveyor / "recipe.yaml").write_text("hand_over: {enabled: true, sample: 10, steps: 1}\ndataset: {val_share: 0}")
    summary = run_on(conveyor, recipe=conveyor / "recipe.yaml", sampling=EVERY_FRAME)
    run = Run(conveyor / "run")
    assert "no validation boxes of bracket, gear" in run.student(run.job()).refusal()
    assert not summary.result.handed_over_frames


def test_verdicts_on_the_students_boxes_teach_its_other_boxes(handed_over, tmp_path):
    run = Run.open(shutil.copytree(handed_over, tmp_path / "work") / "run")
    assert queue_of(run, 10)
    gears = [box for box in boxes_of(run.folder)["annotations"] if box["category_id"] == 2 and box.get("handed_over")]
    answer(run, {box["box_id"]: "reject" for box in gears[::4]})
    assert learn(run).lost > len(gears) / 4


@pytest.mark.parametrize(
    ("settings", "sampling", "hands_over"),
    [
        ("{hand_over: {sample: 10}}", Sampling(fps=2), True),
        ("{hand_over: {sample: 11}}", Sampling(fps=2), False),
        ("{hand_over: {sample: 11}}", Sampling(fps=4), False),
        ("{hand_over: {sample: 10, enabled: false}}", Sampling(fps=2), False),
    ],
)
def test_a_long_job_hands_over_without_being_asked(finished_conveyor, tmp_path, settings, sampling, hands_over):
    write_video(tmp_path / "long.mp4", [numbered(0)] * 400, rate=4)
    (recipe := tmp_path / "recipe.yaml").write_text(settings)
    arguments = (tmp_path / "long.mp4", finished_conveyor / "templates", None, tmp_path / "run", recipe, sampling, True)
    job = describe_job(Run(tmp_path / "run"), read_request(*arguments, SILENT), LOCAL, SILENT)
    assert job.recipe.hand_over.enabled is hands_over


def test_a_short_job_and_a_student_that_learns_nothing_stay_with_the_teacher(conveyor):
    short = run_on(conveyor, recipe=load_recipe("hand-over"), sampling=Sampling(fps=None, end=1))
    assert (short.result.handed_over_frames, list((conveyor / "run").glob("evidence/*/student-*"))) == (0, [])
    summary = run_on(conveyor, recipe=recipe_in(conveyor, "sample: 10, steps: 1"), sampling=EVERY_FRAME)
    run = Run(conveyor / "run")
    assert len(list((conveyor / "run").glob("evidence/*/student-*"))) == 1
    assert "does not find" in run.student(run.job()).refusal()
    assert (summary.result.handed_over_frames, summary.result.total.frames) == (0, 60)
