"""A time study's spreadsheet. Its standards are formulas of the cells that a person may change."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import xlsxwriter

from labelfactory.core.replacing import with_receipt
from labelfactory.study.cycles import Cycle
from labelfactory.study.standards import Estimate
from labelfactory.study.statistics import GroupStatistics, TimeStatistics
from labelfactory.study.summary import StudySummary

_TIMES = ("count", "median_s", "q1_s", "q3_s", "iqr_s", "mean_s", "min_s", "max_s", "needed")
_ALLOWED, _TAKT = "(1+Settings!$B$2/100)", "Settings!$B$3"
Row = Sequence[object]


@dataclass(frozen=True)
class _Formula:
    text: str
    # For programs that do not calculate.
    value: float | str


@dataclass(frozen=True)
class _Input:
    value: float | str | None


def write_spreadsheet(path: Path, summary: StudySummary, cycles: Sequence[Cycle]) -> None:
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(
        buffer, {"strings_to_formulas": False, "strings_to_urls": False, "in_memory": True}
    ) as book:
        looks = {"bold": True}, {"bg_color": "#fff6c8", "border": 1}, {"num_format": "0.00"}
        bold, changeable, calculated = map(book.add_format, looks)
        for title, rows in (*_sheets(summary, cycles), *_standard_sheets(summary)):
            sheet = book.add_worksheet(title)
            for number, row in enumerate(rows):
                for column, value in enumerate(row):
                    if isinstance(value, _Formula):
                        sheet.write_formula(number, column, value.text, calculated, value.value)
                    elif isinstance(value, _Input):
                        sheet.write(number, column, value.value, changeable)
                    else:
                        # `write` would take text in braces for an array formula.
                        write = sheet.write_string if isinstance(value, str) else sheet.write
                        write(number, column, value, None if number else bold)
            sheet.freeze_panes(1, 0)
            sheet.autofit()
    with with_receipt(path) as partial:
        partial.write_bytes(buffer.getvalue())


def _standard_sheets(summary: StudySummary) -> Iterator[tuple[str, list[Row]]]:
    """Formulas name cells by their places, so that no label is ever read as a pattern."""
    rated: list[Row] = [
        [
            "product",
            "step",
            "subject",
            "count",
            "measured_s",
            "shared_out_s",
            "rating_percent",
            "units",
            "normal_s_a_unit",
        ]
    ]
    header = ["product", "step", "kind", "count", "standard_s", "low_s", "high_s", "still_needed", "adds_value"]
    standards: list[Row] = [[*header, "value_adding_percent", "percent_of_takt"]]
    for standard in summary.standards:
        first_rated, first = len(rated) + 1, len(standards) + 1
        for element in standard.elements:
            since = len(rated) + 1
            for own in element.observed:
                at, normal_s = len(rated) + 1, (own.seconds + own.shared_s) * own.rating / element.units
                seen = [standard.product, element.step, own.subject, own.count, own.seconds, own.shared_s]
                normal = _Formula(f"=(E{at}+F{at})*G{at}/100/H{at}", normal_s)
                rated.append([*seen, _Input(round(100 * own.rating, 6)), element.units, normal])
            seconds, ratings = (f"Ratings!{column}{since}:{column}{len(rated)}" for column in "EG")
            at = len(standards) + 1
            cells = _estimate_cells(element, f"=SUMPRODUCT({seconds},{ratings})/100/MAX(D{at},1)*{_ALLOWED}", at)
            adds_value = _Input({None: None, True: "yes", False: "no"}[element.adds_value])
            standards.append([standard.product, element.step, element.kind, element.times, *cells, adds_value])
        at, takt_s = len(standards) + 1, summary.takt_s
        cells = _estimate_cells(standard, f"=SUM(Ratings!I{first_rated}:I{len(rated)})*{_ALLOWED}", at)
        value = _Formula(f'=100*SUMIF(I{first}:I{at - 1},"yes",E{first}:E{at - 1})/E{at}', 100 * standard.value_share)
        takt = _Formula(f'=IF(N({_TAKT})>0,100*E{at}/{_TAKT},"")', 100 * standard.standard_s / takt_s if takt_s else "")
        standards.append([standard.product, "(unit)", "total", standard.cycles, *cells, None, value, takt])
    yield "Standards", standards
    yield "Ratings", rated
    allowance = _Input(round(100 * (summary.allowance or 0), 6))
    yield "Settings", [["setting", "value"], ["allowance_percent", allowance], ["takt_s", _Input(summary.takt_s)]]


def _estimate_cells(own: Estimate, formula: str, row: int) -> list[object]:
    """The interval keeps its width as a share of the standard."""
    ends = (
        None if end is None or not own.standard_s else _Formula(f"=E{row}*{end / own.standard_s:.6f}", end)
        for end in (own.low_s, own.high_s)
    )
    return [_Formula(formula, own.standard_s), *ends, own.still_needed]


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
