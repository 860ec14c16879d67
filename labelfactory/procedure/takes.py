"""The recordings that a procedure was built from.

Each is tied to the first, tick by tick, so an edit of the first's times in procedure.yaml holds for them all.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.procedure.document import NumberedStep, StepEntry
from labelfactory.procedure.observations import FPS

# A reference frame that is given as one time reaches this far each way.
_REACH_S = 0.4
_UNTIED = -1


@dataclass(frozen=True)
class Take:
    # (ticks, dimensions) of each block.
    features: dict[str, Array]
    # For each tick, the one of the expert's video that shows the same moment of the job, or `_UNTIED`.
    expert_ticks: Array

    def showing(self, expert_ticks: Array) -> tuple[Array, Array]:
        """Its own ticks that are tied to those, in their order, and how far through them each one is."""
        places = np.full(max(expert_ticks.max(initial=0), self.expert_ticks.max()) + 2, np.nan)
        places[expert_ticks] = (np.arange(len(expert_ticks)) + 0.5) / max(1, len(expert_ticks))
        shares = places[self.expert_ticks]
        ticks = np.argsort(shares, kind="stable")[: np.isfinite(shares).sum()]
        return ticks, shares[ticks]


def tied(features: dict[str, Array], pairs: Iterable[tuple[Array, Array]]) -> Take:
    """Each pair is the ticks of one step: in this recording, and in the expert's."""
    expert_ticks = np.full(len(features["motion"]), _UNTIED)
    for own, experts in pairs:
        expert_ticks[own] = experts[((np.arange(len(own)) + 0.5) / len(own) * len(experts)).astype(int)]
    return Take(features, expert_ticks)


def ticks_within(start_s: float, end_s: float, count: int) -> Array:
    """At least one."""
    start = round(start_s * FPS)
    return np.unique(np.arange(start, max(round(end_s * FPS), start + 1)).clip(0, count - 1))


def ticks_of(step: NumberedStep, count: int) -> Array:
    spans = [(start, end) if end > start else (start - _REACH_S, end + _REACH_S) for start, end in step.entry.frames]
    return np.concatenate([ticks_within(*span, count) for span in spans])


def usual_seconds(entry: StepEntry, takes: Sequence[Take]) -> float | None:
    """The median over the takes, for a step whose frames are spans."""
    spans, count = [span for span in entry.frames if span[1] > span[0]], len(takes[0].expert_ticks)

    def seconds_of(take: Take) -> float:
        within = (take.expert_ticks[np.isin(take.expert_ticks, ticks_within(*span, count))] for span in spans)
        # A take may hold several cycles, and each goes back to the start of the span.
        return sum(len(own) / FPS / (1 + int((np.diff(own) < 0).sum())) for own in within)

    return float(np.median([*filter(None, map(seconds_of, takes))])) if spans else None
