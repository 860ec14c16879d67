"""The step table: labelled spans of time in recordings."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from labelfactory.core.errors import InputError
from labelfactory.core.files import StrPath, write_atomically
from labelfactory.core.replacing import require_unedited, with_receipt, with_running_receipt
from labelfactory.core.table import FORMULA, read_table, table_line
from labelfactory.core.times import parse_time
from labelfactory.core.wording import folded

# Time that no step covers.
BACKGROUND = "background"
# A row that is one whole cycle of the work.
CYCLE = "cycle"
# Why a row's length is no measurement: the step may not have been done, or an import shared out its parent's time.
NOT_SURE, EVEN_SHARE = "not sure", "even share"
# Tables round their times, so one step may seem to begin this much before the last has ended.
_ROUNDING_S = 0.005
# So many times with hours do not all fall on a whole minute by chance.
_PADDED_TIMES = 3
_COLUMNS = ("video", "start_s", "end_s", "label")


@dataclass(frozen=True)
class Step:
    video: str
    start_s: float
    end_s: float
    label: str
    subject: str = ""
    product: str = ""
    confidence: float | None = None
    # As a spreadsheet shows it, for messages.
    row: int = 0
    # The table has `cycle` in place of `video`.
    names_a_cycle: bool = field(default=False, compare=False)
    # Empty where its length was measured.
    doubt: str = ""


def read_steps(path: StrPath, labelled: bool = True) -> list[Step]:
    """Without `labelled`, the label column may be missing or empty."""
    path = Path(path)
    required = _COLUMNS if labelled else _COLUMNS[:3]
    rows = read_table(
        path, required, optional=("subject", "product", "confidence", "doubt"), aliases={"video": "cycle"}
    )
    if not rows:
        raise InputError(f"{path} has no rows under its header.")
    _require_true_clock_times(rows, path)
    steps = []
    for number, cells in rows:
        try:
            steps.append(_step(number, {name: as_typed(cell) for name, cell in cells.items()}, required))
        except InputError as error:
            raise InputError(f"{path}, row {number}: {error}") from None
    _require_one_spelling(steps, path)
    return steps


def require_no_overlap(steps: Iterable[Step], path: Path) -> None:
    """The steps are all of one recording."""
    for first, second in pairwise(sorted(steps, key=lambda step: step.start_s)):
        if second.start_s < first.end_s - _ROUNDING_S:
            raise InputError(
                f"{path}, row {second.row} starts at {second.start_s:g} s, "
                f"before row {first.row} ends at {first.end_s:g} s. The steps of one recording cannot overlap."
            )


def pseudonyms(steps: Iterable[Step]) -> Callable[[Step], str]:
    """For a model, which may be passed on: a step's subject, or else its recording, by its place in the table."""
    rows = sorted(steps, key=lambda step: step.row)
    subjects = list(dict.fromkeys(step.subject for step in rows if step.subject))
    videos = list(dict.fromkeys(step.video for step in rows))
    return lambda step: (
        f"subject {subjects.index(step.subject) + 1}" if step.subject else f"recording {videos.index(step.video) + 1}"
    )


def _step(row: int, cells: dict[str, str], required: Sequence[str]) -> Step:
    if empty := [name for name in required if not cells[name]]:
        raise InputError(f"its {empty[0]} is empty.")
    start, end = (float(parse_time(cells[name])) for name in ("start_s", "end_s"))
    if end <= start:
        raise InputError(f"it ends at {end:g} s, which is not after its start at {start:g} s.")
    typed = cells["confidence"].replace(",", ".")
    confidence = float(typed) if re.fullmatch(r"[01](\.\d*)?", typed) else None
    names = cells.get("label", ""), cells["subject"], cells["product"]
    return Step(cells["video"], start, end, *names, confidence, row, "cycle" in cells, cells["doubt"])


def _require_true_clock_times(rows: Sequence[tuple[int, dict[str, str]]], path: Path) -> None:
    """A spreadsheet takes minutes and seconds for hours and minutes, and may save them with `:00` added."""
    typed = {cells[name]: number for number, cells in reversed(rows) for name in ("end_s", "start_s")}
    long = {time: number for time, number in typed.items() if re.fullmatch(r"\d{1,6}:\d+:[\d.,]+", time)}
    are_padded = all(re.search(r":00([.,]0*)?$", time) for time in long)
    if are_padded and (len(long) >= _PADDED_TIMES or any(int(time.partition(":")[0]) >= 24 for time in long)):
        time = min(long, key=long.__getitem__)
        raise InputError(
            f"{path}, row {long[time]}: '{time}' counts hours, and every such time in the table ends in :00. "
            "A spreadsheet does that to minutes and seconds. Write the times as seconds (83.5) or with units (1m23.5s)."
        )


def _require_one_spelling(steps: Sequence[Step], path: Path) -> None:
    for column in ("label", "subject", "product"):
        firsts: dict[str, Step] = {}
        for step in steps:
            first = firsts.setdefault(folded(getattr(step, column)), step)
            if (one := getattr(first, column)) != (other := getattr(step, column)):
                raise InputError(
                    f"{path}: the {column} is '{one}' in row {first.row} and '{other}' in row {step.row}. "
                    "Spell them alike, or give them names that differ in more than case and spaces."
                )


def as_typed(cell: str) -> str:
    cell = unicodedata.normalize("NFC", cell)  # macOS spells accents in another way.
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def step_lines(steps: Iterable[Step], extra: Sequence[str] = ("confidence",), first: str = "video") -> Iterator[str]:
    """The header and then each row, as they come."""
    yield table_line([first, *_COLUMNS[1:], *extra])
    for step in steps:
        yield table_line("" if (own := getattr(step, name)) is None else own for name in (*_COLUMNS, *extra))


def table_of(steps: Sequence[Step]) -> str:
    extra = [name for name in ("subject", "product") if any(getattr(step, name) for step in steps)]
    extra += ["confidence"] * (not steps or any(step.confidence is not None for step in steps))
    extra += ["doubt"] * any(step.doubt for step in steps)
    first = "cycle" if any(step.names_a_cycle for step in steps) else "video"
    return "".join(step_lines(steps, extra, first))


def write_steps(path: StrPath, steps: Sequence[Step]) -> None:
    write_atomically(Path(path), table_of(steps))


def write_predictions(path: Path, steps: Sequence[Step]) -> None:
    with with_receipt(path) as partial:
        write_steps(partial, steps)


def written_as_they_come(steps: Iterable[Step], path: Path, repeatable: bool) -> Iterator[str]:
    """Yield each of the table's lines, once it is in `path`. A table that cannot be made again gets no receipt."""
    require_unedited(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (line.encode(errors="replace") for line in step_lines(steps))
    with path.open("wb") as file:
        for line in with_running_receipt(lines, path) if repeatable else lines:
            file.write(line)
            file.flush()
            yield line.decode()
