"""Each long command is killed at several points, and run out of disk, and must then give a clean run's result.

The test suite does the same to `expand` and `train detector`. A limit on file size stands in for a full disk.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from expand import table

KILL_AT = (0.5, 0.75, 0.92)
FILE_LIMITS = (300, 60_000)
# These hold timings, or the path of their folder.
VARYING = ("card.json", "report.html", ".labelfactory-lock")


def cases(data: Path, work: Path) -> dict[str, list]:
    """OUT stands for a new folder."""
    video, hands = data / "steps/hvac-grille/media/O1.mp4", data / "hands/handwash"
    landmarks = [hands / "landmarks", "--steps", hands / "train.csv", "--out", "OUT", "--iterations", 150]
    salads = [data / "steps/50salads", "--out", "OUT", "--iterations", 40]
    return {
        "hands": [data / "clips/asl-help.mkv", data / "clips/asl-school.mkv", "--out", "OUT"],
        "train actions": landmarks,
        "pretrain": landmarks,
        "train segmenter": salads,
        "segment": [work / "train segmenter/clean", data / "steps/50salads/features", "--out", "OUT/found.csv"],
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
    return {path.relative_to(folder): path.read_bytes() for path in files if path.suffix != ".partial"}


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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("--work", type=Path, default=Path("runs/benchmark/interruptions"))
    options = parser.parse_args()
    if not (options.shared / "data").is_dir():
        print(f"Skipped: the evaluation sets are not in {options.shared}.")
        return
    commands = cases(options.shared / "data", options.work)
    rows = [[name, *tried([*name.split(), *words], options.work / name)] for name, words in commands.items()]
    table(["command", "kills", "then the same", "full disks", "a clear message", "then the same"], rows)


if __name__ == "__main__":
    main()
