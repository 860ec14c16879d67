"""How similar a frame is to each step's reference frames, and whether anyone is working in it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from labelfactory.core.arrays import Array, spread, unit
from labelfactory.core.steps import Step
from labelfactory.procedure.document import NumberedStep
from labelfactory.procedure.observations import BLOCKS, FPS, joined
from labelfactory.procedure.takes import Take, ticks_of
from labelfactory.segmentation.stretches import known_frames, longest_pause_s

IDLE_TICKS = 3 * FPS
# As a share of the expert's finer work, which is taken to be this percentile.
_CALM, _FINE_WORK = 0.4, 15
# A step is matched as so many parts in turn. Each is a blur over the step, of this share of its length.
PARTS, _BLUR, _ANYWHERE = 6, 0.12, 0.02
# A step's reference frames: from one take, and from them all.
_FRAMES_PER_TAKE, _FRAMES_PER_STEP, _FRAMES_AT_ONCE = 60, 180, 2048
# Ticks are pooled while the shorter steps keep this many.
_MIN_STEP_FRAMES = 12
# A frame is compared together with those so many pooled frames before and after it, which show how the work moves on.
_CONTEXT = 2
_SHARPNESS, _CLOSEST = 10, 0.02
# Each object that is lacking, or is there unasked, costs a frame this much log likelihood.
_WRONG_OBJECT = 0.15
# A block of features that sets steps this far apart has its full weight.
_FULL_WEIGHT = 0.3
# A scene is the expert's from a frame that is this similar to a reference frame, until one falls below this.
_SAME_SCENE, _OTHER_SCENE = 0.78, 0.68


class IdleDetector:
    """Fine work shows in the motion alone, and a video that repeats its frames in appearance alone, so both count."""

    def __init__(self, expert: Mapping[str, Array]) -> None:
        self._is_motion = np.concatenate([np.full(expert[name].shape[1], name == "motion") for name in BLOCKS])
        self._least = _CALM * np.percentile(self._changes(joined(expert)), _FINE_WORK, axis=0)

    def at_each(self, values: Array) -> Array:
        """For successive ticks' joined features."""
        return np.asarray((self._changes(values) <= self._least).all(axis=1))

    def lasting(self, values: Array) -> Array:
        calm = ndimage.binary_opening(self.at_each(values), np.ones(IDLE_TICKS - FPS))
        return np.asarray(ndimage.binary_dilation(calm, np.ones(FPS)))

    def _changes(self, values: Array) -> Array:
        """Of the appearance over a second, and of the picture's busiest part."""
        before, after = ((np.arange(len(values)) + by).clip(0, len(values) - 1) for by in (-(FPS // 2), FPS // 2))
        appearance = np.linalg.norm(values[after] - values[before], axis=1)
        return np.column_stack([appearance, values[:, self._is_motion].max(axis=1) ** 2])


def smoothed(values: Array) -> Array:
    return np.asarray(ndimage.gaussian_filter1d(values, 0.6, axis=0))


class FeatureNormalizer:
    """Features as unit vectors from their mean."""

    def __init__(self, features: Mapping[str, Array]) -> None:
        self._edges = np.cumsum([features[name].shape[1] for name in BLOCKS])[:-1]
        self.mean: Array = joined(features).mean(axis=0)
        self._block_weights = np.ones(len(BLOCKS), np.float32)

    def of(self, values: Array) -> Array:
        blocks = zip(
            np.split(values - self.mean, self._edges, axis=1),
            self._block_weights / self._block_weights.sum(),
            strict=True,
        )
        return np.hstack([weight**0.5 * unit(block) for block, weight in blocks])

    def weigh(self, values: Array, steps: Array) -> None:
        """Weigh each block by how far it sets these frames apart from the most similar frame of another step."""
        for at, block in enumerate(map(unit, np.split(values - self.mean, self._edges, axis=1))):
            nearest = (block @ block.T).max(axis=1, where=steps != steps[:, None], initial=0)
            self._block_weights[at] = np.clip(np.median(1 - nearest), 1e-3, _FULL_WEIGHT)


@dataclass(frozen=True)
class ReferenceFrames:
    """Those of one take, in the order of the steps."""

    # (3, frames, dimensions): what came a little before each frame, the frame, and what came a little after.
    in_context: Array
    # Each one's step. The number after the last step's is for the time between steps.
    owners: Array
    # (frames, parts)
    weights: Array
    scenes: Array
    is_idle: Array

    @property
    def frames(self) -> Array:
        return np.asarray(self.in_context[1])


class Matcher:
    def __init__(self, steps: Sequence[NumberedStep], takes: Sequence[Take], known_objects: Sequence[str]) -> None:
        """Each step has reference frames."""
        expert, count = takes[0].features, len(takes[0].expert_ticks)
        spans = [Step("", *span, step.number) for step in steps for span in step.entry.frames]
        # Single times do not say where the steps end.
        has_spans = all(span.end_s > span.start_s for span in spans)
        known = known_frames(spans, count, FPS, longest_pause_s([spans]) if has_spans else np.inf)
        marked = {name: values[known if known.any() else ~known] for name, values in expert.items()}
        self.normalizer, self.idle_detector = FeatureNormalizer(marked), IdleDetector(marked)
        self.usual_ticks = np.array([step.usual_s * FPS or count / len(steps) for step in steps])
        self.pool = max(1, int(np.percentile(self.usual_ticks, 10) // _MIN_STEP_FRAMES))
        ticks, most = [ticks_of(step, count) for step in steps], min(_FRAMES_PER_TAKE, _FRAMES_PER_STEP // len(takes))
        # What the expert did between steps comes last.
        groups = [*ticks, np.setdiff1d(np.flatnonzero(known & has_spans), np.concatenate(ticks))]
        self.takes = [self._chosen(take, groups, most, joined(expert)) for take in takes]
        # For each take, its features and each step's ticks.
        self.shown_steps = [(take.features, [take.showing(own)[0] for own in ticks]) for take in takes]
        self.normalizer.weigh(self.takes[0].frames, self.takes[0].owners)
        self.owners = np.concatenate([own.owners for own in self.takes])
        self._vectors = self._in_context(np.concatenate([own.in_context for own in self.takes], axis=1))
        self._plain = self.normalizer.of(np.concatenate([own.frames for own in self.takes]))
        self._weights = np.zeros((len(self.owners), len(groups), PARTS), np.float32)
        self._weights[np.arange(len(self.owners)), self.owners] = np.concatenate([own.weights for own in self.takes])
        self._weights /= np.maximum(self._weights.sum(axis=0), 1e-9)
        self._scenes = np.concatenate([own.scenes for own in self.takes])
        self._is_wait = np.concatenate([own.is_idle for own in self.takes]) & (self.owners < len(steps))
        self.required = np.array([[_holds(step.objects, name) for name in known_objects] for step in steps], bool)

    def _chosen(self, take: Take, groups: Sequence[Array], most: int, expert: Array) -> ReferenceFrames:
        shown = [[own[spread(len(own), most)] for own in take.showing(group)] for group in groups]
        (ticks, shares), sizes = map(np.concatenate, zip(*shown, strict=True)), [len(own) for own, _ in shown]
        as_seen, owners = joined(take.features), np.repeat(range(len(groups)), sizes)
        # Clothes, light and clutter add an offset to every frame. Each take is given the expert's.
        offset = (as_seen[ticks] - expert[take.expert_ticks[ticks]]).sum(axis=0) / max(1, len(ticks))
        apart = shares[:, None] - (np.arange(PARTS) + 0.5) / PARTS
        return ReferenceFrames(
            in_context=_around(smoothed(as_seen) - offset, ticks, _CONTEXT * self.pool),
            owners=owners,
            weights=(np.exp(-((apart / _BLUR) ** 2) / 2) + _ANYWHERE) / np.take(sizes, owners)[:, None],
            scenes=_scene_vectors(take.features)[ticks],
            is_idle=self.idle_detector.lasting(as_seen)[ticks],
        )

    @property
    def mean(self) -> Array:
        return self.normalizer.mean

    def is_same_scene(self, features: Mapping[str, Array], was_same: bool = False) -> Array:
        """`was_same` is the answer for the frame before these."""
        similarity = np.concatenate([(own @ self._scenes.T).max(axis=1) for own in _in_parts(_scene_vectors(features))])
        similarity = np.concatenate([[was_same], similarity])
        runs = ndimage.label(similarity >= _OTHER_SCENE)[0]
        same: Array = np.isin(runs[1:], runs[similarity >= _SAME_SCENE])
        return same

    def is_idle(self, values: Array) -> Array:
        """For successive ticks: whether nothing moves for some seconds, except where the expert waits too."""
        idle = self.idle_detector.lasting(values)
        if self._is_wait.any() and idle.any():
            in_steps = (
                self.similarity(own) - (self.owners == len(self.usual_ticks)) for own in _in_parts(values[idle])
            )
            idle[idle] = ~self._is_wait[np.concatenate([own.argmax(axis=1) for own in in_steps])]
        return idle

    def similarity(self, values: Array) -> Array:
        """Cosines, (frames, reference frames). `values` have had the attempt's own offset taken away."""
        return np.asarray(self.normalizer.of(values) @ self._plain.T)

    def log_likelihood(self, values: Array) -> Array:
        """For successive pooled frames, return (frames, steps + 1, parts). The last step is the time between steps."""
        batches = (self._in_context(_around(values, rows, _CONTEXT)) for rows in _in_parts(np.arange(len(values))))
        return np.concatenate([self.by_part(log_affinity(own @ self._vectors.T)) for own in batches])

    def by_part(self, log_affinities: Array) -> Array:
        """From (frames, reference frames) to (frames, steps + 1, parts). The most similar frames count most."""
        sums = np.exp(_SHARPNESS * log_affinities) @ self._weights.reshape(len(self.owners), -1)
        return np.asarray(np.log(sums + 1e-30) / _SHARPNESS).reshape(len(sums), -1, PARTS)

    def _in_context(self, around: Array) -> Array:
        return np.hstack([self.normalizer.of(own) / len(around) ** 0.5 for own in around])

    def frames_at(self, steps: Array, shares: Array) -> Array:
        """The expert's frames that lie so far through those steps."""
        expert = self.takes[0]
        within = (shares * np.bincount(expert.owners)[steps]).astype(int)
        return np.asarray(expert.frames[np.searchsorted(expert.owners, steps) + within])

    def agreement(self, ours: Array, theirs: Array) -> float:
        """How far two runs of frames change alike. No offset affects it."""
        first, second = (self.normalizer.of(own - own.mean(axis=0) + self.mean) for own in (ours, theirs))
        return float((first * second).sum(axis=1).mean())

    def object_log_likelihood(self, in_view: Array) -> Array:
        """Return (frames, steps). It is slight, so that a step done without its tool is still that step."""
        named = self.required.any(axis=0)
        seen, required = in_view[:, named].astype(np.float32), self.required[:, named]
        wrong = seen @ ~required.T + (1 - seen) @ required.T
        return np.asarray(-_WRONG_OBJECT * np.minimum(wrong - wrong.min(axis=1, keepdims=True), 2))


def log_affinity(cosines: Array) -> Array:
    """It soars for a near copy of a frame and is mild for another person's, so it needs no setting for either."""
    return np.asarray(-np.log(1 + _CLOSEST - cosines))


def _around(values: Array, rows: Array, reach: int) -> Array:
    return np.asarray(np.take(values, rows + np.array([[-reach], [0], [reach]]), axis=0, mode="clip"))


def _scene_vectors(features: Mapping[str, Array]) -> Array:
    values = features["frozen/overview"].astype(np.float32)
    return unit(values - values.mean(axis=1, keepdims=True))


def _holds(names: Sequence[str], name: str) -> bool:
    return name.casefold() in map(str.casefold, names)


def _in_parts(values: Array) -> list[Array]:
    return np.split(values, range(_FRAMES_AT_ONCE, len(values), _FRAMES_AT_ONCE))
