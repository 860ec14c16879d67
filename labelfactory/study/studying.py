"""`study`: a step table in, and a report, a spreadsheet and a summary out."""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby
from pathlib import Path

import numpy as np

from labelfactory.core.errors import InputError, suggest
from labelfactory.core.files import StrPath, sole_writer
from labelfactory.core.outputs import require_folder
from labelfactory.core.replacing import require_replaceable, require_unedited
from labelfactory.core.steps import BACKGROUND, Step, read_steps
from labelfactory.core.stored import write_stored
from labelfactory.media.catalogue import by_recording, paired
from labelfactory.study.cycles import Cycle, find_cycles
from labelfactory.study.order import MergedStep, Order, merge_steps, usual_order
from labelfactory.study.reporting import write_report, write_spreadsheet
from labelfactory.study.statistics import GroupStatistics, PrecisionTarget, TimeStatistics, grouped, unusual_cycles
from labelfactory.study.summary import FlaggedCycle, StudySummary, timing_error

SUMMARY_NAME, REPORT_NAME, SPREADSHEET_NAME = "summary.json", "report.html", "study.xlsx"
MAX_LABELS = 500


@dataclass(frozen=True)
class StudySettings:
    # The label that begins a cycle, where the recordings do not show it.
    first: str | None = None
    # Labels that are no work, beside `background`.
    idle: str | Sequence[str] = ()
    target: PrecisionTarget = field(default_factory=PrecisionTarget)
    # As shares: 1.1 for a pace of 110%, and 0.12 for 12% more time.
    rating: float | None = None
    allowance: float | None = None
    truth: StrPath | None = None
    pseudonymise: bool = False

    @property
    def idle_labels(self) -> Sequence[str]:
        return [self.idle] if isinstance(self.idle, str) else self.idle


def study(table: StrPath, out: StrPath, settings: StudySettings | None = None) -> StudySummary:
    table, out = Path(table), Path(out)
    settings = settings or StudySettings()
    _require_ours(out)
    steps = read_steps(table)
    for label in filter(None, (settings.first, *settings.idle_labels)):
        if label not in (labels := {step.label for step in steps}):
            raise InputError(f"{table} has no label '{label}'. {suggest(label, labels)}")
    recordings = _recordings(steps, table, settings)
    true: dict[str, list[MergedStep]] = {}
    if settings.truth:
        true_table = Path(settings.truth)
        true = _recordings(read_steps(true_table), true_table, settings)
        true = {own: true[name] for name, own in paired(true, recordings, true_table, table).items()}
    are_cycles = steps[0].names_a_cycle
    orders = _orders(true | recordings, settings.first, are_cycles)
    cycles, truth = _cycles(recordings, orders, are_cycles), _cycles(true, orders, are_cycles)
    if settings.pseudonymise:
        cycles, truth = _pseudonymised(cycles, truth)
    if all(cycle.left_out for cycle in cycles):
        raise InputError(f"{table} holds no whole cycle. If its cycles begin with another step, name it with --first.")
    if not any(cycle.measured_seconds for cycle in cycles if not cycle.left_out):
        raise InputError(f"{table} has no step whose time was measured. Correct the rows, and empty their `doubt`.")
    summary = _summary(cycles, truth, list(dict.fromkeys(orders.values())), settings)
    with sole_writer(out):
        write_stored(out / SUMMARY_NAME, summary)
        write_spreadsheet(out / SPREADSHEET_NAME, summary, cycles)
        write_report(out / REPORT_NAME, summary, cycles)
    return summary


def _require_ours(out: Path) -> None:
    require_folder(out)
    require_replaceable(out / SUMMARY_NAME, StudySummary, [out / REPORT_NAME, out / SPREADSHEET_NAME], "a time study")
    require_unedited(out / SPREADSHEET_NAME)


def _recordings(steps: list[Step], table: Path, settings: StudySettings) -> dict[str, list[MergedStep]]:
    recordings = {}
    for name, own in by_recording(steps, table).items():
        if work := [
            step for step in own if step.label.casefold() != BACKGROUND and step.label not in settings.idle_labels
        ]:
            recordings[name] = _filled(work)
    if not 0 < len(labels := {step.label for own in recordings.values() for step in own}) <= MAX_LABELS:
        raise InputError(f"{table} has {len(labels):,} labels of work. A time study takes 1 to {MAX_LABELS}.")
    # Where the job is one step, each row is a cycle.
    return {
        name: merge_steps(own) if len(labels) > 1 else [MergedStep((row,)) for row in own]
        for name, own in recordings.items()
    }


def _filled(steps: list[Step]) -> list[Step]:
    """An empty subject or product is the one above it, as with a spreadsheet's merged cells."""
    filled = steps[:1]
    for step in steps[1:]:
        filled.append(
            replace(step, subject=step.subject or filled[-1].subject, product=step.product or filled[-1].product)
        )
    return filled


def _parts(merged: list[MergedStep]) -> list[tuple[str, list[MergedStep]]]:
    return [(product, list(own)) for product, own in groupby(merged, key=lambda step: step.rows[0].product)]


def _orders(recordings: dict[str, list[MergedStep]], first: str | None, are_cycles: bool) -> dict[str, Order]:
    """Each product has its own. The commonest product comes first."""
    by_product = defaultdict(list)
    for product, part in (pair for merged in recordings.values() for pair in _parts(merged)):
        by_product[product].append(part)
    ranked = sorted(by_product.items(), key=lambda pair: -sum(map(len, pair[1])))
    return {product: usual_order(parts, first, are_cycles) for product, parts in ranked}


def _cycles(recordings: dict[str, list[MergedStep]], orders: dict[str, Order], are_cycles: bool) -> list[Cycle]:
    usual = next(iter(orders.values()))
    parts = ((name, *pair) for name, merged in recordings.items() for pair in _parts(merged))
    return [
        cycle
        for name, product, part in parts
        for cycle in find_cycles(name, part, orders.get(product, usual), are_cycles)
    ]


def _summary(found: list[Cycle], truth: list[Cycle], orders: list[Order], settings: StudySettings) -> StudySummary:
    cycles, target = [cycle for cycle in found if not cycle.left_out], settings.target
    labels = list(dict.fromkeys(chain(*orders, *(cycle.step_seconds for cycle in cycles))))
    unusual = unusual_cycles(cycles)

    def group(own: list[Cycle], subject: str = "", product: str = "") -> GroupStatistics:
        made = GroupStatistics.of(own, labels, target, subject, product)
        fair = [c.seconds for c in own if c.is_complete and (c.recording, c.start_s) not in unusual]
        if fair and (settings.rating or settings.allowance is not None):
            made.standard_time_s = round(
                float(np.mean(fair)) * (settings.rating or 1) * (1 + (settings.allowance or 0)), 3
            )
        return made

    def groups(*columns: str) -> list[GroupStatistics]:
        if not all(any(getattr(cycle, column) for cycle in cycles) for column in columns):
            return []
        return [group(own, **dict(zip(columns, key, strict=True))) for key, own in grouped(cycles, *columns).items()]

    overall, pauses = group(cycles), [cycle.pause_after_s for cycle in cycles if cycle.pause_after_s is not None]
    return StudySummary(
        cycles=len(cycles),
        median_cycle_s=overall.cycle.median_s,
        order=list(orders[0]),
        overall=overall,
        by_subject=groups("subject"),
        by_product=groups("product"),
        by_subject_and_product=groups("subject", "product"),
        idle_share=round(overall.idle.mean_s / max(overall.cycle.mean_s, 1e-3), 4),
        between_cycles=TimeStatistics.of(pauses, target) if pauses else None,
        target=target,
        rating=settings.rating,
        allowance=settings.allowance,
        unusual=[_flagged(own, note) for own in cycles if (note := unusual.get((own.recording, own.start_s)))],
        irregular=[_flagged(own, _departures(own)) for own in cycles if own.is_irregular],
        left_out=[_flagged(own, own.left_out) for own in found if own.left_out],
        timing_error=timing_error([own for own in truth if not own.left_out], cycles) if truth else None,
    )


def _departures(cycle: Cycle) -> str:
    kinds = {"Missing": cycle.missing, "Extra": cycle.extra, "Out of order": cycle.reordered}
    kinds["Not measured"] = cycle.unmeasured
    return " ".join(f"{kind}: {', '.join(labels)}." for kind, labels in kinds.items() if labels)


def _flagged(cycle: Cycle, note: str) -> FlaggedCycle:
    return FlaggedCycle(
        note=note, **{name: getattr(cycle, name) for name in FlaggedCycle.model_fields if name != "note"}
    )


def _pseudonymised(*tables: Sequence[Cycle]) -> list[list[Cycle]]:
    """Recordings are renamed too, since their names often hold a person's. The numbers are random, and not kept."""
    subjects = _numbered("subject", (row.subject for own in tables for cycle in own for row in cycle.rows))
    recordings = _numbered("recording", (cycle.recording for own in tables for cycle in own))

    def hidden(cycle: Cycle) -> Cycle:
        rows = tuple(replace(row, video="", subject=subjects.get(row.subject, "")) for row in cycle.rows)
        return replace(cycle, recording=recordings[cycle.recording], rows=rows)

    return [sorted(map(hidden, own), key=lambda cycle: (cycle.recording, cycle.start_s)) for own in tables]


def _numbered(noun: str, names: Iterable[str]) -> dict[str, str]:
    shuffled = sorted(set(names) - {""})
    secrets.SystemRandom().shuffle(shuffled)
    return {name: f"{noun} {number:0{len(str(len(shuffled)))}}" for number, name in enumerate(shuffled, 1)}
