"""Reading a real RTSP stream, which the test serves on loopback, and a stand-in for a USB camera."""

import time
from contextlib import closing
from fractions import Fraction
from itertools import chain, islice
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from footage import number_of, numbered
from rtsp import camera, self_signed

from labelfactory.actions.recognizing import at_even_rate
from labelfactory.core.errors import InputError
from labelfactory.core.progress import SILENT, Progress
from labelfactory.media import live, usb
from labelfactory.media.live import PASSWORD_VARIABLE, LiveSource, is_live
from labelfactory.media.streams import open_stream

PASSWORD = "p@ss/w#rd:7"
PICTURES = [numbered(index) for index in range(200)]


def test_a_slow_reader_gets_the_newest_frames_at_the_cameras_own_times():
    with camera(PICTURES, f"line:{PASSWORD}", rate=20) as server:
        source, seen = LiveSource(f"RTSP://line:{PASSWORD}@{server.host}/belt?key=1", SILENT), []
        with closing(source.frames()) as frames:
            for frame in islice(filter(None, frames), 4):
                seen.append((number_of(frame.picture()), frame.taken))
                time.sleep(0.6)
    (first, began), (last, ended) = seen[1], seen[-1]
    assert last - first > 10
    assert ended - began == pytest.approx((last - first) / 20, abs=0.3)
    assert source.name == f"rtsp://{server.host}"


def test_a_stream_that_breaks_is_taken_up_again(monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, PASSWORD)
    said = []
    with camera(PICTURES[:8], f"line:{PASSWORD}", rate=20) as server:
        source = LiveSource(f"rtsp://line@{server.host}", SimpleNamespace(say=said.append))
        with closing(source.frames()) as frames:
            assert next(frame for frame in frames if frame and len(said) > 1)
    assert ["is lost" in said[0], "is back" in said[1], server.plays > 1] == [True] * 3


def test_a_wrong_password_is_refused_and_never_shown(cli, tmp_path):
    with camera(PICTURES[:2], "line:right") as server:
        address = f"rtsp://line:{PASSWORD}@{server.host}/password=w#rd"
        with pytest.raises(InputError, match="401") as refusal:
            next(filter(None, LiveSource(address, SILENT).frames()))
        assert "w#rd" not in str(refusal.value)
        for words in (["detect", address, "model"], ["expand", address, "--templates", "templates"]):
            assert "w#rd" not in cli(*words, "--out", tmp_path / "run", code=2).stderr


def first_frame(address):
    with closing(LiveSource(address, SILENT).frames()) as frames:
        return next(filter(None, frames))


@pytest.mark.parametrize("trusted", [None, "another's", "its own, for another name"])
def test_a_camera_that_does_not_prove_who_it_is_gets_no_password(tmp_path, monkeypatch, trusted):
    own = self_signed(tmp_path / "own.pem", "DNS:other.invalid" if trusted and "name" in trusted else "IP:127.0.0.1")
    if trusted:
        given = own if "name" in trusted else self_signed(tmp_path / "other.pem", "IP:127.0.0.1")
        monkeypatch.setenv("LABELFACTORY_STREAM_CERTIFICATE", str(given))
    with camera(PICTURES[:20], "line:secret", tls=own) as server, pytest.raises(InputError, match="certificate"):
        first_frame(f"rtsps://line:secret@{server.host}")
    assert server.requests == []


@pytest.mark.parametrize(
    ("variable", "name"),
    [
        ("LABELFACTORY_STREAM_CERTIFICATE", None),
        ("SSL_CERT_FILE", None),
        ("LABELFACTORY_STREAM_CERTIFICATE", "axis.invalid"),
    ],
)
def test_a_camera_with_a_trusted_certificate_is_read(tmp_path, monkeypatch, variable, name):
    own = self_signed(tmp_path / "own.pem", f"DNS:{name}" if name else "IP:127.0.0.1")
    monkeypatch.setenv(variable, str(own))
    monkeypatch.setenv("LABELFACTORY_STREAM_HOSTNAME", name or "")
    with camera(PICTURES[:20], "line:secret", tls=own) as server:
        assert number_of(first_frame(f"rtsps://line:secret@{server.host}").picture()) < 20


def test_a_decoder_that_falls_behind_skips_to_a_keyframe_that_is_in_time(monkeypatch):
    clock, decoded = SimpleNamespace(now=0.0), []
    monkeypatch.setattr(live, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def packets():
        for number in range(600):
            clock.now = max(clock.now, number / 10)
            yield SimpleNamespace(dts=number, time_base=Fraction(1, 10), is_keyframe=number % 10 == 0, size=9)

    came = []
    for packet, _ in live._in_time(packets(), lambda: came.append(1)):
        assert clock.now - packet.dts / 10 < 1.1
        assert packet.is_keyframe or decoded[-1] == packet.dts - 1
        decoded.append(packet.dts)
        clock.now += 0.2
    assert 150 < len(decoded) < len(came) == 600


def test_a_first_packet_with_no_decoding_time_still_gives_a_frame_its_time(monkeypatch):
    """Its time would be infinite, after which nothing is counted and --end never comes."""

    def without_first_dts(packets, count):
        (first := next(packets)).pts, first.dts = 0, None
        return in_time(chain([first], packets), count)

    in_time = live._in_time
    monkeypatch.setattr(live, "_in_time", without_first_dts)
    with camera([numbered(number) for number in range(10)], "line:secret") as server:
        frames = live._rtsp_frames(f"rtsp://line:secret@{server.host}/belt", {}, lambda: None)
        with closing(frames):
            assert [abs(frame.taken - time.monotonic()) < 30 for frame in islice(frames, 3)] == [True] * 3


@pytest.fixture
def usb_camera(monkeypatch, tmp_path):
    """In place of OpenCV's capture. It has two sizes, and is unplugged for a moment after every fifth frame."""

    class Capture:
        def __init__(self, device, *_):
            opened.append(device)
            self.width, self.left = 640, 5

        def set(self, setting, value):
            self.width = (1280 if value > 960 else 640) if setting == cv2.CAP_PROP_FRAME_WIDTH else self.width

        def read(self):
            time.sleep(0.02)
            self.left -= 1
            return self.left >= 0, np.zeros(({640: 480, 1280: 720}[self.width], self.width, 3), np.uint8)

        isOpened = release = staticmethod(lambda: True)

    opened = []
    monkeypatch.setattr(cv2, "VideoCapture", Capture)
    monkeypatch.setattr(usb, "_DEVICES", tmp_path)
    monkeypatch.setattr(live, "_FIRST_WAIT_S", 0.05)
    return opened


@pytest.mark.parametrize(("asked", "is_told"), [((1280, 720), False), ((1920, 1080), True)])
def test_a_camera_is_asked_for_a_size_and_another_is_reported(usb_camera, asked, is_told):
    (progress := Progress()).say = (said := []).append
    with closing(open_stream("0", progress, camera_size=asked)[1]) as frames:
        assert next(frames).pixels.shape == (720, 1280, 3)
    assert any("asked for 1920 x 1080, and gives 1280 x 720" in line for line in said) == is_told


def test_a_camera_is_opened_again_by_a_name_that_outlasts_its_number(usb_camera, tmp_path):
    (link := tmp_path / "v4l" / "by-path" / "usb-0:1").parent.mkdir(parents=True)
    link.symlink_to(tmp_path / "video2")
    assert [is_live(str(own)) for own in (link, tmp_path / "video7", tmp_path / "video7.mp4")] == [True, True, False]
    (progress := Progress()).damaged = (outages := []).append
    times = [frame.time_s for frame in open_stream("2", progress, lambda: bool(outages))[1]]
    assert (set(usb_camera), len(usb_camera) > 1, times == sorted(times)) == ({str(link)}, True, True)
    assert "camera 2 was not watched from" in outages[0]


def test_no_hand_is_made_up_during_an_outage():
    moments = at_even_rate([(at, np.ones((1, 21, 3))) for at in (0, 2, 9, 10)], 1)
    assert [at for at, points in enumerate(moments) if np.isfinite(points).all()] == [0, 1, 2, 9, 10]
