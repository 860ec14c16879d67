"""Depth, colour, size and orientation, as cameras and editors save them."""

import struct
import zlib
from contextlib import closing
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from av.bitstream import BitStreamFilterContext
from footage import belt_with, difference, number_of, numbered, write_video
from PIL import Image, ImageCms, PngImagePlugin

from labelfactory.core.errors import UnreadableError
from labelfactory.media.photos import photo_size, read_photo
from labelfactory.media.streams import video_frames
from labelfactory.media.ticks import Ticks
from labelfactory.media.timeline import read_timeline
from labelfactory.media.video import VideoReader

PICTURE, _ = belt_with(("bracket", 10, 10), ("gear", 100, 30), size=(200, 128))
SHADES = np.tile(np.linspace(0, 1, 64), (8, 1))
TINTED = np.dstack([SHADES, SHADES[:, ::-1], SHADES / 3])
# What a camera does to the upright picture, for each EXIF orientation.
AS_STORED = dict(enumerate(map(Image.Transpose, (0, 3, 1, 5, 2, 6, 4)), 2))


def levels(shares, white):
    return np.rint(shares * white).astype(np.uint16)


def is_near(picture, shares, within=1):
    wanted = 255 * (shares if shares.ndim == 3 else shares[..., None])
    return np.abs(np.asarray(picture, float) - wanted).max() <= within


def with_chunk(path, kind, content, before):
    png = path.read_bytes()
    at, body = png.index(before) - 4, kind + content
    path.write_bytes(png[:at] + struct.pack(">I", len(content)) + body + struct.pack(">I", zlib.crc32(body)) + png[at:])
    return path


def frames_of(path, indices):
    with closing(VideoReader(path, read_timeline(path))) as reader:
        return [reader.read(index) for index in indices]


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("name", ["grey.png", "grey.tif", "grey.pgm", "colour.png", "colour.tif", "colour.ppm"])
def test_unscaled_data_in_a_16_bit_file_fills_the_range(tmp_path, name, bits):
    shares = SHADES if name.startswith("grey") else TINTED
    cv2.imwrite(tmp_path / name, levels(shares if shares is SHADES else shares[..., ::-1], 2**bits - 1))
    assert is_near(read_photo(tmp_path / name), shares)


def test_a_dark_photo_stays_dark_where_the_file_shows_its_depth(tmp_path):
    dark = SHADES / 8
    Image.fromarray(levels(dark, 255) * 257).save(tmp_path / "widened.png")
    Image.fromarray(levels(dark, 4095)).save(tmp_path / "stated.tif", tiffinfo={281: 4095})
    Image.fromarray(levels(dark, 4095)).save(tmp_path / "stated.png")
    with_chunk(tmp_path / "stated.png", b"sBIT", bytes([12]), before=b"IDAT")
    (tmp_path / "stated.pgm").write_bytes(b"P5 64 8 4095\n" + levels(dark, 4095).astype(">u2").tobytes())
    for path in tmp_path.iterdir():
        assert is_near(read_photo(path), dark), path.name


def test_the_noise_of_a_black_frame_is_not_stretched(tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(0, 40, (8, 8), np.uint16)).save(tmp_path / "black.png")
    assert np.asarray(read_photo(tmp_path / "black.png")).max() <= 10


def test_a_few_floats_out_of_range_do_not_darken_the_rest(tmp_path):
    values = SHADES.astype(np.float32)
    values[0, :3] = np.nan, np.inf, 1.3
    Image.fromarray(values).save(tmp_path / "float.tif")
    assert is_near(np.asarray(read_photo(tmp_path / "float.tif"))[1:], SHADES[1:])


def test_a_colour_profile_is_applied_and_a_broken_one_ignored(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    # The same profile under another name, with its red and green primaries exchanged.
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"gXYZ", b"rXYZ").replace(b"?XYZ", b"gXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "sGRB".encode("utf-16-be"))
    for profile, wanted in ((swapped, (40, 200, 90)), (srgb, (200, 40, 90)), (b"broken", (200, 40, 90))):
        Image.new("RGB", (8, 8), (200, 40, 90)).save(tmp_path / "a.png", icc_profile=profile)
        assert read_photo(tmp_path / "a.png").getpixel((4, 4)) == pytest.approx(wanted, abs=2)


@pytest.mark.parametrize("orientation", AS_STORED)
@pytest.mark.parametrize("suffix", ["jpg", "tif", "png", "webp", "avif"])
def test_size_and_pixels_agree_on_every_orientation(tmp_path, suffix, orientation):
    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    exif[0x0112] = orientation
    PICTURE.transpose(AS_STORED[orientation]).save(path, exif=exif, **{} if suffix == "tif" else {"quality": 95})
    assert photo_size(path) == PICTURE.size
    assert difference(read_photo(path), PICTURE) < 4


def test_size_and_pixels_agree_wherever_the_orientation_is_kept(tmp_path):
    stored, exif, text = PICTURE.transpose(AS_STORED[6]), Image.Exif(), PngImagePlugin.PngInfo()
    exif[0x0112], xmp = 6, b'<rdf:Description tiff:Orientation="6"/>'
    text.add_itxt("XML:com.adobe.xmp", xmp.decode())
    stored.save(tmp_path / "xmp.png", pnginfo=text)
    stored.save(tmp_path / "xmp.jpg", xmp=xmp, quality=95)
    stored.save(tmp_path / "xmp.webp", xmp=xmp, lossless=True)
    stored.save(tmp_path / "xmp.tif", tiffinfo={700: xmp})
    stored.save(tmp_path / "late.png")
    with_chunk(tmp_path / "late.png", b"eXIf", exif.tobytes()[6:], before=b"IEND")
    for path in tmp_path.iterdir():
        assert photo_size(path) == PICTURE.size, path.name
        assert difference(read_photo(path), PICTURE) < 4, path.name


def flat_video(path, size, signal, bits=8, tags=""):
    """One colour, given as the values of its three planes."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 10, {"qp": "0", "preset": "ultrafast", "x264-params": tags})
        (stream.width, stream.height), stream.pix_fmt = size, "yuv420p" if bits == 8 else "yuv420p10le"
        frame = av.VideoFrame(*size, stream.pix_fmt)
        for plane, value in zip(frame.planes, signal, strict=True):
            sample = round(value).to_bytes(1 if bits == 8 else 2, "little")
            plane.update(sample * (plane.buffer_size // len(sample)))
        container.mux([*stream.encode(frame), *stream.encode()])
    return path


@pytest.mark.parametrize(
    ("size", "tags", "red_and_blue"),
    [
        ((1280, 720), "", (0.2126, 0.0722)),
        ((720, 1280), "", (0.2126, 0.0722)),
        ((800, 600), "", (0.299, 0.114)),
        ((1280, 720), "colormatrix=smpte170m", (0.299, 0.114)),
        ((64, 64), "colormatrix=bt709", (0.2126, 0.0722)),
        ((1280, 720), "fullrange=on", (0.2126, 0.0722)),
    ],
)
def test_the_matrix_is_the_stated_one_or_that_of_the_size(tmp_path, size, tags, red_and_blue):
    (red, green, blue), (of_red, of_blue) = np.array((30, 180, 70)) / 255, red_and_blue
    luma = of_red * red + (1 - of_red - of_blue) * green + of_blue * blue
    black, span, chroma = (0, 255, 127.5) if "fullrange" in tags else (16, 219, 112)
    signal = (
        black + span * luma,
        128 + chroma * (blue - luma) / (1 - of_blue),
        128 + chroma * (red - luma) / (1 - of_red),
    )
    path = flat_video(tmp_path / "a.mp4", size, signal, tags=tags)
    with closing(VideoReader(path, read_timeline(path))) as reader:
        for picture in (reader.read(0), reader.raw_frame(0).reduced(0.25)):
            assert picture.getpixel((4, 4)) == pytest.approx((30, 180, 70), abs=3)


# ITU-R BT.2408 gives these signal levels for a white card.
@pytest.mark.parametrize(("transfer", "white"), [("arib-std-b67", 0.75), ("smpte2084", 0.58)])
def test_white_in_hdr_video_is_white(tmp_path, transfer, white):
    tags = f"transfer={transfer}:colorprim=bt2020:colormatrix=bt2020nc"
    (picture,) = frames_of(flat_video(tmp_path / "a.mp4", (64, 64), (64 + 876 * white, 512, 512), 10, tags), [0])
    assert min(picture.getpixel((4, 4))) > 245


def test_colours_that_cannot_be_converted_are_refused_by_name(tmp_path):
    with pytest.raises(UnreadableError, match="YCgCo"):
        read_timeline(flat_video(tmp_path / "a.mp4", (64, 64), (100, 128, 128), tags="colormatrix=YCgCo"))


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("layout", ["gray16le", "gbrp16le"])
def test_a_16_bit_video_has_one_depth_for_dark_and_bright_frames(tmp_path, layout, bits):
    shares = SHADES if layout == "gray16le" else TINTED
    with av.open(tmp_path / "a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 10, width=64, height=8, pix_fmt=layout)
        for light in (0, 0.1, 1):
            frame = av.VideoFrame.from_ndarray(levels(light * shares, 2**bits - 1), layout)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    dark, bright = frames_of(tmp_path / "a.mkv", [1, 2])
    assert is_near(dark, 0.1 * shares, within=2)
    assert is_near(bright, shares, within=2)


def test_a_turn_that_only_keyframes_state_holds_for_every_frame(tmp_path):
    plain = write_video(tmp_path / "plain.mp4", [numbered(index).rotate(-90, expand=True) for index in range(6)])
    with av.open(plain) as source, av.open(tmp_path / "turned.mkv", "w") as turned:
        stream = turned.add_stream_from_template(video := source.streams.video[0])
        tagger = BitStreamFilterContext("h264_metadata=display_orientation=insert:rotate=90", video, stream)
        for packet in (own for read in source.demux(video) if read.size for own in tagger.filter(read)):
            packet.stream = stream
            turned.mux(packet)
    pictures = frames_of(tmp_path / "turned.mkv", range(6))
    assert [(own.size, number_of(own)) for own in pictures] == [((160, 96), index) for index in range(6)]


def recording(tmp_path, first, start_s=0, size=(160, 96), **options):
    frames, stamps = [numbered(first + at, size) for at in range(21)], [1000 * start_s + 100 * at for at in range(21)]
    return write_video(tmp_path / "part.ts", frames, stamps=stamps, **options).read_bytes()


@pytest.mark.parametrize("starts_s", [(0, 0), (30, 0), (5000, 0), (0, 5000)])
def test_joined_recordings_are_whole_and_follow_each_other_whatever_their_clocks(tmp_path, starts_s):
    (path := tmp_path / "a.ts").write_bytes(recording(tmp_path, 0, starts_s[0]) + recording(tmp_path, 21, starts_s[1]))
    timeline = read_timeline(path)
    assert (len(timeline), timeline.damage, timeline.time(41)) == (42, "", Fraction(41, 10))
    assert [number_of(own) for own in frames_of(path, [41, 19, 20, 21])] == [41, 19, 20, 21]


def test_a_lost_packet_is_still_damage(tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (20, 96, 160, 3), np.uint8)
    whole = write_video(path := tmp_path / "a.ts", [*map(Image.fromarray, noise)], options={"sc_threshold": "0"})
    packets = np.frombuffer(whole.read_bytes(), np.uint8).reshape(-1, 188)
    path.write_bytes(np.delete(packets, len(packets) // 2 + np.arange(5), axis=0).tobytes())
    assert "broken frames" in read_timeline(path).damage


@pytest.mark.parametrize("other", [{"muxer": {"mpegts_start_pid": "300"}}, {"codec": "libx265"}])
def test_a_joined_recording_that_is_not_read_is_reported(tmp_path, other):
    (path := tmp_path / "a.ts").write_bytes(recording(tmp_path, 0) + recording(tmp_path, 21, **other))
    assert "different tracks or codecs" in read_timeline(path).damage


def test_frames_that_are_compared_keep_one_size_when_the_videos_changes(tmp_path):
    def wide_pixels(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    second = recording(tmp_path, 21, size=(160, 192), prepare=wide_pixels)
    (path := tmp_path / "a.ts").write_bytes(recording(tmp_path, 0) + second)
    assert [own.size for own in frames_of(path, [0, 20, 21, 41])] == [(160, 96)] * 2 + [(320, 192)] * 2
    assert {frame.pixels.shape for frame in video_frames(path, read_timeline(path))} == {(96, 160, 3)}
    assert [(own.size, number_of(own)) for own in Ticks(path, 10).pictures([30])] == [((160, 96), 30)]
