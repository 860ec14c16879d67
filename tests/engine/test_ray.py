"""Real Ray, with two nodes on loopback."""

import shutil
import time
from contextlib import suppress

import psutil
import pytest
from results import boxes_of, command, dataset_files, run_on

from labelfactory.demo.conveyor import render_conveyor
from labelfactory.engine.workers import Workers, workers_for
from labelfactory.media.sampling import Sampling
from labelfactory.run.folder import Run


def worker_reading(namespace, driver, name):
    while driver.poll() is None:
        for process in namespace.processes():
            with suppress(psutil.Error):
                if process.name().startswith("ray::") and any(f.path.endswith(name) for f in process.open_files()):
                    return process
        time.sleep(0.1)
    raise AssertionError(driver.stdout.read())


def test_two_nodes_give_the_local_result_though_a_worker_is_killed_and_a_source_is_bad(namespace, conveyor, tmp_path):
    for seed in (2, 3):
        render_conveyor(conveyor / "media" / f"{seed}.mp4", tmp_path / "truth.json", seconds=2, seed=seed)
    (conveyor / "media" / "conveyor.mp4").write_text("no video")
    local = shutil.copytree(conveyor, tmp_path / "local")
    arguments = command(conveyor, "--every-frame", "--shrink", "--engine", "ray")
    driver = namespace.python("-m", "labelfactory", *arguments, RAY_ADDRESS=namespace.start_two_nodes())
    # Before this line, workers have the videos open only to index them.
    assert any("still to process" in line for line in driver.stdout)
    worker_reading(namespace, driver, "3.mp4").kill()
    assert not list((conveyor / "run").glob(f"evidence/*/shards/{digest_of(conveyor, '3.mp4')}*"))
    printed = driver.stdout.read()
    assert driver.wait() == 3, printed
    assert "Ray: 2 workers with 1 core" in printed
    assert printed.count("Not read in full") == printed.count("Not read in full: conveyor.mp4") == 1
    assert run_on(local, sampling=Sampling(fps=None)).result.carried_frames
    assert boxes_of(conveyor / "run") == boxes_of(local / "run")
    assert dataset_files(conveyor / "run") == dataset_files(local / "run")


def digest_of(conveyor, name):
    return next(source.digest for source in Run(conveyor / "run").job().sources if source.name == name)


def test_a_task_that_always_kills_its_worker_is_given_up_and_the_rest_finishes(namespace, tmp_path):
    script = f"""
from pathlib import Path
from cluster import die_on_poison
from labelfactory.core.progress import SILENT
from labelfactory.engine.choosing import engine_for
with engine_for("ray", Path({str(tmp_path)!r}), SILENT) as engine:
    print(sorted(engine.map(die_on_poison, ["a", "poison", "b"], "cpu", lambda _: None)))
with engine_for("ray", Path("/not/shared"), SILENT) as engine:
    engine.call(print, "cpu", SILENT)
"""
    printed = namespace.python("-c", script).communicate()[0]
    assert "[(0, 'A'), (2, 'B')]" in printed
    assert "has no folder /not/shared" in printed


@pytest.mark.parametrize(
    ("nodes", "device", "expected"),
    [
        ([{"CPU": 4}, {"CPU": 64, "GPU": 8}, {"CPU": 48, "GPU": 4}], "auto", Workers(12, 50, 8, 1)),
        ([{"CPU": 16, "GPU": 1}, {"CPU": 8}], "cpu", Workers(6, 50, 4, 0)),
        ([{"CPU": 2}], "auto", Workers(1, 50, 2, 0)),
        ([{"memory": 1}], "cuda", Workers(1, 50, 4, 1)),
        ([{"CPU": 512}], "auto", Workers(50, 50, 4, 0)),
    ],
)
def test_there_is_one_worker_a_gpu_or_else_one_for_a_few_cores(nodes, device, expected):
    assert workers_for(nodes, device, tasks=50) == expected
