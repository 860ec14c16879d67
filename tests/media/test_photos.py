import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from decided import decided_run
from footage import belt_with, difference, save_turned
from PIL import Image

from labelfactory.core.errors import InputError, UnreadableError
from labelfactory.media.photos import photo_size, read_photo

PICTURE, _ = belt_with(("bracket", 10, 10), ("gear", 100, 30), size=(200, 128))
GREY = PICTURE.convert("L")


@pytest.mark.parametrize("orientation", [3, 6, 8])
@pytest.mark.parametrize("suffix", ["jpg", "tif", "png"])
def test_exif_orientation_is_applied_once(tmp_path, orientation, suffix):
    picture = read_photo(save_turned(PICTURE, tmp_path / f"turned.{suffix}", orientation))
    assert difference(picture, PICTURE) < 4
    assert not picture.getexif()


@pytest.mark.parametrize(
    ("name", "saved", "expected"),
    [
        ("upper.JPG", PICTURE, PICTURE),
        ("plain.png", PICTURE, PICTURE),
        ("plain.tiff", PICTURE, PICTURE),
        ("plain.bmp", PICTURE, PICTURE),
        ("plain.webp", PICTURE, PICTURE),
        ("cmyk.jpg", PICTURE.convert("CMYK"), PICTURE),
        ("palette.png", PICTURE.quantize(), PICTURE),
        ("alpha.png", PICTURE.convert("RGBA"), PICTURE),
        ("grey.jpg", GREY, GREY),
        ("16-bit.png", Image.fromarray(np.asarray(GREY, np.uint16) * 257), GREY),
        ("16-bit.tif", Image.fromarray(np.asarray(GREY, np.uint16) * 257), GREY),
        ("12-bit.png", Image.fromarray(np.asarray(GREY, np.uint16) * 16), GREY),
        ("float.tif", Image.fromarray(np.asarray(GREY, np.float32) / 255), GREY),
    ],
)
def test_every_kind_of_picture_reads_as_the_same_rgb(tmp_path, name, saved, expected):
    saved.save(tmp_path / name)
    picture = read_photo(tmp_path / name)
    assert picture.mode == "RGB"
    assert difference(picture, expected.convert("RGB")) < 4


def test_heic_is_read():
    # The decoder that labelfactory ships cannot encode, so this file is PICTURE, saved once with pillow-heif.
    assert difference(read_photo(Path(__file__).with_name("belt.heic")), PICTURE) < 4


def test_hidden_colour_under_transparency_stays_hidden(tmp_path):
    Image.new("RGBA", (8, 8), (255, 0, 0, 0)).save(tmp_path / "clear.png")
    assert read_photo(tmp_path / "clear.png").getpixel((4, 4)) == (255, 255, 255)


def png_claiming(path, width, height):
    Image.new("1", (8, 8)).save(path)
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    return path


@pytest.mark.parametrize("reader", [photo_size, read_photo])
def test_over_200_megapixels_is_refused_from_the_header(tmp_path, reader):
    with pytest.raises(InputError, match="limit of 200 megapixels") as refusal:
        reader(png_claiming(tmp_path / "huge.png", 15_000, 14_000))
    assert not isinstance(refusal.value, UnreadableError)


def test_under_200_megapixels_is_allowed(tmp_path):
    assert photo_size(png_claiming(tmp_path / "large.png", 14_000, 14_000)) == (14_000, 14_000)


def test_half_a_jpeg_is_unreadable(tmp_path):
    PICTURE.save(tmp_path / "half.jpg")
    (tmp_path / "half.jpg").write_bytes((tmp_path / "half.jpg").read_bytes()[:2000])
    with pytest.raises(UnreadableError):
        read_photo(tmp_path / "half.jpg")


def test_a_mistyped_exif_tag_does_not_stop_the_turn(tmp_path):
    exif = Image.Exif()
    exif.update({0x0112: 3, 0x0128: 2})
    resolution_unit_as_text = exif.tobytes().replace(b"\x01\x28\x00\x03", b"\x01\x28\x00\x02")
    PICTURE.rotate(180).save(tmp_path / "a.jpg", exif=resolution_unit_as_text)
    assert difference(read_photo(tmp_path / "a.jpg"), PICTURE) < 4


@pytest.mark.parametrize(("second", "is_lost"), [(PICTURE, True), (PICTURE.resize((50, 32)), False)])
def test_a_tiffs_further_pages_are_reported_unless_they_are_previews(tmp_path, second, is_lost):
    (tmp_path / "media").mkdir()
    PICTURE.save(tmp_path / "media" / "stack.tif", save_all=True, append_images=[second])
    counts = decided_run(tmp_path, lambda *_: []).decisions().counts
    assert (counts.total.frames, "first of its 2 pages" in counts.problems.get("stack.tif", "")) == (1, is_lost)
