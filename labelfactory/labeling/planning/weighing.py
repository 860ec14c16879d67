"""Template queries, and the scale and weight of each of the proposer's cues."""

from collections.abc import Sequence

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.labeling.cues import raw_cues
from labelfactory.labeling.planning.judge import Judge
from labelfactory.run.plan import Cues

# Raising each cue's score to this power lets a good cue outweigh a fair one several times.
_WEIGHT_POWER = 4
_MIN_SPAN = 1e-3
_BLOCK = 8192


def weigh_cues(
    judge: Judge, proposals: Boxes, class_ids: Array, served: Sequence[Sequence[int]], prompts_only: bool
) -> Cues:
    """`proposals` are the trial's, with the kept prompts' logits alone, and `served` gives each prompt's classes.

    `class_ids` are those of the trial's examples.
    """
    trial = judge.trial
    rows = trial.fitting_rows()
    fitting = proposals.take(rows)
    examples = trial.examples[fitting["paste"]]
    feature, classes = fitting["feature"].astype(np.float32), class_ids[examples]
    centre = proposals["feature"].mean(axis=0, dtype=np.float32)
    queries = np.stack([feature[classes == class_id].mean(axis=0) for class_id in np.unique(classes)])

    on_pastes = np.nan_to_num(trial.best_on_pastes(proposals["logits"]), neginf=0)
    levels = np.array(
        [np.median(on_pastes[np.isin(class_ids[trial.examples], own), n]) for n, own in enumerate(served)], np.float32
    )

    held_out = np.empty((len(rows), 3), np.float32)
    for row, (example, class_id) in enumerate(zip(examples, classes, strict=True)):
        others = (classes == class_id) & (examples != example)
        query = feature[others if others.any() else examples == example].mean(axis=0, keepdims=True)
        held_out[row] = raw_cues(fitting.take(slice(row, row + 1)), query, centre, levels)[0]
    held_out[:, 0] = (on_pastes[fitting["paste"]] - levels).max(axis=1)

    blocks = (proposals.take(slice(start, start + _BLOCK)) for start in range(0, len(proposals), _BLOCK))
    everywhere = np.concatenate([raw_cues(block, queries, centre, levels) for block in blocks])
    zero, one = np.median(everywhere, axis=0), np.median(held_out, axis=0)
    weights = np.array([1, 0, 0], np.float32)
    if feature.shape[1] and not prompts_only:
        scores = [judge.score(everywhere[:, cue], fitting["paste"], held_out[:, cue]) for cue in range(3)]
        weights = np.array(scores, np.float32) ** _WEIGHT_POWER * (one - zero > _MIN_SPAN) + 1e-9
    return Cues(queries, centre, levels, zero, np.maximum(one, zero + _MIN_SPAN), weights / weights.sum())
