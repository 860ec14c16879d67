"""Tracks go on from one file of a camera into the next, and into no other."""

import json
import os
import shutil

import av
import pytest
from decided import ACCEPTED, decided_run
from footage import numbered, write_video
from PIL import Image
from simulated_day import SIDE, SIZE, bar_detector

import labelfactory as lf

FRAMES = 30


def events_in(folder, starts, written=(), tags=()):
    """`starts` has each video's name, and where its nut begins. That passes the line at 80 between 79 and 81."""
    for at, name in enumerate(starts):
        path = write_video(folder / "media" / name, [numbered(FRAMES * at + own) for own in range(FRAMES)])
        if tags:
            with av.open(path) as plain, av.open(tagged := path.with_suffix(".mov"), "w") as copy:
                copy.metadata["creation_time"], stream = tags[at], copy.add_stream_from_template(plain.streams.video[0])
                for packet in (packet for packet in plain.demux() if packet.size):
                    packet.stream = stream
                    copy.mux(packet)
            tagged.replace(path)
        os.utime(path, (1e9 + (written[at] if written else 0),) * 2)

    def rows_of(name, index):
        return [((starts[name] + 2 * index - 10, 40, starts[name] + 2 * index + 10, 60), 0, ACCEPTED)]

    counted = lf.count(decided_run(folder, rows_of), ["80,0,80,96"], ["60,0,100,0,100,96,60,96"])
    return [(own.video, own.time_s, own.event) for own in counted.events], counted.totals


@pytest.mark.parametrize(
    ("first", "second", "options"),
    [
        ("belt_2024-03-05_08-00-58.mp4", "belt_2024-03-05_08-01-01.mp4", {}),
        ("20240305/235958.mp4", "20240306/000001.mp4", {}),
        ("ch01_20240305080000_007.mp4", "ch01_20240305080003_008.mp4", {}),
        ("1709625600.mp4", "1709625603.mp4", {}),
        ("part9.mp4", "part10.mp4", {}),
        ("GH010042.mp4", "GH020042.mp4", {}),
        ("r17.mp4", "r342.mp4", {"written": (3, 6)}),
        ("x.mp4", "b.mp4", {"tags": ("2024-03-05T08:00:00Z", "2024-03-05T08:00:03Z")}),
    ],
)
def test_a_part_that_crosses_at_a_cut_is_counted_as_in_uncut_footage(tmp_path, first, second, options):
    events, totals = events_in(tmp_path, {first: 21, second: 81}, **options)
    assert events == [(first, 1.95, "enter"), (first, 2.95, "cross right"), (second, 0.95, "exit")]
    assert totals.seconds["zone 1", "gear"] == pytest.approx(2)


@pytest.mark.parametrize(
    ("first", "second", "start"),
    [
        ("belt_2024-03-05_08-00-00.mp4", "belt_2024-03-05_08-05-00.mp4", 81),
        ("left_2024-03-05_08-00-00.mp4", "right_2024-03-05_08-00-03.mp4", 81),
        ("take1.mp4", "take2.mp4", 95),
        ("cam1/1.mp4", "cam2/2.mp4", 81),
        ("monday.mp4", "tuesday.mp4", 81),
    ],
)
def test_videos_that_do_not_follow_each_other_share_no_track(tmp_path, first, second, start):
    assert [event for *_, event in events_in(tmp_path, {first: 21, second: start})[0]] == ["enter", "enter", "exit"]


def test_the_files_of_two_cameras_may_come_in_turns(tmp_path):
    names = [f"20240305_08000{second}_cam{camera}.mp4" for second in (0, 3) for camera in (1, 2)]
    events = events_in(tmp_path, dict(zip(names, (21, 17, 81, 77), strict=True)))[0]
    assert [own[:2] for own in events if own[2] == "cross right"] == [(names[0], 2.95), (names[3], 0.15)]


def test_a_track_keeps_its_number_across_the_cuts_in_the_boxes_file(tmp_path):
    pictures = [Image.new("RGB", SIZE) for _ in range(36)]
    for number, picture in enumerate(pictures):
        for left in (2 + number, 70 + number):
            picture.paste("white", (left, 0, left + SIDE, SIZE[1]))
    for name, first in (("080000", 0), ("080003", 12), ("080006", 24), ("090000", 24)):
        write_video(tmp_path / "media" / f"20240305_{name}.mp4", pictures[first : first + 12], rate=4)
    model, sampling = bar_detector(tmp_path / "model"), lf.Sampling(fps=None)
    lf.detect(model, tmp_path / "media", tmp_path / "run", sampling, runtime="onnxruntime")
    events = lf.count(tmp_path / "run", ["40,0,40,32"]).events
    shutil.rmtree(tmp_path / "media")
    lf.export_dataset(tmp_path / "run", "boxes", tmp_path / "boxes.json")
    boxes = json.loads((tmp_path / "boxes.json").read_text())["annotations"]
    tracks = [{own["track_id"] for own in boxes if (own["image_id"] > 36) == is_later} for is_later in (False, True)]
    assert [len(tracks[0]), len(tracks[1]), len(tracks[0] | tracks[1])] == [2, 2, 4]
    assert [own.track_id in tracks[own.video.endswith("090000.mp4")] for own in events] == [True, True]
