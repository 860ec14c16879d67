"""Finding the cycles in a recording, and how each departs from the usual order."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise

from rapidfuzz.distance import OSA, Indel

from labelfactory.core.steps import EVEN_SHARE, Step
from labelfactory.study.order import MergedStep, Order

# In edits: of a cycle that the recording's start or end cuts off, and of any cycle, so that none is made for nothing.
_COST_OF_PARTIAL, _COST_OF_CYCLE = 0.6, 0.05
# Between equal choices, a cycle begins after the longer pause.
_GAIN_OF_A_PAUSE = 0.02


@dataclass(frozen=True)
class Cycle:
    recording: str
    rows: tuple[Step, ...]
    missing: list[str]
    extra: list[str]
    reordered: list[str]
    # Until the recording's next step, if it has one.
    pause_after_s: float | None
    # Why it is not counted, or empty.
    left_out: str

    @property
    def start_s(self) -> float:
        return self.rows[0].start_s

    @property
    def seconds(self) -> float:
        return round(self.rows[-1].end_s - self.start_s, 6)

    @cached_property
    def step_seconds(self) -> dict[str, float]:
        """A label's rows are summed."""
        sums: dict[str, float] = {}
        for row in self.rows:
            sums[row.label] = round(sums.get(row.label, 0) + row.end_s - row.start_s, 6)
        return sums

    @cached_property
    def unmeasured(self) -> list[str]:
        return list(dict.fromkeys(row.label for row in self.rows if row.doubt))

    @cached_property
    def measured_seconds(self) -> dict[str, float]:
        return {label: seconds for label, seconds in self.step_seconds.items() if label not in self.unmeasured}

    @property
    def is_complete(self) -> bool:
        """A step that has an even share of some time was surely done, and any other doubtful one may not have been."""
        return not self.missing and all(row.doubt in ("", EVEN_SHARE) for row in self.rows)

    @property
    def idle_s(self) -> float:
        return max(0, round(self.seconds - sum(self.step_seconds.values()), 6))

    @cached_property
    def subject(self) -> str:
        return _commonest([row.subject for row in self.rows])

    @cached_property
    def product(self) -> str:
        return _commonest([row.product for row in self.rows])

    @property
    def is_irregular(self) -> bool:
        return bool(self.missing or self.extra or self.reordered or self.unmeasured)


def _commonest(names: list[str]) -> str:
    return max(counts := Counter(filter(None, names)), key=counts.__getitem__, default="")


def departures(order: Sequence[str], done: Sequence[str]) -> tuple[list[str], list[str], list[str]]:
    """Return the labels that are missing, extra, and out of order."""
    edits = Indel.editops(order, done)
    lacking = Counter(order[edit.src_pos] for edit in edits if edit.tag == "delete")
    added = Counter(done[edit.dest_pos] for edit in edits if edit.tag == "insert")
    return list(lacking - added), list(added - lacking), list(lacking & added)


def find_cycles(recording: str, merged: Sequence[MergedStep], order: Order, is_one: bool = False) -> list[Cycle]:
    """With `is_one`, the recording is known to be one cycle."""
    pauses = [max(0, after.start_s - before.end_s) for before, after in pairwise(merged)]
    boundaries = (
        [0, len(merged)] if is_one else cycle_boundaries(tuple(step.label for step in merged), [*pauses, 0], order)
    )
    cycles = []
    for start, end in pairwise(boundaries):
        own, done = merged[start:end], tuple(step.label for step in merged[start:end])
        missing, extra, reordered = departures(order, done)
        cut_off = _edge_cost(order, done, start == 0, end == len(merged)) < _cost(order, done)
        left_out = "The recording begins or ends within it." if cut_off else ""
        if not left_out and 2 * len(set(done) & set(order)) < len(set(order)):
            left_out = "It has under half of the usual steps."
        pause = round(merged[end].start_s - own[-1].end_s, 6) if end < len(merged) else None
        rows = tuple(row for step in own for row in step.rows)
        cycles.append(Cycle(recording, rows, missing, extra, reordered, pause, left_out))
    return cycles


def cycle_boundaries(labels: Order, pauses: Sequence[float], order: Order, may_be_cut_off: bool = True) -> list[int]:
    """Split into the pieces nearest to the usual order, by dynamic programming. A pause follows each label."""
    best = [(0.0, 0)]
    for end in range(1, len(labels) + 1):
        pause, choices = pauses[end - 1], []
        for start in range(max(0, end - 2 * len(order) - 4), end):
            done = labels[start:end]
            cost = _cost(order, done)
            if may_be_cut_off:
                cost = min(cost, _edge_cost(order, done, start == 0, end == len(labels)))
            choices.append((best[start][0] + cost + _COST_OF_CYCLE - _GAIN_OF_A_PAUSE * pause / (1 + pause), start))
        best.append(min(choices))
    boundaries = [len(labels)]
    while boundaries[-1]:
        boundaries.append(best[boundaries[-1]][1])
    return boundaries[::-1]


@lru_cache(4096)
def _cost(order: Order, done: Order) -> float:
    """A step that is missing or extra costs 1, and a swap of neighbours less than both."""
    return (Indel.distance(order, done) + OSA.distance(order, done)) / 2


def _edge_cost(order: Order, done: Order, is_first: bool, is_last: bool) -> float:
    """Of taking it for the end of a cycle that began before the recording, or for the start of one that went on."""
    if is_first == is_last:
        return float("inf")
    parts = (order[at:] if is_first else order[:at] for at in range(1, len(order)))
    return _COST_OF_PARTIAL + 2 * min((_cost(part, done) for part in parts), default=float("inf"))
