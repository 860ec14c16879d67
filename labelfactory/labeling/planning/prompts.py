"""Prompt mining: shortlist on half of a class's templates, and keep what finds the other half."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import expit

from labelfactory.core.arrays import Array
from labelfactory.labeling.planning.judge import Judge
from labelfactory.run.plan import Prompt

FROM_RECIPE, FROM_NAME, FROM_CAPTION, FROM_VOCABULARY = "recipe", "class name", "caption", "vocabulary"

_SHORTLIST = 4
# A second prompt must raise the score by this much.
_MIN_GAIN = 0.05
_CONFIDENCE_WEIGHT = 0.1


def is_held_out(positions: Array) -> Array:
    """Every second crop of a class is neither captioned nor used for the shortlist."""
    return np.asarray(positions % 2 == 1)


def choose_prompts(
    class_id: int, candidates: Mapping[str, str], asked: Sequence[str], examples: Array, judge: Judge
) -> list[Prompt]:
    """`candidates` gives each text's origin, `asked` is what the trial asked, and `examples` are the class's own."""
    trial, texts = judge.trial, list(candidates)
    column_of = {text: column for column, text in enumerate(asked)}
    logits = trial.proposals["logits"][:, [column_of[text] for text in texts]]
    confidence = expit(trial.best_on_pastes(logits))

    held = is_held_out(np.arange(len(examples)))
    seen = np.flatnonzero(np.isin(trial.examples, examples[~held]))
    unseen = np.flatnonzero(np.isin(trial.examples, examples[held])) if held.any() else seen
    by_confidence = np.argsort(-confidence[seen].mean(axis=0), kind="stable")[:_SHORTLIST].tolist()
    typed = [number for number, text in enumerate(texts) if candidates[text] in (FROM_RECIPE, FROM_NAME)]
    scores = {number: judge.score(logits[:, number], unseen) for number in dict.fromkeys(by_confidence + typed)}

    # A faint word can rank a few scenes well by luck, so confidence settles close scores.
    ranked = sorted(scores, key=lambda number: -scores[number] - _CONFIDENCE_WEIGHT * confidence[unseen, number].mean())
    if FROM_RECIPE in candidates.values():
        kept = ranked
    else:
        kept = ranked[:1]
        if len(ranked) > 1 and judge.score(logits[:, ranked[:2]].max(axis=1), unseen) >= scores[ranked[0]] + _MIN_GAIN:
            kept = ranked[:2]
    return [Prompt(class_id, texts[n], candidates[texts[n]], round(scores[n], 3), n in kept) for n in ranked]
