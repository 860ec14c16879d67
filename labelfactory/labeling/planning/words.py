"""Candidate prompts: from the recipe, the class names, captions and a vocabulary."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

_MAX_WORDS = 5
_MAX_CAPTION_PHRASES = 12

_LEAD_IN = re.compile(
    r"^(?:(?:it|this|that|there|these|they)(?: is| are|'s)(?: called)? |an? |the |some |one |two |three "
    r"|(?:close ?up|photo|picture|image|view|pair|group|bunch|piece|type|kind) (?:of )?|blurry )+"
)
_SETTING = re.compile(r" (?:on|in|at|with|against|next to|near|that|which|is|are|sitting|lying|laying|standing|for) .*")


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
