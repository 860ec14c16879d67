"""Any still picture as upright 8-bit RGB."""

import struct

import numpy as np
from pi_heif import register_heif_opener
from PIL import ExifTags, Image

from labelfactory.core.errors import InputError, UnreadableError, raise_if_the_read_failed
from labelfactory.core.remote import Location

PHOTO_SUFFIXES = frozenset(
    {
        ".jpg",
        ".jpeg",
        ".jpe",
        ".jfif",
        ".png",
        ".tif",
        ".tiff",
        ".bmp",
        ".webp",
        ".heic",
        ".heif",
        ".avif",
        ".pgm",
        ".ppm",
    }
)
MAX_MEGAPIXELS = 200

register_heif_opener()
# Pillow's own limit is below ours; `_refuse_oversize` stands in for it, before any pixel is decoded.
Image.MAX_IMAGE_PIXELS = None

_DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, struct.error)

# By EXIF orientation. Pillow's helper also writes the tags back, and fails on any that a camera mistyped.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def photo_size(path: Location) -> tuple[int, int]:
    """The upright size, from the header alone. Raises if the file is no picture, or is over the size limit."""
    try:
        with path.open("rb") as file, Image.open(file) as image:
            _refuse_oversize(path, image)
            # A PNG's `getexif` would decode it, and a TIFF's size is upright already.
            tags = image.getexif() if "exif" in image.info else {}
            on_its_side = tags.get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            return (image.height, image.width) if on_its_side else image.size
    except _DECODING_ERRORS as error:
        raise_if_the_read_failed(error)
        raise UnreadableError("it is not a picture in a known format") from None


def read_photo(path: Location) -> Image.Image:
    try:
        with path.open("rb") as file, Image.open(file) as image:
            _refuse_oversize(path, image)
            image.load()  # A TIFF turns itself here, and drops its tag.
            turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
            upright = _as_rgb(image if turn is None else image.transpose(turn))
    except _DECODING_ERRORS as error:
        raise_if_the_read_failed(error)
        raise UnreadableError(f"the picture cannot be decoded ({error})") from None
    upright.info.clear()
    return upright


def _refuse_oversize(path: Location, image: Image.Image) -> None:
    if image.width * image.height > MAX_MEGAPIXELS * 1_000_000:
        raise InputError(
            f"{path} is {image.width} x {image.height}, over the limit of {MAX_MEGAPIXELS} megapixels. "
            "Shrink it, cut it into pieces, or move it away."
        )


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        image = _deep_to_eight_bits(image)
    if not image.has_transparency_data:
        return image.convert("RGB")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def _deep_to_eight_bits(image: Image.Image) -> Image.Image:
    values = np.nan_to_num(np.asarray(image, np.float32))
    # Machine-vision cameras save 12 bits in a 16-bit file, and dividing those by 65535 would leave black.
    # A true 16-bit picture under 4096 is all but black, so little is risked.
    whites = (1, 255, 65535) if image.mode == "F" else (4095, 65535)
    brightest = float(values.max())
    white = next((white for white in whites if brightest <= white), brightest)
    return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
