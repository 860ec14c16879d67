"""The step metrics on published predictions, and `study` on 620 timed cycles."""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.harness import parser_for, required, table
from labelfactory.core.steps import Step, read_steps, write_steps
from labelfactory.media.catalogue import by_recording
from labelfactory.segmentation.metrics import score_labels
from labelfactory.study.studying import study


def metrics(data: Path) -> None:
    class_ids = {name: int(number) for number, name in map(str.split, (data / "mapping.txt").read_text().splitlines())}
    pairs, rows = defaultdict(list), []
    for key, found in np.load(data / "reference_predictions.npz").items():
        model, video = key.split("__")
        truth = [class_ids[name] for name in (data / "groundTruth" / f"{video}.txt").read_text().split()]
        pairs[model].append((np.array(truth), found))
    for model, published in json.loads((data / "reference_scores.json").read_text()).items():
        theirs = [published[key] for key in ("acc_pooled", "edit", "f1@10_pooled", "f1@25_pooled", "f1@50_pooled")]
        ours = score_labels(pairs[model]).named.values()
        rows.append([model, *(f"{own:.1f} ({other})" for own, other in zip(ours, theirs, strict=True))])
    table(["ours (published)", "accuracy", "edit", "F1@10", "F1@25", "F1@50"], rows)


def cycles(timings: Path, work: Path) -> None:
    """Cycles are joined with no pause between them, so only the order of steps can part them."""
    joined, ends = [], defaultdict(float)
    for own in by_recording(read_steps(timings), timings).values():
        name = f"{own[0].subject} {own[0].product}"
        shift = ends[name] - own[0].start_s
        joined += [Step(name, s.start_s + shift, s.end_s + shift, s.label, s.subject, s.product) for s in own]
        ends[name] = joined[-1].end_s
    write_steps(work / "joined.csv", joined)
    apart, together = study(timings, work / "apart"), study(work / "joined.csv", work / "joined")
    same = apart.by_subject_and_product == together.by_subject_and_product
    rows = [["a recording a cycle", apart.cycles, apart.median_cycle_s, ""]]
    rows += [[f"joined into {len(ends)} recordings", together.cycles, together.median_cycle_s, same]]
    table(["table", "cycles", "median, s", "every group's figures are the same"], rows)


def main() -> None:
    options = parser_for(__doc__, "studies").parse_args()
    data = required(options.shared / "data/steps")
    metrics(data / "50salads")
    cycles(data / "hvac-grille/timings_620_cycles.csv", options.work)


if __name__ == "__main__":
    main()
