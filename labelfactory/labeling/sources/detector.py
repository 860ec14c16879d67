"""A trained detector in place of the foundation models, for `detect`."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array, unit
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import intersection_over_area, pixel_bounds
from labelfactory.detector.detector import Detector
from labelfactory.labeling.extraction.candidates import DecodedFrame, decoded_frames
from labelfactory.media.cameras import region_in_pixels
from labelfactory.media.prefetch import mapped_ahead
from labelfactory.run.footage import Footage
from labelfactory.run.frames import Frame
from labelfactory.run.job import Source
from labelfactory.run.shards import Shard

# Candidates are stored from this share of the threshold, so that review can bring back a near miss.
FLOOR_SHARE = 0.5
_APPEARANCE_SIDE = 8


def find_in_region(detector: Detector, source: Source, picture: Image.Image, share_of_threshold: float = 1) -> Boxes:
    return in_region(detector.find(picture, share_of_threshold * detector.card.threshold), source, picture)


def in_region(found: Boxes, source: Source, picture: Image.Image) -> Boxes:
    region = region_in_pixels(source.roi, picture.size)
    return found.take(intersection_over_area(found.xyxy, np.array([region]))[:, 0] > 0.5).within(region)


def detected_frames(detector: Detector, shard: Shard, footage: Footage) -> Iterator[Frame]:
    def detected(item: DecodedFrame) -> Frame:
        if (picture := item.picture) is None:
            return item.as_frame(Boxes([]))
        found = find_in_region(detector, item.source, picture, FLOOR_SHARE)
        return item.as_frame(found.with_columns(embedding=_appearances(picture, found.xyxy)))

    return mapped_ahead(detected, decoded_frames(shard, footage), detector.callers)


def _appearances(picture: Image.Image, xyxy: Array) -> Array:
    """A tiny copy of each crop stands in for an embedding. It is enough to vary a queue, and to sort by similarity."""
    crops = [picture.resize((_APPEARANCE_SIDE,) * 2, Image.Resampling.BOX, pixel_bounds(box)) for box in xyxy]
    colours = np.reshape([np.asarray(crop) for crop in crops], (-1, _APPEARANCE_SIDE**2, 3)).transpose(0, 2, 1)
    return unit(colours - 127.5).astype(np.float16)
