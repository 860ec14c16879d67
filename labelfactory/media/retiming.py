"""Copying videos with the frame rate that their owner gives. No picture is encoded again."""

import os
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from labelfactory.core.arrays import Array
from labelfactory.core.errors import InputError, UnreadableError
from labelfactory.core.files import StrPath, atomic_path
from labelfactory.core.outputs import require_absent, require_folder
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.remote import Location
from labelfactory.media.sources import Media, find_media
from labelfactory.media.timeline import MAX_RATE, open_video, packets_of

# So many to a frame, so that the second field of an interlaced one has a time of its own.
_TICKS = 2


def retime(media: Media, fps: float | Fraction, out: StrPath, progress: Progress = SILENT) -> list[Path]:
    """Copy each video into the folder `out`, as an MP4 file of `fps` frames a second. Return the copies."""
    out, rate = Path(out), Fraction(fps).limit_denominator(10_000)
    if not 0 < rate < MAX_RATE:
        raise InputError(f"--fps must lie between 0 and {MAX_RATE:,}.")
    require_folder(out)
    videos = [file for file in find_media(media, skip=[out]) if file.is_video]
    copies = {(out / file.name).with_suffix(".mp4"): file for file in videos}
    if not videos or len(copies) < len(videos):
        raise InputError("Two videos differ only in their endings. Give them apart." if videos else "Give some videos.")
    require_absent(copies, "this command's output")
    with progress.stage("Copying videos", len(copies), "files") as advance:
        for path, file in copies.items():
            try:
                _copy(file.path, path, rate)
            except UnreadableError as error:
                progress.damaged(f"{file.name}: {error}.")
            advance(1)
    return [path for path in copies if path.exists()]


def _copy(original: Location, path: Path, rate: Fraction) -> None:
    shown, tick = _display_ticks(original), 1 / (_TICKS * rate)
    # A packet is decoded before it is shown, and packets are decoded in the order of the file.
    decoded = np.sort(shown[shown >= 0])
    decoded = iter((decoded - (decoded - shown[shown >= 0]).max()).tolist())
    container, stream = open_video(original)
    try:
        with container, atomic_path(path) as partial, av.open(partial, "w", "mp4") as copy:
            track = copy.add_stream_from_template(stream)
            track.time_base = tick
            for packet, at in zip(packets_of(container, stream), shown.tolist(), strict=True):
                if at >= 0:
                    packet.stream, packet.time_base = track, tick
                    packet.pts, packet.dts, packet.duration = at, next(decoded), _TICKS
                    copy.mux(packet)
    except (av.FFmpegError, ValueError) as error:
        if isinstance(error, OSError):
            raise
        raise UnreadableError(f"an MP4 file cannot hold its {stream.name} video") from None
    # That tells `count` which file follows which.
    os.utime(path, ns=(original.stat().st_mtime_ns,) * 2)


def _display_ticks(original: Location) -> Array:
    """When each packet is shown, which only decoding can tell. It is -1 for one that shows nothing."""
    container, stream = open_video(original)
    order, count = list[int | None](), 0
    with container:
        for count, packet in enumerate(packets_of(container, stream), 1):
            packet.pts = packet.dts = count - 1
            try:
                order += [frame.pts for frame in stream.decode(packet)]
            except av.FFmpegError:
                continue
        order += [frame.pts for frame in stream.decode(None)]
    if not (numbers := [number for number in dict.fromkeys(order) if number is not None]):
        raise UnreadableError("none of its frames can be decoded")
    ticks = np.full(count, -1)
    ticks[numbers] = _TICKS * np.arange(len(numbers))
    second_fields = 1 + np.flatnonzero((ticks[1:] < 0) & (ticks[:-1] >= 0))
    ticks[second_fields] = ticks[second_fields - 1] + 1
    return ticks
