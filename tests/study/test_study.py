"""Time studies, and step tables from other programs."""

import json
import re
from dataclasses import replace

import numpy as np
import openpyxl
import pytest

import labelfactory as lf
from labelfactory.core.errors import InputError
from labelfactory.core.steps import Step, read_steps, write_steps
from labelfactory.report.charts import Axis
from labelfactory.segmentation.importing import import_steps
from labelfactory.study.studying import StudySettings, study

SECONDS = {"a": 2, "b": 5, "c": 3, "d": 1}


def shift(cycles, video="shift", subject="", stretch=None):
    """Each cycle is a string of labels. A step is followed by half a second's pause, and a cycle by two."""
    steps, now = [], 0
    for number, cycle in enumerate(cycles):
        for label in cycle:
            seconds = SECONDS[label] + (stretch or {}).get((number, label), 0)
            steps.append(Step(video, now, now + seconds, label, subject))
            now += seconds + 0.5
        now += 1.5
    return steps


def studied(steps, folder, **settings):
    write_steps(folder / "steps.csv", steps)
    return study(folder / "steps.csv", folder / "study", StudySettings(**settings))


def with_doubts(folder, steps, doubt, is_doubted):
    rows = [f"{s.video},{s.start_s},{s.end_s},{s.label},{doubt * is_doubted(at, s)}" for at, s in enumerate(steps)]
    (folder / "steps.csv").write_text("\n".join(["video,start_s,end_s,label,doubt", *rows]))
    return study(folder / "steps.csv", folder / "study", StudySettings(rating=1))


@pytest.mark.parametrize(("doubt", "standard_s"), [("not sure", 12.5), ("even share", 11.5)])
def test_a_step_time_that_was_not_measured_is_not_counted(tmp_path, doubt, standard_s):
    steps = shift(["abcd"] * 4, stretch={(1, "b"): -4})
    found = with_doubts(tmp_path, steps, doubt, lambda at, _: at == 5)
    assert (found.cycles, found.overall.steps["b"].count, found.overall.steps["b"].min_s) == (4, 3, 5)
    assert ([own.note for own in found.irregular], found.overall.standard_time_s) == (["Not measured: b."], standard_s)


def test_a_step_that_was_never_measured_has_no_time_and_a_table_of_only_those_is_refused(tmp_path):
    found = with_doubts(tmp_path, shift(["abcd"] * 4), "even share", lambda _, step: step.label == "b")
    assert (list(found.overall.steps), found.overall.bottleneck) == (list("acd"), "c")
    with pytest.raises(InputError, match="no step whose time was measured"):
        with_doubts(tmp_path, shift(["abcd"] * 4), "even share", lambda *_: True)


def test_the_figures_of_a_continuous_recording(tmp_path):
    steps = shift(["cd", *["abcd"] * 6, "acd", "acbd", "abcd", "a"], stretch={(3, "c"): 20})
    found = studied(steps, tmp_path, rating=1.1, allowance=0.1)
    assert (found.cycles, found.median_cycle_s, found.order, len(found.left_out)) == (9, 12.5, list("abcd"), 2)
    assert (found.overall.bottleneck, found.overall.idle.median_s, found.between_cycles.median_s) == ("b", 1.5, 2)
    assert [(own.missing, len(own.reordered)) for own in found.irregular] == [(["b"], 0), ([], 1)]
    assert "+20.0 s in c" in found.unusual[0].note
    assert found.overall.standard_time_s == pytest.approx(12.5 * 1.1 * 1.1)


def test_the_cycles_needed_follow_the_textbook_formula(tmp_path):
    found = studied(shift(["abcd"] * 5, stretch={(at, "a"): at - 1.5 for at in range(5)}), tmp_path)
    # t = 2.776 for four degrees of freedom, the deviation is 1.581, and the mean 13.
    assert found.overall.cycle.needed == np.ceil((2.776 * 1.581 / (0.05 * 13)) ** 2)


@pytest.mark.parametrize("seed", range(8))
def test_cycles_are_found_despite_skipped_steps_and_a_label_that_comes_twice(tmp_path, seed):
    random, order = np.random.default_rng(seed), ("abcd", "abcbd")[seed % 2]
    cycles = [order.replace(str(random.choice(["a", "d"])), "") if at % 5 == 2 else order for at in range(20)]
    found = studied(shift(cycles), tmp_path)
    assert (found.cycles, "".join(found.order), len(found.irregular)) == (20, order, 4)


def test_steps_that_repeat_within_a_cycle_do_not_split_it(tmp_path):
    assert studied(shift([f"a{'bc' * (2 + at % 4)}d" for at in range(12)]), tmp_path).cycles == 12
    write_steps(tmp_path / "steps.csv", [step for name in "123" for step in shift(["ababab"], name)])
    (tmp_path / "steps.csv").write_text((tmp_path / "steps.csv").read_text().replace("video", "cycle"))
    assert study(tmp_path / "steps.csv", tmp_path / "study").cycles == 3


def test_the_timing_error_is_against_the_true_table(tmp_path):
    write_steps(tmp_path / "truth.csv", shift(["abcd"] * 3))
    late = [replace(own, end_s=own.end_s + 0.4) if own.label == "d" else own for own in shift(["abcd"] * 3)]
    error = studied(late, tmp_path, truth=tmp_path / "truth.csv").timing_error
    assert (error.cycle.bias_s, error.steps["d"].mean_absolute_share, error.steps["a"].bias_s) == (0.4, 0.4, 0)


def test_names_are_hidden_in_every_file_and_labels_stay_text(tmp_path):
    steps = shift(["abcd", "abd"], "night-shift", "lead-hand") + shift(["abcd"] * 2, "day-shift", "trainee")
    steps = [replace(own, label="=1+1<b>") if own.label == "a" else own for own in steps]
    assert len(studied(steps, tmp_path, pseudonymise=True).by_subject) == 2
    cells = [c for sheet in openpyxl.load_workbook(tmp_path / "study" / "study.xlsx") for row in sheet for c in row]
    assert {cell.data_type for cell in cells if cell.value == "=1+1<b>"} == {"s"}
    page, summary = ((tmp_path / "study" / name).read_text() for name in ("report.html", "summary.json"))
    assert "1<b>" not in page
    everything = page + summary + str([cell.value for cell in cells])
    assert not any(name in everything for name in ("night-shift", "lead-hand", "day-shift", "trainee"))


def test_overlaps_are_refused_by_row_and_another_report_is_not_overwritten(tmp_path, cli):
    (tmp_path / "steps.csv").write_text("cycle,start_s,end_s,label\n1,0,5,a\n2,0,5,a\n1,4,9,b\n")
    assert "row 4 starts at 4 s" in cli("study", tmp_path / "steps.csv", "--out", tmp_path / "study", code=2).stderr
    (tmp_path / "study").mkdir(exist_ok=True)
    (tmp_path / "study" / "report.html").write_text("mine")
    with pytest.raises(InputError, match="would be overwritten"):
        studied(shift(["abcd"]), tmp_path)


def spans_of(path):
    return [(step.video, step.start_s, step.end_s, step.label) for step in read_steps(path)]


def test_an_elan_tier_is_imported_with_its_offset(tmp_path, cli):
    def tier(name, label):
        timed = f'<ALIGNABLE_ANNOTATION ANNOTATION_ID="{name}" TIME_SLOT_REF1="t1" TIME_SLOT_REF2="t2">'
        value = f"<ANNOTATION_VALUE>{label}</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION>"
        return f'<TIER TIER_ID="{name}"><ANNOTATION>{timed}{value}</ANNOTATION></TIER>'

    (tmp_path / "a.eaf").write_text(
        '<?xml version="1.0" encoding="UTF-8"?><ANNOTATION_DOCUMENT><HEADER>'
        '<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/films/line%203.mp4" TIME_ORIGIN="500"/></HEADER><TIME_ORDER>'
        '<TIME_SLOT TIME_SLOT_ID="t1" TIME_VALUE="0"/><TIME_SLOT TIME_SLOT_ID="t2" TIME_VALUE="2250"/></TIME_ORDER>'
        f"{tier('steps', 'pick')}{tier('notes', 'dark')}</ANNOTATION_DOCUMENT>"
    )
    with pytest.raises(InputError, match="tiers steps, notes"):
        import_steps([tmp_path / "a.eaf"], tmp_path / "steps.csv")
    cli("steps", "import", tmp_path / "a.eaf", "--out", tmp_path / "steps.csv", "--tier", "steps")
    assert spans_of(tmp_path / "steps.csv") == [("line 3.mp4", 0.5, 2.75, "pick")]


def test_label_studio_frames_count_from_one_and_include_the_last(tmp_path):
    result = {"from_name": "steps", "value": {"ranges": [{"start": 1, "end": 50}], "timelinelabels": ["pick"]}}
    task = {"data": {"video": "/data/upload/1/0a1b2c3d-line3.mp4"}, "annotations": [{"result": [result]}]}
    (tmp_path / "export.json").write_text(json.dumps([task]))
    with pytest.raises(InputError, match="Give --fps"):
        import_steps([tmp_path / "export.json"], tmp_path / "steps.csv")
    import_steps([tmp_path / "export.json"], tmp_path / "steps.csv", fps=25)
    assert spans_of(tmp_path / "steps.csv") == [("line3.mp4", 0, 2, "pick")]


def test_two_cameras_videos_of_one_name_are_imported_apart(tmp_path):
    result = {"from_name": "steps", "value": {"start": 0, "end": 2, "labels": ["pick"]}}
    addresses = [f"/data/local-files/?d=plant/{name}" for name in ("top/0001.mp4", "side/0001.MOV", "top/0002.mp4")]
    addresses += [f"/upload/1/{digits * 8}-a.mp4" for digits in "01"]
    tasks = [{"data": {"video": address}, "annotations": [{"result": [result]}]} for address in addresses]
    (tmp_path / "export.json").write_text(json.dumps(tasks))
    steps = import_steps([tmp_path / "export.json"], tmp_path / "steps.csv")
    expected = ["top/0001.mp4", "side/0001.MOV", "0002.mp4", "00000000/a.mp4", "11111111/a.mp4"]
    assert [step.video for step in steps] == expected


@pytest.mark.parametrize(
    ("greatest", "labels"),
    [
        (92, "0 20 40 60 80 100"),
        (29, "0 10 20 30"),
        (1, "0 0.2 0.4 0.6 0.8 1"),
        (0.13, "0 0.05 0.1 0.15"),
        (2600, "0 1,000 2,000 3,000"),
    ],
)
def test_an_axis_has_round_ticks_that_reach_the_greatest_value(greatest, labels):
    assert [label for _, label in Axis.reaching(greatest).ticks] == labels.split()


def test_the_report_keeps_subjects_and_products_apart(tmp_path):
    steps = [
        replace(own, product=f"type {at % 2}")
        for at in range(4)
        for own in shift(["abcd"], f"v{at}", f"person {at // 2}")
    ]
    studied(steps, tmp_path)
    tables = re.findall("<table.*?</table>", (tmp_path / "study" / "report.html").read_text(), re.DOTALL)
    named = [("person 0" in own, "type 0" in own) for own in tables if "person" in own or "type" in own]
    assert named == [(True, False), (False, True), (True, True), (True, False), (False, True)]


def test_a_spreadsheet_is_replaced_only_until_someone_edits_it(tmp_path):
    studied(shift(["abcd"]), tmp_path)
    assert studied(shift(["abcd"] * 2), tmp_path).cycles == 2
    book = openpyxl.load_workbook(path := tmp_path / "study" / "study.xlsx")
    book.create_sheet("notes")
    book.save(path)
    with pytest.raises(InputError, match="someone's corrections"):
        studied(shift(["abcd"]), tmp_path)
    assert "notes" in openpyxl.load_workbook(path)


def test_a_study_takes_strings_and_shows_as_a_table_whose_labels_stay_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels = {"a": "<i>pick", "d": "waiting"}
    write_steps("steps.csv", [replace(own, label=labels.get(own.label, own.label)) for own in shift(["abcd"])])
    found = lf.time_study("steps.csv", "study", lf.StudySettings(idle="waiting", truth="steps.csv"))
    assert (found.order, found.timing_error.cycle.bias_s) == (["<i>pick", "b", "c"], 0)
    assert all(text in found._repr_html_() for text in ("1 cycle,", "<td>&lt;i&gt;pick</td><td>1</td><td>2.0</td>"))
    assert json.loads((tmp_path / "study" / "summary.json").read_text())["aim"]["confidence"] == 0.95


def test_imported_labels_that_differ_only_in_case_or_spaces_become_one(tmp_path):
    values = [
        {"start": at, "end": at + 1, "labels": [own]} for at, own in enumerate(["pick up", "pick\nup", "Pick up"])
    ]
    results = [{"from_name": "steps", "value": value} for value in values]
    (tmp_path / "export.json").write_text(
        json.dumps([{"data": {"video": "a.mp4"}, "annotations": [{"result": results}]}])
    )
    import_steps([tmp_path / "export.json"], tmp_path / "steps.csv")
    assert {step.label for step in read_steps(tmp_path / "steps.csv")} == {"pick up"}
