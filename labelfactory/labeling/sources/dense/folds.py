"""A job's examples as a full fit holds them: in folds, with their windows and their frames' tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.labeling.sources.dense.decoding import Features, decode
from labelfactory.labeling.sources.dense.examples import Example
from labelfactory.labeling.sources.dense.head import Head
from labelfactory.labeling.sources.dense.scales import Scale
from labelfactory.labeling.sources.dense.validation import Validation, compare
from labelfactory.labeling.sources.dense.windows import Augmentations, Windows
from labelfactory.models.patch_tokens import Backbone


@dataclass(frozen=True)
class Folds:
    backbone: Backbone
    examples: Sequence[Example]
    # Each example's fold.
    numbers: Array
    classes: int
    scale: Scale
    allowed: Augmentations
    windows: Windows
    features: Sequence[Features]

    def __len__(self) -> int:
        return int(self.numbers.max()) + 1

    def rows_without(self, fold: int) -> Array:
        """The windows that the head of this fold may learn from."""
        return np.flatnonzero(self.numbers[self.windows.sources] != fold)

    def examples_without(self, fold: int) -> list[Example]:
        return [example for example, own in zip(self.examples, self.numbers, strict=True) if own != fold]

    def left_out(self, heads: Sequence[Head]) -> list[Boxes]:
        """Each example's candidates, from the head of its fold."""
        frames = zip(self.numbers, self.features, strict=True)
        return [decode(heads[fold], features, self.backbone.device) for fold, features in frames]

    def compare(self, found: Sequence[Boxes]) -> Validation:
        return compare(found, self.examples, self.classes)
