"""The pages of `eval` and `diff`: tables, and a picture of some boxes of each kind of error or change."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, zip_longest
from pathlib import Path

import numpy as np
from PIL import Image

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.files import write_atomically
from labelfactory.core.shapes import bounds_of
from labelfactory.quality.changes import Change, overlaps_of
from labelfactory.quality.scoring import UNKNOWN_SIZE, FrameRef
from labelfactory.report.pages import render
from labelfactory.report.samples import Figure
from labelfactory.run.pictures import data_url, in_context

# Blue and orange are told apart with any kind of colour vision.
OLD_COLOUR, NEW_COLOUR = "#3aa0ff", "#ff9500"
_SHOWN_A_KIND, _SHOWN_A_FRAME, _CONSIDERED_A_CLASS = 18, 3, 2000
_MARK, _MARK_WITHIN = b'<main class="labelfactory-changes">', 20_000
_BLANK_SIDE, _BLANK_COLOUR = 1000, (225, 228, 232)

# Its header, and its rows.
Table = tuple[Sequence[str], Sequence[Sequence[object]]]


@dataclass(frozen=True)
class ChangesPage:
    title: str
    statements: Sequence[str]
    tables: Sequence[Table]
    # What the old and the new boxes are, and each kind of change.
    sides: tuple[str, str]
    headings: Mapping[Change, str]
    # As `changes_between` gives them. Their column `frame` is a position in `frames`.
    changes: Boxes
    class_names: Sequence[str]
    frames: Sequence[tuple[FrameRef, tuple[int, int]]]
    has_scores: bool = False


def require_free(path: Path) -> None:
    if path.exists() and not (path.is_file() and _is_ours(path)):
        raise InputError(f"{path} exists, and is not a page from `eval` or `diff`. Choose another --page.")


def write_changes_page(path: Path, page: ChangesPage) -> None:
    require_free(path)
    shown, frame_of = {change: _chosen(page.changes, change) for change in page.headings}, page.changes["frame"]
    figures, lacks_pictures = dict[int, Figure](), False
    for at, rows in groupby(sorted(chain(*shown.values()), key=frame_of.__getitem__), frame_of.__getitem__):
        picture = page.frames[at][0].picture()
        lacks_pictures |= picture is None
        figures |= {row: _figure(page, page.changes.take(np.array([row])), picture) for row in rows}
    counts = np.bincount(page.changes["change"], minlength=len(Change)).tolist()
    kinds = [(page.headings[change], counts[change], [figures[row] for row in own]) for change, own in shown.items()]
    values = {"kinds": kinds, "colours": dict(zip((OLD_COLOUR, NEW_COLOUR), page.sides, strict=True))}
    write_atomically(path, render("changes.html", page=page, lacks_pictures=lacks_pictures, **values))


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return _MARK in file.read(_MARK_WITHIN)


def _chosen(changes: Boxes, change: Change) -> list[int]:
    """The classes take turns, each with its largest moves or its surest boxes first."""
    rows = np.flatnonzero(changes["change"] == change)
    own = changes.take(rows)
    order = np.argsort(overlaps_of(own) if change == Change.MOVED else -own["score"], kind="stable")
    hands = [rows[order[own["class_id"][order] == each]][:_CONSIDERED_A_CLASS] for each in np.unique(own["class_id"])]
    on_frame, turns = Counter[int](), {}
    for row in (row for turn in zip_longest(*hands) for row in turn if row is not None):
        on_frame[frame := int(changes["frame"][row])] += 1
        turns[int(row)] = (on_frame[frame] - 1) // _SHOWN_A_FRAME
    return sorted(turns, key=turns.__getitem__)[:_SHOWN_A_KIND]


def _figure(page: ChangesPage, row: Boxes, picture: Image.Image | None) -> Figure:
    (ref, size), change = page.frames[row["frame"][0]], row["change"][0]
    sides = [(row["old_xyxy"][0], OLD_COLOUR)] * int(change != Change.ADDED)
    sides += [(row.xyxy[0], NEW_COLOUR)] * int(change != Change.REMOVED)
    around = bounds_of(np.reshape([box for box, _ in sides], (-1, 2)))
    if picture is None:
        picture = Image.new("RGB", (_BLANK_SIDE,) * 2, _BLANK_COLOUR)
        scale = np.full(4, _BLANK_SIDE / 2 / max(float(around.max()), 1))
    else:
        scale = np.tile(np.divide(picture.size, picture.size if size == UNKNOWN_SIZE else size), 2)
    image = in_context(picture, around * scale, outlines=[(box * scale, colour) for box, colour in sides])
    old, new = (page.class_names[row[name][0]] for name in ("old_class_id", "class_id"))
    notes = [f"IoU {overlaps_of(row)[0]:.2f}"] * int(change == Change.MOVED)
    notes += [f"score {row['score'][0]:.2f}"] * int(page.has_scores and change != Change.REMOVED)
    return Figure(
        data_url(image), new if old == new else f"{old} \N{RIGHTWARDS ARROW} {new}", ref.in_words, 0, ", ".join(notes)
    )
