"""A shard's frames become stored candidates, with a trained detector in place of the foundation models."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array, unit
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import pixel_bounds, share_inside
from labelfactory.detector.detector import Detector
from labelfactory.labeling.decoding import decoded_frames
from labelfactory.media.cameras import region_in_pixels
from labelfactory.media.prefetch import prefetched
from labelfactory.run.evidence import Shard
from labelfactory.run.footage import Footage
from labelfactory.run.frames import Frame

# Candidates are stored from this share of the cut, so that review can bring back a near miss.
_FLOOR_SHARE = 0.5
_LOOK_SIDE = 8


class DetectorLooker:
    def __init__(self, detector: Detector, footage: Footage) -> None:
        self._detector, self._footage = detector, footage

    def look(self, shard: Shard) -> Iterator[Frame]:
        for item in prefetched(decoded_frames(shard, self._footage)):
            if (picture := item.picture) is None:
                yield item.as_frame(Boxes([]))
                continue
            found = self._detector.find(picture, _FLOOR_SHARE * self._detector.card.cut)
            region = region_in_pixels(item.source.roi, picture.size)
            found = found.take(share_inside(found.xyxy, np.array([region]))[:, 0] > 0.5).within(region)
            yield item.as_frame(found.with_columns(embedding=_looks(picture, found.xyxy)))


def _looks(picture: Image.Image, xyxy: Array) -> Array:
    """A tiny copy of each crop stands in for an embedding. It is enough to vary a queue, and to sort by likeness."""
    crops = [picture.resize((_LOOK_SIDE,) * 2, Image.Resampling.BOX, pixel_bounds(box)) for box in xyxy]
    colours = np.reshape([np.asarray(crop) for crop in crops], (-1, _LOOK_SIDE**2, 3)).transpose(0, 2, 1)
    return unit(colours - 127.5).astype(np.float16)
