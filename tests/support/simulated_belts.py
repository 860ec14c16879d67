"""A seeded family of belts, as the boxes that a detector would give on each frame. No picture is drawn."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from labelfactory.core.boxes import Boxes
from labelfactory.tracking.counting import EventCounter, Totals
from labelfactory.tracking.places import places_of

KINDS, PARTS, CLASSES = ("steady", "indexing", "reversing", "accumulating"), 100, ("nut", "bolt")
# In parts' lengths: the picture's width. A part of which less than this share shows has no box.
_VIEW, _LEAST_VISIBLE = 8, 0.25
# Of faulty boxes, the share that is dropped and the share with the wrong class. Each edge trembles by the last share.
_DROPPED, _CONFUSED, _TREMBLE = 0.05, 0.05, 0.03


@dataclass
class SimulatedBelt:
    kind: str
    fps: int
    line_x: float
    height: float
    goes_right: bool
    # Exact boxes of what can be seen, with the columns `class_id` and `part`.
    frames: list[Boxes]
    # By class: the parts, each of which ends beyond the line, and the times that a centre went back over it.
    parts: np.ndarray
    returns: np.ndarray

    def faulty_frames(self, seed: int, times: float = 1) -> list[Boxes]:
        random, frames = np.random.default_rng([seed, 1]), []
        for boxes in self.frames:
            luck = random.random(len(boxes)) / times
            xyxy = boxes.xyxy + random.normal(0, _TREMBLE, (len(boxes), 4)) * np.tile(boxes.sizes, 2)
            class_ids = np.where(luck < _DROPPED + _CONFUSED, 1 - boxes["class_id"], boxes["class_id"])
            frames.append(Boxes(xyxy, class_id=class_ids, part=boxes["part"]).take(luck >= _DROPPED))
        return frames


def simulated_belt(seed: int) -> SimulatedBelt:
    random, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    fps, lanes, size = int(random.choice([10, 15, 25, 30])), int(random.integers(1, 4)), random.uniform(28, 56, 2)
    # From here on, lengths are in a part's own length and breadth.
    lane, class_ids = np.arange(PARTS) % lanes, (random.random(PARTS) < random.choice([0, 0.2, 0.5])).astype(int)
    if random.random() < 1 / 3:  # Pockets, or rows of parts that all touch.
        gaps, ys = np.full(PARTS, random.choice([0, random.uniform(0, 1.5)])), 1.3 * lane + 0.65
    else:
        gaps = random.uniform(0, 1.5, PARTS) * (random.random(PARTS) > 0.3)
        ys = 1.3 * lane + 0.65 + random.uniform(-0.15, 0.15, PARTS)
    queues, xs = [np.flatnonzero(lane == own) for own in range(lanes)], np.zeros(PARTS)
    for queue in queues:
        xs[queue] = -np.cumsum(1 + gaps[queue])
    line, gate = _VIEW / 2, _VIEW / 2 + random.uniform(1, 3.5)
    goes_right, frames, returns = bool(random.random() < 0.5), [], np.zeros(len(CLASSES), int)
    motion = _steps(kind, random.uniform(0.1, 0.45), fps, random)
    is_shut, arms = _now_and_then(random, fps, (1, 3), (1, 3)), _arms(random, fps, line, 1.3 * lanes)
    while xs.min() < _VIEW:
        before, xs = xs, xs + next(motion)
        if kind == "accumulating" and next(is_shut):
            for queue in queues:
                behind = queue[before[queue] <= gate]
                xs[behind] = np.minimum(xs[behind], gate - np.arange(len(behind)))
        returns += np.bincount(class_ids[(before > line) & (xs <= line)], minlength=len(CLASSES))
        xyxy, is_seen = _visible(np.column_stack([xs - 0.5, ys - 0.5, xs + 0.5, ys + 0.5]), next(arms))
        if not goes_right:
            xyxy[:, ::2] = _VIEW - xyxy[:, 2::-2]
        frames.append(Boxes(xyxy * np.tile(size, 2), class_id=class_ids, part=np.arange(PARTS)).take(is_seen))
    parts = np.bincount(class_ids, minlength=len(CLASSES))
    return SimulatedBelt(kind, fps, line * size[0], 1.3 * lanes * size[1], goes_right, frames, parts, returns)


def _steps(kind: str, speed: float, fps: int, random: np.random.Generator) -> Iterator[float]:
    """How far the belt moves before each frame. It gets up to speed at once, or over as much as 0.3 s."""
    ramp, pitch, rest_s = max(1, random.choice([0, 0.15, 0.3]) * fps), random.uniform(1.5, 4), random.uniform(0.2, 1)

    def move(length: float, rest_s: float) -> list[float]:
        ticks = np.arange(1, round(abs(length) / speed + ramp))
        shares = np.minimum(np.minimum(ticks, ticks[::-1]) / ramp, 1)
        return [*(np.sign(length) * speed * shares), *[0] * round(rest_s * fps)]

    while True:
        if kind == "indexing":
            yield from move(pitch, rest_s * (5 if random.random() < 0.05 else 1))
        elif kind == "reversing":
            yield from move(random.uniform(6, 14), random.uniform(0, 0.5))
            yield from move(-random.uniform(0.5, 3), random.uniform(0, 0.5))
        else:
            yield speed


def _now_and_then(random: np.random.Generator, fps: int, off_s: tuple, on_s: tuple) -> Iterator[bool]:
    while True:
        yield from [False] * round(random.uniform(*off_s) * fps) + [True] * round(random.uniform(*on_s) * fps)


def _arms(random: np.random.Generator, fps: int, line: float, breadth: float) -> Iterator[tuple[float, float, float]]:
    """The left, right and lower edge of an arm that reaches in from the top, most often near the line."""
    while True:
        yield from [(0, 0, 0)] * round(random.uniform(1, 4) * fps)
        middle, width = line + random.normal(0, 1), random.uniform(0.5, 2)
        for share in np.linspace(0, 1, round(random.uniform(0.4, 2) * fps)):
            yield middle - width / 2, middle + width / 2, breadth * min(1, 4 * share, 4 * (1 - share))


def _visible(xyxy: np.ndarray, arm: tuple[float, float, float]) -> tuple[np.ndarray, np.ndarray]:
    """The box round what shows of each part, within the picture and beside the arm, and whether it is enough."""
    xyxy[:, ::2] = xyxy[:, ::2].clip(0, _VIEW)
    (left, top, right, bottom), (arm_left, arm_right, reach) = xyxy.T.copy(), arm
    hidden = (np.minimum(right, arm_right) - np.maximum(left, arm_left)).clip(0) * (reach - top).clip(0, 1)
    hides_left, hides_right = ((arm_left <= edge) & (edge <= arm_right) for edge in (left, right))
    xyxy[:, 0] = np.where(hides_left & (reach >= bottom), arm_right, left)
    xyxy[:, 2] = np.where(hides_right & (reach >= bottom), arm_left, right)
    xyxy[:, 1] = np.where(hides_left & hides_right, np.maximum(top, reach), top)
    return xyxy, right - left - hidden >= _LEAST_VISIBLE


def crossings(belt: SimulatedBelt, frames: list[Boxes]) -> np.ndarray:
    """The crossings to the right and to the left, each by class."""
    counter = EventCounter("belt", places_of([(belt.line_x, 0, belt.line_x, belt.height)]), CLASSES, totals := Totals())
    for number, boxes in enumerate(frames):
        counter.update(boxes, number / belt.fps, np.zeros(len(boxes), bool), (2 * belt.line_x, belt.height))
    counter.finish()
    counts = [[totals.events["line 1", f"cross {way}", name] for name in CLASSES] for way in ("right", "left")]
    return np.array(counts)


def errors(onward: np.ndarray, back: np.ndarray, parts: np.ndarray, returns: np.ndarray) -> int:
    """A part that only dips back over the line may be counted both ways or in neither. Any other pair is two errors."""
    return int((np.abs(onward - back - parts) + 2 * (np.minimum(back, onward - parts) - returns).clip(0)).sum())
