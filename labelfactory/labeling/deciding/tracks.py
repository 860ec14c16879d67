"""What a box's track says about it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np
from scipy.special import softmax

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.labeling.deciding.batch import CandidateBatch, batches_of
from labelfactory.run.decisions import Thresholds
from labelfactory.run.frames import Frame
from labelfactory.run.outcomes import Reason
from labelfactory.tracking.appearance import AppearanceTracker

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


class TrackingDecider(ABC):
    """Scores and tracks frames in batches, and then settles their boxes with what the tracks say."""

    _next_track = 0

    def decide(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        """Decide one source's frames, given in time order."""
        tracker = AppearanceTracker(self._next_track)
        scored = (frame for batch in batches_of(frames) for frame in self._scored(batch, tracker))
        yield from in_stretches(scored, self._settled)
        self._next_track = tracker.next_track

    @abstractmethod
    def _scored(self, batch: CandidateBatch, tracker: AppearanceTracker) -> list[Frame]: ...

    @abstractmethod
    def _settled(self, frames: list[Frame]) -> list[Frame]: ...


def reasons_against(boxes: Boxes, thresholds: Thresholds, too_weak: Reason) -> dict[Reason, Array]:
    """Why each box may be rejected or doubtful, whichever source found it. The first that holds counts."""
    return {
        too_weak: boxes["score"] < thresholds.reject,
        Reason.OVERLAPS_BETTER: boxes["outdone"],
        Reason.LOOK_ALIKE: boxes["look_alike"],
        Reason.FLICKER: flickering(boxes, thresholds),
        Reason.BETWEEN_CUTS: (boxes["score"] < thresholds.accept) & ~supported(boxes, thresholds),
    }


def in_stretches(frames: Iterator[Frame], settle: Callable[[list[Frame]], list[Frame]]) -> Iterator[Frame]:
    """Settle a video of any length in bounded memory."""
    before: list[Frame] = []
    stretch = list(islice(frames, _SETTLED_FRAMES))
    while stretch:
        after = list(islice(frames, _SETTLED_FRAMES))
        yield from settle(before + stretch + after[:_CONTEXT_FRAMES])[len(before) : len(before) + len(stretch)]
        before, stretch = stretch[-_CONTEXT_FRAMES:], after


def joined(frames: Sequence[Frame]) -> Boxes:
    """The frames' boxes, with `close_frames` on those whose track could show on both sides."""
    times = np.array([np.nan if frame.time is None or frame.problem else float(frame.time) for frame in frames])
    close = np.diff(times, prepend=-np.inf, append=np.inf) <= _FLICKER_GAP_S
    boxes, counts = Boxes.join([frame.boxes for frame in frames]), [len(frame.boxes) for frame in frames]
    return boxes.with_columns(close_frames=np.repeat(close[:-1] & close[1:], counts) & (boxes["track"] >= 0))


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


def flickering(boxes: Boxes, thresholds: Thresholds) -> Array:
    """Mark weak boxes that are alone in their track, on frames with `close_frames` on both sides."""
    alone = _neighbour_counts(boxes) == 1
    return np.asarray(alone & boxes["close_frames"] & (boxes["score"] < thresholds.accept + _WEAK_MARGIN))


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
