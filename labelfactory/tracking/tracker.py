"""Following a detector's boxes by their motion and the belt's, also while they are hidden."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np
import scipy  # Its parts load on first use, which spares `status` their import.

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import NESTED_SHARE, Overlaps
from labelfactory.tracking import motion, sizes
from labelfactory.tracking.belt import Belt, Votes
from labelfactory.tracking.motion import BLOCKED, CARRIED, FREE, HELD, JITTER, NEW_PART_DENSITY, Forecast

# A track outlasts this time unseen, or so many frames if those take longer, up to a limit.
HIDDEN_S, _HIDDEN_FRAMES, MAX_HIDDEN_S = 2.0, 2, 5.0
# While other parts show how the belt moves, one that rides on it outlasts this time, or so many of its own sizes.
_RIDING_S, _RIDING_SIZES = 60.0, 5.0
# Until it has been seen so often, it may be a false box, and outlasts only those frames.
_SURE_FROM = 3
# A box continues a track only within so many of its own sizes.
_REACH = 3.0
# How likely a box is to have another class than its track.
_CONFUSED = 0.05
# A class is settled once it leads by so many boxes, or after so many. No lead is greater than the last number.
_SETTLED_LEAD, _SETTLED_AFTER, _MAX_LEAD = 3, 10, 25
# Where several parts move alike, one belt is so many times as likely a reason as a speed of each one's own.
_TOGETHER = 1.3
# With no belt, forecasts are worse, and a box that fits badly is less likely to be a new part's, by this factor.
_NEW_ELSEWHERE = 0.13

_TRACK = np.dtype(
    [
        # All as they were when it was last seen.
        *((name, float, 2) for name in ("centre", "velocity", "size", "odometer", "inwards")),
        ("spread", float, 3),
        ("ways", float, BLOCKED + 1),
        ("seen_s", float),
        # A journey is a move by its own size. Where its present one began, and whether the last was with the belt.
        *((name, float, 2) for name in ("start", "start_odometer")),
        ("rides", bool),
        # Something lies across it, so that it has several boxes.
        ("is_split", bool),
        # For how long, since it was seen, no other part showed how the belt moved.
        ("unknown_s", float),
        *((name, int) for name in ("number", "class_id", "lead", "sightings", "missed", "earlier")),
    ]
)


class _Pairs(NamedTuple):
    """The tracks and boxes that are near each other, in the order of the boxes."""

    track: Array
    box: Array
    centre: Array
    slack: Array
    emerges: Array
    # The part's size in pixels, as one number.
    unit: Array
    # How likely the box is to be the track's, wherever it lies.
    likeness: Array


class Tracker:
    """Takes one camera's frames in time order. Track numbers count up from `first_track`."""

    def __init__(self, first_track: int = 0) -> None:
        self.next_track = first_track
        self._tracks, self._now = np.zeros(0, _TRACK), 0.0
        self._belt = Belt()

    @property
    def open_tracks(self) -> set[int]:
        """Those that a later box may still continue."""
        return set(self._tracks["number"].tolist())

    def update(
        self,
        boxes: Boxes,
        time_s: float | Fraction,
        is_weak: Array | None = None,
        earlier: Array | None = None,
        size: tuple[float, float] | None = None,
    ) -> Boxes:
        """Return the next frame's boxes with the column `track`.

        Weak boxes get only the tracks that the others leave. `earlier` are numbers from another tracker, or -1, and a
        new track takes its box's number if that is free. The picture's `size` tells which boxes its edges have cut.
        """
        return boxes.with_columns(track=self.parts(boxes, time_s, is_weak, earlier, size)["track"])

    def parts(
        self,
        boxes: Boxes,
        time_s: float | Fraction,
        is_weak: Array | None = None,
        earlier: Array | None = None,
        size: tuple[float, float] | None = None,
    ) -> Boxes:
        """As `update`, but each row is the whole of the box's part, and has the `class_id` of most of its boxes.

        `is_settled` says that this class is beyond doubt, and `is_piece` that the part has another box too.
        """
        seconds, self._now = float(time_s) - self._now, float(time_s)
        self._forget(seconds)
        seen, is_old = np.zeros(len(boxes), _TRACK), np.zeros(len(boxes), bool)
        seen["centre"], seen["size"] = boxes.centres, boxes.sizes.clip(1e-3)
        seen["class_id"], seen["earlier"] = boxes["class_id"], -1 if earlier is None else earlier
        seen["inwards"] = sizes.inwards(boxes.xyxy, size or (np.inf, np.inf))
        if len(boxes) and len(self._tracks):
            columns, continued = self._continued(seen, is_old if is_weak is None else is_weak, seconds)
            seen[columns], is_old[columns] = continued, True
        xyxy = np.hstack([seen["centre"] - seen["size"] / 2, seen["centre"] + seen["size"] / 2])
        is_piece = np.zeros(len(boxes), bool)
        if not is_old.all():
            is_piece[~is_old] = (hosts := _hosts(xyxy, seen, is_old)) >= 0
            self._tracks["is_split"] = (self._tracks["number"][:, None] == hosts).any(axis=1)
            seen[~is_old] = self._started(seen[~is_old])
            self._tracks = np.concatenate([self._tracks, seen[~is_old & ~is_piece]])
        is_settled = (seen["lead"] >= _SETTLED_LEAD) | (seen["sightings"] >= _SETTLED_AFTER)
        return Boxes(xyxy, track=seen["number"], class_id=seen["class_id"], is_settled=is_settled, is_piece=is_piece)

    def _forget(self, seconds: float) -> None:
        tracks, is_watched = self._tracks, self._belt.witnesses * self._belt.probability > 0.5
        self._belt.coast(seconds)
        hidden_s, way = self._now - tracks["seen_s"], self._belt.odometer - tracks["odometer"]
        is_near = (way**2).sum(axis=1) < _RIDING_SIZES**2 * tracks["size"].prod(axis=1)
        may_ride = is_near & tracks["rides"] & (hidden_s <= _RIDING_S)
        tracks["unknown_s"] += seconds * (not is_watched)
        is_expected = (hidden_s <= HIDDEN_S) | may_ride & (tracks["unknown_s"] <= HIDDEN_S)
        is_just_missed = (tracks["missed"] <= _HIDDEN_FRAMES) & (hidden_s <= MAX_HIDDEN_S)
        self._tracks = tracks[is_just_missed | is_expected & (tracks["sightings"] >= _SURE_FROM)]
        self._tracks["missed"] += 1

    def _continued(self, seen: Array, is_weak: Array, seconds: float) -> tuple[Array, Array]:
        """Which boxes continue a track, and their tracks, at the place and size that the box gives the whole part."""
        expected = motion.forecast(
            self._tracks, self._now, self._belt.odometer, motion.usual_ways(self._belt.probability)
        )
        pairs = self._pairs(expected, seen)
        own = self._with_the_belt(expected.take(pairs.track), pairs, seconds)
        misses, fits = motion.misses_and_fits(own, pairs.centre, pairs.slack, pairs.unit)
        as_new = NEW_PART_DENSITY * _NEW_ELSEWHERE ** (1 - self._belt.probability)
        worth = np.log(np.maximum(pairs.likeness * fits.sum(axis=1) / as_new, 1))
        taken = _assigned(pairs, worth, is_weak, len(self._tracks))
        pairs, ways = _Pairs(*(column[taken] for column in pairs)), fits[taken] / fits[taken].sum(axis=1)[:, None]
        return pairs.box, self._corrected(pairs, seen[pairs.box], own.take(taken), misses[taken], ways)

    def _pairs(self, expected: Forecast, seen: Array) -> _Pairs:
        tracks, (carried, held, free) = self._tracks, (expected.centres[:, way] for way in (CARRIED, HELD, FREE))
        units, new_units = (np.sqrt(own["size"].prod(axis=1)) for own in (tracks, seen))
        is_on_the_way = (
            scipy.spatial.distance.cdist(seen["centre"], (carried + held) / 2)
            < _REACH * units + np.hypot(*(carried - held).T) / 2
        )
        box, track = np.nonzero(is_on_the_way | (scipy.spatial.distance.cdist(seen["centre"], free) < _REACH * units))
        match = sizes.compared(tracks.take(track), seen.take(box))
        # One that was seen a moment ago is likelier to be seen again, and a young one may be no part at all.
        presence = np.where(tracks["missed"] > 1, 0.4 / np.sqrt(tracks["missed"]), 1)
        presence *= np.minimum(tracks["sightings"] / _SURE_FROM, 1)
        likeness = presence[track] * np.where(tracks["class_id"][track] == seen["class_id"][box], 1, _CONFUSED)
        return _Pairs(track, box, *match[:3], np.maximum(units[track], new_units[box]), likeness * match.likelihood)

    def _with_the_belt(self, own: Forecast, pairs: _Pairs, seconds: float) -> Forecast:
        """Find how the belt has moved in this frame, and put that into the pairs' forecasts."""
        variances, weights = own.spreads[..., 0] + JITTER**2, pairs.likeness[:, None] * own.probabilities
        held = motion.aligned(pairs.centre - own.centres[:, HELD], pairs.slack) / pairs.unit[:, None]
        votes = Votes(
            box=pairs.box,
            track=pairs.track,
            seconds=self._now - self._tracks["seen_s"][pairs.track],
            offset=pairs.centre - own.centres[:, CARRIED],
            slack=pairs.slack,
            unit=pairs.unit,
            variance=variances[:, CARRIED],
            weight=pairs.likeness * np.maximum(own.probabilities[:, CARRIED], 0.5 * own.probabilities[:, FREE]),
            if_held=weights[:, HELD] * motion.density(held, variances[:, HELD]),
        )
        own.centres[:, [CARRIED, BLOCKED]] += self._belt.correct(votes, seconds)
        if self._belt.witnesses > 1.5:
            own.probabilities[:, CARRIED] *= _TOGETHER * max(self._belt.probability, 0.1)
        else:  # A part that is the belt's only witness fits it whatever it does.
            own.spreads[:, CARRIED, 0] += JITTER**2
        return own

    def _corrected(self, pairs: _Pairs, found: Array, own: Forecast, misses: Array, ways: Array) -> Array:
        tracks, likeliest = self._tracks[pairs.track], ways.argmax(axis=1)
        before = tracks["centre"].copy()
        expected = own.centres[np.arange(len(ways)), np.where(likeliest == BLOCKED, HELD, likeliest)]
        whole = expected + motion.aligned(pairs.centre - expected, pairs.slack)
        motion.correct(tracks, own, whole, misses, ways, self._belt.velocity)
        difference, moved = found["size"] - tracks["size"], np.hypot(*(tracks["centre"] - before).T) / pairs.unit
        growth = sizes.growth_of(tracks["size"], found["size"], pairs.emerges, moved * ~tracks["is_split"])
        # The edge that the box and the part share stays where it is.
        shift = (found["centre"] - whole) * growth / np.where(difference, difference, 1)
        tracks["centre"], tracks["size"] = tracks["centre"] + shift, tracks["size"] + growth
        journeys = tracks["centre"] - tracks["start"]
        if (ends := np.hypot(*journeys.T) > pairs.unit).any():
            tracks["rides"][ends] = self._belt.has_carried(journeys[ends], tracks["start_odometer"][ends])
            tracks["start"][ends], tracks["start_odometer"][ends] = tracks["centre"][ends], self._belt.odometer
        # Boyer and Moore's majority vote. The lead is bounded, so that a part that truly changes class may do so.
        tracks["class_id"] = np.where(tracks["lead"] == 0, found["class_id"], tracks["class_id"])
        tracks["lead"] = (tracks["lead"] + np.where(tracks["class_id"] == found["class_id"], 1, -1)).clip(0, _MAX_LEAD)
        tracks["sightings"] += 1
        tracks["seen_s"], tracks["odometer"] = self._now, self._belt.odometer
        tracks["missed"] = tracks["unknown_s"] = tracks["is_split"] = 0
        self._tracks[pairs.track] = tracks
        # What the picture's edge cuts off stays off, since a zone may end there.
        is_cut = (pairs.slack > 0) & (difference < 0)
        tracks["centre"] = np.where(is_cut, whole + shift, found["centre"])
        tracks["size"] = np.where(is_cut | (difference < 0) & (found["inwards"] != 0), tracks["size"], found["size"])
        return tracks

    def _started(self, new: Array) -> Array:
        new["ways"], new["spread"] = motion.usual_ways(self._belt.probability), motion.NEW_SPREAD
        new["velocity"], new["odometer"] = self._belt.probability * self._belt.velocity, self._belt.odometer
        new["start"], new["start_odometer"] = new["centre"], self._belt.odometer
        new["seen_s"], new["sightings"], new["lead"] = self._now, 1, 1
        is_free = (new["earlier"] >= 0) & ~(new["earlier"][:, None] == self._tracks["number"]).any(axis=1)
        new["number"] = np.where(is_free, new["earlier"], self.next_track + np.cumsum(~is_free) - 1)
        self.next_track += int((~is_free).sum())
        return new


def _assigned(pairs: _Pairs, worth: Array, is_weak: Array, tracks: int) -> Array:
    """The pairs that are worth the most in all, first for the boxes that are not weak."""
    numbers, table = np.zeros((tracks, len(is_weak)), int), np.zeros((tracks, len(is_weak)))
    numbers[pairs.track, pairs.box], table[pairs.track, pairs.box] = np.arange(len(worth)), worth
    taken = []
    for is_wanted in filter(np.any, (~is_weak, is_weak)):
        rows, columns = scipy.optimize.linear_sum_assignment(own := table * is_wanted, maximize=True)
        is_worth_it = own[rows, columns] > 0
        taken.append(numbers[rows, columns][is_worth_it])
        table[rows[is_worth_it]] = 0
    return np.concatenate(taken)


def _hosts(xyxy: Array, seen: Array, is_old: Array) -> Array:
    """For each new box, the track of which it is a piece or a second box under another class, or else -1."""
    pairs, new, old = Overlaps(xyxy[~is_old], xyxy[is_old]), seen[~is_old], seen[is_old]
    is_alike = new["class_id"][pairs.own] == old["class_id"][pairs.other]
    is_within = (pairs.inside > NESTED_SHARE) & (is_alike | (pairs.around > NESTED_SHARE))
    return np.asarray(np.append(old["number"], -1)[pairs.best(pairs.inside, is_within)])
