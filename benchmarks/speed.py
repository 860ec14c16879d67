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
# These make torch and OpenVINO compute as on a CPU with AVX2, which has neither bfloat16 nor VNNI.
OLDER_CPU = {"ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
_ADDED_FRAMES, _POLL_S = 3, 0.25


@dataclass(frozen=True)
class Version:
    code: Path
    work: Path
    shared: Path
    older_cpu: bool

    def run(self, place: Path, *arguments: object) -> dict:
        """The first labels are there once the run has a report. Each set starts with no token in the cache."""
        settings = {"PYTHONPATH": str(self.code), "LABELFACTORY_CACHE": str(self.work / "cache")}
        settings |= {"OMP_NUM_THREADS": "1", **(OLDER_CPU if self.older_cpu else {})}
        command, first_s = [sys.executable, "-P", "-m", "labelfactory", *map(str, arguments)], None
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
                self.measure(name, "labels")
                shutil.copytree(self.work / f"{name}.labels/run", place / "run")
                write_more_frames(folder, place / "more.json")
                result = self.run(place, "review", "import", place / "run", place / "more.json")
            else:
                place.mkdir(parents=True)
                shutil.rmtree(self.work / "cache/tokens", ignore_errors=True)
                start = [f"--{case}", folder / ("start.json" if case == "labels" else "templates")]
                result = self.run(place, "expand", folder / "media", *start, "--out", place / "run", "--fps", 1)
            self.run(place, "export", place / "run", "--format", "boxes", "--out", place / "boxes.json")
            score = python(self.shared / "bin/score", "boxes", folder / "truth.json", place / "boxes.json")
            (place / "result.json").write_text(json.dumps(result | {"f1": json.loads(score)["f1"]}))
        return json.loads((place / "result.json").read_text())


def write_more_frames(folder: Path, out: Path) -> None:
    """A simulated person labels a few more frames in full."""
    truth = json.loads((folder / "truth.json").read_text())
    images = [image for image in truth["images"] if not image.get("template_source")][:_ADDED_FRAMES]
    boxes = [box for box in truth["annotations"] if box["image_id"] in {image["id"] for image in images}]
    out.write_text(json.dumps({"images": images, "annotations": boxes, "categories": truth["categories"]}))


def checked_out(commit: str, folder: Path) -> Path:
    if not folder.exists():
        archive = subprocess.run(["git", "archive", commit], check=True, stdout=subprocess.PIPE).stdout
        folder.with_suffix(".tar").write_bytes(archive)
        shutil.unpack_archive(folder.with_suffix(".tar"), folder, filter="data")
    return folder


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
    parser.add_argument("--sets", nargs="+", help="by default, each that has a start.json")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--older-cpu", action="store_true", help="compute with AVX2 alone")
    parser.add_argument("--only-earlier", action="store_true", help="measure the earlier commit, for later use")
    options = parser.parse_args()
    shared, work = options.shared.absolute(), options.work.absolute() / ("avx2" if options.older_cpu else "native")
    names = options.sets or sorted(own.parent.name for own in required(shared / "data/boxes").glob("*/start.json"))
    work.mkdir(parents=True, exist_ok=True)
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    versions = [
        Version(checked_out(options.against, work / "code"), work / options.against, shared, options.older_cpu),
        *[Version(Path(__file__).parents[1], work / "present", shared, options.older_cpu)] * (not options.only_earlier),
    ]
    results = {case: {name: [own.measure(name, case) for own in versions] for name in names} for case in options.cases}
    for case in options.cases * (not options.only_earlier):
        show(case, results[case])


if __name__ == "__main__":
    main()
