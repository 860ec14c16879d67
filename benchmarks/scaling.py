"""Time and memory of `expand --every-frame` on a rendered conveyor, and on ten times as much of it."""

import shutil

from benchmarks.harness import parser_for, table, timed
from labelfactory.core.files import shipped
from labelfactory.demo.conveyor import render_conveyor
from labelfactory.quality.evaluation import score_against
from labelfactory.run.folder import Run


def main() -> None:
    parser = parser_for(__doc__, "scaling")
    parser.add_argument("--seconds", type=int, default=20, help="the shorter video's length")
    options = parser.parse_args()
    work, rows = options.work, []
    shutil.rmtree(work, ignore_errors=True)
    for length in (options.seconds, 10 * options.seconds):
        video, run = work / f"{length}.mp4", work / str(length)
        render_conveyor(video, work / "truth.json", length)
        job = ["expand", video, "--templates", shipped("templates"), "--out", run, "--every-frame"]
        seconds, gigabytes = timed(job, work / "log.txt")
        decisions = Run.open(run).decisions()
        f1 = score_against(decisions, work / "truth.json").overall.f1
        rows.append([f"{decisions.counts.total.frames:,}", f"{seconds:.0f}", f"{gigabytes:.2f}", f"{f1:.3f}"])
    table(["frames", "whole command, s", "peak GB", "F1"], rows)


if __name__ == "__main__":
    main()
