"""When each frame of a video is shown, found from its packets where they can be trusted."""

import io
from array import array
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.format import Flags
from av.stream import Disposition
from av.video.stream import VideoStream

from labelfactory.core.arrays import Array
from labelfactory.core.errors import InputError, UnreadableError, raise_if_the_read_failed
from labelfactory.core.hardware import allotted_cores
from labelfactory.core.remote import Location
from labelfactory.core.times import parse_time
from labelfactory.media.colours import require_convertible

_RATE_WHEN_UNSTATED = Fraction(25)
# From here up, what a header states is the rate of its clock, and not of its frames.
MAX_RATE = 1000
_UNSTAMPED = np.iinfo(np.int64).min
# So many spans between timestamps say more than a stated rate. One that is off by this share is not a usual one.
_MIN_SPANS, _UNEVEN = 3, 0.5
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
    # When its tags say that it was made, in seconds since 1970.
    created_s: float | None = None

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


def decode(
    container: InputContainer, stream: VideoStream, wanted: Container[int] | None = None
) -> Iterator[av.VideoFrame]:
    """Yield what can be decoded from the current position, passing over broken packets.

    A frame whose stamp is not `wanted` may be left out, if no other is predicted from it.
    """
    for packet in packets_of(container, stream):
        if wanted is not None:
            stream.codec_context.skip_frame = "DEFAULT" if packet.pts is None or packet.pts in wanted else "NONREF"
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
        stamps, created_s = scan.stamps, _created_s(container)
        # AVI stores decoding order only, and paired fields are two packets to a frame.
        trusted = not (container.format.name == "avi" and reorders) and not first.interlaced_frame
        if stamps is not None and trusted and first.pts is not None and first.pts in stamps and stream.time_base:
            is_guessed = _is_raw(container) and len(stamps) > 1 and not _stated_rate(container, stream)
            damage = _with_guess(scan.damage) if is_guessed else scan.damage
            return Timeline(stamps[stamps >= first.pts], stream.time_base, True, damage, created_s)
    return replace(_count_frames(path, scan), created_s=created_s)


def packets_of(container: InputContainer, stream: VideoStream) -> "Iterator[av.Packet[VideoStream]]":
    try:
        yield from (packet for packet in container.demux(stream) if packet.size)
    except (av.FFmpegError, IndexError):
        return


def _scan_packets(container: InputContainer, stream: VideoStream) -> _Scan:
    stamps, usable, end, last_dts = array("q"), True, 0, None
    corrupt, leaps = list[int](), []
    can_be_joined = container.format.name == "mpegts"
    for number, packet in enumerate(packets_of(container, stream)):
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
    elif container.format.name == "mpeg":
        return ""  # It states no duration, and FFmpeg's estimate is rough.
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
        stamps = np.fromiter(
            (_UNSTAMPED if own.pts is None else own.pts for own in decode(container, stream)), np.int64
        )
        rate, base, count = _stated_rate(container, stream), stream.time_base, np.arange(len(stamps))
        if base and not _is_raw(container):
            is_avi = container.format.name == "avi"
            # AVI's times are in decoding order. They serve only to show where the recorder dropped frames.
            steps = _steps(np.sort(stamps) if is_avi else stamps, float(1 / (rate * base)) if rate else None)
            usual = np.median(steps[steps > 0]) if (steps > 0).any() else 0
            if usual and (steps.max() > 2 * usual if is_avi else (steps < 0).mean() < _MAX_RESTART_SHARE):
                # Carry on after a restart of the clock, and part repeated times by one tick.
                steps[(steps < is_avi) | np.isin(stamps[1:], scan.leaps)] = usual
                ticks = np.concatenate([[0], steps.cumsum()]).round().astype(np.int64)
                return Timeline(np.maximum.accumulate(ticks - count) + count, base, seekable=False, damage=scan.damage)
        damage = scan.damage if rate or len(stamps) < 2 else _with_guess(scan.damage)
        return Timeline(count, 1 / (rate or _RATE_WHEN_UNSTATED), seekable=False, damage=damage)


def _steps(stamps: Array, stated_step: float | None) -> Array:
    """The ticks from each frame to the next. MPEG's streams need stamp only a frame or two in each second.

    The others share the time between two stamps evenly. If it is far from their usual time, the clock has paused or
    restarted, and that is taken to be just before the later stamp.
    """
    stamped = np.flatnonzero(stamps != _UNSTAMPED)
    if len(stamped) < len(stamps):  # FFmpeg may give a stamp to the frame before its own as well.
        values, counts = np.unique(stamps[stamped], return_counts=True)
        stamped = stamped[np.isin(stamps[stamped], values[counts == 1])]
    spans, frames = np.diff(stamps[stamped]), np.diff(stamped)
    if not len(each := (spans / frames)[spans > 0]):
        return np.zeros(0)
    usual = stated_step if stated_step and len(each) < _MIN_SPANS else float(np.median(each))
    steps, is_even = np.full(len(stamps) - 1, usual), np.abs(spans / frames / usual - 1) < _UNEVEN
    steps[stamped[0] : stamped[-1]] = np.repeat(np.where(is_even, spans / frames, usual), frames)
    steps[stamped[1:][~is_even] - 1] = (spans - (frames - 1) * usual)[~is_even]
    return steps


def _is_raw(container: InputContainer) -> bool:
    """A stream with no container has no clock. FFmpeg makes up its times, and its mean rate."""
    return bool(Flags(container.format.flags) & Flags.no_timestamps) or container.format.name.endswith("_pipe")


def _stated_rate(container: InputContainer, stream: VideoStream) -> Fraction | None:
    of_container = [] if _is_raw(container) else [stream.guessed_rate, stream.average_rate]
    # From the few timestamps of MPEG's streams, FFmpeg may guess any rate.
    rates = [stream.codec_context.framerate] * (container.format.name != "avi") + of_container
    return next((rate for rate in rates if rate and rate < MAX_RATE), None)


def _with_guess(damage: str) -> str:
    return f"{damage}, and " * bool(damage) + (
        f"it has no timestamps and states no frame rate, so its times rest on a guess of {_RATE_WHEN_UNSTATED} frames "
        "a second. Give the true rate with `labelfactory retime FILE --fps N --out DIR`"
    )


def _created_s(container: InputContainer) -> float | None:
    with suppress(ValueError, OverflowError):
        tags = {name.casefold(): value for name, value in container.metadata.items()}
        at = datetime.fromisoformat(tags.get("creation_time", ""))
        return at.replace(tzinfo=at.tzinfo or UTC).timestamp()
    return None
