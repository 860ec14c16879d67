"""Printing. Results go to standard output and progress to standard error, and users' text stays text."""

import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

import typer
from rich import progress as bars
from rich.cells import cell_len
from rich.console import Console

from labelfactory.cli.options import SOURCES_SKIPPED
from labelfactory.cli.passwords import without_passwords
from labelfactory.core.progress import Advance, Progress

_SECONDS_BETWEEN_LINES = 15
# Control codes in a file name could drive the terminal, and stray bytes cannot be printed.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def _printable(text: str) -> str:
    return without_passwords(_UNPRINTABLE.sub("?", text))


def show(text: str = "") -> None:
    print(_printable(text), flush=True)


def say(text: str) -> None:
    print(_printable(text), file=sys.stderr, flush=True)


def show_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Text is set left and numbers right. Nothing is cut or wrapped, whatever the terminal's width."""
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    is_text = [
        all(isinstance(row[column], str) for row in rows) and not _are_numbers(row[column] for row in rows)
        for column in range(len(header))
    ]
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        padded = [cell + gap if left else gap + cell for cell, gap, left in zip(row, gaps, is_text, strict=True)]
        show("  ".join(padded).rstrip())


def _are_numbers(cells: Iterable[object]) -> bool:
    return all(re.fullmatch(r"\d+(\.\d+|%)", str(cell)) for cell in cells)


def _cell(value: object) -> str:
    return f"{value:.3f}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else str(value)


class TerminalProgress(Progress):
    """A bar on a terminal, and a plain line now and then in a log."""

    _has_seen_damage = False

    def say(self, message: str) -> None:
        say(message)

    def damaged(self, problem: str) -> None:
        super().damaged(problem)
        self._has_seen_damage = True

    def exit_if_damaged(self) -> None:
        if self._has_seen_damage:
            raise typer.Exit(SOURCES_SKIPPED)

    @contextmanager
    def stage(self, name: str, total: int, unit: str) -> Iterator[Advance]:
        pace = _Pace(total, unit)
        if not sys.stderr.isatty():
            yield lambda count: pace.log(name, count)
            return
        columns = (bars.TextColumn(name), bars.BarColumn(), bars.TextColumn("{task.description}"))
        with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(pace.advance(0), total=total)
            yield lambda count: bar.update(task, advance=count, description=pace.advance(count))


class _Pace:
    def __init__(self, total: int, unit: str) -> None:
        self._total, self._unit, self._done = total, unit, 0
        self._started = self._logged = time.monotonic()

    def advance(self, count: int) -> str:
        self._done += count
        is_share = self._unit == "%"
        text = f"{self._done}%" if is_share else f"{self._done:,}/{self._total:,} {self._unit}"
        if not self._done:
            return text
        rate = self._done / max(time.monotonic() - self._started, 1e-6)
        text += f", {rate:.1f}/s" * (not is_share)
        return f"{text}, {timedelta(seconds=round((self._total - self._done) / rate))} left"

    def log(self, name: str, count: int) -> None:
        text, now = self.advance(count), time.monotonic()
        ends_a_slow_stage = self._done == self._total and now - self._started > 1
        if now - self._logged >= _SECONDS_BETWEEN_LINES or ends_a_slow_stage:
            self._logged = now
            say(f"{name}: {text}")
