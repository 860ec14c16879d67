"""What a box's track says about it."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np
from scipy.special import softmax

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.run.decisions import Thresholds
from labelfactory.run.frames import Frame

# Only this many boxes either way are heard, so that a part that truly changes class along its track may do so.
_NEIGHBOURS = 4
# No one frame, however sure, outvotes more than a few others.
_LOWEST_LOG_PROBABILITY = -5
_SURE_TRACK = 0.95
_MIN_SUPPORTERS = 2
# With frames further apart than this, a box with no neighbour is no sign of a mistake.
_FLICKER_GAP_S = 0.21
_WEAK_MARGIN = 0.08
# A video is settled this many frames at a time, each stretch with some frames of those beside it.
_SETTLED_FRAMES, _CONTEXT_FRAMES = 512, 16


def in_stretches(frames: Iterator[Frame], settle: Callable[[list[Frame]], list[Frame]]) -> Iterator[Frame]:
    """Settle a video of any length in bounded memory."""
    before: list[Frame] = []
    stretch = list(islice(frames, _SETTLED_FRAMES))
    while stretch:
        after = list(islice(frames, _SETTLED_FRAMES))
        yield from settle(before + stretch + after[:_CONTEXT_FRAMES])[len(before) : len(before) + len(stretch)]
        before, stretch = stretch[-_CONTEXT_FRAMES:], after


def class_probabilities(boxes: Boxes) -> Array:
    """Each box's class probabilities: its track's where those are surer, or are sure and disagree, or else its own."""
    heard = np.maximum(boxes["log_probabilities"], _LOWEST_LOG_PROBABILITY)
    count = _neighbour_counts(boxes)
    # Neighbouring frames share their errors, so a track counts as the root of its length.
    pooled = softmax(_neighbour_sums(boxes["track"], heard) / np.sqrt(count)[:, None], axis=1)
    own = np.exp(boxes["log_probabilities"])
    overrules = (count > 1) & (pooled.max(axis=1) >= np.minimum(own.max(axis=1), _SURE_TRACK))
    return np.where(overrules[:, None], pooled, own)


def supported(boxes: Boxes, thresholds: Thresholds) -> Array:
    """Mark boxes whose neighbours in the track are mostly over the acceptance threshold."""
    over = boxes["score"] >= thresholds.accept
    supporters = _neighbour_sums(boxes["track"], over.astype(int)) - over
    others = _neighbour_counts(boxes) - 1
    return np.asarray((supporters >= _MIN_SUPPORTERS) & (3 * supporters >= 2 * others))


def flickering(frames: Sequence[Frame], boxes: Boxes, thresholds: Thresholds) -> Array:
    """Mark those of the frames' boxes that are weak and alone in their track, although it could show on both sides."""
    times = np.array([np.nan if frame.time is None or frame.problem else float(frame.time) for frame in frames])
    close = np.diff(times, prepend=-np.inf, append=np.inf) <= _FLICKER_GAP_S
    could_show = np.repeat(close[:-1] & close[1:], [len(frame.boxes) for frame in frames]) & (boxes["track"] >= 0)
    return np.asarray(
        (_neighbour_counts(boxes) == 1) & could_show & (boxes["score"] < thresholds.accept + _WEAK_MARGIN)
    )


def _neighbour_counts(boxes: Boxes) -> Array:
    """Each count includes the box itself."""
    return _neighbour_sums(boxes["track"], np.ones(len(boxes)))


def _neighbour_sums(tracks: Array, values: Array) -> Array:
    """Rows are in time order. Track -1 is no track, and such a row has only itself."""
    order = np.argsort(tracks, kind="stable")
    ordered, at = tracks[order], np.arange(len(tracks))
    first = np.where(ordered < 0, at, np.maximum(np.searchsorted(ordered, ordered, "left"), at - _NEIGHBOURS))
    end = np.where(ordered < 0, at + 1, np.minimum(np.searchsorted(ordered, ordered, "right"), at + _NEIGHBOURS + 1))
    running = np.concatenate([np.zeros((1, *values.shape[1:])), values[order].cumsum(axis=0, dtype=float)])
    return np.asarray((running[end] - running[first])[np.argsort(order)])
