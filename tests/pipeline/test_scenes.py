"""Scenes, their grades and the frames that are asked for, with sources that need no model."""

import json

import numpy as np
import pytest
from PIL import Image, ImageDraw
from reviewing import answer, complete, draw, queue_of
from scripted import BLUE, COLOURS, RED, Guesser, scripted_run, square_at, use_scripted_sources

from labelfactory.core.progress import SILENT
from labelfactory.core.recipe import Camera
from labelfactory.media.sources import find_media
from labelfactory.pipeline.learning import learn
from labelfactory.pipeline.round_trip import export_for_review
from labelfactory.pipeline.summary import summarise
from labelfactory.pipeline.update import update
from labelfactory.run.footage import take_in

FIRST, NIGHT, GREEN = 12, (20, 25, 60), (30, 200, 30)


@pytest.fixture(autouse=True)
def _scripted_sources(monkeypatch, no_models):
    no_models()
    use_scripted_sources(monkeypatch)


@pytest.fixture
def run(tmp_path):
    """Twelve photos of one scene, of which three are complete."""
    run = scripted_run(tmp_path, [[RED, RED, BLUE, BLUE]] * FIRST)
    for position in range(3):
        complete(run, position)
    learn(run)
    return run


def add(run, folder, background, colours=(COLOURS["red"],) * 2 + (COLOURS["blue"],) * 2, count=8, cameras=None):
    """Photos with squares of those colours join the run, as by another `expand`."""
    media = run.folder.parent / "media"
    (media / folder).mkdir(exist_ok=True)
    for number in range(count):
        picture = Image.new("RGB", (240, 60), tuple(np.add(background, number).tolist()))
        for slot, colour in enumerate(colours):
            left, top, right, bottom = square_at(slot)
            ImageDraw.Draw(picture).rectangle((left, top, right - 1, bottom - 1), colour)
        picture.save(media / folder / f"{number}.png")
    with run.writing():
        job = run.job().updated(sources=take_in(find_media([media]), cameras or {}, run.folder, [], SILENT))
        run.save_job(job)
        update(run, job)
    return summarise(run)


def positions_in(run, folder):
    return [at for at, (source, _) in enumerate(run.decisions().frames()) if source.name.startswith(f"{folder}/")]


def test_a_new_scene_is_unfamiliar_and_weak_until_the_frames_that_are_asked_for_are_labelled(run, cli):
    assert summarise(run).grades == {"red": "good", "blue": "good"}
    first, night = (summary := add(run, "night", NIGHT)).scenes
    assert (first.familiar, first.frames, set(first.grades.values())) == (True, FIRST, {"good"})
    assert (night.familiar, set(night.grades.values())) == (False, {"weak"})
    assert night.sources == [f"night/{number}.png" for number in range(8)]
    assert "40% of the footage is unfamiliar (scene-2)" in summary.grade_details["red"].evidence
    assert {(own.scene, own.reason) for own in summary.next_frames} == {("scene-2", "unlike any labelled frame")}
    assert not summary.learning_curve.can_stop
    printed = cli("status", run.folder).stdout
    assert printed.startswith("scene ")
    assert printed.splitlines()[-2].startswith(summary.next_frames[-1].source)
    novelty = {
        own["file_name"]: own["novelty"] for own in json.loads(cli("status", run.folder, "--frames", "--json").stdout)
    }
    assert novelty["05.png"] < 1 < novelty["night/5.png"]

    for position in positions_in(run, "night")[:3]:
        complete(run, position)
    learn(run)
    summary = summarise(run)
    assert [(own.name, own.familiar, own.labeled_frames) for own in summary.scenes] == [
        ("scene-1", True, 3),
        ("scene-2", True, 3),
    ]
    assert summary.grades == summary.scenes[1].grades == {"red": "good", "blue": "good"}
    assert summary.learning_curve.can_stop


def test_a_new_part_on_the_known_background_is_unfamiliar_and_its_frames_are_not_taught_as_empty(run):
    summary = add(run, "green", (103, 103, 103), [GREEN] * 4)
    assert summary.scenes[-1].familiar is False
    assert summary.result.dataset.left_out["no box, but unlike any labelled frame"] == 8
    assert "green/" not in (run.dataset / "contents.json").read_text()


def test_more_footage_of_the_labelled_scene_changes_nothing(run):
    summary = add(run, "tuesday", (101, 101, 101))
    assert [(own.name, own.frames, own.unfamiliar_frames) for own in summary.scenes] == [("scene-1", FIRST + 8, 0)]
    assert summary.grades == {"red": "good", "blue": "good"}


def test_scenes_keep_their_names_when_footage_that_sorts_first_is_added(run):
    add(run, "night", NIGHT)
    scenes = add(run, "0-dawn", (230, 200, 120)).scenes
    assert {own.sources[0]: own.name for own in scenes} == {
        "00.png": "scene-1",
        "night/0.png": "scene-2",
        "0-dawn/0.png": "scene-3",
    }


def test_a_camera_is_a_scene_of_its_own_and_is_not_good_untested_however_alike_it_looks(run):
    summary = add(run, "twin", (101, 101, 101), cameras={"left": Camera(paths=["twin"])})
    twin = summary.scenes[1]
    assert (twin.name, twin.familiar, set(twin.grades.values())) == ("left", True, {"weak"})
    assert "has not been tested (left)" in summary.grade_details["red"].evidence


def test_review_export_takes_the_frames_that_the_summary_names_and_a_longer_list_begins_with_them(run, tmp_path):
    named = {own.source for own in add(run, "night", NIGHT).next_frames}
    for size in (6, 9):
        export_for_review(run, "coco", out := tmp_path / f"next-{size}", size)
        sent = {own["file_name"] for own in json.loads((out / "annotations.json").read_text())["images"]}
        assert (len(sent), named <= sent) == (size, True)


def test_the_report_and_the_card_show_each_scene_before_the_classes(run):
    add(run, "<i>night", NIGHT)
    report, card = run.report.read_text(), (run.dataset / "DATASET_CARD.md").read_text()
    assert report.count('alt="a frame of the scene"') == card.count("]: data:image/jpeg") == 2
    assert report.index("scene-2") < report.index("held-out")
    assert card.index("| scene-2 |") < card.index("| red |")
    assert "<i>night" not in report + card


def test_frames_that_are_completed_without_a_new_trial_are_scored_as_the_machine_had_them(run, monkeypatch):
    monkeypatch.setattr("labelfactory.pipeline.learning._BUDGET_S", 0)
    for position in range(3, 6):
        for slot in (5, 6, 7):
            draw(run, position, square_at(slot), RED)
        complete(run, position)
    learn(run)
    summary = summarise(run)
    assert summary.grades == {"red": "weak", "blue": "good"}
    assert "completed later, it found 6 of 15 parts" in summary.grade_details["red"].evidence


def test_a_frame_that_the_fit_has_seen_is_not_scored_again_when_it_is_completed_again(tmp_path, monkeypatch):
    monkeypatch.setattr(Guesser, "scores", {})
    run = scripted_run(tmp_path, [[RED, RED]] * 6)
    for position in range(3):
        for slot in range(2):
            draw(run, position, square_at(slot), RED)
        complete(run, position)
    learn(run)
    monkeypatch.setattr("labelfactory.pipeline.learning._BUDGET_S", 0)
    complete(run, 0)
    learn(run)
    scenes = run.decisions().scenes
    assert (scenes.survey.later, scenes.all[0].tested[RED].parts) == ({}, 6)


def test_an_audit_lowers_only_the_scene_whose_boxes_it_finds_wrong(run):
    add(run, "night", NIGHT, count=6)
    for position in positions_in(run, "night")[:3]:
        complete(run, position)
    learn(run)
    sample = queue_of(run, 100, audit=True, reviewer="first")
    night = {
        own["id"]
        for own in json.loads((run.folder / "queue.json").read_text())["images"]
        if "night" in own["file_name"]
    }
    wrong = [box["box_id"] for box in sample if box["image_id"] in night and box["category_id"] == 1][:3]
    answer(
        run, {box["box_id"]: list(COLOURS)[box["category_id"] - 1] for box in sample} | dict.fromkeys(wrong, "reject")
    )
    learn(run)
    assert [own.grades["red"] for own in summarise(run).scenes] == ["good", "weak"]


def test_a_class_whose_name_finds_nothing_for_sure_has_only_doubtful_boxes_until_frames_are_labelled(tmp_path):
    run = scripted_run(tmp_path, [[RED, RED, BLUE]] * 6)
    classes = [own.model_copy(update={"guess_is_sure": own.name == "blue"}) for own in run.job().classes]
    with run.writing():
        update(run, run.job().updated(classes=classes))
    summary = summarise(run)
    assert [(own.accepted, own.doubtful) for own in summary.result.by_class.values()] == [(0, 12), (6, 0)]
    assert set(summary.grades.values()) == {"weak"}
    for position in range(3):
        for slot in range(2):
            draw(run, position, square_at(slot), RED)
        complete(run, position)
    learn(run)
    assert (summarise(run).result.by_class["red"].accepted, summarise(run).grades["red"]) == (12, "good")


def test_loose_boxes_keep_a_class_from_being_good(tmp_path):
    run = scripted_run(tmp_path, [[RED, RED]] * 6)
    for position in range(3):
        for left, top, right, bottom in map(square_at, range(2)):
            draw(run, position, (left - 3, top - 3, right + 3, bottom + 3), RED)
        complete(run, position)
    learn(run)
    red = summarise(run).grade_details["red"]
    assert (red.grade, "F1 is 1.00" in red.evidence, "loose" in red.evidence) == ("weak", True, True)
