"""Audits, their intervals, and the dataset card."""

import itertools
import json

import numpy as np
import pytest
from decided import ACCEPTED, decided_run, write_photos
from footage import numbered, write_video
from reviewing import answer, complete, draw, ids_on, queue_of, random_positions
from scipy.stats import binomtest

from labelfactory.pipeline.export import export_dataset
from labelfactory.quality.audit import Precision, audit_of
from labelfactory.quality.intervals import checks_needed, estimate, estimate_whatever_the_rest
from labelfactory.quality.statements import statements
from labelfactory.review.issuing import audit_queue
from labelfactory.review.recording import record
from labelfactory.review.verdict_table import verdict_on

CLASSES = ("gear", "<b>x</b>|=1+1")
ROWS = [((15 * n, 10, 15 * n + 10, 30), n % 2, ACCEPTED) for n in range(10)]


def decided(folder, rows=ROWS):
    return decided_run(folder, lambda *_: rows, CLASSES)


@pytest.fixture
def run(tmp_path):
    write_photos(tmp_path / "media", [f"{n}.png" for n in range(10)])
    return decided(tmp_path)


def audit(run):
    return audit_of(run.decisions(), run.queues.read())


def check(run, size, wrong=0):
    sample = queue_of(run, size, audit=True, reviewer="first")
    answer(
        run, {box["box_id"]: "reject" if n < wrong else CLASSES[box["category_id"] - 1] for n, box in enumerate(sample)}
    )
    decided(run.folder.parent)
    return {box["box_id"] for box in sample}


def test_independent_checks_give_the_exact_interval():
    found, exact = estimate([(n, n >= 3) for n in range(50)]), binomtest(47, 50).proportion_ci()
    assert (found.low, found.high) == pytest.approx(exact)


def test_checks_on_one_track_count_once_until_they_are_seen_to_differ():
    assert estimate([(n // 10, n >= 10) for n in range(50)]).effective == pytest.approx(5)
    assert estimate([(n // 10, n % 10 >= 2) for n in range(50)]).effective > 10


def test_the_interval_holds_the_precision_when_errors_run_along_tracks():
    random, held, naive = np.random.default_rng(0), [], []
    for _ in range(400):
        tracks, right = random.integers(25, size=100), random.random(25) < 0.9
        found = estimate(list(zip(tracks.tolist(), right[tracks].tolist(), strict=True)))
        held.append(found.low <= 0.9 <= found.high)
        alone = estimate(list(enumerate(right[tracks].tolist())))
        naive.append(alone.low <= 0.9 <= alone.high)
    assert np.mean(held) >= 0.93 > np.mean(naive)


def test_the_checks_asked_for_are_just_enough():
    more = checks_needed(estimate([(n, True) for n in range(50)]), 0.979, 10_000)
    enough, too_few = (estimate([(n, True) for n in range(50 + count)]).low for count in (more, more - 1))
    assert enough >= 0.979 > too_few


def test_an_audit_scores_what_the_machine_said_and_a_second_sample_adds_to_it(run, cli):
    assert json.loads(cli("audit", run.folder, "--json").stdout)["precision"] is None
    first, second = check(run, 20, wrong=4), check(run, 20)
    assert not first & second
    result = json.loads(cli("audit", run.folder, "--json").stdout)
    assert [result[key] for key in ("precision", "checked", "population", "stale")] == [0.9, 40, 100, False]
    assert (result["low"], result["high"]) == pytest.approx(binomtest(36, 40).proportion_ci(), abs=1e-4)
    assert sum(figure["checked"] for figure in result["by_class"].values()) == 40
    assert run.decisions().counts.total.accepted == 96
    assert not any(map(run.decisions().verdicts.teaches, run.decisions().verdicts))


def test_a_sample_leaves_out_reviewed_boxes_and_cannot_be_drawn_again_for_luck(run, tmp_path):
    reviewed = ids_on(run)
    answer(run, dict.fromkeys(reviewed, "gear"))
    decided(tmp_path)
    sample = [box["box_id"] for box in queue_of(run, 100, audit=True)]
    assert len(sample) == 90
    assert not set(sample) & set(reviewed)
    assert [box["box_id"] for box in queue_of(run, 30, audit=True)] == sample[:30] != sorted(sample[:30])


def test_an_audit_goes_stale_when_the_labels_change_and_the_next_starts_afresh(run, tmp_path, cli):
    check(run, 20, wrong=2)
    decided(tmp_path, ROWS[1:])
    assert (audit(run).stale, audit(run).precision) == (True, 0.9)
    assert "stale" in cli("audit", run.folder).stdout
    sample = queue_of(run, 5, audit=True, reviewer="first")
    answer(run, {box["box_id"]: CLASSES[box["category_id"] - 1] for box in sample})
    assert (audit(run).stale, audit(run).checked) == (False, 5)


def test_errors_met_while_browsing_the_app_are_not_taken_for_an_audit(run):
    boxes = [pick.box for pick in audit_queue(run, run.decisions(), 10, "first", only_whole=True)]
    answer(run, {boxes[0].box_id: "reject"})
    assert audit(run).precision is None
    assert "1 of the audit sample's 10" in statements(audit(run))[0]
    assert all(map(run.decisions().verdicts.teaches, run.decisions().verdicts))
    answer(run, {box.box_id: CLASSES[box.machine_class_id] for box in boxes[1:]})
    assert audit(run).precision == 0.9


def test_a_sampled_box_that_is_drawn_over_as_another_class_counts_as_wrong(run):
    first, *others = (pick.box for pick in audit_queue(run, run.decisions(), 5, "first"))
    position = next(n for n in range(10) if first.box_id in ids_on(run, n))
    draw(run, position, tuple(edge + 1 for edge in first.shown), 1 - first.machine_class_id)
    answer(run, {box.box_id: CLASSES[box.machine_class_id] for box in others})
    assert audit(run).precision == 0.8


def test_neighbouring_frames_are_not_independent_in_a_video_without_tracks(tmp_path):
    write_video(tmp_path / "media" / "a.mp4", [numbered(n) for n in range(10)])
    run = decided(tmp_path)
    check(run, 50)
    assert (audit(run).checked, audit(run).effective_checks) == (50, 1)


def test_recall_counts_what_a_person_had_to_draw_or_reclassify_as_missed_and_only_on_all_the_random_frames(run):
    first, *rest = offered = random_positions(run)
    for position in set(range(10)) - {first}:
        complete(run, position)
    assert audit(run).recall is None
    assert f"{len(rest)} of {len(offered)}" in statements(audit(run))[-1]
    draw(run, first, (10, 50, 30, 70), 0)
    answer(run, {ids_on(run, first)[0]: CLASSES[1]})
    complete(run, first)
    recall = audit(run).recall
    assert (recall.recall, recall.parts, recall.frames) == (pytest.approx(29 / 31, abs=1e-4), 31, 3)


def test_leaving_the_wrong_boxes_blank_shows_no_target(run, tmp_path, cli):
    sample = queue_of(run, 100, audit=True, reviewer="first")
    answer(run, {box["box_id"]: CLASSES[box["category_id"] - 1] for box in sample[6:]})
    decided(tmp_path)
    result = json.loads(cli("audit", run.folder, "--target", "95%", "--json").stdout)
    assert (result["low"], result["high"]) == (pytest.approx(binomtest(94, 100).proportion_ci().low, abs=1e-4), 1)
    assert (result["unanswered"], result["more_checks"]) == (6, 6)
    said = cli("audit", run.folder, "--target", "95%").stdout
    assert "does not show the target of 95%" in said
    assert "Precision 100" not in said


@pytest.mark.parametrize("seed", range(30))
def test_the_interval_holds_that_of_any_answers_to_the_rest(seed):
    random = np.random.default_rng(seed)
    groups, right = random.integers(random.choice([4, 30, 1000]), size=24).tolist(), (random.random(20) < 0.9).tolist()
    checks = list(zip(groups, right, strict=False))
    found = estimate_whatever_the_rest(checks, groups[20:])
    for rest in itertools.product((False, True), repeat=4):
        whole = estimate(checks + list(zip(groups[20:], rest, strict=True)))
        assert found.low - 1e-9 <= whole.low <= whole.high <= found.high + 1e-9


def test_a_half_judged_sample_in_the_app_is_reported_as_far_as_it_goes(run):
    boxes = [pick.box for pick in audit_queue(run, run.decisions(), 10, "first", only_whole=True)]
    verdicts = [verdict_on(box, box.machine_class_id, purpose="audit") for box in boxes[:5]]
    record(run, run.decisions().index, "first", verdicts)
    assert (audit(run).checked, audit(run).unanswered) == (5, 5)
    assert audit(run).low == pytest.approx(binomtest(5, 10).proportion_ci().low, abs=1e-4)


def test_an_audit_outlasts_changes_to_reviewed_boxes_and_no_others(run, tmp_path):
    def with_one_more_on(names):
        decided_run(tmp_path, lambda name, _: ROWS + [((10, 50, 30, 70), 0, ACCEPTED)] * (name in names), CLASSES)

    check(run, 20)
    draw(run, 0, (10, 50, 30, 70), 0)
    complete(run, 0)
    with_one_more_on(["0.png"])
    assert not audit(run).stale
    with_one_more_on(["0.png", "1.png"])
    assert audit(run).stale


@pytest.mark.parametrize(("layout", "card"), [("voc", "out.json/DATASET_CARD.md"), ("boxes", "out.card.md")])
def test_each_export_has_a_card_in_which_names_stay_text(run, tmp_path, layout, card):
    check(run, 20, wrong=1)
    export_dataset(run, layout, tmp_path / "out.json")
    text = (tmp_path / card).read_text()
    for expected in ("Precision 95.0%", "facebook/dinov2-small", "strictness: 0", "| 9.png |", r"\<b\>x\</b\>\|=1+1"):
        assert expected in text
    assert str(tmp_path) not in text


def test_a_share_is_rounded_only_once():
    assert f"{Precision.of(estimate([(str(at), at > 0) for at in range(29)])).precision:.1%}" == "96.6%"
