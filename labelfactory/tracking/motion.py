"""Where a part may be since it was last seen. Each way of moving has its own forecast, and its own probability.

Variances are in a part's own size, and all else is in pixels.
"""

from typing import NamedTuple

import numpy as np

from labelfactory.core.arrays import Array

# The belt carries it; something holds it; it goes on at its own speed; it changes that speed at once; or it is
# carried for some of the way and held for the rest.
CARRIED, HELD, FREE, SWERVING, BLOCKED = range(5)
# How usual each is on a belt, and among things that move by themselves.
_ON_A_BELT, _ELSEWHERE = np.array([0.55, 0.2, 0.15, 0.05, 0.05]), np.array([0.002, 0.01, 0.98, 0.007, 0.001])
# The last two last only for a moment, and these ways follow them.
_THEN = np.array([[1, 0, 0, 0, 0], [0, 1, 0, 0, 0], [0, 0, 1, 0, 0], [0, 0, 1, 0, 0], [0.4, 0.5, 0, 0, 0.1]])
# However short a frame is, a part may swerve or stop in it, and swerve by about this many of its own sizes.
_ALWAYS, _LEAP = np.array([0, 0.004, 0, 0.004, 0]), 0.5
# A part keeps to one way for about this long.
_KEEPS_S = 0.8

# Standard deviations in a part's own size: of a box's centre, of a new or a swerving part's speed a second, and of the
# change in a free part's speed over a second.
JITTER, _NEW_SPEED, _DRIFT = 0.1, 4.0, 0.5
# The same for the place of a part that is carried or held, over a second, and the share of its way by which it slips.
_CREEP, _SLIP = 0.2, 0.06
# How likely a box is to be a new part's, on the scale of `density`.
NEW_PART_DENSITY = float(np.exp(-9))
NEW_SPREAD = (JITTER**2, 0, _NEW_SPEED**2)
# That of a speed which was taken from the belt, or is nought.
_SETTLED_SPREAD = (0, _DRIFT**2)


class Forecast(NamedTuple):
    """A row for each track, and a column for each way of moving."""

    centres: Array
    # The variance of the centre, its covariance with the velocity, and the variance of that.
    spreads: Array
    probabilities: Array

    def take(self, rows: Array) -> "Forecast":
        return Forecast(self.centres[rows], self.spreads[rows], self.probabilities[rows])


def usual_ways(belt_probability: float) -> Array:
    return np.asarray(_ELSEWHERE + belt_probability * (_ON_A_BELT - _ELSEWHERE))


def forecast(tracks: Array, now: float, odometer: Array, usual: Array) -> Forecast:
    """`usual` has the probability of each way among the parts of this scene. BLOCKED's centre is its farthest."""
    seconds, way = now - tracks["seen_s"], odometer - tracks["odometer"]
    of_centre, shared, of_velocity = tracks["spread"].T
    centres, spreads = np.repeat(tracks["centre"][:, None], 5, axis=1), np.zeros((len(tracks), 5, 3))
    centres[:, CARRIED::BLOCKED] += way[:, None]
    centres[:, FREE:BLOCKED] += (seconds[:, None] * tracks["velocity"])[:, None]
    spreads[..., 0], spreads[..., 1:] = (of_centre + _CREEP**2 * seconds)[:, None], _SETTLED_SPREAD
    spreads[:, CARRIED, 0] += _SLIP**2 * (way**2).sum(axis=1) / tracks["size"].prod(axis=1)
    seconds = seconds[:, None]
    speeds = of_velocity[:, None] + np.maximum(_NEW_SPEED, _LEAP / seconds.clip(1e-3)) ** 2 * (0, 1)
    drift = _DRIFT**2 * seconds
    spreads[:, FREE:BLOCKED, 0] = of_centre[:, None] + seconds * (2 * shared[:, None] + seconds * (speeds + drift / 3))
    spreads[:, FREE:BLOCKED, 1] = shared[:, None] + seconds * (speeds + drift / 2)
    spreads[:, FREE:BLOCKED, 2] = speeds + drift
    kept = np.exp(-seconds / _KEEPS_S)
    return Forecast(centres, spreads, kept * tracks["ways"] @ _THEN + (1 - kept) * usual + _ALWAYS)


def misses_and_fits(own: Forecast, centres: Array, slack: Array, units: Array) -> tuple[Array, Array]:
    """For each row's box and each way: how far the box is from the forecast, and how likely that is."""
    offsets, way = centres[:, None] - own.centres, own.centres[:, BLOCKED] - own.centres[:, HELD]
    length = np.hypot(*way.T) + 1e-9
    offsets[:, BLOCKED] -= way * ((offsets[:, BLOCKED] * way).sum(axis=1) / length**2).clip(-1, 0)[:, None]
    misses, variances = aligned(offsets, slack[:, None]), own.spreads[..., 0] + JITTER**2
    fits = own.probabilities * density(misses / units[:, None, None], variances)
    fits[:, BLOCKED] /= 1 + length / units / np.sqrt(2 * np.pi * variances[:, BLOCKED])
    return misses, fits


def correct(tracks: Array, own: Forecast, centres: Array, misses: Array, ways: Array, belt_velocity: Array) -> None:
    """Take a Kalman filter's step for each way, and give the tracks the mean of those by their probabilities."""
    of_centre, shared, of_velocity = own.spreads.transpose(2, 0, 1)
    left, speed_gain = JITTER**2 / (of_centre + JITTER**2), shared / (of_centre + JITTER**2)
    tracks["centre"] = centres - ((ways * left)[..., None] * misses).sum(axis=1)
    tracks["velocity"] *= ways[:, FREE:BLOCKED].sum(axis=1, keepdims=True)
    tracks["velocity"] += ((ways * speed_gain)[..., None] * misses).sum(axis=1) + ways[:, [CARRIED]] * belt_velocity
    spreads = np.stack([left * of_centre, left * shared, of_velocity - speed_gain * shared], axis=2)
    tracks["spread"], tracks["ways"] = (ways[..., None] * spreads).sum(axis=1), ways


def aligned(offsets: Array, slack: Array) -> Array:
    """A box of another size than its part shares one of its edges, or its centre. Take whichever is nearest."""
    return np.asarray(offsets - slack * np.rint(offsets / (slack + 1e-9)).clip(-1, 1))


def density(misses: Array, variances: Array) -> Array:
    """Of a round normal distribution."""
    return np.asarray(np.exp(-(misses[..., 0] ** 2 + misses[..., 1] ** 2) / (2 * variances)) / (2 * np.pi * variances))
