"""Which step is under way, from past frames alone."""

from collections import deque

import numpy as np
from PIL import Image
from scipy import stats

from labelfactory.core.arrays import Array
from labelfactory.procedure.alignment import NO_MATCH, PACE_SPREAD, PACES, WAITING
from labelfactory.procedure.folder import Reference
from labelfactory.procedure.judging import Judge
from labelfactory.procedure.matching import IDLE_TICKS, PARTS, Matcher, log_affinity
from labelfactory.procedure.observations import BLOCKS, joined
from labelfactory.segmentation.features.extractor import FeatureExtractor
from labelfactory.segmentation.features.motion import changes, motion_map, thumbnail

# A usual step's frames count as this many, times the root of the takes, up to so many.
_SAMPLES_PER_STEP, _MAX_TAKES = 45, 4
# In a usual step's time: the probability of leaving for the start of any other, and for anywhere at all.
_JUMP, _LOST = 1e-3, 1e-5
# The probability, at the end of a step, of leaving out the next.
_SKIP = 0.02
# A step has a state for each of its usual ticks, up to this many. In one tick the work moves on by fewer than this.
_STATES_PER_STEP, _MOVES = 30, 5
# Another step takes over when it is this likely. The next one has only to be the likeliest.
_SURE = 0.5
# Frames are compared by how they differ from those of so many steps before, which takes away clothes and light.
_MEMORY = 3
# Or as they are, at this cost, which suits footage that is much like the expert's.
_COST_AS_IT_IS = 0.5


class LiveFeatures:
    """A frame's motion needs the next, so the features are those of the frame before the one given."""

    def __init__(self, extractor: FeatureExtractor, reference: Reference) -> None:
        self._extract = extractor.for_batches(set(BLOCKS) - {"motion"}, reference.activity, reference.work_area)
        self._thumbnails, self._earlier = deque[Array](maxlen=3), dict[str, Array]()

    def step(self, picture: Image.Image) -> dict[str, Array]:
        self._thumbnails.extend([thumbnail(picture)] * (1 if self._thumbnails else 3))
        now = self._extract([(0, picture)])
        earlier, self._earlier = self._earlier or now, now
        return earlier | {"motion": motion_map(changes(list(self._thumbnails))[0])[None]}


class _MovingMean:
    """A mean that forgets."""

    def __init__(self, memory_ticks: float) -> None:
        self._memory, self._ticks, self._mean = memory_ticks, 0.0, np.zeros(1)

    def residual(self, values: Array, ticks: float = 1) -> Array:
        self._ticks += ticks
        self._mean = self._mean + (values - self._mean) * min(1, ticks / min(self._ticks, self._memory))
        return np.asarray(values - self._mean, np.float32)


class _Filter:
    """A forward filter over the worker's pace, and over how far the job has come."""

    def __init__(self, matcher: Matcher) -> None:
        usual = matcher.usual_ticks
        self._rate = 1 / usual.mean()
        self._weight = _SAMPLES_PER_STEP * min(len(matcher.takes), _MAX_TAKES) ** 0.5 * self._rate
        states = np.rint(usual).clip(1, _STATES_PER_STEP).astype(int)
        # Each state's step, and its part of that.
        self._owners, self._firsts = np.repeat(range(len(usual)), states), states.cumsum() - states
        self._parts = np.concatenate([((np.arange(own) + 0.5) / own * PARTS).astype(int) for own in states])
        moves = stats.poisson.pmf(np.arange(_MOVES)[:, None, None], np.exp(PACES)[:, None] * states / usual)
        self._moves = (moves / moves.sum(axis=0))[..., self._owners]
        self._paces = stats.norm.pdf(PACES, 0, PACE_SPREAD)[:, None]
        self._belief = self._paces / self._paces.sum() * np.eye(1, len(self._owners))

    @property
    def by_step(self) -> Array:
        return np.bincount(self._owners, self._belief.sum(axis=0))

    def update(self, log_likelihood: Array) -> None:
        """Take in a tick's (steps, parts), and move a tick on. After the last step comes the first."""
        by_state = log_likelihood[self._owners, self._parts].astype(float)
        earlier = self._belief * np.exp(self._weight * (by_state - by_state.max()))
        earlier /= earlier.sum()
        belief = np.sum([np.roll(earlier * own, by, axis=1) for by, own in enumerate(self._moves)], axis=0)
        belief[:, np.roll(self._firsts, -1)] += _SKIP * (belief * (1 - self._moves[0]))[:, self._firsts - 1]
        belief[:, self._firsts] += earlier.sum(axis=1, keepdims=True) * _JUMP * self._rate / len(self._firsts)
        belief += _LOST * self._rate * self._paces / belief.size
        self._belief = belief / belief.sum()


class LiveAligner:
    """It follows the work from how the picture has lately changed, which needs no knowledge of the person.

    That names a step at once, for the table. Its `judge` takes longer, and is surer of what was left out.
    """

    def __init__(self, matcher: Matcher) -> None:
        self._matcher, usual = matcher, matcher.usual_ticks
        self._follower, self.judge = _Filter(matcher), Judge(matcher.shown_steps, usual)
        self._recent, self._current, self._is_match = _MovingMean(_MEMORY * usual.mean()), WAITING, False
        self._lately, residuals = deque[Array](maxlen=IDLE_TICKS), []
        for take in matcher.takes:
            theirs, counts = _MovingMean(_MEMORY * usual.mean()), np.bincount(take.owners)
            ticks = np.append(usual, 1)[take.owners] / counts[take.owners]
            residuals += [theirs.residual(frame, own) for frame, own in zip(take.frames, ticks, strict=True)]
        self._residuals = matcher.normalizer.of(np.array(residuals) + matcher.mean)
        # (steps, parts), for the latest frame that showed work.
        self.log_likelihood = np.zeros((len(usual), PARTS), np.float32)

    def step(self, features: dict[str, Array], in_view: Array) -> tuple[int, float]:
        """Return the step, `WAITING` or `NO_MATCH`, and its probability."""
        matcher, values = self._matcher, joined(features)
        self._is_match = matcher.is_same_scene(features, self._is_match)[0]
        if not self._is_match:
            return NO_MATCH, 0
        self._lately.append(values[0])
        lately, as_it_is = np.array(self._lately), log_affinity(matcher.similarity(values))[0] - _COST_AS_IT_IS
        is_between = matcher.owners == len(matcher.usual_ticks)
        if matcher.is_idle(lately)[-1] or as_it_is[is_between].max(initial=-1) > max(0, as_it_is[~is_between].max()):
            return WAITING, 1
        if self._current == WAITING or not matcher.idle_detector.at_each(lately)[-1]:
            residual = matcher.normalizer.of(self._recent.residual(values) + matcher.mean)[0]
            by_part = matcher.by_part(np.maximum(log_affinity(self._residuals @ residual), as_it_is)[None])[0, :-1]
            by_objects = matcher.object_log_likelihood(in_view[None])[0].astype(np.float32)
            self.log_likelihood = by_part + by_objects[:, None]
            self.judge.update(features, by_objects)
            # The features are those of the tick before, so the present is a tick on from them.
            self._follower.update(self.log_likelihood)
        probabilities = self._follower.by_step
        if probabilities.max() >= _SURE or self._current in (WAITING, probabilities.argmax() - 1):
            self._current = int(probabilities.argmax())
        return self._current, float(probabilities[self._current])
