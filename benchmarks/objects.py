"""The CNN-SVM classifier beside a softmax head and a trained detector, on the microcontrollers.

The detector is the one that benchmarks/detector.py trains, so whole frames are the fifth that it never saw.
"""

import json
from pathlib import Path

import numpy as np

from benchmarks.detector import Split
from benchmarks.harness import labelfactory, parser_for, required, table
from labelfactory.core.geometry import iou, pixel_bounds
from labelfactory.media.photos import read_photo
from labelfactory.procedure.objects.classifier import Classifier
from labelfactory.procedure.objects.finder import ObjectFinder
from labelfactory.procedure.objects.training import train_classifier


def true_boxes(data: Path) -> dict[Path, list[tuple[str, np.ndarray]]]:
    """Of the photos that no template was cut from."""
    truth = json.loads((data / "truth.json").read_text())
    names = {category["id"]: category["name"] for category in truth["categories"]}
    return {
        data / "media" / image["file_name"]: [
            (names[box["category_id"]], np.add(box["bbox"], [0, 0, *box["bbox"][:2]]))
            for box in truth["annotations"]
            if box["image_id"] == image["id"]
        ]
        for image in truth["images"]
        if not image.get("template_source")
    }


def labelled_correctly(classifier: Classifier, truth: dict) -> str:
    crops = [(name, read_photo(path).crop(pixel_bounds(box))) for path, own in truth.items() for name, box in own]
    class_ids, _ = classifier.classify([crop for _, crop in crops])
    return share(
        sum(classifier.card.classes[at] == name for at, (name, _) in zip(class_ids, crops, strict=True)), len(crops)
    )


def found_in_frames(finder: ObjectFinder, truth: dict) -> list[str]:
    found = boxes = 0
    for path, own in truth.items():
        ours = finder.find(read_photo(path))
        names = np.array(finder.classes)[ours["class_id"]]
        found += sum(((iou(box[None], ours.xyxy)[0] >= 0.5) & (names == name)).any() for name, box in own)
        boxes += len(ours)
    return [share(found, sum(map(len, truth.values()))), share(found, boxes)]


def share(count: int, total: int) -> str:
    return f"{count / max(total, 1):.1%} ({count} of {total})"


def main() -> None:
    parser = parser_for(__doc__, "detector/microcontrollers")
    parser.add_argument("--minutes", type=float, default=15, help="for the detector, if it is not there yet")
    options = parser.parse_args()
    required(options.shared / "data/boxes")
    split, model, detector = (
        Split(options.shared, "microcontrollers", options.work),
        options.work / "classifier",
        options.work / "default",
    )
    truth = true_boxes(split.data)
    unseen, rows = {path: truth[path] for path in split.unseen if path in truth}, []
    train_classifier(split.data / "templates", model)
    for head in ("svm", "softmax"):
        crops = labelled_correctly(Classifier(model, head=head), truth)
        rows.append([head, crops, *found_in_frames(ObjectFinder(model, head=head), unseen)])
    header = ["model", "true boxes labelled correctly", "objects found in whole frames", "its boxes that are right"]
    if not (detector / "card.json").exists():
        table(header, rows)
        split.label()
        labelfactory("train", "detector", split.run, "--out", detector, "--minutes", options.minutes)
    table(header, [*rows, ["detector", "", *found_in_frames(ObjectFinder(detector), unseen)]])


if __name__ == "__main__":
    main()
