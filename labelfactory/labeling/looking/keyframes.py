"""Choosing keyframes from the pixels alone, while a video is decoded."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from fractions import Fraction

from labelfactory.core.errors import UnreadableError
from labelfactory.labeling.looking.sights import Seen
from labelfactory.media.cameras import region_in_pixels
from labelfactory.media.video import Shot
from labelfactory.run.footage import Footage
from labelfactory.run.job import Source
from labelfactory.run.shards import Shard
from labelfactory.tracking.glances import Glance, glance_scale

# While anything moves, keyframes are no further apart than this.
_MAX_GAP_S, _MAX_GAP_FRAMES = Fraction(6, 5), 36
# Across a longer step, flow could take one part for the next one like it.
MAX_STEP_S = Fraction(1, 4)
# Any frame may yet have to be looked at, so it is held at full size.
_MAX_HELD_PIXELS, _MAX_HELD_STEPS = 250_000_000, 64


class Role(Enum):
    KEY = auto()
    # Nothing has changed since the last keyframe.
    STILL = auto()
    BETWEEN = auto()


@dataclass
class Step:
    source: Source
    index: int
    time: Fraction
    glance: Glance
    # Dropped once it is known that the models will not need it.
    shot: Shot | None
    role: Role = Role.BETWEEN
    seen: Seen | None = None
    # For a still frame, the keyframe whose boxes it has.
    copied_from: Glance | None = None

    @property
    def result(self) -> Seen:
        assert self.seen
        return self.seen


@dataclass(frozen=True)
class Broken:
    """A frame that cannot be decoded."""

    index: int
    time: Fraction
    problem: str


def batches_of(
    shard: Shard, footage: Footage, part_side: float, keyframes: int
) -> Generator[list[Step] | Broken, None, None]:
    """Yield the frames in order. A batch has up to so many keyframes, and never ends between two."""
    batch: list[Step] = []
    for step in _with_roles(_glanced(shard, footage, part_side)):
        if isinstance(step, Broken):
            if batch:
                yield batch
            yield step
            batch = []
            continue
        batch.append(step)
        if step.role != Role.BETWEEN and _is_full(batch, keyframes):
            yield batch
            batch = []
    if batch:
        yield batch


def _is_full(batch: list[Step], keyframes: int) -> bool:
    held = sum(step.shot.size[0] * step.shot.size[1] for step in batch if step.shot)
    keys = sum(step.role == Role.KEY for step in batch)
    return keys >= keyframes or held >= _MAX_HELD_PIXELS or len(batch) >= _MAX_HELD_STEPS


def _glanced(shard: Shard, footage: Footage, part_side: float) -> Iterator[Step | Broken]:
    for source, index in shard:
        time = footage.timeline(source).time(index)
        try:
            shot = footage.shot(source, index)
        except UnreadableError as error:
            yield Broken(index, time, str(error))
            continue
        reduced = shot.reduced(glance_scale(shot.size, part_side))
        yield Step(
            source, index, time, Glance(reduced, shot.size, region_in_pixels(source.roi, shot.size), part_side), shot
        )


def _with_roles(steps: Iterator[Step | Broken]) -> Iterator[Step | Broken]:
    """Frames wait from the first change until the gap is full. The last of them is then a keyframe."""
    keyframe: Step | None = None
    waiting: list[Step] = []
    since = Fraction(0)
    for step in steps:
        continues = isinstance(step, Step) and keyframe is not None and step.glance.size == keyframe.glance.size
        if waiting and not (continues and _may_wait(step.time, waiting, since)):
            keyframe, since = waiting[-1], waiting[-1].time
            yield from _closed(waiting)
            waiting = []
        if isinstance(step, Broken):
            keyframe = None
        elif keyframe is None or not continues:
            keyframe, step.role = step, Role.KEY
        elif waiting or step.glance.differs_from(keyframe.glance):
            waiting.append(step)
            continue
        else:
            step.role = Role.STILL
        since = step.time
        yield step
    yield from _closed(waiting)


def _may_wait(time: Fraction, waiting: list[Step], since: Fraction) -> bool:
    return time - waiting[-1].time <= MAX_STEP_S and time - since <= _MAX_GAP_S and len(waiting) < _MAX_GAP_FRAMES


def _closed(waiting: list[Step]) -> list[Step]:
    if waiting:
        waiting[-1].role = Role.KEY
    return waiting
