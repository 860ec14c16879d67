"""Signs of a part that come free with the proposer's pass.

Each is put on one scale, where 0 is the usual proposal and 1 is the usual held-out template, and
weighted by how well it found held-out templates.
"""

import numpy as np

from labelfactory.core.arrays import Array, unit
from labelfactory.core.boxes import Boxes
from labelfactory.run.plan import ProposalCalibration


def raw_scores(boxes: Boxes, queries: Array, centre: Array, prompt_levels: Array) -> Array:
    """Return (boxes, 3): by prompt, query and feature. The last two are 0 for a proposer without features."""
    feature = boxes["feature"].astype(np.float32)
    by_prompt = (boxes["logits"] - prompt_levels).max(axis=1)
    by_query = ((feature @ unit(queries).T).max(axis=1) + boxes["shift"]) * boxes["gain"]
    # Centring removes what every box in this footage shares.
    by_feature = (unit(feature - centre) @ unit(queries - centre).T).max(axis=1)
    return np.stack([by_prompt, by_query, by_feature], axis=1)


def score_proposals(boxes: Boxes, calibration: ProposalCalibration) -> Array:
    scaled = (
        raw_scores(boxes, calibration.queries, calibration.centre, calibration.prompt_levels) - calibration.zero
    ) / (calibration.one - calibration.zero)
    return np.asarray(scaled @ calibration.weights, np.float32)
