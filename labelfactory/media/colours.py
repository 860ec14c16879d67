"""A video frame's colours as those of an ordinary screen. FFmpeg converts them, as the frame's tags say."""

from functools import lru_cache
from threading import Lock

import av
from av.video.reformatter import ColorPrimaries, Colorspace, ColorTrc, VideoReformatter

from labelfactory.core.arrays import Array
from labelfactory.core.errors import UnreadableError

# Other curves and primaries are so near to BT.709's that players show them as they are.
_OTHER_CURVES = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67, ColorTrc.LINEAR)
_WIDE_PRIMARIES = (ColorPrimaries.BT2020, ColorPrimaries.SMPTE431, ColorPrimaries.SMPTE432)
# Matrices, by their numbers in ITU-T H.273.
_UNSTATED = (2, 3)
_MATRIX_NAMES = {8: "YCgCo", 10: "constant-luminance BT.2020", 14: "ICtCp", 15: "IPT-C2"}
_HD_SIDES = (1280, 720)


def to_rgb(frame: av.VideoFrame, size: tuple[int, int]) -> Array:
    """`size` is the frame's own, or smaller."""
    matrix, width, height = _matrix_of(frame), *size
    if frame.color_trc not in _OTHER_CURVES and frame.color_primaries not in _WIDE_PRIMARIES:
        kernel = None if size == (frame.width, frame.height) else "AREA"
        return frame.to_ndarray(
            width=width, height=height, format="rgb24", src_colorspace=matrix, interpolation=kernel, threads=1
        )
    tags = frame.format.name, frame.colorspace, frame.color_range, frame.color_trc, frame.color_primaries
    reformatter, lock = _reformatter_for(frame.width, frame.height, size, tags)
    with lock:
        return reformatter.reformat(
            frame,
            width,
            height,
            "rgb24",
            src_colorspace=matrix,
            interpolation="AREA",
            dst_color_trc=ColorTrc.BT709,
            dst_color_primaries=ColorPrimaries.BT709,
            threads=1,
        ).to_ndarray()


def require_convertible(frame: av.VideoFrame) -> None:
    try:
        to_rgb(frame, (frame.width, frame.height))
    except (av.FFmpegError, OSError):
        tags = f"matrix {frame.colorspace}, transfer {frame.color_trc} and primaries {frame.color_primaries}"
        name = _MATRIX_NAMES.get(frame.colorspace, tags)
        raise UnreadableError(
            f"its colours are stored as {name}, which FFmpeg cannot convert; save it again as BT.709"
        ) from None


def _matrix_of(frame: av.VideoFrame) -> Colorspace | None:
    """Where the file states none, it is BT.709 for HD as in players. FFmpeg alone would take BT.601 at any size."""
    if frame.colorspace not in _UNSTATED:
        return None
    if frame.color_primaries == ColorPrimaries.BT2020:
        return Colorspace.BT2020
    sides = sorted((frame.width, frame.height), reverse=True)
    return Colorspace.ITU709 if sides[0] >= _HD_SIDES[0] or sides[1] >= _HD_SIDES[1] else Colorspace.ITU601


@lru_cache(maxsize=8)
def _reformatter_for(*_: object) -> tuple[VideoReformatter, Lock]:
    """One for each kind of conversion, since FFmpeg takes seconds to build its table for HDR."""
    return VideoReformatter(), Lock()
