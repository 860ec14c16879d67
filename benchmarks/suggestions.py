"""How many parts `templates pick` suggests, so that they need no drawing. A simulated user completes each frame."""

import numpy as np

from benchmarks.expand import STRIDES
from benchmarks.harness import parser_for, required, table
from labelfactory.core.arrays import spread
from labelfactory.core.recipe import load_recipe
from labelfactory.formats.reading import read_labels
from labelfactory.media.photos import read_photo
from labelfactory.models.model_set import ModelSet
from labelfactory.quality.evaluation import with_class_ids
from labelfactory.quality.matching import right_boxes
from labelfactory.review.suggesting import Suggester

FRAMES = 12


def shares(pairs: list) -> str:
    """Of the parts: suggested at all, and with the right class. Then the share of the suggestions that are parts."""
    as_one = [[boxes.with_columns(class_id=np.zeros(len(boxes))) for boxes in pair] for pair in pairs]
    placed, named = (sum(right_boxes(*pair).sum() for pair in own) for own in (as_one, pairs))
    suggested, parts = (sum(len(pair[side]) for pair in pairs) for side in (0, 1))
    return f"{placed / parts:.0%}, {named / parts:.0%}, {placed / max(1, suggested):.0%}"


def main() -> None:
    data, rows = required(parser_for(__doc__).parse_args().shared / "data/boxes"), []
    proposer = ModelSet(load_recipe()).proposer
    for name in (name for name, stride in STRIDES.items() if stride == 1):
        images = read_labels(data / name / "truth.json").images
        images = [images[at] for at in spread(len(images), FRAMES)]
        classes = sorted(path.name for path in (data / name / "templates").iterdir())
        suggester = Suggester((read_photo(data / name / "media" / own.file_name) for own in images), classes, proposer)
        truth = [with_class_ids(own.boxes, classes) for own in images]
        later = [(suggester.suggest(dict(enumerate(truth[:at])), {})[at], truth[at]) for at in range(2, len(truth))]
        rows.append([name, shares(list(zip(suggester.suggest({}, {}), truth, strict=True))), shares(later)])
    table(["found, with the right class, precision", "from the names", "from the frames before"], rows)


if __name__ == "__main__":
    main()
