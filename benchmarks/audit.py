"""The audit's interval in a seeded simulation, where errors run along tracks."""

import itertools

import numpy as np

from benchmarks.harness import table
from labelfactory.quality.intervals import estimate, exact_interval

TRIALS = 2000
MEAN_TRACK_BOXES = 40


def simulate(tracks: int, checks: int, precision: float, correlation: float) -> tuple[float, float, float]:
    """Return how often the interval holds the run's precision and the process's, and its mean width over the exact one.

    Each box follows its track's fate with a probability of the root of `correlation`, and otherwise has its own.
    """
    random, results = np.random.default_rng([tracks, checks, round(1000 * precision), round(10 * correlation)]), []
    for _ in range(TRIALS):
        track = np.repeat(np.arange(tracks), random.geometric(1 / MEAN_TRACK_BOXES, tracks))
        follows = random.random(len(track)) < np.sqrt(correlation)
        right = np.where(follows, random.random(tracks)[track], random.random(len(track))) < precision
        sample = random.choice(len(track), min(checks, len(track)), replace=False)
        found = estimate(list(zip(track[sample].tolist(), right[sample].tolist(), strict=True)))
        # Kish's effective size, from the true correlation, which the audit does not know.
        sharing = (np.bincount(track[sample]) ** 2).sum() / len(sample) - 1
        low, high = exact_interval(found.share, len(sample) / (1 + correlation * sharing))
        held = [found.low <= truth <= found.high for truth in (right.mean(), precision)]
        results.append([*held, found.high - found.low, high - low])
    own, process, width, exact_width = np.mean(results, axis=0)
    return own, process, width / exact_width


def main() -> None:
    rows = []
    for correlation, tracks in itertools.product((1.0, 0.8, 0.5), (20, 100, 1000)):
        cases = np.array([simulate(tracks, n, p, correlation) for n in (50, 200) for p in (0.8, 0.95, 0.98)])
        worst = [f"{cases[:, 0].min():.1%}", f"{cases[:, 1].min():.1%}", f"{cases[:, 2].max():.2f}"]
        rows.append([str(correlation), str(tracks), *worst])
    print("The worst of 50 and 200 checks, at precisions of 0.8, 0.95 and 0.98:\n")
    table(["correlation", "tracks", "holds the run's precision", "holds the process's", "width over exact"], rows)


if __name__ == "__main__":
    main()
