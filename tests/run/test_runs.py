"""The run folder: nothing is done twice, and nothing is lost."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from fractions import Fraction

import pytest
from footage import belt_with, numbered, write_video
from results import boxes_of, command, dataset_files, found_on, run_on

from labelfactory.core.errors import InputError
from labelfactory.core.recipe import load_recipe
from labelfactory.media.sampling import Sampling
from labelfactory.pipeline.expand import expand
from labelfactory.run.folder import Run


def test_pilots_are_reused_and_the_full_run_equals_a_clean_one(conveyor, finished_conveyor, processed):
    for folder in (next((conveyor / "run").glob("evidence/*/shards")), conveyor / "run" / "decisions"):
        shutil.rmtree(folder)
    run_on(conveyor, sampling=Sampling(start=Fraction(2), end=Fraction(3)))
    assert [(image["frame_index"], image["time_s"]) for image in boxes_of(conveyor / "run")["images"]] == [
        (20, 2),
        (25, 2.5),
    ]
    assert run_on(conveyor, sampling=Sampling(sample=3)).frames_sampled == 3
    run_on(conveyor)
    assert sorted(index for _, index in processed) == list(range(0, 60, 5))
    assert boxes_of(conveyor / "run") == boxes_of(finished_conveyor / "run")
    assert dataset_files(conveyor / "run") == dataset_files(finished_conveyor / "run")


def test_more_media_costs_only_the_new_part_and_copies_cost_nothing(conveyor, processed):
    shutil.copy(conveyor / "media" / "conveyor.mp4", conveyor / "media" / "copy.mp4")
    belt_with(("gear", 60, 40))[0].save(conveyor / "media" / "new.png")
    assert run_on(conveyor).frames_sampled == 25
    assert processed == [("new.png", 0)]
    ids = [box["box_id"] for box in boxes_of(conveyor / "run")["annotations"]]
    assert len(set(ids)) == len(ids)


def test_shard_boundaries_neither_drop_nor_repeat_a_frame(conveyor, monkeypatch, processed):
    monkeypatch.setattr("labelfactory.run.shards.SHARD_FRAMES", 2)
    stamps = [5000, 5033, 5300, 5310, 5900]
    video = write_video(
        conveyor / "uneven.mkv", [numbered(index) for index in range(5)], stamps=stamps, options={"bf": "2"}
    )
    run_on(conveyor, video, sampling=Sampling(fps=None), carry=False)
    assert [index for _, index in processed] == list(range(5))
    assert [image["time_s"] for image in boxes_of(conveyor / "run")["images"]] == [0, 0.033, 0.3, 0.31, 0.9]


def test_a_changed_decision_setting_runs_no_model(conveyor, no_models):
    no_models()
    before = run_on(conveyor).result
    (conveyor / "strict.yaml").write_text("deciding: {strictness: 1, tracks: no}\ndataset: {max_images: 3}")
    after = run_on(conveyor, recipe=load_recipe(conveyor / "strict.yaml")).result
    assert after.thresholds.accept > before.thresholds.accept
    assert after.total.accepted < before.total.accepted
    assert after.dataset.train + after.dataset.val <= 3


def test_renaming_a_class_keeps_every_id_runs_no_model_and_stays_text(conveyor, no_models):
    no_models()
    before = boxes_of(conveyor / "run")
    (conveyor / "templates" / "gear").rename(conveyor / "templates" / "<b>a [red]齿轮")
    run_on(conveyor)
    after = boxes_of(conveyor / "run")
    assert [category["name"] for category in after["categories"]] == ["bracket", "<b>a [red]齿轮"]
    assert after["annotations"] == before["annotations"]
    page = (conveyor / "run" / "report.html").read_text()
    assert "&lt;b&gt;a [red]齿轮" in page
    assert "<b>a [red]" not in page


def test_adding_a_class_keeps_the_other_ids(conveyor):
    (conveyor / "templates" / "a cap").mkdir()
    for seed in range(4):
        belt, (box,) = belt_with(("cap", 20, 20), seed=seed)
        belt.crop(box).save(conveyor / "templates" / "a cap" / f"{seed}.png")
    belt_with(("cap", 60, 40), ("gear", 300, 200), seed=9)[0].save(conveyor / "photo.png")
    assert run_on(conveyor, conveyor / "photo.png").classes == ["bracket", "gear", "a cap"]
    assert sorted(name for name, _ in found_on(conveyor / "run", "photo.png")) == ["a cap", "gear"]


def test_a_moved_run_works_again_with_media_root(conveyor, cli, tmp_path):
    expected = boxes_of(conveyor / "run")
    archive, run = (conveyor / "media").rename(tmp_path / "archive"), (conveyor / "run").rename(tmp_path / "moved run")
    assert "--media-root" in cli("export", run, "--format", "coco", "--out", tmp_path / "coco", code=2).stderr
    cli("export", run, "--format", "coco", "--out", tmp_path / "coco", "--media-root", archive)
    again = cli(
        "expand", conveyor / "media", "--templates", conveyor / "templates", "--out", run, "--media-root", archive
    )
    assert "0 still to process" in again.stderr
    assert boxes_of(run) == expected


def test_a_killed_run_resumes_to_the_clean_result(conveyor, cli, tmp_path, processed, fresh_answers):
    clean = shutil.copytree(conveyor / "run", tmp_path / "clean")
    # The photos are one shard and the video's new frames another.
    belt_with(("gear", 60, 40))[0].save(conveyor / "media" / "a.png")
    shards = next((conveyor / "run").glob("evidence/*/shards"))
    with subprocess.Popen(
        [sys.executable, "-m", "labelfactory", *command(conveyor, "--fps", "3")], stderr=subprocess.DEVNULL
    ) as process:
        while len(list(shards.glob("*.safetensors"))) < 2 and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGKILL)
    status = json.loads(cli("status", conveyor / "run", "--json").stdout)
    assert (status["finished"], status["frames_looked_at"], status["frames_sampled"]) == (False, 7, 19)
    run_on(conveyor, sampling=Sampling(fps=Fraction(3)))
    assert len(processed) == 12
    expand([conveyor / "media"], conveyor / "templates", clean, sampling=Sampling(fps=Fraction(3)))
    assert boxes_of(conveyor / "run") == boxes_of(clean)
    assert dataset_files(conveyor / "run") == dataset_files(clean)


def test_a_full_disk_gives_a_clear_error_and_leaves_the_last_result_whole(conveyor, cli):
    before = boxes_of(conveyor / "run"), dataset_files(conveyor / "run")

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    # Python would cache any bytecode that the limit cuts short.
    limited = {"preexec_fn": little_room, "env": os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}}
    assert "disk is full" in cli(*command(conveyor, "--max-size", 600), code=1, **limited).stderr
    assert (boxes_of(conveyor / "run"), dataset_files(conveyor / "run")) == before
    assert run_on(conveyor).finished


def test_a_second_writer_is_refused(conveyor, cli):
    with Run(conveyor / "run").writing():
        assert "Another labelfactory command" in cli(*command(conveyor), code=2).stderr


def test_unrelated_templates_are_refused_and_change_nothing(conveyor):
    before = (conveyor / "run" / "run.json").read_bytes()
    (conveyor / "nut").mkdir()
    numbered(1).save(conveyor / "nut" / "1.png")
    with pytest.raises(InputError, match="share no class"):
        expand([conveyor / "media"], conveyor / "nut", conveyor / "run")
    assert (conveyor / "run" / "run.json").read_bytes() == before


@pytest.mark.parametrize("pattern", ["shards/*.safetensors", "plan.safetensors"])
def test_damaged_evidence_is_made_again(conveyor, finished_conveyor, pattern):
    file = next((conveyor / "run").glob(f"evidence/*/{pattern}"))
    file.write_bytes(file.read_bytes()[:-100])
    run_on(conveyor)
    assert boxes_of(conveyor / "run") == boxes_of(finished_conveyor / "run")


@pytest.mark.parametrize("inside", [".", "labels/run"])
def test_output_inside_media_is_never_read_as_input_and_deletes_nothing(conveyor, inside, no_models):
    no_models()
    out = shutil.copytree(conveyor / "run", conveyor / "media" / inside, dirs_exist_ok=True)
    templates = (conveyor / "templates").rename(conveyor / "media" / "crops")
    (out / "notes.txt").write_text("mine")
    assert [expand([conveyor / "media"], templates, out).sources for _ in range(2)] == [1, 1]
    assert (out / "notes.txt").read_text() == "mine"


def test_a_folder_with_the_users_own_dataset_is_refused(conveyor, tmp_path):
    (tmp_path / "theirs" / "dataset").mkdir(parents=True)
    with pytest.raises(InputError, match="is not part of a run"):
        expand([conveyor / "media"], conveyor / "templates", tmp_path / "theirs")
    assert [path.name for path in (tmp_path / "theirs").iterdir()] == ["dataset"]


def test_a_run_from_a_later_format_is_refused_by_name(conveyor):
    job = json.loads((conveyor / "run" / "run.json").read_text())
    (conveyor / "run" / "run.json").write_text(json.dumps(job | {"format": 99}))
    with pytest.raises(InputError, match="format 99"):
        run_on(conveyor)
