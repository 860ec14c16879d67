"""Copies of landmark recordings in which the work departs from its usual order."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from labelfactory.core.steps import write_steps

EDITS = ("swapped", "exchanged", "dropped")
_SHARE = 0.1


def departing(steps: list, landmarks: Path, out: Path, edit: str, seed: int, share: float = _SHARE) -> np.ndarray:
    """Write edited recordings to `out`, with their table as `spans.csv`. Return which of its rows depart.

    A swapped span changes places with the next, and an exchanged one with any other. A dropped span is cut out, and
    the two beside it then depart. Spans with no hand stay as they are.
    """
    random, by_video, rows, departs = np.random.default_rng(seed), defaultdict(list), [], []
    for step in steps:
        by_video[step.video].append(step)
    out.mkdir(parents=True, exist_ok=True)
    for video, own in by_video.items():
        with np.load(landmarks / video) as stored:
            points, fps = stored["points"], float(stored["fps"])
        pieces = [points[round(step.start_s * fps) : round(step.end_s * fps)] for step in own]
        labels = [step.label if np.isfinite(piece).any() else None for step, piece in zip(own, pieces, strict=True)]
        order, touched = _edited(labels, edit, share, random)
        edges = np.cumsum([0, *(len(pieces[at]) for at in order)]) / fps
        rows += [replace(own[at], start_s=edges[n], end_s=edges[n + 1], confidence=1) for n, at in enumerate(order)]
        departs += [at in touched for at in order]
        np.savez(out / video, points=np.concatenate([pieces[at] for at in order]), fps=fps)
    write_steps(out / "spans.csv", rows)
    return np.array(departs)


def _edited(labels: list, edit: str, share: float, random: np.random.Generator) -> tuple[list[int], set[int]]:
    order, touched, dropped = list(range(len(labels))), set(), set()
    for at in random.permutation(range(1, len(labels) - 1)).tolist():
        pair = {
            "swapped": (at, at + 1),
            "exchanged": (at, int(random.integers(len(labels)))),
            "dropped": (at - 1, at + 1),
        }
        first, second = pair[edit]
        is_free = not {at, first, second} & (touched | dropped) and all(labels[own] for own in (at, first, second))
        if is_free and labels[first] != labels[second] and len(dropped or touched) < share * len(labels):
            touched |= {first, second}
            if edit == "dropped":
                dropped.add(at)
            else:
                order[first], order[second] = second, first
    return [at for at in order if at not in dropped], touched
