"""Rows of coloured steps for pages. `charts.html` draws them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from labelfactory.core.steps import Step
from labelfactory.report.charts import Axis

_COLOURS = (
    "#1f6feb",
    "#f0a000",
    "#1a9850",
    "#d73027",
    "#8250df",
    "#12a5b8",
    "#e377c2",
    "#8c564b",
    "#a8b820",
    "#38424e",
)


@dataclass(frozen=True)
class Bar:
    label: str
    seconds: float
    # In percent of the axis.
    left: float
    width: float


@dataclass(frozen=True)
class Timelines:
    rows: list[tuple[str, list[Bar]]]
    colours: dict[str, str]
    # In seconds.
    axis: Axis

    @classmethod
    def of(cls, rows: Sequence[tuple[str, Sequence[Step]]], labels: Sequence[str]) -> Self:
        """Each row begins at its own first step."""
        axis = Axis.reaching(max((steps[-1].end_s - steps[0].start_s for _, steps in rows), default=1))

        def bar(step: Step, start_s: float) -> Bar:
            seconds = step.end_s - step.start_s
            return Bar(step.label, seconds, 100 * (step.start_s - start_s) / axis.top, 100 * seconds / axis.top)

        bars = [(name, [bar(step, steps[0].start_s) for step in steps]) for name, steps in rows]
        return cls(bars, colours_of(labels), axis)


def colours_of(names: Sequence[str]) -> dict[str, str]:
    """Past the first colours, they come again paler."""
    return {
        name: _COLOURS[at % len(_COLOURS)] + ("", "80", "40")[at // len(_COLOURS) % 3] for at, name in enumerate(names)
    }
