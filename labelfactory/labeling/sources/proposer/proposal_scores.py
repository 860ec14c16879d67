"""Signs of a part that come free with the proposer's pass.

Each is put on one scale, where 0 is the usual proposal and 1 is the usual held-out template, and
weighted by how well it found held-out templates.
"""

from collections.abc import Sequence
from dataclasses import replace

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


def without_pastes(calibration: ProposalCalibration, crops: Sequence[str]) -> ProposalCalibration:
    """The same, with queries that owe nothing to those crops. A query that has no others stays."""
    queries, is_kept = calibration.queries.copy(), ~np.isin(calibration.pasted_crops, crops)
    for query in np.intersect1d(calibration.pasted_queries[is_kept], calibration.pasted_queries[~is_kept]):
        queries[query] = calibration.pasted[is_kept & (calibration.pasted_queries == query)].mean(axis=0)
    return replace(calibration, queries=queries)


def rescored(stored: Boxes, old: ProposalCalibration, new: ProposalCalibration) -> Boxes:
    """Stored candidates as other queries would have scored them. Their logits and shift are gone, but cancel out."""
    count = len(stored)
    boxes = stored.with_columns(logits=np.zeros((count, 1)), shift=np.zeros(count), gain=stored.get("gain"))
    return stored.with_columns(
        proposal_score=stored["proposal_score"] + score_proposals(boxes, new) - score_proposals(boxes, old)
    )
