"""The motion that the parts in a picture have in common, found from their boxes alone."""

from typing import NamedTuple

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.tracking.motion import JITTER, NEW_PART_DENSITY, aligned, density

# In a part's own size: how far a frame's shift usually is from the expected one, and how far where none is expected.
_USUAL_SURPRISE, _GREATEST_SURPRISE = 0.05, 0.3
# So many tracks each propose a shift for every box near them, and so many of those shifts are tried.
_PROPOSERS, _TRIED = 4, 16
# How likely a box is that is neither carried nor held, on the scale of `density`.
_OTHERWISE = 0.02
# With more than this share of such boxes, any shift is considered.
_LOST_SHARE = 0.7
# Evenly spaced parts also fit a shift by one whole place more or less. So however many boxes agree, they count as only
# this many, and each size that a shift is long costs so much of their log likelihood.
_WITNESSES, _LENGTH_COST = 2.5, 3.0
# Going back at the same speed costs so much, which is less than other changes of that size.
_REVERSAL_COST = 4.0
# Two shifts fit as well as each other if their log likelihoods differ by less than this.
_AS_WELL = 3.0
# The least share of a frame's speed in the belt's.
_SPEED_GAIN = 0.2
# Whether there is a belt at all goes by about so many journeys of a part. There is none if the first share of them went
# with it, and surely one from the second.
_JOURNEYS, _AGREEING = 20, (0.55, 0.85)
# A part has gone with the belt if it went in the same direction, to this cosine, and at most so many times as far.
_SAME_DIRECTION, _FARTHER = 0.94, 1.5


class Votes(NamedTuple):
    """A row for each pair of a track and a box, in the order of the boxes. Lengths are in pixels."""

    box: Array
    track: Array
    # Since the track was seen.
    seconds: Array
    # From where the belt is expected to have carried the track, to the box.
    offset: Array
    slack: Array
    unit: Array
    # Of the offset, in the track's own size.
    variance: Array
    # How likely the box is to be this track's, if it lies just where the belt has carried that, and if that is held.
    weight: Array
    if_held: Array


class Belt:
    def __init__(self) -> None:
        # How far it has moved in all, and its speed a second.
        self.odometer: Array = np.zeros(2)
        self.velocity: Array = np.zeros(2)
        # How many parts showed its last move, and how long it has been since one did.
        self.witnesses, self._unseen_s = 0.0, np.inf
        # Of the recent journeys, those that went with it, and all of them.
        self._agreeing, self._journeys = 2.0, 2.0
        # A slower speed that fits too, and by how much it has been the better over the last frames.
        self._rival, self._rival_lead = np.zeros(2), 0.0

    @property
    def probability(self) -> float:
        """That the parts have a common motion. People who walk have none."""
        return float(np.interp(self._agreeing / self._journeys, _AGREEING, (0, 1)))

    def has_carried(self, journeys: Array, odometers: Array) -> Array:
        """Mark the journeys that went with the belt, which stood at `odometers` as each began, and learn from them."""
        ways = self.odometer - odometers
        lengths, own_lengths = np.hypot(*journeys.T), np.hypot(*ways.T)
        is_along = (journeys * ways).sum(axis=1) > _SAME_DIRECTION * lengths * own_lengths
        agrees, kept = is_along & (lengths < _FARTHER * own_lengths), (1 - 1 / _JOURNEYS) ** len(journeys)
        self._agreeing, self._journeys = kept * self._agreeing + agrees.sum(), kept * self._journeys + len(agrees)
        return np.asarray(agrees)

    def coast(self, seconds: float) -> None:
        self.odometer = self.odometer + seconds * self.velocity
        self.witnesses, self._unseen_s = 0.0, self._unseen_s + seconds

    def correct(self, votes: Votes, seconds: float) -> Array:
        """Return by how much the belt has moved further than `coast` expected in a frame of so many `seconds`."""
        if not len(votes.track) or seconds <= 0:
            return np.zeros(2)
        unit = float(votes.unit.mean())
        tried = self._shifts_to_try(votes, seconds, unit)
        misses = aligned(votes.offset - tried[:, None], votes.slack)
        fits = votes.weight * density(misses / votes.unit[:, None], votes.variance)
        _, firsts, box_of = np.unique(votes.box, return_index=True, return_inverse=True)
        totals = np.add.reduceat(fits + votes.if_held, firsts, axis=1) + _OTHERWISE
        best = self._best(tried / unit, _log_likelihoods(totals), seconds, unit)
        if (_OTHERWISE / totals[best]).mean() > _LOST_SHARE:
            # Rather than all vanish as others appear, the parts of the last frame have leapt.
            fits *= votes.seconds < 1.5 * seconds
            totals = np.add.reduceat(fits + votes.if_held, firsts, axis=1) + NEW_PART_DENSITY
            prior = _log_prior(tried / unit, _GREATEST_SURPRISE) - np.hypot(*tried.T) / unit
            best = int((_log_likelihoods(totals) + prior).argmax())
        if (shares := fits[best] / totals[best, box_of]).sum() < 0.5:
            return np.zeros(2)
        weights = shares / votes.variance / (shares / votes.variance).sum()
        shift: Array = tried[best] + weights @ misses[best]
        self.witnesses, squared = float(shares.sum()), float(shift @ shift)
        # A shift that the boxes' trembling could explain changes the speed only a little.
        gain = max(_SPEED_GAIN, squared / (squared + (JITTER * unit) ** 2 / self.witnesses))
        self.velocity = self.velocity + gain * shift / min(weights @ votes.seconds, self._unseen_s)
        self.odometer, self._unseen_s = self.odometer + shift, 0.0
        return shift

    def _shifts_to_try(self, votes: Votes, seconds: float, unit: float) -> Array:
        """Going on as before, stopping dead, and those that put one of the surest tracks on some box."""
        sureness = np.zeros(votes.track.max() + 1)
        np.maximum.at(sureness, votes.track, votes.weight / votes.variance)
        rows = np.flatnonzero(sureness[votes.track] >= np.sort(sureness)[-_PROPOSERS:][0])
        shifts = aligned(votes.offset[rows], votes.slack[rows])
        shifts = shifts[np.unique(np.rint(shifts / (JITTER * unit)) @ (1, 1j), return_index=True)[1]]
        nearest = shifts[np.argsort((shifts**2).sum(axis=1))[:_TRIED]]
        return np.vstack([np.zeros(2), -seconds * self.velocity, nearest])

    def _best(self, tried: Array, log_likelihoods: Array, seconds: float, unit: float) -> int:
        """The expected shift is likeliest. But it gives way to a shorter one that goes on fitting as well."""
        moves = tried + seconds * self.velocity / unit
        lengths = np.hypot(*moves.T)
        scores = log_likelihoods - _LENGTH_COST * lengths
        prior = _log_prior(tried, min(_USUAL_SURPRISE * self._unseen_s / seconds, _GREATEST_SURPRISE))
        prior = np.maximum(prior, _log_prior(2 * moves - tried, _USUAL_SURPRISE) - _REVERSAL_COST)
        best = int((scores + prior).argmax())
        is_rival = (lengths < lengths[best]) & (np.hypot(*(moves - moves[best]).T) > 3 * JITTER)
        is_rival &= log_likelihoods > log_likelihoods[best] - _AS_WELL
        rival = int(np.where(is_rival, scores, -np.inf).argmax())
        before = self._rival_lead * (np.hypot(*(moves[rival] - self._rival)) < 3 * JITTER)
        self._rival, self._rival_lead = moves[rival], max(0, before + scores[rival] - scores[best]) * is_rival.any()
        return rival if self._rival_lead > prior[best] - prior[rival] and is_rival.any() else best


def _log_likelihoods(totals: Array) -> Array:
    """`totals` has how likely each box is, in a row for each shift."""
    return np.asarray(np.log(totals).sum(axis=1) * min(1, _WITNESSES / totals.shape[1]))


def _log_prior(shifts: Array, surprise: float) -> Array:
    """With heavy tails, since a belt may stop or start between two frames."""
    return np.asarray(-1.5 * np.log1p((shifts**2).sum(axis=1) / surprise**2))
