"""Following a detector's boxes by their motion, also while they are hidden. Each track is a Kalman filter."""

from fractions import Fraction

import numpy as np
from scipy.optimize import linear_sum_assignment

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes

# A track outlasts this time unseen, or so many frames if those take longer, up to a limit.
_HIDDEN_S, _HIDDEN_FRAMES, MAX_HIDDEN_S = 2.0, 2, 5.0
# Until it has been seen so often, it may be a false box, and outlasts only those frames.
_SURE_FROM = 3
# Standard deviations in a part's own size: of a box's centre, of a new part's speed a second, and of the change in
# speed over a second.
_JITTER, _NEW_SPEED, _SWERVE = 0.1, 4.0, 0.5
# The same for the logarithm of a box's width and height, and the share of each new box in a track's size.
_RESIZE, _SIZE_GAIN = 0.2, 0.3
# A box continues a track only within so many standard deviations, and so many of its own sizes.
_GATE, _REACH = 4.0, 3.0
_WORST_COST = 1000

_TRACK = np.dtype(
    [
        *((name, float, 2) for name in ("centre", "velocity", "log_size")),
        # The variance of the centre, its covariance with the velocity, and the variance of that.
        ("spread", float, 3),
        ("seen_s", float),
        *((name, int) for name in ("number", "class_id", "sightings", "missed", "earlier")),
    ]
)


class Tracker:
    """Takes one video's frames in time order. Track numbers count up from `first_track`."""

    def __init__(self, first_track: int = 0) -> None:
        self.next_track = first_track
        self._tracks, self._now = np.zeros(0, _TRACK), 0.0

    @property
    def open_tracks(self) -> set[int]:
        """Those that a later box may still continue."""
        return set(self._tracks["number"].tolist())

    def update(
        self, boxes: Boxes, time_s: float | Fraction, is_weak: Array | None = None, earlier: Array | None = None
    ) -> Boxes:
        """Return the next frame's boxes with the column `track`. A track keeps to one `class_id`.

        Weak boxes get only the tracks that the others leave. `earlier` are numbers from another tracker, or -1. Its
        tracks keep their numbers, and are joined where one takes up after another.
        """
        self._predict(float(time_s))
        seen = np.zeros(len(boxes), _TRACK)
        seen["centre"], seen["log_size"] = boxes.xyxy[:, :2] + boxes.sizes / 2, np.log(boxes.sizes.clip(1e-3))
        seen["class_id"], seen["earlier"] = boxes["class_id"], -1 if earlier is None else earlier
        rows = self._assigned(seen, np.zeros(len(boxes), bool) if is_weak is None else is_weak)
        is_new = rows < 0
        self._tracks["missed"] += 1
        self._tracks[rows[~is_new]] = _corrected(self._tracks[rows[~is_new]], seen[~is_new], self._now)
        rows[is_new] = len(self._tracks) + np.arange(is_new.sum())
        self._tracks = np.concatenate([self._tracks, self._started(seen[is_new])])
        return boxes.with_columns(track=self._tracks["number"][rows])

    def _predict(self, now: float) -> None:
        tracks, step = self._tracks, now - self._now
        hidden_s = now - tracks["seen_s"]
        is_expected = (tracks["missed"] <= _HIDDEN_FRAMES) | (hidden_s <= _HIDDEN_S) & (
            tracks["sightings"] >= _SURE_FROM
        )
        tracks = tracks[is_expected & (hidden_s <= MAX_HIDDEN_S)]
        tracks["centre"] += step * tracks["velocity"]
        onward = np.array([[1, 0, 0], [2 * step, 1, 0], [step**2, step, 1]])
        tracks["spread"] = tracks["spread"] @ onward + _SWERVE**2 * np.array([step**3 / 3, step**2 / 2, step])
        self._tracks, self._now = tracks, now

    def _assigned(self, seen: Array, is_weak: Array) -> Array:
        """Each box's row among the tracks, or -1."""
        tracks, rows = self._tracks[:, None], np.full(len(seen), -1)
        variance = tracks["spread"][..., 0] + _JITTER**2
        apart = ((seen["centre"] - tracks["centre"]) ** 2).sum(axis=2) / np.exp(tracks["log_size"].sum(axis=2))
        deviations = apart / variance + ((seen["log_size"] - tracks["log_size"]) ** 2).sum(axis=2) / _RESIZE**2
        is_near = (deviations < _GATE**2) & (apart < _REACH**2)
        is_known = (seen["earlier"] >= 0) & (seen["earlier"] == tracks["earlier"])
        # A likelihood, so a track that knows its place wins over one that could be anywhere.
        worth = (_WORST_COST - deviations - 2 * np.log(variance)) * is_near * (seen["class_id"] == tracks["class_id"])
        for chosen, own in ((is_known.any(axis=0), is_known), (~is_weak, worth), (is_weak, worth)):
            free = own * (chosen & (rows < 0)) * ~np.isin(np.arange(len(own)), rows)[:, None]
            at, columns = linear_sum_assignment(free, maximize=True)
            rows[columns] = np.where(free[at, columns] > 0, at, rows[columns])
        return rows

    def _started(self, new: Array) -> Array:
        # On a belt, a new part moves as the others do.
        if len(moving := self._tracks["velocity"][self._tracks["sightings"] >= _SURE_FROM]):
            new["velocity"] = np.median(moving, axis=0)
        new["spread"], new["seen_s"], new["sightings"] = (_JITTER**2, 0, _NEW_SPEED**2), self._now, 1
        is_free = (new["earlier"] >= 0) & ~np.isin(new["earlier"], self._tracks["number"])
        new["number"] = np.where(is_free, new["earlier"], self.next_track + np.cumsum(~is_free) - 1)
        self.next_track += int((~is_free).sum())
        return new


def _corrected(tracks: Array, seen: Array, now: float) -> Array:
    of_centre, shared, of_velocity = tracks["spread"].T
    gain, speed_gain = of_centre / (of_centre + _JITTER**2), shared / (of_centre + _JITTER**2)
    miss = seen["centre"] - tracks["centre"]
    tracks["centre"] += gain[:, None] * miss
    tracks["velocity"] += speed_gain[:, None] * miss
    tracks["spread"] = np.column_stack([(1 - gain) * of_centre, (1 - gain) * shared, of_velocity - speed_gain * shared])
    tracks["log_size"] += _SIZE_GAIN * (seen["log_size"] - tracks["log_size"])
    tracks["sightings"] += 1
    tracks["seen_s"], tracks["missed"], tracks["earlier"] = now, 0, seen["earlier"]
    return tracks
