"""Where to cut, from the run's own scores on the templates' scale."""

import numpy as np
from scipy.stats import median_abs_deviation

from labelfactory.core.arrays import Array
from labelfactory.labeling.deciding.scoring import LIKELY
from labelfactory.run.decisions import Cuts

# The accept cut starts this many deviations under the pile of likely boxes, by a distance and to a place within limits.
_DEVIATIONS = 4
_DISTANCE_RANGE = (0.15, 0.2)
_START_RANGE = (0.7, 0.87)
_BAND = 0.1
_HIGHEST = 0.94
_DOUBT_WIDTH = 0.12
_STRICTNESS_REACH = 0.15


def find_cuts(scores: Array, strictness: float) -> Cuts:
    """`scores` are those of a sample's boxes that nothing outdoes.

    The lower limit comes from the templates' scale and not from the run, so footage without the part gets no boxes.
    """
    accept = LIKELY
    if len(likely := scores[scores >= LIKELY]):
        distance = np.clip(_DEVIATIONS * median_abs_deviation(likely, scale="normal"), *_DISTANCE_RANGE)
        start = float(np.clip(np.median(likely) - distance, *_START_RANGE))
        # Parts pile up well above the cut, while clutter thins out towards it. The more crowded the band
        # just under the cut is, against all that lies above, the more of the latter is clutter's tail.
        crowding = ((scores >= start - _BAND) & (scores < start)).sum() / (scores >= start).sum()
        accept = min(start + _BAND * float(crowding), _HIGHEST)
    # Strictness moves boxes between accepted and doubtful, and never makes background of a likely part.
    stricter = accept + _STRICTNESS_REACH * strictness
    return Cuts(accept=stricter, reject=min(stricter, accept - _DOUBT_WIDTH, LIKELY))
