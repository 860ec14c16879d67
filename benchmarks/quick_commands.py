"""The CPU time of the commands that read a finished run, on copies of small real runs. No model runs."""

import json
import shutil
from pathlib import Path

from benchmarks.expand import STRIDES, Bench
from benchmarks.harness import agree_with, cpu_seconds, parser_for, required, table


def measure(finished: Path, truth: Path, work: Path) -> dict[str, str]:
    run, unmarked, queue, verdicts = (work / name for name in ("run", "unmarked.json", "queue.json", "verdicts.csv"))
    shutil.rmtree(work, ignore_errors=True)
    shutil.copytree(finished, run)
    labels = json.loads(truth.read_text())
    for image in labels["images"]:
        image.pop("template_source", None)
    unmarked.write_text(json.dumps(labels))
    times = {
        "`--help`": cpu_seconds("--help"),
        "`status`": cpu_seconds("status", run),
        "`eval`": cpu_seconds("eval", run, "--truth", truth),
        "`eval`, with no frame marked `template_source`": cpu_seconds("eval", run, "--truth", unmarked),
        "`audit`": cpu_seconds("audit", run),
        "`export --format yolo`": cpu_seconds("export", run, "--format", "yolo", "--out", work / "yolo"),
        "`review queue`": cpu_seconds("review", "queue", run, "--out", queue),
    }
    agree_with(queue, verdicts)
    return times | {"`review apply`": cpu_seconds("review", "apply", run, verdicts)}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--sets", nargs="+", choices=STRIDES, default=["bottles-caps", "hard-hats"])
    options = parser.parse_args()
    bench = Bench(options.shared, options.work / "auto", "auto")
    columns = [
        measure(
            required(bench.place(name, "default") / "run"),
            options.shared / "data" / "boxes" / name / "truth.json",
            options.work / "quick_commands" / name,
        )
        for name in options.sets
    ]
    table(["command", *options.sets], [[command, *(own[command] for own in columns)] for command in columns[0]])


if __name__ == "__main__":
    main()
