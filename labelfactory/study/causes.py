"""Why cycles differ in length: the shares of their variance."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from labelfactory.core.arrays import Array
from labelfactory.study.cycles import Cycle
from labelfactory.study.standards import BETWEEN_STEPS
from labelfactory.study.statistics import NOT_GIVEN

_MIN_CYCLES = 3


class Factor(BaseModel):
    """The subject or the product."""

    name: str
    share: float
    # Each one's part of that share, the greatest first.
    groups: dict[str, float]


class StepShare(BaseModel):
    step: str
    # Its covariance with the cycle's length, over that length's variance. The shares add up to 1.
    share: float
    # How much of its own variance each factor explains.
    explained: dict[str, float]


class Variance(BaseModel):
    # The greatest share comes first.
    steps: list[StepShare]
    factors: list[Factor]


def variance_of(cycles: Sequence[Cycle]) -> Variance | None:
    lengths = np.array([cycle.seconds for cycle in cycles])
    if len(cycles) < _MIN_CYCLES or lengths.std() < 1e-6:
        return None
    names = {key: np.array([getattr(cycle, key) or NOT_GIVEN for cycle in cycles]) for key in ("subject", "product")}
    # With a group for nearly every cycle, the groups would explain everything.
    names = {key: own for key, own in names.items() if 1 < len(set(own)) <= len(cycles) / 2}
    parts, steps = [{**cycle.step_seconds, BETWEEN_STEPS: cycle.idle_s} for cycle in cycles], []
    for label in dict.fromkeys(label for own in parts for label, seconds in own.items() if seconds):
        seconds = np.array([own.get(label, 0) for own in parts])
        explained = {key: round(sum(_between(seconds, own).values()), 4) for key, own in names.items()}
        share = np.cov(seconds, lengths)[0, 1] / lengths.var(ddof=1)
        steps.append(StepShare(step=label, share=round(float(share), 4), explained=explained))
    between = {key: _between(lengths, own) for key, own in names.items()}
    factors = [Factor(name=key, share=round(sum(own.values()), 4), groups=own) for key, own in between.items()]
    return Variance(
        steps=sorted(steps, key=lambda own: -own.share), factors=sorted(factors, key=lambda own: -own.share)
    )


def _between(seconds: Array, names: Array) -> dict[str, float]:
    """Each group's squared distance from the overall mean, as a share of all the squares."""
    off = seconds - seconds.mean()
    total = max(float(off @ off), 1e-9)
    shares = {str(name): (names == name).sum() * off[names == name].mean() ** 2 / total for name in sorted(set(names))}
    return {name: round(float(share), 4) for name, share in sorted(shares.items(), key=lambda pair: -pair[1])}
