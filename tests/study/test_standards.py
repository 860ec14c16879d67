"""Standard times, their spreadsheet, and why cycles vary."""

import re
from dataclasses import replace
from types import SimpleNamespace

import openpyxl
import pytest
from test_study import shift, studied

from labelfactory.core.errors import InputError
from labelfactory.core.steps import Step
from labelfactory.study.studying import study

UNIT = [("pick", 2), ("fit", 5), ("screw", 3), ("pack", 2)]


def in_a_row(steps, video="bench.mp4", **names):
    rows, start = [], 0
    for label, seconds in steps:
        rows.append(Step(video, start, start := start + seconds, label, **names))
    return rows


@pytest.mark.parametrize(
    ("steps", "settings", "standard_s"),
    [
        ((UNIT * 5 + [("refill", 30)]) * 4, {}, 18),
        ((UNIT * 4 + [*UNIT[:1], ("fit", 2), ("refill", 30), ("fit", 3), *UNIT[2:]]) * 4, {}, 18),
        ((UNIT * 2 + [("refill", 30)]) * 10, {"occasional": "refill"}, 27),
        ((UNIT * 2 + [("refill", 30)]) * 10, {}, 27),
        (((UNIT * 2 + [("refill", 30)]) * 2 + [("sweep", 4)]) * 5, {}, 28),
    ],
)
def test_occasional_work_is_spread_over_the_units(tmp_path, steps, settings, standard_s):
    found = studied(in_a_row(steps), tmp_path, rating=1, **settings)
    assert (found.cycles, found.median_cycle_s, found.unusual) == (20, 12, [])
    assert (found.overall.standard_time_s, found.standards[0].occasional_s) == (standard_s, standard_s - 12)


def test_a_check_within_every_third_unit_is_occasional(tmp_path):
    found = studied(in_a_row((UNIT * 2 + UNIT[:3] + [("gauge", 9)] + UNIT[3:]) * 6), tmp_path, rating=1)
    assert (found.cycles, found.median_cycle_s, found.overall.standard_time_s) == (18, 12, 15)


def said_by_study(folder):
    said = []
    study(folder / "steps.csv", folder / "study", progress=SimpleNamespace(say=said.append))
    return " ".join(said)


@pytest.mark.parametrize("repeats", [2, 6])
def test_the_study_says_what_it_took_for_occasional_and_can_be_told_otherwise(tmp_path, repeats):
    assert studied(in_a_row((UNIT * repeats + [("box", 6)]) * 5), tmp_path, regular="box").cycles == 5
    assert "spread over the units: box." in said_by_study(tmp_path)


def test_a_step_that_opens_the_recording_stays_in_the_cycle_and_the_doubt_is_told(tmp_path):
    assert studied(in_a_row(([("load", 6)] + UNIT * 2) * 5), tmp_path).cycles == 5
    assert "name load with --occasional" in said_by_study(tmp_path)


@pytest.mark.parametrize(
    ("steps", "missing", "left_out"),
    [
        (UNIT * 4 + UNIT[:3] + [("background", 60)], [["pack"]], 0),
        ([("background", 60)] + UNIT[1:] + UNIT * 4, [["pick"]], 0),
        (UNIT * 4 + UNIT[:3], [], 1),
        (UNIT * 4 + UNIT[:3] + [("pack", 0.5)], [], 1),
    ],
)
def test_a_step_is_missing_only_where_the_recording_went_on(tmp_path, steps, missing, left_out):
    found = studied(in_a_row(steps), tmp_path, rating=1, first="pick")
    assert ([own.missing for own in found.irregular], len(found.left_out)) == (missing, left_out)
    assert found.overall.standard_time_s == 12


def test_a_change_of_product_cuts_nothing_off(tmp_path):
    steps = [replace(own, product="AB"[at >= 15]) for at, own in enumerate(in_a_row(UNIT * 3 + UNIT[:3] + UNIT * 3))]
    assert [own.missing for own in studied(steps, tmp_path).irregular] == [["pack"]]


def test_a_cycle_with_a_repeat_missing_is_flagged_and_left_out_of_the_standard(tmp_path):
    def unit(*screws):
        return [("pick", 20), *(("screw", seconds) for seconds in screws), ("pack", 20)]

    found = studied(in_a_row(unit(1, 1, 1) * 4 + unit(1, 1) + unit(2, 1) + unit(1, 1, 1)), tmp_path, rating=1)
    assert ([own.missing for own in found.irregular], found.overall.standard_time_s) == ([["screw"]], 43)


@pytest.fixture
def rated(tmp_path):
    """The slower person takes a quarter longer, and is rated to match, except at a step that a machine paces."""
    slow = [(label, seconds * (1 if label == "screw" else 1.25)) for label, seconds in UNIT]
    steps = in_a_row(UNIT * 3 + [("refill", 6)], subject="quick") + in_a_row(slow * 3, "b.mp4", subject="slow")
    (tmp_path / "ratings.csv").write_text("Subject;Step;Rating\nSlow;;80%\n;screw;100\n")
    return steps, {"ratings": tmp_path / "ratings.csv", "allowance": 0.1, "value_adding": ["fit"], "takt_s": 13}


@pytest.mark.parametrize("pseudonymise", [False, True])
def test_ratings_by_subject_and_step_give_one_standard(tmp_path, rated, pseudonymise):
    found = studied(rated[0], tmp_path, **rated[1], pseudonymise=pseudonymise)
    (standard,) = found.standards
    assert [own.standard_s for own in standard.elements] == pytest.approx([2.2, 5.5, 3.3, 2.2, 1.1])
    assert (standard.low_s, standard.high_s, standard.value_share) == pytest.approx((14.3, 14.3, 5 / 13))
    assert ("slow" in (tmp_path / "study/summary.json").read_text()) != pseudonymise


@pytest.mark.parametrize(
    ("row", "message"),
    [("slwo,,90", "row 2.*Did you mean 'slow'"), (",fit,900", "row 2: a rating is a percentage"), ("", "no rows")],
)
def test_a_wrong_rating_is_named(tmp_path, rated, row, message):
    rated[1]["ratings"].write_text(f"subject,step,rating\n{row}\n")
    with pytest.raises(InputError, match=message):
        studied(rated[0], tmp_path, **rated[1])


def test_a_standards_interval_and_the_cycles_still_needed_follow_students_t(tmp_path):
    (standard,) = studied(shift(["abcd"] * 5, stretch={(at, "a"): at - 1.5 for at in range(5)}), tmp_path).standards
    # t = 2.776 for four degrees of freedom, the deviation is 1.581, and the mean 13.
    assert (standard.high_s, standard.still_needed) == (pytest.approx(13 + 2.776 * 1.581 / 5**0.5, abs=0.01), 46 - 5)


def calculated(book, sheet, cell):
    """The value of a formula of sums and products, worked out from the cells that it names."""
    if not str(value := book[sheet][cell].value).startswith("="):
        return value

    def filled_in(found):
        name, cells = found[1] or sheet, found[2].replace("$", "")
        if ":" in cells:
            return str([calculated(book, name, own.coordinate) for (own,) in book[name][cells]])
        return str(calculated(book, name, cells))

    functions = {"SUM": sum, "MAX": max, "SUMPRODUCT": lambda a, b: sum(map(lambda x, y: x * y, a, b))}
    return eval(re.sub(r"(?:(\w+)!)?(\$?[A-Z]\$?\d+(?::[A-Z]\d+)?)", filled_in, value[1:]), functions)


def test_the_spreadsheets_standards_follow_its_ratings_and_allowance(tmp_path, rated):
    studied(rated[0], tmp_path, **rated[1])
    book = openpyxl.load_workbook(tmp_path / "study/study.xlsx")
    assert [calculated(book, "Standards", f"E{at}") for at in range(2, 8)] == pytest.approx(
        [2.2, 5.5, 3.3, 2.2, 1.1, 14.3]
    )
    book["Settings"]["B2"], book["Ratings"]["G2"] = 0, 150
    assert [calculated(book, "Standards", cell) for cell in ("E2", "E7")] == pytest.approx([2.5, 13.5])


def test_the_report_ranks_the_causes_and_leads_to_the_videos(tmp_path, rated):
    (tmp_path / "films").mkdir()
    for name in ("bench.mp4", "b.mp4"):
        (tmp_path / "films" / name).touch()
    variance = studied(rated[0], tmp_path, **rated[1], videos=tmp_path / "films").variance
    assert [(own.step, own.share) for own in variance.steps[:1]] == [("fit", pytest.approx(5 / 9, abs=1e-3))]
    assert [(own.name, own.share) for own in variance.factors] == [("subject", 1)]
    page = (tmp_path / "study/report.html").read_text()
    assert ('href="../films/bench.mp4#t=12.00,24.00"' in page, page.count("<video"), "3 cycles went over" in page) == (
        True,
        6,
        True,
    )
    studied(rated[0], tmp_path, videos=tmp_path / "films", pseudonymise=True)
    assert ".mp4" not in (tmp_path / "study/report.html").read_text()


def test_a_video_that_is_absent_is_named_and_a_folder_with_none_of_them_is_refused(tmp_path, rated):
    (films := tmp_path / "films").mkdir()
    (films / "b.mp4").touch()
    studied(rated[0], tmp_path, videos=films)
    page = (tmp_path / "study/report.html").read_text()
    assert ("No video was found for bench." in page, "../films/b.mp4#t=" in page) == (True, True)
    (films / "b.mp4").rename(films / "c.mp4")
    with pytest.raises(InputError, match=r"there is no 'bench\.mp4'"):
        studied(rated[0], tmp_path, videos=films)


@pytest.mark.parametrize("pseudonymise", [False, True])
def test_a_step_is_rated_for_whoever_did_it(tmp_path, pseudonymise):
    doers = {"pack": "packer", "refill": "runner"}
    steps = [replace(own, subject=doers.get(own.label, "fitter")) for own in in_a_row(UNIT * 5 + [("refill", 30)])]
    (ratings := tmp_path / "ratings.csv").write_text("subject,rating\npacker,150\nrunner,50\n")
    (standard,) = studied(steps, tmp_path, ratings=ratings, pseudonymise=pseudonymise).standards
    assert ([own.standard_s for own in standard.elements], standard.standard_s) == ([2, 5, 3, 3, 3], 16)


@pytest.mark.parametrize("header", ["operator,step,rating", "subject,label,rating"])
def test_a_rating_is_not_given_to_all_because_its_column_has_another_name(tmp_path, rated, header):
    rated[1]["ratings"].write_text(f"{header}\nslow,fit,80\n")
    with pytest.raises(InputError, match=r"column '(operator|label)', and none called (subject|step)"):
        studied(rated[0], tmp_path, **rated[1])


def test_other_work_in_a_table_of_cycles_is_occasional(tmp_path):
    steps = in_a_row([*[("cycle", 12)] * 6, ("refill", 30), *[("cycle", 12)] * 4])
    found = studied(steps, tmp_path, rating=1)
    assert (found.cycles, found.overall.standard_time_s) == (10, 15)


def test_a_product_that_lacks_the_named_first_step_still_gets_a_standard(tmp_path):
    steps = in_a_row(UNIT * 3, product="A") + in_a_row(UNIT[1:] * 3, "b.mp4", product="B")
    assert [own.standard_s for own in studied(steps, tmp_path, first="pick").standards] == [12, 10]


def test_a_video_beside_the_table_is_found_whatever_extension_the_table_gives(tmp_path):
    (tmp_path / "bench.mp4").touch()
    studied(in_a_row(UNIT * 3, "bench"), tmp_path)
    assert 'href="../bench.mp4#t=12.00,24.00"' in (tmp_path / "study/report.html").read_text()


def test_a_missing_repeat_is_found_where_each_recording_is_one_cycle(tmp_path):
    units = ([("pick", 20), *[("screw", 1)] * screws, ("pack", 20)] for screws in (3, 3, 3, 2))
    found = studied([row for at, own in enumerate(units) for row in in_a_row(own, f"{at}.mp4")], tmp_path, rating=1)
    assert ([own.missing for own in found.irregular], found.overall.standard_time_s) == ([["screw"]], 43)
