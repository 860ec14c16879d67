"""Aligning a whole recording with a procedure's steps, by their reference frames, order and usual lengths."""

from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.special import softmax

from labelfactory.core.arrays import Array
from labelfactory.procedure.evidence import is_evident
from labelfactory.procedure.matching import PARTS, Matcher, smoothed
from labelfactory.procedure.observations import Observations, joined
from labelfactory.segmentation.stretches import stretches_of_one_look

WAITING = -1
# In log probabilities: leaving out a step, each further one in a row, going back, and a pause.
_SKIP, _SKIP_MORE, _BACK, _PAUSE = 4.5, 2, 7, 2
# A slow worker is slow at every step. These are logs of factors: of the whole, and of one step beside that.
PACES, PACE_SPREAD, _STEP_SPREAD, _TAILS = np.linspace(-0.7, 0.7, 15), 0.3, 0.15, 4
# A step that lasts longer than this is taken in pieces.
_MAX_REACH = 400
NO_MATCH = -2
# A usual step's frames count as this many, however long it is, times the root of the takes, up to so many.
_SAMPLES_PER_STEP, _MAX_TAKES = 50, 4
# It turns log likelihoods into the confidences of a step table.
_CONFIDENCE = 10
# A frame is a pause if no step has this share of a usual frame's best log likelihood.
_PAUSE_SHARE = 0.1
# A still picture, or other work at the same bench, agrees less with the frames that it is matched to.
_MIN_AGREEMENT, _COST_OF_OTHER_OFFSET = 0.08, 0.03


def order_scores(steps: int) -> Array:
    """From the start or a step (row) to a step or the end (column). After the last, the first may come again."""
    skipped = np.arange(steps + 1) - np.arange(steps + 1)[:, None]
    scores = np.where(skipped > 0, _SKIP_MORE - _SKIP - _SKIP_MORE * skipped, np.where(skipped < 0, -_BACK, 0.0))
    scores[:, -1] = scores[:, -1].clip(min=-_BACK)
    scores[-1, 0] = -_SKIP
    return scores.clip(min=-2 * _BACK)


def align(log_likelihood: Array, waiting: Array, usual_frames: Array) -> tuple[Array, Array]:
    """Semi-Markov Viterbi. `log_likelihood` is (frames, steps, parts), and `waiting` is each frame's for no step.

    Return each frame's step or `WAITING`, and how far through its step it is.
    """
    frames, steps, parts = log_likelihood.shape
    totals, each_part = np.concatenate([np.zeros((1, steps, parts)), log_likelihood.cumsum(axis=0)]), np.arange(parts)
    lengths = np.arange(1, min(frames, _MAX_REACH, int(5 * usual_frames.max()) + 1) + 1)
    before_end = np.rint(lengths[:, None] * np.linspace(1, 0, parts + 1)).astype(int)
    off = (np.log(lengths / usual_frames[:, None]) - PACES[:, None, None]) / _STEP_SPREAD
    by_length, order = stats.t.logpdf(off, _TAILS) - stats.t.logpdf(0, _TAILS), order_scores(steps)
    # The best scores with nothing under way, by pace and the last step done. The first column is for none.
    ended = np.full((len(PACES), steps + 1), -np.inf)
    ended[:, 0] = stats.norm.logpdf(PACES, 0, PACE_SPREAD)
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


@dataclass(frozen=True)
class _Fit:
    steps: Array
    # How far through its step each frame is.
    shares: Array
    # (frames, steps, parts)
    log_likelihood: Array
    agreement: float
    # As this fit's matches show it.
    offset: Array


@dataclass(frozen=True)
class Alignment:
    # Each tick's step, `WAITING` or `NO_MATCH`.
    labels: Array
    probabilities: Array
    # Whether the picture itself shows that step.
    is_evident: Array


def align_recording(observations: Observations, matcher: Matcher) -> Alignment:
    is_same, everything = matcher.is_same_scene(observations.features), joined(observations.features)
    shown = np.flatnonzero(is_same & ~matcher.is_idle(everything))
    count, pool = len(observations.in_view), matcher.pool
    aligned = Alignment(np.full(count, NO_MATCH), np.zeros(count), np.zeros(count, bool))
    if len(shown) < max(2 * pool, matcher.usual_ticks.min() / 2):
        return aligned
    firsts = np.arange(0, len(shown), pool)
    sizes = np.diff([*firsts, len(shown)])
    values = smoothed(np.add.reduceat(everything[shown], firsts) / sizes[:, None].astype(np.float32))
    by_objects = matcher.object_log_likelihood(observations.in_view[shown[firsts]])
    whole = _best_fit(values, by_objects, matcher)
    # Another operator has another look and another pace, so each one's stretch is aligned as a video of its own.
    stretches = stretches_of_one_look(matcher.normalizer.of(values), whole.steps, matcher.usual_ticks.sum() / pool)
    for own in stretches:
        best = _best_fit(values[own], by_objects[own], matcher) if len(stretches) > 1 else whole
        if best.agreement >= _MIN_AGREEMENT:
            rows, ticks = np.arange(len(best.steps)), shown[own.start * pool : own.stop * pool]
            by_step = softmax(_CONFIDENCE * best.log_likelihood[rows, :, (best.shares * PARTS).astype(int)], axis=1)
            around = slice(ticks[0] if own.start else 0, shown[own.stop * pool] if own.stop < len(values) else None)
            aligned.labels[around][is_same[around]] = WAITING
            aligned.labels[ticks] = best.steps.repeat(sizes[own])
            aligned.probabilities[ticks] = by_step[rows, best.steps].repeat(sizes[own])
            aligned.is_evident[ticks] = is_evident(best.log_likelihood, best.steps).repeat(sizes[own])
    return aligned


def _best_fit(values: Array, by_objects: Array, matcher: Matcher) -> _Fit:
    usual = np.maximum(matcher.usual_ticks / matcher.pool, 1)
    weight = _SAMPLES_PER_STEP * min(len(matcher.takes), _MAX_TAKES) ** 0.5 / usual.mean()

    def fitted(offset: Array) -> _Fit:
        log_likelihood = matcher.log_likelihood(values - offset)
        steps, best = log_likelihood[:, :-1] + by_objects[..., None], log_likelihood.max(axis=(1, 2))
        waiting = np.maximum(log_likelihood[:, -1].max(axis=1), _PAUSE_SHARE * np.median(best))
        found, shares = align(weight * steps, weight * waiting, usual)
        if not (working := found != WAITING).any():
            return _Fit(found, shares, steps, 0, offset)
        ours, theirs = values[working], matcher.frames_at(found[working], shares[working])
        return _Fit(found, shares, steps, matcher.agreement(ours, theirs), (ours - theirs).mean(axis=0))

    # Clothes, light and clutter add an offset to every frame. The mean shows it only if the whole job was done.
    fits = [fitted(values.mean(axis=0) - matcher.mean), fitted(0 * matcher.mean)]
    fits += [fitted(fit.offset) for fit in fits]
    return max(fits, key=lambda fit: fit.agreement - _COST_OF_OTHER_OFFSET * (fit is not fits[0]))
