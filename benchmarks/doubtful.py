"""Which way of treating doubtful boxes trains the best detector. It starts from the default runs of `expand.py`."""

import json
import shutil

from benchmarks.detector import Split
from benchmarks.expand import STRIDES, Bench
from benchmarks.harness import labelfactory, parser_for, python, required, table, timed

WAYS = ("mask", "hold", "ignore")
SETS = ("hard-hats", "blood-cells")


def measure(split: Split, way: str, iterations: int) -> dict:
    """Train on four photos in five, and score on the fifth."""
    model, scored, recipe, result = (split.work / f"{way}{end}" for end in ("", "-unseen", ".yaml", ".json"))
    if not result.exists():
        recipe.write_text(json.dumps({"dataset": {"doubtful": way}}))
        arguments = ["--templates", split.data / "templates", "--out", split.run, "--recipe", recipe, "--fps", 1]
        timed(["expand", *split.learnt, *arguments], split.work / "log.txt")
        dataset = json.loads(python("-m", "labelfactory", "status", split.run, "--json"))["result"]["dataset"]
        score = {"f1": 0, "ap50": 0}
        if dataset["train"]:
            labelfactory("train", "detector", split.run / "dataset", "--out", model, "--iterations", iterations)
            labelfactory("detect", model, *split.unseen, "--out", scored)
            labelfactory("export", scored, "--format", "boxes", "--out", boxes := scored / "boxes.json")
            scorer = split.shared / "bin/score"
            score = json.loads(python(scorer, "boxes", split.data / "truth.json", boxes, "--only", split.only))
        result.write_text(json.dumps(score | {"images": dataset["train"] + dataset["val"]}))
    return json.loads(result.read_text())


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--sets", nargs="+", choices=STRIDES, default=SETS)
    parser.add_argument("--iterations", type=int, default=200)
    options = parser.parse_args()
    data, bench, rows = (
        required(options.shared / "data/boxes"),
        Bench(options.shared, options.work / "auto", "auto"),
        [],
    )
    for name in options.sets:
        bench.measure(name, "default", data / name)
        split = Split(options.shared, name, options.work / "doubtful" / name)
        if not split.run.exists():
            shutil.copytree(bench.place(name, "default") / "run", split.run)
        results = (measure(split, way, options.iterations) for way in WAYS)
        rows.append([name, *(f"{own['f1']:.2f}, {own['ap50']:.2f} ({own['images']})" for own in results)])
    table(["F1, AP50 (images)", *WAYS], rows)


if __name__ == "__main__":
    main()
