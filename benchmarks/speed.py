"""The CPU time and memory of `expand` and of a refit on one core, beside an earlier commit.

Each finished measurement is kept in --work, so the same command resumes.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.harness import parser_for, python, required, table
from labelfactory.cli.options import CLASS_FAILED

CASES = ("labels", "import", "templates")
# This hides bfloat16 from labelfactory, and from the library that torch and OpenVINO compute with.
_WITHOUT_BFLOAT16 = """
import os
os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX512_CORE_VNNI"
import torch
seen = {name: own for name, own in torch.cpu.get_capabilities().items() if "bf16" not in name and "amx" not in name}
torch.cpu.get_capabilities = lambda: seen
"""
_MAIN = "import runpy; runpy.run_module('labelfactory', run_name='__main__')"
_COMPILE = """
import os, sys
os.environ["LABELFACTORY_CACHE"] = sys.argv[1]
from labelfactory.core.recipe import load_recipe
from labelfactory.models.model_set import ModelSet
ModelSet(load_recipe()).backbone
"""
_ADDED_FRAMES, _POLL_S = 3, 0.25


@dataclass(frozen=True)
class Version:
    code: Path
    work: Path
    shared: Path
    # Python that runs before the program does.
    preamble: str = ""

    @property
    def cache(self) -> Path:
        return self.work / "cache"

    def compile_backbone(self) -> None:
        """That is done once on a machine, and so is not counted."""
        python("-c", _COMPILE, self.cache)

    def run(self, place: Path, *arguments: object) -> dict:
        """The first labels are there once the run has a report. Each set starts with no token in the cache."""
        settings = {"PYTHONPATH": str(self.code), "LABELFACTORY_CACHE": str(self.cache), "OMP_NUM_THREADS": "1"}
        program = ["-c", f"{self.preamble}\n{_MAIN}"]
        command, first_s = [sys.executable, "-P", *program, *map(str, arguments)], None
        with (place / "log.txt").open("a") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | settings)
            while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
                if first_s is None and (place / "run/report.html").exists():
                    first_s = sum(psutil.Process(process.pid).cpu_times()[:4])
                time.sleep(_POLL_S)
        _, status, usage = ended
        if os.waitstatus_to_exitcode(status) not in (0, CLASS_FAILED):
            sys.exit(f"{arguments[0]} failed: see {place / 'log.txt'}")
        seconds = usage.ru_utime + usage.ru_stime
        return {"seconds": seconds, "first_s": first_s or seconds, "gigabytes": usage.ru_maxrss / 1e6}

    def measure(self, name: str, case: str) -> dict:
        folder, place = self.shared / "data/boxes" / name, self.work / f"{name}.{case}"
        if not (place / "result.json").exists():
            shutil.rmtree(place, ignore_errors=True)
            if case == "import":
                self.measure(name, "labels")  # Its tokens must still be in the cache, so no other set comes between.
                shutil.copytree(self.work / f"{name}.labels/run", place / "run")
                truth = json.loads((folder / "truth.json").read_text())
                unseen = [image for image in truth["images"] if not image.get("template_source")]
                write_frames(truth, unseen[:_ADDED_FRAMES], place / "more.json")
                result = self.run(place, "review", "import", place / "run", place / "more.json")
            else:
                place.mkdir(parents=True)
                shutil.rmtree(self.cache / "tokens", ignore_errors=True)
                start = [f"--{case}", folder / ("start.json" if case == "labels" else "templates")]
                result = self.run(place, "expand", folder / "media", *start, "--out", place / "run", "--fps", 1)
            self.run(place, "export", place / "run", "--format", "boxes", "--out", place / "boxes.json")
            score = python(self.shared / "bin/score", "boxes", folder / "truth.json", place / "boxes.json")
            (place / "result.json").write_text(json.dumps(result | {"f1": json.loads(score)["f1"]}))
        return json.loads((place / "result.json").read_text())


def write_frames(truth: dict, images: list[dict], out: Path) -> None:
    """A simulated person labels these frames in full."""
    ids = {image["id"] for image in images}
    boxes = [box for box in truth["annotations"] if box["image_id"] in ids]
    out.write_text(json.dumps({"images": images, "annotations": boxes, "categories": truth["categories"]}))


def version_of(commit: str, work: Path, shared: Path, without_bfloat16: bool) -> Version:
    name = subprocess.check_output(["git", "rev-parse", "--short=7", commit], text=True).strip()
    if not (code := work / name / "code").exists():
        code.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["git", "archive", "--output", archive := code.with_suffix(".tar"), name], check=True)
        shutil.unpack_archive(archive, code, filter="data")
    return Version(code, work / name, shared, _WITHOUT_BFLOAT16 * without_bfloat16)


def show(case: str, results: dict[str, list[dict]]) -> None:
    def cells(old: dict, new: dict) -> list[str]:
        times = [f"{old['seconds']:.0f}", f"{new['seconds']:.0f}", f"{old['seconds'] / new['seconds']:.1f}"]
        first = f"{new['first_s'] / old['seconds']:.2f}" * (case == "labels")
        return [*times, first, f"{old['gigabytes']:.1f}, {new['gigabytes']:.1f}", f"{old['f1']:.3f}, {new['f1']:.3f}"]

    means = [
        {key: sum(own[key] for own in side) / len(side) for key in side[0]}
        for side in zip(*results.values(), strict=True)
    ]
    header = [case, "earlier s", "present s", "times as fast", "first labels, of earlier", "peak GB", "F1"]
    table(header, [[name, *cells(*pair)] for name, pair in (results | {"mean": means}).items()])


def main() -> None:
    parser = parser_for(__doc__, "speed")
    parser.add_argument("--against", default="680f0ac", help="the earlier commit")
    parser.add_argument("--commit", default="HEAD", help="the present one")
    parser.add_argument("--sets", nargs="+", help="by default, each that has a start.json")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--without-bfloat16", action="store_true")
    options = parser.parse_args()
    shared, work = (
        options.shared.absolute(),
        options.work.absolute() / ("plain" if options.without_bfloat16 else "native"),
    )
    names = options.sets or sorted(own.parent.name for own in required(shared / "data/boxes").glob("*/start.json"))
    versions = [version_of(own, work, shared, options.without_bfloat16) for own in (options.against, options.commit)]
    versions[1].compile_backbone()
    results = {name: {case: [own.measure(name, case) for own in versions] for case in options.cases} for name in names}
    for case in options.cases:
        show(case, {name: own[case] for name, own in results.items()})


if __name__ == "__main__":
    main()
