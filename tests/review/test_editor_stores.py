"""What the editor's edits come to in a run's log and in a templates folder, with no browser."""

from contextlib import contextmanager
from itertools import count

import numpy as np
import pytest
from decided import ACCEPTED, DOUBTFUL, decided_run, write_photos
from footage import write_video
from PIL import Image
from places import unpack
from reviewing import accepted_on, answer, complete, ids_on
from run_editor import editor_on

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.progress import SILENT
from labelfactory.labeling.templates.folder import load_templates
from labelfactory.labeling.templates.picked import read_picked
from labelfactory.pipeline.picking import first_frames
from labelfactory.pipeline.review import freeze_test_set, undo
from labelfactory.review.editor.advice import advice_on
from labelfactory.review.editor.assistant import Assistant
from labelfactory.review.editor.editor import Editor
from labelfactory.review.editor.frames import EditorBox
from labelfactory.review.editor.run_store import RunStore
from labelfactory.review.editor.suggestions import Suggestions
from labelfactory.review.editor.tightening import Tightener
from labelfactory.review.history import history
from labelfactory.run.folder import Run

SURE, UNSURE, EMPTY = (10, 10, 40, 40), (60, 10, 90, 40), (10, 55, 50, 85)
NUMBERS = count(1)


class Page:
    """Holds one frame, and edits it as the browser does."""

    def __init__(self, editor, position=0):
        lists = editor.lists()
        self.editor, self.frame = editor, (lists.get("chosen") or lists["first"]).frames[position]
        opened = editor.open(self.frame)
        self.state, self.revision, self.name = opened.state, opened.revision, f"page {next(NUMBERS)}"

    def save(self, **change):
        state = self.state.model_copy(update=change)
        self.revision = self.editor.save(self.frame, state, self.revision, self.name, next(NUMBERS))
        self.state = state
        return self

    def change(self, at, **change):
        assert at in self.shown
        return self.save(
            boxes=[box.model_copy(update=change) if box.corners == at else box for box in self.state.boxes]
        )

    def draw(self, *corners, name="gear"):
        drawn = [EditorBox(id=f"d{next(NUMBERS)}", corners=own, name=name, state="own") for own in corners]
        return self.save(boxes=[*self.state.boxes, *drawn])

    @property
    def shown(self):
        return {box.corners: box.state for box in self.state.boxes if box.state != "deleted"}


@pytest.fixture
def run(tmp_path):
    write_photos(tmp_path / "media", [f"{number}.png" for number in range(6)])
    return decided_run(tmp_path, lambda *_: [(SURE, 0, ACCEPTED), (UNSURE, 0, DOUBTFUL)], ["gear", "nut"])


def said(run):
    return {(own.corners, own.class_id) for own in run.decisions().verdicts}


@contextmanager
def picking(folder, classes=("gear",), frames=3, media="media"):
    with first_frames([folder / media], folder / "crops", classes, frames, SILENT, suggests=False) as (editor, _):
        yield editor


def test_a_box_that_is_moved_far_is_one_box_after_a_restart_and_can_be_moved_back(run):
    Page(editor_on(run)).change(SURE, corners=EMPTY, state="own")
    assert said(run) == {(SURE, None), (EMPTY, 0)}
    page = Page(editor_on(run))
    assert page.shown == {EMPTY: "own", UNSURE: "doubtful"}
    page.change(EMPTY, corners=SURE)
    assert said(run) == {(SURE, 0)}


def test_deleting_ones_own_drawing_teaches_nothing_and_deleting_anothers_rejects_it(run):
    Page(editor_on(run)).draw(EMPTY)
    Page(editor_on(run)).change(EMPTY, state="deleted")
    assert said(run) == set()
    Page(editor_on(run)).draw(EMPTY)
    Page(editor_on(run, "second")).change(EMPTY, state="deleted")
    assert [own.disputed for own in run.decisions().verdicts] == [True]
    page = Page(editor_on(run, "third"))
    assert page.shown[EMPTY] == "doubtful"
    page.save(complete=True)
    assert (EMPTY, 0) in accepted_on(run)


def test_an_edit_that_another_command_undoes_gives_its_suggestion_back(run):
    Page(editor := editor_on(run)).change(SURE, state="deleted").change(UNSURE, name="nut", state="own")
    undo(run, 1)
    assert Page(editor).shown == {SURE: "doubtful", UNSURE: "own"}


def test_an_edit_that_the_browser_kept_is_saved_though_its_frame_is_on_none_of_the_next_commands_lists(tmp_path):
    write_photos(tmp_path / "media", [f"{number}.png" for number in range(40)])
    run = decided_run(tmp_path, lambda *_: [(SURE, 0, ACCEPTED)])
    store, earlier = RunStore(run, "first", print, lambda *_: None), editor_on(run)
    listed = {frame.key for own in store.lists().values() for frame in own.frames}
    page = Page(earlier, [frame.key in listed for frame in earlier.lists()["chosen"].frames].index(False))
    page.editor = Editor(store, Suggestions(store, None))
    page.frame = page.editor.edited_frame(page.frame.name)
    page.draw(EMPTY)
    assert said(run) == {(EMPTY, 0)}
    with pytest.raises(InputError, match="No such frame"):
        page.editor.edited_frame(f"{page.frame.name}9")


def test_a_class_that_is_typed_with_an_invisible_character_is_the_one_that_there_is(run):
    assert editor_on(run).add_class("Nut\u200b") == "nut"


def test_an_edit_that_is_overtaken_or_sent_twice_changes_nothing(run):
    page = Page(editor_on(run))
    first = page.state.model_copy(update={"complete": True})
    page.draw(EMPTY)
    for _ in range(2):
        assert editor_on(run).save(page.frame, first, "", page.name, 0) == page.revision
    assert (len(history(run)), said(run)) == (1, {(EMPTY, 0)})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "bolt"}, "not one of the classes"),
        ({"corners": (200, 10, 240, 40)}, "outside its frame"),
        ({"corners": (40, 40, 10, 10)}, "outside its frame"),
    ],
)
def test_a_box_that_cannot_be_is_refused_and_nothing_is_written(run, change, message):
    with pytest.raises(InputError, match=message):
        Page(editor_on(run)).change(SURE, state="own", **change)
    assert not history(run)


def test_a_bad_box_has_a_list_and_the_class_that_the_run_gave_it(tmp_path):
    write_photos(tmp_path / "media", ["a.png"])
    run = decided_run(tmp_path, lambda *_: [(UNSURE, 1, DOUBTFUL)], ["gear", "nut"])
    answer(run, {ids_on(run)[0]: "bad box"})
    page = Page(editor := editor_on(run))
    assert (editor.lists()["bad"].frames, page.shown) == ([page.frame], {UNSURE: "bad"})
    with pytest.raises(InputError, match="bad box"):
        page.save(complete=True)
    page.change(UNSURE, corners=(62, 12, 88, 36), state="own").save(complete=True)
    assert (accepted_on(run), len(run.decisions().verdicts.complete)) == ([((62, 12, 88, 36), 1)], 1)


def test_test_frames_teach_no_suggestion(run):
    complete(run, 0)
    freeze_test_set(run)
    complete(run, 1)
    editor = editor_on(run)
    assert editor.store.teaching() == [Page(editor, 1).frame]


def test_the_quick_fit_takes_over_only_while_it_needs_less_work_and_never_where_the_run_is_measured(run):
    editor = editor_on(run, assistant=(assistant := Assistant(run.footage(), run.job().recipe)))
    frames, lists = editor.lists()["chosen"].frames, editor.lists()
    measured = [at for at, frame in enumerate(frames) if frame in lists["full"].frames]
    first, second, third, last = [at for at in range(len(frames)) if at not in measured]
    near = (11, 11, 41, 41)
    for frame in frames:
        assistant.fitted[frame.key] = Boxes([near, EMPTY], name=["gear"] * 2, strength=[2.0, 2.0])
    assert Page(editor, second).shown.keys() == {SURE, UNSURE}
    Page(editor, first).change(UNSURE, state="deleted").draw(EMPTY).save(complete=True)
    assert Page(editor, measured[0]).shown.keys() == {SURE, UNSURE}
    page = Page(editor, second)
    assert page.shown.keys() == {near, EMPTY}
    page.change(EMPTY, state="deleted").draw(UNSURE).save(complete=True)
    on_frame = run.decisions().verdicts.by_frame[page.frame.key]
    assert [own.first.shown for own in on_frame if own.corners == near] == [SURE]
    assert editor.standing().right == [1 / 3, 1 / 3]
    Page(editor, third).save(boxes=[]).draw(SURE, UNSURE).save(complete=True)
    assert Page(editor, last).shown.keys() == {SURE, UNSURE}


def test_weak_suggestions_stop_once_the_person_has_deleted_many_like_them(tmp_path):
    write_photos(tmp_path / "media", ["a.png", "b.png"])
    weak = [(100, y, 110, y + 10) for y in range(0, 90, 12)]
    with first_frames([tmp_path / "media"], tmp_path / "crops", ["gear"], 2, SILENT, suggests=True) as (editor, _):
        for frame in editor.lists()["first"].frames:
            boxes = Boxes([SURE, UNSURE, *weak], name=["gear"] * 10, strength=[2.2, 1.65] + [1.45] * 8)
            editor.suggestions.assistant.fitted[frame.key] = boxes
        editor.suggestions.judge_by(frame, Page(editor).draw(SURE, UNSURE).state.parts)
        editor.suggestions.judge_by(frame, Page(editor).state.parts)
        editor.suggestions.judge_by(frame, Page(editor).state.parts)
        assert Page(editor, 1).shown == {SURE: "sure", UNSURE: "doubtful"}


@pytest.mark.parametrize("is_helpful", [True, False])
def test_boxes_move_to_their_outlines_with_the_persons_margin_only_where_that_has_helped(is_helpful):
    parts = np.array([(x, 0, x + 24, 24) for x in range(0, 300, 50)], float)
    noise = np.random.default_rng(0).normal(0, 2, parts.shape)
    outlines = parts + np.array([2, 2, -2, -2]) + noise * (not is_helpful)
    outlines[0] = np.nan
    fitted, tightener = Boxes(parts + noise * is_helpful, outline=outlines), Tightener()
    tightener.learn(fitted, Boxes(parts))
    assert tightener.tightened(fitted).xyxy == pytest.approx(np.vstack([fitted.xyxy[:1], parts[1:]]))


@pytest.mark.parametrize(
    ("examples", "right", "can_stop", "words"),
    [
        (9, [1, 1, 1], False, "10 examples of nut"),
        (10, [1, 1], False, "1 more frame"),
        (10, [0, 0.9, 0.9, 1], True, "93% right"),
        (10, [0.6] * 10, True, "stayed near 60%"),
        (10, [0.5] * 7 + [0.7] * 3, False, "more should raise"),
    ],
)
def test_the_person_is_told_when_to_stop(examples, right, can_stop, words):
    stops, advice = advice_on({"gear": 50, "nut": examples}, right)
    assert (stops, words in advice) == (can_stop, True)


def test_the_labelled_frames_of_a_stored_run_open_whole(tmp_path):
    unpack("dense-run-format-5.tar.xz", tmp_path)
    run = Run.open(tmp_path / "run")
    verdicts, editor = run.decisions().verdicts, editor_on(run)
    assert verdicts.complete
    for frame in (own for own in editor.lists()["chosen"].frames if own.key in verdicts.complete):
        state = editor.open(frame).state
        parts = {own.corners for own in verdicts.by_frame[frame.key] if own.class_id is not None}
        assert (state.complete, {box.corners for box in state.parts}) == (True, parts)


@pytest.mark.parametrize("media", ["media", "other"])
def test_a_stored_templates_folder_opens_whole_with_any_media_and_can_be_edited(tmp_path, media):
    unpack("templates-format-1.tar.xz", tmp_path)
    write_photos(tmp_path / "other", ["d.png"], (90, 90))
    with picking(tmp_path, (), 1, media) as editor:
        first, second = Page(editor, 0), Page(editor, 1)
        assert [(own.state.complete, [box.name for box in own.state.boxes]) for own in (first, second)] == [
            (True, ["nut", "bolt", "_not"]),
            (False, ["nut"]),
        ]
        first.change(first.state.boxes[1].corners, name="nut")
    assert {name: len(crops) for name, crops in load_templates(tmp_path / "crops").classes.items()} == {"nut": 3}


def test_a_crowded_frame_keeps_every_box_and_gives_only_as_many_crops_as_help(tmp_path):
    write_photos(tmp_path / "media", ["a.png"])
    grid = [(x, y, x + 4 + y // 6, y + 5) for x in range(0, 135, 4) for y in range(0, 90, 6)]
    with picking(tmp_path) as editor:
        page = Page(editor).draw(*grid).save(complete=True)
        page.change(grid[0], state="deleted")
    assert len(read_picked(tmp_path / "crops")[0].boxes) == len(grid) - 1 > 500
    assert len(load_templates(tmp_path / "crops").classes["gear"]) == 10


def test_suggestions_make_no_crop_until_their_frame_is_complete_and_are_kept_meanwhile(tmp_path):
    write_photos(tmp_path / "media", ["a.png"])
    boxes = [EditorBox(id=str(own), corners=own, name="gear", state="sure").at_first() for own in (SURE, UNSURE)]
    with picking(tmp_path) as editor:
        Page(editor).save(boxes=boxes).change(UNSURE, state="deleted")
    assert not list((tmp_path / "crops").glob("*/*.png"))
    with picking(tmp_path) as editor:
        assert Page(editor).shown == {SURE: "sure"}
        Page(editor).save(complete=True)
        assert len(list((tmp_path / "crops").glob("gear/*.png"))) == 1
        Page(editor).save(complete=False)
        assert (Page(editor).shown, list((tmp_path / "crops").glob("gear"))) == ({SURE: "sure"}, [])


def test_two_commands_on_one_templates_folder_keep_each_others_work(tmp_path):
    write_photos(tmp_path / "media", ["a.png", "b.png"])
    with picking(tmp_path) as one, picking(tmp_path) as other:
        pages = Page(one, 0), Page(other, 1), Page(other, 0)
        pages[0].draw(SURE)
        pages[1].draw(UNSURE)
        with pytest.raises(InputError, match="changed elsewhere"):
            pages[2].save(complete=True)
    assert [frame.boxes[0].corners for frame in read_picked(tmp_path / "crops")] == [SURE, UNSURE]


def test_a_damaged_draft_loses_no_verdict(run):
    Page(editor_on(run)).draw(EMPTY)
    (draft,) = (run.review / "drafts").iterdir()
    draft.write_text("{")
    assert Page(editor_on(run)).shown == {EMPTY: "own", SURE: "sure", UNSURE: "doubtful"}


def test_the_first_frames_of_a_video_do_not_bunch_at_its_one_event(tmp_path):
    random = np.random.default_rng(0)
    shades = [random.integers(0, 255 if 40 <= at < 52 else 30, (4, 4, 3), np.uint8) for at in range(96)]
    write_video(tmp_path / "media" / "take.mp4", [Image.fromarray(own).resize((64, 64)) for own in shades])
    with picking(tmp_path, frames=8) as editor:
        assert sorted(frame.index // 12 for frame in editor.lists()["first"].frames) == list(range(8))
