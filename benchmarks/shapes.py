"""How well masks, oriented boxes and tightened boxes fit, and what they cost. Run expand.py first, for its runs."""

import json
import time

import numpy as np

from benchmarks.expand import STRIDES
from benchmarks.harness import parser_for, python, required, table
from labelfactory.formats.reading import read_labels
from labelfactory.media.photos import read_photo
from labelfactory.models.device import choose_device
from labelfactory.models.masking import masks_of
from labelfactory.models.sam import Sam
from labelfactory.models.store import locate
from labelfactory.run.folder import Run

FIGURES = ("map", "box_iou", "mask_iou", "oriented_iou")


def measure(shared, place, name: str) -> list:
    scores = []
    for file, options in (("plain.json", []), ("shapes.json", ["--shapes"])):
        python("-m", "labelfactory", "export", place / "run", "--format", "boxes", "--out", place / file, *options)
        truth = shared / "data/boxes" / name / "truth.json"
        scores.append(json.loads(python(shared / "bin/score-shapes", truth, place / file)))
    run = Run(place / "run")
    counts = run.shapes(run.decisions()).index.counts
    shaped = (scores[1].get(figure, "") for figure in FIGURES)
    return [name, scores[0]["map"], *shaped, counts.masks, counts.tightened, counts.disagreeing]


def cost(shared, work) -> None:
    """Each photo's true boxes, cut or repeated to make ten, against the plain loop on the same photos."""
    media = shared / "data/boxes/fruits-nuts/media"
    loop = json.loads(python(shared / "bin/plain-loop", media, "--classes", "fig", "--out", work / "loop.json"))
    images, rows = read_labels(media.with_name("truth.json")).images, []
    frames = [(read_photo(media / own.file_name), np.resize(own.boxes.xyxy, (10, 4))) for own in images]
    for precision in ("auto", "float32"):
        sam = Sam(locate("facebook/sam2.1-hiera-tiny"), device := choose_device("cpu", precision))
        started = time.perf_counter()
        list(masks_of(frames, sam))
        rows.append([f"masks, {device}", round((time.perf_counter() - started) / len(frames), 2)])
    table(["", "seconds a frame"], [*rows, ["plain loop", loop["seconds_a_frame"]]])


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--sets", nargs="*", choices=STRIDES, default=list(STRIDES))
    parser.add_argument("--no-cost", action="store_true")
    options = parser.parse_args()
    required(options.shared / "data/boxes")
    rows = [measure(options.shared, required(options.work / "auto" / f"{name}.default"), name) for name in options.sets]
    table(["set", "map without shapes", *FIGURES, "masks", "tightened", "disagreeing"], rows)
    if not options.no_cost:
        cost(options.shared, options.work)


if __name__ == "__main__":
    main()
