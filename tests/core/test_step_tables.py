"""Step tables as people save them."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from labelfactory.actions.hands.finder import HandSettings
from labelfactory.actions.recordings import LandmarkStore
from labelfactory.core.errors import InputError
from labelfactory.core.progress import SILENT
from labelfactory.core.replacing import require_unedited
from labelfactory.core.steps import Step, read_steps, write_predictions, write_steps, written_as_they_come
from labelfactory.media.catalogue import name_for

CLEAN = [Step("a.mp4", 0, 1.5, "Reach"), Step("a.mp4", 1.5, 83.5, "no")]


def steps_in(tmp_path, text, **options):
    (tmp_path / "steps.csv").write_text(text, encoding="utf-8")
    return read_steps(tmp_path / "steps.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        "video,start_s,end_s,label\na.mp4,0,1.5,Reach\na.mp4,1.5,83.5,no",
        "\ufeffLine 3\r\n\r\nVideo;Start_S;End S;LABEL;note\r\na.mp4;0;1,5;Reach;\r\n"
        ";;;;\r\na.mp4;1,5;1:23,5; no ;x\r\n",
        "label\tcycle\tend_s\tstart_s\nReach\ta.mp4\t0:00:01.5\t0:00\n"
        "label\tcycle\tend_s\tstart_s\nno\ta.mp4\t1m23.5s\t1.5",
    ],
)
def test_spreadsheets_spellings_give_the_clean_steps(tmp_path, text):
    assert [replace(step, row=0) for step in steps_in(tmp_path, text)] == CLEAN


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,3,2,Move", "row 3: it ends at 2 s"),
        ("a,soon,3,Move", "row 3: 'soon' is not a time"),
        ("a,2,3,", "row 3: its label is empty"),
        ("a,2,3,reach", "'Reach' in row 2 and 'reach' in row 3"),
        ("A.mp4,1,3,Move", "row 3 starts at 1 s, before row 2 ends"),
        ("aa,2,3,Move", "row 3: there is no 'aa'.*Did you mean 'a'"),
        ("b,2,3,Move", "row 3: 'b' could be"),
        ("a,48,72,Move", "row 3 runs to 72 s.*not frames"),
    ],
)
def test_a_wrong_row_is_named(tmp_path, row, message):
    for name in ("a", "one/b", "two/b"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.savez(tmp_path / f"{name}.npz", points=np.ones((100, 1, 21, 3)), fps=24)
    store = LandmarkStore(tmp_path, HandSettings(), tmp_path, SILENT)
    with pytest.raises(InputError, match=message):
        store.spans(steps_in(tmp_path, f"video,start_s,end_s,label\na,0,2,Reach\n{row}"), tmp_path / "steps.csv")


@pytest.mark.parametrize("label", ["=1+1", "-", "'=x", "@a", 'a,"b"', "<b>螺母</b>", "'quoted'"])
def test_a_label_is_written_as_text_and_read_back_whole(tmp_path, label):
    write_steps(tmp_path / "out.csv", [Step("a", 0, 1 / 3, label, subject="+1", confidence=1)])
    assert not any(cell[0] in "=+-@" for cell in (tmp_path / "out.csv").read_text().splitlines()[1].split(","))
    assert read_steps(tmp_path / "out.csv") == [Step("a", 0, 0.333333, label, "+1", confidence=1, row=2)]


def test_only_a_table_of_predictions_may_be_replaced(tmp_path):
    write_predictions(tmp_path / "out.csv", [replace(CLEAN[0], confidence=0.5)])
    require_unedited(tmp_path / "out.csv")
    assert steps_in(tmp_path, "video,start_s,end_s\na,0,1", labelled=False)[0].label == ""
    with pytest.raises(InputError, match="Choose another --out"):
        require_unedited(tmp_path / "steps.csv")


def test_a_table_of_cycles_is_written_as_one(tmp_path):
    write_steps(tmp_path / "out.csv", steps_in(tmp_path, "Cycle,start_s,end_s,label\n7,0,1,Reach"))
    assert (tmp_path / "out.csv").read_text() == "cycle,start_s,end_s,label\n7,0,1,Reach\n"
    assert not steps_in(tmp_path, "video,cycle,start_s,end_s,label\na,7,0,1,Reach")[0].names_a_cycle


@pytest.mark.parametrize("repeatable", [True, False])
def test_a_stopped_stream_keeps_its_rows_which_only_a_files_rerun_may_replace(tmp_path, repeatable):
    steps, out = [replace(step, confidence=1) for step in CLEAN], tmp_path / "new" / "out.csv"
    lines = written_as_they_come(steps, out, repeatable)
    assert next(lines) + next(lines) == out.read_text()
    with nullcontext() if repeatable else pytest.raises(InputError):
        next(written_as_they_come(steps, out, repeatable))
    assert out.read_text().count("\n") == (1 if repeatable else 2)


def test_a_files_rows_are_found_however_its_accents_are_encoded():
    assert name_for(Path("top/Pru\u0308fung.mp4"), ["side/Prüfung", "top/prüfung"]) == "top/prüfung"
    assert name_for(Path("moved/a.mp4"), ["top/a", "top/b"]) == "top/a"


@pytest.mark.parametrize("times", [("23:20", "23:40", "24:20:00"), ("0:20:00", "0:45:00", "01:00:00")])
def test_minutes_that_a_spreadsheet_saved_as_hours_are_refused(tmp_path, times):
    with pytest.raises(InputError, match=r"row \d: .* counts hours"):
        steps_in(tmp_path, "video,start_s,end_s,label\na,{0},{1},pick\na,{1},{2},fit".format(*times))
    assert steps_in(tmp_path, "video,start_s,end_s,label\na,59:30,1:00:00,pick")[0].end_s == 3600
