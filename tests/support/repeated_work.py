"""Made-up features of work that repeats, at five columns a second."""

import numpy as np

from labelfactory.core.steps import Step

RATE = 5
SECONDS = {"pick": 2, "fit": 5, "=screw <b>": 3, "pack": 2}
_CHANNELS = 24


def write_work(path, cycles, seed=0):
    """Each cycle is its labels, or a pause's seconds. The pace drifts, and another person does the second half."""
    looks = dict(zip(SECONDS, np.random.default_rng(99).normal(0, 1, (len(SECONDS), 4, _CHANNELS)), strict=True))
    random, parts, steps, start = np.random.default_rng(seed), [], [], 0
    for number, cycle in enumerate(cycles):
        if isinstance(cycle, int):
            parts.append(parts[-1][-1] + random.normal(0, 0.01, (cycle * RATE, _CHANNELS)))
            start += cycle * RATE
            continue
        for label in cycle:
            frames = round(SECONDS[label] * RATE * (0.85 + 0.3 * number / len(cycles)) * random.uniform(0.8, 1.25))
            moves = [np.interp(np.linspace(0, 3, frames), range(4), own) for own in looks[label].T]
            offset = (2 * number >= len(cycles)) * np.resize([1.5, -1.5], _CHANNELS)
            parts.append(np.transpose(moves) + offset + random.normal(0, 0.3, (frames, _CHANNELS)))
            steps.append(Step(path.name, start / RATE, (start := start + frames) / RATE, label))
    np.save(path, np.concatenate(parts).T)
    return steps
