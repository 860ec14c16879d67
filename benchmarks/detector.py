"""Detectors trained on `expand`'s unreviewed labels, and their teacher, scored on footage that none was trained on.

Each finished step is kept in --work, so the same command resumes. Run nothing else meanwhile.
"""

import json
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import matplotlib.pyplot as plt

from benchmarks.harness import labelfactory, parser_for, python, required, table

SETS = ("pets-people", "microcontrollers", "bolts-washers")
# Ultralytics' pretrained weights are a download from GitHub. Give --yolo yolov5nu.pt where that can be reached.
YOLO_FROM_SCRATCH = "yolov5n.yaml"
MODELS = ("teacher", "default", "resnet", "yolo")
# These keep each library to the instructions of a CPU that has neither bfloat16 nor AVX-512.
WITHOUT_BFLOAT16 = {
    "OV_CPU_MAX_ISA": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


@dataclass
class Split:
    shared: Path
    name: str
    work: Path

    def __post_init__(self) -> None:
        self.data, self.run = self.shared / "data/boxes" / self.name, self.work / "run"
        media = sorted((self.data / "media").iterdir())
        if self.name == "pets-people":
            self.learnt, self.unseen = [*media, "--end", 60, "--fps", 5], [*media, "--start", 60, "--fps", 5]
            self.only = r"#[67]\d\d$"
        else:
            self.unseen = media[4::5]
            self.learnt = [path for path in media if path not in self.unseen]
            self.only = f"^({'|'.join(re.escape(path.name) for path in self.unseen)})#"

    def label(self) -> None:
        if not (self.run / "report.html").exists():
            labelfactory("expand", *self.learnt, "--templates", self.data / "templates", "--out", self.run)

    def measure(self, model: str, minutes: float, yolo: str) -> dict:
        result, scored = self.work / f"{model}.json", self.work / f"{model}-unseen"
        if result.exists():
            return json.loads(result.read_text())
        self.label()
        shutil.rmtree(scored, ignore_errors=True)
        if model == "teacher":
            # With the plan that labelled the training footage.
            shutil.copytree(self.run, scored)
            seconds = labelfactory("expand", *self.unseen, "--templates", self.data / "templates", "--out", scored)
            # Part of a video goes beside the fuller work that the run holds.
            scored = scored / "pilot" if (scored / "pilot").exists() else scored
        else:
            if not (self.work / model / "card.json").exists():
                choices = {"yolo": ["--trainer", "ultralytics", "--model", yolo], "resnet": ["--backbone", "resnet"]}
                trainer = choices.get(model, [])
                labelfactory("train", "detector", self.run, "--out", self.work / model, "--minutes", minutes, *trainer)
            seconds = labelfactory("detect", self.work / model, *self.unseen, "--out", scored)
        labelfactory("export", scored, "--format", "boxes", "--out", scored / "boxes.json")
        score = python(
            self.shared / "bin/score", "boxes", self.data / "truth.json", scored / "boxes.json", "--only", self.only
        )
        frames = len(json.loads((scored / "boxes.json").read_text())["images"])
        result.write_text(json.dumps(json.loads(score) | {"fps": frames / seconds}))
        return json.loads(result.read_text())


def show_speed(split: Split, models: list[str]) -> None:
    """`detect --every-frame`, from start to finish, beside the plain loop on every fortieth frame."""
    media, out, rows = split.data / "media", split.work / "speed", []
    loop = [split.shared / "bin/plain-loop", media, "--classes", "person", "--stride", 40]
    figure, axes = plt.subplots(figsize=(6, 3.4), layout="constrained")
    on_openvino = [(model, "openvino") for model in models]
    for cpu, marker, environment, cases in (
        ("as it is", "o", {}, [*on_openvino, (models[0], "onnxruntime")]),
        ("kept to AVX2", "s", WITHOUT_BFLOAT16, on_openvino),
    ):
        with patch.dict(os.environ, environment):
            plain = json.loads(python(*loop, "--out", split.work / "plain.json"))["seconds_a_frame"]
            rows.append([cpu, "plain-loop", "", f"{1000 * plain:.0f}", "1"])
            for model, runtime in cases:
                shutil.rmtree(out, ignore_errors=True)
                arguments = ["--out", out, "--every-frame", "--runtime", runtime]
                seconds = labelfactory("detect", split.work / model, media, *arguments)
                seconds /= json.loads(python("-m", "labelfactory", "status", out, "--json"))["frames_sampled"]
                rows.append([cpu, model, runtime, f"{1000 * seconds:.1f}", f"{plain / seconds:.0f}"])
                if runtime == "openvino":
                    place = plain / seconds, json.loads((split.work / f"{model}.json").read_text())["f1"]
                    axes.plot(*place, marker, color=f"C{models.index(model)}", label=f"{model}, CPU {cpu}")
    table(["CPU", "model", "runtime", "ms a frame", "times as fast"], rows)
    axes.set(xlabel="times as fast as plain-loop", ylabel="F1", xlim=0, ylim=(0.88, 0.96), title="pets-people")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(split.work / "speed.png", dpi=110)


def main() -> None:
    parser = parser_for(__doc__, "detector")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--yolo", default=YOLO_FROM_SCRATCH)
    parser.add_argument("--no-speed", action="store_true")
    options = parser.parse_args()
    required(options.shared / "data/boxes")
    splits, rows = [Split(options.shared, name, options.work / name) for name in options.sets], []
    for split in splits:
        for model in options.models:
            result = split.measure(model, options.minutes, options.yolo)
            figures = [f"{result[key]:.3f}" for key in ("precision", "recall", "f1")]
            rows.append([split.name, options.yolo if model == "yolo" else model, *figures, f"{result['fps']:.1f}"])
    table(["set", "model", "precision", "recall", "F1", "frames a second, whole command"], rows)
    trained = [model for model in options.models if model != "teacher"]
    for split in splits:
        if split.name == "pets-people" and trained and not options.no_speed:
            show_speed(split, trained)


if __name__ == "__main__":
    main()
