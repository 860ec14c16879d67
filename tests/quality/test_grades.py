"""A grade rests on what was tested, and an audit that contradicts it wins."""

import json

import pytest
from decided import ACCEPTED, decided_run, write_photos
from reviewing import answer, queue_of

from labelfactory.core.recipe import load_recipe
from labelfactory.pipeline.export import export_dataset
from labelfactory.pipeline.summary import summarise

CLASSES = ("gear", "nut")
ROWS = [((15 * n, 10, 15 * n + 10, 30), n % 2, ACCEPTED) for n in range(10)]


def decided(folder, rows=ROWS, **options):
    return decided_run(folder, lambda *_: rows, CLASSES, **options)


@pytest.fixture
def run(tmp_path):
    write_photos(tmp_path / "media", [f"{n}.png" for n in range(10)])
    return decided(tmp_path, is_tested=True)


def audit_with_wrong_gears(run, size, wrong):
    sample = queue_of(run, size, audit=True, reviewer="first")
    gears = [box["box_id"] for box in sample if box["category_id"] == 1]
    right = {box["box_id"]: CLASSES[box["category_id"] - 1] for box in sample}
    answer(run, right | dict.fromkeys(gears[: round(wrong * len(gears))], "reject"))
    decided(run.folder.parent, is_tested=True)


def test_a_class_of_which_nothing_was_tested_is_weak(run):
    assert set(summarise(run).grades.values()) == {"good"}
    summary = summarise(decided(run.folder.parent))
    assert set(summary.grades.values()) == {"weak"}
    assert "Nothing could be tested" in summary.grade_details["gear"].evidence


def test_a_recipe_that_turns_the_trial_off_is_given_as_the_reason(run, tmp_path):
    (tmp_path / "recipe.yaml").write_text("dense: {enabled: false}")
    gear = summarise(decided(tmp_path, recipe=load_recipe(tmp_path / "recipe.yaml"))).grade_details["gear"]
    assert ("recipe" in gear.evidence, "audit" in gear.advice, "more frames" in gear.advice) == (True, True, False)


@pytest.mark.parametrize(("size", "wrong", "grade"), [(14, 0, "good"), (40, 0.05, "good"), (14, 0.7, "weak")])
def test_an_audit_lowers_the_grade_of_the_class_that_it_finds_wrong(run, size, wrong, grade):
    audit_with_wrong_gears(run, size, wrong)
    assert summarise(run).grades == {"gear": grade, "nut": "good"}


def test_a_poor_audit_still_counts_after_the_labels_change_and_until_the_class_is_checked_again(run):
    audit_with_wrong_gears(run, 14, 0.7)
    moved = [((left + 1, *rest), class_id, reason) for (left, *rest), class_id, reason in ROWS]
    decided(run.folder.parent, moved, is_tested=True)
    assert summarise(run).grades["gear"] == "weak"
    for size, grade in ((2, "weak"), (30, "good")):
        sample = queue_of(run, size, audit=True, reviewer="first")
        answer(run, {box["box_id"]: CLASSES[box["category_id"] - 1] for box in sample})
        decided(run.folder.parent, moved, is_tested=True)
        assert summarise(run).grades["gear"] == grade


def test_a_class_that_an_audit_shows_to_be_mostly_wrong_fails_and_stays_out_of_the_dataset(run, tmp_path):
    audit_with_wrong_gears(run, 60, 0.9)
    assert summarise(run).failed == ["gear"]
    export_dataset(run, "yolo", tmp_path / "out")
    lines = [line for path in (tmp_path / "out").glob("labels/*/*.txt") for line in path.read_text().splitlines()]
    gears, nuts = (sum(line.startswith(class_id) for line in lines) for class_id in "01")
    images = json.loads((tmp_path / "out" / "contents.json").read_text())["images"].values()
    assert (gears <= 4, nuts) == (True, 5 * len(images))
    assert "| gear | failed |" in (tmp_path / "out" / "DATASET_CARD.md").read_text()
    moved = [((left + 1, *rest), class_id, reason) for (left, *rest), class_id, reason in ROWS]
    assert summarise(decided(run.folder.parent, moved, is_tested=True)).failed == ["gear"]
