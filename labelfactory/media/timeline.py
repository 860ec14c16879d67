"""When each frame of a video is shown, found from its packets where they can be trusted."""

import io
from array import array
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from labelfactory.core.arrays import Array
from labelfactory.core.errors import InputError, UnreadableError, raise_if_the_read_failed
from labelfactory.core.hardware import allotted_cores
from labelfactory.core.remote import Location
from labelfactory.core.times import parse_time
from labelfactory.media.colours import require_convertible

_RATE_WHEN_UNSTATED = Fraction(25)
# Timestamps that step back more often than this are in decoding order, and say nothing of display times.
_MAX_RESTART_SHARE = 0.1
# FFmpeg's own limit.
_MAX_DECODER_THREADS = 16
# Where recordings are joined, a longer leap of the clock is a new clock and no pause. FFmpeg's own tool has this limit.
_MAX_PAUSE_AT_A_JOIN_S = 10
# A transport stream's clock has 33 bits. FFmpeg takes a restart far back for an overflow, and adds this.
_CLOCK_OVERFLOW = 2**33
# A transport stream lists its tracks several times in so many bytes.
_TRACK_LIST_WITHIN = 500_000


@dataclass(frozen=True)
class Timeline:
    """Rising timestamps, one a displayed frame, in units of `time_base` seconds."""

    stamps: Array
    time_base: Fraction
    # False where the file's own timestamps cannot name a frame, so frames are counted from the start.
    seekable: bool
    damage: str = ""

    def __len__(self) -> int:
        return len(self.stamps)

    def time(self, index: int) -> Fraction:
        """Seconds from the first displayed frame."""
        return int(self.stamps[index] - self.stamps[0]) * self.time_base

    def at_even_rate(self) -> tuple[float, Array]:
        """The mean frame rate, and the frame that is nearest to each of its ticks."""
        if len(self) == 1:
            return float(_RATE_WHEN_UNSTATED), np.zeros(1, int)
        ticks = np.linspace(self.stamps[0], self.stamps[-1], len(self))
        nearest = np.rint(np.interp(ticks, self.stamps, np.arange(len(self)))).astype(int)
        return float((len(self) - 1) / self.time(len(self) - 1)), nearest


class _Scan(NamedTuple):
    # Sorted, or None if some are missing, repeated or restart.
    stamps: Array | None
    damage: str
    # The timestamps at which the clock leaps ahead, because another recording begins.
    leaps: list[int]


def open_video(path: Location) -> tuple[InputContainer, VideoStream]:
    # A playlist can pose as a video and name other files or addresses; allow none.
    only_this_file = {"protocol_whitelist": "none"}
    try:
        container = av.open(path.open("rb"), "r", options=only_this_file, metadata_errors="replace")
    except (av.FFmpegError, OSError) as error:
        if not isinstance(error, av.FFmpegError):
            raise_if_the_read_failed(error)
        raise UnreadableError("it is not a video in a known format, or its index was cut off") from None
    streams = [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]
    if not streams or streams[0].codec_context is None:
        container.close()
        raise UnreadableError("it holds no video track that can be decoded")
    streams[0].codec_context.thread_count = min(allotted_cores(), _MAX_DECODER_THREADS)
    return container, streams[0]


def decode(container: InputContainer, stream: VideoStream) -> Iterator[av.VideoFrame]:
    """Yield what can be decoded from the current position, passing over broken packets."""
    for packet in _packets(container, stream):
        try:
            yield from stream.decode(packet)
        except av.FFmpegError:
            continue
    try:
        yield from stream.decode(None)
    except av.FFmpegError:
        return


def read_timeline(path: Location) -> Timeline:
    container, stream = open_video(path)
    with container:
        first = next(decode(container, stream), None)
        reorders = stream.codec_context.has_b_frames
    if first is None:
        raise UnreadableError("none of its frames can be decoded")
    require_convertible(first)
    container, stream = open_video(path)
    with container:
        scan = _scan_packets(container, stream)
        if container.format.name == "mpegts" and _changes_track(path):
            scan = scan._replace(damage="it joins recordings with different tracks or codecs, so give them apart")
        stamps = scan.stamps
        # AVI stores decoding order only, and paired fields are two packets to a frame.
        trusted = not (container.format.name == "avi" and reorders) and not first.interlaced_frame
        if stamps is not None and trusted and first.pts is not None and first.pts in stamps and stream.time_base:
            return Timeline(stamps[stamps >= first.pts], stream.time_base, seekable=True, damage=scan.damage)
    return _count_frames(path, scan)


def _packets(container: InputContainer, stream: VideoStream) -> "Iterator[av.Packet[VideoStream]]":
    try:
        yield from (packet for packet in container.demux(stream) if packet.size)
    except (av.FFmpegError, IndexError):
        return


def _scan_packets(container: InputContainer, stream: VideoStream) -> _Scan:
    stamps, usable, end, last_dts = array("q"), True, 0, None
    corrupt, leaps = list[int](), []
    can_be_joined = container.format.name == "mpegts"
    for number, packet in enumerate(_packets(container, stream)):
        # A join breaks the count of a transport stream's packets, so FFmpeg flags a whole frame just before it.
        at_a_join = can_be_joined and packet.is_keyframe and bool(corrupt) and number - corrupt[-1] <= 2
        if at_a_join:
            corrupt.pop()
        if packet.is_corrupt:
            corrupt.append(number)
        if packet.dts is not None and last_dts is not None:
            usable &= packet.dts >= last_dts
            new_clock = at_a_join or (can_be_joined and last_dts < _CLOCK_OVERFLOW <= packet.dts)
            if new_clock and (packet.dts - last_dts) * packet.time_base > _MAX_PAUSE_AT_A_JOIN_S:
                leaps.append(packet.pts or 0)
        last_dts = last_dts if packet.dts is None else packet.dts
        if packet.pts is None:
            usable = False
        elif not packet.is_discard:
            stamps.append(packet.pts)
        end = max(end, (packet.pts or packet.dts or 0) + (packet.duration or 0))
    unique = np.unique(np.array(stamps, np.int64))
    damage = _shortfall(container, stream, end) or ("it is cut short or has broken frames" if corrupt else "")
    usable &= not leaps and len(unique) == len(stamps)
    return _Scan(unique if usable else None, damage, leaps)


def _changes_track(path: Location) -> bool:
    """Whether a transport stream ends with another video track than it begins with. Only one of them gets read."""
    size, tracks = path.stat().st_size, []
    length = min(_TRACK_LIST_WITHIN, size // 3)
    with path.open("rb") as file:
        for start in (0, size - length):
            file.seek(start)
            with (
                suppress(av.FFmpegError),
                av.open(io.BytesIO(file.read(length)), "r", "mpegts", metadata_errors="replace") as piece,
            ):
                tracks.append({(own.id, own.name) for own in piece.streams.video if own.codec_context})
    return len(tracks) == 2 and all(tracks) and tracks[0] != tracks[1]


def _shortfall(container: InputContainer, stream: VideoStream, end: int) -> str:
    base, rate = stream.time_base or Fraction(0), stream.average_rate or _RATE_WHEN_UNSTATED
    if container.format.name == "avi":
        declared = stream.frames * base
    elif container.format.name == "asf" and len(container.streams) > 1:
        return ""  # Each track claims the longest one's duration.
    elif stream.duration:
        declared = stream.duration * base
    else:
        try:
            declared = parse_time(stream.metadata.get("DURATION", "")) - (stream.start_time or 0) * base
        except InputError:
            declared = Fraction(container.duration or 0, av.time_base) if len(container.streams) == 1 else Fraction(0)
    seen = (end - (stream.start_time or 0)) * base
    if declared - seen <= max(3 / rate, Fraction(1, 4)):
        return ""
    return f"it is cut short: {float(seen):.1f} s of {float(declared):.1f} s can be read"


def _count_frames(path: Location, scan: _Scan) -> Timeline:
    container, stream = open_video(path)
    with container:
        stream.thread_type = "AUTO"
        stamps = np.fromiter((frame.pts or 0 for frame in decode(container, stream)), np.int64)
        steps, damage = np.diff(stamps), scan.damage
        if (
            container.format.name != "avi"
            and stream.time_base
            and (steps > 0).any()
            and (steps < 0).mean() < _MAX_RESTART_SHARE
        ):
            # Carry on after a restart of the clock, and part repeated times by one tick.
            steps[(steps < 0) | np.isin(stamps[1:], scan.leaps)] = np.median(steps[steps > 0])
            count = np.arange(len(stamps))
            rising = np.maximum.accumulate(np.concatenate([[0], steps.cumsum()]) - count) + count
            return Timeline(rising, stream.time_base, seekable=False, damage=damage)
        rate = stream.guessed_rate or stream.average_rate or _RATE_WHEN_UNSTATED
        return Timeline(np.arange(len(stamps)), 1 / rate, seekable=False, damage=damage)
