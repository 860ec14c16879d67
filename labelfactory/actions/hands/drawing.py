"""A video with its skeletons drawn."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from labelfactory.actions.landmarks import Landmarks
from labelfactory.core.arrays import Array
from labelfactory.media.streams import video_frames
from labelfactory.media.timeline import Timeline
from labelfactory.report.videos import LONGEST_SIDE, write_video

_BONES = [(0, 1, 2, 3, 4), (0, 5, 6, 7, 8), (9, 10, 11, 12), (13, 14, 15, 16), (0, 17, 18, 19, 20), (5, 9, 13, 17)]
_SIDES = (("left", "#1f6feb"), ("right", "#f0a000"))


def draw_video(video: Path, timeline: Timeline, landmarks: Landmarks, out: Path) -> None:
    def drawn() -> Iterator[tuple[Fraction, Image.Image]]:
        for index, time, frame in video_frames(video, timeline):
            picture = Image.fromarray(frame)
            picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
            _draw(picture, landmarks.points[min(round(time * landmarks.fps), len(landmarks.points) - 1)])
            yield timeline.time(index), picture

    write_video(out, drawn())


def _draw(picture: Image.Image, hands: Array) -> None:
    pen, width = ImageDraw.Draw(picture), max(2, picture.height // 240)
    for points, (name, colour) in zip(hands[..., :2] * picture.size, _SIDES, strict=True):
        if np.isfinite(points).all():
            for chain in _BONES:
                pen.line(points[list(chain)].ravel().tolist(), colour, width)
            for joint in points.tolist():
                pen.circle(joint, width, "white")
            pen.text(
                (points[0] + 4 * width).tolist(),
                name,
                "white",
                ImageFont.load_default(8 * width),
                stroke_width=2,
                stroke_fill=colour,
            )
