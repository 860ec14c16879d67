"""A user's own model or predictions as a source of candidates, beside sources that need no model."""

import json
from dataclasses import replace

import pytest
from PIL import Image, ImageDraw
from red_finder import write_red_finder
from reviewing import draw, place_of
from scripted import BLUE, RED, SURE, Guesser, Learner, scripted_run, square_at

from labelfactory.core.errors import InputError
from labelfactory.core.progress import SILENT
from labelfactory.core.recipe import Camera, load_recipe
from labelfactory.detector.ultralytics_onnx import UltralyticsDetector
from labelfactory.labeling.sources import registry
from labelfactory.labeling.sources.users import ModelSource, PredictionsSource
from labelfactory.labeling.templates.folder import Templates
from labelfactory.pipeline.learning import learn
from labelfactory.pipeline.request import read_request
from labelfactory.pipeline.summary import summarise
from labelfactory.pipeline.update import update
from labelfactory.pipeline.users_sources import with_users_sources
from labelfactory.review.recording import record
from labelfactory.run.verdicts.log import FrameMark

PHOTOS = [[RED, RED, RED, BLUE]] * 10


@pytest.fixture
def run(tmp_path, monkeypatch, no_models):
    """The first source finds only the blue parts, and the one that learns finds none."""
    no_models()
    for name in list(registry.SOURCES):
        monkeypatch.delitem(registry.SOURCES, name)
    for source in (Guesser, PredictionsSource, ModelSource, Learner):
        monkeypatch.setitem(registry.SOURCES, source.name, source)
    monkeypatch.setattr(Guesser, "scores", {BLUE: SURE})
    monkeypatch.setattr(Learner, "blind", {RED, BLUE})
    return scripted_run(tmp_path, PHOTOS)


def predictions(run, boxes, photos=range(10), name="RED"):
    """`boxes` are corners with a score, and are the same on each photo."""
    entries = [
        {"image_id": photo, "category_id": 1, "bbox": [left, top, right - left, bottom - top], "score": score}
        for photo in photos
        for (left, top, right, bottom), score in boxes
    ]
    images = [{"id": photo, "file_name": f"{photo:02d}.png"} for photo in photos]
    content = {"images": images, "annotations": entries, "categories": [{"id": 1, "name": name}]}
    (path := run.folder.with_name("predictions.json")).write_text(json.dumps(content))
    return path


def requested(run, model=None, predicted=None, classes=(), recipe=None):
    media = run.folder.with_name("media")
    request = read_request(media, None, None, run.folder, recipe, None, True, SILENT, has_own_source=True)
    request = replace(request, templates=Templates({name: [] for name in classes}, []))
    return with_users_sources(run, request, model, predicted, SILENT)


def give(run, model=None, predicted=None):
    job = run.job().updated(users_sources=requested(run, model, predicted, ("red", "blue")).users_sources)
    with run.writing():
        update(run, job)


def label(run, positions):
    for position in positions:
        for slot, class_id in enumerate(PHOTOS[position]):
            draw(run, position, square_at(slot), class_id)
        record(run, run.decisions().index, "first", marks=[FrameMark(**place_of(run, position), state="complete")])


def accepted(run):
    return {name: tally.accepted for name, tally in run.decisions().counts.by_class.items()}


REDS = [square_at(slot) for slot in range(3)]


def test_predictions_label_their_classes_at_once_and_the_trial_then_chooses_their_threshold(run):
    give(run, predicted=predictions(run, [*((own, 0.9) for own in REDS), ((180, 5, 200, 25), 0.45), (REDS[0], 0.01)]))
    assert (accepted(run), summarise(run).grades["red"]) == ({"red": 40, "blue": 10}, "weak")
    label(run, range(6))
    learn(run)
    job = run.job()
    assert (accepted(run), summarise(run).grades["red"]) == ({"red": 30, "blue": 10}, "good")
    assert [job.weight_of("predictions", class_id) for class_id in (RED, BLUE)] == [1, 0]
    assert 0.45 < job.choice.fits["predictions"].threshold < 0.9


def test_predictions_that_lose_the_trial_have_no_say(run, monkeypatch):
    monkeypatch.setattr(Learner, "blind", set())
    give(run, predicted=predictions(run, [(REDS[0], 0.9), ((180, 5, 200, 25), 0.95)]))
    label(run, range(3))
    learn(run)
    assert (accepted(run), run.job().candidate_sources) == ({"red": 30, "blue": 10}, ["learner"])


def test_a_frame_that_the_predictions_lack_is_not_taken_as_empty(run):
    give(run, predicted=predictions(run, [(own, 0.9) for own in REDS], range(8)))
    summary = summarise(run)
    assert (summary.result.total.frames, list(summary.problems)) == (8, ["08.png", "09.png"])


def test_a_model_that_was_trained_on_the_labelled_frames_is_not_judged_by_them(run, tmp_path, monkeypatch):
    monkeypatch.setattr(ModelSource, "_has_seen", lambda _, frame, __: frame.complete)
    monkeypatch.setattr(Learner, "blind", set())
    give(run, write_red_finder(tmp_path / "best.onnx", (256, 64)))
    assert "model" in run.job().candidate_sources
    label(run, range(3))
    learn(run)
    assert (run.job().choice.by_class[RED].counts["model"].accepted, accepted(run)["red"]) == (0, 30)


def test_with_nothing_else_the_classes_and_their_templates_come_from_the_source(run, tmp_path):
    request = requested(run, write_red_finder(tmp_path / "best.onnx", (256, 64)))
    assert [(name, len(crops)) for name, crops in request.templates.classes.items()] == [("Red", 10)]
    assert request.users_sources["model"].outputs == [1]


def test_a_source_that_cannot_serve_is_refused_with_the_cause(run, tmp_path):
    (tmp_path / "best.pt").touch(), (tmp_path / "broken.onnx").write_text("no network")
    for given, cause in [
        (lambda: (tmp_path / "best.pt", None), "yolo export"),
        (lambda: (tmp_path / "broken.onnx", None), "not an ONNX file"),
        (lambda: (write_red_finder(tmp_path / "a.onnx", task="obb"), None), "no level boxes"),
        (lambda: (write_red_finder(tmp_path / "a.onnx", names="__import__('os')"), None), "does not name its classes"),
        (lambda: (None, predictions(run, [(REDS[0], 87)])), "from 0 to 1"),
        (lambda: (None, predictions(run, [(REDS[0], 0.9)], name="nut")), "Make the names agree"),
    ]:
        with pytest.raises(InputError, match=cause):
            requested(run, *given(), ("red", "blue"))


@pytest.mark.parametrize("layout", ["v8", "v5", "nms"])
@pytest.mark.parametrize("size", [(256, 128), (96, 128), (256, 64)])
def test_an_ultralytics_model_of_any_layout_gives_boxes_in_the_pictures_pixels(tmp_path, layout, size):
    picture = Image.new("RGB", size, "grey")
    ImageDraw.Draw(picture).rectangle((64, 32, 95, 63), "red")
    found = UltralyticsDetector(write_red_finder(tmp_path / "best.onnx", layout=layout)).find(picture, 0.5)
    assert (found.xyxy.tolist(), found["class_id"].tolist()) == ([[64, 32, 96, 64]], [1])


def test_templates_that_are_cut_from_its_boxes_show_nothing_outside_a_region_that_is_added_later(run):
    def sizes(roi):
        recipe = load_recipe().model_copy(update={"cameras": {"belt": Camera(paths=["*.png"], roi=roi)}})
        return {crop.size for crop in requested(run, predicted=path, recipe=recipe).templates.crops}

    path = predictions(run, [(square_at(0), 0.9)])
    assert [sizes(None), sizes((15, 0, 240, 60)), sizes((0, 0, 240, 60))] == [{(20, 20)}, {(15, 20)}, {(15, 20)}]
