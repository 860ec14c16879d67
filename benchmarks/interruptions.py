"""Each long command is killed at several points, and run out of disk, and must then give a clean run's result.

A limit on file size stands in for a full disk. Each command's row is kept in --work, so the same command resumes.
"""

import json
import os
import re
import resource
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.harness import parser_for, required, table

KILL_AT = (0.5, 0.75, 0.92)
FILE_LIMITS = (300, 60_000)
# These hold times, or the path of their folder.
VARYING = (
    "card.json",
    "report.html",
    "study.xlsx",
    ".study.xlsx.labelfactory",
    ".labelfactory-lock",
    ".labelfactory-digests.json",
)
# Each deciding writes its files in a folder with a random name.
GENERATION = re.compile(rb"[0-9a-f]{12}/(?=\d{6}\.safetensors)")


def cases(data: Path, work: Path) -> dict[str, list]:
    """OUT stands for a new folder."""
    video, hands = data / "steps/hvac-grille/media/O1.mp4", data / "hands/handwash"
    landmarks = [hands / "landmarks", "--steps", hands / "train.csv", "--out", "OUT", "--iterations", 150]
    salads = [data / "steps/50salads", "--out", "OUT", "--iterations", 40]
    bottles, run = data / "clips/bottle-detection.mp4", work / "expand/clean"
    return {
        "expand": [bottles, "--templates", data / "clips/bottle-templates", "--out", "OUT", "--fps", 1],
        "export": [run, "--format", "coco", "--out", "OUT"],
        "train detector": [run, "--out", "OUT", "--iterations", 10],
        "detect": [work / "train detector/clean", bottles, "--out", "OUT", "--video"],
        "train classifier": [data / "clips/bottle-templates", "--out", "OUT"],
        "hands": [data / "clips/asl-help.mkv", data / "clips/asl-school.mkv", "--out", "OUT"],
        "train actions": landmarks,
        "classify": [
            work / "train actions/clean",
            hands / "landmarks",
            "--steps",
            hands / "test.csv",
            "--out",
            "OUT/found.csv",
        ],
        "pretrain": landmarks,
        "train segmenter": salads,
        "segment": [work / "train segmenter/clean", data / "steps/50salads/features", "--out", "OUT/found.csv"],
        "study": [data / "steps/hvac-grille/timings_620_cycles.csv", "--out", "OUT"],
        "procedure build": [video, "--out", "OUT"],
        "procedure follow": [work / "procedure build/clean", video, "--out", "OUT/found.csv"],
    }


def run(
    words: list, out: Path, seconds: float | None = None, file_limit: int = resource.RLIM_INFINITY
) -> subprocess.CompletedProcess:
    return subprocess.run(
        [sys.executable, "-m", "labelfactory", *(str(word).replace("OUT", str(out)) for word in words)],
        capture_output=True,
        timeout=seconds,
        env=os.environ | {"LABELFACTORY_CACHE": f"{out}-cache"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit)),
    )


def content(folder: Path) -> dict:
    files = (path for path in folder.rglob("*") if path.is_file() and path.name not in VARYING)
    found = {os.fsencode(path.relative_to(folder)): path.read_bytes() for path in files if path.suffix != ".partial"}
    return {GENERATION.sub(b"", name): GENERATION.sub(b"", own) for name, own in found.items()}


def tried(words: list, work: Path) -> list[str]:
    shutil.rmtree(work, ignore_errors=True)
    started = time.monotonic()
    run(words, work / "clean").check_returncode()
    seconds, kills = time.monotonic() - started, len(KILL_AT)
    for share in KILL_AT:
        with suppress(subprocess.TimeoutExpired):
            run(words, work / "killed", share * seconds)
            kills -= 1
    refusals = [run(words, work / "full", file_limit=limit) for limit in FILE_LIMITS]
    clear = all(not done.returncode or (done.returncode == 1 and b"disk is full" in done.stderr) for done in refusals)
    same = [
        not run(words, work / name).returncode and content(work / name) == content(work / "clean")
        for name in ("killed", "full")
    ]
    return [kills, same[0], sum(bool(done.returncode) for done in refusals), clear, same[1]]


def main() -> None:
    options = parser_for(__doc__, "interruptions").parse_args()
    required(options.shared / "data")
    commands = cases(options.shared / "data", options.work)
    rows = []
    for name, words in commands.items():
        if not (kept := options.work / f"{name}.json").exists():
            kept.write_text(json.dumps(tried([*name.split(), *words], options.work / name)))
        rows.append([name, *json.loads(kept.read_text())])
    table(["command", "kills", "then the same", "full disks", "a clear message", "then the same"], rows)


if __name__ == "__main__":
    main()
