"""Array tasks, signals, allotted cores, forecasts and sources that go out of reach."""

import os
import re
import shutil
import signal
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from footage import belt_with, write_video
from results import boxes_of, command, dataset_files, run_on

from labelfactory.core.errors import InputError
from labelfactory.media.sampling import Sampling
from labelfactory.pipeline.forecast import forecast
from labelfactory.pipeline.worker import Worker
from labelfactory.run.folder import Run
from labelfactory.run.shards import Share, shards_of


def start(arguments, python=("-m", "labelfactory")):
    program = [sys.executable, *python, *map(str, arguments)]
    return subprocess.Popen(program, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def add_clips(conveyor, count):
    for seed in range(count):
        write_video(conveyor / "media" / f"{seed}.mp4", [belt_with(("gear", 60, 40), seed=seed)[0]] * 10)


def test_the_tasks_of_an_array_share_a_run_and_a_last_call_finishes_it(conveyor, tmp_path, processed):
    add_clips(conveyor, 3)
    alone = shutil.copytree(conveyor, tmp_path / "alone")
    with Run(conveyor / "run").writing():
        tasks = [start(command(conveyor, "--shard", share)) for share in ("1/2", "2/2")]
        assert all("Waiting for another task" in task.stderr.readline() for task in tasks)
    printed = [task.communicate() for task in tasks]
    assert [task.returncode for task in tasks] == [0, 0], printed
    assert sorted(re.search(r"(\d+) still to process", errors)[1] for _, errors in printed) == ["2", "4"]
    assert not Run(conveyor / "run").job().finished
    assert run_on(conveyor).finished
    assert not processed
    run_on(alone)
    assert boxes_of(conveyor / "run") == boxes_of(alone / "run")
    assert dataset_files(conveyor / "run") == dataset_files(alone / "run")
    run_on(conveyor, share=Share(0, 2))
    assert Run(conveyor / "run").job().finished


def test_while_tasks_work_only_another_task_of_their_job_may_start(conveyor):
    with Run(conveyor / "run").tasks.joined():
        assert run_on(conveyor, share=Share(1, 2)).frames_done == 12
        for other in ({}, {"share": Share(1, 2), "sampling": Sampling(fps=1)}):
            with pytest.raises(InputError, match="still at work"):
                run_on(conveyor, **other)
    assert run_on(conveyor).finished


@pytest.mark.parametrize("seed", range(5))
def test_shares_hold_each_frame_once_whether_they_count_from_0_or_1(finished_conveyor, seed):
    random, job = np.random.default_rng(seed), Run.open(finished_conveyor / "run").job()
    job, count = job.updated(sampling=Sampling(fps=Fraction(int(random.integers(1, 40))))), int(random.integers(1, 9))
    selection = [
        (job.sources[0].model_copy(update={"digest": str(n), "is_video": n < 4}), np.arange(length if n < 4 else 1))
        for n, length in enumerate(random.integers(1, 900, 80))
    ]
    shards = shards_of(job, selection + selection[:6])
    for first in (0, 1):
        taken = [shard for number in range(first, count + first) for shard in Share(number, count).of(shards)]
        assert sorted((source.digest, index) for shard in taken for source, index in shard) == sorted(
            (source.digest, index) for source, indices in selection for index in indices.tolist()
        )


@pytest.mark.parametrize("shard", ["3/2", "1/0", "0/0", "/4", "a/b", "1"])
def test_a_wrong_shard_is_refused(cli, finished_conveyor, shard):
    assert "--shard is I/N" in cli(*command(finished_conveyor, "--shard", shard), code=2).stderr


def test_sigterm_stops_with_a_plain_line_and_leaves_nothing_half_written(conveyor):
    talkative = "from labelfactory.cli import console, main; console._SECONDS_BETWEEN_LINES = 1; main.main()"
    task = start(command(conveyor, "--every-frame", "--no-carry"), ("-c", talkative))
    said = [next(line for line in task.stderr if line.startswith("Finding candidates with the proposer: "))]
    task.send_signal(signal.SIGTERM)
    said += task.stderr.readlines()
    assert task.wait() == 143
    assert re.fullmatch(r"Finding candidates with the proposer: \d+/48 frames, [\d.]+/s, [\d:]+ left\n", said[0])
    assert said[-1].startswith("Stopped. Finished work is kept")
    assert not list((conveyor / "run").rglob("*.partial"))
    assert run_on(conveyor).finished


def test_the_libraries_keep_to_the_cores_that_slurm_allots():
    script = (
        "import torch, cv2, labelfactory.tracking.previews; from labelfactory.models.device import choose_device;"
        "choose_device(); print(torch.get_num_threads(), cv2.getNumThreads())"
    )
    allotted = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=allotted | {"SLURM_CPUS_PER_TASK": "1"})
    assert printed.split() == [b"1", b"1"]


def test_a_source_that_goes_out_of_reach_is_named_the_rest_finishes_and_it_is_tried_again(conveyor, monkeypatch):
    add_clips(conveyor, 1)
    for name in ("a.png", "b.png"):
        belt_with(("gear", 60, 40), seed=ord(name[0]))[0].save(conveyor / "media" / name)
    gone, describe = [conveyor / "media" / name for name in ("0.mp4", "b.png")], Worker.describe
    with monkeypatch.context() as patch:
        patch.setattr(
            Worker, "describe", lambda *given: [p.rename(conveyor / p.name) for p in gone] and describe(*given)
        )
        summary = run_on(conveyor)
        assert (set(summary.problems), summary.result.total.frames) == ({"0.mp4", "b.png"}, 13)
        gone = [(conveyor / "0.mp4").rename(gone[0])]
        with pytest.raises(InputError, match=r"No frame could be processed\. 0\.mp4"):
            run_on(conveyor, *gone)
    summary = run_on(conveyor, conveyor / "media", conveyor / "0.mp4", conveyor / "b.png")
    assert (summary.problems, summary.result.total.frames) == ({}, 16)


def test_a_forecast_is_near_what_the_job_then_needs_and_changes_no_label(conveyor, fresh_answers):
    arguments, every_frame = ([conveyor / "media"], conveyor / "templates", conveyor / "run"), Sampling(fps=None)
    before = {path: path.read_bytes() for path in (conveyor / "run").rglob("[!.]*") if path.is_file()}
    expected = forecast(*arguments, sampling=every_frame)
    assert {path: path.read_bytes() for path in (conveyor / "run").rglob("[!.]*") if path.is_file()} == before
    result = run_on(conveyor, sampling=every_frame).result
    assert (expected.frames, expected.frames_left) == (60, 48)
    assert expected.keyframes == pytest.approx(48 - result.carried_frames, rel=0.6)
    assert expected.dataset_bytes == pytest.approx(sum(map(len, dataset_files(conveyor / "run").values())), rel=0.5)


def test_plan_prints_frames_hours_and_disk(cli, conveyor, fresh_answers):
    write_video(conveyor / "media" / "still.mp4", [belt_with(("gear", 60, 40))[0]] * 20)
    printed = cli(*command(conveyor, "--plan")).stdout
    assert re.search(
        r"Frames: 16 sampled, and 4 still.*about 1 of those.*Time: .* hours.*Disk: .*B", printed, re.DOTALL
    )
    assert Run(conveyor / "run").job().finished
