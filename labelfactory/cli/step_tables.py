"""Steps and their scores as text."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING

from labelfactory.cli.console import show, show_table
from labelfactory.core.steps import Step

if TYPE_CHECKING:
    from labelfactory.segmentation.metrics import Scores


def show_labels(steps: Iterable[Step]) -> None:
    seconds = defaultdict(list)
    for step in steps:
        seconds[step.label].append(step.end_s - step.start_s)
    show_table(
        ("label", "rows", "median, s"), [(name, len(own), f"{median(own):.1f}") for name, own in seconds.items()]
    )


def show_written_table(out: Path) -> None:
    show(f"\nTable: {out}\n\nNext:\n  labelfactory study {shlex.quote(str(out))} --out study")


def show_step_scores(heading: str, scores: Mapping[str, "Scores"]) -> None:
    rows = [(name, *(f"{value:.1f}" for value in own.named.values())) for name, own in scores.items()]
    show_table((heading, *next(iter(scores.values())).named), rows)
