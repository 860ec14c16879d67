"""Generated videos and pictures."""

from fractions import Fraction

import av
import numpy as np
from PIL import Image

from labelfactory.demo.parts import draw_belt, draw_thing, lay

BITS = 10


def numbered(index, size=(160, 96)):
    """A frame whose bars spell its index, so that any decoded frame can say which it is."""
    pixels = np.full((size[1], size[0], 3), 128, np.uint8)
    for bit in range(BITS):
        pixels[: size[1] // 2, bit * size[0] // BITS : (bit + 1) * size[0] // BITS] = 235 if index >> bit & 1 else 20
    return Image.fromarray(pixels)


def number_of(picture):
    row = np.asarray(picture.convert("L"))[picture.height // 4]
    return sum(int(row[(2 * bit + 1) * picture.width // (2 * BITS)] > 128) << bit for bit in range(BITS))


def write_video(
    path,
    frames,
    rate=10,
    codec="libx264",
    stamps=None,
    pixels="yuv420p",
    options=None,
    muxer=None,
    audio=False,
    prepare=None,
):
    """`stamps` are in milliseconds. `prepare` may change the stream before it is written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=muxer or {}) as container:
        sound = container.add_stream("aac", rate=8000, layout="mono") if audio else None
        quiet = {"x265-params": "log-level=none"} if codec == "libx265" else {}
        stream = container.add_stream(codec, rate=rate, options=quiet | (options or {}))
        stream.width, stream.height = frames[0].size
        stream.pix_fmt = pixels
        if stamps is not None:
            stream.codec_context.time_base = Fraction(1, 1000)
        if prepare:
            prepare(stream)
        if sound:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * 9), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux([*sound.encode(silence), *sound.encode()])
        for index, picture in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.asarray(picture))
            frame.pts, frame.time_base = (
                (index, 1 / Fraction(rate)) if stamps is None else (stamps[index], Fraction(1, 1000))
            )
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def belt_with(*things, size=(640, 384), seed=0, side=84):
    """Each thing is (kind, left, top). Returns the picture and their boxes."""
    random = np.random.default_rng(seed)
    belt = draw_belt(size, random)
    return belt, [lay(belt, draw_thing(kind, side, random), left, top) for kind, left, top in things]


def save_turned(picture, path, orientation, **options):
    """Save as a camera does: the pixels on their side, and an EXIF tag that says how to turn them back."""
    turn = {3: Image.Transpose.ROTATE_180, 6: Image.Transpose.ROTATE_90, 8: Image.Transpose.ROTATE_270}[orientation]
    exif = Image.Exif()
    exif[0x0112] = orientation
    picture.transpose(turn).save(path, exif=exif, **options)
    return path


def difference(first, second):
    assert first.size == second.size
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


def overlap(first, second):
    """The IoU of two masks."""
    return (first & second).sum() / (first | second).sum()
