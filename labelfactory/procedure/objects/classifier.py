"""The CNN-SVM classifier: its card, how it proposes regions, and how it labels their crops."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel

from labelfactory.core.arrays import Array, load_arrays, unit
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.geometry import iou, nms, pixel_bounds
from labelfactory.core.recipe import ProposerSettings
from labelfactory.labeling.sources.proposer.scenes import Backdrop, paste_scenes
from labelfactory.labeling.templates.folder import Crop
from labelfactory.models.store import revision
from labelfactory.models.tiling import views_of
from labelfactory.training.model_folder import WEIGHTS_NAME, read_model_card

Head = Literal["svm", "softmax"]
_SIZE = (160, 160)
# Only the boxes and their features are used.
_PROMPTS = ["object"]
_SCENE_SIZE, _PASTED_SIDE = (640, 480), 110
# As a share of a usual example's proposal score.
_MIN_PROPOSAL_SCORE = 0.5
_MAX_REGIONS, _SAME_OBJECT_IOU, _MISSES_PER_SCENE = 16, 0.4, 4


class ClassifierCard(BaseModel):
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
    # Each head's share of held-out crops labelled correctly, or nothing where there were too few to hold out.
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
        self.card = read_model_card(folder, ClassifierCard, "classifier", "train classifier")
        for name, known in zip((self.card.backbone, self.card.proposer.model), self.card.revisions, strict=True):
            if revision(name) != known:
                raise InputError(f"{name} has changed since {folder} was trained. Train the classifier again.")
        self.arrays, self._head = load_arrays(folder / WEIGHTS_NAME)[1], head or self.card.head
        self._embed = CropEmbedder(self.card.backbone, device)

    def classify(self, crops: Sequence[Image.Image]) -> tuple[Array, Array]:
        """Return each crop's class, and its similarity to that class: 1 for a usual example, and 0 for no object."""
        features = unit(self._embed(crops) - self.arrays["centre"])
        weights = self.arrays[self._head]
        # The last column is for anything else.
        scores = features @ weights[:-1] + weights[-1]
        class_ids = scores[:, :-1].argmax(axis=1)
        own = self.arrays["example_classes"] == class_ids[:, None]
        similarity = (own * (features @ self.arrays["examples"].T)).max(axis=1) / self.arrays["usual_likeness"][
            class_ids
        ]
        return class_ids, np.where(scores.argmax(axis=1) == class_ids, similarity, 0)


class RegionProposer:
    """Finds regions that may hold one of the objects, from the proposer's features of their examples."""

    def __init__(self, settings: ProposerSettings, device: str) -> None:
        # These import torch.
        from labelfactory.models.device import choose_device
        from labelfactory.models.proposers import load_proposer

        if settings.kind not in ("owlvit", "owlv2"):
            raise InputError(f"The classifier needs the proposer owlvit or owlv2, and not {settings.kind}.")
        self._proposer = load_proposer(settings, choose_device(device))

    def fit(self, crops: Sequence[Crop], class_ids: Array) -> tuple[dict[str, Array], list[Image.Image]]:
        """Return what `find` needs, and crops of regions that were proposed and are no object."""
        surroundings = np.concatenate([np.asarray(crop.image)[[0, -1], 0] for crop in crops])
        blank = Image.new("RGB", _SCENE_SIZE, tuple(np.median(surroundings, axis=0).astype(int).tolist()))
        backdrop = Backdrop(blank, _PASTED_SIDE / np.median([np.sqrt(np.prod(crop.size)) for crop in crops]))
        features, owners, means, misses = [], [], [], []
        for scene in paste_scenes(crops, [backdrop]):
            (boxes,) = self._proposer.propose([scene.image], _PROMPTS)
            overlaps = iou(scene.pasted.xyxy, boxes.xyxy)
            # Several boxes fit one object, and only the one that the model believes in describes it.
            fitting = np.where(overlaps >= 0.8 * overlaps.max(axis=1, keepdims=True), boxes["logits"][:, 0], -np.inf)
            features.append(boxes["feature"][fitting.argmax(axis=1)])
            owners.append(class_ids[scene.pasted["example"]])
            means.append(boxes["feature"].mean(axis=0))
            wrong = boxes.take(overlaps.max(axis=0) < 0.25)
            wrong = wrong.take(nms(wrong.xyxy, wrong["logits"][:, 0], 0.1)[:_MISSES_PER_SCENE])
            misses += [scene.image.crop(pixel_bounds(box)) for box in wrong.xyxy]
        centre, owner = np.mean(means, axis=0), np.concatenate(owners)
        centred = unit(np.concatenate(features) - centre)
        # A query's length is such that a usual example scores 1.
        queries = np.array([centred[owner == own].mean(axis=0) for own in np.unique(owner)])
        return {"queries": queries / (queries**2).sum(axis=1, keepdims=True), "query_centre": centre}, misses

    def find(self, picture: Image.Image, learnt: dict[str, Array], part_sides: tuple[float, float]) -> Boxes:
        """Best first, with the column `proposal_score`."""
        views = views_of((0, 0, *picture.size), self._proposer.input_sides, part_sides, tile=True)
        proposed = self._proposer.propose([view.cut_from(picture) for view in views], _PROMPTS)
        boxes = Boxes.join([view.to_frame(own) for view, own in zip(views, proposed, strict=True)])
        scores = (unit(boxes["feature"] - learnt["query_centre"]) @ learnt["queries"].T).max(axis=1)
        boxes = Boxes(boxes.xyxy, proposal_score=scores).take(scores >= _MIN_PROPOSAL_SCORE)
        return boxes.take(nms(boxes.xyxy, boxes["proposal_score"], _SAME_OBJECT_IOU)[:_MAX_REGIONS])
