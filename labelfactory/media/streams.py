"""Every frame of a video or a camera, as RGB arrays with their times."""

import time
from collections.abc import Generator
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.errors import InputError, UnreadableError
from labelfactory.media.timeline import Timeline, read_timeline
from labelfactory.media.video import VideoReader, fitted


class StreamFrame(NamedTuple):
    number: int
    # From the first frame.
    time_s: float
    pixels: Array


Stream = Generator[StreamFrame, None, None]


def video_frames(path: Path, timeline: Timeline) -> Stream:
    """All have the size of the first. Frames that cannot be decoded are passed over."""
    size = None
    with closing(VideoReader(path, timeline)) as reader:
        for index in range(len(timeline)):
            if (picture := reader.read(index)) is not None:
                size = size or picture.size
                yield StreamFrame(index, float(timeline.time(index)), np.asarray(fitted(picture, size)))


def camera_frames(number: int) -> Stream:
    import cv2

    camera = cv2.VideoCapture(number)
    try:
        if not camera.isOpened():
            raise InputError(f"Camera {number} cannot be opened. Check that it is plugged in, and not in use.")
        camera.set(cv2.CAP_PROP_BUFFERSIZE, 1)  # A slow reader then skips frames, and does not fall behind.
        started = None
        for index in count():
            delivered, frame = camera.read()
            if not delivered:
                return
            started = started or time.monotonic()
            yield StreamFrame(index, time.monotonic() - started, cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
    finally:
        camera.release()


def open_stream(source: str) -> tuple[str, Stream, str]:
    """`source` is a video's path or a camera's number. Return its name, its frames, and any damage that it has."""
    path = Path(source)
    if source.isdecimal() and not path.is_file():
        return f"camera {source}", camera_frames(int(source)), ""
    if not path.is_file():
        raise InputError(f"{source} is not a file. Give a video, or a camera's number.")
    try:
        timeline = read_timeline(path)
    except UnreadableError as error:
        raise InputError(f"{source} cannot be read: {error}.") from None
    return path.name, video_frames(path, timeline), timeline.damage
