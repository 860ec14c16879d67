"""Chosen frames of a video, as upright RGB with square pixels."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from fractions import Fraction
from functools import cached_property

import av
import numpy as np
from av.sidedata.sidedata import Type
from PIL import Image, ImageOps

from labelfactory.core.arrays import Array, spread
from labelfactory.core.remote import Location
from labelfactory.media.colours import to_rgb
from labelfactory.media.depth import FULL_WHITE, to_eight_bits, white_of
from labelfactory.media.timeline import Timeline, decode, open_video

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".avi", ".webm", ".mts", ".m2ts", ".ts", ".mpg", ".mpeg", ".wmv", ".asf", ".flv"}
    | {".3gp", ".mxf", ".h264", ".h265", ".hevc", ".mjpeg", ".264", ".265", ".dav", ".vob", ".ogv"}
)

# Nearer than this, decoding onward is cheaper than going back to a keyframe.
_SEEK_BEYOND_FRAMES = 250
# So many frames of a 16-bit video say how many of the bits it uses.
_FRAMES_FOR_DEPTH = 16

# The signs of a display matrix's a, b, c and d, and the turn that they ask for.
_TURNS = {
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}
_ON_ITS_SIDE = {turn for signs, turn in _TURNS.items() if not signs[0]}


class RawFrame:
    """A decoded frame. Converting it to RGB costs as much as decoding did, so that waits until it is asked for."""

    def __init__(
        self, frame: av.VideoFrame, pixel_aspect: Fraction, turn: Image.Transpose | None, white: float
    ) -> None:
        self._frame, self._turn, self._white = frame, turn, white
        self._unturned = round(frame.width * pixel_aspect), frame.height
        self.size: tuple[int, int] = self._unturned[::-1] if self._turn in _ON_ITS_SIDE else self._unturned

    def picture(self) -> Image.Image:
        image = self._converted((self._frame.width, self._frame.height))
        is_square = image.size == self._unturned
        return self._upright(image if is_square else image.resize(self._unturned, Image.Resampling.BICUBIC))

    def reduced(self, scale: float) -> Image.Image:
        """Shrink it first, so that only the few pixels that are left get converted."""
        width, height = (max(1, round(side * scale)) for side in self._unturned)
        return self._upright(self._converted((width, height)))

    def _converted(self, size: tuple[int, int]) -> Image.Image:
        if self._white == FULL_WHITE:
            return Image.fromarray(to_rgb(self._frame, size))
        image = Image.fromarray(to_eight_bits(_deep_values(self._frame), self._white))
        return image.resize(size, Image.Resampling.BOX).convert("RGB")

    def _upright(self, image: Image.Image) -> Image.Image:
        return image if self._turn is None else image.transpose(self._turn)


def fitted(picture: Image.Image, size: tuple[int, int]) -> Image.Image:
    """For work that compares frames, in a video whose size changes. Bars keep it undistorted."""
    return picture if picture.size == size else ImageOps.pad(picture, size)


def _may_be_narrow(frame: av.VideoFrame) -> bool:
    return frame.format.name.startswith(("gray16", "rgb48", "bgr48", "rgba64", "gbrp16"))


def _deep_values(frame: av.VideoFrame) -> Array:
    return frame.to_ndarray(format="gray16le" if frame.format.name.startswith("gray") else "rgb48le", threads=1)


def turn_of(frame: av.VideoFrame) -> Image.Transpose | None:
    if (matrix := frame.side_data.get(Type.DISPLAYMATRIX)) is None:
        return None
    a, b, _, c, d = np.sign(np.round(np.frombuffer(bytes(matrix), np.int32)[:5] / 65536)).astype(int).tolist()
    return _TURNS.get((a, b, c, d))


class VideoReader:
    """Keeps its place between calls, so reading in rising order decodes the file once."""

    def __init__(self, path: Location, timeline: Timeline, wanted: Sequence[int] | None = None) -> None:
        """If `wanted` lists the only frames that will be asked for, fewer of the others are decoded."""
        self.path, self.timeline = path, timeline
        self._wanted = set(timeline.stamps[[0, *wanted]].tolist()) if wanted and timeline.seekable else None
        self._asked = 0
        # Joined transport streams may have a shape of pixel for each size, which only the decoder follows.
        self._aspects: dict[tuple[int, int], Fraction] = {}
        self._open()
        self._advance()
        # A turn that is in the video's own stream comes with its keyframes only.
        self._first_turn = turn_of(self._frame) if self._frame else None

    def read(self, index: int) -> Image.Image | None:
        """Return frame `index`, or None where it cannot be decoded."""
        raw_frame = self.raw_frame(index)
        return raw_frame.picture() if raw_frame else None

    def raw_frame(self, index: int) -> RawFrame | None:
        if (frame := self._decoded(index)) is None:
            return None
        aspect = self._aspects.get((frame.width, frame.height)) or self._stream.sample_aspect_ratio or Fraction(1)
        turn, white = turn_of(frame), self._white if _may_be_narrow(frame) else FULL_WHITE
        return RawFrame(frame, aspect, self._first_turn if turn is None else turn, white)

    def close(self) -> None:
        self._container.close()

    @cached_property
    def _white(self) -> float:
        """One for the whole video, so that a dark frame is not brightened by itself."""
        with closing(VideoReader(self.path, self.timeline)) as reader:
            frames = filter(None, map(reader._decoded, spread(len(self.timeline), _FRAMES_FOR_DEPTH)))
            whites = [white_of(values) for values in map(_deep_values, frames) if values.any()]
        return max(whites, default=FULL_WHITE)

    def _decoded(self, index: int) -> av.VideoFrame | None:
        if index < self._asked or (self.timeline.seekable and index > self._at + _SEEK_BEYOND_FRAMES):
            self._go_before(index)
        self._asked = index
        while self._at < index:
            self._advance()
        if self._at != index or self._frame is None or self._frame.is_corrupt:
            return None
        return self._frame

    def _open(self) -> None:
        self._container, self._stream = open_video(self.path)
        self._stream.thread_type = "AUTO"
        self._restart_decoding()

    def _restart_decoding(self) -> None:
        # In HEVC, a frame that is marked as no reference may still be one for a higher layer.
        wanted = self._wanted if self._stream.codec.canonical_name == "h264" else None
        self._frames: Iterator[av.VideoFrame] = decode(self._container, self._stream, wanted)
        self._frame: av.VideoFrame | None = None
        self._at = -1

    def _advance(self) -> None:
        self._frame = next(self._frames, None)
        if self._frame is not None and self._container.format.name == "mpegts":
            decoder = self._stream.codec_context
            self._aspects.setdefault((decoder.width, decoder.height), decoder.sample_aspect_ratio or Fraction(1))
        if self._frame is None:
            self._at = len(self.timeline)
        elif not self.timeline.seekable:
            self._at += 1
        elif self._frame.pts is not None:
            position = int(np.searchsorted(self.timeline.stamps, self._frame.pts))
            if position < len(self.timeline) and self.timeline.stamps[position] == self._frame.pts:
                self._at = position
            else:
                self._frame = None

    def _go_before(self, index: int) -> None:
        # Transport streams land after the asked time, so step back until a seek lands in time.
        back = 0
        while self.timeline.seekable and index - back > 0:
            with suppress(av.FFmpegError):
                self._container.seek(int(self.timeline.stamps[index - back]), stream=self._stream)
                self._restart_decoding()
                self._advance()
                if self._frame is not None and self._frame.key_frame and self._at <= index:
                    return
            back = max(32, 4 * back)
        self.close()
        self._open()
