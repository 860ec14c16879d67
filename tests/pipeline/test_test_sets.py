"""Test sets: how many frames they may take, giving them back, and what must never be scored on."""

import json
import shutil

import pytest
from decided import ACCEPTED, decided_run
from footage import belt_with, numbered, write_video
from results import run_on
from reviewing import complete, complete_random_frames

from labelfactory.core.errors import InputError
from labelfactory.core.recipe import load_recipe
from labelfactory.export.choosing import REPEATS_TEST_FRAME, TEST_FRAME
from labelfactory.pipeline.export import export_dataset
from labelfactory.pipeline.learning import learn
from labelfactory.pipeline.review import freeze_test_set
from labelfactory.pipeline.summary import summarise
from labelfactory.review.recording import record
from labelfactory.run.folder import Run
from labelfactory.run.spare_frames import random_frames
from labelfactory.run.verdicts.log import FrameMark


def images_in(run):
    return len(list(run.dataset.glob("images/*/*.jpg")))


@pytest.mark.parametrize("seconds", [8, 20, 200])
def test_the_frames_on_offer_can_all_be_frozen_and_leave_most_of_the_footage(tmp_path, seconds):
    write_video(tmp_path / "media" / "a.mp4", [numbered(n) for n in range(2 * seconds)], rate=2)
    run = decided_run(tmp_path, lambda *_: [((10, 10, 40, 40), 0, ACCEPTED)])
    offered = complete_random_frames(run)
    assert freeze_test_set(run) == (offered, 0)
    decisions = run.decisions()
    held = sum(decisions.verdicts.is_held_out(source.digest, frame.time_s) for source, frame in decisions.frames())
    assert 0 < held <= 2 * seconds / 3
    assert (offered == 20) == (seconds == 200)


def test_freezing_every_frame_leaves_a_dataset_and_unfreezing_restores_it(conveyor, cli):
    run = Run.open(conveyor / "run")
    for position in range(12):
        complete(run, position)
    learn(run)
    before = images_in(run)
    assert "cannot spare" in cli("review", "freeze", run.folder).stdout
    assert 0 < images_in(run) < before
    assert "too little footage" in cli("review", "freeze", run.folder, code=2).stderr
    cli("eval", run.folder)
    cli("review", "unfreeze", run.folder)
    assert images_in(run) == before
    assert all(map(run.decisions().verdicts.teaches, run.decisions().verdicts))
    assert "no test set" in cli("eval", run.folder, code=2).stderr


def test_a_run_that_is_all_test_frames_says_so_and_can_be_refreshed_and_released(conveyor, cli, tmp_path):
    run, before = Run.open(conveyor / "run"), images_in(Run(conveyor / "run"))
    marks = [
        FrameMark(digest=s.digest, index=f.index, time_s=f.time_s, state="test") for s, f in run.decisions().frames()
    ]
    record(run, run.decisions().index, "first", marks=marks)
    for _ in range(2):
        learn(run)
        export_dataset(run, "voc", tmp_path / "voc")
    (note,) = summarise(run).notes
    assert (images_in(run), f"{TEST_FRAME} (12)" in note, "doubtful" in note) == (0, True, False)
    cli("review", "unfreeze", run.folder)
    assert (
        images_in(run)
        == export_dataset(run, "voc", tmp_path / "voc").train + summarise(run).result.dataset.val
        == before
    )


def test_a_copy_of_a_test_frame_stays_out_even_where_duplicates_are_kept(conveyor):
    scene = belt_with(("gear", 60, 40))[0]
    for name, quality in {"a.jpg": 95, "b.jpg": 90}.items():
        scene.save(conveyor / "media" / name, quality=quality)
    (conveyor / "keep.yaml").write_text("dataset: {near_duplicates: keep}")
    run = Run.open(run_on(conveyor, recipe=load_recipe(conveyor / "keep.yaml")).run)
    complete(run, 0)
    freeze_test_set(run)
    learn(run)
    assert summarise(run).result.dataset.left_out[REPEATS_TEST_FRAME] == 1


def test_a_frame_that_a_template_was_cut_from_is_not_scored(conveyor, cli):
    shutil.rmtree(conveyor / "media")
    (conveyor / "media").mkdir()
    truth = {"images": [], "annotations": [], "categories": [{"id": 0, "name": "gear"}]}
    for number in range(6):
        photo, (box,) = belt_with(("gear", 60 + 40 * number, 40), seed=number)
        photo.save(conveyor / "media" / f"{number}.png")
        truth["images"].append({"id": number, "file_name": f"{number}.png"})
        truth["annotations"].append(
            {"image_id": number, "category_id": 0, "bbox": [*box[:2], box[2] - box[0], box[3] - box[1]]}
        )
        if number == 0:
            photo.crop(box).save(conveyor / "templates" / "gear" / "cut.jpg", quality=90)
    (conveyor / "truth.json").write_text(json.dumps(truth))
    run = Run.open(run_on(conveyor).run)
    complete(run, 0)
    freeze_test_set(run)
    assert "shows one of the templates" in cli("eval", run.folder, code=2).stderr
    complete(run, 1)
    freeze_test_set(run)
    for options, frames in (([], 1), (["--truth", conveyor / "truth.json"], 5)):
        scores = json.loads(cli("eval", run.folder, *options, "--json").stdout)
        assert (scores["frames"], scores["template_frames"]) == (frames, 1)


def test_a_clip_too_short_to_spare_a_frame_offers_one_for_recall_and_freezes_none(tmp_path):
    write_video(tmp_path / "media" / "a.mp4", [numbered(n) for n in range(10)])
    run = decided_run(tmp_path, lambda *_: [((10, 10, 40, 40), 0, ACCEPTED)])
    assert len(random_frames(run.decisions())) == complete_random_frames(run) == 1
    with pytest.raises(InputError, match="too little footage"):
        freeze_test_set(run)
