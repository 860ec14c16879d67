"""What the benchmarks share: their options, running commands, and printing tables."""

import argparse
import csv
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

from labelfactory.cli.options import CLASS_FAILED, UNFAMILIAR_FOOTAGE

# Chromium then reaches nothing but the page under test.
BROWSER_FLAGS = [
    "--no-sandbox",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost",
]


def parser_for(description: str, work: str = "") -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--shared", type=Path, default=Path("../shared"), help="holds the sets, scorer and baseline")
    parser.add_argument("--work", type=Path, default=Path("runs/benchmark", work))
    return parser


def required(needed: Path) -> Path:
    if not needed.exists():
        sys.exit(f"There is no {needed}. `python -m benchmarks list` says what each benchmark needs and builds on.")
    return needed


def python(*arguments: object) -> str:
    return subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True).stdout


def labelfactory(*arguments: object) -> float:
    """Run a command, and return its seconds."""
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "labelfactory", *map(str, arguments)], stdout=subprocess.DEVNULL)
    # A detector is measured on footage that it has not seen, which it may call unfamiliar.
    if (arguments[0], done.returncode) != ("detect", UNFAMILIAR_FOOTAGE):
        done.check_returncode()
    return time.perf_counter() - started


def cpu_seconds(*arguments: object) -> str:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    labelfactory(*arguments)
    return f"{sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before:.1f} s"


def timed(arguments: list, log: Path) -> tuple[float, float]:
    """Run a whole labelfactory command, and return its seconds and its peak memory in GB."""
    started = time.perf_counter()
    with log.open("w") as file:
        process = subprocess.Popen(
            [sys.executable, "-m", "labelfactory", *map(str, arguments)], stdout=file, stderr=file
        )
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, CLASS_FAILED):
        sys.exit(f"{arguments[0]} failed: see {log}")
    return time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def agree_with(queue_file: Path, out: Path) -> None:
    """Write the verdicts of a simulated reviewer who rejects what the run rejected, and accepts the rest."""
    queue = json.loads(queue_file.read_text())
    names = {entry["id"]: entry["name"] for entry in queue["categories"]}
    agreed = [
        (box["box_id"], "reject" if box["state"] == "rejected" else names[box["category_id"]])
        for box in queue["annotations"]
    ]
    with out.open("w") as file:
        csv.writer(file).writerows([("box_id", "verdict"), *agreed])


def table(header: list[str], rows: list[list]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)
