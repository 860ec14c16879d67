"""Line charts and axes for pages. `charts.html` draws them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from labelfactory.training.history import ValidationCheck

_MAX_INTERVALS = 5


@dataclass(frozen=True)
class Axis:
    """From 0 to a round number, in two to five round intervals."""

    top: float
    intervals: int

    @classmethod
    def reaching(cls, greatest: float) -> "Axis":
        greatest = greatest if greatest > 0 else 1
        power = 10.0 ** math.floor(math.log10(greatest / _MAX_INTERVALS))
        counts = {size: math.ceil(round(greatest / size, 9)) for size in (power, 2 * power, 5 * power, 10 * power)}
        return next(cls(size * count, count) for size, count in counts.items() if count <= _MAX_INTERVALS)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Each one's place, in percent of the axis, and its label."""
        shares = (at / self.intervals for at in range(self.intervals + 1))
        return [(round(100 * share, 2), f"{share * self.top:,.9g}") for share in shares]


@dataclass(frozen=True)
class Chart:
    """A line chart, in a box of 100 by 100 whose y runs downwards."""

    title: str
    x_label: str
    x: Axis
    y: Axis
    lines: dict[str, str]
    marker: float | None = None
    # Where there are few points, each is marked.
    has_dots: bool = False

    @classmethod
    def of(
        cls,
        title: str,
        x_label: str,
        x: Sequence[float],
        series: Mapping[str, Sequence[float]],
        y_top: float | None = None,
        marker: float | None = None,
    ) -> "Chart":
        across, up = Axis.reaching(max(x)), Axis.reaching(y_top or max(max(values) for values in series.values()))
        lines = {
            name: " ".join(
                f"{100 * at / across.top:.1f},{100 - 100 * value / up.top:.1f}"
                for at, value in zip(x, values, strict=True)
            )
            for name, values in series.items()
        }
        return cls(title, x_label, across, up, lines, None if marker is None else 100 * marker / across.top)


def training_charts(checks: Sequence[ValidationCheck], best_step: int, quality: str) -> list[Chart]:
    steps = [check.step for check in checks]
    return [
        Chart.of("Training loss", "batch", steps, {"loss": [check.loss for check in checks]}, marker=best_step),
        Chart.of(quality, "batch", steps, {"held out": [max(0, check.quality) for check in checks]}, 1, best_step),
    ]
