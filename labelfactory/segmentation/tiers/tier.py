"""What a reader gives for each tier of a file."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from urllib.parse import unquote

from labelfactory.core.steps import Step

_NAMED_IN_A_NOTE = 3


class Notes:
    """What was left out or assumed, with the places of each kind gathered in one sentence."""

    def __init__(self) -> None:
        self._places: dict[str, list[str]] = defaultdict(list)

    def add(self, what: str, place: str) -> None:
        self._places[what].append(place)

    def sentences(self) -> list[str]:
        return [f"{what}: {_some_of([*dict.fromkeys(places)])}." for what, places in self._places.items()]


def _some_of(places: list[str]) -> str:
    more = len(places) - _NAMED_IN_A_NOTE
    return ", ".join(places[:_NAMED_IN_A_NOTE]) + f" and {more:,} more" * (more > 0)


@dataclass
class Tier:
    steps: list[Step] = field(default_factory=list)
    notes: Notes = field(default_factory=Notes)
    # Why it cannot be used. That matters only if it is the chosen tier.
    refusal: str = ""


def path_in(address: str) -> str:
    return "/".join(filter(None, re.split(r"[/\\]", unquote(address))))
