"""A time study's page and spreadsheet."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path

import xlsxwriter

from labelfactory.core.arrays import spread
from labelfactory.core.files import write_atomically
from labelfactory.core.replacing import with_receipt
from labelfactory.report.charts import Axis
from labelfactory.report.pages import render
from labelfactory.report.timelines import Timelines
from labelfactory.study.cycles import Cycle
from labelfactory.study.statistics import GroupStatistics, TimeStatistics
from labelfactory.study.summary import StudySummary

_DRAWN_CYCLES = 30
_TIMES = ("count", "median_s", "q1_s", "q3_s", "iqr_s", "mean_s", "min_s", "max_s", "needed")
Row = Sequence[object]


def write_report(path: Path, summary: StudySummary, cycles: Sequence[Cycle]) -> None:
    counted = [cycle for cycle in cycles if not cycle.left_out]
    labels = list(dict.fromkeys([*summary.overall.steps, *(label for own in counted for label in own.unmeasured)]))
    flagged = {(own.recording, own.start_s) for own in (*summary.unusual, *summary.irregular)}

    def drawn(own: list[Cycle]) -> Timelines:
        chosen = (own[at] for at in spread(len(own), _DRAWN_CYCLES))
        return Timelines.of([(f"{c.recording} at {c.start_s:.0f} s", c.rows) for c in chosen], labels)

    usual, odd = ([own for own in counted if ((own.recording, own.start_s) in flagged) == side] for side in (0, 1))
    page = render(
        "study_report.html",
        study=summary,
        usual=drawn(usual),
        odd=drawn(odd),
        cycle_axis=Axis.reaching(summary.overall.cycle.max_s),
        step_axis=Axis.reaching(max(own.max_s for own in summary.overall.steps.values())),
    )
    write_atomically(path, page)


def write_spreadsheet(path: Path, summary: StudySummary, cycles: Sequence[Cycle]) -> None:
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(
        buffer, {"strings_to_formulas": False, "strings_to_urls": False, "in_memory": True}
    ) as book:
        bold = book.add_format({"bold": True})
        for title, rows in _sheets(summary, cycles):
            sheet = book.add_worksheet(title)
            for number, row in enumerate(rows):
                for column, value in enumerate(row):
                    # `write` would take text in braces for an array formula.
                    write = sheet.write_string if isinstance(value, str) else sheet.write
                    write(number, column, value, None if number else bold)
            sheet.freeze_panes(1, 0)
            sheet.autofit()
    with with_receipt(path) as partial:
        partial.write_bytes(buffer.getvalue())


def _sheets(summary: StudySummary, cycles: Sequence[Cycle]) -> Iterator[tuple[str, list[Row]]]:
    groups = [summary.overall, *summary.by_subject, *summary.by_product, *summary.by_subject_and_product]
    header = ["subject", "product", *_TIMES, "median_idle_s", "bottleneck", "standard_time_s"]
    rows = (
        [*_names(own), *_cells(own.cycle), own.idle.median_s, own.bottleneck, own.standard_time_s] for own in groups
    )
    yield "Cycle times", [header, *rows]
    rows = ([*_names(own), label, *_cells(times)] for own in groups for label, times in own.steps.items())
    yield "Step times", [["subject", "product", "step", *_TIMES], *rows]
    columns, labels = ["recording", "subject", "product", "start_s", "seconds"], list(summary.overall.steps)
    header = [*columns, "idle_s", "pause_after_s"]
    counted = (cycle for cycle in cycles if not cycle.left_out)
    rows = ([*(getattr(own, name) for name in header), *map(own.measured_seconds.get, labels)] for own in counted)
    yield "Cycles", [[*header, *labels], *rows]
    kinds = {"unusual": summary.unusual, "irregular": summary.irregular, "left out": summary.left_out}
    rows = ([kind, *(getattr(own, name) for name in columns), own.note] for kind in kinds for own in kinds[kind])
    yield "Findings", [["kind", *columns, "note"], *rows]
    if (error := summary.timing_error) and error.cycle:
        rows = ([name, *dict(own).values()] for name, own in [("(cycle)", error.cycle), *error.steps.items()])
        yield "Timing error", [["step", *dict(error.cycle)], *rows]


def _names(group: GroupStatistics) -> list[str]:
    return [group.subject or "(all)", group.product or "(all)"]


def _cells(times: TimeStatistics) -> list[object]:
    return [getattr(times, name) for name in _TIMES]
