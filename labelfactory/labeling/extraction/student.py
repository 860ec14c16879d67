"""A trained detector as the student in a hand-over. On a keyframe, it looks only at the band that has changed."""

from collections.abc import Callable, Sequence
from itertools import pairwise, product

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import nms, pixel_bounds
from labelfactory.detector.detector import FLOOR_SHARE, Detector
from labelfactory.detector.inference import SAME_OBJECT_IOU
from labelfactory.labeling.deciding.scorer import proposal_scores
from labelfactory.labeling.extraction.candidates import Candidates, FrameInput, KeyframeCache, Proposed, in_region
from labelfactory.models.tiling import View
from labelfactory.run.frames import Shortcut

_HIGHEST_SCORE = 1.15
# A frame is watched for change in so many cells each way.
_CELLS = 8
_OUTWARDS = np.array([-1, -1, 1, 1])


class StudentFinder:
    """Stands in for a source of candidates, whose `adopt` makes the boxes look like its own."""

    def __init__(self, detector: Detector, class_names: list[str], adopt: Callable[[Boxes, Array], Boxes]) -> None:
        """`class_names` are the run's, by id, as they were when the detector was trained."""
        self._class_ids = np.array([class_names.index(name) for name in detector.card.classes], np.int32)
        self._detector, self._adopt = detector, adopt

    def find(self, inputs: Sequence[FrameInput]) -> list[Candidates]:
        return list(map(self._candidates, inputs))

    def _candidates(self, frame: FrameInput) -> Candidates:
        cells = changed_cells(self._detector, frame)
        found = Boxes.join([own.strong for own in cells.values()])
        found = in_region(
            found.take(nms(found.xyxy, found["score"], SAME_OBJECT_IOU)), frame.source, frame.picture.size
        )
        scores, class_ids = (
            proposal_scores(found["score"] / self._detector.card.threshold),
            self._class_ids[found["class_id"]],
        )
        boxes = Boxes(
            found.xyxy, proposal_score=np.minimum(scores, _HIGHEST_SCORE), handed_as=(class_ids + 1).astype(np.int16)
        )
        reused = Shortcut.REUSED if any(own.preview is not frame.preview for own in cells.values()) else Shortcut.NONE
        return Candidates(self._adopt(boxes, class_ids), 0, Shortcut.HANDED_OVER | reused, KeyframeCache(cells))


def changed_cells(detector: Detector, frame: FrameInput) -> dict[View, Proposed]:
    """Each cell with the boxes whose centre it holds: found anew where the picture has changed, or else as before."""
    size, framing, cells = frame.picture.size, detector.card.preprocessing, dict(frame.cache.views)
    part_side, whole = framing.part_side / framing.scale(size), np.array([0, 0, *size])

    def widened(bounds: Sequence[int] | Array) -> tuple[int, int, int, int]:
        return pixel_bounds((bounds + part_side * _OUTWARDS).clip(0, size * 2))

    def has_changed(view: View) -> bool:
        earlier = cells[view].preview if view in cells else None
        return not (earlier and frame.preview) or frame.preview.differs_from(earlier, widened(view.bounds))

    across, down = (pairwise(np.linspace(0, side, _CELLS + 1).round().astype(int).tolist()) for side in size)
    views = [View((left, top, right, bottom), 1) for (left, right), (top, bottom) in product(across, down)]
    if changed := list(filter(has_changed, views)):
        corners = np.array([view.bounds for view in changed])
        span = np.concatenate([corners[:, :2].min(axis=0), corners[:, 2:].max(axis=0)])
        # A band goes right across, so that the network is compiled for only a few shapes.
        is_level = (span[3] - span[1]) / size[1] <= (span[2] - span[0]) / size[0]
        band = widened(np.where([is_level, not is_level] * 2, whole, span))
        found = detector.find_within(frame.picture, band, FLOOR_SHARE * detector.card.threshold)
        centres = found.centres
        for view in changed:
            # Both cells take a box near their border, or one whose centre trembles across it could be lost.
            low, high = (view.bounds + part_side / 8 * _OUTWARDS).reshape(2, 2)
            cells[view] = Proposed(found.take(((low <= centres) & (centres < high)).all(axis=1)), 0, frame.preview)
    return {view: cells[view] for view in views}
