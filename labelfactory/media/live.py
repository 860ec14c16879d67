"""A camera or an RTSP stream as it happens: always its newest frame, through any break in the connection."""

import os
import re
import ssl
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from fractions import Fraction
from functools import partial
from math import isinf
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import av
from PIL import Image

from labelfactory.core.errors import InputError
from labelfactory.core.progress import Progress
from labelfactory.media.depth import FULL_WHITE
from labelfactory.media.usb import camera_frames, is_camera, lasting_name
from labelfactory.media.video import RawFrame

PASSWORD_VARIABLE = "LABELFACTORY_STREAM_PASSWORD"
# For rtsps: a file with the certificate to trust, and the name in it, where that is not the address's host.
CERTIFICATE_VARIABLE, HOSTNAME_VARIABLE = "LABELFACTORY_STREAM_CERTIFICATE", "LABELFACTORY_STREAM_HOSTNAME"
_TLS_ADVICE = (
    f" If its certificate is self-signed, save that to a file, and set {CERTIFICATE_VARIABLE} to the file's path."
    f" If the certificate is for another name than this host, set {HOSTNAME_VARIABLE} to that name."
)
# A password may hold any character, so all up to the last @ is taken for it.
_ADDRESS = re.compile(r"(?P<scheme>rtsps?)://((?P<user>[^:]*)(:(?P<password>.*))?@)?(?P<host>[^/?]*)(?P<rest>.*)", re.I)
_SILENCE_S, _FIRST_WAIT_S, _LONGEST_WAIT_S, _TICK_S = 10.0, 0.5, 8.0, 0.25
# If decoding is this far behind, packets are dropped until a keyframe.
_MAX_LAG_S = 1.0
# A packet that took this long to come was not waiting in a buffer. Its lateness is then the camera's clock's.
_AWAITED_S, _CLOCK_SLACK_S = 0.01, 0.3


class LiveFrame(NamedTuple):
    # On the clock of `time.monotonic`.
    taken: float
    # Converting costs as much as decoding, and most frames may be dropped.
    picture: Callable[[], Image.Image]
    # It is another number after each break.
    connection: int = 0


def is_live(source: str) -> bool:
    return bool(_ADDRESS.fullmatch(source)) or is_camera(source)


class LiveSource:
    def __init__(self, source: str, progress: Progress, camera_size: tuple[int, int] | None = None) -> None:
        """`source` is an RTSP address, or a camera's number or device. Only a camera can be asked for a size."""
        self._connect: Callable[[], Generator[LiveFrame, None, None]]
        if found := _ADDRESS.fullmatch(source):
            # Some cameras take their password in the path or the query, so neither is in the name.
            self.name, is_secure = f"{found['scheme'].lower()}://{found['host']}", found["scheme"].lower() == "rtsps"
            self._connect = partial(_rtsp_frames, _url(found), _tls_options() if is_secure else {}, self._count)
            self._advice = "Check its address and password." + _TLS_ADVICE * is_secure
        elif source.isdecimal() or is_camera(source):
            self.name, self._advice = f"camera {source}", "Check that it is plugged in, and that you may use it."
            self._connect = partial(self._camera_frames, lasting_name(source), camera_size)
        else:
            raise InputError("A live source is a camera's number or device, or an address that begins with rtsp://.")
        self._progress, self._changed = progress, threading.Condition()
        self._newest: LiveFrame | Exception | None = None
        # The frames that were sent, whether or not they were decoded, and the connections that gave any.
        self.received = self._connections = 0
        # Why it is lost, for as long as it is.
        self.trouble = ""

    def frames(self) -> Generator[LiveFrame | None, None, None]:
        """Frames that came while the caller was busy are dropped. While none comes, it yields None now and then."""
        stopped = threading.Event()
        reader = threading.Thread(target=self._read, args=[stopped], daemon=True)
        reader.start()
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._newest is not None, _TICK_S)
                    newest, self._newest = self._newest, None
                if isinstance(newest, Exception):
                    raise newest
                yield newest
        finally:
            stopped.set()
            reader.join(_MAX_LAG_S)

    def _read(self, stopped: threading.Event) -> None:
        wait_s = _FIRST_WAIT_S
        while not stopped.is_set():
            try:
                with closing(self._connect()) as frames:
                    for number, frame in enumerate(frames):
                        if stopped.is_set():
                            return
                        if self.trouble:
                            self._progress.say(f"{self.name} is back.")
                        wait_s, self.trouble, self._connections = _FIRST_WAIT_S, "", self._connections + (not number)
                        self._offer(frame._replace(connection=self._connections))
                cause = "it sends no frames"
            except (av.FFmpegError, OSError) as error:
                # Its whole message would give the address.
                cause = "it does not answer" if isinstance(error, av.ExitError) else str(error.strerror)
            except InputError as error:
                cause = str(error)
            except Exception as error:
                return self._offer(error)
            if not self._connections:
                return self._offer(InputError(f"{self.name} cannot be read: {cause}. {self._advice}"))
            if not self.trouble:
                self._progress.say(f"{self.name} is lost ({cause}). Nothing is seen until it is back.")
            self.trouble = self.trouble or cause
            stopped.wait(wait_s)
            wait_s = min(2 * wait_s, _LONGEST_WAIT_S)

    def _camera_frames(self, device: str | int, size: tuple[int, int] | None) -> Generator[LiveFrame, None, None]:
        with closing(camera_frames(device, size)) as frames:
            for taken, pixels in frames:
                if size and not self.received and (given := pixels.shape[1::-1]) != size:
                    self._progress.say(
                        f"{self.name} was asked for {size[0]} x {size[1]}, and gives {given[0]} x {given[1]}. Its view "
                        "may differ from that of your footage, and lines and zones are in these pixels."
                    )
                self._count()
                yield LiveFrame(taken, partial(Image.fromarray, pixels))

    def _count(self) -> None:
        self.received += 1

    def _offer(self, newest: LiveFrame | Exception) -> None:
        with self._changed:
            self._newest = newest
            self._changed.notify()


def _url(found: re.Match[str]) -> str:
    password = unquote(found["password"]) if found["password"] else os.environ.get(PASSWORD_VARIABLE, "")
    login = f"{quote(unquote(found['user']), safe='')}:{quote(password, safe='')}@" if found["user"] else ""
    return f"{found['scheme'].lower()}://{login}{found['host']}{found['rest']}"


def _tls_options() -> dict[str, str]:
    """FFmpeg checks no certificate unless asked, and PyAV's build may not know where this system keeps its roots."""
    if (given := os.environ.get(CERTIFICATE_VARIABLE)) and not Path(given).is_file():
        raise InputError(f"{CERTIFICATE_VARIABLE} is {given}, which is not a file. Check the path, or unset it.")
    chosen = {
        "ca_file": given or ssl.get_default_verify_paths().cafile,
        "verifyhost": os.environ.get(HOSTNAME_VARIABLE),
    }
    return {"tls_verify": "1"} | {name: value for name, value in chosen.items() if value}


def _rtsp_frames(url: str, tls_options: dict[str, str], count: Callable[[], None]) -> Generator[LiveFrame, None, None]:
    """Frames come in bursts, so their times are the camera's own, laid on our clock."""
    # FFmpeg would otherwise hold back the first seconds, to measure the frame rate.
    options = {
        "rtsp_transport": "tcp",
        "allowed_media_types": "video",
        "fpsprobesize": "0",
        "analyzeduration": "200000",
    }
    with av.open(url, options=options | tls_options, timeout=_SILENCE_S) as container:
        for stream in container.streams.video[:1]:
            aspect = stream.sample_aspect_ratio or Fraction(1)
            for packet, offset in _in_time(container.demux(stream), count):
                with suppress(av.InvalidDataError):
                    for frame in packet.decode():
                        if isinstance(frame, av.VideoFrame) and not frame.is_corrupt:
                            # There is no offset until some packet has had a decoding time.
                            taken = time.monotonic() if frame.pts is None or isinf(offset) else frame.time + offset
                            yield LiveFrame(taken, RawFrame(frame, aspect, None, FULL_WHITE).picture)


def _in_time(packets: Iterator[Any], count: Callable[[], None]) -> Iterator[tuple[Any, float]]:
    """Each packet that is worth decoding, with our clock's lead over the camera's."""
    offset, is_behind, asked = float("inf"), False, time.monotonic()
    for packet in packets:
        now = time.monotonic()
        if packet.size:
            count()
        if packet.dts is not None and packet.time_base:
            lead = now - float(packet.dts * packet.time_base)
            has_drifted = now - asked > _AWAITED_S and lead - offset > _CLOCK_SLACK_S
            offset = lead if has_drifted else min(offset, lead)
            is_behind = lead - offset > _MAX_LAG_S or (is_behind and not packet.is_keyframe)
        if not is_behind:
            yield packet, offset
        asked = time.monotonic()
