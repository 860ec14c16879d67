"""Each video's sampled frames, with their accepted boxes drawn."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import groupby
from pathlib import Path, PurePosixPath

import av
from PIL import Image

from labelfactory.core.errors import UnreadableError
from labelfactory.core.files import atomic_path
from labelfactory.core.outputs import mark_as_output
from labelfactory.core.progress import Advance, Progress
from labelfactory.run.decisions import Decisions
from labelfactory.run.footage import Footage
from labelfactory.run.frames import Frame
from labelfactory.run.job import Source
from labelfactory.run.outcomes import State, in_state
from labelfactory.run.pictures import with_boxes

LONGEST_SIDE = 1920
# FFmpeg's number for the matrix that frames are converted with. Without it, players take HD video for BT.709.
BT_601 = 6
_TICK = Fraction(1, 90_000)


def write_videos(decisions: Decisions, footage: Footage, folder: Path, progress: Progress) -> None:
    """Frames keep their own times, so a video plays at its true speed whatever the sampling."""
    with progress.stage("Drawing videos", decisions.counts.total.frames, "frames") as advance:
        for source, own in groupby(decisions.frames(lambda source, _: source.is_video), key=lambda pair: pair[0]):
            mark_as_output(folder)
            name = f"{PurePosixPath(source.name).stem[:60]}-{source.digest[:10]}{source.copy_tag}.mp4"
            write_video(folder / name, _drawn(source, (frame for _, frame in own), decisions, footage, advance))


def _drawn(
    source: Source, frames: Iterable[Frame], decisions: Decisions, footage: Footage, advance: Advance
) -> Iterator[tuple[Fraction, Image.Image]]:
    names = decisions.job.class_names
    for frame in frames:
        with suppress(UnreadableError):
            picture, boxes = footage.picture(source, frame.index), in_state(frame.boxes, State.ACCEPTED)
            yield frame.time or Fraction(0), with_boxes(picture, boxes, names, min(max(picture.size), LONGEST_SIDE))
        advance(1)


def write_video(path: Path, timed: Iterable[tuple[Fraction, Image.Image]]) -> None:
    with atomic_path(path) as partial, av.open(partial, "w", "mp4") as container:
        stream, start = container.add_stream("libx264", options={"preset": "veryfast"}), None
        stream.codec_context.time_base, stream.codec_context.colorspace = _TICK, BT_601
        for time, picture in timed:
            if start is None:
                # H.264 needs even sides.
                stream.width, stream.height, start = picture.width // 2 * 2, picture.height // 2 * 2, time
            image = av.VideoFrame.from_image(picture)  # type: ignore[no-untyped-call]
            image.pts, image.time_base = round((time - start) / _TICK), _TICK
            container.mux(stream.encode(image))
        container.mux(stream.encode())
