"""The CNN-SVM classifier's folder, and how it labels crops."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel

from labelfactory.core.arrays import Array, load_arrays, unit
from labelfactory.core.errors import InputError
from labelfactory.core.recipe import ProposerSettings
from labelfactory.models.store import revision
from labelfactory.training.model_folder import WEIGHTS_NAME, read_model_card

Head = Literal["svm", "softmax"]
_SIZE = (160, 160)


class Card(BaseModel):
    format: Literal[1] = 1
    kind: Literal["classifier"] = "classifier"
    classes: list[str]
    head: Head
    backbone: str
    proposer: ProposerSettings
    # Of the backbone and the proposer.
    revisions: list[str]
    # The least and the greatest side of a usual crop, in the footage's pixels.
    part_sides: tuple[float, float]
    crops: int
    # Each head's share of held-out crops labelled rightly, or nothing where there were too few to hold out.
    accuracy: dict[Head, float]
    model_digest: str


class CropEmbedder:
    def __init__(self, backbone: str, device: str) -> None:
        # These import torch.
        from labelfactory.models.backbones import Backbone
        from labelfactory.models.device import choose_device

        self._backbone = Backbone(backbone, -1, choose_device(device))

    def __call__(self, crops: Sequence[Image.Image]) -> Array:
        """A part may lie at any angle, so its features are the mean over four turns."""
        turned = [crop.rotate(angle, expand=True) for crop in crops for angle in (0, 90, 180, 270)]
        features = unit(self._backbone.maps(turned, _SIZE).mean(dim=(2, 3)).numpy())
        return np.asarray(features.reshape(len(crops), 4, -1).mean(axis=1))


class Classifier:
    def __init__(self, folder: Path, device: str = "auto", head: Head | None = None) -> None:
        """`head` replaces the card's."""
        self.card = read_model_card(folder, Card, "classifier", "train classifier")
        for name, known in zip((self.card.backbone, self.card.proposer.model), self.card.revisions, strict=True):
            if revision(name) != known:
                raise InputError(f"{name} has changed since {folder} was trained. Train the classifier again.")
        self.arrays, self._head = load_arrays(folder / WEIGHTS_NAME)[1], head or self.card.head
        self._embed = CropEmbedder(self.card.backbone, device)

    def judge(self, crops: Sequence[Image.Image]) -> tuple[Array, Array]:
        """Return each crop's class, and its likeness to that class: 1 for a usual example, and 0 for no object."""
        features = unit(self._embed(crops) - self.arrays["centre"])
        weights = self.arrays[self._head]
        # The last column is for anything else.
        scores = features @ weights[:-1] + weights[-1]
        class_ids = scores[:, :-1].argmax(axis=1)
        own = self.arrays["example_classes"] == class_ids[:, None]
        likeness = (own * (features @ self.arrays["examples"].T)).max(axis=1) / self.arrays["usual_likeness"][class_ids]
        return class_ids, np.where(scores.argmax(axis=1) == class_ids, likeness, 0)
