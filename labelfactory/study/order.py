"""The usual order of a cycle's steps, found from the recordings themselves."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from statistics import median

from rapidfuzz.distance import Levenshtein

from labelfactory.core.steps import Step

Order = tuple[str, ...]
_CANDIDATES, _MAX_STEPS = 20, 20_000
# An order costs this much for each of its steps, so that a refill every tenth cycle is not taken for the cycle.
_COST_PER_STEP = 0.004
# And this much if it is as long as all the data, which any sequence fits.
_COST_OF_ALL = 0.4
# A clearly longest pause counts as this many recordings that begin or end there.
_VOTES_OF_A_PAUSE = 1.5
# Steps that repeat together are a unit if they are this many times as many as those that do not.
_STEPS_FOR_EACH_OTHER = 2


@dataclass(frozen=True)
class MergedStep:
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


def merge_steps(steps: Sequence[Step]) -> list[MergedStep]:
    return [MergedStep(tuple(rows)) for _, rows in groupby(steps, key=lambda step: step.label)]


def usual_order(
    recordings: Sequence[Sequence[MergedStep]],
    first: str | None = None,
    are_cycles: bool = False,
    regular: str | None = None,
) -> Order:
    """A label may come more than once in it. `regular` is one of them. With `are_cycles`, each recording is a cycle."""
    if are_cycles:
        return _most_central(Counter(tuple(step.label for step in merged) for merged in recordings))
    labels = [step.label for merged in recordings for step in merged][:_MAX_STEPS]
    order = min((_fitted(labels, marker) for marker, _ in Counter(labels).most_common(_CANDIDATES)))[1]
    # Steps that repeat within a cycle, such as a pick and a turn for each screw, fit better than the cycle does.
    begins, ends = (Counter(merged[at].label for merged in recordings).most_common(1)[0][0] for at in (0, -1))
    unit, others = repeated_part(order)
    # Work that opens the recordings, or that they were cut to hold once, is a step of the cycle.
    recurs = any(
        count > 1 for own in recordings for label, count in Counter(s.label for s in own).items() if label in others
    )
    if recurs and others.isdisjoint({begins, first, regular}):
        order, ends = unit, begins
    for marker in (first or (begins if ends not in order and ends != begins else order[0]), regular):
        if marker and marker not in order and labels.count(marker) > 1:
            order = _fitted(labels, marker)[1]
    rotations = [order[at:] + order[:at] for at in range(len(order)) if first in (None, order[at])]
    return _best_rotation(rotations, recordings) if rotations else (first or "", *order)


def repeated_part(order: Order) -> tuple[Order, set[str]]:
    """Work at every second or third unit looks like a step of a longer cycle. Return the unit, and that work."""
    counts = Counter(order)
    for times in sorted(set(counts.values()) - {1}, reverse=True):
        repeated = tuple(label for label in order if counts[label] % times == 0)
        unit, others = repeated[: len(repeated) // times], counts.keys() - repeated
        if repeated == unit * times and 0 < _STEPS_FOR_EACH_OTHER * len(others) <= len(set(unit)):
            return unit, others
    return order, set()


def _edits(order: Order, pieces: Counter[Order]) -> int:
    return sum(count * Levenshtein.distance(order, piece) for piece, count in pieces.items())


def _most_central(pieces: Counter[Order]) -> Order:
    candidates = (order for order, _ in pieces.most_common(_CANDIDATES))
    return min(candidates, key=lambda order: (_edits(order, pieces), -len(order)))


def _fitted(labels: list[str], marker: str) -> tuple[float, Order]:
    """Cut before each `marker`, and return the cost of the piece that is most like the others, and that piece."""
    boundaries = [at for at, label in enumerate(labels) if label == marker]
    ring = labels + labels[: boundaries[0]]
    pieces = Counter(tuple(ring[start:end]) for start, end in pairwise([*boundaries, len(ring)]))

    def cost(order: Order) -> float:
        return (_edits(order, pieces) + _COST_OF_ALL * len(order)) / len(labels) + _COST_PER_STEP * len(order)

    # Of two that fit equally, the longer makes a step missing from one cycle, not extra in the other.
    fitted = [
        (cost(order) - 0.5 * len(order) / len(labels) * (len(boundaries) == 2), order)
        for order, _ in pieces.most_common(_CANDIDATES)
    ]
    return cost(best := min(fitted)[1]), best


def _best_rotation(rotations: list[Order], recordings: Sequence[Sequence[MergedStep]]) -> Order:
    """A cycle begins where recordings begin and end, or else after the longest pause."""
    pauses = defaultdict(list)
    for before, after in (pair for merged in recordings for pair in pairwise(merged)):
        pauses[before.label, after.label].append(after.start_s - before.end_s)
    usual = {rotation: median(pauses.get((rotation[-1], rotation[0]), [0])) for rotation in rotations}
    runner_up = sorted([0, 0, *usual.values()])[-2]

    def votes(rotation: Order) -> tuple[float, float]:
        starts = sum(_agreement(rotation, merged) for merged in recordings)
        ends = sum(_agreement(rotation[::-1], merged[: -len(rotation) - 1 : -1]) for merged in recordings)
        return 1.01 * starts + ends + _VOTES_OF_A_PAUSE * (usual[rotation] > 2 * runner_up + 0.1), usual[rotation]

    return max(rotations, key=votes)


def _agreement(rotation: Order, merged: Sequence[MergedStep]) -> float:
    same = [label == step.label for label, step in zip(rotation, merged, strict=False)]
    return same[0] * sum(same) / len(same)
