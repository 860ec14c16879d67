"""Which step each frame of a whole recording shows."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from labelfactory.core.arrays import Array
from labelfactory.procedure.aligning import WAITING, align
from labelfactory.procedure.matching import PARTS, Matcher, smoothed
from labelfactory.procedure.watching import Watched, joined

NO_MATCH = -2
# Ticks are pooled while the shorter steps keep this many.
_MIN_STEP_FRAMES = 12
# A usual step's frames count as this many, however long it is.
_LOOKS_A_STEP = 40
# A frame is a pause if no step has this share of a usual frame's best evidence.
_PAUSE_SHARE = 0.1
# A still picture, or other work at the same bench, agrees less with the frames that it is matched to.
_MIN_AGREEMENT, _COST_OF_OTHER_OFFSET = 0.08, 0.03


@dataclass(frozen=True)
class _Fit:
    steps: Array
    # (frames, steps)
    evidence: Array
    agreement: float
    # As this fit's matches show it.
    offset: Array


def place(watched: Watched, matcher: Matcher) -> tuple[Array, Array]:
    """Return each tick's step, `WAITING` or `NO_MATCH`, and its chance."""
    is_same, everything = matcher.is_same_scene(watched.features), joined(watched.features)
    shown = np.flatnonzero(is_same & ~matcher.is_idle(everything))
    labels, chances = np.full(len(watched.in_view), NO_MATCH), np.zeros(len(watched.in_view))
    pool = max(1, int(np.percentile(matcher.usual_ticks, 10) // _MIN_STEP_FRAMES))
    if len(shown) < max(2 * pool, matcher.usual_ticks.min() / 2):
        return labels, chances
    firsts, usual = np.arange(0, len(shown), pool), np.maximum(matcher.usual_ticks / pool, 1)
    sizes = np.diff([*firsts, len(shown)])
    values = smoothed(np.add.reduceat(everything[shown], firsts) / sizes[:, None].astype(np.float32))
    by_objects = matcher.object_evidence(watched.in_view[shown[firsts]])
    weight = _LOOKS_A_STEP / usual.mean()

    def fitted(offset: Array) -> _Fit:
        evidence = matcher.evidence(values - offset)
        steps, best = evidence[:, :-1] + by_objects[..., None], evidence.max(axis=(1, 2))
        waiting = np.maximum(evidence[:, -1].max(axis=1), _PAUSE_SHARE * np.median(best))
        found, shares = align(weight * steps, weight * waiting, usual)
        at_its_share = steps[np.arange(len(found)), :, (shares * PARTS).astype(int)]
        if not (working := found != WAITING).any():
            return _Fit(found, at_its_share, 0, offset)
        ours, theirs = values[working], matcher.frames_at(found[working], shares[working])
        return _Fit(found, at_its_share, matcher.agreement(ours, theirs), (ours - theirs).mean(axis=0))

    # Clothes, light and clutter add an offset to every frame. The mean shows it only if the whole job was done.
    fits = [fitted(values.mean(axis=0) - matcher.mean), fitted(0 * matcher.mean)]
    fits += [fitted(fit.offset) for fit in fits]
    best = max(fits, key=lambda fit: fit.agreement - _COST_OF_OTHER_OFFSET * (fit is not fits[0]))
    if best.agreement >= _MIN_AGREEMENT:
        chances_by_step = softmax(_LOOKS_A_STEP / 4 * best.evidence, axis=1)
        labels[is_same] = WAITING
        labels[shown] = best.steps.repeat(sizes)
        chances[shown] = chances_by_step[np.arange(len(best.steps)), best.steps].repeat(sizes)
    return labels, chances
