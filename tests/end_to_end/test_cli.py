"""Commands, exit codes and messages."""

import json
import os
import pty
import shlex
import shutil
import subprocess
import sys

import pytest
from footage import belt_with, write_video
from results import boxes_of


def test_broken_sources_are_each_named_and_the_rest_is_labelled(cli, conveyor):
    media = conveyor / "media"
    frames = [belt_with(("gear", 30 * step, 100), seed=step)[0] for step in range(16)]
    cut = write_video(media / "cut.mkv", frames, options={"g": "1"})
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    (media / "empty.mp4").touch()
    (media / "text.jpg").write_text("no picture")
    frames[0].save(media / "half.jpg")
    (media / "half.jpg").write_bytes((media / "half.jpg").read_bytes()[:3000])
    printed = cli("expand", media, "--templates", conveyor / "templates", "--out", conveyor / "run", code=3).stdout
    assert all(f"Not read in full: {name}" in printed for name in ("cut.mkv", "empty.mp4", "text.jpg", "half.jpg"))
    assert "Unreadable frames: 1" in printed
    assert {image["file_name"] for image in boxes_of(conveyor / "run")["images"]} == {"conveyor.mp4", "cut.mkv"}
    assert not list((conveyor / "run").glob("dataset/*/*/half*"))


def test_a_file_name_that_is_not_utf8_is_labelled(cli, conveyor):
    (conveyor / "media" / "conveyor.mp4").rename(conveyor / "media" / os.fsdecode("línea.mp4".encode("latin-1")))
    assert (
        "on 12 of 12 frames"
        in cli("expand", conveyor / "media", "--templates", conveyor / "templates", "--out", conveyor / "run").stdout
    )
    cli("export", conveyor / "run", "--format", "voc", "--out", conveyor / "voc")


def test_a_pilot_prints_the_command_for_the_full_run(cli, conveyor):
    media = (conveyor / "media").rename(conveyor / "day 1; $(x)")
    shutil.rmtree(conveyor / "run" / "decisions")
    printed = cli(
        "expand", media, "--templates", conveyor / "templates", "--out", conveyor / "run", "--fps", "1", "--end", "0:02"
    ).stdout
    assert "on 2 of 2 frames" in printed
    assert "on 6 of 6 frames" in cli(*shlex.split(printed.splitlines()[-1])[1:]).stdout


def test_a_terminal_gets_a_bar_with_rate_and_time_left(conveyor):
    screen, terminal = pty.openpty()
    command = [
        sys.executable,
        "-m",
        "labelfactory",
        "export",
        conveyor / "run",
        "--format",
        "voc",
        "--out",
        conveyor / "voc",
    ]
    subprocess.run(command, stderr=terminal, stdout=subprocess.DEVNULL, check=True, env=os.environ | {"TERM": "xterm"})
    os.write(terminal, b".")
    shown = os.read(screen, 1 << 16).decode(errors="replace")
    assert all(text in shown for text in ("Writing images", "━", "/s,", " left"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--fps", "0"], "not a frame rate"),
        (["--fps", "1", "--every-frame"], "not both"),
        (["--start", "9", "--end", "3"], "must come after"),
        (["--start", "1:00"], "No sampled frame"),
        (["--recipe", "fast"], "one of: default"),
        (["nowhere"], "does not exist"),
    ],
)
def test_a_mistake_gives_exit_2_and_leaves_the_run_as_it_was(cli, conveyor, arguments, message):
    before = (conveyor / "run" / "run.json").read_bytes()
    done = cli(
        "expand",
        conveyor / "media",
        *arguments,
        "--templates",
        conveyor / "templates",
        "--out",
        conveyor / "run",
        code=2,
    )
    assert message in done.stderr
    assert (done.stdout, (conveyor / "run" / "run.json").read_bytes()) == ("", before)


def test_a_missing_model_says_how_to_get_it(cli, conveyor):
    (conveyor / "recipe.yaml").write_text("embedder: {model: nobody/nothing}")
    arguments = ["--templates", conveyor / "templates", "--out", conveyor / "run", "--recipe", conveyor / "recipe.yaml"]
    done = cli("expand", conveyor / "media", *arguments, code=2, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    assert "nobody/nothing is not on disk" in done.stderr


@pytest.mark.parametrize("command", ["--help", "status"])
def test_help_and_status_import_no_torch(cli, finished_conveyor, command):
    imports = cli(command, finished_conveyor / "run", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert " typer\n" in imports
    assert " torch\n" not in imports


def test_eval_counts_wrong_and_missed_boxes(cli, finished_conveyor, tmp_path):
    truth = boxes_of(finished_conveyor / "run")
    found = len(truth["annotations"])
    truth["annotations"][0]["category_id"] ^= 3
    truth["annotations"].append({"image_id": 1, "category_id": 1, "bbox": [0, 0, 9, 9]})
    truth["images"].append({"id": 99, "file_name": "elsewhere.jpg"})
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    score = json.loads(cli("eval", finished_conveyor / "run", "--truth", tmp_path / "truth.json", "--json").stdout)
    assert (score["precision"], score["recall"]) == (round((found - 1) / found, 3), round((found - 1) / (found + 1), 3))
    assert score["frames_not_sampled"] == 1
    (tmp_path / "truth.json").write_text('{"images": []}')
    assert (
        "not a COCO file: annotations"
        in cli("eval", finished_conveyor / "run", "--truth", tmp_path / "truth.json", code=2).stderr
    )
