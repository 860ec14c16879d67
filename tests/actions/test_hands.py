"""The real hand networks, on public clips."""

import shutil
import zipfile
from dataclasses import replace
from itertools import islice
from pathlib import Path

import av
import numpy as np
import pytest
from footage import belt_with, write_video
from PIL import Image, ImageChops, ImageFilter, ImageOps
from places import CLIPS, SUPPORT

import labelfactory as lf
from labelfactory.actions.hands.extracting import find_hands
from labelfactory.actions.hands.finder import HandFinder, HandSettings
from labelfactory.actions.hands.tracking import BoxSearch, HandTracker
from labelfactory.actions.landmarks import load_landmarks
from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.steps import read_steps
from labelfactory.models.hand_files import fetched
from labelfactory.models.hand_networks import HandNetworks, Square
from labelfactory.tracking.points import by_optical_flow


@pytest.fixture(scope="module")
def two_hands(pretrained):
    """One second of two open hands, while the camera pans and turns."""
    if not CLIPS.is_dir():
        pytest.skip(f"the clips are not in {CLIPS}")
    with av.open(CLIPS.parent / "boxes/hands-video/media/05-outdoor.mp4") as video:
        frame = next(islice(video.decode(video=0), 35, None)).to_image().resize((640, 480))
    return [ImageChops.offset(frame.rotate(at / 3), -2 * at, 0) for at in range(30)]


def points_of(pictures, folder, **settings):
    find_hands([write_video(folder / "clip.mp4", pictures, 30)], folder, HandSettings(**settings))
    return load_landmarks(folder / "clip.npz").points[..., :2] * pictures[0].size


@pytest.fixture(scope="module")
def plain(two_hands, tmp_path_factory):
    return points_of(two_hands, tmp_path_factory.mktemp("plain"))


def error(points, expected):
    return np.linalg.norm(points - expected, axis=-1).mean()


def test_both_hands_keep_their_sides_which_swap_in_a_mirror(two_hands, plain, tmp_path):
    assert np.isfinite(plain[6:]).all()
    # The person faces the camera, so the left hand's wrist is on the picture's right.
    assert (plain[6:, 0, 0, 0] > plain[6:, 1, 0, 0]).all()
    mirrored = points_of([ImageOps.mirror(picture) for picture in two_hands], tmp_path)
    assert error((mirrored * (-1, 1) + (640, 0))[6:, ::-1], plain[6:]) < 8


@pytest.mark.parametrize("tracker", ["flow", "cotracker"])
def test_joints_are_carried_between_readings(two_hands, plain, tmp_path, monkeypatch, tracker):
    monkeypatch.syspath_prepend(SUPPORT / "stand_in_cotracker")
    reads, read = [], HandNetworks.read
    monkeypatch.setattr(HandNetworks, "read", lambda *given: reads.append(1) or read(*given))
    carried = points_of(two_hands, tmp_path, every=3, cotracker=Path(__file__) if tracker == "cotracker" else None)
    assert error(carried[6:], plain[6:]) < 6
    assert len(reads) < 35


def test_joints_are_carried_where_the_network_fails_and_dropped_when_the_hand_has_gone(two_hands, monkeypatch):
    hand_tracker, read = HandFinder(HandSettings()).new_tracker(), HandNetworks.read
    still = two_hands[0]
    for number in range(8):
        start = [hand.points[:, :2].copy() for hand in hand_tracker.step(np.asarray(still), number / 30)]
    monkeypatch.setattr(HandNetworks, "read", lambda *given: replace(read(*given), presence=0))
    for number in range(1, 6):
        blurred = ImageChops.offset(still, 6 * number, 0).filter(ImageFilter.GaussianBlur(2))
        hands = hand_tracker.step(np.asarray(blurred), (7 + number) / 30)
    assert [hand.is_carried for hand in hands] == [True, True]
    assert error(np.array([hand.points[:, :2] for hand in hands]), np.add(start, (30, 0))) < 3
    assert not hand_tracker.step(np.asarray(Image.new("RGB", still.size)), 13 / 30)


def test_a_box_leads_to_a_small_hand_in_a_large_frame_and_tracking_goes_on_without_it(two_hands, plain):
    networks, corner, boxes = HandNetworks(), np.array([2500, 1300]), []
    hand_tracker = HandTracker(networks, BoxSearch(networks, lambda _: Boxes(boxes)), by_optical_flow)
    for number, picture in enumerate(two_hands[:20]):
        frame, right = Image.new("RGB", (3840, 2160), "grey"), plain[number, 1] + corner
        frame.paste(picture, tuple(corner))
        boxes[:] = [[*right.min(axis=0), *right.max(axis=0)]] * (number == 10)
        hands = hand_tracker.step(np.asarray(frame), number / 30)
        assert len(hands) == (number >= 10)
    assert error(hands[0].points[:, :2], right) < 6


def test_from_videos_to_a_model_to_timed_actions(two_hands, tmp_path, cli):
    (tmp_path / "videos").mkdir()
    for word in ("book", "help"):
        shutil.copy(CLIPS / f"asl-{word}.mkv", tmp_path / "videos")
    (tmp_path / "steps.csv").write_text("video,start_s,end_s,label\nasl-book,0.8,2.5,book\nasl-help,0.5,1.7,help")
    cli(
        "train",
        "actions",
        tmp_path / "videos",
        "--steps",
        tmp_path / "steps.csv",
        "--out",
        tmp_path / "model",
        "--iterations",
        60,
    )
    printed = cli("recognize", tmp_path / "model", CLIPS / "asl-book.mkv", "--out", tmp_path / "found.csv").stdout
    assert printed == (tmp_path / "found.csv").read_text()
    assert [step.label for step in read_steps(tmp_path / "found.csv") if step.start_s < 1.5 < step.end_s] == ["book"]
    nobody = cli(
        "recognize", tmp_path / "model", write_video(tmp_path / "belt.mp4", [belt_with(("gear", 60, 40))[0]] * 9)
    )
    assert (nobody.stdout.count("\n"), "No hands were found" in nobody.stderr) == (1, True)


@pytest.mark.slow
def test_hands_names_empty_and_broken_videos_draws_and_keeps_the_users_files(tmp_path, cli):
    write_video(
        tmp_path / "in" / "a" / "belt.mp4", [belt_with(("gear", 60, 40))[0]] * 5, stamps=[0, 100, 150, 300, 400]
    )
    (tmp_path / "in" / "broken.mp4").write_text("no video")
    printed = cli("hands", tmp_path / "in", "--out", tmp_path / "out", "--video", code=3).stdout
    assert all(text in printed for text in ("no hands were found in a/belt.mp4", "Not read in full: broken.mp4"))
    landmarks = load_landmarks(tmp_path / "out" / "a" / "belt.npz")
    assert (landmarks.points.shape, landmarks.fps, landmarks.present.any()) == ((5, 2, 21, 3), 10, False)
    assert (tmp_path / "out" / "drawn-videos" / "a" / "belt.mp4").stat().st_size
    np.savez(tmp_path / "out" / "broken.npz", mine=1)
    assert "Choose another" in cli("hands", tmp_path / "in", "--out", tmp_path / "out", code=2).stderr


@pytest.mark.slow
def test_the_networks_come_from_a_folder_or_googles_task_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "hand_landmarker.task", "w") as task:
        for file, name in zip(fetched(), ("hand_detector.tflite", "hand_landmarks_detector.tflite"), strict=True):
            task.write(file, name)
    assert HandNetworks(tmp_path).digests == HandNetworks(fetched()[0].parent).digests
    with pytest.raises(InputError, match="holds no palm_detection_full"):
        HandNetworks(tmp_path / "none")


@pytest.mark.parametrize("seed", range(5))
def test_a_turned_square_cuts_out_what_lies_at_its_mapped_points(seed):
    random, frame = np.random.default_rng(seed), np.zeros((900, 1200, 3), np.uint8)
    square, inside = (
        Square(random.uniform(400, 500, 2), random.uniform(100, 700), random.uniform(-3, 3)),
        random.uniform(40, 180, 2),
    )
    x, y = np.rint(square.to_frame(224) @ [*inside, 1]).astype(int)
    frame[y - 3 : y + 4, x - 3 : x + 4] = 255
    assert np.argwhere(square.cut_from(frame, 224)[..., 0] > 100).mean(axis=0)[::-1] == pytest.approx(inside, abs=2)


@pytest.mark.slow
def test_another_cameras_video_of_the_same_name_never_replaces_landmarks(tmp_path):
    def record(camera, frames):
        return write_video(tmp_path / camera / "0001.mp4", [belt_with(("gear", 60, 40))[0]] * frames).parent

    find_hands([record("top", 4)], tmp_path / "out")
    assert find_hands([tmp_path / "top"], tmp_path / "out", HandSettings(every=2))[0].frames == 4
    with pytest.raises(InputError, match="another video of the same name"):
        find_hands([record("side", 5)], tmp_path / "out")
    assert len(load_landmarks(tmp_path / "out" / "0001.npz").points) == 4
    both = find_hands([tmp_path / "top", tmp_path / "side"], tmp_path / "out")
    assert {own.name: own.frames for own in both} == {"side/0001.mp4": 5, "top/0001.mp4": 4}


@pytest.mark.slow
def test_one_video_and_the_networks_may_be_given_as_strings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "belt.mp4", [belt_with(("gear", 60, 40))[0]] * 2)
    (found,) = lf.find_hands("belt.mp4", "out", lf.HandSettings(networks=str(fetched()[0].parent)))
    assert found.frames == len(load_landmarks(tmp_path / "out" / "belt.npz").points) == 2
