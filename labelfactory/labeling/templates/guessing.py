"""Templates for a class that has only a name: the boxes of the footage that the proposer is surest of for that word."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array, load_arrays, save_arrays
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import nms, pixel_bounds
from labelfactory.models.tiling import views_of

if TYPE_CHECKING:
    from labelfactory.models.proposers.base import Proposer

_CROPS, _CROPS_A_FRAME, _MIN_CROPS = 10, 2, 3
_MIN_SIDE, _APART_IOU = 8, 0.1
# Nothing says how large the parts are, so they are sought down to this share of a frame's longer side.
_SMALLEST_SHARE = 1 / 40
# In logits. A word has found its part if a few boxes reach the first, and boxes so far under those are something else.
_SURE, _SHORTFALL = -3.0, 1.0


@dataclass(frozen=True)
class Guess:
    """The crops that one class's words gave."""

    crops: list[Array]
    is_sure: bool

    def save(self, path: Path) -> None:
        save_arrays(path, {"is_sure": self.is_sure}, {f"{at:02d}": crop for at, crop in enumerate(self.crops)})

    @classmethod
    def load(cls, path: Path) -> Self:
        header, arrays = load_arrays(path)
        return cls([arrays[name] for name in sorted(arrays)], header["is_sure"])


def guess_crops(
    frames: Iterable[tuple[Image.Image, tuple[int, int, int, int]]],
    words: Mapping[str, Sequence[str]],
    proposer: "Proposer",
    tile: bool,
) -> dict[str, Guess]:
    """`frames` are pictures with their regions of interest, and `words` has each class's prompts."""
    prompts = list(dict.fromkeys(text for texts in words.values() for text in texts))
    best: dict[str, list[tuple[float, Array]]] = {name: [] for name in words}
    for picture, region in frames:
        side = _SMALLEST_SHARE * max(region[2] - region[0], region[3] - region[1])
        views = views_of(region, proposer.input_sides, (max(side, 32), 4 * side), tile)
        proposed = proposer.propose([view.cut_from(picture) for view in views], prompts)
        boxes = Boxes.join([view.to_frame(own.only("logits")) for view, own in zip(views, proposed, strict=True)])
        boxes = boxes.within(region)
        boxes = boxes.take((boxes.sizes >= min(_MIN_SIDE, *picture.size)).all(axis=1))
        logits = np.column_stack(
            [boxes["logits"][:, list(map(prompts.index, own))].max(axis=1) for own in words.values()]
        )
        for column, name in enumerate(words):
            # A box that suits another class's word better is taken only for want of any other.
            scores = logits[:, column] - 100 * (logits.argmax(axis=1) != column)
            for row in nms(boxes.xyxy, scores, _APART_IOU)[:_CROPS_A_FRAME]:
                best[name].append((float(scores[row]), np.asarray(picture.crop(pixel_bounds(boxes.xyxy[row])))))
            best[name] = sorted(best[name], key=lambda own: -own[0])[:_CROPS]
    return {name: _guess_from(own) for name, own in best.items() if own}


def _guess_from(best: Sequence[tuple[float, Array]]) -> Guess:
    level = best[:_MIN_CROPS][-1][0]
    return Guess([crop for score, crop in best if score >= level - _SHORTFALL], level >= _SURE)
