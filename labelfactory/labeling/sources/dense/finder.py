"""Candidates from the dense source."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import intersection_over_area
from labelfactory.labeling.extraction.candidates import Candidates, FrameInput
from labelfactory.labeling.sources.dense.decoding import Features
from labelfactory.labeling.sources.dense.model import DenseModel, embed_boxes
from labelfactory.labeling.templates.origins import unpadded
from labelfactory.media.cameras import region_in_pixels
from labelfactory.models.patch_tokens import PATCH, Backbone
from labelfactory.run.fit import Fit
from labelfactory.run.frames import Shortcut
from labelfactory.run.plan import CANDIDATE_FLOOR, STRONG_PROPOSAL

# A score becomes a proposal score that is strong at its class's threshold, and moves by this much with each
# threshold's worth of score.
_SCORE_A_THRESHOLD = 0.5
# Around a template that is embedded alone, in patches.
_MARGIN = 2


class DenseSource:
    def __init__(self, fit: Fit, backbone: Backbone) -> None:
        self._fit, self._backbone = fit, backbone
        self._model = DenseModel.from_arrays(fit.arrays, backbone.device)
        self._width = self._model.prototypes.shape[1]

    def find(self, inputs: Sequence[FrameInput]) -> list[Candidates]:
        return [self._candidates(frame) for frame in inputs]

    def _candidates(self, frame: FrameInput) -> Candidates:
        found = self._model.propose(self._backbone, np.asarray(frame.picture))
        scores = STRONG_PROPOSAL + _SCORE_A_THRESHOLD * (found["strength"] - 1)
        boxes = found.only().with_columns(
            proposal_score=scores.astype(np.float32),
            dense_class=np.array(self._fit.class_ids, np.int32)[found["label"]],
            embedding=found["embedding"].astype(np.float16),
        )
        region = region_in_pixels(frame.source.roi, frame.picture.size)
        inside = intersection_over_area(boxes.xyxy, np.array([region]))[:, 0] > 0.5
        kept = boxes.take(inside & (scores >= CANDIDATE_FLOOR)).within(region)
        return Candidates(kept, len(found) - len(kept), Shortcut.NONE)

    def embed_templates(self, pictures: Array) -> Array:
        """Embed a plan's pictures of the templates as if each lay alone in a frame, at the usual size of a part."""
        return np.concatenate([self._embed(unpadded(picture)) for picture in pictures])

    def embed(self, crops: Sequence[Image.Image]) -> Array:
        """The same for boxes that a student found, since the backbone has then not seen their frame."""
        return np.concatenate(
            [np.zeros((0, 3, self._width), np.float32), *(self._embed(np.asarray(own)) for own in crops)]
        )

    def _embed(self, crop: Array) -> Array:
        shape = np.array(crop.shape[1::-1])
        width, height = PATCH * np.maximum(1, np.rint(shape * self._fit.part_patches / shape.max())).astype(int)
        margin = _MARGIN * PATCH
        edge = np.median(np.concatenate([crop[0], crop[-1], crop[:, 0], crop[:, -1]]), axis=0).tolist()
        scene = np.full((height + 2 * margin, width + 2 * margin, 3), edge, np.uint8)
        scene[margin:-margin, margin:-margin] = cv2.resize(crop, (width, height))
        features = Features((scene.shape[1], scene.shape[0]), [self._backbone.token_map(scene)])
        return embed_boxes(features, Boxes([[margin, margin, margin + width, margin + height]]))
