"""Where to cut, from the run's own scores on the templates' scale."""

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.labeling.deciding.scoring import LIKELY
from labelfactory.run.decisions import Cuts

# The accept cut starts at this share of the usual likely box's score, within these limits.
_SHARE_OF_USUAL = 0.8
_START_RANGE = (0.7, 0.85)
_HIGHEST = 0.95
_BAND = 0.1
_PILE = 1.25
_DOUBT_WIDTH = 0.12
_STRICTNESS_REACH = 0.15


def find_cuts(scores: Array, strictness: float) -> Cuts:
    """`scores` are those of a sample's boxes that nothing outdoes.

    The lower limit comes from the templates' scale and not from the run, so footage without the part gets no boxes.
    """
    likely = scores[scores >= LIKELY]
    accept = float(np.clip(_SHARE_OF_USUAL * np.median(likely), *_START_RANGE)) if len(likely) else LIKELY
    # Parts pile up well above the cut, while clutter thins out towards it. While the band just under
    # the cut is crowded against all that lies above, what lies above is mostly clutter's tail.
    while (
        accept < _HIGHEST and 0 < (scores >= accept).sum() < _PILE * ((scores >= accept - _BAND) & (scores < accept)).sum()
    ):
        accept += 0.01
    # Strictness moves boxes between accepted and doubtful, and never makes background of a likely part.
    stricter = accept + _STRICTNESS_REACH * strictness
    return Cuts(accept=stricter, reject=min(stricter, accept - _DOUBT_WIDTH, LIKELY))
