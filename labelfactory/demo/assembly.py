"""A gloved hand that assembles a gear unit on a bench, in one take."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from labelfactory.core.arrays import Array
from labelfactory.core.steps import Step
from labelfactory.demo.parts import draw_belt, draw_thing, lay
from labelfactory.report.videos import write_video

SIZE, FPS = (640, 384), 10
SIDES = {"bracket": 130, "gear": 110, "wrench": 140, "screwdriver": 140, "cap": 90}
# The hand takes this long to get from one step's place to the next.
_REACH_S = 0.4
_PLACES = {"bracket": (215, 130), "gear": (365, 110), "cap": (490, 95)}


@dataclass(frozen=True)
class AssemblyTask:
    name: str
    seconds: float
    # The part that it adds for good, or the tool that it uses.
    thing: str
    hand: tuple[int, int]
    instruction: str


TASKS = (
    AssemblyTask(
        "place the bracket",
        3.2,
        "bracket",
        (190, 245),
        "Lay the bracket on the left of the bench, with its holes facing up.",
    ),
    AssemblyTask(
        "fit the gear",
        3.2,
        "gear",
        (390, 215),
        "Set the gear to the right of the bracket. Check that no tooth is chipped.",
    ),
    AssemblyTask(
        "tighten the nut", 4.0, "wrench", (110, 310), "Tighten the nut with the wrench. Finger-tight is not enough."
    ),
    AssemblyTask(
        "drive the screw",
        3.2,
        "screwdriver",
        (530, 300),
        "Drive the screw in with the screwdriver, until its head is flush.",
    ),
    AssemblyTask("check the bracket", 3.2, "", (85, 110), "With the screw in, push on the bracket. It must not move."),
    AssemblyTask(
        "fit the cap", 3.2, "cap", (545, 175), "Press the cap home to the right of the gear. The unit is then finished."
    ),
)


def render_assembly(
    path: Path, tasks: Sequence[AssemblyTask] = TASKS, without: Collection[str] = (), seed: int = 0
) -> list[Step]:
    """Return the true steps. Each seed is another take, with its own glove, pace and places."""
    random = np.random.default_rng(seed)
    lengths = [round(task.seconds * FPS * (random.uniform(0.9, 1.2) if seed else 1)) for task in tasks]
    frames = _frames(tasks, lengths, without, random)
    write_video(path, ((Fraction(at, FPS), frame) for at, frame in enumerate(frames)))
    ends = np.cumsum(lengths).tolist()
    return [
        Step(path.name, (end - own) / FPS, end / FPS, t.name) for t, own, end in zip(tasks, lengths, ends, strict=True)
    ]


def _frames(
    tasks: Sequence[AssemblyTask], lengths: Sequence[int], without: Collection[str], random: np.random.Generator
) -> Iterator[Image.Image]:
    bench, glove = draw_belt(SIZE, random), tuple(np.add((70, 120, 210), random.integers(-25, 25, 3)).tolist())
    things, shift = {kind: draw_thing(kind, side, random) for kind, side in SIDES.items()}, random.integers(-8, 9, 2)
    hand = np.add(tasks[0].hand, (0, 60))
    for task, length in zip(tasks, lengths, strict=True):
        came_from, thing = hand, None if task.thing in without else things.get(task.thing)
        for at in range(length):
            frame, there = bench.copy(), min(1, (at + 1) / FPS / _REACH_S)
            hand = came_from + there * (task.hand + shift - came_from) + 7 * np.sin(at / FPS * np.array([7, 5]))
            if thing:
                held = np.add(hand, (95 if task.hand[0] < SIZE[0] / 2 else -95, -25))
                centre = held + there * (_PLACES[task.thing] + shift - held) if task.thing in _PLACES else held
                lay(frame, thing, *np.rint(centre - np.divide(thing.size, 2)).astype(int).tolist())
            done = frame.copy()
            _draw_hand(frame, hand, glove)
            yield frame
        bench = done if task.thing in _PLACES else bench


def _draw_hand(frame: Image.Image, palm: Array, glove: tuple[int, ...]) -> None:
    pen, elbow = ImageDraw.Draw(frame), (palm[0] + (palm[0] - SIZE[0] / 2) / 2, SIZE[1] + 60)
    pen.line([tuple(palm), elbow], (58, 62, 84), 44)
    for reach in ((-38, -12), (-20, -42), (-4, -48), (12, -45), (27, -34)):
        pen.line([tuple(palm), tuple(palm + reach)], glove, 13)
        pen.circle(tuple(palm + reach), 6, glove)
    pen.circle(tuple(palm), 26, glove)
