"""Running on a copy of the conveyor, and reading results as an outside script would."""

import json
import tempfile
from pathlib import Path

from labelfactory.pipeline.expand import expand
from labelfactory.pipeline.export import export_dataset
from labelfactory.run.folder import Run


def run_on(conveyor, *media, shrink=True, **options):
    """Other media replaces the conveyor's, and so needs no new plan."""
    return expand(media or [conveyor / "media"], conveyor / "templates", conveyor / "run", shrink=shrink, **options)


def command(conveyor, *more):
    return ["expand", conveyor / "media", "--templates", conveyor / "templates", "--out", conveyor / "run", *more]


def boxes_of(run_folder):
    with tempfile.TemporaryDirectory() as folder:
        export_dataset(Run.open(run_folder), "boxes", Path(folder, "boxes.json"))
        return json.loads(Path(folder, "boxes.json").read_text())


def found_on(run_folder, file_name, frame_index=0):
    """The class name and corners of each accepted box on one frame."""
    boxes = boxes_of(run_folder)
    (image,) = [i for i in boxes["images"] if (i["file_name"], i.get("frame_index", 0)) == (file_name, frame_index)]
    rows = [
        (boxes["categories"][box["category_id"] - 1]["name"], box["bbox"])
        for box in boxes["annotations"]
        if box["image_id"] == image["id"]
    ]
    return [(name, (x, y, x + width, y + height)) for name, (x, y, width, height) in rows]


def dataset_files(run_folder):
    dataset = run_folder / "dataset"
    return {path.relative_to(dataset): path.read_bytes() for path in dataset.rglob("[!.]*") if path.is_file()}
