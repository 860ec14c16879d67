"""The log, what it comes to, and the table of verdicts. No model is needed."""

import numpy as np
import pytest
from decided import ACCEPTED, DOUBTFUL, REJECTED, decided_run, write_photos
from footage import numbered, write_video
from reviewing import accepted_on, answer, complete, draw, frame_at, ids_on, place_of, queue_of

from labelfactory.core.errors import InputError
from labelfactory.core.geometry import iou
from labelfactory.pipeline.review import take_verdicts, write_queue
from labelfactory.review.recording import record, shown_boxes
from labelfactory.review.verdict_table import verdict_on
from labelfactory.run.outcomes import Reason
from labelfactory.run.verdicts.log import Verdict

LEFT, MIDDLE, RIGHT = (10, 10, 40, 40), (60, 10, 90, 40), (110, 10, 140, 40)
ROWS = [(LEFT, 0, ACCEPTED), (MIDDLE, 0, DOUBTFUL), (RIGHT, 0, REJECTED)]
CLASSES = ("gear", "M2.5 Vis à tête")


def decided(folder, rows=ROWS, classes=CLASSES):
    return decided_run(folder, lambda *_: rows, classes)


@pytest.fixture
def run(tmp_path):
    write_photos(tmp_path / "media", ["a.png", "b.png"])
    return decided(tmp_path)


def reasons_on(run):
    return frame_at(run, 0)[1].boxes["reason"].tolist()


def test_a_verdict_beats_the_machine_in_every_state_and_only_on_its_own_frame(run):
    answer(run, dict(zip(ids_on(run), ["reject", CLASSES[1], "gear"], strict=True)))
    assert accepted_on(run) == [(MIDDLE, 1), (RIGHT, 0)]
    assert accepted_on(run, 1) == [(LEFT, 0)]


def test_verdicts_find_another_models_boxes_by_overlap_and_keep_those_it_lacks(run, tmp_path):
    answer(run, dict(zip(ids_on(run), ["reject", CLASSES[1], "gear"], strict=True)))
    (tmp_path / "media" / "a.png").rename(tmp_path / "media" / "A renamed.png")
    decided(tmp_path, [((12, 11, 42, 41), 0, ACCEPTED), ((8, 9, 38, 39), 1, ACCEPTED), ((63, 12, 92, 41), 0, ACCEPTED)])
    assert accepted_on(run) == [(MIDDLE, 1), (RIGHT, 0)]


def test_an_id_from_an_old_queue_still_resolves(run, tmp_path):
    queued = queue_of(run)
    decided(tmp_path, [((12, 11, 42, 41), 0, ACCEPTED)])
    answer(run, {box["box_id"]: "reject" for box in queued})
    assert accepted_on(run) == accepted_on(run, 1) == []


@pytest.mark.parametrize("seed", range(20))
def test_any_rerun_keeps_accepted_boxes_and_shows_none_on_a_rejected_one(run, tmp_path, seed):
    random = np.random.default_rng(seed)
    answer(run, dict(zip(ids_on(run), ["reject", "gear", "reject"], strict=True)))
    corners = np.array([LEFT, MIDDLE, RIGHT] * 3) + random.integers(-7, 8, (9, 4))
    decided(tmp_path, [(tuple(box), random.integers(2), ACCEPTED) for box in corners])
    others = [box for box in accepted_on(run) if box != (MIDDLE, 0)]
    assert len(others) == len(accepted_on(run)) - 1
    assert (iou(np.reshape([box for box, _ in others], (-1, 4)), np.array([LEFT, MIDDLE, RIGHT])) <= 0.5).all()


def test_a_box_moved_away_leaves_nothing_behind_and_can_be_judged_again(run):
    elsewhere = (10, 55, 40, 85)
    record(run, run.decisions().index, "first", [verdict_on(shown_boxes(*frame_at(run, 0))[0], 0, corners=elsewhere)])
    assert accepted_on(run) == [(elsewhere, 0)]
    answer(run, {ids_on(run)[0]: "reject"})
    assert accepted_on(run) == [(elsewhere, 0)]
    answer(run, {ids_on(run)[-1]: "reject"})
    assert accepted_on(run) == []


def test_rejecting_a_loose_box_spares_the_better_one_drawn_over_it(run):
    loose, tight = ids_on(run)[0], (12, 12, 38, 38)
    draw(run, 0, tight, 0)
    answer(run, {loose: "reject"})
    assert accepted_on(run) == [(tight, 0)]


def test_two_people_who_draw_one_part_give_one_box(run):
    draw(run, 0, (10, 55, 40, 85), 0)
    draw(run, 0, (11, 56, 41, 86), 0, "second")
    assert len(accepted_on(run)) == 2


def test_one_who_accepts_and_one_who_draws_another_class_there_disagree(run):
    answer(run, {ids_on(run)[0]: "gear"})
    draw(run, 0, (12, 11, 42, 41), 1, "second")
    assert (accepted_on(run), reasons_on(run)[0]) == ([], Reason.REVIEWERS_DISAGREE)


@pytest.mark.parametrize("corners", [LEFT, (10, 55, 40, 85)])
def test_undoing_a_verdict_brings_back_what_stood_before(run, corners):
    answer(run, {ids_on(run)[0]: "reject"})
    answer(run, {ids_on(run)[0]: CLASSES[1]}, "second")
    verdict = verdict_on(shown_boxes(*frame_at(run, 0))[0], 0, corners=corners)
    record(run, run.decisions().index, "third", [verdict], session="one")
    assert accepted_on(run) == [(corners, 0)]
    record(run, run.decisions().index, "third", [verdict.model_copy(update={"withdrawn": True})], session="one")
    assert (accepted_on(run), reasons_on(run)[0]) == ([], Reason.REVIEWERS_DISAGREE)


def test_a_reviewer_may_change_their_mind_whatever_the_case_of_their_name(run):
    box = ids_on(run)[0]
    answer(run, {box: "reject"}, "First")
    answer(run, {box: CLASSES[1]}, "first ")
    assert accepted_on(run) == [(LEFT, 1)]


def test_a_conflict_heads_the_queue_until_someone_who_saw_it_there_settles_it(run, tmp_path):
    box = ids_on(run)[0]
    answer(run, {box: "gear"})
    for _ in range(2):  # Applying a table again does not win the argument.
        answer(run, {box: "reject"}, "second")
    assert reasons_on(run)[0] == Reason.REVIEWERS_DISAGREE
    decided(tmp_path)
    assert [queued["box_id"] for queued in queue_of(run, 1, reviewer="third")] == [box]
    answer(run, {box: CLASSES[1]}, "third")
    assert accepted_on(run) == [(LEFT, 1)]
    answer(run, {box: "gear"}, "fourth")
    assert reasons_on(run)[0] == Reason.REVIEWERS_DISAGREE


def test_a_complete_frame_has_only_what_was_accepted_whatever_a_later_model_finds(run, tmp_path):
    complete(run, 0)
    decided(tmp_path, [(LEFT, 1, DOUBTFUL), (MIDDLE, 0, ACCEPTED)])
    assert reasons_on(run) == [Reason.REVIEWER_ACCEPTED, Reason.NOT_ON_COMPLETE_FRAME]


def test_verdicts_from_before_a_class_was_added_do_not_rule_it_out(run, tmp_path):
    answer(run, {ids_on(run)[0]: "reject"})
    complete(run, 0)
    decided(tmp_path, [(LEFT, 2, ACCEPTED), (MIDDLE, 2, ACCEPTED)], (*CLASSES, "nut"))
    assert reasons_on(run) == [Reason.REJECTED_BEFORE_CLASS, ACCEPTED]


def test_a_verdict_on_a_whole_track_holds_on_frames_sampled_later(tmp_path):
    write_video(tmp_path / "media" / "a.mp4", [numbered(n) for n in range(7)])
    run = decided_run(tmp_path, lambda _, n: [((10 * n, 10, 10 * n + 20, 30), 0, ACCEPTED), (RIGHT, 0, ACCEPTED)])
    ends = [verdict_on(shown_boxes(*frame_at(run, position))[0], None, track="one") for position in (0, 5)]
    record(run, run.decisions().index, "first", ends)
    assert [len(accepted_on(run, position)) for position in range(7)] == [1] * 6 + [2]


@pytest.mark.parametrize(
    "form",
    [
        "\ufeffBox ID;Verdict;note\r\n{0};REJECT;x, y\r\n;;\r\n{1};m2.5  vis a\u0300 te\u0302te;\r\n",
        "Round one\n\nverdict\tbox_id\nreject\t{0}\nM2.5 Vis à tête\t{1}\n",
        'sep=,\nbox_id, verdict,,\n{0}, "reject",,\nbox_id,verdict\n{1},M2.5 Vis à tête \n{1},M2.5 Vis à tête\n{2},\n',
    ],
)
def test_a_table_as_a_spreadsheet_saves_it_reads_as_a_clean_one(run, tmp_path, form):
    (tmp_path / "table.csv").write_text(form.format(*ids_on(run)), encoding="utf-8")
    take_verdicts(run, tmp_path / "table.csv")
    assert accepted_on(run) == [(MIDDLE, 1)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("{0},reject\n\nb0-1-2,gear\n", "row 4: this run has no box 'b0-1-2'"),
        ("{0},reject\n{1},geer\n", "row 3: 'geer' is neither a class nor 'reject'. Did you mean 'gear'"),
        ("{0},reject\n{0},gear\n", "row 3: row 2 gives the same box another verdict"),
        ("{0},reject\n{1},gear,large\n", "row 3 has more cells"),
        ("{0},reject\n,gear\n", "row 3: this run has no box"),
    ],
)
def test_a_bad_row_is_named_and_nothing_changes(run, tmp_path, cli, rows, message):
    (tmp_path / "table.csv").write_text("box_id,verdict\n" + rows.format(*ids_on(run)))
    before = {path: path.read_bytes() for path in run.folder.rglob("*") if path.is_file()}
    assert message in cli("review", "apply", run.folder, tmp_path / "table.csv", code=2).stderr
    assert {path: path.read_bytes() for path in run.folder.rglob("*") if path.is_file()} == before


def test_a_queue_overwrites_neither_a_users_file_nor_a_filled_table(run, tmp_path):
    (tmp_path / "mine.json").write_text("{}")
    with pytest.raises(InputError, match="not a review queue"):
        write_queue(run, 5, tmp_path / "mine.json")
    assert write_queue(run, 4, tmp_path / "queue.json", sheet=tmp_path / "round") == 4
    assert (tmp_path / "round" / "sheet.html").read_text().count("data:image/jpeg") == 4
    assert take_verdicts(run, tmp_path / "round" / "verdicts.csv").blank_rows == 4
    with pytest.raises(InputError, match="may hold someone's work"):
        write_queue(run, 4, tmp_path / "queue.json", sheet=tmp_path / "round")


HAMMER, SCREWDRIVER = (10, 10, 60, 60), (14, 14, 64, 64)


@pytest.mark.parametrize("reason", [ACCEPTED, DOUBTFUL, REJECTED])
@pytest.mark.parametrize("second_reviewer", ["first", "second", None])
def test_two_parts_that_lie_across_each_other_can_both_be_accepted(run, tmp_path, reason, second_reviewer):
    decided(tmp_path, [(HAMMER, 0, ACCEPTED), (SCREWDRIVER, 1, reason)])
    both = dict(zip(ids_on(run), CLASSES, strict=True))
    if second_reviewer:
        for (box, name), reviewer in zip(both.items(), ["first", second_reviewer], strict=True):
            answer(run, {box: name}, reviewer)
    else:
        answer(run, both)
    assert accepted_on(run) == [(HAMMER, 0), (SCREWDRIVER, 1)]


@pytest.mark.parametrize(("verdict", "left"), [("gear", [(HAMMER, 0)]), ("reject", [])])
def test_a_verdict_says_nothing_of_a_box_that_was_shown_across_it(run, tmp_path, verdict, left):
    decided(tmp_path, [(HAMMER, 0, ACCEPTED), (SCREWDRIVER, 1, ACCEPTED)])
    answer(run, {ids_on(run)[0]: verdict})
    assert accepted_on(run) == [*left, (SCREWDRIVER, 1)]
    decided(tmp_path, [(found_again := (15, 14, 64, 65), 1, ACCEPTED)])
    assert accepted_on(run) == [*left, (found_again, 1)]


@pytest.mark.parametrize("damage", [('"class_id": 0', '"class_id": 1'), ("40.0", "41.0"), ('"checksum"', '"checksun"')])
def test_a_file_of_verdicts_that_has_changed_is_refused(run, damage):
    answer(run, {ids_on(run)[0]: "gear"})
    (path,) = run.review.glob("verdicts/*.json")
    path.write_text(path.read_text().replace(*damage))
    with pytest.raises(InputError, match="is damaged"):
        run.decisions()


def test_people_who_draw_the_same_parts_on_a_crowded_frame_give_one_box_each(run):
    tray = [(x, y, x + 6, y + 6) for x in range(0, 150, 10) for y in range(50, 90, 10)]
    for reviewer, shift in (("first", 0), ("second", 1)):
        boxes = [(left + shift, top, right + shift, bottom) for left, top, right, bottom in tray]
        drawn = [Verdict(**place_of(run, 0), box_id=f"d{box}", shown=None, corners=box, class_id=0) for box in boxes]
        record(run, run.decisions().index, reviewer, drawn)
    assert accepted_on(run) == sorted((box, 0) for box in [LEFT, *boxes])


@pytest.mark.parametrize(
    ("given", "reasons"),
    [(0, [Reason.OVERLAPS_REVIEWED, DOUBTFUL]), (1, [DOUBTFUL, Reason.OVERLAPS_REVIEWED])],
)
def test_accepting_a_box_settles_only_the_doubtful_boxes_of_its_class_inside_it(run, tmp_path, given, reasons):
    inside = [((12, 30, 22, 38), 0, DOUBTFUL), ((20, 10, 30, 16), 1, DOUBTFUL)]
    decided(tmp_path, [(LEFT, 0, ACCEPTED), *inside])
    answer(run, {ids_on(run)[0]: CLASSES[given]})
    assert reasons_on(run) == [Reason.REVIEWER_ACCEPTED, *reasons]


def test_accepting_a_box_settles_an_unusual_place_inside_it_whatever_its_class(run, tmp_path):
    decided(tmp_path, [(LEFT, 0, ACCEPTED), ((20, 10, 30, 16), 1, Reason.UNUSUAL)])
    answer(run, {ids_on(run)[0]: CLASSES[0]})
    assert reasons_on(run) == [Reason.REVIEWER_ACCEPTED, Reason.OVERLAPS_REVIEWED]
