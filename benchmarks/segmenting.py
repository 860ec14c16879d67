"""The segmenter on 50 Salads, an unordered copy of it, the MTM-1 landmarks and the HVAC videos, with default settings.

Each finished training is kept in --work, so the same command resumes.
"""

import json
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks.edited_videos import frames_of, in_order, labels_of, shares_of, steps_of, write_frames
from benchmarks.harness import parser_for, python, required, table
from labelfactory.core.steps import Step, read_steps, write_steps
from labelfactory.segmentation.decoding import segments_of
from labelfactory.segmentation.metrics import frame_labels
from labelfactory.segmentation.segmenting import segment
from labelfactory.segmentation.settings import SegmenterSettings
from labelfactory.segmentation.training import train_segmenter

SETS = ("salads", "unordered", "mtm", "hvac")
COLUMNS = ("accuracy", "edit", "f1@10", "f1@25", "f1@50")


@dataclass
class Bench:
    shared: Path
    work: Path
    model: str

    def trained(self, name: str, folder: Path, steps: Path, fps: float | None = None) -> tuple[Path, float]:
        out = self.work / f"{name}-{self.model}"
        if not (out / "seconds").exists():
            started = time.monotonic()
            train_segmenter(folder, steps, out, SegmenterSettings(model=self.model, fps=fps))
            (out / "seconds").write_text(str(time.monotonic() - started))
        return out, float((out / "seconds").read_text())

    def scored(self, name: str, truth: list, found: list, seconds: float, *options: object) -> list:
        tables = [self.work / f"{name}-{self.model}-{part}.csv" for part in ("truth", "found")]
        for path, steps in zip(tables, (truth, found), strict=True):
            write_steps(path, [replace(step, confidence=1) for step in steps])
        scores = json.loads(python(self.shared / "bin/score", "steps", *tables, *options))
        return [name, self.model, *(scores[column] for column in COLUMNS), f"{seconds:.0f} s"]

    def salads(self) -> list:
        return self._over_splits("50salads", self.shared / "data/steps/50salads", range(1, 6))

    def unordered(self) -> list:
        """A stand-in for work with short steps and no fixed order, made from two splits of 50 Salads."""
        data, out = self.shared / "data/steps/50salads", self.work / "unordered"
        for seed, name in enumerate(f"tables/{part}{split}.csv" for split in (4, 5) for part in ("train", "test")):
            write_steps(out / name, shuffled(read_steps(data / name), data / "features", out / "features", seed))
        return self._over_splits("unordered stand-in", out, (4, 5))

    def _over_splits(self, name: str, data: Path, splits: Iterable[int]) -> list:
        truth, found, longest = [], [], 0
        for split in splits:
            model, seconds = self.trained(f"{name}-{split}", data / "features", data / f"tables/train{split}.csv", 1)
            own, longest = read_steps(data / f"tables/test{split}.csv"), max(longest, seconds)
            truth, found = truth + own, found + segment(model, files_of(own, data / "features")).steps
        return self.scored(name, truth, found, longest, "--fps", 1)

    def mtm(self) -> list:
        data = self.shared / "data/hands/mtm1-assembly"
        model, seconds = self.trained("mtm1", data / "landmarks", data / "train.csv")
        truth = read_steps(data / "test.csv")
        found = segment(model, files_of(truth, data / "landmarks")).steps
        return self.scored("mtm1-assembly", truth, found, seconds, "--fps", 24, "--background", "Negative")

    def hvac(self) -> None:
        data, rows = self.shared / "data/steps/hvac-grille", []
        steps = read_steps(data / "labels.csv")
        names = list(dict.fromkeys(step.label for step in steps))
        truths = {video: labels_of(steps, video, names) for video in sorted({step.video for step in steps})}
        for video, truth in truths.items():
            write_steps(self.work / "hvac.csv", [replace(step, confidence=1) for step in steps if step.video != video])
            model, frames = (
                self.trained(video, data / "media", self.work / "hvac.csv")[0],
                frames_of(data / "media" / video),
            )
            shares = np.mean([shares_of(own) for name, own in truths.items() if name != video], axis=0)
            order = list(range(len(names)))
            cases = {"whole": (frames, truth), "faded": in_order(frames, truth, order)}
            cases |= {f"faded, without {at}": in_order(frames, truth, order[:at] + order[at + 1 :]) for at in order}
            files = [write_frames(self.work / "videos" / f"{case} {video}", own) for case, (own, _) in cases.items()]
            found, results = segment(model, files).steps, []
            for step, (file, (_, own)) in enumerate(zip(files, cases.values(), strict=True), -2):
                labels = labels_of(found, file.name, names, len(own))
                accuracies = np.mean(labels == own), np.mean(steps_of(shares, len(own)) == own)
                results.append([*accuracies, step not in labels, np.isin(np.unique(own), labels).mean()])
            rows.append([*results[0][:2], results[1][0], *np.mean(results[2:], axis=0)])
        header = [
            "left out",
            "accuracy",
            "baseline",
            "scene changes faded",
            "one step removed",
            "baseline",
            "removed step absent",
            "other steps present",
        ]
        rows = zip([*truths, "mean"], [*rows, np.mean(rows, axis=0)], strict=True)
        table(header, [[name, *(f"{100 * value:.1f}" for value in row)] for name, row in rows])


def shuffled(steps: list, folder: Path, out: Path, seed: int) -> list:
    """Write each recording with its steps and pauses in a random order, and about half as long. Return the steps."""
    random, names, rows = np.random.default_rng(seed), sorted({step.label for step in steps}), []
    class_ids = {name: at for at, name in enumerate(names, 1)}
    out.mkdir(parents=True, exist_ok=True)
    for path in files_of(steps, folder):
        values = np.load(path)
        labels = frame_labels([step for step in steps if step.video == path.name], values.shape[1], 1, class_ids)
        columns = [
            np.linspace(start, end - 1, max(2, round((end - start) * random.uniform(0.3, 0.7)))).round().astype(int)
            for _, start, end in random.permutation(segments_of(labels))
        ]
        np.save(out / path.name, values[:, (kept := np.concatenate(columns))])
        rows += [Step(path.name, start, end, names[at - 1]) for at, start, end in segments_of(labels[kept]) if at]
    return rows


def files_of(steps: list, folder: Path) -> list[Path]:
    return sorted({folder / step.video for step in steps})


def main() -> None:
    parser = parser_for(__doc__, "segmenting")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--grid", action="store_true", help="also run the grid of Gudlin et al. on the HVAC videos")
    parser.add_argument("--models", nargs="+", choices=("tcn", "bilstm", "transformer"), default=["tcn"])
    options = parser.parse_args()
    required(options.shared / "data/steps")
    benches = [Bench(options.shared, options.work, model) for model in options.models]
    rows = [getattr(bench, name)() for name in options.sets if name != "hvac" for bench in benches]
    table(["set", "model", *(column.replace("f1", "F1") for column in COLUMNS), "longest training"], rows)
    if "hvac" in options.sets:
        for bench in benches:
            bench.hvac()
    if options.grid:
        data = options.shared / "data/steps/hvac-grille"
        given = [data / "media", "--steps", data / "labels.csv", "--out", options.work / "grid", "--leave-out", "O4"]
        print(python("-m", "labelfactory", "train", "segmenter", *given, "--recipe", "paper"))


if __name__ == "__main__":
    main()
