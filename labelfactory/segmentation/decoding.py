"""The likeliest sequence of steps, given each frame's log likelihoods and a prior on the steps' order and lengths."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import numpy as np
from pydantic import BaseModel
from scipy import ndimage, stats

from labelfactory.core.arrays import Array
from labelfactory.segmentation.stillness import Stillness

# A class, its first frame, and the frame after its last.
Segment = tuple[int, int, int]

# Each class gets so many transitions more: to the step after next, and spread over all, so that no order is impossible.
_PRIOR_SKIPS, _PRIOR_FOLLOWS = 0.6, 0.3
# A class's spread of lengths starts as if it had this many steps of this spread.
_PRIOR_STEPS, _PRIOR_SPREAD, _TAILS = 3, 0.2, 5
# A step longer than the decoder's reach is taken in pieces, each at this cost.
_MAX_REACH, _GOING_ON = 1500, -3.0
# A slow worker is slow at every step. A long recording has no one pace, and is taken at the usual.
_PACES, _PACE_SPREAD, _MAX_PACED_FRAMES = np.linspace(-0.6, 0.6, 9), 0.25, 3000
_IMPOSSIBLE = -1e30
# The places that are tried for the boundary between two stretched steps.
_MIDDLES = 12


def segments_of(labels: Array) -> list[Segment]:
    edges = [0, *(np.flatnonzero(np.diff(labels)) + 1).tolist(), len(labels)]
    return [(int(labels[start]), start, end) for start, end in pairwise(edges) if end > start]


class Weights(BaseModel):
    """How much each source of knowledge counts, from over 0 up to 1."""

    # The most that the network has, beside the linear model.
    network: float = 1
    order: float = 1
    lengths: float = 1


class StepPrior(BaseModel):
    """The usual lengths and order of the steps."""

    # For each class: the mean and deviation of the log of its frames, at a recording's own pace.
    lengths: list[tuple[float, float]]
    # How often each class (column) came next after each (row). The last row is for the start of a recording.
    follows: list[list[float]]
    # Earlier models have none.
    stillness: Stillness | None = None

    @classmethod
    def of(cls, labelled: Sequence[Array], classes: int) -> Self:
        follows, rows = np.zeros((classes + 1, classes)), []
        for number, own in enumerate(labelled):
            before = classes
            for label, start, end in segments_of(own):
                follows[before, label] += 1
                rows.append((number, label, end - start))
                before = label
        recordings, labels, frames = np.transpose(rows)
        logs, counts = np.log(frames), np.bincount(labels, minlength=classes)
        means = np.bincount(labels, logs, classes) / np.maximum(counts, 1)
        paces = np.bincount(recordings, logs - means[labels]) / (np.bincount(recordings) + _PRIOR_STEPS)
        squares = np.bincount(labels, (logs - means[labels] - paces[recordings]) ** 2, classes)
        spreads = np.sqrt((squares + _PRIOR_STEPS * _PRIOR_SPREAD**2) / (np.maximum(counts - 1, 0) + _PRIOR_STEPS))
        return cls(lengths=list(zip(means, spreads, strict=True)), follows=follows.tolist())

    def length_scores(self, paces: Array, weight: float) -> Array:
        """Return (paces, classes, lengths) log probabilities, from one frame up. A pace is the log of a factor."""
        means, spreads = np.transpose(self.lengths)[..., None]
        logs = np.log(np.arange(1, min(_MAX_REACH, np.exp(means + 2.5 * spreads + paces.max()).max()) + 2))
        return np.asarray(stats.t.logpdf(logs, _TAILS, means + paces[:, None, None], spreads / weight) - logs)

    def order_scores(self, weight: float) -> Array:
        probabilities = self.follows / np.maximum(np.sum(self.follows, axis=1, keepdims=True), 1)
        counts = self.follows + _PRIOR_SKIPS * probabilities @ probabilities[:-1] + _PRIOR_FOLLOWS / len(self.lengths)
        # With no weight on the order, each step is as likely as it is common.
        common = counts.sum(axis=0) / counts.sum()
        counts = weight * counts / counts.sum(axis=1, keepdims=True) + (1 - weight) * common
        scores = np.log(counts)
        np.fill_diagonal(scores, _GOING_ON)
        return np.asarray(scores)


def decode(log_likelihood: Array, prior: StepPrior, weights: Weights, seen: Array) -> Array:
    """Return each frame's class, by semi-Markov Viterbi. A step goes evenly through its parts.

    `log_likelihood` is (frames, classes, parts). A step needs a frame at which `seen` is true for its class.
    """
    frames, classes, parts = log_likelihood.shape
    paces = _PACES if frames <= _MAX_PACED_FRAMES else np.zeros(1)
    by_length, order = prior.length_scores(paces, weights.lengths), prior.order_scores(weights.order)
    reach, unseen_for = by_length.shape[2], np.full((classes, 1), frames + _MAX_REACH)
    # By age, from the latest frame back: the score of starting each class there, and the running total of each part.
    starts, totals, ages = (
        np.full(by_length.shape, _IMPOSSIBLE),
        np.zeros((reach + 1, parts, classes)),
        np.arange(reach),
    )
    starts[..., 0] = order[-1] + stats.norm.logpdf(paces, 0, _PACE_SPREAD)[:, None]
    edges, each_part = np.rint(np.outer(np.linspace(1, 0, parts + 1), ages + 1)).astype(int), np.arange(parts)[:, None]
    length, before = np.zeros((2, frames, len(paces), classes), np.int16)
    for frame in range(frames):
        totals[1:], totals[0] = totals[:-1], totals[0] + log_likelihood[frame].T
        unseen_for = np.where(seen[frame, :, None], 0, unseen_for + 1)
        fits = (totals[edges[1:], each_part] - totals[edges[:-1], each_part]).sum(axis=0).T
        scores = starts + by_length + (fits + _IMPOSSIBLE * (ages < unseen_for))
        length[frame], ends = scores.argmax(axis=2) + 1, scores.max(axis=2)
        onward = ends[..., None] + order[:-1]
        before[frame] = onward.argmax(axis=1)
        starts[..., 1:], starts[..., 0] = starts[..., :-1], onward.max(axis=1)
    labels, end, (pace, label) = np.zeros(frames, int), frames, np.unravel_index(ends.argmax(), ends.shape)
    while end > 0:
        start = max(0, end - int(length[end - 1, pace, label]))
        labels[start:end] = label
        end, label = start, before[start - 1, pace, label]
    return labels


def total_of(log_likelihood: Array) -> Array:
    """Of (frames, ..., parts), if the frames go evenly through the parts."""
    rows, parts = np.arange(len(log_likelihood)), log_likelihood.shape[-1]
    return np.asarray(log_likelihood[rows, ..., ((rows + 0.5) / len(rows) * parts).astype(int)].sum(axis=0))


def over_neighbours(log_likelihood: Array, segments: Sequence[Segment], at: int) -> tuple[float, list[Segment]]:
    """How much better a segment fits, for each of its frames, than its neighbours would if stretched over it.

    Also return those stretched neighbours. The usual order and lengths have no say.
    """
    (_, start, end), around = segments[at], segments[max(0, at - 1) : at + 2]
    (before, first, _), (after, _, last) = around[0], around[-1]
    if len(around) == 1:
        return np.inf, []
    if len(around) == 2 or before == after:
        choices = [[(before if at else after, first, last)]]
    else:
        middles = np.unique(np.linspace(start, end, _MIDDLES).round().astype(int)).tolist()
        choices = [[(before, first, middle), (after, middle, last)] for middle in middles]

    def fit(choice: Sequence[Segment]) -> float:
        return sum(float(total_of(log_likelihood[since:until, label])) for label, since, until in choice)

    best = max(choices, key=fit)
    return (fit(around) - fit(best)) / (end - start), best


def without_unseen_steps(labels: Array, log_likelihood: Array) -> Array:
    """Give a step's frames to its neighbours if they fit those better. So the order alone never puts a step in."""
    labels = labels.copy()
    while True:
        segments = segments_of(labels)
        found = [over_neighbours(log_likelihood, segments, at) for at in range(len(segments))]
        margins = np.array([own for own, _ in found])
        # Of steps that are near each other, only the worst goes in one round.
        worst = np.flatnonzero((margins < 0) & (margins == ndimage.minimum_filter1d(margins, 3)))
        if not len(worst):
            return labels
        for at in worst[np.diff(worst, prepend=-2) > 1]:
            _, start, end = segments[at]
            for label, since, until in found[at][1]:
                labels[max(start, since) : min(end, until)] = label


def ending_at_pauses(labels: Array, paused: Array, sliver: float) -> Array:
    """A step that runs across a pause by no more than `sliver` frames really ended there, or began there."""
    labels = labels.copy()
    for own, is_pause in ((labels, paused), (labels[::-1], paused[::-1])):
        runs = segments_of(np.where(is_pause, -1, own))
        for before, pause, (label, start, end), after in zip(runs, runs[1:], runs[2:], runs[3:], strict=False):
            if pause[0] < 0 <= after[0] and label == before[0] and end - start <= sliver < before[2] - before[1]:
                own[start:end] = after[0]
    return labels
