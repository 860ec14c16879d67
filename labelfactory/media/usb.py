"""A camera that is plugged into this machine."""

import re
import time
from collections.abc import Generator
from pathlib import Path

from labelfactory.core.arrays import Array
from labelfactory.core.errors import InputError

_DEVICES = Path("/dev")


def is_camera(source: str) -> bool:
    """A number, or on Linux a device's path. The device may be unplugged."""
    if source.isdecimal():
        return not Path(source).exists()
    return bool(re.fullmatch(rf"{_DEVICES}/(video\d+|v4l/.+)", source)) or Path(source).is_char_device()


def lasting_name(source: str) -> str | int:
    """A camera that is plugged in again may get another number, and another camera its own. Its socket stays."""
    device = _DEVICES / f"video{int(source)}" if source.isdecimal() else Path(source)
    if not device.is_symlink():
        for link in (*sorted(_DEVICES.glob("v4l/by-path/*")), *sorted(_DEVICES.glob("v4l/by-id/*"))):
            if link.resolve() == device.resolve():
                return str(link)
    return int(source) if source.isdecimal() else source


def camera_frames(device: str | int, size: tuple[int, int] | None) -> Generator[tuple[float, Array], None, None]:
    """RGB frames with their times by `time.monotonic`. A camera gives that of its sizes which is nearest to `size`."""
    import cv2

    camera = cv2.VideoCapture(device, cv2.CAP_V4L2) if isinstance(device, str) else cv2.VideoCapture(device)
    try:
        if not camera.isOpened():
            raise InputError("it is unplugged, or in use")
        if size:
            # Uncompressed, USB carries only a few large frames a second. A camera that lacks this format keeps its own.
            camera.set(cv2.CAP_PROP_FOURCC, int.from_bytes(b"MJPG", "little"))
            camera.set(cv2.CAP_PROP_FRAME_WIDTH, size[0])
            camera.set(cv2.CAP_PROP_FRAME_HEIGHT, size[1])
        while (read := camera.read())[0]:
            yield time.monotonic(), cv2.cvtColor(read[1], cv2.COLOR_BGR2RGB)
    finally:
        camera.release()
