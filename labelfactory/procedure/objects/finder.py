"""A detector or a classifier, behind one interface."""

from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.geometry import Overlaps, pixel_bounds
from labelfactory.detector.card import MODEL_NAME, read_card
from labelfactory.detector.detector import Detector
from labelfactory.procedure.objects.classifier import Classifier, ClassifierCard, Head, RegionProposer
from labelfactory.training.model_folder import CARD_NAME, WEIGHTS_NAME, holds_a_model, read_model_card

# The mean of a region's proposal score and its similarity, each 1 for a usual example.
_MIN_SCORE = 0.62
_PIECE_SHARE = 0.8


class ObjectFinder:
    """It loads its model when it is first used."""

    def __init__(self, folder: Path, device: str = "auto", head: Head | None = None) -> None:
        if not holds_a_model(folder, "detector", "classifier"):
            raise InputError(f"{folder} is not the --out of `train detector` or of `train classifier`.")
        self._folder, self._device, self._head = folder, device, head
        self._is_detector = holds_a_model(folder, "detector")
        card = (
            read_card(folder)
            if self._is_detector
            else read_model_card(folder, ClassifierCard, "classifier", "train classifier")
        )
        self.classes, self.digest = list(card.classes), card.model_digest
        self.files = [folder / name for name in (MODEL_NAME if self._is_detector else WEIGHTS_NAME, CARD_NAME)]
        # Proposing regions takes far longer than a detector does.
        self.seconds_between_detections = 0.2 if self._is_detector else 0.8

    def find(self, picture: Image.Image) -> Boxes:
        """Best first, with the columns `class_id` and `score`."""
        if self._is_detector:
            return self._detector.find(picture)
        boxes = self._regions.find(picture, self._classifier.arrays, self._classifier.card.part_sides)
        if not len(boxes):
            return Boxes([], class_id=np.zeros(0, int), score=[])
        class_ids, similarity = self._classifier.classify([picture.crop(pixel_bounds(box)) for box in boxes.xyxy])
        scores = (boxes["proposal_score"].clip(max=1) + similarity.clip(max=1)) / 2
        found = Boxes(boxes.xyxy, class_id=class_ids, score=scores).take(np.argsort(-scores))
        found = found.take(found["score"] >= _MIN_SCORE)
        pairs = Overlaps(found.xyxy)
        nested = np.maximum(pairs.inside, pairs.around) > _PIECE_SHARE
        alike = found["class_id"][pairs.own] == found["class_id"][pairs.other]
        return found.take(~pairs.any(nested & alike & (pairs.other < pairs.own)))

    @cached_property
    def _detector(self) -> Detector:
        return Detector(self._folder, device=self._device)

    @cached_property
    def _classifier(self) -> Classifier:
        return Classifier(self._folder, self._device, self._head)

    @cached_property
    def _regions(self) -> RegionProposer:
        return RegionProposer(self._classifier.card.proposer, self._device)
