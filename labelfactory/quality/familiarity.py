"""How far a frame lies from the frames that were labelled, or that a detector was trained on.

Three things are compared: what the frame shows, how it is exposed, and how it is laid out. Each distance is divided by
a limit, which comes from how far the known frames lie from one another. The greatest of the three is the frame's
novelty, so a frame is unfamiliar from 1 up.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from labelfactory.core.arrays import Array, distances, far_apart
from labelfactory.media.looks import contents_of, exposure_of, layout_of, summary_of

_MAX_FRAMES, _MAX_CELLS = 256, 768
# A new part covers few cells, so only the strangest count.
_STRANGEST_CELLS = 5
# For each of the three: the limit is so many times the usual distance of a left-out frame, and never under a floor.
# The floor is for a fixed camera, whose known frames may differ by nothing but noise.
_TIMES_USUAL, _FLOORS = np.array([2.4, 3.6, 1.9]), np.array([12.0, 7.0, 9.0])
# Among many known frames most have a near twin, and the few that have none say how varied the footage is.
_RARE_SHARE, _TIMES_RARE = 0.9, 1.5
_FRAMES_AT_ONCE = 8


@dataclass(frozen=True)
class Familiarity:
    # Cells that between them stand for all of the known frames', and each frame's exposure and layout.
    cells: Array
    exposures: Array
    layouts: Array
    limits: Array

    @classmethod
    def of(cls, looks: Array, moments: Array, is_typical: Array | None = None) -> Self:
        """Frames of one moment are left out together. Only `is_typical` frames set the limits, if there are some."""
        kept = far_apart(summary_of(looks), _MAX_FRAMES) if len(looks) > _MAX_FRAMES else list(range(len(looks)))
        contents = contents_of(looks[kept])
        rows = np.array(far_apart(cells := contents.reshape(-1, contents.shape[2]), _MAX_CELLS))
        known = cls(cells[rows], exposure_of(looks[kept]), layout_of(looks[kept]), np.ones(len(_FLOORS)))
        tried = np.flatnonzero(is_typical) if is_typical is not None and is_typical.any() else np.arange(len(looks))
        is_other = moments[tried, None] != moments[kept]
        gaps = known._gaps(looks[tried], is_other, is_other[:, rows // contents.shape[1]])
        if not len(gaps := gaps[np.isfinite(gaps).all(axis=1)]):
            gaps = np.zeros((1, len(_FLOORS)))
        usual, rare = np.median(gaps, axis=0), np.quantile(gaps, _RARE_SHARE, axis=0, method="lower")
        limits = np.max([_FLOORS, _TIMES_USUAL * usual, _TIMES_RARE * rare], axis=0)
        return cls(known.cells, known.exposures, known.layouts, limits)

    def novelty(self, looks: Array) -> Array:
        return np.asarray((self._gaps(looks) / self.limits).max(axis=1))

    def _gaps(self, looks: Array, frames: Array | None = None, cells: Array | None = None) -> Array:
        """Each frame's three distances. The masks say which known frames and cells it may be compared with."""
        contents, nearest = contents_of(looks), np.zeros(looks.shape[:2], np.float32)
        squares, doubled = (self.cells**2).sum(axis=1), np.ascontiguousarray(-2 * self.cells.T)
        # A few frames at a time stay in the processor's cache.
        for start in range(0, len(looks), _FRAMES_AT_ONCE):
            rows = slice(start, start + _FRAMES_AT_ONCE)
            table = contents[rows] @ doubled
            table += squares if cells is None else np.where(cells[rows, None], squares, np.inf)
            nearest[rows] = table.min(axis=2)
        strangest = np.sort(nearest + (contents**2).sum(axis=2), axis=1)[:, -_STRANGEST_CELLS:]
        wholes = [
            np.where(True if frames is None else frames, distances(own, known), np.inf).min(axis=1)
            for own, known in ((exposure_of(looks), self.exposures), (layout_of(looks), self.layouts))
        ]
        return np.column_stack([np.sqrt(strangest.clip(0)).mean(axis=1), *wholes])
