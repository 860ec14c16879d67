import math
import os
from contextlib import closing
from fractions import Fraction

import av
import numpy as np
import pytest
from footage import belt_with, difference, number_of, numbered, write_video
from PIL import Image

from labelfactory.core.errors import InputError, UnreadableError
from labelfactory.media.retiming import retime
from labelfactory.media.sampling import Sampling
from labelfactory.media.ticks import Ticks
from labelfactory.media.timeline import Timeline, read_timeline
from labelfactory.media.video import VideoReader

B_FRAMES = {"bf": "3", "g": "12", "b_strategy": "0"}
KINDS = {
    "h264.mp4": {"options": B_FRAMES},
    "h264.mov": {"options": B_FRAMES},
    "h264.mkv": {"options": B_FRAMES},
    "h264.avi": {"options": B_FRAMES},
    "h264.MTS": {"options": B_FRAMES},
    "open-gop.mp4": {"options": B_FRAMES | {"x264-params": "open-gop=1"}},
    "interlaced.mts": {"options": B_FRAMES | {"flags": "+ildct+ilme"}},
    "hevc.mp4": {"codec": "libx265", "options": {"g": "12"}},
    "hevc-10-bit.mkv": {"codec": "libx265", "pixels": "yuv420p10le"},
    "mjpeg.avi": {"codec": "mjpeg", "pixels": "yuvj420p"},
    "mpeg4.avi": {"codec": "mpeg4", "options": {"bf": "2"}},
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"g": "12"}},
    "audio-first.mp4": {"audio": True},
    "audio-first.mkv": {"audio": True},
    "raw.h264": {"options": B_FRAMES},
}


def read(path, indices):
    with closing(VideoReader(path, read_timeline(path))) as reader:
        return [reader.read(index) for index in indices]


@pytest.mark.parametrize("name", KINDS)
def test_every_container_and_codec_gives_the_asked_frames_in_any_order(tmp_path, name):
    path = write_video(tmp_path / name, [numbered(index) for index in range(60)], **KINDS[name])
    timeline = read_timeline(path)
    assert (len(timeline), timeline.damage) == (60, "")
    assert [timeline.time(index) for index in (0, 1, 59)] == [0, Fraction(1, 10), Fraction(59, 10)]
    order = [*range(60), 3, 47, 47, 11, 12, 0, 59, 23]
    assert [number_of(picture) for picture in read(path, order)] == order


@pytest.mark.parametrize("name", ["long.mp4", "long.mts", "long.mkv"])
def test_a_far_frame_is_reached_by_seeking(tmp_path, name):
    path = write_video(tmp_path / name, [numbered(index) for index in range(900)], options=B_FRAMES)
    assert read_timeline(path).seekable
    assert [number_of(picture) for picture in read(path, [301, 611, 899])] == [301, 611, 899]


def test_odd_sizes_are_kept(tmp_path):
    path = write_video(tmp_path / "odd.mp4", [numbered(5, (161, 97))] * 2, pixels="yuv444p")
    (picture,) = read(path, [1])
    assert (picture.size, number_of(picture)) == ((161, 97), 5)


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_portrait_phone_video_is_upright(tmp_path, degrees):
    upright, _ = belt_with(("bracket", 20, 30), size=(192, 320))
    stored = upright.rotate(-degrees, expand=True)
    path = write_video(
        tmp_path / "phone.mp4", [stored] * 3, prepare=lambda stream: stream.set_display_rotation(degrees)
    )
    assert all(difference(picture, upright) < 5 for picture in read(path, [0, 2]))


def test_non_square_pixels_are_undistorted(tmp_path):
    true, _ = belt_with(("gear", 200, 30), size=(320, 160))

    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    path = write_video(tmp_path / "wide.mp4", [true.resize((160, 160), Image.Resampling.LANCZOS)] * 2, prepare=widen)
    assert difference(read(path, [0])[0], true) < 5


@pytest.mark.parametrize("name", ["late.mkv", "late.mp4"])
def test_times_come_from_timestamps_and_start_at_the_first_frame(tmp_path, name):
    offsets = [0, 40, 300, 480, 500, 510, 1700, 1990, 2000, 2100]
    frames = [numbered(index) for index in range(10)]
    path = write_video(tmp_path / name, frames, stamps=[7000 + offset for offset in offsets], options=B_FRAMES)
    timeline = read_timeline(path)
    assert [timeline.time(index) * 1000 for index in range(10)] == offsets
    assert Sampling(fps=2).indices(timeline).tolist() == [0, 4, 6, 8]
    assert [number_of(picture) for picture in read(path, [0, 4, 6, 8])] == [0, 4, 6, 8]


def test_ntsc_rate_does_not_drift():
    hour = Timeline(np.arange(107_893) * 1001, Fraction(1, 30000), seekable=True)
    indices = Sampling(fps=1).indices(hour)
    assert len(indices) == 3600
    assert indices[[1, 1001, 3599]].tolist() == [30, 30000, 107_863]


@pytest.mark.parametrize("seed", range(25))
def test_sampling_follows_its_definition_and_windows_share_no_frame(seed):
    random = np.random.default_rng(seed)
    timeline = Timeline(random.integers(1, 9000, 80).cumsum(), Fraction(1, 9000), seekable=True)
    fps = Fraction(int(random.integers(1, 3000)), 1001)
    times = [timeline.time(index) for index in range(80)]
    multiples = (step / fps for step in range(math.floor(times[-1] * fps) + 1))
    expected = sorted({next(index for index, time in enumerate(times) if time >= multiple) for multiple in multiples})
    assert Sampling(fps=fps).indices(timeline).tolist() == expected
    edge = times[int(random.integers(1, 80))]
    halves = (Sampling(fps=fps, end=edge), Sampling(fps=fps, start=edge))
    assert [index for half in halves for index in half.indices(timeline)] == expected


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("cut.mp4", {"muxer": {"movflags": "faststart"}}),
        ("cut.mkv", {}),
        ("cut.avi", {"codec": "mjpeg", "pixels": "yuvj420p"}),
    ],
)
def test_a_truncated_video_gives_its_first_part_and_says_so(tmp_path, name, options):
    path = write_video(tmp_path / name, [numbered(index) for index in range(200)], options={"g": "5"}, **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    timeline = read_timeline(path)
    assert 60 < len(timeline) < 180
    assert "cut short" in timeline.damage
    assert number_of(read(path, [50])[0]) == 50


def test_a_playlist_posing_as_a_video_opens_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "other.mp4", [numbered(1)] * 3)
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(UnreadableError):
        read_timeline(tmp_path / "list.mp4")


def test_a_repeated_timestamp_keeps_the_other_times(tmp_path):
    stamps = [0, 100, 200, 3000, 3100, 3200, 9000, 9100]
    source = write_video(
        tmp_path / "a.mkv", [numbered(index) for index in range(8)], stamps=stamps, options={"bf": "0"}
    )
    with av.open(str(source)) as old, av.open(str(tmp_path / "b.mkv"), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for packet in (packet for packet in old.demux() if packet.size):
            packet.stream = stream
            packet.pts = packet.dts = 3000 if packet.pts == 3100 else packet.pts
            new.mux(packet)
    timeline = read_timeline(tmp_path / "b.mkv")
    assert [timeline.time(index) * 1000 for index in range(8)] == [0, 100, 200, 3000, 3001, 3200, 9000, 9100]
    assert number_of(read(tmp_path / "b.mkv", [4])[0]) == 4


def test_ticks_in_a_gap_show_the_last_frame_and_never_a_later_one(tmp_path):
    video = write_video(tmp_path / "gap.mp4", [*map(numbered, range(5))], stamps=[0, 500, 3000, 3500, 4000])
    assert [*map(number_of, Ticks(video, 2).pictures(range(8)))] == [0, 1, 1, 1, 1, 1, 2, 3]


@pytest.mark.parametrize(("name", "rate"), [("a.mpg", 15), ("a.vob", 12), ("a.h264", 10), ("a.h264", 25)])
def test_frames_with_no_timestamp_get_their_times_from_the_others_or_from_the_stated_rate(tmp_path, name, rate):
    timeline = read_timeline(write_video(tmp_path / name, [*map(numbered, range(150))], rate, options=B_FRAMES))
    assert [float(timeline.time(at)) for at in range(150)] == pytest.approx(np.arange(150) / rate, abs=1e-4)
    assert not timeline.damage


def test_frames_that_a_recorder_dropped_leave_a_gap_in_an_avi_with_b_frames(tmp_path):
    stamps = [100 * at + 3000 * (at >= 20) for at in range(40)]
    path = write_video(tmp_path / "a.avi", [*map(numbered, range(40))], stamps=stamps, options=B_FRAMES)
    timeline = read_timeline(path)
    assert float(timeline.time(30) - timeline.time(10)) == pytest.approx(5)


UNTIMED = {
    "a.mjpeg": {"codec": "mjpeg", "pixels": "yuvj420p"},
    "a.hevc": {"codec": "libx265", "options": {"x265-params": "log-level=none:vui-timing-info=0:bframes=3:b-adapt=0"}},
}


@pytest.mark.parametrize("name", [*UNTIMED, "interlaced.mts", "open-gop.mp4"])
def test_a_rate_that_is_a_guess_is_reported_and_a_copy_gets_the_given_one(tmp_path, name):
    path = write_video(tmp_path / "in" / name, [*map(numbered, range(30))], **(UNTIMED | KINDS)[name])
    os.utime(path, (1e9, 1e9))
    assert ("guess of 25 frames a second" in read_timeline(path).damage) == (name in UNTIMED)
    (copy,) = retime(tmp_path / "in", 12.5, tmp_path / "out")
    timeline = read_timeline(copy)
    assert [timeline.time(at) for at in range(len(timeline))] == [Fraction(2 * at, 25) for at in range(30)]
    assert [*map(number_of, read(copy, range(30)))] == list(range(30))
    assert (timeline.damage, copy.stat().st_mtime) == ("", 1e9)
    with pytest.raises(InputError, match="would be overwritten"):
        retime(tmp_path / "in", 10, tmp_path / "out")


@pytest.mark.parametrize("name", ["a.mp4", "a.ts"])
def test_ticks_get_their_exact_frames_though_others_are_not_decoded_and_may_be_shrunk(tmp_path, name):
    path = write_video(tmp_path / name, [*map(numbered, range(60))], 30, options={"x264-params": "bframes=3:b-adapt=0"})
    ticks, every = Ticks(path, 7), list(Ticks(path, 30).pictures(range(60)))
    wanted = [*range(14), 3]
    assert list(ticks.pictures(wanted)) == [every[-(-30 * tick // 7)] for tick in wanted]
    (small,) = ticks.pictures([5], min(every[0].size) // 2)
    assert small.size == every[0].reduce(2).size
