"""Choosing, deciding, grading and scoring every recording again, with no model, against the committed baseline.

It fails if the result is worse: if mean F1 falls, if a set loses more than 0.01 and more than its spread over seeds, or
if more classes are wrongly graded good.
"""

import json
import sys
import tempfile
from pathlib import Path
from statistics import mean

from benchmarks.harness import required, table
from benchmarks.record import Recording, recordings_in, recordings_parser
from labelfactory.core.progress import SILENT
from labelfactory.engine.base import LOCAL
from labelfactory.labeling.sources.base import Resources
from labelfactory.pipeline.choosing import choose_sources, with_hard_classes
from labelfactory.pipeline.deciding import decide
from labelfactory.pipeline.worker import Worker
from labelfactory.quality.audit import Audit
from labelfactory.quality.evaluation import score_against
from labelfactory.quality.grades import Grade, grades_of
from labelfactory.run.choice import Choice
from labelfactory.run.decisions import Decisions

BASELINE = Path(__file__).with_name("baseline.json")
# The fewest constants were chosen with these in view. docs/figures.md names the exceptions.
LEFT_OUT = ["board-parts", "bottles-caps", "log-ends", "tools-glare"]
GOOD_F1, TOLERANCE = 0.75, 0.01


def replayed(recording: Recording) -> dict:
    run = recording.run
    job = run.job().updated(choice=Choice(), earlier_choices=[])
    with Worker(run.folder, job) as worker, tempfile.TemporaryDirectory() as scratch:
        job = with_hard_classes(run, choose_sources(run, job, recording.request(), worker, LOCAL, SILENT))
        decisions = decide(run, job, SILENT, into=Path(scratch), with_scenes=True)
        grades = {name: own.grade for name, own in grades_of(decisions, Audit()).items()}
        return scored(decisions, grades, recording.data / "truth.json") | {"sources": job.candidate_sources}


def scored(decisions: Decisions, grades: dict[str, Grade], truth: Path) -> dict:
    scores = score_against(decisions, truth)
    return {
        "f1": scores.overall.f1,
        "doubtful": decisions.counts.total.doubtful,
        "boxes": decisions.index.boxes_key,
        "classes": {name: [own.f1, grades[name]] for name, own in scores.by_class.items()},
    }


def graded_good(result: dict, rightly: bool) -> int:
    return sum(grade == Grade.GOOD and (f1 >= GOOD_F1) == rightly for f1, grade in result["classes"].values())


def compare(title: str, results: dict[str, dict], baseline: dict[str, dict]) -> None:
    def cells(own: list[dict]) -> list:
        goods = (sum(graded_good(each, rightly) for each in own) for rightly in (True, False))
        return [f"{mean(each['f1'] for each in own):.3f}", sum(each["doubtful"] for each in own), *goods]

    def row(label: str, names: list[str], *more: str) -> list:
        pairs = zip(
            *(cells([side.get(name, results[name]) for name in names]) for side in (results, baseline)), strict=True
        )
        return [label, *(now if now == then else f"{now} (was {then})" for now, then in pairs), *more]

    rows = [
        row(
            name,
            [name],
            ", ".join(own["sources"]),
            "same" if own["boxes"] == baseline.get(name, {}).get("boxes") else "",
        )
        for name, own in results.items()
    ]
    header = [title, "F1", "doubtful", "rightly good", "wrongly good", "sources", "boxes"]
    table(header, [*rows, row("all", list(results), "", "")])


def faults_of(results: dict[str, dict], baseline: dict[str, dict]) -> list[str]:
    if lacking := results.keys() - baseline.keys():
        return [f"The baseline lacks {', '.join(sorted(lacking))}. Add it with --save."]
    faults = [
        f"{name} has lost {loss:.3f}."
        for name, own in results.items()
        if (loss := round(baseline[name]["f1"] - own["f1"], 3)) > max(TOLERANCE, baseline[name].get("spread", 0))
    ]
    now, then = ([side[name] for name in results] for side in (results, baseline))
    if round(mean(own["f1"] for own in now), 3) < round(mean(own["f1"] for own in then), 3):
        faults.append("Mean F1 has fallen.")
    if sum(graded_good(own, False) for own in now) > sum(graded_good(own, False) for own in then):
        faults.append("More classes are wrongly graded good.")
    return faults


def main() -> None:
    parser = recordings_parser(__doc__)
    parser.add_argument("--leave-out", nargs="*", default=LEFT_OUT, metavar="SET", help="report these sets apart")
    parser.add_argument("--tuning", action="store_true", help="do not even look at the sets that are left out")
    parser.add_argument("--fit", action="store_true", help="first fit the dense source again, which needs its backbone")
    parser.add_argument("--baseline", type=Path, default=BASELINE)
    parser.add_argument("--save", action="store_true", help="make the result the baseline")
    options = parser.parse_args()
    recordings = [own for own in recordings_in(options) if not (options.tuning and own.data.name in options.leave_out)]
    for recording in recordings:
        required(recording.mark)
    if options.fit:
        for recording in recordings:
            recording.make(refit=True)
    else:
        Resources.models = property(
            lambda own: sys.exit(f"{own.run.folder} lacks something. Try --fit, or record it again.")
        )
    results, baseline = {str(own): replayed(own) for own in recordings}, json.loads(options.baseline.read_text())
    for title, is_left_out in (("tuned on", False), ("left out", True)):
        if names := [str(own) for own in recordings if (own.data.name in options.leave_out) == is_left_out]:
            compare(title, {name: results[name] for name in names}, baseline)
    if options.save:
        lines = (
            f"{json.dumps(name)}: {json.dumps(baseline.get(name, {}) | results.get(name, {}))}"
            for name in sorted(baseline | results)
        )
        options.baseline.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    elif faults := faults_of(results, baseline):
        sys.exit(" ".join(faults))


if __name__ == "__main__":
    main()
