"""The disk that fifty versions take, and the time of `versions` and of `diff` on a million boxes."""

import csv
import json
import shutil
from collections import defaultdict
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np

from benchmarks.expand import Bench
from benchmarks.harness import cpu_seconds, parser_for, required, table
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import iou
from labelfactory.export.dataset import DatasetCounts
from labelfactory.pipeline.learning import learn
from labelfactory.pipeline.review import take_verdicts, write_queue
from labelfactory.pipeline.versions import list_versions, store_version
from labelfactory.run.decisions import write_decisions
from labelfactory.run.folder import Run
from labelfactory.run.outcomes import Reason

ROUNDS, VERDICTS = 50, 50
BOXES, ON_A_FRAME = 1_000_000, 20


def corners_of(annotations: list[dict]) -> np.ndarray:
    xywh = np.reshape([own["bbox"] for own in annotations], (-1, 4))
    return np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])


def review(run: Run, truth: dict, work: Path) -> int:
    """One round of a simulated reviewer, who answers from the truth. Return the number of verdicts."""
    names, true = {own["id"]: own["name"] for own in truth["categories"]}, defaultdict(list)
    places = {own["id"]: (own["file_name"], own.get("frame_index")) for own in truth["images"]}
    for box in truth["annotations"]:
        true[places[box["image_id"]]].append(box)
    write_queue(run, VERDICTS, work / "queue.json")
    queue, rows = json.loads((work / "queue.json").read_text()), []
    frames = {own["id"]: (own["file_name"], own.get("frame_index")) for own in queue["images"]}
    for box in queue["annotations"]:
        overlaps = iou(corners_of([box]), corners_of(parts := true[frames[box["image_id"]]]))[0]
        is_part = overlaps.max(initial=0) >= 0.5
        rows.append((box["box_id"], names[parts[overlaps.argmax()]["category_id"]] if is_part else "reject"))
    if rows:
        with (work / "verdicts.csv").open("w") as file:
            csv.writer(file).writerows([("box_id", "verdict"), *rows])
        take_verdicts(run, work / "verdicts.csv")
        learn(run)
    return len(rows)


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def on_disk(finished: Path, truth: Path, work: Path) -> list:
    shutil.rmtree(work, ignore_errors=True)
    run, labels = Run.open(shutil.copytree(finished, work / "run")), json.loads(truth.read_text())
    verdicts = sum(review(run, labels, work) for _ in range(ROUNDS))
    versions, decisions, kept = list_versions(run), size_of(run.decisions_folder), size_of(run.versions.folder)
    fits = sum("new fit" in own.cause for own in versions)
    sizes = [f"{decisions / 1000:,.0f} kB", f"{kept / 1000:,.0f} kB", f"{kept / decisions:.2f}"]
    return [
        f"{versions[-1].boxes:,}",
        len(versions),
        f"{verdicts:,}",
        fits,
        *sizes,
        cpu_seconds("versions", run.folder),
    ]


def random_boxes(random: np.random.Generator) -> Boxes:
    corners = random.uniform(0, 600, (BOXES, 2))
    xyxy, class_ids = np.hstack([corners, corners + random.uniform(15, 40, (BOXES, 2))]), random.integers(0, 2, BOXES)
    return Boxes(xyxy, class_id=class_ids, frame=np.arange(BOXES) // ON_A_FRAME, score=random.random(BOXES, np.float32))


def changed(boxes: Boxes, random: np.random.Generator) -> Boxes:
    """A hundredth of them are moved, as many are reclassed and as many removed, and every score changes."""
    lots = random.integers(0, 100, len(boxes))
    moved = boxes.with_xyxy(boxes.xyxy + 4 * (lots == 0)[:, None])
    scores = boxes["score"] + random.normal(0, 0.003, len(boxes)).astype(np.float32)
    return moved.with_columns(class_id=boxes["class_id"] ^ (lots == 1), score=scores).take(lots != 2)


def large_versions(small: Run, sides: list[Boxes], work: Path) -> list[str]:
    """Made-up decisions on a long video stand in a copy of a real run's job. No picture of it exists."""
    job, (_, sample), run = small.job(), next(small.decisions().frames()), Run(work / "large")
    source = job.sources[0].model_copy(update={"name": "long.mp4", "is_video": True, "path": work / "long.mp4"})
    run.save_job(job := job.updated(sources=[source]))
    counts, names = DatasetCounts(train=0, val=0, boxes=0, masked_boxes=0, left_out={}), []
    for boxes in sides:
        boxes = boxes.with_columns(reason=np.full(len(boxes), Reason.DETECTED), track=np.full(len(boxes), -1))
        frames = (
            (source, replace(sample, origin=source.name, index=at, time=Fraction(at, 2), size=(640, 640), boxes=own))
            for at, own in enumerate(boxes.split(np.bincount(boxes["frame"]).tolist()))
        )
        decisions = write_decisions(run.decisions_folder, job, small.decisions().thresholds, frames, run.verdicts(job))
        names.append(f"{run}@{store_version(run, decisions, {}, counts, 'expand')}")
    return names


def as_coco(boxes: Boxes, path: Path, are_photos: bool) -> Path:
    images = [
        {"id": at, "width": 640, "height": 640}
        | ({"file_name": f"{at}.jpg"} if are_photos else {"file_name": "long.mp4", "frame_index": at})
        for at in range(BOXES // ON_A_FRAME)
    ]
    places = np.hstack([boxes.xyxy[:, :2], boxes.sizes]).astype(float).round(2).tolist()
    rows = enumerate(zip(boxes["frame"].tolist(), boxes["class_id"].tolist(), places, strict=True))
    annotations = [{"id": at, "image_id": frame, "category_id": own, "bbox": box} for at, (frame, own, box) in rows]
    categories = [{"id": 0, "name": "gear"}, {"id": 1, "name": "nut"}]
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return path


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--sets", nargs="*", default=["log-ends", "blood-cells"], help="for the disk")
    parser.add_argument("--runs", type=Path, help="holds SET.labels, a finished run of each set")
    parser.add_argument("--no-diff", action="store_true")
    options = parser.parse_args()
    bench, work = Bench(options.shared, options.work / "auto", "auto"), options.work / "versions"

    def finished(name: str) -> Path:
        return required(options.runs / f"{name}.labels" if options.runs else bench.place(name, "labels") / "run")

    rows = [
        [name, *on_disk(finished(name), options.shared / "data" / "boxes" / name / "truth.json", work / name)]
        for name in options.sets
    ]
    table(
        ["set", "boxes", "versions", "verdicts", "new fits", "decisions", "all versions", "ratio", "`versions`"], rows
    )
    if options.no_diff:
        return
    shutil.rmtree(work / "large", ignore_errors=True)
    sides = [old := random_boxes(random := np.random.default_rng(0)), changed(old, random)]
    pairs = {"two versions": large_versions(Run.open(finished("blood-cells")), sides, work)}
    for name, are_photos in (("two COCO files, of a video", False), ("two COCO files, of photos", True)):
        pairs[name] = [as_coco(own, work / f"{at}-{are_photos}.json", are_photos) for at, own in enumerate(sides)]
    table(["a million boxes", "`diff`"], [[name, cpu_seconds("diff", *pair)] for name, pair in pairs.items()])


if __name__ == "__main__":
    main()
