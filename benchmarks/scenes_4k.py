"""Rendered 4K frames with 40 px parts, a third of them across the seams between tiles."""

import json
from pathlib import Path

import numpy as np

from labelfactory.core.geometry import intersections
from labelfactory.demo.conveyor import render_templates
from labelfactory.demo.parts import DISTRACTORS, PARTS, draw_belt, draw_thing, lay
from labelfactory.formats import coco
from labelfactory.labeling.sources.proposer.planner import part_sides_of
from labelfactory.labeling.templates.folder import load_templates
from labelfactory.models.tiling import views_of

SIZE = (3840, 2160)
SIDES = (38, 43)
FRAMES, PARTS_A_FRAME, DISTRACTORS_A_FRAME = 4, 36, 18


def render(folder: Path) -> None:
    """Write media/, templates/ and truth.json."""
    render_templates(folder / "templates", SIDES)
    sides = part_sides_of(load_templates(folder / "templates").classes.values())
    tiles = np.array([view.bounds for view in views_of((0, 0, *SIZE), (768, 768), sides, tile=True)])
    seams = [sorted(set(tiles[:, axis::2].ravel()) - {0, SIZE[axis]}) for axis in (0, 1)]
    random, images, annotations = np.random.default_rng(4), [], []
    (folder / "media").mkdir(exist_ok=True)
    for number in range(FRAMES):
        frame, placed = draw_belt(SIZE, random), np.zeros((0, 4))
        while len(placed) < PARTS_A_FRAME + DISTRACTORS_A_FRAME:
            kind = str(random.choice(PARTS if len(placed) < PARTS_A_FRAME else DISTRACTORS))
            thing = draw_thing(kind, int(random.integers(*SIDES)), random)
            corner = random.integers(0, np.array(SIZE) - 60)
            if len(placed) % 3 == 0:
                axis = len(placed) % 2
                corner[axis] = random.choice(seams[axis]) - thing.size[axis] // 2
            if intersections(np.array([[*(corner - 10), *(corner + 60)]]), placed).any():
                continue
            box = lay(frame, thing, *corner.tolist())
            placed = np.vstack([placed, box])
            if kind in PARTS:
                annotations.append(coco.annotation(len(annotations), number, PARTS.index(kind), box))
        frame.save(folder / "media" / f"{number}.jpg", quality=92)
        images.append({"id": number, "file_name": f"{number}.jpg", "width": SIZE[0], "height": SIZE[1]})
    truth = {"images": images, "annotations": annotations, "categories": coco.categories(PARTS)}
    (folder / "truth.json").write_text(json.dumps(truth))
