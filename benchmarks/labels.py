"""F1 and mAP from labelled frames, over seeds and recipes, and whether an unlabelled kind of defect is queued.

Each finished measurement is kept in --work, so the same command resumes.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from statistics import mean

import numpy as np

from benchmarks.harness import parser_for, python, required, table
from benchmarks.speed import Version, version_of, write_frames
from labelfactory.core.geometry import iou
from labelfactory.quality.matching import MATCH_IOU

# Every window, and so every step of a fit, is drawn from its frame's seed.
_RESEEDED = """
from labelfactory.labeling.sources.dense.examples import Example
Example.seed = property(lambda own, usual=Example.seed.fget: usual(own) + {seed})
"""
# Only these leave some of start.json's frames.
UNLABELLED_KINDS = {"pcb-defects": ["short", "spur"], "magnetic-tiles": ["blowhole", "break", "crack"]}
QUEUE_SIZE = 50


def measure(version: Version, name: str, recipe: str, seed: int) -> dict:
    folder, place = version.shared / "data/boxes" / name, version.work / f"{name}.{recipe}.{seed}"
    if not (place / "result.json").exists():
        seeded = replace(version, preamble=_RESEEDED.format(seed=seed) * bool(seed))
        result = expanded(seeded, folder, folder / "start.json", place, recipe)
        version.run(place, "export", place / "run", "--format", "boxes", "--out", place / "boxes.json")
        result |= json.loads(python(version.shared / "bin/score", "boxes", folder / "truth.json", place / "boxes.json"))
        result |= json.loads(python(version.shared / "bin/score-shapes", folder / "truth.json", place / "boxes.json"))
        (place / "result.json").write_text(json.dumps(result))
    return json.loads((place / "result.json").read_text())


def expanded(version: Version, folder: Path, labels: Path, place: Path, recipe: str = "default") -> dict:
    shutil.rmtree(place / "run", ignore_errors=True)
    place.mkdir(parents=True, exist_ok=True)
    return version.run(
        place, "expand", folder / "media", "--labels", labels, "--out", place / "run", "--recipe", recipe
    )


def in_queue(version: Version, name: str, kind: str) -> list:
    """The kind is taken out of start.json, with the frames that show it."""
    folder, place = version.shared / "data/boxes" / name, version.work / f"{name}.without-{kind}"
    start, truth = (json.loads((folder / own).read_text()) for own in ("start.json", "truth.json"))
    showing = {image for image, _ in boxes_of(start, kind)}
    kept = [image for image in start["images"] if image["file_name"] not in showing]
    if not (place / "queue.json").exists():
        place.mkdir(parents=True, exist_ok=True)
        others = [own for own in start["categories"] if own["name"] != kind]
        write_frames(start | {"categories": others}, kept, place / "start.json")
        expanded(version, folder, place / "start.json", place)
        version.run(place, "review", "queue", place / "run", "--size", QUEUE_SIZE, "--out", place / "queue.json")
    queued, defects = boxes_of(json.loads((place / "queue.json").read_text())), boxes_of(truth, kind)
    overlaps = iou(*(np.array([box for _, box in own]) for own in (defects, queued)))
    overlaps *= np.array([image for image, _ in defects])[:, None] == [image for image, _ in queued]
    best = overlaps.max(axis=1)
    return [f"{name}: {kind}", len(kept), len(defects), int((best > 0).sum()), int((best >= MATCH_IOU).sum())]


def boxes_of(coco: dict, kind: str = "") -> list[tuple[str, list[float]]]:
    images, names = (
        {own["id"]: own[key] for own in coco[part]} for part, key in (("images", "file_name"), ("categories", "name"))
    )
    return [
        (images[own["image_id"]], [left, top, left + width, top + height])
        for own in coco["annotations"]
        for left, top, width, height in [own["bbox"]]
        if kind in ("", names[own["category_id"]])
    ]


def main() -> None:
    parser = parser_for(__doc__, "labels")
    parser.add_argument("--commit", default="HEAD")
    parser.add_argument("--sets", nargs="+", help="by default, each that has a start.json")
    parser.add_argument("--recipes", nargs="*", default=["default", "thorough"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--no-queue", action="store_true")
    options = parser.parse_args()
    shared = options.shared.absolute()
    names = options.sets or sorted(own.parent.name for own in required(shared / "data/boxes").glob("*/start.json"))
    version = version_of(options.commit, options.work.absolute(), shared, without_bfloat16=False)
    version.compile_backbone()
    for recipe in options.recipes:
        rows = []
        for name in names:
            runs = [measure(version, name, recipe, seed) for seed in range(options.seeds)]
            scores = [", ".join(f"{own[key]:.3f}" for own in runs) for key in ("f1", "map")]
            # Later seeds find the frames' tokens in the cache.
            cost = [f"{runs[0]['seconds']:.0f}", f"{runs[0]['gigabytes']:.1f}"]
            rows.append([name, f"{mean(own['f1'] for own in runs):.3f}", *scores, *cost])
        table([recipe, "mean F1", "F1 by seed", "mAP50-95 by seed", "CPU s", "peak GB"], rows)
    if not options.no_queue:
        rows = [in_queue(version, name, kind) for name in names for kind in UNLABELLED_KINDS.get(name, [])]
        table(["unlabelled kind", "frames left", "defects", "touched by a queued box", "at an IoU of 0.5"], rows)


if __name__ == "__main__":
    main()
