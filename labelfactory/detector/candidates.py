"""A trained detector in place of the foundation models: alone, or as the student in a hand-over."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array, unit
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import intersection_over_area, pixel_bounds
from labelfactory.detector.detector import Detector
from labelfactory.labeling.candidates.base import Candidates, DecodedFrame, FrameInput, decoded_frames
from labelfactory.media.cameras import region_in_pixels
from labelfactory.media.prefetch import mapped_ahead
from labelfactory.run.footage import Footage
from labelfactory.run.frames import Frame, Shortcut
from labelfactory.run.job import Source
from labelfactory.run.plan import STRONG_PROPOSAL, Plan
from labelfactory.run.shards import Shard

# Candidates are stored from this share of the threshold, so that review can bring back a near miss.
_FLOOR_SHARE = 0.5
_APPEARANCE_SIDE = 8
# A student's score becomes a proposal score that is strong at its threshold. It rises by this much for each further
# threshold's worth of score, up to a limit.
_SCORE_A_THRESHOLD, _HIGHEST_SCORE = 0.5, 1.15


def find_in_region(detector: Detector, source: Source, picture: Image.Image, share_of_threshold: float = 1) -> Boxes:
    found = detector.find(picture, share_of_threshold * detector.card.threshold)
    region = region_in_pixels(source.roi, picture.size)
    return found.take(intersection_over_area(found.xyxy, np.array([region]))[:, 0] > 0.5).within(region)


def detected_frames(detector: Detector, shard: Shard, footage: Footage) -> Iterator[Frame]:
    def detected(item: DecodedFrame) -> Frame:
        if (picture := item.picture) is None:
            return item.as_frame(Boxes([]))
        found = find_in_region(detector, item.source, picture, _FLOOR_SHARE)
        return item.as_frame(found.with_columns(embedding=_appearances(picture, found.xyxy)))

    return mapped_ahead(detected, decoded_frames(shard, footage), detector.callers)


def _appearances(picture: Image.Image, xyxy: Array) -> Array:
    """A tiny copy of each crop stands in for an embedding. It is enough to vary a queue, and to sort by similarity."""
    crops = [picture.resize((_APPEARANCE_SIDE,) * 2, Image.Resampling.BOX, pixel_bounds(box)) for box in xyxy]
    colours = np.reshape([np.asarray(crop) for crop in crops], (-1, _APPEARANCE_SIDE**2, 3)).transpose(0, 2, 1)
    return unit(colours - 127.5).astype(np.float16)


class StudentSource:
    """Stands in for the proposer or the dense source. Its boxes are still embedded, so that verdicts reach them."""

    def __init__(self, detector: Detector, plan: Plan, class_names: list[str], is_dense: bool = False) -> None:
        """`class_names` are the run's, by id, as they were when the detector was trained."""
        self._class_ids = np.array([class_names.index(name) for name in detector.card.classes], np.int32)
        self._detector, self._feature, self._is_dense = detector, plan.calibration.centre.astype(np.float16), is_dense

    def find(self, inputs: Sequence[FrameInput]) -> list[Candidates]:
        return [Candidates(self._candidates(frame_input), 0, Shortcut.HANDED_OVER) for frame_input in inputs]

    def _candidates(self, frame_input: FrameInput) -> Boxes:
        found = find_in_region(self._detector, frame_input.source, frame_input.picture, _FLOOR_SHARE)
        proposal_score = STRONG_PROPOSAL + _SCORE_A_THRESHOLD * (found["score"] / self._detector.card.threshold - 1)
        class_ids = self._class_ids[found["class_id"]]
        return Boxes(
            found.xyxy,
            proposal_score=np.minimum(proposal_score, _HIGHEST_SCORE).astype(np.float32),
            handed_as=(class_ids + 1).astype(np.int16),
            **{"dense_class": class_ids} if self._is_dense else {"feature": np.tile(self._feature, (len(found), 1))},
        )
