"""Finding the cycles in a recording, and how each departs from the usual order."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from statistics import median

from rapidfuzz.distance import OSA, Indel

from labelfactory.core.steps import EVEN_SHARE, Step
from labelfactory.study.order import MergedStep, Order

# In edits: of a cycle that the recording's start or end cuts off, and of any cycle, so that none is made for nothing.
_COST_OF_PARTIAL, _COST_OF_CYCLE = 0.6, 0.05
# Between equal choices, a cycle begins after the longer pause.
_GAIN_OF_A_PAUSE = 0.02
# So many other cycles show what is usual. A step at a recording's end was cut if it has this share of their least time.
_MIN_OTHERS, _CUT_SHORT = 3, 0.6
_CUT_OFF = "The recording begins or ends within it."
# Whether a cycle may have begun before the rows do, and whether one may go on after them.
OpenEnds = tuple[bool, bool]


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
    # Work that is not in the usual order. Where it comes between two cycles, it is not among the rows.
    occasional: tuple[Step, ...] = ()
    open_ends: OpenEnds = (False, False)

    @property
    def start_s(self) -> float:
        return self.rows[0].start_s

    @property
    def seconds(self) -> float:
        return round(self.rows[-1].end_s - self.start_s, 6)

    @cached_property
    def step_seconds(self) -> dict[str, float]:
        """A label's rows are summed."""
        return _sums(self.rows)

    @cached_property
    def occasional_seconds(self) -> dict[str, float]:
        return _sums(self.occasional)

    @cached_property
    def regular_seconds(self) -> dict[str, float]:
        return {label: seconds for label, seconds in self.step_seconds.items() if label not in self.occasional_seconds}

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
    def may_be_cut(self) -> bool:
        """A recording of one cycle was cut to fit it."""
        return any(self.open_ends) and not all(self.open_ends)

    @property
    def idle_s(self) -> float:
        return max(0, round(self.seconds - sum(self.step_seconds.values()), 6))

    @cached_property
    def subject(self) -> str:
        return _commonest([row.subject for row in self.rows])

    def subject_at(self, label: str) -> str:
        """Several people may share a cycle's work."""
        return _commonest([row.subject for row in (*self.rows, *self.occasional) if row.label == label]) or self.subject

    @cached_property
    def product(self) -> str:
        return _commonest([row.product for row in self.rows])

    @property
    def is_irregular(self) -> bool:
        return bool(self.missing or self.extra or self.reordered or self.unmeasured)


def _sums(rows: Iterable[Step]) -> dict[str, float]:
    sums: dict[str, float] = {}
    for row in rows:
        sums[row.label] = round(sums.get(row.label, 0) + row.end_s - row.start_s, 6)
    return sums


def _commonest(names: list[str]) -> str:
    return max(counts := Counter(filter(None, names)), key=counts.__getitem__, default="")


def departures(order: Sequence[str], done: Sequence[str]) -> tuple[list[str], list[str], list[str]]:
    """Return the labels that are missing, extra, and out of order."""
    edits = Indel.editops(order, done)
    lacking = Counter(order[edit.src_pos] for edit in edits if edit.tag == "delete")
    added = Counter(done[edit.dest_pos] for edit in edits if edit.tag == "insert")
    return list(lacking - added), list(added - lacking), list(lacking & added)


def find_cycles(
    recording: str, merged: Sequence[MergedStep], order: Order, open_ends: OpenEnds, is_one: bool = False
) -> list[Cycle]:
    """With `is_one`, the recording is known to be one cycle. Occasional work goes with the cycle before it."""
    usual = [at for at, step in enumerate(merged) if step.label in order] or [0]
    # A step that occasional work interrupts is still one step.
    firsts = [usual[0], *(b for a, b in pairwise(usual) if merged[a].label != merged[b].label or len(order) == 1)]
    labels = tuple(merged[at].label for at in firsts)
    pauses = [max(0, merged[at].start_s - merged[at - 1].end_s) for at in firsts[1:]]
    boundaries = [0, len(labels)] if is_one else cycle_boundaries(labels, [*pauses, 0], order, open_ends)
    cycles, edges = [], [0, *firsts[1:], len(merged)]
    for start, end in pairwise(boundaries):
        done, rows = labels[start:end], [row for step in merged[edges[start] : edges[end]] for row in step.rows]
        (missing, extra, reordered), occasional = departures(order, done), [r for r in rows if r.label not in order]
        ends = open_ends[0] and start == 0 and not is_one, open_ends[1] and end == len(labels) and not is_one
        left_out = _CUT_OFF * (_edge_cost(order, done, *ends) < _cost(order, done))
        if not left_out and 2 * len(set(done) & set(order)) < len(set(order)):
            left_out = "It has under half of the usual steps."
        pause = round(merged[edges[end]].start_s - rows[-1].end_s, 6) if end < len(labels) else None
        if not is_one and (within := [at for at, row in enumerate(rows) if row.label in order]):
            rows = rows[within[0] : within[-1] + 1]
        extra = list(dict.fromkeys([*extra, *(row.label for row in occasional)]))
        cycles.append(Cycle(recording, (*rows,), missing, extra, reordered, pause, left_out, (*occasional,), ends))
    return cycles


def with_shortfalls(cycles: Sequence[Cycle]) -> list[Cycle]:
    """Mark what only its product's other cycles show: a repeat that is missing, or a step that the recording cut."""
    rows, seconds = defaultdict(list), defaultdict(list)
    for cycle in (cycle for cycle in cycles if not cycle.left_out and not cycle.may_be_cut):
        for label, count in Counter(row.label for row in cycle.rows if row.label in cycle.measured_seconds).items():
            rows[cycle.product, label].append(count)
            seconds[cycle.product, label].append(cycle.step_seconds[label])
    usual = {
        key: (median(rows[key]), median(own), _cut_below(own))
        for key, own in seconds.items()
        if len(own) >= _MIN_OTHERS
    }

    def marked(cycle: Cycle) -> Cycle:
        counts, missing = Counter(row.label for row in cycle.rows), list(cycle.missing)
        for label, own in cycle.regular_seconds.items():
            repeats, usual_s, cut_s = usual.get((cycle.product, label), (0, 0, 0))
            ends = (
                row.label
                for row, is_open in zip((cycle.rows[0], cycle.rows[-1]), cycle.open_ends, strict=True)
                if is_open
            )
            if label in ends and cycle.may_be_cut and own < cut_s:
                return replace(cycle, left_out=cycle.left_out or _CUT_OFF)
            # Two repeats in one row take as long as they do in two.
            if counts[label] <= repeats - 1 and own < usual_s * (1 - 0.5 / repeats) and label not in missing:
                missing.append(label)
        return replace(cycle, missing=missing)

    return [*map(marked, cycles)]


def _cut_below(seconds: Sequence[float]) -> float:
    """Times that vary widely say less of what is too short."""
    least = min(seconds)
    return min(_CUT_SHORT * least, least - (median(seconds) - least))


def cycle_boundaries(
    labels: Order, pauses: Sequence[float], order: Order, open_ends: OpenEnds = (False, False)
) -> list[int]:
    """Split into the pieces nearest to the usual order, by dynamic programming. A pause follows each label."""
    best = [(0.0, 0)]
    for end in range(1, len(labels) + 1):
        pause, choices = pauses[end - 1], []
        for start in range(max(0, end - 2 * len(order) - 4), end):
            done = labels[start:end]
            at_edge = _edge_cost(order, done, open_ends[0] and start == 0, open_ends[1] and end == len(labels))
            cost = min(_cost(order, done), at_edge)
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
