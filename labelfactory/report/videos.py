"""Each video's sampled frames, with their accepted boxes drawn."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import groupby
from pathlib import Path, PurePosixPath

import av

from labelfactory.core.errors import UnreadableError
from labelfactory.core.files import OUTPUT_MARKER, atomic_path, write_atomically
from labelfactory.core.progress import Advance, Progress
from labelfactory.report.pictures import with_boxes
from labelfactory.run.decisions import Decisions
from labelfactory.run.footage import Footage
from labelfactory.run.frames import Frame
from labelfactory.run.job import Source
from labelfactory.run.outcomes import State, in_state

_LONGEST_SIDE = 1920
_TICK = Fraction(1, 90_000)


def write_videos(decisions: Decisions, footage: Footage, folder: Path, progress: Progress) -> None:
    """Frames keep their own times, so a video plays at its true speed whatever the sampling."""
    with progress.stage("Drawing videos", decisions.counts.total.frames, "frames") as advance:
        for source, own in groupby(decisions.frames(lambda source, _: source.is_video), key=lambda pair: pair[0]):
            write_atomically(folder / OUTPUT_MARKER, "")
            name = f"{PurePosixPath(source.name).stem[:60]}-{source.digest[:10]}{source.copy_tag}.mp4"
            with atomic_path(folder / name) as partial:
                _write(partial, source, (frame for _, frame in own), decisions.job.class_names, footage, advance)


def _write(
    path: Path, source: Source, frames: Iterable[Frame], names: Sequence[str], footage: Footage, advance: Advance
) -> None:
    with av.open(path, "w", "mp4") as container:
        stream, start = container.add_stream("libx264", options={"preset": "veryfast"}), None
        stream.codec_context.time_base = _TICK
        for frame in frames:
            with suppress(UnreadableError):
                picture = footage.picture(source, frame.index)
                drawn = with_boxes(
                    picture, in_state(frame.boxes, State.ACCEPTED), names, min(max(picture.size), _LONGEST_SIDE)
                )
                if start is None:
                    # H.264 needs even sides.
                    stream.width, stream.height, start = drawn.width // 2 * 2, drawn.height // 2 * 2, frame.time or 0
                image = av.VideoFrame.from_image(drawn)  # type: ignore[no-untyped-call]
                image.pts, image.time_base = round(((frame.time or 0) - start) / _TICK), _TICK
                container.mux(stream.encode(image))
            advance(1)
        container.mux(stream.encode())
