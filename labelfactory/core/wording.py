"""Small help with sentences and names."""

import re
from functools import lru_cache
from unicodedata import normalize

# Soft hyphens, spaces of no width, marks of writing direction and byte order marks.
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")


@lru_cache(maxsize=4096)
def tidied(name: str) -> str:
    """Without what cannot be seen of it: each run of spaces of any kind becomes one, and there is none at its ends."""
    return " ".join(_INVISIBLE.sub("", name).split())


def folded(name: str) -> str:
    """What two spellings of one class have in common."""
    return normalize("NFC", tidied(name)).casefold()


def counted(count: int, noun: str) -> str:
    """Such as '1 box' or '2,000 boxes'."""
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith(("x", "ch")) else "s")


def duration(seconds: float) -> str:
    """Roughly, such as '2 minutes' or '5 hours'."""
    minutes = max(1, round(seconds / 60))
    return counted(minutes, "minute") if minutes < 100 else counted(round(minutes / 60), "hour")
