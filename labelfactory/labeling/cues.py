"""Signs of a part that come free with the proposer's pass.

Each is put on one scale, where 0 is the usual proposal and 1 is the usual held-out template, and
weighted by how well it found held-out templates.
"""

import numpy as np

from labelfactory.core.arrays import Array, unit
from labelfactory.core.boxes import Boxes
from labelfactory.run.plan import Cues


def raw_cues(boxes: Boxes, queries: Array, centre: Array, prompt_levels: Array) -> Array:
    """Return (boxes, 3): by prompt, query and feature. The last two are 0 for a proposer without features."""
    feature = boxes["feature"].astype(np.float32)
    by_prompt = (boxes["logits"] - prompt_levels).max(axis=1)
    by_query = ((feature @ unit(queries).T).max(axis=1) + boxes["shift"]) * boxes["gain"]
    # Centring removes what every box in this footage shares.
    by_feature = (unit(feature - centre) @ unit(queries - centre).T).max(axis=1)
    return np.stack([by_prompt, by_query, by_feature], axis=1)


def proposer_cue(boxes: Boxes, cues: Cues) -> Array:
    scaled = (raw_cues(boxes, cues.queries, cues.centre, cues.prompt_levels) - cues.zero) / (cues.one - cues.zero)
    return np.asarray(scaled @ cues.weights, np.float32)
