"""Downloading the hand networks, with the real pip and a folder in place of its index."""

import os
import zipfile

import pytest
from footage import belt_with, write_video

import labelfactory as lf
from labelfactory.core.files import file_digest
from labelfactory.models import hand_files


class Messages(lf.Progress):
    def __init__(self):
        self.said = []

    def say(self, message):
        self.said.append(message)


@pytest.fixture(scope="module")
def networks(pretrained):
    return hand_files.fetched()


@pytest.fixture
def index(networks, tmp_path, monkeypatch):
    """The only place where pip looks, on a machine that does not have the networks."""
    (folder := tmp_path / "index").mkdir()
    for name, value in {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(folder)}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    monkeypatch.setattr(hand_files, "HF_ASSETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(hand_files, "fetched_folder", lambda _: None)
    return folder


def write_wheel(folder, contents):
    with zipfile.ZipFile(folder / "mediapipe-0.10.21-py3-none-any.whl", "w") as wheel:
        wheel.writestr(
            "mediapipe-0.10.21.dist-info/METADATA", "Metadata-Version: 2.1\nName: mediapipe\nVersion: 0.10.21"
        )
        wheel.writestr("mediapipe-0.10.21.dist-info/WHEEL", "Wheel-Version: 1.0")
        for name, content in contents.items():
            wheel.writestr(f"mediapipe/modules/{name}", content)


def test_the_download_is_announced_and_happens_once(index, networks, tmp_path, monkeypatch):
    write_wheel(index, {file.name: file.read_bytes() for file in networks})
    video, progress = write_video(tmp_path / "belt.mp4", [belt_with()[0]] * 2), Messages()
    lf.find_hands(video, tmp_path / "out", progress=progress)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert [*map(file_digest, hand_files.fetched(progress))] == [*map(file_digest, networks)]
    assert ["Downloading mediapipe" in message for message in progress.said] == [True]


def test_a_failed_download_shows_the_error_that_pip_gave(index):
    with pytest.raises(lf.InputError, match=r"(?s)--networks.*No matching distribution found for mediapipe"):
        hand_files.fetched()


def test_a_download_that_takes_too_long_is_stopped(index, monkeypatch):
    monkeypatch.setattr(hand_files, "_TIMEOUT_S", 0.001)
    with pytest.raises(lf.InputError, match="did not finish downloading"):
        hand_files.fetched()


def test_nothing_is_downloaded_offline(index, networks, monkeypatch):
    write_wheel(index, {file.name: file.read_bytes() for file in networks})
    monkeypatch.setenv("HF_HUB_OFFLINE", "true")
    with pytest.raises(lf.InputError, match="HF_HUB_OFFLINE forbids"):
        hand_files.fetched(progress := Messages())
    assert (progress.said, hand_files.on_disk()) == ([], None)


def test_other_networks_under_the_same_names_are_refused(index, networks):
    write_wheel(index, {file.name: "something else" for file in networks})
    with pytest.raises(lf.InputError, match="does not hold the expected"):
        hand_files.fetched()
    assert hand_files.on_disk() is None
