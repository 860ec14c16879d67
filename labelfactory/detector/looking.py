"""A trained detector in place of the foundation models: alone, or as the student in a hand-over."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array, unit
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import pixel_bounds, share_inside
from labelfactory.detector.detector import Detector
from labelfactory.labeling.looking.decoding import decoded_frames
from labelfactory.labeling.looking.sights import Seen, Sight
from labelfactory.media.cameras import region_in_pixels
from labelfactory.media.prefetch import prefetched
from labelfactory.run.footage import Footage
from labelfactory.run.frames import Frame, Shortcut
from labelfactory.run.job import Source
from labelfactory.run.plan import STRONG_CUE, Plan
from labelfactory.run.shards import Shard

# Candidates are stored from this share of the cut, so that review can bring back a near miss.
_FLOOR_SHARE = 0.5
_LOOK_SIDE = 8
# A student's score becomes a cue: strong at its cut, and rising by this much for each cut's worth, up to a limit.
_CUE_A_CUT, _HIGHEST_CUE = 0.5, 1.15


def find_in_region(detector: Detector, source: Source, picture: Image.Image, share_of_cut: float = 1) -> Boxes:
    found = detector.find(picture, share_of_cut * detector.card.cut)
    region = region_in_pixels(source.roi, picture.size)
    return found.take(share_inside(found.xyxy, np.array([region]))[:, 0] > 0.5).within(region)


def detected_frames(detector: Detector, shard: Shard, footage: Footage) -> Iterator[Frame]:
    for item in prefetched(decoded_frames(shard, footage)):
        if (picture := item.picture) is None:
            yield item.as_frame(Boxes([]))
            continue
        found = find_in_region(detector, item.source, picture, _FLOOR_SHARE)
        yield item.as_frame(found.with_columns(embedding=_looks(picture, found.xyxy)))


def _looks(picture: Image.Image, xyxy: Array) -> Array:
    """A tiny copy of each crop stands in for an embedding. It is enough to vary a queue, and to sort by likeness."""
    crops = [picture.resize((_LOOK_SIDE,) * 2, Image.Resampling.BOX, pixel_bounds(box)) for box in xyxy]
    colours = np.reshape([np.asarray(crop) for crop in crops], (-1, _LOOK_SIDE**2, 3)).transpose(0, 2, 1)
    return unit(colours - 127.5).astype(np.float16)


class StudentFinder:
    """Stands in for the proposer. Its boxes are still embedded, so that verdicts reach them."""

    def __init__(self, detector: Detector, plan: Plan, class_names: list[str]) -> None:
        """`class_names` are the run's, by id, as they were when the detector was trained."""
        self._class_ids = np.array([class_names.index(name) for name in detector.card.classes])
        self._detector, self._feature = detector, plan.cues.centre.astype(np.float16)

    def find(self, sights: Sequence[Sight]) -> list[Seen]:
        return [Seen(self._candidates(sight), 0, Shortcut.HANDED_OVER) for sight in sights]

    def _candidates(self, sight: Sight) -> Boxes:
        found = find_in_region(self._detector, sight.source, sight.picture, _FLOOR_SHARE)
        cue = STRONG_CUE + _CUE_A_CUT * (found["score"] / self._detector.card.cut - 1)
        return Boxes(
            found.xyxy,
            cue=np.minimum(cue, _HIGHEST_CUE).astype(np.float32),
            feature=np.tile(self._feature, (len(found), 1)),
            handed_as=(self._class_ids[found["class_id"]] + 1).astype(np.int16),
        )
