"""How the time and the memory of `check` grow with the frames, on small rendered photos."""

import json
import shutil
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from benchmarks.check import found_among, listed_in, plant, run_check
from benchmarks.harness import parser_for, table
from labelfactory.formats import coco

SIZE, CELL, NAMES = (192, 128), 64, ["disc", "plate"]


def render(media: Path, count: int, random: np.random.Generator) -> dict:
    """Return the true labels. Each photo has four parts."""
    media.mkdir(parents=True)
    cells = [(x, y) for x in range(0, SIZE[0], CELL) for y in range(0, SIZE[1], CELL)]
    images, boxes = [], []
    for number in range(count):
        ground = random.normal(random.uniform(60, 110), 8, (*SIZE[::-1], 3)).clip(0, 255).astype(np.uint8)
        pen = ImageDraw.Draw(picture := Image.fromarray(ground))
        for cell in random.permutation(cells)[:4]:
            side, class_id = int(random.integers(28, 44)), int(random.integers(len(NAMES)))
            left, top = (cell + random.integers(0, CELL - side, 2)).tolist()
            corners = left, top, left + side, top + side
            (pen.ellipse, pen.rectangle)[class_id](corners, tuple(random.integers(150, 255, 3).tolist()), "black")
            boxes.append(coco.annotation(len(boxes), number, class_id, corners))
        images.append({"id": number, "file_name": f"{number:05d}.jpg", "width": SIZE[0], "height": SIZE[1]})
        picture.save(media / images[-1]["file_name"])
    return {"images": images, "annotations": boxes, "categories": coco.categories(NAMES)}


def main() -> None:
    parser = parser_for(__doc__, "large-check")
    parser.add_argument("--frames", type=int, nargs="+", default=[500, 2000, 10_000])
    options, rows = parser.parse_args(), []
    for count in options.frames:
        shutil.rmtree(work := options.work / str(count), ignore_errors=True)
        random = np.random.default_rng(count)
        labels, errors = plant(render(work / "media", count, random), random)
        (work / "labels.json").write_text(json.dumps(labels))
        cost = run_check(work / "media", work)
        rows.append([f"{count:,}", *cost, f"{found_among(listed_in(work / 'run'), errors).mean():.0%}"])
    table(["frames", "CPU time", "memory", "planted errors found"], rows)


if __name__ == "__main__":
    main()
