"""The frame editor in a real browser, on a server of its own. One browser serves all of these."""

import signal
from contextlib import contextmanager

import pytest
from browser import new_page, running, status_of, wait_until
from decided import ACCEPTED, DOUBTFUL, REJECTED, decided_run, write_photos
from editing import EditorPage
from footage import numbered, write_video
from PIL import Image
from places import SUPPORT
from reviewing import accepted_on, answer, draw, ids_on

from labelfactory.labeling.templates.folder import load_templates
from labelfactory.labeling.templates.picked import read_picked
from labelfactory.review.history import history

pytestmark = pytest.mark.slow

SURE, UNSURE, FAR = (10, 10, 40, 40), (60, 10, 90, 40), (110, 50, 140, 80)
EMPTY = (10, 55, 50, 85)
CLASSES = ("gear", '<img src=x onerror="document.title=1">', *(f"part {number}" for number in range(10)))


@pytest.fixture(scope="module")
def browser():
    with new_page() as page:
        yield page.context.browser


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1024, "height": 600}) as context:
        yield context.new_page()


@pytest.fixture
def run(tmp_path):
    write_photos(tmp_path / "media", ["a.png", "b.png", "c.png"])
    rows = [(SURE, 0, ACCEPTED), (UNSURE, 0, DOUBTFUL), (FAR, 1, DOUBTFUL), (EMPTY, 0, REJECTED)]
    return decided_run(tmp_path, lambda *_: rows, CLASSES)


@contextmanager
def serving(run, port=0):
    with running(run.folder.parent / "log", run.folder, port, program=[str(SUPPORT / "run_editor.py")]) as server:
        yield server


@pytest.fixture
def editor(run, page):
    with serving(run) as server:
        yield EditorPage.at(page, server.address, "list=chosen")


def judged(run, position=0):
    """People's boxes on a frame, to the pixel, each with its class or None."""
    decisions = run.decisions()
    source, frame = list(decisions.frames())[position]
    verdicts = decisions.verdicts.by_frame.get((source.digest, frame.index), [])
    return {tuple(map(round, own.corners)): own.class_id for own in verdicts}


def test_each_gesture_is_in_the_log_at_once_and_can_be_undone_and_redone(editor, run):
    editor.says("3 boxes, 2 doubtful")
    editor.drag(*EMPTY)
    editor.press("2", "Escape")
    editor.click(25, 25)  # It selects, though a box has just been drawn.
    editor.press("ArrowRight", "Shift+ArrowDown", "Tab", "Delete", "Tab", "/", *"part 9", "Enter")
    editor.saved()
    after = {EMPTY: 1, (11, 10, 41, 41): 0, UNSURE: None, FAR: 11}
    assert (judged(run), len(history(run))) == (after, 6)
    editor.press(*"u" * 6)
    editor.says("Undone: a drawn box")
    editor.saved()
    assert judged(run) == {}
    editor.press("u")
    editor.says("nothing to undo")
    editor.press(*["Control+y"] * 6)
    editor.saved()
    assert judged(run) == after
    editor.says(CLASSES[1], "#classes")
    assert not editor.page.locator("img").count()


def test_a_selected_box_is_moved_and_resized_and_a_drag_over_a_suggestion_replaces_it(editor, run):
    editor.click(25, 25)
    editor.drag(25, 25, 25, 70)
    editor.drag(40, 85, 50, 90)
    editor.drag(108, 48, 136, 78)
    editor.drag(100, 20, 100.5, 45)  # A slip of the hand.
    editor.click(75, 25, button="right")
    editor.saved()
    assert [(tuple(map(round, box)), class_id) for box, class_id in accepted_on(run)] == [
        ((10, 55, 50, 90), 0),
        ((108, 48, 136, 78), 1),
    ]
    editor.page.reload()
    editor.ready().says("2 boxes", "#tally")


def test_enter_completes_what_was_seen_and_opening_the_frame_again_makes_suggestions_of_it(editor, run):
    editor.press("Tab", "a", "h", "Enter")
    editor.says("Press Enter again")
    editor.page.evaluate(
        "async () => { for (const _ of [1, 2]) { dispatchEvent(new KeyboardEvent('keydown', { key: 'Enter' }));"
        "await new Promise((done) => setTimeout(done, 20)); } }"
    )
    editor.says("Frame 2 of 3")
    editor.says("The last frame was 100% right already")
    assert (judged(run), len(run.decisions().verdicts.complete)) == ({SURE: 0, UNSURE: 0, FAR: 1}, 1)
    editor.press("p")
    editor.says("This frame is complete")
    editor.page.reload()
    editor.ready().press("o")
    editor.says("3 boxes, 1 doubtful")
    editor.saved()
    assert (judged(run), run.decisions().verdicts.complete) == ({UNSURE: 0}, {})


def test_the_last_frames_boxes_are_copied_as_suggestions_that_outlast_a_reload(editor, run):
    editor.press("x")
    editor.drag(*EMPTY)
    editor.press("Enter")
    editor.says("Frame 2 of 3")
    editor.press("c")
    editor.says("Copied 2 boxes")
    editor.saved()
    editor.page.reload()
    editor.ready().says("2 boxes", "#tally")
    assert judged(run, 1) == {}
    editor.press("Enter")
    editor.says("Frame 3 of 3")
    editor.saved()
    assert judged(run, 1) == {SURE: 0, EMPTY: 0}
    editor.press("u")
    editor.says("Frame 2 of 3")
    editor.saved()
    assert judged(run, 1) == {}


def test_an_edit_outlasts_a_closed_tab_and_a_killed_server_and_its_frame_keeps_its_suggestions(run, page):
    with serving(run) as server:
        editor = EditorPage.at(page.context.new_page(), server.address, "list=chosen")
        editor.drag(*EMPTY)
        editor.page.close()
        wait_until(lambda: judged(run))
        editor = EditorPage.at(page, server.address, "list=chosen")
        server.send(signal.SIGSTOP)
        editor.click(25, 25, button="right")
        server.send(signal.SIGKILL)
        editor.says("labelfactory has stopped")
        editor.says("Not saved yet")
    assert judged(run) == {EMPTY: 0}
    with serving(run, server.origin.rpartition(":")[2]) as server:
        EditorPage.at(page, server.address, "list=chosen").says("3 boxes, 2 doubtful")
    assert judged(run) == {EMPTY: 0, SURE: None}


def test_a_frame_is_not_completed_over_a_box_from_elsewhere_or_with_a_bad_box(editor, run):
    editor.page.wait_for_timeout(500)
    draw(run, 0, EMPTY, 0, "second")
    answer(run, {ids_on(run)[2]: "bad box"})
    editor.press("Enter")
    editor.says("Not saved: this frame has been changed elsewhere")
    editor.says("Frame 1 of 3")
    editor.says("4 boxes")
    editor.press("Enter")
    editor.says("marked as a bad box")
    assert not run.decisions().verdicts.complete
    editor.drag(125, 65, 128, 67)
    editor.press("Enter")
    editor.says("Frame 2 of 3")
    editor.saved()
    assert (judged(run)[113, 52, 143, 82], len(run.decisions().verdicts.complete)) == (1, 1)


@pytest.mark.parametrize(("size", "theme"), [((1024, 600), "light"), ((1920, 1080), "dark")])
def test_zooming_keeps_boxes_true_and_everything_fits_the_window(editor, run, size, theme):
    page = editor.page
    page.set_viewport_size(dict(zip(("width", "height"), size, strict=True)))
    page.emulate_media(color_scheme=theme)
    page.locator(f"html[data-theme={theme}]").wait_for()
    page.wait_for_timeout(200)
    before = editor.point(30, 70)
    page.mouse.move(*before)
    page.mouse.wheel(0, -200)
    wait_until(lambda: page.wait_for_timeout(50) or editor.point(50, 70)[0] - before[0] > size[0] / 160 * 20)
    editor.drag(30, 70, 40, 72, button="middle")
    assert editor.point(30, 70) != pytest.approx(before, abs=5)
    editor.drag(20, 60, 45, 80)
    editor.press("b", "f", "?")
    editor.saved()
    assert judged(run) == {(20, 60, 45, 80): 0}
    assert "brightness" in page.locator("canvas").first.get_attribute("style")
    for part in page.locator("header > :visible, footer > :visible, #advice, #view, #help").all():
        area = part.bounding_box()
        assert (area["x"] + area["width"] <= size[0], area["y"] + area["height"] <= size[1]) == (True, True)


def test_templates_pick_takes_a_new_class_steps_through_video_and_shows_earlier_work(page, tmp_path):
    def shade():
        return page.locator("canvas").first.evaluate("(own) => own.toDataURL()")

    write_video(tmp_path / "media" / "take.mp4", [numbered(at) for at in range(30)])
    out = tmp_path / "crops"
    words = ["templates", "pick", tmp_path / "media", "--out", out, "--class", "nut", "--no-suggestions", "--frames"]
    with running(tmp_path / "log", *words, 4) as server:
        assert {status_of(f"{server.origin}/{path}") for path in ("", "labelfactory/editor/state")} == {403}
        editor = EditorPage.at(page, server.address)
        own = shade()
        editor.press(".", ".")
        editor.says("2 frames later")
        wait_until(lambda: shade() != own)
        editor.press("Escape")
        wait_until(lambda: shade() == own)
        editor.press("k", *"../up", "Enter")
        editor.says("cannot be a folder's name")
        editor.press("k", *"M2.5 screw", "Enter")
        editor.says("New boxes are M2.5 screw")
        editor.drag(10, 10, 40, 30)
        editor.press("Enter")
        editor.says("Frame 2 of 4")
        editor.press("1")
        editor.drag(20, 10, 50, 30)
        editor.press("Escape")
        server.send(signal.SIGINT)
        assert "labelfactory expand" in server.finish()
    assert [(frame.complete_for, [box.name for box in frame.boxes]) for frame in read_picked(out)] == [
        (["M2.5 screw", "nut"], ["M2.5 screw"]),
        ([], ["nut"]),
    ]
    assert list(load_templates(out).classes) == ["M2.5 screw", "nut"]
    assert [Image.open(crop).size for crop in out.glob("*/*.png")] == [(30, 20)] * 2
    with running(tmp_path / "log", *words, 1) as server:
        editor = EditorPage.at(page, server.address)
        editor.says("1 frame complete")
        editor.says("1 box", "#tally")
