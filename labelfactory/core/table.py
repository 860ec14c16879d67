"""CSV tables, as spreadsheets save and open them."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from labelfactory.core.errors import InputError
from labelfactory.core.files import read_text

MAX_TABLE_MB = 50
_SEPARATORS = ",;\t|"
_HEADER_WITHIN_ROWS = 50
# A spreadsheet would run such a cell as a formula, unless an apostrophe comes first.
FORMULA = re.compile(r"'*[=+\-@\t\r]")


def read_table(
    path: Path,
    columns: Sequence[str],
    optional: Sequence[str] = (),
    aliases: Mapping[str, str] | None = None,
    strict: bool = False,
) -> list[tuple[int, dict[str, str]]]:
    """Return each row's number, as a spreadsheet shows it, and its trimmed cells in `columns` and `optional`.

    The header is the first row that names all of `columns`. Other columns, rows above it and empty rows are ignored.
    `aliases` gives, for a column, another that stands in where it is missing. Rows then have both keys.
    With `strict`, another column is refused while one of `optional` is missing, since it may be meant for that.
    """
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError(f"{path} is a spreadsheet's own file. Save it as CSV UTF-8.")
    text = read_text(path, MAX_TABLE_MB)
    for separator in _SEPARATORS:
        rows = _rows(text, separator, path)
        for _, cells in islice(rows, _HEADER_WITHIN_ROWS):
            typed = [_column_name(cell) for cell in cells]
            standing_in = {alias: column for column, alias in (aliases or {}).items() if column not in typed}
            header = [standing_in.get(name, name) for name in typed]
            if set(columns) <= set(header):
                others = [name for name in header if name and name not in (*columns, *optional)]
                if strict and others and (absent := [name for name in optional if name not in header]):
                    raise InputError(
                        f"{path} has a column '{others[0]}', and none called {absent[0]}. "
                        f"Rename it, or add an empty column called {absent[0]}."
                    )
                # Tables that were joined end to end repeat their header.
                below = (
                    row for row in rows if [_column_name(cell) for cell in row[1] if cell] != [*filter(None, typed)]
                )
                return [
                    (number, row | {alias: row[column] for alias, column in standing_in.items()})
                    for number, row in _below(header, below, [*columns, *optional], path)
                ]
    raise InputError(f"{path} has no header row that names the columns {' and '.join(columns)}. Add one.")


def _rows(text: str, separator: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        yield from enumerate(([cell.strip() for cell in cells] for cells in reader), 1)
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Look for a quote that is not closed.") from None


def _below(
    header: list[str], rows: Iterator[tuple[int, list[str]]], columns: Sequence[str], path: Path
) -> Iterator[tuple[int, dict[str, str]]]:
    for column in columns:
        if header.count(column) > 1:
            raise InputError(f"{path} has two columns called {column}. Remove one.")
    for number, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(f"{path}, row {number} has more cells than the header. Quote text that holds a separator.")
        named = dict(zip(header, cells + [""] * len(header), strict=False))
        row = {column: named.get(column, "") for column in columns}
        if any(row.values()):
            yield number, row


def _column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.lstrip("\ufeff").casefold())


def table_line(values: Iterable[str | float]) -> str:
    """A row of CSV, in which a spreadsheet takes no text for a formula."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerow(
        "'" * bool(FORMULA.match(value)) + value if isinstance(value, str) else f"{value:.6f}".rstrip("0").rstrip(".")
        for value in values
    )
    return buffer.getvalue()
