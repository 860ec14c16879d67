"""The main job with the real models, on rendered footage."""

import json
import re
import shutil
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from footage import belt_with, save_turned, write_video
from PIL import Image
from results import boxes_of, command, dataset_files, found_on, run_on
from reviewing import answer, queue_of

from labelfactory.core.errors import InputError
from labelfactory.core.files import shipped
from labelfactory.core.geometry import iou
from labelfactory.core.recipe import load_recipe
from labelfactory.demo.conveyor import render_templates
from labelfactory.demo.parts import draw_belt
from labelfactory.media.sampling import Sampling
from labelfactory.pipeline.expand import expand
from labelfactory.quality.evaluation import score_against
from labelfactory.run.folder import Run

pytestmark = pytest.mark.slow

SCENE, (GEAR, BRACKET, _) = belt_with(("gear", 60, 40), ("bracket", 420, 220), ("cap", 260, 150), seed=7)


def assert_finds(found, *expected):
    assert sorted(name for name, _ in found) == sorted(name for name, _ in expected)
    for name, box in expected:
        assert max(iou(np.array([corners]), np.array([box]))[0, 0] for other, corners in found if other == name) > 0.7


def test_the_conveyor_is_labelled_and_gives_a_dataset(finished_conveyor):
    run = Run.open(finished_conveyor / "run")
    score = score_against(run.decisions(), finished_conveyor / "truth.json").overall
    assert score.precision >= 0.95
    assert score.recall >= 0.85
    assert (run.dataset / "data.yaml").is_file()
    assert all(list((run.dataset / "images" / split).glob("*.jpg")) for split in ("train", "val"))
    boxes = boxes_of(run.folder)
    assert [(image["frame_index"], image["time_s"]) for image in boxes["images"]] == [(5 * n, n / 2) for n in range(12)]
    assert len({box["track_id"] for box in boxes["annotations"]}) < len(boxes["annotations"]) / 2


def test_the_report_is_self_contained_and_has_every_section(finished_conveyor):
    page = (finished_conveyor / "run" / "report.html").read_text()
    assert re.findall(r"<h2>(.*?)</h2>", page) == [
        "Label these next",
        "Would more labels help?",
        "Quality",
        "Sample frames",
        "Templates and prompts",
        "Scores and thresholds",
        "Accepted crops",
        "Doubtful crops",
        "Rejected crops",
        "What was dropped, and why",
        "Settings",
    ]
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}
    assert page.count('alt="crop"') > 20


def test_turned_photos_and_videos_give_the_upright_boxes(conveyor):
    media = conveyor / "turned"
    write_video(
        media / "phone.mov", [SCENE.rotate(-90, expand=True)], prepare=lambda stream: stream.set_display_rotation(90)
    )
    for orientation in (3, 6, 8):
        save_turned(SCENE, media / f"{orientation}.JPG", orientation, quality=95)
    run_on(conveyor, media)
    for name in ("phone.mov", "3.JPG", "6.JPG", "8.JPG"):
        assert_finds(found_on(conveyor / "run", name), ("gear", GEAR), ("bracket", BRACKET))


def test_a_part_only_in_the_first_and_last_frame_is_found_in_exactly_those(conveyor):
    empty = draw_belt(SCENE.size, np.random.default_rng(7))
    run_on(
        conveyor,
        write_video(conveyor / "blink.mp4", [SCENE, *[empty] * 4, SCENE], rate=30),
        sampling=Sampling(fps=None),
    )
    assert [len(found_on(conveyor / "run", "blink.mp4", index)) for index in range(6)] == [2, 0, 0, 0, 0, 2]


def test_footage_without_the_part_and_blank_frames_give_no_boxes_and_say_so(conveyor):
    (conveyor / "other").mkdir()
    for seed in range(3):
        belt_with(("cap", 50, 60), ("tag", 300, 200), ("offcut", 480, 40), seed=seed)[0].save(
            conveyor / "other" / f"{seed}.png"
        )
    for colour in ("black", "white"):
        Image.new("RGB", (320, 240), colour).save(conveyor / "other" / f"{colour}.png")
    summary = run_on(conveyor, conveyor / "other")
    assert summary.result.total.accepted == 0
    assert {own.grade for own in summary.grade_details.values()} == {"weak"}
    assert "may not show it" in summary.grade_details["gear"].advice
    # Nobody has labelled footage like this, so its frames are not taught as background.
    assert [scene.familiar for scene in summary.scenes] == [False]
    assert not list((conveyor / "run").glob("dataset/labels/*/*.txt"))


def test_a_fresh_run_on_one_blank_frame_gives_no_boxes(finished_conveyor, tmp_path):
    Image.new("RGB", (320, 240), "black").save(tmp_path / "blank.png")
    assert (
        expand(
            [tmp_path / "blank.png"], finished_conveyor / "templates" / "gear", tmp_path / "run"
        ).result.total.accepted
        == 0
    )


def test_cameras_keep_to_their_regions_and_are_reported_apart(conveyor):
    for camera in ("left", "right"):
        write_video(conveyor / "plant" / camera / "0001.mp4", [SCENE])
    (conveyor / "cameras.yaml").write_text(
        "cameras:\n  Left: {paths: left, roi: [0, 0, 0.5, 1]}\n  Right: {paths: right, roi: [320, 0, 640, 384]}"
    )
    summary = run_on(conveyor, conveyor / "plant", recipe=load_recipe(conveyor / "cameras.yaml"))
    assert_finds(found_on(conveyor / "run", "left/0001.mp4"), ("gear", GEAR))
    assert_finds(found_on(conveyor / "run", "right/0001.mp4"), ("bracket", BRACKET))
    assert {name: tally.accepted for name, tally in summary.result.by_camera.items()} == {"Left": 1, "Right": 1}
    assert len(list((conveyor / "run").glob("dataset/images/*/*.jpg"))) == 2
    assert "<td>Right</td>" in (conveyor / "run" / "report.html").read_text()


def test_an_odd_template_is_named_and_spoils_nothing(tmp_path):
    crops = shutil.copytree(shipped("templates") / "gear", tmp_path / "gear")
    (crops / "Thumbs.db").write_text("clutter")
    SCENE.crop((260, 150, 316, 206)).save(crops / "10.jpg")
    SCENE.save(tmp_path / "scene.png")
    summary = expand([tmp_path / "scene.png"], crops, tmp_path / "run")
    assert [note.split()[0] for note in summary.notes if "unlike" in note] == ["10.jpg"]
    assert_finds(found_on(tmp_path / "run", "scene.png"), ("gear", GEAR))


def test_look_alikes_in_not_are_rejected(tmp_path):
    def gears(seed):
        """The same gear in steel and in brass."""
        belt, (steel, brass) = belt_with(("gear", 60, 60), ("gear", 330, 200), seed=seed)
        pixels = np.asarray(belt.crop(brass), float)
        belt.paste(
            Image.fromarray(np.where(pixels[..., :1] > 80, pixels * [1, 0.8, 0.4], pixels).astype(np.uint8)), brass
        )
        return belt, steel, brass

    for seed in range(1, 6):
        belt, *boxes = gears(seed)
        for folder, box in zip(("steel gear", "_not"), boxes, strict=True):
            (tmp_path / "crops" / folder).mkdir(parents=True, exist_ok=True)
            belt.crop(box).save(tmp_path / "crops" / folder / f"{seed}.png")
    belt, steel, _ = gears(0)
    belt.save(tmp_path / "both.png")
    summary = expand([tmp_path / "both.png"], tmp_path / "crops", tmp_path / "run")
    assert_finds(found_on(tmp_path / "run", "both.png"), ("steel gear", steel))
    assert summary.result.by_reason["look_alike"] == 1


def test_small_parts_in_a_large_frame_are_found_once_each_across_seams(tmp_path):
    render_templates(tmp_path / "crops", sides=(38, 43), count=5)
    things = [(("gear", "bracket")[n % 2], 60 + 86 * n, 80 + 330 * (n % 3)) for n in range(22)]
    frame, boxes = belt_with(*things, size=(2048, 900), side=40)
    frame.save(tmp_path / "wide.png")
    expand([tmp_path / "wide.png"], tmp_path / "crops", tmp_path / "run")
    assert_finds(
        found_on(tmp_path / "run", "wide.png"), *((kind, box) for (kind, *_), box in zip(things, boxes, strict=True))
    )


def test_a_recipe_overrides_a_prompt_and_the_other_class_is_still_mined(conveyor):
    recipe = load_recipe().model_copy(update={"prompts": {"gear": ["cog wheel"]}})
    summary = run_on(conveyor, recipe=recipe, sampling=Sampling(fps=Fraction(1, 2)))
    assert [(prompt.text, prompt.origin) for prompt in summary.prompts["gear"]] == [("cog wheel", "recipe")]
    assert summary.prompts["bracket"][0].origin in ("vocabulary", "class name")
    assert summary.prompts["bracket"][0].score > 0.5


def test_a_hundred_classes_are_all_searched(tmp_path):
    names = [f"part {number:03d} " + "with a very long name " * 4 for number in range(98)]
    for number, name in enumerate(names):
        (tmp_path / "crops" / name.strip()).mkdir(parents=True)
        pattern = np.random.default_rng(number).integers(0, 255, (3, 3, 3), np.uint8)
        Image.fromarray(pattern).resize((48, 48), Image.Resampling.NEAREST).save(
            tmp_path / "crops" / name.strip() / "1.png"
        )
    for name in ("bracket", "gear"):
        shutil.copytree(shipped("templates") / name, tmp_path / "crops" / f"z {name}")
    SCENE.save(tmp_path / "scene.png")
    summary = expand([tmp_path / "scene.png"], tmp_path / "crops", tmp_path / "run")
    assert (
        len(summary.prompts) == len(json.loads((tmp_path / "run/dataset/contents.json").read_text())["classes"]) == 100
    )
    assert_finds(found_on(tmp_path / "run", "scene.png"), ("z gear", GEAR), ("z bracket", BRACKET))


@pytest.mark.parametrize("name", ["paper", "grounding-dino"])
def test_the_other_shipped_recipes_run_from_local_folders(conveyor, name):
    """With a tiny random BLIP-2 and Grounding DINO and a stand-in for mmdet, this shows the plumbing only."""
    import tiny_models
    import torch

    torch.manual_seed(0)
    tiny_models.blip2(conveyor / "blip")
    proposer = (
        f"python: {tiny_models.glip_python(conveyor / 'env')}" if name == "paper" else "model: detector, tiling: off"
    )
    tiny_models.grounding_dino(conveyor / "detector")
    (conveyor / "recipe.yaml").write_text(
        f"based_on: {name}\ncaptioner: {{model: blip}}\nproposer: {{{proposer}}}\nmining: {{vocabulary: no}}"
    )
    SCENE.save(conveyor / "scene.png")
    summary = expand(
        [conveyor / "scene.png"],
        conveyor / "templates" / "bracket",
        conveyor / "other",
        load_recipe(conveyor / "recipe.yaml"),
    )
    assert summary.finished
    assert "from the caption" in (conveyor / "other" / "report.html").read_text()
    if name == "paper":
        assert_finds(found_on(conveyor / "other", "scene.png"), ("bracket", BRACKET))


def test_a_few_more_crops_or_a_look_alike_reuse_the_stored_candidates(conveyor, processed):
    before = Run.open(conveyor / "run").decisions().counts.by_class
    shutil.copy(shipped("templates") / "gear" / "09.jpg", conveyor / "templates" / "gear")
    (conveyor / "templates" / "_not").mkdir()
    for crop in sorted((shipped("templates") / "bracket").iterdir())[5:]:
        shutil.copy(crop, conveyor / "templates" / "_not")
    after = run_on(conveyor).result.by_class
    assert not processed
    assert after["gear"].accepted == pytest.approx(before["gear"].accepted, abs=2)
    assert after["bracket"].accepted < before["bracket"].accepted


def test_after_a_class_is_split_its_verdicts_are_asked_again(conveyor):
    run = Run.open(conveyor / "run")
    boxes = boxes_of(run.folder)["annotations"]
    bracket, gear = (next(box["box_id"] for box in boxes if box["category_id"] == own + 1) for own in (0, 1))
    answer(run, {bracket: "bracket", gear: "gear"})
    (conveyor / "templates" / "worn gear").mkdir()
    for crop in sorted((conveyor / "templates" / "gear").iterdir())[:2]:
        crop.rename(conveyor / "templates" / "worn gear" / crop.name)
    assert run_on(conveyor).result.by_reason["accepted_before_split"] == 1
    assert queue_of(run, 1)[0]["box_id"] == gear


def test_a_rerun_keeps_the_files_and_the_rate_that_it_leaves_out_unless_it_is_asked_to_shrink(conveyor, cli, processed):
    def frames_by_file():
        return Counter(image["file_name"] for image in boxes_of(conveyor / "run")["images"])

    for day in (1, 2):
        (conveyor / f"day {day}").mkdir()
        belt_with(("gear", 60 * day, 40))[0].save(conveyor / f"day {day}" / "photo.png")
        run_on(conveyor, conveyor / f"day {day}", shrink=False, sampling=Sampling(fps=1))
    before = frames_by_file()
    assert (sorted(before.values()), before["conveyor.mp4"], len(processed)) == ([1, 1, 12], 12, 2)
    assert "keeps its higher rate" in cli(*command(conveyor, "--fps", 1)).stderr
    assert frames_by_file() == before

    (conveyor / "day 2" / "photo.png").unlink()
    stored = dataset_files(conveyor / "run"), (conveyor / "run" / "run.json").read_bytes()
    with pytest.raises(InputError, match=r"1 frame .*photo\.png.*--shrink"):
        run_on(conveyor, shrink=False)
    assert (dataset_files(conveyor / "run"), (conveyor / "run" / "run.json").read_bytes()) == stored
    cli(*command(conveyor, "--fps", 1, "--shrink"))
    assert frames_by_file() == {"conveyor.mp4": 6}
