"""The likeliest run of a procedure's steps, given each frame's evidence and the steps' order and usual lengths."""

import numpy as np
from scipy import stats

from labelfactory.core.arrays import Array

WAITING = -1
# In log chances: leaving out a step, each further one in a row, going back, and a pause.
_SKIP, _SKIP_MORE, _BACK, _PAUSE = 4.5, 2, 7, 2
# A slow worker is slow at every step. These are logs of factors: of the whole, and of one step beside that.
_PACES, _PACE_SPREAD, _STEP_SPREAD, _TAILS = np.linspace(-0.7, 0.7, 15), 0.3, 0.15, 4
# A step that lasts longer than this is taken in pieces.
_MAX_REACH = 400


def order_scores(steps: int) -> Array:
    """From the start or a step (row) to a step or the end (column). After the last, the first may come again."""
    skipped = np.arange(steps + 1) - np.arange(steps + 1)[:, None]
    scores = np.where(skipped > 0, _SKIP_MORE - _SKIP - _SKIP_MORE * skipped, np.where(skipped < 0, -_BACK, 0.0))
    scores[:, -1] = scores[:, -1].clip(min=-_BACK)
    scores[-1, 0] = -_SKIP
    return scores.clip(min=-2 * _BACK)


def align(evidence: Array, waiting: Array, usual_frames: Array) -> tuple[Array, Array]:
    """Semi-Markov Viterbi. `evidence` is (frames, steps, parts), and `waiting` is that of no step at each frame.

    Return each frame's step or `WAITING`, and how far through its step it is.
    """
    frames, steps, parts = evidence.shape
    totals, each_part = np.concatenate([np.zeros((1, steps, parts)), evidence.cumsum(axis=0)]), np.arange(parts)
    lengths = np.arange(1, min(frames, _MAX_REACH, int(5 * usual_frames.max()) + 1) + 1)
    before_end = np.rint(lengths[:, None] * np.linspace(1, 0, parts + 1)).astype(int)
    off = (np.log(lengths / usual_frames[:, None]) - _PACES[:, None, None]) / _STEP_SPREAD
    by_length, order = stats.t.logpdf(off, _TAILS) - stats.t.logpdf(0, _TAILS), order_scores(steps)
    # The best scores with nothing under way, by pace and the last step done. The first column is for none.
    ended = np.full((len(_PACES), steps + 1), -np.inf)
    ended[:, 0] = stats.norm.logpdf(_PACES, 0, _PACE_SPREAD)
    free, paused, starts = ended, ended - _PAUSE, np.zeros(by_length.shape)
    length, pause, before = (np.zeros((frames + 1, *ended.shape), np.int16 if at != 1 else np.int32) for at in range(3))
    waited = np.zeros(ended.shape, np.int32)
    for end in range(1, frames + 1):
        onward = free[..., None] + order[:, :steps]
        before[end - 1, :, 1:] = onward.argmax(axis=1)
        starts[..., 1:], starts[..., 0] = starts[..., :-1], onward.max(axis=1)
        waited = np.where(paused >= ended - _PAUSE, waited + 1, 1)
        paused = np.maximum(paused, ended - _PAUSE) + waiting[end - 1]
        edges = end - before_end[:end]
        own = (totals[edges[:, 1:], :, each_part] - totals[edges[:, :-1], :, each_part]).sum(axis=1)
        scores = starts[..., :end] + by_length[..., :end] + own.T
        length[end, :, 1:], ended = scores.argmax(axis=2) + 1, np.insert(scores.max(axis=2), 0, -np.inf, axis=1)
        free, pause[end] = np.maximum(ended, paused), waited * (paused > ended)
    final = free + order[:, steps]
    pace, last = np.unravel_index(final.argmax(), final.shape)
    labels, shares, end = np.full(frames, WAITING), np.zeros(frames), frames
    while (end := end - int(pause[end, pace, last])) > 0:
        start = end - int(length[end, pace, last])
        labels[start:end], shares[start:end] = last - 1, (np.arange(end - start) + 0.5) / (end - start)
        end, last = start, before[start, pace, last]
    return labels, shares
