"""The CPU time of each command that reads or reviews a finished run, and of its Python call. No model runs."""

import json
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import labelfactory as lf
from benchmarks.expand import Bench
from benchmarks.harness import agree_with, cpu_seconds, parser_for, python, required, table

Step = tuple[str, list, Callable[[], object]]


def steps_in(work: Path) -> Iterator[Step]:
    """Each has a name, a command and the same as a call. The run is scored against its own boxes."""
    run, truth, queue, verdicts = (work / name for name in ("run", "truth.json", "queue.json", "verdicts.csv"))
    yield "status", ["status", run], lambda: lf.summarise(run)
    yield "versions", ["versions", run], lambda: lf.list_versions(run)
    yield "audit", ["audit", run], lambda: lf.audit(run)
    yield "eval", ["eval", run, "--truth", truth], lambda: lf.evaluate(run, truth)
    yield "diff", ["diff", run, truth], lambda: lf.diff(run, truth)
    yield (
        "export --format coco",
        ["export", run, "--format", "coco", "--out", work / "coco"],
        lambda: lf.export_dataset(run, "coco", work / "coco"),
    )
    yield (
        "review export --size 20",
        ["review", "export", run, "--format", "coco", "--size", 20, "--out", work / "sent"],
        lambda: lf.export_for_review(run, "coco", work / "sent", 20),
    )
    yield "review queue", ["review", "queue", run, "--size", 50, "--out", queue], lambda: lf.write_queue(run, 50, queue)
    agree_with(queue, verdicts)

    def learnt(_: object) -> object:
        return lf.learn(run, for_next_round=True)

    yield "review apply", ["review", "apply", run, verdicts], lambda: learnt(lf.take_verdicts(run, verdicts))
    yield "review history", ["review", "history", run], lambda: lf.review_history(run)
    yield "review undo", ["review", "undo", run], lambda: learnt(lf.undo(run))
    yield "review redo", ["review", "redo", run], lambda: learnt(lf.redo(run))


def copied(finished: Path, work: Path) -> Path:
    """The truth has no frame marked `template_source`, so `eval` must search for the templates, which is its worst."""
    shutil.rmtree(work, ignore_errors=True)
    shutil.copytree(finished, work / "run")
    python("-m", "labelfactory", "export", work / "run", "--format", "boxes", "--out", truth := work / "truth.json")
    truth.write_text(json.dumps({key: own for key, own in json.loads(truth.read_text()).items() if key != "info"}))
    return work


def call_seconds(call: Callable[[], object]) -> str:
    started = time.process_time()
    call()
    return f"{time.process_time() - started:.1f} s"


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--runs", nargs="+", type=Path, help="finished runs; by default, that of hard-hats from labels")
    options, columns = parser.parse_args(), {}
    bench, work = Bench(options.shared, options.work / "auto", "auto"), options.work / "quick_commands"
    for run in map(required, options.runs or [bench.place("hard-hats", "labels") / "run"]):
        name = f"{lf.summarise(run).frames_sampled:,} frames"
        columns[f"{name}, command"] = {own: cpu_seconds(*words) for own, words, _ in steps_in(copied(run, work))}
        columns[f"{name}, call"] = {own: call_seconds(call) for own, _, call in steps_in(copied(run, work))}
    rows = [[f"`{own}`", *(column[own] for column in columns.values())] for own in next(iter(columns.values()))]
    table(["", *columns], rows)


if __name__ == "__main__":
    main()
