"""The frames of a video or a live source, as RGB arrays with their times."""

import time
from collections.abc import Callable, Generator
from contextlib import closing
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.errors import InputError, UnreadableError
from labelfactory.core.progress import SILENT, Progress
from labelfactory.media.live import LiveSource, is_live
from labelfactory.media.timeline import Timeline, read_timeline
from labelfactory.media.video import VideoReader, fitted

# Of a longer time between two frames, nothing is known.
MAX_GAP_S = 5.0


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


def live_frames(source: LiveSource, progress: Progress, is_stopped: Callable[[], bool]) -> Stream:
    """All have the size of the first. It waits through an outage, and reports that as damage."""
    size, number, connection, started, last = None, 0, 0, 0.0, 0.0

    def report(until: float) -> None:
        progress.damaged(f"{source.name} was not watched from {last - started:.1f} s to {until - started:.1f} s.")

    with closing(source.frames()) as frames:
        for frame in filter(None, takewhile(lambda _: not is_stopped(), frames)):
            picture = frame.picture()
            if size is None:
                size, started = picture.size, frame.taken
            elif frame.connection != connection or frame.taken - last > MAX_GAP_S:
                report(frame.taken)
            connection, last = frame.connection, max(last, frame.taken)
            yield StreamFrame(number, last - started, np.asarray(fitted(picture, size)))
            number += 1
        if size and (source.trouble or time.monotonic() - last > MAX_GAP_S):
            report(time.monotonic())


def open_stream(
    source: str,
    progress: Progress = SILENT,
    is_stopped: Callable[[], bool] = lambda: False,
    camera_size: tuple[int, int] | None = None,
) -> tuple[str, Stream, str]:
    """`source` is a video's path or a live source. Return its name, its frames, and any damage that a video has."""
    if is_live(source):
        live = LiveSource(source, progress, camera_size)
        return live.name, live_frames(live, progress, is_stopped), ""
    if not (path := Path(source)).is_file():
        raise InputError(f"{source} is not a file. Give a video, a camera's number or device, or an RTSP address.")
    try:
        timeline = read_timeline(path)
    except UnreadableError as error:
        raise InputError(f"{source} cannot be read: {error}.") from None

    def until_stopped() -> Stream:
        with closing(video_frames(path, timeline)) as frames:
            yield from takewhile(lambda _: not is_stopped(), frames)

    return path.name, until_stopped(), timeline.damage
