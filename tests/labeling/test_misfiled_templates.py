"""Crops that are in the wrong folder, or that cannot be used."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageDraw

from labelfactory.core.errors import InputError
from labelfactory.core.recipe import load_recipe
from labelfactory.labeling.templates.checking import check_templates
from labelfactory.labeling.templates.folder import Crop, Templates, load_templates
from labelfactory.pipeline.check import check_folder

TINTS = {"zinc": (170, 175, 185), "copper": (190, 130, 95)}


def save_nut(path, metal, random):
    picture = Image.new("RGB", (60, 60), (50, 55, 60))
    pen, shade = ImageDraw.Draw(picture), random.uniform(0.85, 1.15)
    fill = tuple(round(shade * level) for level in TINTS[metal])
    pen.regular_polygon((30, 30, int(random.integers(23, 29))), 6, int(random.integers(60)), fill)
    pen.circle((30, 30), 10, (50, 55, 60))
    path.parent.mkdir(exist_ok=True)
    Image.fromarray((np.asarray(picture) + random.normal(0, 5, (60, 60, 1))).clip(0, 255).astype(np.uint8)).save(path)


@pytest.mark.slow
def test_a_crop_of_a_class_that_differs_only_in_colour_is_named_with_its_place(tmp_path):
    random = np.random.default_rng(0)
    for metal in TINTS:
        for number in range(9):
            save_nut(tmp_path / metal / f"{number}.png", metal, random)
    save_nut(tmp_path / "zinc" / "stray.png", "copper", random)
    save_nut(tmp_path / "zinc" / "moving.gif", "zinc", random)
    (tmp_path / "zinc" / "notes.txt").write_text("From line 3.")
    unread, odd = (own for own in check_folder(tmp_path, load_recipe()) if own.kind != "duplicate")
    assert (unread.kind, unread.message.split()[0]) == ("unread", "zinc/moving.gif")
    assert (odd.kind, odd.message.split()[0]) == ("odd", "zinc/stray.png")
    assert "belongs to copper" in odd.message


def test_a_class_with_only_unread_pictures_is_refused_for_their_format(tmp_path):
    save_nut(tmp_path / "zinc" / "a.gif", "zinc", np.random.default_rng(0))
    with pytest.raises(InputError, match=r"a\.gif is in a format that is not read"):
        load_templates(tmp_path)


def test_boxes_of_labels_get_no_advice_about_files_that_do_not_exist():
    random, picture = np.random.default_rng(0), Image.new("RGB", (9, 9))
    crops = [Crop.of(f"nut/belt-0000000{number}.png", str(number), picture) for number in range(4)]
    examples = SimpleNamespace(
        embeddings=random.normal(size=(4, 8, 3, 6)).astype(np.float32),
        class_ids=np.zeros(4, int),
        digests=[crop.digest for crop in crops],
        usable=np.arange(4) > 0,
    )
    templates = Templates({"nut": crops}, [])
    assert {own.kind for own in check_templates(templates, ["nut"], examples)} == {"odd", "tiny", "few", "duplicate"}
    odd, few = check_templates(templates, ["nut"], examples, unsaved={crop.name for crop in crops})
    assert (odd.message.partition(" looks")[0], "Label more" in few.message) == ("A box of nut in belt", True)
