"""Templates for a class that has only a name: the boxes of the footage that the proposer is surest of for that word."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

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


class CutFrom(NamedTuple):
    """A crop's source, the size of that frame, and its bounds there."""

    source: str
    size: tuple[int, int]
    bounds: tuple[int, int, int, int]


def cut(source: str, picture: Image.Image, box: Array) -> tuple[Array, CutFrom]:
    return np.asarray(picture.crop(bounds := pixel_bounds(box))), CutFrom(source, picture.size, bounds)


@dataclass(frozen=True)
class Guess:
    """The crops that one class's words gave."""

    crops: list[Array]
    places: list[CutFrom]
    is_sure: bool

    @classmethod
    def of(cls, cuts: Sequence[tuple[Array, CutFrom]], is_sure: bool) -> Self:
        return cls([crop for crop, _ in cuts], [place for _, place in cuts], is_sure)

    def save(self, path: Path) -> None:
        header = {"places": self.places, "is_sure": self.is_sure}
        save_arrays(path, header, {f"{at:02d}": crop for at, crop in enumerate(self.crops)})

    @classmethod
    def load(cls, path: Path) -> Self:
        header, arrays = load_arrays(path)
        places = [CutFrom(source, tuple(size), tuple(bounds)) for source, size, bounds in header.get("places", [])]
        return cls([arrays[name] for name in sorted(arrays)], places, header["is_sure"])


def guess_crops(
    frames: Iterable[tuple[str, Image.Image, tuple[int, int, int, int]]],
    words: Mapping[str, Sequence[str]],
    proposer: "Proposer",
    tile: bool,
) -> dict[str, Guess]:
    """`frames` each have a source's name, a picture and its region of interest, and `words` each class's prompts."""
    prompts = list(dict.fromkeys(text for texts in words.values() for text in texts))
    best: dict[str, list[tuple[float, tuple[Array, CutFrom]]]] = {name: [] for name in words}
    for source, picture, region in frames:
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
                best[name].append((float(scores[row]), cut(source, picture, boxes.xyxy[row])))
            best[name] = sorted(best[name], key=lambda own: -own[0])[:_CROPS]
    return {name: _guess_from(own) for name, own in best.items() if own}


def _guess_from(best: Sequence[tuple[float, tuple[Array, CutFrom]]]) -> Guess:
    level = best[:_MIN_CROPS][-1][0]
    return Guess.of([own for score, own in best if score >= level - _SHORTFALL], level >= _SURE)
