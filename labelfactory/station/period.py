"""Whether some frames repeat, and after how many."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from labelfactory.core.arrays import Array, spread, unit
from labelfactory.station.looks import pooled, running_mean
from labelfactory.station.ring import laps_of

MIN_FRAMES, _SHORTEST_S, _MIN_CYCLES = 8, 1.5, 2.7
# A whole cycle passes through this share of the ring.
WHOLE = 0.7
# Periods are tried at this ratio. Each is a ring of so many states, on so many stretches of so many cycles.
_RATIO, _STATES, _STRETCHES, _CYCLES_A_STRETCH = 1.25, 24, 6, 6
_SEEDS, _ROUNDS = 10, 3
# In cosines: the costs of moving on by 0, 1, 2 and 3 states in one frame.
_MOVES = (0.08, 0, 0.08, 0.3)
# A ring fits anything somewhat. A period's gain is over rings for frames that cannot repeat: the same ones shuffled in
# so many parts a cycle, and with other signs in each cycle. It is weighted by the fit, so a tremor is no cycle.
_PARTS, _MIN_GAIN, _NEARLY_BEST = 6, 0.017, 0.85


@dataclass(frozen=True)
class Trial:
    gain: float
    # In frames.
    period: float
    # (states, channels)
    looks: Array


def best_trial(values: Array, rate: float) -> Trial | None:
    shortest, longest = max(MIN_FRAMES, _SHORTEST_S * rate), len(values) / _MIN_CYCLES
    periods = np.exp(np.arange(np.log(shortest), np.log(longest), np.log(_RATIO)))
    trials = [_tried(values, period) for period in periods]
    least = max(_MIN_GAIN, _NEARLY_BEST * max((own.gain for own in trials), default=0))
    # Two cycles in a row repeat as well as one does.
    good = sorted((own for own in trials if own.gain >= least), key=lambda own: own.period)
    return max((own for own in good if own.period < 1.4 * good[0].period), key=lambda own: own.gain, default=None)


def _tried(values: Array, period: float) -> Trial:
    count, length = min(_STATES, round(period)), round(_CYCLES_A_STRETCH * period)
    stretches = [values]
    if (number := min(_STRETCHES, len(values) // length)) > 1:
        starts = np.linspace(0, len(values) - length, number).astype(int)
        stretches = [values[at : at + length] for at in starts]
    frames = [pooled(own, period / count)[0] for own in stretches]
    vectors = np.stack([unit(own - running_mean(own, count)) for own in frames], axis=1)
    fit, looks, states = _fitted(vectors, count)
    laps = [(own, lap) for own in states.T for lap in laps_of(own, count)[1:-1]]
    if not (lengths := [len(lap) for own, lap in laps if np.ptp(own[lap]) >= WHOLE * count]):
        return Trial(0, period, looks)
    random, parts = np.random.default_rng(0), np.array_split(vectors, len(vectors) // max(2, count // _PARTS))
    shuffled = np.concatenate([parts[at] for at in random.permutation(len(parts))])
    signs = random.choice(np.array([-1, 1], np.float32), (len(vectors) // count + 1, *vectors.shape[1:]))
    by_chance = np.mean(
        [_fitted(own, count)[0] for own in (shuffled, vectors * signs.repeat(count, 0)[: len(vectors)])]
    )
    return Trial(float(fit**2 * (fit - by_chance)), float(np.median(lengths)) * period / count, looks)


def _fitted(vectors: Array, count: int) -> tuple[float, Array, Array]:
    """For (frames, stretches, channels), return the mean score, the states' looks, and the frames' states.

    It starts from the cycle's worth of frames that the rest are most like.
    """
    frames, _, channels = vectors.shape
    flat = vectors.reshape(-1, channels)

    def followed(sums: Array) -> tuple[float, Array, Array]:
        """The best of several sets of looks."""
        looks = unit(ndimage.gaussian_filter1d(sums, 1, axis=1, mode="wrap"))
        fits = (flat @ looks.reshape(-1, channels).T).reshape(frames, -1, count)
        scores, states = _best_paths(fits)
        means = scores.reshape(-1, len(looks)).mean(axis=0) / frames
        return float(means.max()), looks[means.argmax()], states[:, means.argmax() :: len(looks)]

    in_turn = vectors.swapaxes(0, 1).reshape(-1, channels)
    found = followed(np.array([in_turn[at : at + count] for at in spread(len(in_turn) - count, _SEEDS)]))
    for _ in range(_ROUNDS):
        found = followed((np.eye(count, dtype=np.float32)[:, found[2].ravel()] @ flat)[None])
    return found


def _best_paths(fits: Array) -> tuple[Array, Array]:
    """The Viterbi algorithm, for (frames, stretches, states). It keeps a steadier pace than a `Ring`."""
    count, each = fits.shape[2], np.arange(fits.shape[1])
    sources, costs = (np.arange(count)[:, None] - np.arange(len(_MOVES))) % count, np.array(_MOVES, np.float32)
    scores, moves, states = np.zeros_like(fits[0]), np.zeros(fits.shape, np.int8), np.zeros(fits.shape[:2], int)
    for frame, own in enumerate(fits):
        options = scores[:, sources] - costs
        moves[frame], scores = options.argmax(axis=2), options.max(axis=2) + own
    state = scores.argmax(axis=1)
    for frame in reversed(range(len(fits))):
        states[frame], state = state, (state - moves[frame, each, state]) % count
    return scores.max(axis=1), states
