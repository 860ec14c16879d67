"""What a screen needs of learning. pipeline/refitting.py does the work."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from labelfactory.run.decisions import Decisions


@dataclass(frozen=True)
class Refit:
    """How the fit in the background is getting on."""

    state: Literal["none", "running", "ready", "failed"] = "none"
    text: str = ""
    # Of the present stage, from 0 to 1.
    share: float = 0


@dataclass(frozen=True)
class Round:
    decisions: Decisions
    # They are the labels that an export would give, and so can be audited.
    is_final: bool
    # What learning changed, in a sentence or two.
    changes: str


class Learner(Protocol):
    refit: Refit

    def next_round(self, into: Path, since: Decisions | None = None) -> Round:
        """Learn what takes seconds, and leave any refit to the background. The decisions lie in the folder `into`."""

    def add_class(self, name: str) -> None:
        """A refit that is running is stopped, since it knows only the classes so far."""

    def start_refit(self) -> None:
        """Unless one is running, or the verdicts call for none."""
