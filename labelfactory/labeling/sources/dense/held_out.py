"""A stored fit's boxes on any frame, from the head of a fold that was not fitted on that frame."""

import zlib
from collections import defaultdict
from functools import partial

import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.labeling.checking.witness import Sighting
from labelfactory.labeling.sources.dense.decoding import Features, decode, extract_features
from labelfactory.labeling.sources.dense.model import embed_boxes
from labelfactory.labeling.sources.dense.training import FittedHeads
from labelfactory.models.patch_tokens import Backbone
from labelfactory.run.fit import Fit


class FoldHeads:
    def __init__(self, fit: Fit, backbone: Backbone) -> None:
        self._heads, self._backbone = FittedHeads.from_arrays(fit.arrays, backbone.device), backbone
        self._class_ids = np.array(fit.class_ids)
        self._taught: dict[str, dict[int, int]] = defaultdict(dict)
        for digest, index, fold, _ in fit.taught:
            self._taught[digest][index] = fold

    def fold_of(self, digest: str, index: int) -> int:
        """A frame of a video goes with the nearest one that was taught, which it is likeliest to resemble."""
        if taught := self._taught.get(digest):
            return taught[min(taught, key=lambda own: abs(own - index))]
        return zlib.crc32(digest.encode()) % len(self._heads.of_folds)

    def sighting(self, picture: Image.Image, digest: str, index: int) -> Sighting:
        (features,) = extract_features(self._backbone, [np.asarray(picture)], self._heads.model.scale)
        fold = self.fold_of(digest, index)
        found = decode(self._heads.of_folds[fold], features, self._backbone.device)
        found = found.only("score").with_columns(class_id=self._class_ids[found["label"]])
        return Sighting(found, picture.size, fold, partial(_embedded, features))


def _embedded(features: Features, boxes: Boxes) -> Array:
    embeddings = embed_boxes(features, boxes)
    return embeddings.reshape(len(boxes), embeddings.shape[1] * embeddings.shape[2])
