"""The release gate: which frames and classes it compares on, and what it concludes."""

import json

import numpy as np
import pytest

from benchmarks.gate import FOOTAGES, simulated
from labelfactory.pipeline.evaluate import compare
from labelfactory.quality.gate import PairedCounts, differences_of

PARTS = [(30 * slot, 10, 20, 20) for slot in range(5)]


def write(path, frames, keeps=lambda *_: True, classes=("gear",), ghosts=lambda *_: []):
    """Each frame is a file name and an index or None. `keeps(frame, slot)` says which of its parts have a box."""
    images = [{"id": at, "file_name": name, "frame_index": index} for at, (name, index) in enumerate(frames)]
    boxes = [
        {"image_id": at, "category_id": slot % len(classes), "bbox": box}
        for at, frame in enumerate(frames)
        for slot, box in enumerate([*PARTS, *ghosts(frame)])
        if slot >= len(PARTS) or keeps(frame, slot)
    ]
    categories = [{"id": at, "name": name} for at, name in enumerate(classes)]
    path.write_text(json.dumps({"images": images, "annotations": boxes, "categories": categories}))
    return path


def missing(share, seed, only=""):
    random = np.random.default_rng(seed)
    return lambda frame, _: not frame[0].startswith(only) or random.random() >= share


def gate(folder, frames, new, old=lambda *_: True):
    paths = (write(folder / f"{name}.json", frames, own) for name, own in (("new", new), ("old", old)))
    return compare(*paths, write(folder / "truth.json", frames))


PHOTOS = [(f"{number}.jpg", None) for number in range(80)]


@pytest.mark.parametrize(
    ("new", "old", "verdict"), [(0.25, 0.05, "worse"), (0.05, 0.25, "better"), (0, 0, "not shown")]
)
def test_a_clear_difference_is_named_and_lies_in_its_interval(tmp_path, new, old, verdict):
    result = gate(tmp_path, PHOTOS, missing(new, 1), missing(old, 2))
    overall, true = result.differences.overall, 2 * (1 - new) / (2 - new) - 2 * (1 - old) / (2 - old)
    assert (result.verdict, overall.too_small) == (verdict, False)
    assert overall.f1 == pytest.approx(result.new.overall.f1 - result.baseline.overall.f1, abs=0.002)
    assert overall.low < true < overall.high < overall.low + 0.1


def test_one_part_that_is_lost_for_many_frames_is_one_error_and_as_many_unrelated_losses_are_not(tmp_path):
    video = [("a.mp4", 12 * number) for number in range(400)]
    assert gate(tmp_path, video, lambda frame, slot: slot or not 1200 <= frame[1] < 1920).verdict == "not shown"
    assert gate(tmp_path, video, missing(60 / 2000, 0)).verdict == "worse"


def test_a_loss_on_one_scene_is_worse_even_where_the_whole_is_better(tmp_path):
    frames = [(f"{place}/{name}", None) for place, count in (("day", 80), ("night", 15)) for name, _ in PHOTOS[:count]]
    result = gate(tmp_path, frames, missing(0.5, 0, "night"), missing(0.5, 1, "day"))
    assert (result.differences.overall.verdict, result.differences.worse_scenes) == ("better", ["night"])
    assert result.verdict == "worse"


def test_false_boxes_on_a_scene_with_no_parts_are_a_loss(tmp_path):
    frames = [(f"{place}/{name}", None) for place in ("idle", "busy") for name, _ in PHOTOS[:30]]

    def is_busy(frame, _):
        return frame[0].startswith("busy")

    truth = write(tmp_path / "truth.json", frames, is_busy)
    new = write(tmp_path / "new.json", frames, is_busy, ghosts=lambda frame: [(0, 60, 9, 9)] * (not is_busy(frame, 0)))
    assert compare(new, truth, truth).differences.worse_scenes == ["idle"]


@pytest.mark.parametrize("frames", [PHOTOS[:2], [("a.mp4", index) for index in range(50)]], ids=["photos", "video"])
def test_two_photos_or_two_seconds_are_too_few_to_tell(tmp_path, frames):
    result = gate(tmp_path, frames, lambda _, slot: slot)
    assert result.verdict == "not shown"
    assert "too small to tell" in result.statements[-1]


def test_both_are_scored_on_the_frames_that_both_have(tmp_path):
    truth, old = (
        write(tmp_path / "truth.json", PHOTOS),
        write(tmp_path / "old.json", PHOTOS, lambda own, _: own in PHOTOS[:30]),
    )
    result = compare(write(tmp_path / "new.json", PHOTOS[:30]), old, truth)
    assert (result.new.frames, result.baseline.frames, result.baseline.overall.f1) == (30, 30, 1)
    assert (result.new.frames_not_sampled, result.baseline.unshared_frames) == (50, 50)


def test_the_command_exits_with_4_and_writes_the_errors_as_text(tmp_path, cli):
    classes = ("<b>gear</b>", "nut")
    truth = write(tmp_path / "truth.json", PHOTOS, classes=classes)
    new = write(tmp_path / "new.json", PHOTOS, lambda _, slot: slot % 2, classes)
    printed = json.loads(cli("eval", new, "--baseline", truth, "--truth", truth, "--json", code=4).stdout)
    assert (printed["verdict"], printed["difference"]["by_class"]["nut"]["verdict"]) == ("worse", "not shown")
    assert printed["difference"]["low"] <= printed["difference"]["f1"] <= printed["difference"]["high"] < 0
    page = (tmp_path / "new.errors.html").read_text()
    assert ("<b>240</b>" in page, "&lt;b&gt;gear" in page, "<b>gear" in page) == (True, True, False)
    (tmp_path / "truth.errors.html").write_text("mine")
    assert "better overall" in cli("eval", truth, "--baseline", new, "--truth", truth).stdout
    assert (tmp_path / "truth.errors.html").read_text() == "mine"


def test_equal_models_on_correlated_frames_are_seldom_called_worse():
    random, footage = np.random.default_rng(0), FOOTAGES["the same, in 4 scenes"]
    assert np.mean([differences_of(simulated(footage, 0, random), []).verdict == "worse" for _ in range(300)]) < 0.08


def test_a_model_that_finds_nothing_is_worse_even_where_a_few_frames_seem_to_be_one_stretch():
    found = np.array([5, 5, 5, 5, 4, 4, 4, 4])
    counts = np.column_stack([0 * found, np.full(8, 6), found, 6 + found])[:, None]
    together = np.zeros(8, int)
    overall = differences_of(PairedCounts(counts, found > 0, together, 7.0 * np.arange(8), together), []).overall
    assert (overall.stretches, overall.verdict) == (1, "worse")
