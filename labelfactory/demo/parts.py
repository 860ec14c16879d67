"""Drawing the things on the belt: an outline, given thickness and lit from the top left."""

import math
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

PARTS = ("bracket", "gear")
DISTRACTORS = ("cap", "tag", "offcut")

_SIDE = 256
_SOLID, _RAISED, _SUNK, _HOLE = 200, 255, 150, 0


def _around(radius: float, angle: float) -> tuple[float, float]:
    return _SIDE / 2 + radius * math.cos(angle), _SIDE / 2 + radius * math.sin(angle)


def _gear(pen: ImageDraw.ImageDraw) -> None:
    teeth, profile = 14, ((0.0, 100), (0.15, 124), (0.45, 124), (0.6, 100))
    pen.polygon(
        [_around(radius, (tooth + at) * math.tau / teeth) for tooth in range(teeth) for at, radius in profile], _SOLID
    )
    for radius, height in ((84, _SUNK), (40, _RAISED), (20, _HOLE)):
        pen.circle((128, 128), radius, height)
    for hole in range(5):
        pen.circle(_around(62, hole * math.tau / 5), 13, _HOLE)


def _bracket(pen: ImageDraw.ImageDraw) -> None:
    pen.rounded_rectangle((20, 20, 104, 236), 18, _SOLID)
    pen.rounded_rectangle((20, 152, 236, 236), 18, _SOLID)
    pen.polygon([(100, 110), (146, 156), (100, 156)], _SOLID)
    for centre in ((62, 58), (62, 194), (198, 194)):
        pen.circle(centre, 24, _SUNK)
        pen.circle(centre, 15, _HOLE)


def _cap(pen: ImageDraw.ImageDraw) -> None:
    pen.circle((128, 128), 80, _RAISED)
    pen.circle((128, 128), 66, _SOLID)


def _tag(pen: ImageDraw.ImageDraw) -> None:
    pen.rectangle((30, 70, 226, 186), _RAISED)
    for line, length in enumerate((150, 110, 135)):
        pen.rectangle((50, 92 + 28 * line, 50 + length, 102 + 28 * line), 90)


def _offcut(pen: ImageDraw.ImageDraw) -> None:
    pen.polygon([(10, 110), (240, 96), (218, 150), (24, 146)], _SOLID)


def _wrench(pen: ImageDraw.ImageDraw) -> None:
    pen.rectangle((40, 112, 216, 144), _SOLID)
    for centre, radius in ((44, 40), (216, 34)):
        pen.circle((centre, 128), radius, _RAISED)
    pen.rectangle((0, 110, 48, 146), _HOLE)
    pen.circle((216, 128), 17, _HOLE)


def _screwdriver(pen: ImageDraw.ImageDraw) -> None:
    pen.polygon([(120, 121), (232, 121), (252, 117), (252, 139), (232, 135), (120, 135)], _SUNK)
    pen.rounded_rectangle((6, 100, 126, 156), 22, _RAISED)
    for groove in (114, 136):
        pen.rectangle((24, groove, 104, groove + 6), _SUNK)


_LOOKS: dict[str, tuple[Callable[[ImageDraw.ImageDraw], None], tuple[int, int, int]]] = {
    "gear": (_gear, (196, 200, 206)),
    "bracket": (_bracket, (206, 172, 92)),
    "cap": (_cap, (200, 52, 44)),
    "tag": (_tag, (232, 230, 220)),
    "wrench": (_wrench, (176, 186, 204)),
    "screwdriver": (_screwdriver, (236, 130, 30)),
    "offcut": (_offcut, (170, 126, 84)),
}


def draw_thing(kind: str, side: int, random: np.random.Generator) -> Image.Image:
    """Return a tight RGBA picture, about `side` pixels across, at a random angle and shade."""
    outline, colour = _LOOKS[kind]
    height = Image.new("L", (_SIDE, _SIDE))
    outline(ImageDraw.Draw(height))
    height = height.rotate(random.uniform(0, 360), Image.Resampling.BICUBIC, expand=True)
    level = np.asarray(height, np.float32) / 255
    down, right = np.gradient(np.asarray(height.filter(ImageFilter.GaussianBlur(3)), np.float32) / 255)
    sheen = np.linspace(1.12, 0.85, level.shape[1])
    light = (0.45 + 0.55 * level + 5 * (down + right)) * sheen * random.uniform(0.85, 1.1)
    pixels = (light + random.normal(0, 0.03, level.shape))[..., None] * colour
    thing = Image.fromarray(np.dstack([pixels.clip(0, 255), (level * 4).clip(0, 1) * 255]).astype(np.uint8))
    thing = thing.crop(thing.getbbox())
    return thing.resize(
        (round(thing.width * side / _SIDE), round(thing.height * side / _SIDE)), Image.Resampling.LANCZOS
    )


def draw_belt(size: tuple[int, int], random: np.random.Generator) -> Image.Image:
    """Dark green rubber with grain and blotches."""
    blotches = Image.fromarray(random.normal(0, 5, (size[1] // 60 + 2, size[0] // 60 + 2)).astype(np.float32))
    shade = np.asarray(blotches.resize(size, Image.Resampling.BICUBIC)) + 3 * random.standard_normal(
        size[::-1], np.float32
    )
    return Image.fromarray((shade[..., None] + np.array([44, 74, 66], np.float32)).clip(0, 255).astype(np.uint8))


def lay(surface: Image.Image, thing: Image.Image, left: int, top: int) -> tuple[int, int, int, int]:
    """Put a thing on a surface, with its shadow, and return its box."""
    drop = max(1, thing.width // 25)
    shadow = Image.new("L", (thing.width + 6 * drop, thing.height + 6 * drop))
    shadow.paste(150, (3 * drop, 3 * drop), thing)
    surface.paste((10, 14, 12), (left - 2 * drop, top - 2 * drop), shadow.filter(ImageFilter.GaussianBlur(drop)))
    surface.paste(thing, (left, top), thing)
    return left, top, left + thing.width, top + thing.height
