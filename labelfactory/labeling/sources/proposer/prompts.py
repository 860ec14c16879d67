"""Prompt mining: gather words, shortlist them on half of a class's templates, and keep what finds the other half."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy.special import expit

from labelfactory.core.arrays import Array
from labelfactory.labeling.sources.proposer.calibration import PasteScorer
from labelfactory.run.plan import Prompt

_MAX_WORDS = 5
_MAX_CAPTION_PHRASES = 12

_LEAD_IN = re.compile(
    r"^(?:(?:it|this|that|there|these|they)(?: is| are|'s)(?: called)? |an? |the |some |one |two |three "
    r"|(?:close ?up|photo|picture|image|view|pair|group|bunch|piece|type|kind) (?:of )?|blurry )+"
)
_SETTING = re.compile(r" (?:on|in|at|with|against|next to|near|that|which|is|are|sitting|lying|laying|standing|for) .*")

FROM_RECIPE, FROM_NAME, FROM_CAPTION, FROM_VOCABULARY = "recipe", "class name", "caption", "vocabulary"

_SHORTLIST = 4
# A second prompt must raise the score by this much.
_MIN_GAIN = 0.05
_CONFIDENCE_WEIGHT = 0.1


def vocabulary() -> list[str]:
    lines = Path(__file__).with_name("vocabulary.txt").read_text(encoding="utf-8").splitlines()
    return [word.strip() for line in lines if line and not line.startswith("#") for word in line.split(",")]


def from_class_name(name: str) -> str:
    """`HexNut_M8` becomes `hex nut m8`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[_\-]", " ", name)
    return " ".join(spaced.lower().split()) or name


def from_captions(captions: Iterable[str]) -> list[str]:
    """Reduce sentences to what they are about, and to its last word. The most frequent come first."""
    counts: Counter[str] = Counter()
    for caption in captions:
        clause = re.split(r"[,;\n]|[.?!](?:\s|$)", caption.strip().lower())[0]
        plain = " ".join(re.findall(r"[\w']+", clause))
        if words := _SETTING.sub("", _LEAD_IN.sub("", f"{plain} ")).split()[:_MAX_WORDS]:
            counts.update(list(dict.fromkeys([" ".join(words), words[-1]])))
    return [phrase for phrase, _ in counts.most_common(_MAX_CAPTION_PHRASES)]


def is_held_out(positions: Array) -> Array:
    """Every second crop of a class is neither captioned nor used for the shortlist."""
    return np.asarray(positions % 2 == 1)


def choose_prompts(
    class_id: int, candidates: Mapping[str, str], asked: Sequence[str], examples: Array, scorer: PasteScorer
) -> list[Prompt]:
    """`candidates` gives each text's origin, `asked` is what the trial asked, and `examples` are the class's own."""
    trial, texts = scorer.trial, list(candidates)
    column_of = {text: column for column, text in enumerate(asked)}
    logits = trial.proposals["logits"][:, [column_of[text] for text in texts]]
    confidence = expit(trial.best_on_pastes(logits))

    held = is_held_out(np.arange(len(examples)))
    seen = np.flatnonzero(np.isin(trial.examples, examples[~held]))
    unseen = np.flatnonzero(np.isin(trial.examples, examples[held])) if held.any() else seen
    by_confidence = np.argsort(-confidence[seen].mean(axis=0), kind="stable")[:_SHORTLIST].tolist()
    typed = [number for number, text in enumerate(texts) if candidates[text] in (FROM_RECIPE, FROM_NAME)]
    scores = {number: scorer.score(logits[:, number], unseen) for number in dict.fromkeys(by_confidence + typed)}

    # A faint word can rank a few scenes well by luck, so confidence settles close scores.
    ranked = sorted(scores, key=lambda number: -scores[number] - _CONFIDENCE_WEIGHT * confidence[unseen, number].mean())
    if FROM_RECIPE in candidates.values():
        kept = ranked
    else:
        kept = ranked[:1]
        if len(ranked) > 1 and scorer.score(logits[:, ranked[:2]].max(axis=1), unseen) >= scores[ranked[0]] + _MIN_GAIN:
            kept = ranked[:2]
    return [Prompt(class_id, texts[n], candidates[texts[n]], round(scores[n], 3), n in kept) for n in ranked]
