"""Each video's sampled frames, with their accepted boxes, their tracks and what has been counted."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import groupby
from pathlib import Path, PurePosixPath

import av
from PIL import Image, ImageDraw, ImageFont

from labelfactory.core.errors import UnreadableError
from labelfactory.core.files import atomic_path
from labelfactory.core.outputs import mark_as_output
from labelfactory.core.progress import Progress
from labelfactory.run.counted import CountedFrame, counted_frames
from labelfactory.run.decisions import Decisions
from labelfactory.run.footage import Footage
from labelfactory.run.pictures import distinct_colour, shrunk, within_roi
from labelfactory.tracking.places import Place

LONGEST_SIDE = 1920
# FFmpeg's number for the matrix that frames are converted with. Without it, players take HD video for BT.709.
BT_601 = 6
_PLACE_COLOUR = "#ffe600"
_TICK = Fraction(1, 90_000)


def write_videos(
    decisions: Decisions, places: Sequence[Place], footage: Footage, folder: Path, progress: Progress
) -> None:
    """Frames keep their own times, so a video plays at its true speed whatever the sampling."""
    with progress.stage("Drawing videos", decisions.counts.total.frames, "frames") as advance:

        def drawn(frames: Iterable[CountedFrame]) -> Iterator[tuple[Fraction, Image.Image]]:
            for own in frames:
                with suppress(UnreadableError):
                    picture = within_roi(footage.picture(own.source, own.frame.index), own.source, own.frame.boxes)
                    yield own.frame.time or Fraction(0), _drawn(picture, own, places, decisions.job.class_names)
                advance(1)

        for source, frames in groupby(counted_frames(decisions, places, footage), key=lambda own: own.source):
            mark_as_output(folder)
            name = f"{PurePosixPath(source.name).stem[:60]}-{source.digest[:10]}{source.copy_tag}.mp4"
            write_video(folder / name, drawn(frames))


def _drawn(picture: Image.Image, own: CountedFrame, places: Sequence[Place], class_names: Sequence[str]) -> Image.Image:
    small = shrunk(picture, LONGEST_SIDE)
    scale, pen, height = small.width / picture.width, ImageDraw.Draw(small), max(13, small.height // 45)
    font = ImageFont.load_default(height)

    def write(text: str, left: float, top: float, colour: str) -> None:
        width = font.getlength(text) + 6
        left, top = min(max(left, 0), small.width - width), min(max(top, 0), small.height - height - 4)
        pen.rectangle((left, top, left + width, top + height + 4), colour)
        pen.text((left + 3, top + 1), text, "black", font)

    # The built-in font has Latin letters only.
    names = [name if name.isascii() else f"class {number}" for number, name in enumerate(class_names)]
    for box, class_id, track in zip(own.boxes.xyxy * scale, own.boxes["class_id"], own.boxes["track"], strict=True):
        pen.rectangle(box.tolist(), outline=(colour := distinct_colour(track)), width=2)
        write(f"{names[class_id]} " * (len(names) > 1) + f"#{track}", box[0], box[1] - height - 4, colour)
    for number, place in enumerate(places):
        points, name = place.points * scale, place.name if place.name.isascii() else f"place {number + 1}"
        pen.line([*points.ravel().tolist(), *points[0].tolist()], _PLACE_COLOUR, 2)
        left, top = points[points[:, 1].argmax()]
        write(name, left, top, _PLACE_COLOUR)
        counts = {event: own.totals.count(place.name, event) for event in (place.event(True), place.event(False))}
        totals = ", ".join(f"{count} {event.removeprefix('cross ')}" for event, count in counts.items())
        write(f"{name}: {totals}", 4, 4 + number * (height + 6), "white")
    return small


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
