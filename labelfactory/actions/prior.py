"""The action prior: each label's usual length, and which label follows which, as the training table shows them."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Self

import numpy as np
from pydantic import BaseModel
from scipy import stats

from labelfactory.core.arrays import Array
from labelfactory.core.steps import Step
from labelfactory.media.catalogue import recording_name

# A span follows another directly, or after a short break such as a lost hand. After a longer one it says nothing.
_DIRECT_S, _BREAK_S = 0.02, 1
# Each row of transitions starts as if every label had followed this often, so an order never seen stays possible.
_PRIOR_FOLLOWS = 0.5
# Each label's lengths start as if it had this many spans of the usual length and spread.
_PRIOR_SPANS = 3
_MIN_SPREAD, _TAILS = 0.3, 4
# A few scattered labels show little of the order. The spans being classified show it, over rounds of Baum-Welch.
_ROUNDS = 5
# This share of each row of transitions is spread over all labels, so that the order soon recovers from a departure.
_DEPARTURES = 0.1
# The neighbours make a label at most this many times as likely. So they settle a close call, and overrule nothing.
_MAX_ODDS = 3
# A mean over windows, from a network that learnt smoothed labels, is less sure than it should be.
_SHARPNESS = 2


class ActionPrior(BaseModel):
    # For each label: the mean and deviation of the log of its seconds.
    lengths: list[tuple[float, float]]
    # How often each label (column) came after each (row): directly, and after a break.
    follows: list[list[list[int]]]

    @classmethod
    def of(cls, steps: Sequence[Step], classes: Sequence[str]) -> Self:
        labels, logs = np.array([classes.index(step.label) for step in steps]), _log_seconds(steps)
        lengths = []
        for own in (logs[labels == label] for label in range(len(classes))):
            mean = (own.sum() + logs.mean()) / (len(own) + 1)
            variance = (((own - mean) ** 2).sum() + _PRIOR_SPANS * logs.var()) / (len(own) + _PRIOR_SPANS)
            lengths.append((mean, max(variance**0.5, _MIN_SPREAD)))
        follows = np.zeros((2, len(classes), len(classes)), int)
        for before, after, kind in _links(steps):
            follows[kind, labels[before], labels[after]] += 1
        return cls(lengths=lengths, follows=follows.tolist())

    def applied(self, steps: Sequence[Step], probabilities: Array) -> Array:
        """Weigh each span's (steps, classes) probabilities by its length and by its neighbours, if it has any."""
        means, spreads = np.transpose(self.lengths)
        by_length = stats.t.pdf(_log_seconds(steps)[:, None], _TAILS, means, spreads)
        known, links, seen = np.add(self.follows, _PRIOR_FOLLOWS), list(_links(steps)), np.zeros(1)
        linked = sorted({at for link in links for at in link[:2]})
        own = _shares((probabilities.astype(float) + 1e-9) * by_length)
        for _ in range(_ROUNDS):
            seen = _forward_backward(own, links, _shares(known + seen))[1]
        follows = (1 - _DEPARTURES) * _shares(known + seen) + _DEPARTURES / len(means)
        expected = _shares(_forward_backward(own, links, follows)[0] / own)
        weighed = probabilities.astype(float)
        weighed[linked] = _shares(weighed**_SHARPNESS * by_length * (1 + (_MAX_ODDS - 1) * expected))[linked]
        return weighed


def _forward_backward(own: Array, links: list[tuple[int, int, int]], follows: Array) -> tuple[Array, Array]:
    """Return each span's probabilities given all the others, and how often each label then seems to follow each."""
    ahead, behind, seen = own.copy(), np.ones_like(own), np.zeros_like(follows)
    for before, after, kind in links:
        ahead[after] = _shares(own[after] * (ahead[before] @ follows[kind]))
    for before, after, kind in reversed(links):
        onward = follows[kind] * own[after] * behind[after]
        behind[before], pairs = _shares(onward.sum(axis=1)), ahead[before, :, None] * onward
        seen[kind] += pairs / pairs.sum()
    return _shares(ahead * behind), seen


def _links(steps: Sequence[Step]) -> Iterator[tuple[int, int, int]]:
    """The positions of successive steps, in order of time, and whether there is a break between them."""
    videos = [recording_name(step.video) for step in steps]
    order = sorted(range(len(steps)), key=lambda at: (videos[at], steps[at].start_s))
    for before, after in pairwise(order):
        if videos[before] == videos[after] and (gap := steps[after].start_s - steps[before].end_s) <= _BREAK_S:
            yield before, after, int(gap > _DIRECT_S)


def _log_seconds(steps: Sequence[Step]) -> Array:
    return np.log([step.end_s - step.start_s for step in steps])


def _shares(weights: Array) -> Array:
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))
