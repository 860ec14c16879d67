from pathlib import Path

import pytest

from labelfactory.core.errors import InputError
from labelfactory.core.files import file_digest
from labelfactory.core.outputs import OUTPUT_MARKER
from labelfactory.core.recipe import Camera
from labelfactory.media.cameras import NO_CAMERA, camera_of, region_in_pixels
from labelfactory.media.names import NameFinder
from labelfactory.media.sources import MediaFile, find_media


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)


def names(*media, **options):
    return [file.name for file in find_media(media, **options)]


def test_clutter_is_ignored_and_names_are_kept_exactly(tmp_path):
    wanted = ["Línea 2/检查.MP4", "a b.JPG"]
    touch(
        tmp_path,
        *wanted,
        ".DS_Store",
        "._a b.JPG",
        "Thumbs.db",
        "notes.txt",
        "__MACOSX/x.jpg",
        "@eaDir/x.jpg",
        ".git/x.png",
    )
    assert names(tmp_path) == wanted


def test_names_are_lengthened_only_as_far_as_they_must_be(tmp_path):
    touch(tmp_path, "cam1/0001.mp4", "cam2/0001.mp4", "cam2/0002.mp4")
    assert names(tmp_path) == ["cam1/0001.mp4", "cam2/0001.mp4", "cam2/0002.mp4"]
    assert names(tmp_path / "cam1", tmp_path / "cam2") == ["0002.mp4", "cam1/0001.mp4", "cam2/0001.mp4"]
    assert names(tmp_path / "cam1" / "0001.mp4") == ["0001.mp4"]


def test_a_file_reached_twice_is_one_source(tmp_path):
    touch(tmp_path, "day/a.mp4")
    (tmp_path / "day" / "loop").symlink_to(tmp_path)
    assert names(tmp_path, tmp_path / "day" / "a.mp4") == ["day/a.mp4"]


def test_output_and_templates_are_not_media(tmp_path):
    touch(tmp_path, "a.jpg", "export/images/train/b.jpg", f"export/images/{OUTPUT_MARKER}", "crops/gear/1.jpg")
    assert names(tmp_path, skip=[tmp_path / "crops"]) == ["a.jpg"]


def test_missing_and_empty_media_are_named(tmp_path):
    with pytest.raises(InputError, match="gone does not exist"):
        names(tmp_path / "gone")
    with pytest.raises(InputError, match="No videos or photos in"):
        names(tmp_path)


@pytest.mark.parametrize("place", [0, -1])
def test_a_long_video_digest_sees_both_ends(tmp_path, place):
    content = bytearray(70 << 20)
    (tmp_path / "a").write_bytes(content)
    content[place] = 1
    (tmp_path / "b").write_bytes(content)
    assert file_digest(tmp_path / "a", sampled=True) != file_digest(tmp_path / "b", sampled=True)


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [
        ("cam1", True),
        ("CAM1\\*.mp4", True),
        ("cam1/**/*.mp4", True),
        ("plant/cam1/", True),
        ("*_a.mp4", True),
        ("cam", False),
        ("cam10", False),
    ],
)
def test_camera_patterns(pattern, matches):
    file = MediaFile("cam1/0001_a.mp4", Path("/plant/cam1/0001_a.mp4"))
    assert camera_of(file, {"left": Camera(paths=[pattern])}) == ("left" if matches else NO_CAMERA)


def test_a_source_of_two_cameras_is_refused():
    with pytest.raises(InputError, match="left and right"):
        camera_of(MediaFile("a.mp4", Path("/a.mp4")), {"left": Camera(paths=["a*"]), "right": Camera(paths=["*.mp4"])})


def test_a_region_is_in_shares_or_pixels_and_must_touch_the_frame():
    assert (
        region_in_pixels((0.5, 0, 1, 0.5), (640, 480))
        == region_in_pixels((320, 0, 900, 240), (640, 480))
        == (320, 0, 640, 240)
    )
    with pytest.raises(InputError, match="outside a frame of 640 x 480"):
        region_in_pixels((700, 0, 900, 240), (640, 480))


def test_another_programs_file_name_finds_its_source_or_is_called_ambiguous():
    finder = NameFinder(["cam1/a.jpg", "cam2/a.jpg", "b.jpg"])
    assert [finder.find(name) for name in ("data/cam2/a.jpg", "images/B.JPG", "c.jpg")] == ["cam2/a.jpg", "b.jpg", None]
    with pytest.raises(InputError, match="could be"):
        finder.find("a.jpg")
