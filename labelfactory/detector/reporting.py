"""report.html of a trained detector."""

from pathlib import Path

import numpy as np

from labelfactory.core.arrays import spread
from labelfactory.core.boxes import Boxes
from labelfactory.core.files import write_atomically
from labelfactory.core.geometry import Overlaps
from labelfactory.detector.card import DetectorCard
from labelfactory.detector.examples import Example
from labelfactory.detector.validating import THRESHOLDS, Validation
from labelfactory.media.photos import read_photo
from labelfactory.quality.matching import MATCH_IOU
from labelfactory.report.charts import Chart
from labelfactory.report.pages import render
from labelfactory.run.outcomes import Reason
from labelfactory.run.pictures import data_url, with_boxes

_FRAMES = 9


def write_detector_report(path: Path, card: DetectorCard, validation: Validation) -> None:
    checks, scores = card.training.checks, [validation.score(threshold) for threshold in THRESHOLDS]
    steps, best = [check.step for check in checks], card.training.best_step
    by_threshold = {name: [getattr(score, name.lower()) for score in scores] for name in ("F1", "precision", "recall")}
    charts = [
        Chart.of("Training loss", "step", steps, {"loss": [check.loss for check in checks]}, marker=best),
        Chart.of("Average precision", "step", steps, {"AP": [check.quality for check in checks]}, 1, best),
        Chart.of("Scores by threshold", "threshold", THRESHOLDS.tolist(), by_threshold, 1, card.threshold),
    ]
    shown = spread(len(validation.examples), _FRAMES)
    frames = [_drawn(validation.examples[at], validation.found[at], card) for at in shown]
    confusion = validation.confusion(card.threshold, len(card.classes)).tolist()
    write_atomically(path, render("detector_report.html", card=card, charts=charts, confusion=confusion, frames=frames))


def _drawn(example: Example, found: Boxes, card: DetectorCard) -> tuple[str, str]:
    found = found.take(found["score"] >= card.threshold)
    pairs = Overlaps(example.boxes.xyxy, found.xyxy)
    missed = example.boxes.take(~pairs.any(pairs.iou >= MATCH_IOU))
    agrees = np.concatenate([found["right"], np.zeros(len(missed), bool)])
    boxes = Boxes(
        np.vstack([found.xyxy, missed.xyxy]),
        class_id=np.concatenate([found["class_id"], missed["class_id"]]),
        reason=np.where(agrees, Reason.LIKE_TEMPLATES, Reason.BETWEEN_CUTS),
    )
    return data_url(with_boxes(read_photo(example.path), boxes, card.classes)), example.path.name
