"""A detector tells footage that is unlike what it was trained on."""

import json
import shutil
import time
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
from footage import write_video
from PIL import Image
from simulated_day import SIDE, SIZE, bar_detector, belt_pictures

from labelfactory.core.boxes import Boxes
from labelfactory.detector.card import read_card
from labelfactory.detector.detector import Detector
from labelfactory.detector.limits import LIMITS_NAME, Limits
from labelfactory.media.live import LiveFrame
from labelfactory.pipeline import live
from labelfactory.pipeline.detect import detect
from labelfactory.pipeline.learning import learn
from labelfactory.pipeline.summary import summarise
from labelfactory.run.pictures import painted_out

BELT = belt_pictures()
AMBER = [Image.fromarray(np.uint8(np.asarray(own) * [1, 0.6, 0])) for own in BELT]


def trained_on(folder, pictures, bar_side=SIDE):
    bars = Boxes([[0, 0, bar_side, SIZE[1]]], class_id=[0])
    model = bar_detector(folder / "model")
    examples = [
        SimpleNamespace(path=folder / f"{number}.png", size=SIZE, boxes=bars) for number in range(len(pictures))
    ]
    for example, picture in zip(examples, pictures, strict=True):
        picture.save(example.path)
    Limits.of(examples, 1).save(model, read_card(model).model_digest)
    return model


@pytest.fixture
def model(tmp_path):
    return trained_on(tmp_path, BELT)


def test_detect_names_the_unfamiliar_stretch_and_exits_with_4(model, tmp_path, cli):
    write_video(tmp_path / "day.mp4", BELT * 2 + AMBER + BELT * 2, rate=2)
    printed = cli("detect", model, tmp_path / "day.mp4", "--out", tmp_path / "run", code=4).stdout
    assert "Unfamiliar: day.mp4 from 10.0 s to 14.5 s." in printed
    shutil.rmtree(model)
    learn(tmp_path / "run")
    summary = summarise(tmp_path / "run")
    assert [(own.frames, own.familiar, own.grades) for own in summary.scenes] == [(40, True, {}), (10, False, {})]
    assert all(10 <= own.time_s <= 14.5 for own in summary.next_frames[:3])


def test_footage_like_the_training_images_raises_no_alarm_even_with_one_odd_frame(model, tmp_path):
    write_video(tmp_path / "day.mp4", BELT + AMBER[:1] + BELT, rate=2)
    summary = detect(model, tmp_path / "day.mp4", tmp_path / "run")
    assert (summary.has_unfamiliar_footage, summary.scenes[0].unfamiliar_frames) == (False, 1)


@pytest.mark.parametrize("spoil", [lambda path: path.unlink(), lambda path: path.write_bytes(b"cut short")])
def test_a_model_without_the_file_still_runs_and_says_that_it_cannot_tell(model, tmp_path, spoil):
    spoil(model / LIMITS_NAME)
    write_video(tmp_path / "day.mp4", AMBER, rate=2)
    summary = detect(model, tmp_path / "day.mp4", tmp_path / "run")
    assert (summary.has_unfamiliar_footage, json.loads(summary.model_dump_json())["scenes"][0]["familiar"]) == (
        False,
        None,
    )
    assert any("cannot tell" in note for note in summary.notes)


def test_what_lay_outside_the_region_of_interest_of_its_training_is_not_held_against_a_frame(tmp_path):
    region, nothing = (0, 0, SIZE[0] // 2, SIZE[1]), np.zeros((0, 4))
    model = trained_on(tmp_path, [painted_out(own, nothing, nothing, region) for own in BELT])
    beside_a_wall = [own.copy() for own in BELT]
    for picture in beside_a_wall:
        picture.paste("green", (SIZE[0] // 2, 0, *SIZE))
    assert Detector(model).novelty(beside_a_wall[3]) < 1 < Detector(model).novelty(AMBER[3])
    write_video(tmp_path / "day.mp4", beside_a_wall, rate=Fraction(2), pixels="yuv444p")
    assert not detect(model, tmp_path / "day.mp4", tmp_path / "run").has_unfamiliar_footage


@pytest.mark.parametrize("bar_side", [SIDE, SIDE // 2])
def test_parts_of_another_size_than_it_was_trained_on_are_unfamiliar_in_a_picture_that_looks_the_same(
    tmp_path, bar_side
):
    three_bars = Image.new("RGB", SIZE)
    for left in (10, 50, 90):
        three_bars.paste("white", (left, 0, left + SIDE, SIZE[1]))
    model, is_new = trained_on(tmp_path, [three_bars] * 4, bar_side=bar_side), bar_side != SIDE
    assert (Detector(model).novelty(three_bars) > 1) == is_new
    assert detect(model, tmp_path / "0.png", tmp_path / "run").has_unfamiliar_footage == is_new


def test_a_live_count_writes_an_event_when_the_view_turns_unfamiliar_and_when_it_is_back(model, tmp_path, monkeypatch):
    clock = SimpleNamespace(now=0.0)

    def frames(_):
        for picture in BELT + AMBER + BELT * 2:
            clock.now += 0.5
            yield LiveFrame(clock.now, picture.copy, 0)

    began = time.time()
    monkeypatch.setattr(live, "time", SimpleNamespace(monotonic=lambda: clock.now, time=lambda: began + clock.now))
    monkeypatch.setattr(live.LiveSource, "frames", frames)
    watcher = live.Watcher(model, 0, out=tmp_path / "counts")
    assert [(own.event, own.time_s) for _, own in watcher.events() if not own.where] == [
        ("unfamiliar", 6),
        ("familiar", 14.5),
    ]
    assert '"unfamiliar"' in (tmp_path / "counts" / "events.jsonl").read_text()
