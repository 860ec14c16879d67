"""Rendered photos of gears with cracks, of which the first few are labelled."""

import json

import numpy as np
from PIL import ImageDraw

from labelfactory.demo.parts import draw_belt, draw_thing, lay
from labelfactory.formats import coco
from labelfactory.pipeline.expand import expand

CLASSES = ("crack", "gear")
SIZE, PHOTOS, LABELED = (336, 224), 10, 4


def render_cracked_gears(folder, seed=0):
    """Each gear has a crack, which is a class of its own. The tags and offcuts beside them have no class."""
    random, images, annotations = np.random.default_rng(seed), [], []
    (folder / "media").mkdir(parents=True)
    for number in range(PHOTOS):
        belt = draw_belt(SIZE, random)
        for slot, place in enumerate(random.permutation(6)[:4].tolist()):
            left, top = (
                112 * (place % 3) + int(random.integers(4, 20)),
                112 * (place // 3) + int(random.integers(4, 20)),
            )
            if slot == 3:
                lay(belt, draw_thing(("tag", "offcut")[number % 2], 70, random), left, top)
                continue
            gear = lay(belt, draw_thing("gear", int(random.integers(78, 92)), random), left, top)
            x, y = left + int(random.integers(8, 36)), top + int(random.integers(8, 14))
            ImageDraw.Draw(belt).line([x + 5, y + 5, x + 15, y + 10, x + 12, y + 16, x + 23, y + 23], "white", 2)
            crack = (x, y, x + 28, y + 28)
            annotations += [
                coco.annotation(len(annotations) + at + 1, number, at, own) for at, own in enumerate((crack, gear))
            ]
        belt.save(folder / "media" / f"{number}.png")
        images.append({"id": number, "file_name": f"{number}.png", "width": SIZE[0], "height": SIZE[1]})
    for name, numbers in {"start": range(LABELED), "truth": range(LABELED, PHOTOS)}.items():
        own = [box for box in annotations if box["image_id"] in numbers]
        content = {"images": [images[at] for at in numbers], "annotations": own, "categories": coco.categories(CLASSES)}
        (folder / f"{name}.json").write_text(json.dumps(content))


def start_from_labels(folder, **options):
    return expand(folder / "media", labels=folder / "start.json", out=folder / "run", **options)
