"""Values of more than eight bits as eight."""

from collections.abc import Iterator
from itertools import takewhile
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps
from PIL.TiffImagePlugin import TiffImageFile

from labelfactory.core.arrays import Array
from labelfactory.core.errors import UnreadableError

FULL_WHITE = 65535
# Machine-vision cameras save 10, 12 or 14 bits unscaled in 16, and dividing those by 65535 would leave black.
_WHITES = (1023, 4095, 16383, FULL_WHITE)
# Filters and exposure fusion leave some values of a picture from 0 to 1 above 1.
_FLOAT_HEADROOM = 4
# 16-bit colours that all have a lower high byte may be narrow.
_NARROW_HIGH_BYTE = 65
_UNREAD_LAYOUT = "its 16-bit colours are in a layout that cannot be read, such as separate planes; save it again as PNG"


def white_of(values: Array) -> float:
    """The top of the narrowest usual range that holds the values, for a file that does not state its own."""
    brightest = float(values.max())
    if values.dtype.kind == "f":
        if brightest <= 255:
            return 1 if brightest <= _FLOAT_HEADROOM else 255
    elif 128 <= brightest <= 255:
        return 255  # Anything darker stays dark, so that the noise of a black frame is not stretched.
    elif not (values % 257).any():
        return FULL_WHITE  # Eight bits that were widened, however dark they are.
    return next((white for white in _WHITES if brightest <= white), brightest)


def to_eight_bits(values: Array, white: float) -> Array:
    return np.asarray((values.astype(np.float32) * (255 / white)).round().clip(0, 255), np.uint8)


def png_chunks(file: IO[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """Each chunk's type and first bytes, which Pillow does not keep."""
    at = 8
    while file.seek(at) and len(head := file.read(32)) >= 12:
        length = int.from_bytes(head[:4])
        yield head[4:8], head[8 : 8 + length]
        at += length + 12


def stated_depth(image: ImageFile.ImageFile, file: IO[bytes]) -> tuple[int, int | None]:
    """The bits that a value is stored in, and the greatest value, where the header gives one."""
    if image.format == "PNG":
        chunks = dict(takewhile(lambda chunk: chunk[0] != b"IDAT", png_chunks(file)))
        significant = chunks.get(b"sBIT", b"")[:3]
        return chunks[b"IHDR"][8], _if_narrow(2 ** max(significant, default=16) - 1)
    if isinstance(image, TiffImageFile):
        bits = int(np.max(image.tag_v2.get(ExifTags.Base.BitsPerSample, 1)))
        in_planes = len(image.getbands()) > 1 and image.tag_v2.get(ExifTags.Base.PlanarConfiguration) == 2
        if bits == 16 and in_planes and image.tile[0].codec_name == "raw":  # Pillow would take each byte for a pixel.
            raise UnreadableError(_UNREAD_LAYOUT)
        return bits, _if_narrow(int(np.max(image.tag_v2.get(ExifTags.Base.MaxSampleValue, 2**bits - 1))))
    if image.format == "PPM" and image.tile[0].codec_name != "raw" and isinstance(own := image.tile[0].args, tuple):
        # Pillow scales by the header's maximum, so only the widest can leave the values narrow.
        return (16, None) if own[-1] == FULL_WHITE else (8, FULL_WHITE)
    return 8, None


def _if_narrow(maximum: int) -> int | None:
    """Many programs state the full range, or the brightest value. Neither tells the depth."""
    return maximum if maximum in [2**bits - 1 for bits in range(8, 16)] else None


def in_eight_bits(image: Image.Image, file: IO[bytes], bits: int, maximum: int | None) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        values = np.asarray(image)
        if image.mode == "F":
            values = np.nan_to_num(values, posinf=0, neginf=0)
        grey = _scaled(values, maximum)
        # Pillow inverts a TIFF whose white is zero only at eight bits or fewer.
        is_inverted = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0
        return ImageOps.invert(grey) if is_inverted else grey
    if bits != 16 or image.mode not in ("RGB", "RGBA") or np.asarray(image)[..., :3].max() >= _NARROW_HIGH_BYTE:
        return image
    import cv2  # Pillow keeps only the high byte of each colour.

    file.seek(0)
    bgr = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if bgr is None or bgr.ndim != 3 or not _agree(bgr[..., 2::-1], np.asarray(image)[..., :3]):
        raise UnreadableError(_UNREAD_LAYOUT)
    colour = _scaled(bgr[..., 2::-1], maximum)
    if image.mode == "RGBA":
        colour.putalpha(_scaled(bgr[..., -1], maximum))
    return colour


def _agree(values: Array, high_bytes: Array) -> bool:
    return values.shape == high_bytes.shape and bool((np.abs((values >> 8).astype(np.int16) - high_bytes) <= 1).all())


def _scaled(values: Array, maximum: int | None) -> Image.Image:
    if not maximum or values.dtype.kind == "f":
        return Image.fromarray(to_eight_bits(values, white_of(values)))
    # A PNG should widen its significant bits to the whole range, and not every camera does.
    return Image.fromarray(to_eight_bits(values, maximum if values.max() <= maximum else FULL_WHITE))
