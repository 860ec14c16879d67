"""What a simulated reviewer's verdicts do for the default runs of `expand.py`, which are made if they are missing."""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.expand import STRIDES, Bench, pair
from benchmarks.harness import labelfactory, parser_for, python, required, table
from labelfactory.core.geometry import iou
from labelfactory.core.progress import SILENT
from labelfactory.formats.reading import read_labels
from labelfactory.pipeline.deciding import decide
from labelfactory.pipeline.learning import learn
from labelfactory.pipeline.review import take_verdicts
from labelfactory.quality.matching import MATCH_IOU, right_boxes
from labelfactory.review.issuing import learning_queue
from labelfactory.review.queue_file import write_queue_file
from labelfactory.review.ranking import shortlist
from labelfactory.run.decisions import Decisions
from labelfactory.run.folder import Run
from labelfactory.run.outcomes import State, in_state, reviewed

CURVE_ROUNDS = (10, 15, 25, 25, 25, 50)
CURVES = ("this queue", "a random queue", "this queue, no learning")


class Trial:
    """A private copy of a set's run, and its truth."""

    def __init__(self, shared: Path, name: str, original: Path, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        self.run = Run.open(Path(shutil.copytree(original, folder)))
        self.scorer, self.truth_file = shared / "bin/score", shared / "data/boxes" / name / "truth.json"
        self.stride, self.queue, self.table = STRIDES[name], folder / "queue.json", folder / "verdicts.csv"
        self.unreviewed = self.decide().copied_to(folder / "unreviewed")

    def decide(self) -> Decisions:
        return decide(self.run, self.run.job(), SILENT)

    def simulate_reviewer(self) -> None:
        self.table.write_text(python(self.scorer, "review", self.truth_file, self.queue))

    def review(self, size: int, random: np.random.Generator | None = None) -> None:
        decisions = self.run.decisions()
        if random:
            picks = shortlist(decisions, lambda boxes: random.random(len(boxes)) * ~reviewed(boxes), size)
        else:
            picks = learning_queue(self.run, decisions, size, "simulated")
        write_queue_file(picks, decisions.job, self.queue)
        self.simulate_reviewer()
        take_verdicts(self.run, self.table, "simulated")
        learn(self.run)

    def without_learning(self) -> Decisions:
        self.unreviewed.verdicts = self.run.decisions().verdicts
        return self.unreviewed

    def count(self, decisions: Decisions) -> dict:
        """`errors` are wrong boxes and missed parts. `unproposed` are the missed parts that no candidate covers."""
        truth = {
            (f.file_name, f.frame_index or 0): f for f in read_labels(self.truth_file).images if not f.template_source
        }
        ids = {name: class_id for class_id, name in enumerate(decisions.job.class_names)}
        found = true = right = unproposed = 0
        for source, frame in decisions.frames():
            if frame.index % self.stride == 0 and (labelled := truth.get((source.name, frame.index))):
                parts = labelled.boxes.take(np.isin(labelled.boxes["name"], list(ids)))
                parts = parts.with_columns(class_id=[ids[name] for name in parts["name"]])
                accepted = in_state(frame.boxes, State.ACCEPTED)
                found, true, right = (
                    found + len(accepted),
                    true + len(parts),
                    right + int(right_boxes(accepted, parts).sum()),
                )
                unproposed += int((iou(parts.xyxy, frame.boxes.xyxy).max(axis=1, initial=0) < MATCH_IOU).sum())
        scores = {"precision": right / found, "recall": right / true, "f1": 2 * right / (found + true)}
        return scores | {"errors": found + true - 2 * right, "unproposed": unproposed}


def two_rounds(trial: Trial) -> dict:
    """As a user would, through the commands."""
    folder, seconds = trial.run.folder, []
    for _ in range(2):
        python("-m", "labelfactory", "review", "queue", folder, "--size", 50, "--out", trial.queue)
        trial.simulate_reviewer()
        seconds.append(labelfactory("review", "apply", folder, trial.table))
    python("-m", "labelfactory", "export", folder, "--format", "boxes", "--out", folder / "boxes.json")
    score = python(trial.scorer, "boxes", trial.truth_file, folder / "boxes.json", "--stride", trial.stride)
    learnt, unlearnt = trial.count(trial.run.decisions()), trial.count(trial.without_learning())
    return json.loads(score) | {"seconds": max(seconds), "learnt": learnt, "unlearnt": unlearnt}


def curves(own: Trial, random: Trial) -> dict[str, list[float]]:
    scores, probability = {name: [own.count(own.run.decisions())["f1"]] for name in CURVES}, np.random.default_rng(0)
    for size in CURVE_ROUNDS:
        own.review(size)
        random.review(size, probability)
        states = (own.run.decisions(), random.run.decisions(), own.without_learning())
        for name, decisions in zip(CURVES, states, strict=True):
            scores[name].append(own.count(decisions)["f1"])
    return scores


def plot(by_set: dict[str, dict[str, list[float]]], path: Path) -> None:
    figure = Figure(figsize=(3.4 * len(by_set), 3.4), layout="constrained")
    for axes, (name, scores) in zip(figure.subplots(1, len(by_set), squeeze=False)[0], by_set.items(), strict=True):
        for curve, values in scores.items():
            axes.plot(np.cumsum([0, *CURVE_ROUNDS]), values, marker="o", label=curve)
        axes.set(title=name, xlabel="simulated verdicts", ylabel="F1")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(CURVES))
    figure.savefig(path, dpi=110)


def show_errors(results: dict[str, dict]) -> None:
    """The reviewed boxes are right either way, so all the errors that are left are on the others."""
    columns = []
    for uncounted in ("unproposed", None):
        counts = np.array(
            [
                [r[kind]["errors"] - r[kind].get(uncounted, 0) for kind in ("unlearnt", "learnt")]
                for r in results.values()
            ]
        )
        # A set with no errors left to remove counts as 0%.
        removed = (counts[:, 0] - counts[:, 1]) / np.maximum(counts[:, 0], 1)
        cells = [f"{before} to {after} ({share:.0%})" for (before, after), share in zip(counts, removed, strict=True)]
        columns.append([*cells, f"{removed.mean():.0%}", f"{1 - counts[:, 1].sum() / max(counts[:, 0].sum(), 1):.0%}"])
    rows = [list(row) for row in zip([*results, "mean of the sets", "all errors pooled"], *columns, strict=True)]
    table(["set", "errors on unreviewed boxes, without and with learning", "with parts that were never proposed"], rows)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--sets", nargs="+", choices=STRIDES, default=list(STRIDES))
    parser.add_argument("--curves", nargs="*", choices=STRIDES, default=[], help="sets to plot, which is slow")
    options = parser.parse_args()
    data = required(options.shared / "data/boxes")
    bench, results, by_set = Bench(options.shared, options.work / "auto", "auto"), {}, {}
    work = options.work / "review"
    for name in options.sets:
        bench.measure(name, "default", data / name)
        trial_of = partial(Trial, options.shared, name, bench.place(name, "default") / "run")
        results[name] = two_rounds(trial_of(work / f"{name}.rounds"))
        if name in options.curves:
            by_set[name] = curves(trial_of(work / f"{name}.own"), trial_of(work / f"{name}.random"))

    rows = [[name, f"{own['f1']:.3f} ({pair(own)})", f"{own['seconds']:.0f}"] for name, own in results.items()]
    table(["set", "F1 (precision, recall) after two rounds of 50", "slower `review apply`, s"], rows)
    show_errors(results)
    if by_set:
        rows = [[name, curve, *(f"{f1:.3f}" for f1 in by_set[name][curve])] for name in by_set for curve in CURVES]
        table(["set", "F1 after so many verdicts", *map(str, np.cumsum([0, *CURVE_ROUNDS]))], rows)
        plot(by_set, work / "curves.png")
        print(f"Plot: {work / 'curves.png'}")


if __name__ == "__main__":
    main()
