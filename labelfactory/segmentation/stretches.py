"""The stretches of a long recording: those that a person has marked, and those with one look, as of one operator."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.steps import BACKGROUND, Step

# Unmarked time is a pause up to the greatest of: these seconds, this share of a cycle, and so many usual pauses.
_PAUSE_S, _OF_A_CYCLE, _USUAL_PAUSES = 10, 0.5, 3
# A look lasts at least this share of a cycle. A change of it explains this share of the variance of so many frames.
_SHORTEST, _CLEAR = 0.6, 0.25
_MAX_POINTS, _LEAP_FRAMES = 4000, 3


def longest_pause_s(recordings: Sequence[Sequence[Step]]) -> float:
    """A longer time without a row was left unmarked. Where there is only one label, all other time is background."""
    seconds, pauses = defaultdict(list), list[float]()
    for steps in recordings:
        pauses += [b.start_s - a.end_s for a, b in pairwise(sorted(steps, key=lambda step: step.start_s))]
        for step in (step for step in steps if step.label.casefold() != BACKGROUND):
            seconds[step.label].append(step.end_s - step.start_s)
    if len(seconds) < 2:
        return np.inf
    cycle_s = sum(np.median(own) for own in seconds.values())
    return float(max(_PAUSE_S, _OF_A_CYCLE * cycle_s, _USUAL_PAUSES * np.median(pauses or 0)))


def known_frames(steps: Sequence[Step], frames: int, fps: float, pause_s: float) -> Array:
    """Those that a row covers, and those in a pause of up to `pause_s`."""
    known, ordered = np.ones(frames, bool), sorted(steps, key=lambda step: step.start_s)
    ends = np.maximum.accumulate([0, *(step.end_s for step in ordered)])
    for start, end in zip(ends, [*(step.start_s for step in ordered), frames / fps], strict=True):
        if end - start > pause_s:
            known[round(start * fps) : round(end * fps)] = False
    return known


def stretches_of_one_look(values: Array, steps: Array, cycle_frames: float, reach: float = 0.5) -> list[slice]:
    """Cut where the same steps come to look different, by binary segmentation. A pause has a negative step.

    A cut is then moved by up to `reach` of the shortest look. Pictures leap within the work too, so theirs is short.
    """
    frames, shortest = np.flatnonzero(steps >= 0), _SHORTEST * cycle_frames
    if len(frames) < 2 * max(shortest, 2):
        return [slice(0, len(values))]
    stride = -(-len(frames) // _MAX_POINTS)
    frames, least = frames[::stride], max(2, round(shortest / stride))
    residuals = values[frames].astype(np.float32)
    for rows in (steps[frames] == step for step in np.unique(steps[frames])):
        residuals[rows] -= residuals[rows].mean(axis=0)
    clear, cuts = _CLEAR * least * np.square(residuals).sum(axis=1).mean(), [0, len(values)]
    waiting = [(0, len(frames))]
    while waiting:
        start, end = waiting.pop()
        if len(sizes := np.arange(least, end - start - least + 1)):
            sums = (residuals[start:end] - residuals[start:end].mean(axis=0)).cumsum(axis=0)[sizes - 1]
            gains = np.square(sums).sum(axis=1) * (1 / sizes + 1 / (end - start - sizes))
            if gains.max() > clear:
                cuts.append(int(frames[cut := start + sizes[gains.argmax()]]))
                waiting += [(start, cut), (cut, end)]
    cuts.sort()
    for at in range(1, len(cuts) - 1):
        cuts[at] = _sharpened(values, cuts[at - 1], cuts[at], cuts[at + 1], round(reach * shortest))
    return [slice(*own) for own in pairwise(cuts)]


def _sharpened(values: Array, start: int, cut: int, end: int, reach: int) -> int:
    """Wrong labels near a change misplace it, so it is moved to the greatest leap towards the new look."""
    towards = values[cut:end].mean(axis=0, dtype=np.float32) - values[start:cut].mean(axis=0, dtype=np.float32)
    first, last = max(cut - reach, (start + cut) // 2), min(cut + reach, (cut + end) // 2)
    along = values[first:last].astype(np.float32) @ towards
    if len(along) <= 2 * _LEAP_FRAMES:
        return cut
    leaps = np.correlate(along, np.repeat([-1, 1], _LEAP_FRAMES))
    return first + _LEAP_FRAMES + int(leaps.argmax())
