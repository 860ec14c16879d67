"""A fitted source of candidates, and its stored form."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, field
from itertools import zip_longest
from typing import Self

import cv2
import numpy as np

from labelfactory.core.arrays import Array, unit
from labelfactory.core.boxes import Boxes
from labelfactory.core.recipe import Region
from labelfactory.labeling.sources.dense.anomalies import Normality
from labelfactory.labeling.sources.dense.decoding import Features, decode, extract_features
from labelfactory.labeling.sources.dense.head import Ensemble
from labelfactory.labeling.sources.dense.refining import Refinement
from labelfactory.labeling.sources.dense.scales import Scale
from labelfactory.models.device import Device
from labelfactory.models.patch_tokens import PATCH, Backbone, mean_tokens

# As a share of a usual part's similarity to its class.
_MIN_SIMILARITY = 0.8
# The strength that is left to a box under that similarity. It is rejected, but can be reviewed.
_DISSIMILAR = 0.6
# How far under a strength of 1 a place lies that only just stands out.
_UNUSUAL_DOUBT = 0.25
_MARGIN = 2 * PATCH


@dataclass(frozen=True)
class DenseModel:
    scale: Scale
    head: Ensemble
    prototypes: Array
    thresholds: Array
    refinement: Refinement = field(default_factory=Refinement)
    normality: Normality | None = None

    def propose(self, backbone: Backbone, pictures: Sequence[Array], regions: Sequence[Region] = ()) -> Iterator[Boxes]:
        """Each picture's candidates, with `label`, `score`, `embedding` and `strength`.

        In a job on defects they also have `unusual`, which is looked for only within each picture's region.
        """
        features = extract_features(backbone, pictures, self.scale)
        return (self.label(backbone, *own) for own in zip_longest(pictures, features, regions))

    def label(self, backbone: Backbone, picture: Array, features: Features, region: Region | None = None) -> Boxes:
        boxes = decode(self.head, features, backbone.device)
        boxes = self.with_strength(self.refinement.apply(self.head, backbone, self.scale, picture, boxes), features)
        if not self.normality:
            return boxes
        boxes = self.normality.marked(boxes, boxes.take(boxes["strength"] >= 1), features, backbone.device, region)
        # An unusual place is doubtful, and nearer to being accepted the further it departs.
        new, unusual = boxes["score"] == 0, boxes["unusual"] > 0
        boxes["embedding"][new] = embed_boxes(features, boxes.take(new))
        boxes["label"][new] = (boxes["embedding"][new, 0] @ unit(self.prototypes).T).argmax(axis=1)
        boxes["strength"][unusual] = 1 - _UNUSUAL_DOUBT / boxes["unusual"][unusual]
        return boxes

    def with_strength(self, boxes: Boxes, features: Features) -> Boxes:
        """A box's strength is its score over its class's threshold, so it is accepted from 1 up.

        The head may fire on backgrounds unlike those that it saw, so a box must also resemble its class.
        """
        embeddings, strength = embed_boxes(features, boxes), boxes["score"] / self.thresholds[boxes["label"]]
        similar = (embeddings[:, 0] * self.prototypes[boxes["label"]]).sum(axis=1) >= _MIN_SIMILARITY
        return boxes.with_columns(
            embedding=embeddings, strength=np.where(similar, strength, strength.clip(max=_DISSIMILAR))
        )

    def embed_alone(self, backbone: Backbone, crops: Sequence[Array], patches: float) -> Array:
        """Embed each crop as if it lay alone in a frame, with a longer side of so many patches."""
        embeddings = [np.zeros((0, 3, self.prototypes.shape[1]), np.float32)]
        for tokens in backbone.token_maps(_alone(crop, patches) for crop in crops):
            width, height = tokens.shape[1] * PATCH, tokens.shape[0] * PATCH
            box = Boxes([[_MARGIN, _MARGIN, width - _MARGIN, height - _MARGIN]])
            embeddings.append(embed_boxes(Features((width, height), [tokens]), box))
        return np.concatenate(embeddings)

    def to_arrays(self) -> dict[str, Array]:
        own = {"scale": np.array(astuple(self.scale)), "prototypes": self.prototypes, "thresholds": self.thresholds}
        own |= self.normality.to_arrays() if self.normality else {}
        return own | self.head.to_arrays("head") | self.refinement.to_arrays()

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], device: Device) -> Self:
        scale, head = Scale.from_array(arrays["scale"]), Ensemble.from_arrays(arrays, "head", device)
        refinement, normality = Refinement.from_arrays(arrays, device), Normality.from_arrays(arrays, device)
        return cls(scale, head, arrays["prototypes"], arrays["thresholds"], refinement, normality)


def _alone(crop: Array, patches: float) -> Array:
    shape = np.array(crop.shape[1::-1])
    width, height = PATCH * np.maximum(1, np.rint(shape * patches / shape.max())).astype(int)
    edge = np.median(np.concatenate([crop[0], crop[-1], crop[:, 0], crop[:, -1]]), axis=0).tolist()
    scene = np.full((height + 2 * _MARGIN, width + 2 * _MARGIN, 3), edge, np.uint8)
    scene[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN] = cv2.resize(crop, (width, height))
    return scene


def embed_boxes(features: Features, boxes: Boxes) -> Array:
    """Three unit vectors a box: the mean of the tokens in its middle, for each layer from the last to the first."""
    grid = np.array(features.levels[0].shape[1::-1])
    places = boxes.xyxy * np.tile(grid / features.size, 2)
    inset = (places[:, 2:] - places[:, :2]) / 4
    starts = np.minimum(places[:, :2] + inset, grid - 1).clip(0).astype(int)
    ends = np.maximum(np.ceil(places[:, 2:] - inset).astype(int), starts + 1)
    means = mean_tokens(features.levels[0], np.hstack([starts, ends]))
    return unit(means.reshape(len(boxes), 3, means.shape[1] // 3)[:, ::-1])


def fit_prototypes(features: Sequence[Features], known: Sequence[Boxes], classes: int) -> Array:
    """A vector a class, scaled so that its product with a usual part that was left out is 1."""
    vectors = np.concatenate([embed_boxes(*pair)[:, 0] for pair in zip(features, known, strict=True)])
    labels = np.concatenate([boxes["label"] for boxes in known])
    prototypes = np.zeros((classes, vectors.shape[1]), np.float32)
    for label in np.unique(labels):
        own = vectors[labels == label]
        usual = np.median((own * unit(own.sum(axis=0) - own)).sum(axis=1)) if len(own) > 1 else 1
        prototypes[label] = unit(own.sum(axis=0)) / max(usual, 0.1)
    return prototypes
