"""Small help with sentences and names."""

import re
from collections.abc import Iterable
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


class Spellings:
    """One spelling for each name: the first that it met. Those that it starts with are kept exactly."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._first = {folded(name): name for name in reversed([*names])}

    def __contains__(self, name: str) -> bool:
        return folded(name) in self._first

    def of(self, name: str) -> str:
        return self._first.setdefault(folded(name), tidied(name))


def counted(count: int, noun: str) -> str:
    """Such as '1 box' or '2,000 boxes'."""
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith(("x", "ch")) else "s")


def duration(seconds: float) -> str:
    """Roughly, such as '2 minutes' or '5 hours'."""
    minutes = max(1, round(seconds / 60))
    return counted(minutes, "minute") if minutes < 100 else counted(round(minutes / 60), "hour")
