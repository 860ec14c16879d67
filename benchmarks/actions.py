"""Accuracy of the action models on the two landmark sets: the headline figures, departures, few labels and options.

A cell gives the accuracy of `classify`, and in brackets that of `classify --alone`.
Each finished training is kept in --work, so the same command resumes, and several copies of it share the work.
"""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from benchmarks.edited_landmarks import EDITS, departing
from benchmarks.harness import parser_for, python, required, table
from labelfactory.actions.classifying import classify
from labelfactory.actions.settings import ActionSettings
from labelfactory.actions.training import pretrain, train_actions
from labelfactory.core.steps import read_steps, write_steps

SETS = ("mtm1-assembly", "handwash")
PERCENTS = (10, 40)
PARTS = ("headlines", "departures", "few", "ablations")
EDITED_COPIES = 3
# `base` says which set's training recordings it is pretrained on.
MODELS = {
    "LSTM": {},
    "ConvGTN": {"model": "convgtn"},
    "ConvGTN, pretrained": {"base": "own"},
    "ConvGTN, pretrained on the other set": {"base": "other"},
    "ConvGTN, pretrained, ADWIN": {"base": "own", "drift": "adwin"},
    "ConvGTN, pretrained, Page-Hinkley": {"base": "own", "drift": "page-hinkley"},
}
HEADLINES = [
    ("mtm1-assembly", "ConvGTN, pretrained", 10),
    ("mtm1-assembly", "ConvGTN", 10),
    ("mtm1-assembly", "LSTM", 10),
    ("mtm1-assembly", "LSTM", 100),
    ("handwash", "LSTM", 100),
]
ABLATIONS = {
    **{f"window {window}": {"window": window} for window in (4, 8, 32)},
    "no window": {"window": 0},
    **{f"step {step}": {"step": step} for step in (2, 4)},
    "thumb and index": {"joints": "thumb-index"},
}


@dataclass
class Bench:
    shared: Path
    work: Path
    seeds: int

    def cell(self, name: str, percent: int, choices: dict) -> str:
        found = [self._measured(name, percent, choices, seed) for seed in range(self.seeds)]
        return "under way" if None in found else "{:.1f} ({:.1f})".format(*np.mean(found, axis=0))

    def departures(self, name: str, percent: int, choices: dict) -> list[str]:
        """For each kind of edit, the accuracy on the spans that depart from the usual order."""
        data, edited, cells = (
            self.shared / "data/hands" / name,
            self.work / "edited",
            [self.cell(name, percent, choices)],
        )
        for edit in EDITS:
            right = {False: [], True: []}
            for copy in range(EDITED_COPIES * self.seeds):
                departs = departing(read_steps(data / "test.csv"), data / "landmarks", edited, edit, copy)
                model = self._place(name, percent, choices, copy // EDITED_COPIES) / "model"
                truth = np.array([step.label for step in read_steps(edited / "spans.csv")])
                for alone, own in right.items():
                    found = [step.label for step in classify(model, edited, edited / "spans.csv", alone=alone)]
                    own += (truth == found)[departs].tolist()
            cells.append(f"{100 * np.mean(right[False]):.1f} ({100 * np.mean(right[True]):.1f})")
        return cells

    def _place(self, name: str, percent: int, choices: dict, seed: int) -> Path:
        return self.work / "-".join(map(str, [name, percent, *(f"{k}={v}" for k, v in choices.items()), seed]))

    def _measured(self, name: str, percent: int, choices: dict, seed: int) -> list[float] | None:
        place = self._place(name, percent, choices, seed)
        place.mkdir(parents=True, exist_ok=True)
        with suppress(Timeout), FileLock(place / "lock", timeout=0):
            if not (place / "result.json").exists():
                (place / "result.json").write_text(json.dumps(self._score(name, percent, dict(choices), seed, place)))
            return json.loads((place / "result.json").read_text())
        return None

    def _score(self, name: str, percent: int, choices: dict, seed: int, place: Path) -> list[float]:
        data = self.shared / "data/hands" / name
        if base := choices.pop("base", None):
            choices["pretrained"] = self._pretrained(name if base == "own" else SETS[1 - SETS.index(name)], seed)
        write_steps(place / "train.csv", stratified(read_steps(data / "train.csv"), percent, seed))
        train_actions(data / "landmarks", place / "train.csv", place / "model", ActionSettings(seed=seed, **choices))
        scores = []
        for alone in (False, True):
            write_steps(
                place / "found.csv", classify(place / "model", data / "landmarks", data / "test.csv", alone=alone)
            )
            scores.append(
                json.loads(python(self.shared / "bin/score", "spans", data / "test.csv", place / "found.csv"))
            )
        return [score["accuracy"] for score in scores]

    def _pretrained(self, name: str, seed: int) -> Path:
        data, out = self.shared / "data/hands" / name, self.work / f"{name}-pretrained-{seed}"
        with FileLock(f"{out}.lock"):
            if not (out / "card.json").exists():
                pretrain(data / "landmarks", out, data / "train.csv", ActionSettings(seed=seed))
        return out


def stratified(steps: list, percent: int, seed: int) -> list:
    """That share of each label's spans, and at least one."""
    by_label, random = defaultdict(list), np.random.default_rng(seed)
    for step in steps:
        by_label[step.label].append(replace(step, confidence=1))
    return [
        own[at]
        for own in by_label.values()
        for at in random.permutation(len(own))[: max(1, round(len(own) * percent / 100))]
    ]


def main() -> None:
    parser = parser_for(__doc__, "actions")
    parser.add_argument("--seeds", type=int, default=1, help="for few labels and the ablations. The rest take three")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    required(options.shared / "data/hands")
    bench = Bench(options.shared, options.work, 3)
    if "headlines" in options.parts:
        rows = [[name, model, f"{share}%", bench.cell(name, share, MODELS[model])] for name, model, share in HEADLINES]
        table(["set", "model", "labels", "accuracy"], rows)
    if "departures" in options.parts:
        rows = [[f"{share}%", *bench.departures(SETS[0], share, MODELS["LSTM"])] for share in (100, 10)]
        table(["labels", "untouched", *EDITS], rows)
    bench = Bench(options.shared, options.work, options.seeds)
    if "few" in options.parts:
        columns = list(product(SETS, PERCENTS))
        rows = [[model, *(bench.cell(*column, own) for column in columns)] for model, own in MODELS.items()]
        table(["model", *(f"{name}, {percent}%" for name, percent in columns)], rows)
    if "ablations" in options.parts:
        cases = {"default": {}} | ABLATIONS
        table(["LSTM", *SETS], [[case, *(bench.cell(name, 100, own) for name in SETS)] for case, own in cases.items()])


if __name__ == "__main__":
    main()
