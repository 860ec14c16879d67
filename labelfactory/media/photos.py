"""Any still picture as upright 8-bit sRGB."""

import io
import struct
from contextlib import suppress
from functools import lru_cache
from typing import IO

from pi_heif import register_heif_opener
from PIL import ExifTags, Image, ImageCms

from labelfactory.core.errors import InputError, UnreadableError, raise_if_the_read_failed
from labelfactory.core.geometry import MAX_MEGAPIXELS
from labelfactory.core.remote import Location
from labelfactory.media.depth import in_eight_bits, png_chunks, stated_depth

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
    """The upright size, mostly from the header. Raises if the file is no picture, or is over the size limit."""
    try:
        with path.open("rb") as file, Image.open(file) as image:
            _refuse_oversize(path, image)
            # A PNG's `getexif` decodes it, to reach tags that come after the pixels.
            if image.format == "PNG" and not _may_be_turned(file):
                return image.size
            # A TIFF's size already follows its own tag, though not its XMP.
            if ExifTags.Base.Orientation in getattr(image, "tag_v2", ()):
                return image.size
            on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            return (image.height, image.width) if on_its_side else image.size
    except _DECODING_ERRORS as error:
        raise_if_the_read_failed(error)
        raise UnreadableError("it is not a picture in a known format") from None


def photo_turn(path: Location) -> Image.Transpose | None:
    """What makes the stored pixels of a readable photo upright."""
    with path.open("rb") as file, Image.open(file) as image:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))


def unread_pages(path: Location) -> str:
    """What is lost by reading only the first page of a TIFF. A second page of another size is a preview."""
    if path.suffix.lower() in (".tif", ".tiff"):
        with suppress(*_DECODING_ERRORS), path.open("rb") as file, Image.open(file) as image:
            size = image.size
            image.seek(1)
            if image.size == size:
                return f"only the first of its {getattr(image, 'n_frames', 2):,} pages is read, so save each as a file"
    return ""


def read_photo(path: Location) -> Image.Image:
    try:
        with path.open("rb") as file, Image.open(file) as image:
            _refuse_oversize(path, image)
            bits, maximum = stated_depth(image, file)
            image.load()  # A TIFF turns itself here, and drops its tag.
            turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
            rgb = _as_srgb(in_eight_bits(image, file, bits, maximum), image.info.get("icc_profile"))
            upright = rgb if turn is None else rgb.transpose(turn)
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


def _may_be_turned(png: IO[bytes]) -> bool:
    keywords = (b"Raw profile type exif", b"XML:com.adobe.xmp", b"exif")
    return any(kind == b"eXIf" or start.startswith(keywords) for kind, start in png_chunks(png))


def _as_srgb(image: Image.Image, profile: object) -> Image.Image:
    with_alpha = image.convert("RGBA") if image.has_transparency_data else None
    mode = {"L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    if isinstance(profile, bytes) and (transform := _transform_from(profile, mode)):
        rgb = transform.apply((with_alpha or image).convert(mode))
    else:
        rgb = (with_alpha or image).convert("RGB")
    if with_alpha is None:
        return rgb
    return Image.composite(rgb, Image.new("RGB", image.size, "white"), with_alpha.getchannel("A"))


@lru_cache(maxsize=8)
def _transform_from(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB itself, and for a profile that is broken or does not fit the picture, which viewers ignore too."""
    with suppress(OSError, ImageCms.PyCMSError):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if not ImageCms.getProfileDescription(source).startswith("sRGB"):
            # Without its cache of one pixel, threads can share a transform.
            return ImageCms.buildTransform(
                source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
            )
    return None
