"""Accuracy, grades, time and memory of `expand`, beside the proposer alone, a plain OWL-ViT loop and the cosine filter.

Each finished measurement is kept in --work, so the same command resumes. Run nothing else meanwhile.
"""

import json
import shutil
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from benchmarks import scenes_4k
from benchmarks.harness import parser_for, python, required, table, timed
from labelfactory.labeling.sources.proposer.prompts import from_class_name
from labelfactory.quality.evaluation import score_against
from labelfactory.quality.grades import Grade
from labelfactory.run.folder import Run

FIRST_SETS = ("microcontrollers", "cards", "bolts-washers", "hands-video", "pets-people")
# These also have a start.json, with a few completely labelled frames.
LATER_SETS = ("bottles-caps", "blood-cells", "tools-bench", "hard-hats", "pcb-defects", "sachets", "fruits-nuts")
STRIDES = dict.fromkeys([*FIRST_SETS, *LATER_SETS], 1) | {"hands-video": 3, "pets-people": 10}
COSINE = {"proposer": {"tiling": "off"}, "deciding": {"method": "cosine"}}
# Each is a recipe, and whether the class names are typed in as the prompts.
VARIANTS = {
    "default": ({}, False),
    "labels": ({}, False),
    "proposer alone": ({"dense": {"enabled": False}}, False),
    "cosine, mined": (COSINE, False),
    "cosine, typed": (COSINE, True),
}
METHODS = ["plain-loop", *VARIANTS]
BANDS = ("under 0.5", "0.5 to 0.85", "over 0.85")


@dataclass
class Bench:
    shared: Path
    work: Path
    precision: str

    def place(self, name: str, method: str) -> Path:
        return self.work / f"{name}.{'-'.join(method.replace(',', '').split())}"

    def measure(self, name: str, method: str, folder: Path, templates: Path | None = None) -> dict:
        place = self.place(name, method)
        if not (place / "result.json").exists():
            print(f"{name}: {method}", file=sys.stderr, flush=True)
            shutil.rmtree(place, ignore_errors=True)
            place.mkdir(parents=True)
            stride, templates = STRIDES.get(folder.name, 1), templates or folder / "templates"
            classes = sorted(path.name for path in templates.iterdir())
            if method == "plain-loop":
                loop = [self.shared / "bin/plain-loop", folder / "media", "--classes", *classes, "--stride", stride]
                result = json.loads(python(*loop, "--out", place / "boxes.json"))
            else:
                result = self._expand(folder, templates, classes, method, place)
            score = [
                self.shared / "bin/score",
                "boxes",
                folder / "truth.json",
                place / "boxes.json",
                "--stride",
                stride,
            ]
            (place / "result.json").write_text(json.dumps(result | json.loads(python(*score))))
        return json.loads((place / "result.json").read_text())

    def _expand(self, folder: Path, templates: Path, classes: list[str], method: str, place: Path) -> dict:
        (recipe, typed), run = VARIANTS[method], place / "run"
        prompts = {name: from_class_name(name) for name in classes} if typed else {}
        (place / "recipe.yaml").write_text(json.dumps(recipe | {"prompts": prompts, "precision": self.precision}))
        start = ["--labels", folder / "start.json"] if method == "labels" else ["--templates", templates]
        arguments = ["expand", folder / "media", *start, "--out", run, "--fps", 1, "--recipe", place / "recipe.yaml"]
        seconds, gigabytes = timed(arguments, place / "log.txt")
        python("-m", "labelfactory", "export", run, "--format", "boxes", "--out", place / "boxes.json")
        status = json.loads(python("-m", "labelfactory", "status", run, "--json"))
        return status["result"]["total"] | {"seconds": seconds, "gigabytes": gigabytes, "grades": status["grades"]}


def pair(result: dict) -> str:
    return f"{result['precision']:.3f}, {result['recall']:.3f}" if result["found"] else "no boxes"


def show_grades(bench: Bench, data: Path, results: dict[str, dict[str, dict]], method: str) -> None:
    counts = Counter()
    for name in (name for name, row in results.items() if method in row):
        decisions = Run.open(bench.place(name, method) / "run").decisions()
        for part, score in score_against(decisions, data / name / "truth.json").by_class.items():
            counts[BANDS[(score.f1 >= 0.5) + (score.f1 > 0.85)], results[name][method]["grades"][part]] += 1
    table([f"classes by true F1, {method}", *Grade], [[band, *(counts[band, own] for own in Grade)] for band in BANDS])


def show_times(results: dict[str, dict[str, dict]], methods: list[str]) -> None:
    methods = [method for method in methods if method != "plain-loop"]
    rows = [
        [name, *(f"{row[own]['seconds']:.0f}, {row[own]['gigabytes']:.1f}" if own in row else "" for own in methods)]
        for name, row in results.items()
    ]
    totals = [f"{sum(row[own]['seconds'] for row in results.values() if own in row):.0f}" for own in methods]
    table(["seconds, peak GB", *methods], [*rows, ["all", *totals]])


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--sets", nargs="+", choices=STRIDES, default=list(STRIDES))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--precision", default="auto")
    options = parser.parse_args()
    data = required(options.shared / "data/boxes")
    bench = Bench(options.shared, options.work / options.precision, options.precision)
    results = {
        name: {
            own: bench.measure(name, own, data / name)
            for own in options.methods
            if own != "labels" or name in LATER_SETS
        }
        for name in options.sets
    }
    rows = [
        [name, *(f"{row[own]['f1']:.3f} ({pair(row[own])})" if own in row else "" for own in options.methods)]
        for name, row in results.items()
    ]
    table(["F1 (precision, recall)", *options.methods], rows)
    show_times(results, options.methods)
    for method in (method for method in ("default", "labels") if method in options.methods):
        show_grades(bench, data, results, method)
    if "default" in options.methods and options.sets == list(STRIDES):
        absent = bench.measure("absent", "default", data / "cards", data / "microcontrollers/templates")
        print(f"Microcontroller templates on cards: boxes on {absent['frames_with_boxes']} of {absent['frames']}.")
        scenes_4k.render(options.work / "4k")
        large = bench.measure("4k", "default", options.work / "4k")
        print(f"Rendered 4K with 40 px parts: {pair(large)}, in {large['gigabytes']:.1f} GB.")


if __name__ == "__main__":
    main()
