"""The timeline editor: its table on disk, and its page in a real browser."""

import signal
from collections import Counter
from dataclasses import replace

import pytest
from browser import PATIENCE_S, new_page, running, status_of, wait_until
from footage import belt_with, write_video
from playwright.sync_api import expect

from labelfactory.core.errors import InputError
from labelfactory.core.steps import Step, read_steps
from labelfactory.station.editor.table import EditedTable
from labelfactory.study.studying import study

MARKED = [Step("a.mp4", 0, 2.1, "pick", "Night shift"), Step("a.mp4", 2.1, 4.1, "fit", "Night shift")]
FILLED = [Step("a.mp4", 2 * at, 2 * at + 2, ("pick", "fit")[at % 2], confidence=0.5) for at in range(4)]


@pytest.fixture
def opened(tmp_path):
    for name in ("a.mp4", "b.mp4"):
        (tmp_path / name).touch()
    return lambda media="": EditedTable(tmp_path / "steps.csv", tmp_path / media)


def filled_table(opened):
    table = opened()
    table.save("a.mp4", MARKED, table.revision("a.mp4"), "tab", 1)
    table.choose_cycle("a.mp4", 0)
    table.put_filled(FILLED)
    return table


def spans_of(path):
    return [(step.start_s, step.end_s, step.label, step.confidence) for step in read_steps(path)]


def test_filled_rows_meet_the_marked_ones_and_take_their_subject(opened):
    table = filled_table(opened)
    assert spans_of(table.path)[1:] == [(2.1, 4.1, "fit", None), (4.1, 6, "pick", 0.5), (6, 8, "fit", 0.5)]
    assert {step.subject for step in read_steps(table.path)} == {"Night shift"}
    assert (len(opened().filled("a.mp4")), len(opened().cycle_rows())) == (2, 2)


def test_a_filled_row_that_was_changed_in_a_spreadsheet_is_never_filled_again(opened):
    table = filled_table(opened)
    table.path.write_text(table.path.read_text().replace("6,8,fit", "6,7.5,rework"))
    table.put_filled([])
    assert spans_of(table.path)[2:] == [(6, 7.5, "rework", 0.5)]


def test_a_table_with_notes_is_copied_first_and_other_videos_keep_their_rows(opened, tmp_path):
    (tmp_path / "steps.csv").write_text(mine := "video;start_s;end_s;label;note\na;0;1;Pick;slow\nb.mp4;0;1;Pick;\n")
    table = opened("a.mp4")
    table.save("a", [Step("a", 0, 2, "pick")], table.revision("a"), "tab", 1)
    assert (tmp_path / "steps.before-editing.csv").read_text() == mine
    assert [(s.video, s.end_s, s.label) for s in read_steps(table.path)] == [("a", 2, "Pick"), ("b.mp4", 1, "Pick")]


def test_an_edit_that_is_stale_overtaken_or_overlapping_changes_nothing(opened):
    table = opened()
    first = table.revision("a.mp4")
    table.save("a.mp4", MARKED, first, "tab", 2)
    table.save("a.mp4", MARKED[:1], first, "tab", 1)
    with pytest.raises(InputError, match="Another tab"):
        table.save("a.mp4", [], first, "other tab", 1)
    with pytest.raises(InputError, match="cannot overlap"):
        table.save("a.mp4", [MARKED[0], replace(MARKED[1], start_s=1)], first, "tab", 3)
    assert len(read_steps(table.path)) == 2


def test_the_pattern_is_one_cycle_of_the_run_at_the_playhead(opened):
    table = opened()
    rows = [Step("a.mp4", 0, 1, "stray"), *(Step("a.mp4", 60 + at, 61 + at, own) for at, own in enumerate("abacabac"))]
    table.save("a.mp4", rows, table.revision("a.mp4"), "tab", 1)
    assert [step.label for step in table.choose_cycle("a.mp4", 70)] == list("abac")


def test_the_marked_cycle_is_remembered_for_a_video_whose_accent_is_spelt_as_on_macos(opened, tmp_path):
    (tmp_path / "e\u0301quipe.mp4").touch()
    table = opened()
    (name,) = set(table.videos) - {"a.mp4", "b.mp4"}
    table.save(name, [replace(step, video=name) for step in MARKED], table.revision(name), "tab", 1)
    table.choose_cycle(name, 0)
    assert len(opened().cycle_rows()) == 2


def test_a_study_takes_its_cycle_from_the_marked_one_wherever_the_recording_began(opened):
    table, labels = opened(), [*"bababc", *"abababc" * 3, *"aba"]
    rows = [Step("a.mp4", at, at + 1, label, confidence=0.5) for at, label in enumerate(labels[2:])]
    table.save("a.mp4", [replace(own, confidence=None) for own in rows[4:11]], table.revision("a.mp4"), "tab", 1)
    table.choose_cycle("a.mp4", 5)
    table.put_filled(rows)
    assert study(table.path, table.path.parent / "study").order == list("abababc")


@pytest.fixture
def days(tmp_path):
    """Two videos of one name, of which the first has been marked and filled in."""
    for day in ("monday", "tuesday"):
        (tmp_path / day).mkdir()
        (tmp_path / day / "a.mp4").write_text(day)

    def opened(media="monday"):
        return EditedTable(tmp_path / "steps.csv", tmp_path / media)

    filled_table(opened)
    return opened


@pytest.mark.parametrize("media", ["tuesday", "tuesday/a.mp4", ""])
def test_another_video_of_the_same_name_gets_rows_of_its_own(days, tmp_path, media):
    table = days(media)
    assert table.kept["tuesday/a.mp4"] == []
    table.save("tuesday/a.mp4", [Step("tuesday/a.mp4", 0, 9, "pick")], table.revision("tuesday/a.mp4"), "tab", 1)
    assert Counter(step.video for step in read_steps(table.path)) == {"monday/a.mp4": 4, "tuesday/a.mp4": 1}
    assert table.folder == tmp_path
    (tmp_path / "monday").rename(tmp_path / "archive")
    assert (len(days("archive").filled("monday/a.mp4")), len(days("archive").cycle_rows())) == (2, 2)


def test_a_video_that_was_replaced_is_refused_unless_the_table_is_new_too(days, tmp_path):
    (tmp_path / "monday/a.mp4").write_text("a week later")
    with pytest.raises(InputError, match="not the video whose steps"):
        days()
    (tmp_path / "steps.csv").write_text("video,start_s,end_s,label\na.mp4,0,7,weld\n")
    assert len(days().kept["a.mp4"]) == 1


def test_rows_that_name_another_folder_are_not_this_videos(days, tmp_path):
    (tmp_path / "steps.csv").write_text("video,start_s,end_s,label\nmonday/a.mp4,0,7,weld\n")
    assert days("tuesday/a.mp4").kept == {"tuesday/a.mp4": []}


def test_a_video_that_cannot_be_read_keeps_its_filled_rows(opened):
    table = filled_table(opened)
    table.put_filled([], unread={"a.mp4"})
    assert len(spans_of(table.path)) == 4


@pytest.mark.slow
def test_a_cycle_is_marked_by_keys_the_rest_is_filled_in_and_edits_are_saved_and_undone(tmp_path):
    kinds, table = ["gear", "cap", "tag"], tmp_path / "steps.csv"
    frames = [belt_with((kind, 10 + 5 * at, 20), size=(160, 96), side=50)[0] for kind in kinds for at in range(10)]
    # A browser cannot play this one as it is.
    write_video(tmp_path / "take.avi", frames * 3, rate=5, codec="mpeg4")
    with running(tmp_path / "log", "steps", "open", table, tmp_path) as server, new_page() as page:

        def press(*keys):
            for key in keys:
                page.keyboard.press(key)

        def saved(count, **rows):
            def is_there():
                page.wait_for_timeout(50)
                found = read_steps(table) if table.exists() else []
                return (
                    len(found) == count
                    and all(found[int(at[1:])].end_s == pytest.approx(end, abs=0.01) for at, end in rows.items())
                    and found
                )

            return wait_until(is_there)

        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.set_default_timeout(PATIENCE_S * 1000)
        page.goto(server.address)
        page.locator("body[data-video]").wait_for()
        page.locator("#whole").click(position={"x": 0, "y": 5})
        press("Shift+ArrowLeft", "s", *["Shift+ArrowRight", "Shift+ArrowRight", "e"] * 3, "n")
        page.keyboard.type("<i>pack")
        press("Enter")
        expect(page.locator("#steps")).to_contain_text("<i>pack")
        press("f")
        found = saved(9)
        assert [step.label for step in found] == ["step 1", "step 2", "<i>pack"] * 3
        assert [step.end_s for step in found] == pytest.approx(range(2, 20, 2), abs=0.25)
        assert [step.confidence is None for step in found] == [True] * 3 + [False] * 6
        expect(page.locator("#said")).to_contain_text("The least sure of 6 steps", timeout=PATIENCE_S * 1000)
        lane, edge = page.locator("#lane").bounding_box(), page.locator("[data-edge='4']").bounding_box()
        page.mouse.move(x := edge["x"] + 5, y := edge["y"] + 20)
        page.mouse.down()
        page.mouse.move(x + lane["width"] / 18, y, steps=3)
        page.mouse.up()
        moved = wait_until(lambda: page.wait_for_timeout(50) or ((end := read_steps(table)[1].end_s) > 4.9 and end))
        press(",")
        saved(9, _1=moved - 1 / 15)
        press("u", "u")
        saved(9, _1=4)
        assert (errors, status_of(f"{server.origin}/labelfactory/timeline/table")) == ([], 403)
        server.send(signal.SIGINT)
        assert "3 steps marked, and 6 filled in." in server.finish()
