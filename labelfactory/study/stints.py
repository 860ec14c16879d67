"""A recording's steps as a time study sees them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from labelfactory.core.steps import Step


@dataclass(frozen=True)
class Stint:
    """Successive rows with one label: a step, with any interruptions."""

    rows: tuple[Step, ...]

    @property
    def label(self) -> str:
        return self.rows[0].label

    @property
    def start_s(self) -> float:
        return self.rows[0].start_s

    @property
    def end_s(self) -> float:
        return self.rows[-1].end_s


def stints_of(steps: Sequence[Step]) -> list[Stint]:
    return [Stint(tuple(rows)) for _, rows in groupby(steps, key=lambda step: step.label)]
