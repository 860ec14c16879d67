"""How like each step's reference frames a frame is."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import ndimage

from labelfactory.core.arrays import Array, spread, unit
from labelfactory.procedure.document import Work
from labelfactory.procedure.folder import Reference
from labelfactory.procedure.stillness import Stillness
from labelfactory.procedure.watching import BLOCKS, FPS, joined

# A step is matched as its beginning, middle and end. Each is a blur over the step, of this share of its length.
PARTS, _BLUR, _ANYWHERE = 3, 0.2, 0.02
_FRAMES_A_STEP, _FRAMES_AT_ONCE = 60, 2048
# A reference frame that is given as one time reaches this far each way.
_REACH_S = 0.4
_SHARPNESS, _CLOSEST = 10, 0.02
# Each object that is lacking, or is there unasked, costs a frame this much evidence.
_WRONG_OBJECT = 0.15
# A block of features that sets steps this far apart has its full say.
_FULL_SAY = 0.3
# A scene is the expert's from a frame that is this like one of the reference frames, until one that is this unlike.
_SAME_SCENE, _OTHER_SCENE = 0.78, 0.68


def ticks_of(work: Work, count: int) -> Array:
    spans = [(start, end) if end > start else (start - _REACH_S, end + _REACH_S) for start, end in work.entry.frames]
    edges = np.rint(np.multiply(spans, FPS)).astype(int)
    return np.concatenate([np.arange(start, max(end, start + 1)) for start, end in edges]).clip(0, count - 1)


def smoothed(values: Array) -> Array:
    return np.asarray(ndimage.gaussian_filter1d(values, 0.6, axis=0))


class Directions:
    """Features as unit vectors from their mean."""

    def __init__(self, features: Mapping[str, Array]) -> None:
        self._edges = np.cumsum([features[name].shape[1] for name in BLOCKS])[:-1]
        self.mean: Array = joined(features).mean(axis=0)
        self._says = np.ones(len(BLOCKS), np.float32)

    def of(self, values: Array) -> Array:
        blocks = zip(np.split(values - self.mean, self._edges, axis=1), self._says / self._says.sum(), strict=True)
        return np.hstack([say**0.5 * unit(block) for block, say in blocks])

    def weigh(self, values: Array, steps: Array) -> None:
        """Give each block a say by how far it sets these frames apart from the most like frame of another step."""
        for at, block in enumerate(map(unit, np.split(values - self.mean, self._edges, axis=1))):
            nearest = (block @ block.T).max(axis=1, where=steps != steps[:, None], initial=0)
            self._says[at] = np.clip(np.median(1 - nearest), 1e-3, _FULL_SAY)


class Matcher:
    def __init__(self, works: Sequence[Work], reference: Reference, known_objects: Sequence[str]) -> None:
        """Each work has reference frames."""
        as_seen, self.directions = joined(reference.features), Directions(reference.features)
        values = smoothed(as_seen)
        ticks = [ticks_of(work, len(values)) for work in works]
        self.usual_ticks = np.array([work.usual_s * FPS or len(values) / len(works) for work in works])
        # What the expert did between steps comes last. Single times do not say where those gaps are.
        has_spans = all(end > start for work in works for start, end in work.entry.frames)
        groups = [*ticks, np.setdiff1d(np.arange(len(values) * has_spans), np.concatenate(ticks))]
        groups = [own[spread(len(own), _FRAMES_A_STEP)] for own in groups]
        self.stillness = Stillness(reference.features)
        self._is_wait = self.stillness.lasting(as_seen)[np.concatenate(groups[:-1])]
        self.frames, self.owners = values[np.concatenate(groups)], np.repeat(range(len(groups)), [*map(len, groups)])
        self.directions.weigh(self.frames, self.owners)
        self._vectors, self._weights = (
            self.directions.of(self.frames),
            np.zeros((len(self.owners), len(groups), PARTS)),
        )
        for at, own in enumerate(groups):
            apart = (np.arange(len(own))[:, None] + 0.5) / max(1, len(own)) - (np.arange(PARTS) + 0.5) / PARTS
            weights = np.exp(-((apart / _BLUR) ** 2) / 2) + _ANYWHERE
            self._weights[self.owners == at, at] = weights / weights.sum(axis=0)
        self._scenes = _scene_vectors({name: own[np.concatenate(groups)] for name, own in reference.features.items()})
        self.required = np.array([[_holds(work.objects, name) for name in known_objects] for work in works], bool)

    @property
    def mean(self) -> Array:
        return self.directions.mean

    def is_same_scene(self, features: Mapping[str, Array], was_same: bool = False) -> Array:
        """`was_same` is the answer for the frame before these."""
        likeness = np.concatenate([(own @ self._scenes.T).max(axis=1) for own in _in_parts(_scene_vectors(features))])
        likeness = np.concatenate([[was_same], likeness])
        runs = ndimage.label(likeness >= _OTHER_SCENE)[0]
        same: Array = np.isin(runs[1:], runs[likeness >= _SAME_SCENE])
        return same

    def is_idle(self, values: Array) -> Array:
        """For successive ticks: whether nothing moves for some seconds, except where the expert waits too."""
        idle = self.stillness.lasting(values)
        if self._is_wait.any() and idle.any():
            in_steps = (self.likeness(own)[:, : len(self._is_wait)] for own in _in_parts(values[idle]))
            idle[idle] = ~self._is_wait[np.concatenate([own.argmax(axis=1) for own in in_steps])]
        return idle

    def likeness(self, values: Array) -> Array:
        """Cosines, (frames, reference frames). `values` have had the attempt's own offset taken away."""
        return np.asarray(self.directions.of(values) @ self._vectors.T)

    def evidence(self, values: Array) -> Array:
        """Return (frames, steps + 1, parts). The last of the steps is the time between them."""
        weights = self._weights.reshape(len(self.owners), -1)
        sums = [np.exp(_SHARPNESS * closeness(self.likeness(own))) @ weights for own in _in_parts(values)]
        return np.asarray(np.log(np.concatenate(sums) + 1e-30) / _SHARPNESS).reshape(len(values), -1, PARTS)

    def frames_at(self, steps: Array, shares: Array) -> Array:
        """The reference frames that lie so far through those steps."""
        within = (shares * np.bincount(self.owners)[steps]).astype(int)
        return np.asarray(self.frames[np.searchsorted(self.owners, steps) + within])

    def agreement(self, ours: Array, theirs: Array) -> float:
        """How far two runs of frames change alike. No offset affects it."""
        first, second = (self.directions.of(own - own.mean(axis=0) + self.mean) for own in (ours, theirs))
        return float((first * second).sum(axis=1).mean())

    def object_evidence(self, in_view: Array) -> Array:
        """Return (frames, steps). It is slight, so that a step done without its tool is still that step."""
        named = self.required.any(axis=0)
        seen, required = in_view[:, named].astype(np.float32), self.required[:, named]
        wrong = seen @ ~required.T + (1 - seen) @ required.T
        return np.asarray(-_WRONG_OBJECT * np.minimum(wrong - wrong.min(axis=1, keepdims=True), 2))


def closeness(cosines: Array) -> Array:
    """It soars for a near copy of a frame and is mild for another person's, so it needs no setting for either."""
    return np.asarray(-np.log(1 + _CLOSEST - cosines))


def _scene_vectors(features: Mapping[str, Array]) -> Array:
    values = features["frozen/overview"].astype(np.float32)
    return unit(values - values.mean(axis=1, keepdims=True))


def _holds(names: Sequence[str], name: str) -> bool:
    return name.casefold() in map(str.casefold, names)


def _in_parts(values: Array) -> list[Array]:
    return np.split(values, range(_FRAMES_AT_ONCE, len(values), _FRAMES_AT_ONCE))
