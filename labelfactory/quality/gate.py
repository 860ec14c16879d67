"""Whether one model is worse than another, from how both did on the same frames.

Frames that follow one another are right or wrong together, so the evidence comes in stretches. The interval is a
jackknife's, which leaves out one stretch at a time for both models at once. How long a stretch must be is read from
the frames themselves: from how far the models' difference on one frame says what it is on the next.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import ndtri, stdtrit

from labelfactory.core.arrays import Array
from labelfactory.run.verdicts.resolve import TEST_GAP_S

Verdict = Literal["better", "worse", "not shown"]

# The chance of calling an equal model worse: overall, and on any of the scenes.
_TAIL, _SCENES_TAIL = 0.025, 0.01
# A scene's standard error is taken to be at most so many times what the other scenes, or its own thirds, suggest.
_WILDER = 2
# A test set that cannot rule out such a loss of F1 is too small.
LOSS_THAT_MATTERS = 0.05
# A stretch is so many times as long as the distance over which frames are alike.
_REACHES_A_STRETCH, _SHORT_SCENE = 2, 8
# The columns of the counts, for the new model and then for the old: its right boxes, and its boxes plus the true ones.
_RIGHT, _ALL = [0, 2], [1, 3]


@dataclass(frozen=True)
class Difference:
    """The new model's F1 less the baseline's, with its interval."""

    f1: float
    low: float
    high: float
    verdict: Verdict
    # Neither a loss nor the absence of one that matters is shown.
    too_small: bool
    new: float
    baseline: float
    frames: int
    stretches: int


@dataclass(frozen=True)
class Differences:
    overall: Difference
    by_class: dict[str, Difference]
    # Their intervals are wider, so that they hold for all of the scenes at once.
    by_scene: dict[str, Difference]

    @property
    def worse_scenes(self) -> list[str]:
        return [name for name, own in self.by_scene.items() if own.verdict == "worse"]

    @property
    def verdict(self) -> Verdict:
        return "worse" if self.worse_scenes else self.overall.verdict


@dataclass(frozen=True)
class PairedCounts:
    """A row for each frame, with those of a place together and in order."""

    # (frames, classes, 4), as `_RIGHT` and `_ALL` say.
    counts: Array
    has_parts: Array
    # A video, or a folder of photos.
    places: Array
    # NaN for a photo.
    times_s: Array
    scenes: Array


def differences_of(paired: PairedCounts, class_names: Sequence[str]) -> Differences:
    counts, (names, scenes) = paired.counts.sum(axis=1), np.unique(paired.scenes, return_inverse=True)
    places = np.unique(paired.places, return_inverse=True)[1]
    moments = _numbered(
        places, np.where(np.isnan(paired.times_s), -1 - np.arange(len(places)), paired.times_s // TEST_GAP_S)
    )
    length = _stretch_length(counts, moments, places, scenes)

    def evidence(counts: Array, rows: Array | slice = slice(None)) -> _Evidence:
        own = _numbered(moments[rows])
        # One scene or class may be steadier than the rest, and has too few frames to show that it is less so.
        longest = max(length, _stretch_length(counts[rows], own, places[rows], scenes[rows]))
        return _Evidence(counts[rows], own, places[rows], longest)

    def on_frames(rows: Array) -> _Evidence:
        return evidence(counts if paired.has_parts[rows].any() else _clean_frames(counts), rows)

    by_scene = {str(name): on_frames(scenes == at) for at, name in enumerate(names)}
    overall = (on_frames(scenes >= 0) if len(names) > 1 else by_scene[str(names[0])]).difference(_TAIL)
    classes = {name: own for at, name in enumerate(class_names) if (own := paired.counts[:, at]).any()}
    return Differences(
        overall,
        {name: evidence(own).difference(_TAIL) for name, own in classes.items()},
        {
            name: own.difference(_SCENES_TAIL / len(names), [other for other in by_scene.values() if other is not own])
            if len(names) > 1
            else overall
            for name, own in by_scene.items()
        },
    )


def _clean_frames(counts: Array) -> Array:
    """Footage with no parts has no F1. These counts put in its place the share of frames with no false box."""
    clean = np.full_like(counts, 2)
    clean[:, _RIGHT] = counts[:, _ALL] == 0
    return clean


class _Evidence:
    """Both models' F1 on some frames, and how far their difference varies with the stretches that are in it."""

    def __init__(self, counts: Array, moments: Array, places: Array, length: int) -> None:
        stretches = _stretches(moments, places, length)
        total = counts.sum(axis=0)
        self._f1, self._frames, self._boxes = _f1(total).tolist(), len(counts), max(total[_ALL].mean(), 1)
        self._freedom, self._least = int(stretches[-1]), _least_variance(counts, moments)
        self._variance = _jackknife(counts, stretches, places, length > 1)
        is_short = self._freedom < 2 <= moments[-1]
        self._of_thirds = _jackknife(counts, 3 * moments // (moments[-1] + 1), places, True) if is_short else np.inf

    def difference(self, tail: float, others: Sequence["_Evidence"] = ()) -> Difference:
        """A scene of a stretch or two says little of its own variance, which the `others` then bound."""
        reach = -stdtrit(self._freedom, tail) * np.sqrt(self._variance) if self._freedom else 2
        # Or a model that has failed altogether would pass on any footage that is a stretch or two long.
        reach = min(reach, -stdtrit(2, tail) * _WILDER * np.sqrt(self._of_thirds))
        if freedom := sum(own._freedom for own in others):
            usual = sum(own._freedom * own._variance * own._boxes for own in others) / freedom / self._boxes
            reach = min(reach, -stdtrit(freedom, tail) * np.sqrt(max(_WILDER**2 * usual, 2 * self._variance)))
        reach, (new, old) = max(reach, -ndtri(tail) * np.sqrt(self._least)), self._f1
        low, high = max(new - old - reach, -1), min(new - old + reach, 1)
        verdict: Verdict = "worse" if high < 0 else "better" if low > 0 else "not shown"
        f1, low, high, new, old = (round(float(value), 4) + 0.0 for value in (new - old, low, high, new, old))
        too_small = verdict == "not shown" and low < -LOSS_THAT_MATTERS
        return Difference(f1, low, high, verdict, too_small, new, old, self._frames, self._freedom + 1)


def _jackknife(counts: Array, stretches: Array, places: Array, are_alike: bool) -> float:
    """The variance of the difference in F1. If frames `are_alike`, neighbouring stretches still have some in common."""
    without = np.diff(_f1(counts.sum(axis=0) - _sums(counts, stretches)))[:, 0]
    without -= without.mean()
    shared = (without[1:] * without[:-1]) @ (np.diff(places[_firsts(stretches)]) == 0) * are_alike
    return (1 - 1 / len(without)) * float(without @ without + 2 * max(shared, 0))


def _least_variance(counts: Array, moments: Array) -> float:
    """A few stretches may agree by chance. The boxes on which the models differ bound the variance, as in McNemar's."""
    total = counts.sum(axis=0)
    f1 = float(_f1(total).mean())
    right = np.diff(counts[:, _RIGHT])[:, 0]
    wrong = np.diff(counts[:, _ALL])[:, 0] - right
    squares = (2 - f1) ** 2 * np.abs(right) + f1**2 * np.abs(wrong)
    # A difference that lasts through a moment is one part, seen again and again.
    lasting, frames = np.minimum.reduceat(squares, _firsts(moments)), np.bincount(moments)
    # One more, so that a test set on which the two never differ is not taken as proof.
    return float(
        (squares.sum() + lasting @ (frames**2 - frames) + frames.mean() ** 2) / max(total[_ALL].mean(), 1) ** 2
    )


def _stretch_length(counts: Array, moments: Array, places: Array, scenes: Array) -> int:
    """In moments, by Geyer's initial monotone sequence. That a scene differs as a whole is no likeness of frames."""
    totals = _sums(counts, scenes)[scenes]
    effects = (2 * counts[:, _RIGHT] - _f1(totals) * counts[:, _ALL]) / np.maximum(totals[:, _ALL], 1)
    series = np.bincount(moments, -np.diff(effects)[:, 0] * np.bincount(scenes)[scenes])
    places, spread = places[_firsts(moments)], float(series @ series)

    def likeness(lag: int) -> float:
        return float((series[lag:] * series[:-lag]) @ (places[lag:] == places[:-lag])) / spread

    if spread < 1e-12 or len(series) < 3 or likeness(1) * np.sqrt(len(series)) < 1:
        return 1
    reach, pair = 1 + 2 * likeness(1), 1 + likeness(1)
    for lag in range(2, len(series) - 1, 2):
        if (pair := min(pair, likeness(lag) + likeness(lag + 1))) <= 0:
            break
        reach += 2 * pair
    # In a short scene, much of what its frames share has gone into its mean.
    hidden = _SHORT_SCENE * reach * len(np.unique(scenes)) / len(series)
    return int(np.ceil(_REACHES_A_STRETCH * reach * (1 + hidden)))


def _stretches(moments: Array, places: Array, length: int) -> Array:
    """Each frame's stretch. A place is cut into equal ones."""
    places = _numbered(places)
    own = moments - moments[_firsts(places)][places]
    sizes = np.maximum.reduceat(own, _firsts(places)) + 1
    return _numbered(places, own * np.maximum(np.rint(sizes / length), 1)[places] // sizes[places])


def _f1(counts: Array) -> Array:
    return np.asarray(2 * counts[..., _RIGHT] / np.maximum(counts[..., _ALL], 1))


def _sums(counts: Array, groups: Array) -> Array:
    return np.column_stack([np.bincount(groups, column) for column in counts.T])


def _numbered(*columns: Array) -> Array:
    """Number the runs of rows that are equal in every column."""
    return np.concatenate([[0], np.any([np.diff(column) != 0 for column in columns], axis=0).cumsum()])


def _firsts(runs: Array) -> Array:
    return np.flatnonzero(np.diff(runs, prepend=-1))
