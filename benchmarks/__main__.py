"""`python -m benchmarks NAME [OPTION]...` runs one benchmark, `list` lists them, and `all` runs them in order."""

import ast
import runpy
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import table

# Each has the data that it needs under --shared, and the benchmark whose results it builds on.
BENCHMARKS = {
    "record": ("data/boxes", ""),
    "replay": ("data/boxes", "record"),
    "expand": ("data/boxes", ""),
    "labels": ("data/boxes", ""),
    "speed": ("data/boxes", ""),
    "frame_rate": ("data/boxes", ""),
    "shapes": ("data/boxes", "expand"),
    "carrying": ("data/boxes", ""),
    "scaling": ("", ""),
    "hand_over": ("data/boxes", ""),
    "sizing": ("", ""),
    "proposer_runtimes": ("data/boxes", ""),
    "review": ("data/boxes", "expand"),
    "editor": ("data/boxes", ""),
    "keys": ("data/boxes", "expand"),
    "audit": ("", ""),
    "large_run": ("", ""),
    "crowded": ("", ""),
    "quick_commands": ("data/boxes", "expand"),
    "versions": ("data/boxes", "expand"),
    "gate": ("", ""),
    "check": ("data/boxes", ""),
    "large_check": ("", ""),
    "scenes": ("data/boxes", ""),
    "detector": ("data/boxes", ""),
    "counting": ("data/boxes", "detector"),
    "belts": ("", ""),
    "live_day": ("", ""),
    "batches": ("data/boxes", "detector"),
    "doubtful": ("data/boxes", "expand"),
    "runtimes": ("data/boxes", "detector"),
    "hands": ("data/clips", ""),
    "actions": ("data/hands", ""),
    "segmenting": ("data/steps", ""),
    "studies": ("data/steps", ""),
    "station": ("data", ""),
    "objects": ("data/boxes", "detector"),
    "procedures": ("data/steps", ""),
    "interruptions": ("data", ""),
}
_IN_FULL = {"segmenting": ["--grid"]}


def subject_of(name: str) -> str:
    return ast.get_docstring(ast.parse(Path(__file__).with_name(f"{name}.py").read_text())).splitlines()[0]


def main() -> None:
    name, *options = sys.argv[1:] or [""]
    if name == "list":
        table(
            ["name", "data", "builds on", "measures"],
            [[own, *needs, subject_of(own)] for own, needs in BENCHMARKS.items()],
        )
    elif name == "all":
        commands = {
            own: [sys.executable, "-m", "benchmarks", own, *_IN_FULL.get(own, []), *options] for own in BENCHMARKS
        }
        if failed := [own for own, command in commands.items() if subprocess.run(command).returncode]:
            sys.exit(f"Failed: {', '.join(failed)}.")
    elif name in BENCHMARKS:
        sys.argv[1:] = options
        runpy.run_module(f"benchmarks.{name}", run_name="__main__", alter_sys=True)
    else:
        sys.exit(f"{__doc__}\nThe names are {', '.join(BENCHMARKS)}.")


if __name__ == "__main__":
    main()
