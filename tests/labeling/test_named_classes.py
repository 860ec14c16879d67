"""A start from the names of classes."""

from types import SimpleNamespace

import numpy as np
import pytest
from decided import write_photos
from PIL import Image

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.progress import SILENT
from labelfactory.core.recipe import Camera, load_recipe
from labelfactory.engine.base import LOCAL
from labelfactory.labeling.sources.base import Resources
from labelfactory.labeling.templates.guessing import guess_crops
from labelfactory.models.proposers.base import Proposer
from labelfactory.pipeline.expand import expand
from labelfactory.pipeline.naming import with_named_classes
from labelfactory.pipeline.request import read_request
from labelfactory.run.folder import Run

COLOURS = {"red": (255, 0, 0), "blue": (0, 0, 255), "green": (0, 255, 0)}


class ByColour(Proposer):
    """It proposes each quarter of a picture, and is sure of a colour's word where the quarter has that colour."""

    input_sides, prompts_interact = (64, 64), False

    def _propose_batch(self, images, prompts):
        quarters = [(x, y, x + 32, y + 32) for x in (0, 32) for y in (0, 32)]
        return [
            Boxes(
                quarters,
                logits=[
                    [6.0 * (own.crop(box).getpixel((16, 16)) == COLOURS[word]) - 5 for word in prompts]
                    for box in quarters
                ],
            )
            for own in images
        ]


def test_each_word_gets_the_boxes_that_suit_it_and_a_word_that_finds_nothing_is_unsure():
    picture = Image.new("RGB", (64, 64), "grey")
    picture.paste(COLOURS["red"], (0, 0, 32, 32))
    picture.paste(COLOURS["blue"], (32, 32, 64, 64))
    frames = [("a.png", picture, (0, 0, 64, 64))] * 4
    guesses = guess_crops(frames, {name: [name] for name in COLOURS}, ByColour(1), False)
    assert {name: own.is_sure for name, own in guesses.items()} == {"red": True, "blue": True, "green": False}
    for name in ("red", "blue"):
        assert np.array_equal(guesses[name].crops, np.full((4, 32, 32, 3), COLOURS[name]))


def test_templates_are_cut_again_once_a_region_of_interest_hides_one(tmp_path, monkeypatch):
    def colours(roi):
        settings = {"cameras": {"belt": Camera(paths=["a.png"], roi=roi)}, "prompts": {"red": ["red"]}}
        recipe = load_recipe().model_copy(update=settings)
        request = read_request(tmp_path / "a.png", None, None, run.folder, recipe, None, True, SILENT, classes="red")
        crops = with_named_classes(run, request, LOCAL, SILENT).templates.crops
        return {crop.image.getpixel((1, 1)) for crop in crops}

    picture, run = Image.new("RGB", (128, 64), COLOURS["blue"]), Run(tmp_path / "run")
    picture.paste(COLOURS["red"], (0, 0, 64, 64))
    picture.save(tmp_path / "a.png")
    monkeypatch.setattr(Resources, "models", SimpleNamespace(proposer=ByColour(1)))
    assert [colours(None), colours((64, 0, 128, 64))] == [{COLOURS["red"]}, {COLOURS["blue"]}]


@pytest.mark.parametrize("name", ["", "reject", "_not", "bolt,washer", "a\nb", "x" * 61])
def test_a_name_that_cannot_be_a_class_is_refused_before_any_work(tmp_path, name):
    write_photos(tmp_path / "media", ["a.png"])
    with pytest.raises(InputError, match="class"):
        expand(tmp_path / "media", out=tmp_path / "run", classes=[name])
    assert not (tmp_path / "run").exists()


def test_a_name_is_one_class_in_any_letter_case_and_gives_way_to_templates(tmp_path):
    write_photos(tmp_path, ["media/a.png", "crops/Gear/a.png"])
    arguments = tmp_path / "media", tmp_path / "crops", None, tmp_path / "run", None, None, True, SILENT
    assert read_request(*arguments, classes=["gear", "Nut", " nut "]).names == ["Nut"]
