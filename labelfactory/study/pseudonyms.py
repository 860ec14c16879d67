"""Hiding who was timed."""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import replace

from labelfactory.study.cycles import Cycle


def pseudonymised(*tables: Sequence[Cycle]) -> list[list[Cycle]]:
    """Recordings are renamed too, since their names often hold a person's. The numbers are random, and not kept."""
    subjects = _numbered("subject", (row.subject for own in tables for cycle in own for row in cycle.rows))
    recordings = _numbered("recording", (cycle.recording for own in tables for cycle in own))

    def hidden(cycle: Cycle) -> Cycle:
        rows = tuple(replace(row, video="", subject=subjects.get(row.subject, "")) for row in cycle.rows)
        return replace(cycle, recording=recordings[cycle.recording], rows=rows)

    return [sorted(map(hidden, own), key=lambda cycle: (cycle.recording, cycle.start_s)) for own in tables]


def _numbered(noun: str, names: Iterable[str]) -> dict[str, str]:
    shuffled = sorted(set(names) - {""})
    secrets.SystemRandom().shuffle(shuffled)
    return {name: f"{noun} {number:0{len(str(len(shuffled)))}}" for number, name in enumerate(shuffled, 1)}
