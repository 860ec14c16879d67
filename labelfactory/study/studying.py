"""`study`: a step table in, and a report, a spreadsheet and a summary out."""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby, pairwise
from pathlib import Path
from statistics import median

from labelfactory.core.errors import InputError, suggest
from labelfactory.core.files import StrPath, sole_writer
from labelfactory.core.outputs import require_folder
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.replacing import require_replaceable, require_unedited
from labelfactory.core.steps import BACKGROUND, CYCLE, Step, read_steps
from labelfactory.core.stored import write_stored
from labelfactory.media.catalogue import by_recording, paired
from labelfactory.segmentation.filled import Filling, rows_within
from labelfactory.study.causes import variance_of
from labelfactory.study.cycles import Cycle, OpenEnds, find_cycles, with_shortfalls
from labelfactory.study.order import MergedStep, Order, merge_steps, repeated_part, usual_order
from labelfactory.study.reporting import write_report
from labelfactory.study.standards import Ratings, Rules, Standard, read_ratings
from labelfactory.study.statistics import (
    NOT_GIVEN,
    GroupStatistics,
    PrecisionTarget,
    TimeStatistics,
    grouped,
    unusual_cycles,
)
from labelfactory.study.summary import FlaggedCycle, StudySummary, timing_error
from labelfactory.study.watching import video_addresses
from labelfactory.study.workbook import write_spreadsheet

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
    # A table of ratings by subject and step. `rating` is for the work that it leaves out.
    ratings: StrPath | None = None
    # Labels that are no part of the cycle, however often they come.
    occasional: str | Sequence[str] = ()
    value_adding: str | Sequence[str] = ()
    takt_s: float | None = None
    # The folder of the videos, where they do not lie beside the table.
    videos: StrPath | None = None
    # A label that is a step of each cycle, however often the others repeat between.
    regular: str | None = None


def _listed(labels: str | Sequence[str]) -> Sequence[str]:
    return [labels] if isinstance(labels, str) else labels


@dataclass(frozen=True)
class _Work:
    """A recording without its idle rows."""

    merged: list[MergedStep]
    open_ends: OpenEnds


def study(
    table: StrPath, out: StrPath, settings: StudySettings | None = None, progress: Progress = SILENT
) -> StudySummary:
    table, out = Path(table), Path(out)
    settings = settings or StudySettings()
    _require_ours(out)
    steps = read_steps(table)
    listed = chain(*map(_listed, (settings.idle, settings.occasional, settings.value_adding)))
    for label in filter(None, (settings.first, settings.regular, *listed)):
        if label not in (labels := {step.label for step in steps}):
            raise InputError(f"{table} has no label '{label}'. {suggest(label, labels)}")
    if _lists_cycles(steps, settings):
        settings = replace(settings, occasional=sorted({step.label for step in steps} - {CYCLE}))
    elif not settings.first:
        settings = _as_marked(settings, rows_within(Filling.beside(table).cycle, steps))
    recordings = _recordings(steps, table, settings)
    true: dict[str, _Work] = {}
    if settings.truth:
        true_table = Path(settings.truth)
        true = _recordings(read_steps(true_table), true_table, settings)
        true = {own: true[name] for name, own in paired(true, recordings, true_table, table).items()}
    are_cycles = steps[0].names_a_cycle
    orders = _orders(true | recordings, settings, are_cycles)
    cycles, truth = _cycles(recordings, orders, are_cycles), _cycles(true, orders, are_cycles)
    rated, addresses = read_ratings(Path(settings.ratings), steps) if settings.ratings else {}, {}
    if settings.pseudonymise:
        (cycles, truth), subjects = _pseudonymised(cycles, truth)
        subjects[""] = ""
        rated = {(subjects[name], step): own for (name, step), own in rated.items() if name in subjects}
    else:
        addresses = video_addresses(steps, table, Path(settings.videos) if settings.videos else None, out, progress)
    if all(cycle.left_out for cycle in cycles):
        raise InputError(f"{table} holds no whole cycle. If its cycles begin with another step, name it with --first.")
    if not any(cycle.measured_seconds for cycle in cycles if not cycle.left_out):
        raise InputError(f"{table} has no step whose time was measured. Correct the rows, and empty their `doubt`.")
    ratings = Ratings(settings.rating or 1, rated)
    rules = Rules(ratings, settings.allowance or 0, settings.target, _listed(settings.value_adding))
    summary = _summary(cycles, truth, list(dict.fromkeys(orders.values())), settings, rules)
    _say_what_was_assumed(summary, settings, progress)
    with sole_writer(out):
        write_stored(out / SUMMARY_NAME, summary)
        write_spreadsheet(out / SPREADSHEET_NAME, summary, cycles)
        write_report(out / REPORT_NAME, summary, cycles, addresses)
    return summary


def _as_marked(settings: StudySettings, cycle: Sequence[Step]) -> StudySettings:
    """The cycle that was marked in the timeline editor says which step is first, and that its steps are all usual."""
    labels = [s.label for s in cycle if _is_work(s, settings) and s.label not in _listed(settings.occasional)]
    return (
        replace(settings, first=labels[0], regular=settings.regular or min(labels, key=labels.count))
        if labels
        else settings
    )


def _say_what_was_assumed(summary: StudySummary, settings: StudySettings, progress: Progress) -> None:
    """The rows alone cannot tell two units and a refill from one unit with two screws."""
    spread = {own.step for standard in summary.standards for own in standard.elements if own.kind == "occasional"}
    if guessed := sorted(spread - {*_listed(settings.occasional)}):
        progress.say(
            f"Taken for occasional work, and spread over the units: {', '.join(guessed)}. "
            "If such a step belongs to every unit, name it with --regular."
        )
    unit, others = repeated_part(tuple(summary.order))
    if others and others.isdisjoint({settings.first, settings.regular}):
        progress.say(
            f"The steps {', '.join(unit)} repeat within each cycle. "
            f"If each repeat is a unit, name {', '.join(sorted(others))} with --occasional."
        )


def _require_ours(out: Path) -> None:
    require_folder(out)
    require_replaceable(out / SUMMARY_NAME, StudySummary, [out / REPORT_NAME, out / SPREADSHEET_NAME], "a time study")
    require_unedited(out / SPREADSHEET_NAME)


def _is_work(step: Step, settings: StudySettings) -> bool:
    return step.label.casefold() != BACKGROUND and step.label not in _listed(settings.idle)


def _lists_cycles(steps: list[Step], settings: StudySettings) -> bool:
    """As a table from `cycles` does, even with other work added. A step that is called so does not follow itself."""
    labels = [step.label for step in steps if _is_work(step, settings)]
    return not (settings.first or settings.regular) and 2 * sum(a == b == CYCLE for a, b in pairwise(labels)) > len(
        labels
    )


def _recordings(steps: list[Step], table: Path, settings: StudySettings) -> dict[str, _Work]:
    recordings, ends = {}, {}
    for name, own in by_recording(steps, table).items():
        if work := [step for step in own if _is_work(step, settings)]:
            # Idle rows show that the recording went on, so a step that is not there was not done.
            step_s = median(step.end_s - step.start_s for step in work)
            ends[name] = work[0].start_s - own[0].start_s < step_s, own[-1].end_s - work[-1].end_s < step_s
            recordings[name] = _filled(work)
    if not 0 < len(labels := {step.label for own in recordings.values() for step in own}) <= MAX_LABELS:
        raise InputError(f"{table} has {len(labels):,} labels of work. A time study takes 1 to {MAX_LABELS}.")
    if not (regular := labels - set(_listed(settings.occasional))):
        raise InputError(f"{table} has no work but what is named as occasional, so it has no cycle.")
    # Where the job is one step, each row is a cycle.
    return {
        name: _Work(merge_steps(own) if len(regular) > 1 else [MergedStep((row,)) for row in own], ends[name])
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


def _orders(recordings: dict[str, _Work], settings: StudySettings, are_cycles: bool) -> dict[str, Order]:
    """Each product has its own. The commonest product comes first."""
    by_product, occasional = defaultdict(list), _listed(settings.occasional)
    for product, part in (pair for work in recordings.values() for pair in _parts(work.merged)):
        if occasional:
            part = merge_steps([row for step in part if step.label not in occasional for row in step.rows])
        if part:
            by_product[product].append(part)
    ranked = sorted(by_product.items(), key=lambda pair: -sum(map(len, pair[1])))

    def first_of(parts: list[list[MergedStep]]) -> str | None:
        return settings.first if any(step.label == settings.first for part in parts for step in part) else None

    return {product: usual_order(parts, first_of(parts), are_cycles, settings.regular) for product, parts in ranked}


def _cycles(recordings: dict[str, _Work], orders: dict[str, Order], are_cycles: bool) -> list[Cycle]:
    usual, cycles = next(iter(orders.values())), []
    for name, work in recordings.items():
        for at, (product, part) in enumerate(parts := _parts(work.merged)):
            # A change of product cuts nothing off.
            ends = work.open_ends[0] and at == 0, work.open_ends[1] and at == len(parts) - 1
            cycles += find_cycles(name, part, orders.get(product, usual), ends, are_cycles)
    return with_shortfalls(cycles)


def _summary(
    found: list[Cycle], truth: list[Cycle], orders: list[Order], settings: StudySettings, rules: Rules
) -> StudySummary:
    cycles, target = [cycle for cycle in found if not cycle.left_out], settings.target
    labels = list(dict.fromkeys(chain(*orders, *(cycle.step_seconds for cycle in cycles))))
    unusual = unusual_cycles(cycles)

    def standard(subject: str = "", product: str = "") -> Standard | None:
        """An empty name stands for all."""
        own = [c for c in found if subject in ("", c.subject or NOT_GIVEN) and product in ("", c.product or NOT_GIVEN)]
        fair = [c for c in own if not c.left_out and c.is_complete and (c.recording, c.start_s) not in unusual]
        return rules.standard(own, fair, labels, fair[0].product) if fair else None

    def group(own: list[Cycle], subject: str = "", product: str = "") -> GroupStatistics:
        made = GroupStatistics.of(own, labels, target, subject, product)
        is_asked = settings.rating or settings.ratings or settings.allowance is not None
        if is_asked and (its_standard := standard(subject, product)):
            made.standard_time_s = its_standard.standard_s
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
        standards=[own for (name,) in grouped(cycles, "product") if (own := standard(product=name))],
        variance=variance_of(cycles),
        takt_s=settings.takt_s,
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


def _pseudonymised(*tables: Sequence[Cycle]) -> tuple[list[list[Cycle]], dict[str, str]]:
    """Recordings are renamed too, since their names often hold a person's. The numbers are random, and not kept.

    Also return the subjects' new names.
    """
    subjects = _numbered("subject", (row.subject for own in tables for c in own for row in c.rows + c.occasional))
    recordings = _numbered("recording", (cycle.recording for own in tables for cycle in own))

    def hidden(cycle: Cycle) -> Cycle:
        rows, occasional = (
            tuple(replace(row, video="", subject=subjects.get(row.subject, "")) for row in own)
            for own in (cycle.rows, cycle.occasional)
        )
        return replace(cycle, recording=recordings[cycle.recording], rows=rows, occasional=occasional)

    return [sorted(map(hidden, own), key=lambda cycle: (cycle.recording, cycle.start_s)) for own in tables], subjects


def _numbered(noun: str, names: Iterable[str]) -> dict[str, str]:
    shuffled = sorted(set(names) - {""})
    secrets.SystemRandom().shuffle(shuffled)
    return {name: f"{noun} {number:0{len(str(len(shuffled)))}}" for number, name in enumerate(shuffled, 1)}
