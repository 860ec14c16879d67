"""Steps and their scores as text."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import median
from typing import TYPE_CHECKING

from labelfactory.cli.console import show_table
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


def show_step_scores(heading: str, scores: Mapping[str, "Scores"]) -> None:
    rows = [(name, *(f"{value:.1f}" for value in own.named.values())) for name, own in scores.items()]
    show_table((heading, *next(iter(scores.values())).named), rows)
