"""How many errors that are planted in true labels `check` finds, beside cleanlab and FiftyOne on the same predictions.

cleanlab is no dependency of the project. Install it apart, and put that folder on PYTHONPATH.
"""

import json
import resource
import sys
from collections import defaultdict
from contextlib import closing
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.harness import parser_for, table, timed
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import iou
from labelfactory.labeling.sources.base import Resources
from labelfactory.labeling.sources.dense.held_out import FoldHeads
from labelfactory.pipeline.suspecting import labelled_frames
from labelfactory.run.fit import FIT_NAME, Fit
from labelfactory.run.folder import Run

# The ranking was developed on the first two.
SETS = ("tools-bench", "pcb-defects", "blood-cells", "board-parts", "bottles-caps")
KINDS, SHARE = ("missing", "extra", "class", "box"), 0.05
BAD_IOU = (0.25, 0.55)


def corners_of(bbox: list[float]) -> np.ndarray:
    return np.array([[bbox[0], bbox[1], bbox[0] + bbox[2], bbox[1] + bbox[3]]], float)


def plant(truth: dict, random: np.random.Generator) -> tuple[dict, list[dict]]:
    """Return the labels with errors, and each error's `file_name`, `kind`, and the `places` where it shows."""
    images, boxes = {own["id"]: own for own in truth["images"]}, [dict(own) for own in truth["annotations"]]
    class_ids, errors, extra = sorted({own["category_id"] for own in boxes}), [], []
    for number, row in enumerate(random.permutation(len(boxes))[: round(SHARE * len(boxes))]):
        box, kind = boxes[row], KINDS[number % len(KINDS)]
        places = [corners_of(box["bbox"])]
        if kind == "missing":
            boxes[row] = None
        elif kind == "class":
            box["category_id"] = int(random.choice([own for own in class_ids if own != box["category_id"]]))
        elif kind == "box":
            box["bbox"] = misplaced(box["bbox"], images[box["image_id"]], random)
            places.append(corners_of(box["bbox"]))
        else:
            box = box | {"id": 10**6 + number} | elsewhere(box["bbox"], truth, random)
            extra, places = [*extra, box], [corners_of(box["bbox"])]
        errors.append({"file_name": images[box["image_id"]]["file_name"], "kind": kind, "places": np.vstack(places)})
    kept = [{key: own[key] for key in ("id", "image_id", "category_id", "bbox")} for own in (*boxes, *extra) if own]
    return truth | {"annotations": kept}, errors


def misplaced(bbox: list[float], image: dict, random: np.random.Generator) -> list[float]:
    """Shifted, scaled, or both."""
    while True:
        shifts, scales = random.permutation([[1, 0], [0, 1], [1, 1]])[0]
        size = np.array(bbox[2:]) * 2 ** (scales * random.uniform(-1, 1))
        centre = np.add(bbox[:2], np.multiply(bbox[2:], 0.5 + shifts * random.uniform(-0.5, 0.5, 2)))
        low, high = np.clip([centre - size / 2, centre + size / 2], 0, [image["width"], image["height"]])
        if BAD_IOU[0] < iou(corners_of(bbox), np.hstack([low, high])[None])[0, 0] < BAD_IOU[1]:
            return [*low, *(high - low)]


def elsewhere(bbox: list[float], truth: dict, random: np.random.Generator) -> dict:
    """A box of the same size on any frame, where no part has such a box."""
    while True:
        image = truth["images"][random.integers(len(truth["images"]))]
        room = np.subtract([image["width"], image["height"]], bbox[2:]).clip(0)
        placed = [*(random.random(2) * room), *bbox[2:]]
        parts = [corners_of(own["bbox"]) for own in truth["annotations"] if own["image_id"] == image["id"]]
        if all(iou(corners_of(placed), own)[0, 0] < 0.2 for own in parts):
            return {"image_id": image["id"], "bbox": placed}


def found_among(suspects: list[tuple[str, np.ndarray]], errors: list[dict]) -> np.ndarray:
    """Mark the errors that one of the first suspects lies on. There are twice as many of those as errors."""
    first = defaultdict(list)
    for name, xyxy in suspects[: 2 * len(errors)]:
        first[name].append(xyxy)
    return np.array([(iou(Boxes(first[own["file_name"]]).xyxy, own["places"]) >= 0.5).any() for own in errors])


def predictions_of(run: Run) -> list[tuple[str, Boxes, Boxes, tuple[int, int]]]:
    """Each frame's name, labels, left-out boxes and size, as `check` had them."""
    fit = Fit.load(max(run.folder.glob(f"evidence/check-*/{FIT_NAME}"), key=lambda path: path.stat().st_mtime))
    with closing(Resources(run, run.job().recipe)) as resources:
        heads, frames = FoldHeads(fit, resources.models.backbone), labelled_frames(run.decisions())
        seen = (heads.sighting(resources.footage.picture(own.source, own.index), *own.key) for own in frames)
        return [(frame.source.name, frame.boxes, own.found, own.size) for frame, own in zip(frames, seen, strict=True)]


def by_cleanlab(frames: list, classes: int, low: float, high: float) -> list[tuple[str, np.ndarray]]:
    """ObjectLab's three scores for each box, with the lowest first."""
    from cleanlab.object_detection import rank

    labels = [{"bboxes": own.xyxy, "labels": own["class_id"]} for _, own, _, _ in frames]
    found = [Boxes.join([own.take(own["class_id"] == at) for at in range(classes)]) for _, _, own, _ in frames]
    tables = [[np.c_[own.xyxy, own["score"]][own["class_id"] == at] for at in range(classes)] for own in found]
    # It takes a list of three arrays for another layout.
    given = {"labels": labels, "predictions": [[*own, np.zeros((0, 5)), np.zeros((0, 5))] for own in tables]}
    overlooked = rank.compute_overlooked_box_scores(**given, high_probability_threshold=high)
    placed = rank.compute_badloc_box_scores(**given, low_probability_threshold=low)
    swapped = rank.compute_swap_box_scores(**given, high_probability_threshold=high)
    rows = []
    for (name, own, _, _), boxes, *scores in zip(frames, found, overlooked, placed, swapped, strict=True):
        pairs = zip([*scores[0], *np.minimum(*scores[1:])], [*boxes.xyxy, *own.xyxy], strict=True)
        rows += [(score, name, xyxy) for score, xyxy in pairs if not np.isnan(score)]
    return [row[1:] for row in sorted(rows, key=lambda row: row[0])]


def by_fiftyone(frames: list, least: float) -> list[tuple[str, np.ndarray]]:
    """Its mistakenness of class and of place, with the labels that it calls spurious and the boxes it calls missing."""
    import fiftyone as fo
    from fiftyone.brain.internal.core import mistakenness
    from fiftyone.utils.eval.coco import COCOEvaluationConfig

    judge = COCOEvaluationConfig("found", "labels", iou=0.5, classwise=False).build()
    fields = "mistakenness", "possible_missing", "possible_spurious"
    method, rows = (
        mistakenness.DetectionMistakennessConfig("found", "labels", *fields, False, False, "eval").build(),
        [],
    )
    method.pred_field, method.label_field, method.label_type = "found", "labels", fo.Detections
    for name, labels, found, size in frames:
        sides = {"labels": labels, "found": found.take(found["score"] >= least)}
        sample = {
            key: fo.Detections(
                detections=[
                    fo.Detection(label=str(class_id), bounding_box=place.tolist(), confidence=float(score))
                    for class_id, place, score in zip(
                        own["class_id"], np.c_[own.xyxy[:, :2], own.sizes] / (size * 2), own.get("score"), strict=True
                    )
                ]
            )
            for key, own in sides.items()
        }
        judge.gt_field, judge.pred_field = "labels", "found"
        judge.evaluate(sample, eval_key="eval")
        method.process_image(sample, "eval")
        for own, xyxy in zip(sample["labels"].detections, labels.xyxy, strict=True):
            score = None if own["eval_id"] == "" else max(own["mistakenness"], own["mistakenness_loc"])
            rows.append((score, name, xyxy))
        # It flags a missing box only from a score of 0.95, which few have. Here they rank as a wrong class would.
        strays = zip(sample["found"].detections, sides["found"].xyxy, strict=True)
        rows += [((1 + own.confidence) / 2, name, xyxy) for own, xyxy in strays if own["eval_id"] == ""]
    return rows


def fiftyone_orders(rows: list) -> list[list[tuple[str, np.ndarray]]]:
    """A spurious label has a flag and no score, so several places in the order are tried for those."""
    return [
        [row[1:] for row in sorted(rows, key=lambda row: -(place if row[0] is None else row[0]))]
        for place in (0, 0.7, 0.8, 0.9, 1)
    ]


def run_check(media: Path, work: Path) -> list[str]:
    """On `labels.json` in the folder. Return the CPU time and the peak memory."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    gigabytes = timed(["check", media, "--labels", work / "labels.json", "--out", work / "run"], work / "log.txt")[1]
    return [f"{sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before:.0f} s", f"{gigabytes:.1f} GB"]


def listed_in(run: Path) -> list[tuple[str, np.ndarray]]:
    listed = json.loads(Run(run).suspects_file.read_text())
    names = {own["id"]: own["file_name"] for own in listed["images"]}
    return [(names[own["image_id"]], corners_of(own["bbox"])[0]) for own in listed["annotations"]]


def measure(folder: Path, work: Path, seed: int) -> tuple[list[dict], list[np.ndarray], list]:
    work.mkdir(parents=True, exist_ok=True)
    labels, errors = plant(json.loads((folder / "truth.json").read_text()), np.random.default_rng(seed))
    (work / "labels.json").write_text(json.dumps(labels))
    cost, run = run_check(folder / "media", work), Run.open(work / "run")
    ours, frames = listed_in(run.folder), predictions_of(run)
    classes, thresholds = len(run.job().classes), product((0.2, 0.5), (0.3, 0.5, 0.7, 0.95))
    rivals = [
        [by_cleanlab(frames, classes, *own) for own in thresholds],
        [order for least in (0.1, 0.3, 0.5) for order in fiftyone_orders(by_fiftyone(frames, least))],
    ]
    best = [max((found_among(order, errors) for order in orders), key=np.sum) for orders in rivals]
    return errors, [found_among(ours, errors), *best], cost


def main() -> None:
    parser = parser_for(__doc__, "check")
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if not find_spec("cleanlab"):
        sys.exit(__doc__.splitlines()[-1])
    rows, kinds, found = [], [], []
    for name in options.sets:
        errors, marks, cost = measure(options.shared / "data" / "boxes" / name, options.work / name, options.seed)
        rows.append([name, len(errors), *(int(own.sum()) for own in marks), *cost])
        kinds, found = [*kinds, *(own["kind"] for own in errors)], [*found, np.array(marks)]
        print(rows[-1], file=sys.stderr, flush=True)
    marks = np.hstack(found)
    for kind in (*KINDS, "all"):
        own = marks[:, np.isin(kinds, KINDS if kind == "all" else kind)]
        rows.append([kind, own.shape[1], *(f"{share:.0%}" for share in own.mean(axis=1)), "", ""])
    table(["set or kind", "errors", "`check`", "cleanlab", "FiftyOne", "CPU time", "memory"], rows)


if __name__ == "__main__":
    main()
